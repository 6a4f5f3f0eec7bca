import struct

import pytest

from examples.packets import ethernet, icmp, tcp, udp
from flowguard.protocols.ip import ACK, SYN
from flowguard.readers.binary import messages
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from tests.capture.framing import fragments
from tests.datagrams.exporting import (
    BASIC,
    COLLECTOR,
    ENDS,
    NOW,
    REVERSE,
    ROUTER,
    VARIABLE,
    basic,
    capture,
    data,
    flow_sample,
    message,
    of_packets,
    options,
    sampled_header,
    sflow,
    tagged,
    template,
    v5,
    value,
)

WEB = ["192.168.1.5", "203.0.113.9", 40000, 443, 6]
CLIENT, SERVER = ("192.168.1.5", 40000), ("203.0.113.9", 443)
COUNTS = ("src_packets", "src_bytes", "dst_packets", "dst_bytes")
UNDECODED = "some flow records could not be decoded"
NTP = 2_208_988_800
both_versions = pytest.mark.parametrize("version", [9, 10])


@pytest.fixture(params=[1, messages.BATCH_BYTES], ids=["small batches", "one batch"])
def batches(request, monkeypatch):
    monkeypatch.setattr(messages, "BATCH_BYTES", request.param)
    monkeypatch.setattr("flowguard.readers.capture.containers.BLOCK_PACKETS", min(request.param, 1000) + 2)


def report_of(path):
    return read_table([str(path)], ReadOptions())[1][0]


def one_record(version, fields, values, *before, **header):
    return capture(message(version, *before, template(version, fields), data(fields, [values]), **header))


def probes(version, ports):
    return message(version, template(version, BASIC), data(BASIC, map(basic, ports)))


def ports_of(result):
    return sorted(flow["dst_port"] for flow in result.flows)


def times_of(result):
    return [(round(start.timestamp() - NOW, 6), length) for start, length in result.pick("start", "duration")]


def test_version_5_is_paired_and_dated(convert, write):
    request = ("192.168.1.5", "203.0.113.9", 5, 500, 50_000, 52_000, 40000, 443, 0x1B, 6)
    reply = ("203.0.113.9", "192.168.1.5", 4, 4000, 50_010, 52_500, 443, 40000, 0x12, 6)
    ping = ("192.168.1.5", "192.168.1.6", 1, 84, 59_000, 59_000, 0, 0x800, 0, 1)
    result = convert(write(capture(v5([reply, request, ping]))))
    assert result.pick("src_port", *COUNTS, "src_flags", "dst_flags") == [
        (40000, 5, 500, 4, 4000, 0x1B, 0x12),
        (8, 1, 84, 0, 0, 0, 0),
    ]
    assert times_of(result) == [(-9.5, 2.5), (-0.5, 0)]
    assert "come from the records in its export datagrams (netflow-v5)" in result.stderr
    assert "Records read: 3, used: 3" in result.stderr


@both_versions
def test_a_scan_is_found_in_the_records(version, cli, write):
    path = write(capture(*(probes(version, range(first, first + 20)) for first in range(1, 201, 20))))
    document = cli("scan", path, "--format", "json").json()
    assert document["inputs"][0]["format"] == {9: "netflow-v9", 10: "ipfix"}[version]
    assert [(one["verdict"], one["flows"]) for one in document["incidents"]] == [("scan", 200)]


@both_versions
@pytest.mark.usefixtures("batches")
def test_templates_that_come_late_change_or_belong_to_another(version, convert, write):
    def turned(port):
        return data(BASIC[::-1], [basic(port)[::-1]])

    other_router, other_port = ("10.9.0.3", 50000), (ROUTER[0], 50001)
    content = capture(
        message(version, data(BASIC, [basic(1)])),
        message(version, template(version, BASIC)),
        message(version, template(version, BASIC[::-1]), turned(2), domain=7),
        (other_router, message(version, template(version, BASIC[::-1]), turned(3))),
        (other_port, message(version, template(version, BASIC[::-1]), turned(4))),
        message(version, data(BASIC, [basic(5)]), template(version, BASIC[::-1]), turned(6)),
        message(version, turned(7)),
        ((ROUTER[0], 50002), message(version, turned(8), domain=7)),
    )
    assert ports_of(convert(write(content))) == list(range(1, 9))


def test_a_template_serves_the_other_rotated_files(convert, write):
    parts = [data(BASIC, [basic(1)]), template(9, BASIC), data(BASIC, [basic(2)])]
    result = convert(*(write(capture(message(9, part), start=NOW + at)) for at, part in enumerate(parts)))
    assert (result.status, ports_of(result)) == (0, [1, 2])


@both_versions
def test_data_without_a_template_is_never_silent(version, cli, convert, write):
    orphan = message(version, data(BASIC, [basic(9)], 999))
    path = write(capture(probes(version, [1]), orphan))
    assert report_of(path).skipped == {"data set without a template": 1}
    assert UNDECODED in cli("scan", path).stderr.splitlines()[-1]
    alone = convert(write(capture(orphan)))
    assert alone.status == 3
    assert "without a template" in alone.stderr


@pytest.mark.parametrize(
    ("payload", "whole"),
    [
        (probes(9, range(1, 21)), 3),
        (probes(10, range(1, 21)), 3),
        (v5([(*WEB[:2], 1, 40, 9, 9, 40000, port, 2, 6) for port in range(1, 21)]), 3),
        (sflow(*(flow_sample(sampled_header(ethernet(tcp(CLIENT, SERVER, SYN)))) for _ in range(9))), 1),
    ],
    ids=["v9", "ipfix", "v5", "sflow"],
)
def test_the_snap_length_limits_the_result(payload, whole, write):
    report = report_of(write(capture(payload, snap_length=240)))
    assert (report.records_used, report.skipped) == (whole, {"export datagram cut short": 1})
    assert UNDECODED in report.limits
    assert "cut short" in report_of(write(capture(payload, snap_length=68))).error


@pytest.mark.usefixtures("batches")
@pytest.mark.parametrize("ends", [(ROUTER, COLLECTOR), (("fd00::1", 50000), ("fd00::2", 4739))])
def test_fragments_in_any_order_and_twice(ends, convert, write):
    first, second = (fragments(udp(*ends, probes(10, range(at, at + 60))), 1000, at) for at in (1, 61))
    result = convert(write(of_packets([*first[::-1], second[0], *second])))
    assert ports_of(result) == list(range(1, 121))
    report = report_of(write(of_packets([first[0], first[2], *second])))
    assert (report.records_used, report.skipped) == (60 + 24, {"export datagram cut short": 1})


def test_a_set_that_does_not_fit_its_template_is_damage(convert, write):
    wrong = data([*BASIC, (0, 8)], [[*basic(2), 2**64 - 1]])
    result = convert(write(capture(probes(9, [1]), message(9, wrong))))
    assert (result.status, ports_of(result)) == (4, [1])


def test_variable_length_enterprise_and_reverse_fields(convert, write):
    fields = [(96, VARIABLE), *ENDS, (1, 4, 9), (2, 1), (5000, VARIABLE, 9), (1, 3), (6, 2)]
    fields += [(2, 8, REVERSE), (1, 8, REVERSE), (6, 2, REVERSE)]
    records = [
        [b"a" * size, *WEB[:3], 443 + size, 6, 7, 5, b"b" * (300 - size), 500, 0x11B, 4, 4000, 0x12]
        for size in (0, 46, 255)
    ]
    result = convert(write(capture(message(10, template(10, fields), data(fields, records)))))
    assert result.pick(*COUNTS, "src_flags", "dst_flags") == [(5, 500, 4, 4000, 0x1B, 0x12)] * 3


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ([(152, 8), (153, 8)], [NOW * 1000 - 9000, NOW * 1000 - 7000]),
        ([(150, 4), (151, 4)], [NOW - 9, NOW - 7]),
        ([(154, 8), (155, 8)], [NOW + NTP - 9 << 32, NOW + NTP - 7 << 32]),
        ([(156, 8), (157, 8)], [NOW + NTP - 9 << 32, NOW + NTP - 7 << 32]),
        ([(158, 4), (159, 4)], [10_000_000, 8_000_000]),
        ([(152, 8), (161, 4)], [NOW * 1000 - 9000, 2000]),
        ([(152, 8), (323, 8)], [NOW * 1000 - 9000, NOW * 1000 - 7000]),
        ([(160, 8), (22, 4), (21, 4)], [NOW * 1000 - 10_000, 1000, 3000]),
    ],
)
def test_every_way_to_state_a_time(fields, values, convert, write):
    content = one_record(10, [*ENDS, (2, 4), (1, 4), *fields], [*WEB, 2, 100, *values])
    assert times_of(convert(write(content))) == [(-9, 2)]


UPTIMES = [*ENDS, (2, 4), (1, 4), (22, 4), (21, 4)]


def test_an_uptime_that_wraps_round(convert, write):
    content = one_record(9, UPTIMES, [*WEB, 2, 100, 2**32 - 1000, 1000], uptime=9000)
    assert times_of(convert(write(content))) == [(-9, 2)]


@pytest.mark.usefixtures("batches")
def test_ipfix_uptimes_take_a_late_boot_time_or_an_estimate(convert, write):
    flows = message(10, template(10, UPTIMES), data(UPTIMES, [[*WEB, 2, 100, 1000, 3000]]))
    boot = message(10, options(10, [(143, 4), (160, 8)], [1, NOW * 1000 - 10_000]))
    assert times_of(convert(write(capture(flows, boot)))) == [(-9, 2)]
    estimated = convert(write(capture(flows)))
    assert times_of(estimated) == [(-1, 2)]
    assert "estimated" in estimated.stderr


@pytest.mark.parametrize(
    "payloads",
    [
        [v5([(*WEB[:2], 1, 40, 9, 9, 40000, 443, 2, 6)], sampling=0x4000 | 100)],
        [probes(9, [1]), message(9, options(9, [(1, 4), (48, 1), (50, 4)], [0, 1, 100]))],
        [probes(10, [1]), message(10, options(10, [(302, 4), (305, 4), (306, 4)], [1, 1, 99]))],
        [message(10, template(10, [*BASIC, (34, 4)]), data([*BASIC, (34, 4)], [[*basic(1), 100]]))],
    ],
)
@pytest.mark.usefixtures("batches")
def test_sampling_is_told(payloads, write):
    report = report_of(write(capture(*payloads)))
    assert report.limits == ["the traffic is sampled"]
    assert any("1 packet in 100)" in notice for notice in report.notices)


def test_a_rate_of_one_is_not_sampling(write):
    whole = message(10, options(10, [(302, 4), (305, 4), (306, 4)], [1, 1, 0]))
    assert report_of(write(capture(whole, probes(10, [1])))).limits == []


def test_a_firewall_s_events(convert, write):
    fields = [*ENDS, (233, 1), (298, 8), (299, 8), (231, 8), (232, 8), (152, 8), (323, 8), (226, 4), (228, 2)]
    began = NOW * 1000

    def event(kind, counts, after, ends=WEB):
        return [*ends, kind, *counts, began, began + after, "192.168.1.80", 8443]

    events = [event(1, [0] * 4, 0), event(5, [3, 2, 100, 1000], 1000), event(2, [2, 2, 0, 0], 3000)]
    events.append(event(3, [0] * 4, 0, [*WEB[:2], 40001, 23, 6]))
    result = convert(write(capture(message(9, template(9, fields), data(fields, events)))))
    assert result.pick("dst_ip", *COUNTS, "duration") == [
        ("192.168.1.80", 5, 300, 4, 1160, 3),
        ("192.168.1.80", 1, None, 0, 0, 0),
    ]


def test_an_old_firewall_s_one_count_and_its_pings(convert, write):
    fields = [*ENDS, (176, 1), (177, 1), (40005, 1), (85, 4)]
    events = [[*WEB, 0, 0, 2, 900], ["10.0.0.1", "10.0.0.2", 777, 0, 1, 8, 0, 2, 56]]
    events.append(["10.0.0.2", "10.0.0.1", 0, 777, 1, 0, 0, 2, 56])
    result = convert(write(capture(message(9, template(9, fields), data(fields, events)))))
    assert result.pick("src_ip", "src_port", "dst_packets") == [(WEB[0], 40000, None), ("10.0.0.1", 8, None)]


@pytest.mark.parametrize(("after", "reply"), [([5, 500], (0, 0)), ([4, 4000], (4, 4000))])
def test_outgoing_counts_are_a_reply_unless_they_repeat_the_request(after, reply, convert, write):
    content = one_record(9, [*ENDS, (2, 4), (1, 4), (24, 4), (23, 4)], [*WEB, 5, 500, *after])
    assert convert(write(content)).pick(*COUNTS) == [(5, 500, *reply)]


def test_totals_are_not_added_up(convert, write):
    fields = [*ENDS, (86, 8), (85, 8), (150, 4), (151, 4)]
    reports = [[*WEB, 5, 500, NOW - 90, NOW - 60], [*WEB, 9, 900, NOW - 90, NOW]]
    result = convert(write(message(10, template(10, fields), data(fields, reports))))
    assert result.pick(*COUNTS) == [(9, 900, 0, 0)]


def test_ipv6_and_icmp_types(convert, write):
    fields = [(8, 4), (12, 4), (27, 16), (28, 16), (4, 1), (139, 2), (2, 4), (1, 4)]
    content = one_record(10, fields, ["0.0.0.0", "0.0.0.0", "fd00::5", "fd00::6", 58, 128 << 8, 1, 104])
    assert convert(write(content)).pick("src_ip", "protocol", "src_port") == [("fd00::5", 58, 128)]


def test_sflow_samples(convert, write):
    summary = struct.pack(">II4s4sIIII", 99, 17, value("10.0.0.1", 4), value("10.0.0.2", 4), 40000, 53, 0, 0)
    samples = [
        tagged(2, bytes(12)),
        flow_sample(tagged(1001, bytes(16)), sampled_header(ethernet(tcp(CLIENT, SERVER, ACK, bytes(1000))))),
        flow_sample(sampled_header(icmp("10.0.0.3", "10.0.0.4", 8), protocol=11), expanded=True),
        flow_sample(sampled_header(bytes(12) + b"\x08\x06" + bytes(28))),
    ]
    result = convert(write(capture(sflow(*samples), sflow(flow_sample(tagged(3, summary)), agent="fd00::1"))))
    assert sorted(result.pick("src_ip", "src_port", "src_packets", "src_bytes", "src_flags")) == [
        ("10.0.0.1", 40000, 1, 99, 0),
        ("10.0.0.3", 8, 1, 28, 0),
        ("192.168.1.5", 40000, 1, 1040, ACK),
    ]
    assert "1 packet in 512" in result.stderr
    assert "not IP: 1" in result.stderr


def test_frames_sampled_by_ipfix(convert, write):
    content = one_record(10, [(10, 4), (315, VARIABLE)], [1, ethernet(tcp(CLIENT, SERVER, SYN))])
    assert convert(write(content)).pick("dst_port", "src_bytes") == [(443, 40)]


@pytest.mark.parametrize("meter", ["builtin", "nfstream"])
def test_an_ordinary_capture_keeps_its_traffic_and_gains_the_records(meter, convert, write):
    own = tcp(("192.168.1.66", 40000), ("192.168.1.10", 1), SYN)
    path = write(of_packets([udp(ROUTER, COLLECTOR, probes(9, [1, 2, 3])), own], start=NOW))
    result = convert(path, "--meter", meter)
    assert sorted(result.pick("dst_port", "src_packets")) == [(1, 1), (2, 1), (3, 1), (9999, 1)]
    assert "beside its own packets" in result.stderr


def test_other_datagrams_are_not_taken_for_exports(write):
    lookalikes = [b"\0\5\0\1" + bytes(60), b"\0\x09\1\0" + b"x" * 90, b"\0\x0a\0\x20" + b"x" * 28]
    report = report_of(write(capture(*lookalikes)))
    assert (report.format, report.notices, report.flows) == ("pcap", [], 1)


def test_a_burst_of_like_messages_is_kept_and_true_copies_are_not(convert, write):
    burst = [probes(10, [port]) for port in range(1, 41)]
    result = convert(write(capture(*(one for one in burst for _ in range(2)))))
    assert result.pick("dst_port", "src_packets") == [(port, 1) for port in range(1, 41)]


def test_ipfix_files(convert, write):
    content = message(10, data(BASIC, [basic(1)])) + probes(10, [2, 3]) + probes(10, [4])
    assert ports_of(convert("-", stdin=content)) == [1, 2, 3, 4]
    for damaged in (content[:-5], content[: -len(probes(10, [4]))] + b"x" * 50):
        result = convert(write(damaged))
        assert (result.status, ports_of(result)) == (4, [1, 2, 3])
    assert convert(write(message(10, template(10, BASIC)))).status == 3
