"""The same records twice count once. Real repeats all count."""

import gzip
import random
import re

import pytest

from flowguard.readers.exports import clocks, conversations, lone_table
from flowguard.readers.exports.parsing import blocks
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.runtime import spill
from tests.exports.samples import (
    ANSWER,
    ASK,
    CLIENT,
    COUNTS,
    DIALECTS,
    ENDS,
    EPOCH,
    SERVER,
    ZEEK,
    lines,
    one_way,
)

FLOW = ("start", "duration", *ENDS, *COUNTS)


def duplicates(result):
    found = re.search(r"duplicate: ([\d,]+)", result.stderr)
    return int(found[1].replace(",", "")) if found else 0


def packets(result):
    return sum(map(sum, result.pick("src_packets", "dst_packets")))


def browsing(count=30, fraction=0.25):
    """Look-ups that take no time, and connections that last."""
    records = []
    for number in range(count):
        start, client = 3 * number + fraction, f"{CLIENT}:{40000 + number}"
        records += [
            (start, 0, client, "10.0.0.1:53", 17, 0, 1, 60),
            (start, 0, "10.0.0.1:53", client, 17, 0, 1, 90),
            (start, 5, client, ANSWER, 6, "SAPF", 6, 900 + number),
            (start, 5, ANSWER, client, 6, "SAPF", 4, 5000),
        ]
    return records


def later(records, delay):
    return [(start + delay, *rest) for start, *rest in records]


def with_column(text, name, value):
    header, *rows = text.splitlines()
    return "".join(f"{line}\n" for line in [f"{header},{name}", *(f"{row},{value}" for row in rows)])


@pytest.mark.parametrize("in_one_file", [False, True])
@pytest.mark.parametrize("exporters", [2, 3])
@pytest.mark.parametrize(("fraction", "delay"), [(0.25, 0), (0.25, 0.002), (0.25, 0.7), (0, 0), (0, 1)])
def test_several_exporters_count_once(convert, write, in_one_file, exporters, fraction, delay):
    records = browsing(fraction=fraction)
    seen = [records, *[later(records, delay)] * (exporters - 1)][::-1]
    files = [[record for own in seen for record in own]] if in_one_file else seen
    result = convert(*(write(one_way(*own)) for own in files))
    assert (result.status, duplicates(result)) == (0, (exporters - 1) * len(records))
    assert sorted(result.pick(*FLOW)) == sorted(convert(write(one_way(*records))).pick(*FLOW))


def test_a_doubled_file_of_nothing_but_probes(convert, write):
    probes = [(port / 100, 0, ASK, f"{SERVER}:{port}", 6, "S", 1, 44) for port in range(1, 50)]
    assert packets(convert(write(one_way(*probes, *later(probes, 0.003))))) == len(probes)


def flood(seconds, whole):
    times = [tick // 5 if whole else tick / 5 for tick in range(5 * seconds)]
    return [(time, 0, ASK, ANSWER, 6, "R", 1, 40) for time in times]


REPEATS = {
    "a flood": flood(20, whole=False),
    "a flood, in whole seconds": flood(20, whole=True),
    "a long flow's pieces": [(60 * n, 60, ASK, ANSWER, 17, 0, 600, 60000) for n in range(10)],
    "one-second pieces": [(n, 1, ASK, ANSWER, 17, 0, 10, 1000) for n in range(10)],
    "pieces that keep the first start": [(0, 60 * n, ASK, ANSWER, 17, 0, 6, 600) for n in range(1, 9)],
    "refused connections, tried again": [
        (port + attempt / 2, 0, ASK, f"{SERVER}:{port}", 6, "S", 1, 52)
        for port in range(1, 41)
        for attempt in range(2)
    ],
}


@pytest.mark.parametrize("name", REPEATS)
def test_real_repeats_all_count_once(convert, write, name):
    records = REPEATS[name]
    sent, cut = sum(record[-2] for record in records), len(records) // 2 + 1
    whole = write(one_way(*records))
    assert packets(convert(whole)) == sent
    assert packets(convert(write(one_way(*records[:cut])), write(one_way(*records[cut:])))) == sent
    assert packets(convert(whole, write(whole.read_bytes()))) == sent


def test_two_exporters_records_of_repeated_attempts(convert, write):
    attempts = REPEATS["refused connections, tried again"]
    assert packets(convert(write(one_way(*attempts, *later(attempts, 0.002))))) == len(attempts)


def test_a_flood_among_two_exporters_records_is_halved_and_no_more(convert, write):
    records = browsing() + flood(20, whole=False)
    assert duplicates(convert(write(one_way(*records, *later(records, 0.002))))) == len(records)


@pytest.mark.parametrize("in_memory", [10**6, 40])
def test_overlapping_rotated_files(convert, write, monkeypatch, in_memory):
    monkeypatch.setattr(conversations, "IN_MEMORY", in_memory * 10)
    records = sorted(browsing(90) + flood(40, whole=False), key=lambda record: record[0])
    files = [write(one_way(*records[at : at + 100])) for at in range(0, len(records), 70)]
    random.Random(0).shuffle(files)
    assert sorted(convert(*files).pick(*FLOW)) == sorted(convert(write(one_way(*records))).pick(*FLOW))


def test_named_exporters_may_cut_a_flow_differently(convert, write):
    minutes = [(60 * n, 60, ASK, ANSWER, 17, 0, 10, 1000) for n in range(10)]
    halves = [(300 * n + 0.1, 300, ASK, ANSWER, 17, 0, 49, 5100) for n in range(2)]
    reply = [(0.2, 599, ANSWER, ASK, 17, 0, 7, 700)]

    def seen_by(*exporters):
        texts = (with_column(one_way(*own), "exporter", f"r{number}") for number, own in enumerate(exporters))
        return convert(*map(write, texts)).pick(*COUNTS)

    assert seen_by(halves, minutes, reply) == [(100, 10000, 7, 700)]  # the one that missed no packet
    assert seen_by(minutes, halves + reply) == [(98, 10200, 7, 700)]  # the one that saw both directions


def test_both_ends_of_a_vpc(convert, write):
    ends = [f"{CLIENT} 10.0.1.9 49996 22 6 20 4249", f"10.0.1.9 {CLIENT} 22 49996 6 18 3100"]
    rows = [
        f"2 123456789010 {interface} {flow} {EPOCH + lag} {EPOCH + lag + 10} ACCEPT OK\n"
        for interface, lag in [("eni-0a", 0), ("eni-0b", 37)]
        for flow in ends
    ]
    result = convert(write("".join(rows)))
    assert (result.pick("duration", *COUNTS), duplicates(result)) == ([(10, 20, 4249, 18, 3100)], 2)


def test_a_copy_of_a_folder_of_logs(cli, convert, write):
    ends = {name: ZEEK[name] for name in ("ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h")}
    ends |= {"id.resp_p": 53, "proto": "udp"}
    asked = [ends | {"ts": EPOCH + n / 1000, "query": "a.example", "qtype": 1, "trans_id": n} for n in (1, 2)]
    logs = {"conn.log": lines(ZEEK | ends), "dns.log": lines(*asked)}
    paths = [write(text, name) for name, text in logs.items()]
    paths += [write(gzip.compress(text.encode()), f"{name}.gz") for name, text in logs.items()]
    assert convert(*paths).pick("src_packets", "dns_queries") == [(6, 2)]

    outcome = cli("scan", *paths, "--format", "json")
    accounts = [(one["records_used"], one["skipped"], one["error"]) for one in outcome.json()["inputs"]]
    assert accounts == [
        (1, {}, None),
        (2, {}, None),
        (0, {"duplicate": 1}, None),
        (0, {"duplicate": 2}, None),
    ]
    assert outcome.status == 0


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_saved_table_beside_its_source_or_its_copy(cli, convert, write, tmp_path, suffix):
    source, saved = write(one_way(*browsing())), tmp_path / f"saved.{suffix}"
    cli("convert", source, "-o", saved)
    expected = sorted(convert(source).pick(*FLOW))
    for other in (source, write(saved.read_bytes())):
        result = convert(other, saved)
        assert (result.status, sorted(result.pick(*FLOW))) == (0, expected)


def test_a_log_that_names_the_service_beats_a_plain_table(convert, write):
    table = write(one_way((0, 2, ASK, ANSWER, 6, "SAPF", 6, 1491), (0, 2, ANSWER, ASK, 6, "SAPF", 4, 949)))
    log = write(lines(ZEEK | {"service": "http"}), "conn.log")
    assert convert(table, log).flows == convert(log).flows


def test_a_capture_beats_an_export_of_the_same_traffic(convert, write, examples):
    capture, elsewhere = examples / "office.pcap", write(one_way(*browsing(1)))
    result = convert(examples / "office-netflow.csv", capture, elsewhere)
    assert [flow for flow in result.flows if flow["input"] != str(elsewhere)] == convert(capture).flows
    assert (result.status, duplicates(result), len(result.flows)) == (0, 2464, 1234)


def test_a_doubled_cicflowmeter_table_counts_once_unless_each_row_is_needed(convert, write):
    header, row = DIALECTS["cicflowmeter"][0].splitlines(keepends=True)
    rows = "".join(row.replace("49996", str(port)) for port in range(50000, 50020))
    doubled = write(header + rows + rows)
    result = convert(doubled)
    assert (duplicates(result), result.pick("row")) == (20, [(number,) for number in range(1, 21)])
    assert len(read_table([str(doubled)], ReadOptions(keep_fields=True))[0]) == 40


@pytest.mark.parametrize("seed", range(6))
def test_a_lone_cicflowmeter_table_loses_the_same_rows_as_one_that_is_compared(
    convert, write, monkeypatch, seed
):
    """Alone, most rows go on before the rest are read."""
    monkeypatch.setattr(blocks, "PIECE_SIZE", 300)
    monkeypatch.setattr(lone_table, "_SEEN_BITS", (6, 24)[seed % 2])  # 6 is soon full
    header, row = DIALECTS["cicflowmeter"][0].splitlines(keepends=True)
    chance, rows = random.Random(seed), []
    for port in range(50000, 50100):
        lasting = row.replace("49996", str(port)).replace("AM,2000000", "AM,5000000")
        rows += [lasting, lasting.replace("09:00:01", "09:30:01")]  # a reused port
        if port % 4 == 0:  # a second sensor, whose clock is a tick ahead
            rows.append(lasting.replace("09:00:01", "09:00:02"))
    rows += [row.replace("09:00:01 AM,2000000", "09:45:01 AM,3")] * 31  # a flood
    chance.shuffle(rows)
    table = write(header + "".join(rows))
    alone, compared = convert(table), convert(table, write(header + row.replace("49996", "7")))
    assert duplicates(alone) == duplicates(compared) == 25
    kept = [rows[number - 1] for (number,) in alone.pick("row")]
    assert len(kept) == len(set(alone.pick("row"))) == 231
    for port in range(50000, 50100, 4):
        twins = [one for one in rows if f",{port}," in one and "09:00:0" in one]
        assert [one in kept for one in twins] == [True, False]


CIC_HEADER = (
    "Src IP,Src Port,Dst IP,Dst Port,Protocol,Timestamp,Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,"
    "TotLen Fwd Pkts,TotLen Bwd Pkts,FIN Flag Cnt,SYN Flag Cnt,RST Flag Cnt,PSH Flag Cnt,"
    "ACK Flag Cnt,URG Flag Cnt\n"
)


def test_a_lone_tables_blocks_need_not_have_the_same_columns(convert, write, monkeypatch):
    """Only those with TCP have flags."""
    monkeypatch.setattr(blocks, "PIECE_SIZE", 100)
    monkeypatch.setattr(spill, "MEMORY_LIMIT", 10_000)
    rows = [
        f"{CLIENT},{port},{SERVER},80,{protocol},15/03/2024 09:00:01 AM,5000000,3,3,90,90,2,2,0,2,5,0\n"
        for protocol in (6, 17)
        for port in range(50000, 50040)
        for _ in range(2)
    ]
    result = convert(write(CIC_HEADER + "".join(rows)))
    assert (len(result.flows), duplicates(result)) == (80, 80)
    assert {flags is None for (flags,) in result.pick("src_flags")} == {True, False}


def test_hosts_that_call_each_other_alike_are_no_twins(convert, write):
    rows = [
        f"{client},123,{server},123,17,15/03/2024 09:00:01 AM,9000000,4,4,192,192,0,0,0,0,0,0\n"
        for client, server in ((CLIENT, SERVER), (SERVER, CLIENT))
    ]
    assert len(convert(write(CIC_HEADER + "".join(rows))).flows) == 2


def test_times_in_whole_minutes_do_not_make_a_reused_port_a_duplicate(convert, write):
    header, row = DIALECTS["cicflowmeter"][0].splitlines(keepends=True)
    rows = "".join(
        row.replace("49996", str(port)).replace("09:00:01 AM,2000000", f"09:07,{5_000_000 + 1000 * turn}")
        for port in range(50000, 50020)
        for turn in range(4)
    )
    result = convert(write(header + rows))
    assert (result.status, len(result.flows)) == (0, 80)


def test_rows_without_times_or_addresses_are_never_duplicates(convert, write):
    timeless = f"src,sport,dst,dport,proto,packets,bytes\n{CLIENT},5000,{SERVER},53,17,1,60\n"
    nameless = f"start,dport,proto,packets,bytes\n{EPOCH},53,17,1,60\n"
    for text in (timeless, nameless):
        assert len(convert(write(text), write(text)).flows) == 2


def test_parallel_connections_with_blank_source_ports_all_count(convert, write):
    rows = "".join(f"{EPOCH}.{tenth}1,5,{CLIENT},,{SERVER},22,6,12,1900\n" for tenth in range(4))
    assert len(convert(write("start,duration,src,sport,dst,dport,proto,packets,bytes\n" + rows)).flows) == 4


def test_public_cases(cli, convert, write, shared_data):
    assert len(convert(shared_data / "cases" / "nfdump-two-exporters.csv.gz").flows) == 420
    log = shared_data / "traffic" / "rita-proxy-beacon" / "conn.log.gz"
    alone, beside = (
        cli("scan", *paths, "--format", "json").json()
        for paths in ([log], [log, write(gzip.decompress(log.read_bytes()))])
    )
    assert beside["incidents"] == alone["incidents"] and beside["leads"] == alone["leads"]
    assert alone["incidents"] or alone["leads"]


@pytest.mark.parametrize("skew", [0.002, -0.3, 1])
@pytest.mark.parametrize("replies_first", [False, True])
def test_two_exports_of_a_direction_each_are_put_on_one_clock(convert, write, skew, replies_first):
    records = browsing()
    files = [write(one_way(*records[::2])), write(one_way(*later(records[1::2], skew)))]
    result = convert(*(files[::-1] if replies_first else files))
    plain = convert(write(one_way(*later(records, min(skew, 0)))))
    assert sorted(result.pick(*FLOW)) == sorted(plain.pick(*FLOW))


def test_a_few_chance_pairs_do_not_move_exports_of_both_directions(convert, write):
    header = "start,duration,src,sport,dst,dport,proto,src_packets,src_bytes,dst_packets,dst_bytes\n"
    starts = range(1_700_000_000, 1_700_000_050)
    whole = [
        [f"{at},3,10.0.0.{host},{at % 9000},8.8.8.8,443,6,5,900,5,900\n" for at in starts] for host in (1, 2)
    ]
    for at in starts[:3]:
        whole[0].append(f"{at},4,10.0.0.3,{at % 9000},9.9.9.9,443,6,5,900,0,0\n")
        whole[1].append(f"{at + 1},4,9.9.9.9,443,10.0.0.3,{at % 9000},6,5,900,0,0\n")
    first, second = (write(header + "".join(rows)) for rows in whole)
    assert set(convert(first, second).pick("start")) == set(convert(first).pick("start"))


def test_a_skew_holds_for_every_record_of_an_export_too_large_for_memory(convert, write, monkeypatch):
    monkeypatch.setattr(conversations, "IN_MEMORY", 512)
    monkeypatch.setattr(conversations, "RUN", 64)
    monkeypatch.setattr(clocks, "MOST_WITNESSES", 32)
    records = browsing()
    for number in range(1000):
        ends = f"{CLIENT}:{1000 + number}", "10.0.0.1:53"
        records += [(number / 100, 0, *way, 17, 0, 1, 60) for way in (ends, ends[::-1])]
    result = convert(write(one_way(*records[::2])), write(one_way(*later(records[1::2], 0.3))))
    assert sorted(result.pick(*FLOW)) == sorted(convert(write(one_way(*records))).pick(*FLOW))


def test_round_trips_are_not_taken_for_a_skew(convert, write):
    requests = browsing()[::2]
    replies = [(start + 0.02, max(length - 0.01, 0), *rest) for start, length, *rest in browsing()[1::2]]
    result = convert(write(one_way(*requests)), write(one_way(*replies)))
    assert sorted(result.pick(*FLOW)) == sorted(convert(write(one_way(*requests, *replies))).pick(*FLOW))


def test_unanswered_records_do_not_hide_a_skew(convert, write):
    records = browsing(5)
    requests = [
        *records[::2],
        *((at, 3, f"{CLIENT}:{50000 + at}", ANSWER, 6, "S", 2, 120) for at in range(9)),
    ]
    replies = [
        *records[1::2],
        *((at, 3, ANSWER, f"{CLIENT}:{51000 + at}", 6, "AP", 2, 900) for at in range(9)),
    ]
    result = convert(write(one_way(*requests)), write(one_way(*later(replies, 0.3))))
    assert sorted(result.pick(*FLOW)) == sorted(convert(write(one_way(*requests, *replies))).pick(*FLOW))


def test_replies_that_cross_a_rotation_are_no_skew(convert, write):
    first, second, crossing = browsing(), later(browsing(), 1000), later(browsing(5), 500)
    first, second = [*first, *crossing[::2]], [*later(crossing[1::2], 1), *second]
    result = convert(write(one_way(*first)), write(one_way(*second)))
    assert sorted(result.pick(*FLOW)) == sorted(convert(write(one_way(*first, *second))).pick(*FLOW))
