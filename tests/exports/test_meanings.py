"""Columns whose meaning depends on the tool or its version."""

import gzip

import pytest

from tests.exports.samples import (
    CLIENT,
    COUNTS,
    DIALECTS,
    ENDS,
    EPOCH,
    GOFLOW,
    SERVER,
    START,
    ZEEK,
    lines,
    zeek_tsv,
)

_IN_AND_OUT = "src,src_port,dest,dest_port,transport,packets_{0},bytes_{0},packets_{1},bytes_{1}\n"
_WEB = f"{CLIENT},5000,{SERVER},443,tcp,6,1491,4,949\n"
_TELLING = {
    "unanswered": f"{CLIENT},5001,{SERVER},22,tcp,1,60,0,0\n",
    "refused": f"{CLIENT},5001,{SERVER},22,tcp,1,44,1,40\n",
    "question": f"{CLIENT},5001,{SERVER},53,udp,1,60,1,90\n",
}


@pytest.mark.parametrize("ways", [("in", "out"), ("out", "in")])
@pytest.mark.parametrize("telling", _TELLING)
def test_the_rows_show_whether_in_or_out_is_the_sources(convert, write, ways, telling):
    result = convert(write(_IN_AND_OUT.format(*ways) + _WEB + _TELLING[telling]))
    assert result.pick("src_ip", *COUNTS)[0] == (CLIENT, 6, 1491, 4, 949)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (_WEB, "do not show"),
        (_TELLING["unanswered"] + f"{CLIENT},5002,{SERVER},22,tcp,0,0,1,60\n", "disagree"),
    ],
)
def test_in_and_out_are_refused_where_nothing_settles_them(convert, write, rows, cause):
    result = convert(write(_IN_AND_OUT.format("out", "in") + rows))
    assert (result.status, result.flows) == (3, None)
    assert cause in result.stderr


@pytest.mark.parametrize("ways", [("in", "out"), ("out", "in")])
def test_a_mapping_of_the_bytes_settles_the_packets_too(convert, write, ways):
    mapping = write('[columns]\nsrc_bytes = "bytes_{}"\ndst_bytes = "bytes_{}"'.format(*ways))
    result = convert(write(_IN_AND_OUT.format(*ways) + _WEB), "--mapping", mapping)
    assert result.pick(*COUNTS) == [(6, 1491, 4, 949)]


@pytest.mark.parametrize(("port", "read"), [(2048, (8, 0)), (3 * 256 + 13, (3, 13)), (0, (None, None))])
def test_goflow2_leaves_netflow_v5s_icmp_type_in_the_port(convert, write, port, read):
    ping = GOFLOW[0] | {"proto": "ICMP", "src_port": 0, "dst_port": port, "icmp_type": 0, "icmp_code": 0}
    assert convert(write(lines(ping))).pick("src_ip", "src_port", "dst_port") == [(CLIENT, *read)]


def test_sflow_counts_frames_beside_netflows_ip_bytes(convert, write):
    kinds = enumerate(["SFLOW_5", "IPFIX"], 5000)
    records = [
        GOFLOW[0] | {"type": kind, "src_port": port, "packets": 1, "bytes": 1518} for port, kind in kinds
    ]
    assert convert(write(lines(*records))).pick("src_bytes") == [(1500,), (1518,)]


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("2000000.0,1290", 2), ("2000000.0,0", 2), ("50.0,51600000", 5e-5), ("50.0,51.6", 50)],
)
def test_python_cicflowmeters_unit_is_told_from_its_rates(convert, write, written, seconds):
    text = DIALECTS["cicflowmeter, Python"][0].replace("2.0,1290", written)
    assert convert(write(text)).pick("duration") == [(seconds,)]


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(
    "reports",
    [
        [(1, 2, False), (2, 6, False), (2, 6, False), (2, 6, True)],
        [(1, 2, False), (2, 6, False)],
        [(1, 2, False), (2, 4, False), (2, 0, True)],
    ],
    ids=["running totals", "still open", "increments"],
)
def test_packetbeats_reports_count_once_across_files(convert, write, reports, step):
    events = packetbeat(reports[::step])
    result = convert(write(lines(events[0])), write(lines(*events[1:])))
    assert result.pick("duration", *COUNTS) == [(2, 6, 600, 0, 0)]


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(
    "reports",
    [
        [(None, 2, False), (2, 6, True)],
        [(None, 2, False), (None, 4, False), (None, 6, True)],
        [(None, 2, False), (None, 6, False), (None, 6, False)],
        [(1, 2, False), (None, 6, False), (2, 4, False)],
        [(1, 2, False), (None, 6, True)],
        [(1, 4, False), (None, 2, True)],  # increments
    ],
)
def test_a_report_without_a_duration_counts_once(convert, write, reports, step):
    assert convert(write(lines(*packetbeat(reports[::step])))).pick(*COUNTS) == [(6, 600, 0, 0)]


def packetbeat(reports):
    return [
        {
            "event": {"start": START.isoformat()} | ({"duration": seconds * 10**9} if seconds else {}),
            "flow": {"final": final},
            "source": {"ip": CLIENT, "port": 5000, "packets": packets, "bytes": 114 * packets},
            "destination": {"ip": SERVER, "port": 80},
            "network": {"transport": "tcp"},
        }
        for seconds, packets, final in reports
    ]


@pytest.mark.parametrize("units", ["," * 14 + "B/s", "id" + ",-" * 14])
def test_a_row_of_units_is_no_flow_of_a_data_set(convert, write, units):
    header, row = DIALECTS["cicflowmeter"][0].replace("Infinity", "952").splitlines()
    result = convert(write(f"{header}\n{units}\n{row}\n"))
    assert result.pick("row", "src_packets", "field.flow byts/s") == [(2, 6, 952)]
    assert "no counts: 1" in result.stderr


def test_session_flags_are_not_tcps_in_any_table(convert, write):
    result = convert(write("dst_port,protocol,packets,bytes,flags\n80,6,1,60,0x19\n80,6,1,60,0x40001c\n"))
    assert result.pick("src_flags") == [(None,), (None,)]


def test_a_firewall_that_counts_no_packets(convert, write):
    rows = [(5000, 0, 0), (5000, 300, 0), (5001, 0, 0)]
    text = "ts,td,sa,da,sp,dp,pr,ipkt,ibyt,opkt,obyt\n" + "".join(
        f"{EPOCH},0,{CLIENT},{SERVER},{port},80,TCP,0,{sent},0,{received}\n" for port, sent, received in rows
    )
    assert convert(write(text)).pick("src_ip", *COUNTS) == [
        (CLIENT, None, 300, None, 0),
        (CLIENT, None, 0, None, 0),
    ]


def test_its_empty_flags_are_unknown_too(convert, write):
    header = "ts,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt\n"
    row = f"{EPOCH},0,{CLIENT},{SERVER},5000,80,TCP,........,0,300,0,900\n"
    assert convert(write(header + row)).pick("src_flags", "dst_flags") == [(None, None)]


@pytest.mark.parametrize("group", ["255.255.255.255", "10.0.0.255", "224.0.0.251"])
def test_a_group_address_is_the_client_only_if_it_sent(convert, write, group):
    record = ZEEK | {"id.orig_h": group, "proto": "udp", "id.resp_p": 44818}
    silent = record | {"orig_pkts": 0, "orig_ip_bytes": 0}
    assert convert(write(lines(silent))).pick("src_ip", "dst_ip", "src_packets") == [(SERVER, group, 4)]
    assert convert(write(lines(record))).pick("src_ip") == [(group,)]


def test_flowguards_own_eve_reads_back_whole(cli, convert, examples, tmp_path):
    events = tmp_path / "events.json"
    cli("scan", examples / "office.pcap", "--all", "--format", "eve", "-o", events)
    assert '"alert"' in events.read_text()
    key = (*ENDS, "protocol", "start", *COUNTS)
    assert sorted(convert(events).pick(*key)) == sorted(convert(examples / "office.pcap").pick(*key))


@pytest.mark.parametrize("spell", [lines, zeek_tsv])
def test_a_conn_log_without_counts_is_named_beside_a_good_one(convert, write, spell):
    write(spell(ZEEK), "zeek/conn.log")
    poor = {key: value for key, value in ZEEK.items() if not key.endswith(("_pkts", "_ip_bytes"))}
    result = convert(write(spell(poor), "zeek/other.log").parent)
    assert result.status != 0
    assert "other.log" in result.stderr
    assert "missing columns" in result.stderr


@pytest.mark.parametrize("name", ["zeek json", "plain, one-way"])
def test_lines_keep_their_numbers_among_many_blank_ones(convert, write, name):
    *before, last = DIALECTS[name][0].splitlines(keepends=True)
    text = (
        "".join([*before, last])
        + "\n" * 3_000_000
        + "broken\n"
        + " \r\n" * 1000
        + last.replace("49996", "7777")
    )
    result = convert(write(gzip.compress(text.encode())))
    assert len(result.flows) == 2
    assert f"line {len(before) + 3_000_002}:" in result.stderr
