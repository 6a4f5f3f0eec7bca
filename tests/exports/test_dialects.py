"""Every tool's export of one conversation means the same."""

import pytest

from flowguard.readers.reading import separate_timelines
from flowguard.readers.sources import open_sources
from tests.exports import samples
from tests.exports.samples import (
    ANSWER,
    ASK,
    CLIENT,
    COUNTS,
    DIALECTS,
    ENDS,
    SERVER,
    START,
    ZEEK,
    lines,
    one_way,
)

NF_HEADER = (
    "L4_SRC_PORT,L4_DST_PORT,PROTOCOL,L7_PROTO,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS,FLOW_DURATION_MILLISECONDS"
)


@pytest.mark.parametrize("name", DIALECTS)
def test_one_conversation_reads_alike(convert, write, name):
    text, flags = DIALECTS[name]
    result = convert(write(text))
    assert result.status == 0, result.stderr
    assert result.pick(*ENDS, "protocol", *COUNTS) == [(CLIENT, 49996, SERVER, 80, 6, 6, 1491, 4, 949)]
    assert result.pick("start", "duration") == [(START, 2.0)]
    assert result.pick("src_flags", "dst_flags") == [flags]


def test_benchmark_rows_are_never_joined_and_keep_their_columns(convert, write):
    rows = "5000,80,6,7.178,100,2,0,0,4294951,DoS\n5000,80,6,7.178,100,2,0,0,12,Benign\n"
    result = convert(write(f"{NF_HEADER},Attack\n{rows}"))
    assert result.pick(
        "row", "duration", "field.attack", "field.l7_proto", "field.flow_duration_milliseconds"
    ) == [
        (1, None, "DoS", 7.178, 4294951),
        (2, 0.012, "Benign", 7.178, 12),
    ]
    assert "duration: 1" in result.stderr


@pytest.mark.parametrize("duration", ["-3", "Infinity", "18446744073709540.000", "4294966.5"])
def test_an_impossible_duration_is_missing_and_counted(convert, write, duration):
    result = convert(write(one_way((0, duration, ASK, ANSWER, 6, "S", 1, 60))))
    assert (result.status, result.pick("duration", "src_bytes")) == (0, [(None, 60)])
    assert "duration: 1" in result.stderr


def test_sampling_is_warned_of(convert, write):
    result = convert(write(lines(*(record | {"sampling_rate": 1000} for record in samples.GOFLOW))))
    assert "1 packet in 1000" in result.stderr
    assert "missed" in result.stderr
    assert "sampled" not in convert(write(lines(*samples.GOFLOW))).stderr


def test_zero_flags_throughout_are_not_null_probes(convert, write):
    result = convert(write(lines(*(record | {"tcp_flags": 0} for record in samples.GOFLOW))))
    assert result.pick("src_flags", "dst_flags") == [(None, None)]


def test_argus_totals_are_shared_out(convert, write):
    result = convert(
        write(
            "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes\n"
            f"1.0,0,tcp,{CLIENT},5000,->,{SERVER},22,S_,3,222,222\n"
            f"1.0,0,udp,{CLIENT},5000,<->,{SERVER},53,CON,2,200,80\n"
            f"1.0,0,icmp,{CLIENT},0x0d03,->,{SERVER},0x4e1a,URFIL,1,70,70\n"
        )
    )
    assert result.pick("src_port", "dst_port", *COUNTS) == [
        (5000, 22, 3, 180, 0, 0),
        (5000, 53, 1, 66, 1, 106),
        (3, 13, 1, 56, 0, 0),
    ]
    assert "estimate" in result.stderr


@pytest.mark.parametrize(
    ("zone", "hour"), [("Europe/Paris", 8), ("America/New_York", 13), ("+02:00", 7), ("UTC", 9)]
)
def test_timezone_applies_only_to_zoneless_times(convert, write, zone, hour):
    assert convert(write(DIALECTS["nfdump"][0]), "--timezone", zone).pick("start") == [
        (START.replace(hour=hour),)
    ]
    for name in ("eve flow", "zeek json"):
        assert convert(write(DIALECTS[name][0]), "--timezone", zone).pick("start") == [(START,)]


def test_an_unknown_timezone_is_a_usage_error(convert, write):
    result = convert(write(DIALECTS["nfdump"][0]), "--timezone", "Mars/Olympus")
    assert (result.status, result.flows) == (2, None)
    assert "Mars/Olympus" in result.stderr


def question(offset, query, rcode=0, port=49996):
    ends = {key: value for key, value in ZEEK.items() if key.startswith("id.")}
    asked = {"ts": ZEEK["ts"] + offset, "proto": "udp", "id.orig_p": port, "id.resp_p": 53}
    return ends | asked | {"trans_id": 1, "query": query, "rcode": rcode}


@pytest.mark.parametrize("spell", [lines, samples.zeek_tsv])
def test_a_zeek_folder_fills_the_dns_columns(convert, write, spell):
    lookup = ZEEK | {"id.resp_p": 53, "proto": "udp", "history": "Dd"}
    write(spell(ZEEK, lookup), "zeek/conn.log")
    write(spell({"ts": 1.0, "name": "bad_checksum"}).replace("conn", "weird"), "zeek/weird.log")
    asked = [
        question(0, "a.test"),
        question(1, "a.test"),
        question(1.5, "b.test", 3),
        question(0, "c.test", port=1),
    ]
    result = convert(write(spell(*asked), "zeek/dns.log").parent)
    assert result.status == 0, result.stderr
    assert result.pick("hostname", "dns_queries", "dns_names", "dns_failures", "src_packets", "duration") == [
        (None, None, None, None, 6, 2),
        ("a.test", 3, 2, 1, 6, 2),
    ]
    assert "no flow in conn.log: 1" in result.stderr


def test_each_keeps_a_dns_log_with_its_conn_log(write):
    paths = [write(lines(ZEEK), f"zeek/{name}_conn.log") for name in "ab"]
    paths += [write(lines(question(0, "a.test")), f"zeek/{name}_dns.log") for name in "ba"]
    with open_sources(paths) as sources:
        assert [[source.index for source in group] for group in separate_timelines(sources)] == [
            [0, 3],
            [1, 2],
        ]


def test_suricatas_other_events_name_their_flows(convert, write):
    web, lookup = samples.EVE_FLOW, samples.EVE_FLOW | {"proto": "UDP", "dest_port": 53}
    events = [
        (lookup, "dns", {"type": "query", "rrname": "a.test"}),
        (lookup, "dns", {"type": "answer", "rrname": "a.test", "rcode": "NXDOMAIN"}),
        (web, "http", {"hostname": "web.test"}),
        (web | {"src_port": 1}, "tls", {"sni": "unfinished.test"}),
    ]
    logged = [
        {key: value for key, value in flow.items() if key not in ("flow", "tcp")}
        | {"timestamp": flow["flow"]["start"], "event_type": kind, kind: detail}
        for flow, kind, detail in events
    ]
    result = convert(write(lines(*logged, web, lookup)))
    assert result.pick("row", "hostname", "dns_queries", "dns_failures", "src_bytes", "duration") == [
        (5, "web.test", None, None, 1491, 2),
        (6, "a.test", 1, 1, 1491, 2),
    ]
    assert "used: 2, skipped: 4" in result.stderr


def test_a_mapping_file_names_any_column(convert, write):
    table = write(
        f"When,Origin,Target,P,Kind,N,Size,Took\n03-04-24 09h00,{CLIENT},{SERVER},22,tcp,2,148,250\n"
    )
    mapping = """bytes = "frame"\ntime_format = "%m-%d-%y %Hh%M"\n[columns]\nstart = "When"\nsrc_ip = "Origin"
        dst_port = "P"\nprotocol = "Kind"\npackets = "N"\nbytes = "Size"\nduration_ms = "Took"\n"""
    result = convert(table, "--mapping", write(mapping))
    assert result.pick("start", "duration", *ENDS, "src_bytes") == [
        (START.replace(day=4, second=0), 0.25, CLIENT, None, SERVER, 22, 120)
    ]


def test_a_mapped_column_that_is_absent_is_pointed_out(convert, write):
    result = convert(write(DIALECTS["plain, one-way"][0]), "--mapping", write('[columns]\nend = "Untl"'))
    assert "no column 'Untl'" in result.stderr


@pytest.mark.parametrize(("written", "ports"), [("2048", (8, 0)), ("8.0", (8, 0)), ("3.13", (3, 13))])
def test_nfdumps_icmp_types(convert, write, written, ports):
    result = convert(write(f"2024-03-15 09:00:01.000,0.000,1,{CLIENT},0,{SERVER},{written},1,84,1\n"))
    assert result.pick("src_port", "dst_port") == [ports]


def test_a_mapping_file_supplies_a_header(convert, write):
    mapping = write('header = ["src_ip", "dst_ip", "dst_port", "protocol", "packets", "bytes"]')
    result = convert(
        write(f"{CLIENT}|{SERVER}|22|6|1|60\n{CLIENT}|{SERVER}|23|6|1|60\n"), "--mapping", mapping
    )
    assert result.pick("row", "dst_port") == [(1, 22), (2, 23)]


@pytest.mark.parametrize(
    ("mapping", "cause"),
    [
        ("[columns]\nsource = 'a'", "'source'"),
        ("bytes = 'bits'", "frame"),
        ("= x", "TOML"),
        ("[columns]\nbytes = 3", "quotes"),
        ("[columns]\nsrc_ip = ['a', 3]", "columns.src_ip"),
        ("colums = {}", "colums"),
    ],
)
def test_a_wrong_mapping_file_is_a_usage_error(convert, write, mapping, cause):
    result = convert(write(DIALECTS["aws"][0]), "--mapping", write(mapping))
    assert (result.status, result.flows) == (2, None)
    assert cause in result.stderr
