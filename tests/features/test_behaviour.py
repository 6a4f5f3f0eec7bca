from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.features.behaviour import CATALOGUE, MARGIN, describe
from flowguard.features.calls import CODES_COLUMN, DayOfCalls
from flowguard.features.windows import PADDING
from flowguard.protocols.dns import DnsTypes
from flowguard.protocols.name_shapes import NAME_MEASURES, measure_names
from flowguard.simulation import variation
from flowguard.simulation.rows import to_table
from flowguard.simulation.scenes import SceneSources, scene
from flowguard.simulation.site import Site
from tests.detection.made import table

IN_CLOUD = "52.95.110.1"


def described(flows):
    return dict(zip(CATALOGUE, describe(flows, PRIVATE_NETWORKS)[0].decoded().T, strict=True))


def windowed(flows, rows=None):
    features, windows = describe(flows, PRIVATE_NETWORKS, rows)
    return np.where((windows == PADDING)[..., None], 0, features.values[windows])


def scattered(seed, count=600, hours=5):
    random = np.random.default_rng(seed)
    seconds = random.integers(hours * 360, size=count) * 10 + random.choice([0, 1, 2, 2.5], count)
    hosts = [random.choice([f"10.0.0.{n}" for n in range(4)], count) for _ in range(2)]
    port, replies = random.choice([22, 53, 80], count), random.integers(3, size=count)
    sizes = random.integers(40, 900, count), replies * 300
    return (
        seconds,
        *hosts,
        port,
        replies,
        table(seconds, *hosts, port, (2, replies), sizes, random.exponential(9, count)),
    )


@pytest.mark.parametrize("seed", range(3))
def test_context_equals_counting_by_hand(seed):
    seconds, src, dst, port, replies, flows = scattered(seed, hours=1)
    features = described(flows)
    for row in range(0, len(flows), 23):
        minute, hour = (abs(seconds - seconds[row]) <= reach for reach in (60, 2700))
        client, server = src == src[row], dst == dst[row]
        expected = {
            "client_flows_minute": (client & minute).sum(),
            "client_servers_minute": len(set(dst[client & minute])),
            "pair_ports_minute": len(set(port[client & server & minute])),
            "service_clients_hour": len(set(src[server & (port == port[row]) & hour])),
            "channel_extent_hour": np.ptp(seconds[client & server & (port == port[row]) & hour]),
            "pair_unanswered_hour": np.mean(replies[client & server & hour] == 0),
        }
        assert {name: features[name][row] for name in expected} == pytest.approx(
            expected, rel=0.11, abs=0.011
        )


@pytest.mark.parametrize("seed", range(5))
def test_a_slice_with_its_margin_is_described_as_the_whole_is(seed):
    seconds, *_, flows = scattered(seed)
    judged = (seconds >= 7200) & (seconds < 9000)
    kept = (seconds >= 7200 - MARGIN) & (seconds < 9000 + MARGIN)
    assert judged.any() and not kept.all()
    assert np.array_equal(windowed(flows.filter(kept), np.flatnonzero(judged[kept])), windowed(flows)[judged])


def test_a_window_is_one_clients_recent_flows():
    flows = table(
        [3, 0, 1, 2, 900],
        ["10.0.0.1", "10.0.0.1", "10.0.0.2", "10.0.0.1", "10.0.0.1"],
        "10.0.0.9",
        80,
        (1, 1),
        (60, 60),
    )
    _, windows = describe(flows, PRIVATE_NETWORKS, length=3)
    assert windows.tolist() == [[1, 3, 0], [-1, -1, 1], [-1, -1, 2], [-1, 1, 3], [-1, -1, 4]]


def test_a_timer_is_regular_and_a_person_is_not():
    beats = np.arange(60) * 30.0
    timer, person = (
        described(table(seconds, "10.0.0.1", "192.0.2.1", 443, (5, 5), (900, 900)))
        for seconds in (beats, np.random.default_rng(0).uniform(0, 1800, 60))
    )
    assert timer["channel_gap_hour"][30] == pytest.approx(30_000, rel=0.06)
    assert timer["channel_punctual_hour"][30] == 1
    assert person["channel_punctual_hour"][30] < 0.3


def test_what_the_input_lacks_is_missing_and_not_zero():
    flows = table([0, 1], "10.0.0.1", "10.0.0.2", 80, (3, 0), (180, 0))
    features = described(flows.set_column(2, "start", pa.nulls(2, flows["start"].type)))
    assert np.isnan(
        [features[name] for name in ("src_syn", "src_size_max", "name_length", "client_flows_hour")]
    ).all()
    assert features["dst_packets"].tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(8))
def test_neither_the_ip_version_nor_the_clock_is_a_feature(seed):
    rows = scene(Site(np.random.default_rng(seed)), SceneSources())
    rows["start"] = np.round(rows["start"] * 64) / 64  # exact in binary, so that the shift rounds nothing
    before = described(to_table(rows))
    rows["start"] += 86_400 * 365
    variation.to_ipv6(rows)
    after = described(to_table(rows))
    for name in (
        "src_size",
        "dst_bytes",
        "src_inside",
        "service",
        "channel_gap_hour",
        "service_clients_hour",
    ):
        assert after[name] == pytest.approx(before[name], rel=0.11, nan_ok=True), name


def test_a_name_is_measured_by_its_first_48_characters_in_any_case():
    long = "x" * 44 + ".abc"
    found = measure_names(
        pa.array(
            [
                "ab12.example.com",
                "AB12.Example.COM.",
                "www.example.com",
                "a.example.co.uk",
                "a.other.co.uk",
                long,
                long + "d.net",
                "7." + "y" * 39,
            ]
        )
    )
    measures, names, domains = (
        np.stack([found[name] for name in NAME_MEASURES]),
        found["names"],
        found["domains"],
    )
    # "example" is the longest label: e twice and five others once; the vowels are e, a, e.
    assert measures[:, 0] == pytest.approx([16, 7, np.log2(7) - 2 / 7, 0, 3 / 7])
    assert names[0] == names[1] != names[2] and names[5] == names[6]
    assert domains[0] == domains[2] != domains[3] != domains[4]
    assert domains[5] == domains[7]  # both are cut, so neither counts as a domain of its own


def calling(seconds, client="10.0.0.1", server="192.0.2.1", **columns):
    return table(seconds, client, server, 443, (6, 6), (900, 2000), **columns)


def test_a_slow_caller_is_followed_for_a_day():
    features = described(calling(np.arange(80) * 1800.0))
    assert features["calls_count_day"][[0, 10, 79]] == pytest.approx([1, 11, 49], rel=0.06)
    assert features["calls_gap_day"][79] == pytest.approx(1800, rel=0.06)
    assert features["calls_steadiness_day"][79] == features["calls_likeness_day"][79] == 1


def test_connections_that_open_together_are_one_call_and_a_name_outlasts_its_address():
    seconds = np.repeat(np.arange(10) * 900.0, 3) + np.tile([0, 0.1, 5], 10)
    servers = np.repeat([f"192.0.2.{n}" for n in range(10)], 3)
    counts = described(calling(seconds, server=servers, hostname="k3.example-sync.org"))["calls_count_day"]
    assert counts == pytest.approx(np.repeat(np.arange(1, 11), 3), rel=0.06)


@pytest.mark.parametrize("columns", [{"hostname": "www.google.com"}, {"connection_age": 900.0}])
def test_neither_a_popular_name_nor_a_long_connections_pieces_make_calls(columns):
    assert np.isnan(described(calling(np.arange(9) * 900.0, **columns))["calls_count_day"]).all()


@pytest.mark.parametrize("unknown", ["src_ip", "src_bytes"])
def test_neither_does_a_nameless_client_or_a_blocked_packet_of_unknown_size(unknown):
    flows = table(np.arange(9) * 900.0, "10.0.0.1", "192.0.2.1", 443, (6, 0), (900, 0))
    flows = flows.set_column(flows.column_names.index(unknown), unknown, pa.nulls(9, flows[unknown].type))
    assert np.isnan(described(flows)["calls_count_day"]).all()


@pytest.mark.parametrize("seed", range(4))
def test_slices_remember_the_calls_that_the_whole_shows(seed):
    random = np.random.default_rng(seed)
    seconds = np.sort(random.integers(60 * 360, size=2500)) * 10.0
    ends = (random.choice([f"{net}.{n}" for n in range(3)], len(seconds)) for net in ("10.0.0", "192.0.2"))
    flows = table(seconds, *ends, 443, (6, 6), (random.integers(500, 900, len(seconds)), 2000))
    whole, day = windowed(flows), DayOfCalls()
    for low, high in pairwise(np.arange(0, 66, 6) * 3600):
        kept = (seconds >= low - MARGIN) & (seconds < high + MARGIN)
        judged = np.flatnonzero((seconds[kept] >= low) & (seconds[kept] < high))
        piece = flows.filter(kept)
        piece = piece.append_column(CODES_COLUMN, day.codes(piece, judged[0], len(judged), PRIVATE_NETWORKS))
        assert np.array_equal(windowed(piece, judged), whole[kept][judged])
    assert np.ptp(day.calls["start"]) < 25 * 3600e6


@pytest.mark.parametrize(
    ("name", "types", "expected"),
    [
        ("part7.quillmarrow.net", DnsTypes.TXT, 1),
        ("a" * 60 + ".t.quillmarrow.net", DnsTypes.NULL, 1),
        ("part7.quillmarrow.net", DnsTypes.A, 0),
        ("quillmarrow.net", DnsTypes.TXT, 0),
        ("_DMARC.quillmarrow.net", DnsTypes.TXT, 0),
        ("mail._domainkey.quillmarrow.net", DnsTypes.TXT, 0),
        ("SPF2.quillmarrow.net", DnsTypes.TXT, 0),
        ("7.2.0.192.bl.quillmarrow.net", DnsTypes.TXT, 0),
        ("quillmarrow.co.uk", DnsTypes.TXT, 0),
        ("part7.myspfx.com", DnsTypes.TXT, 1),
        ("part7.google.com", DnsTypes.TXT, 0),
    ],
)
def test_text_records_are_data_unless_they_are_where_policies_go(name, types, expected):
    asked = {"hostname": name, "app_protocol": "dns", "dns_types": int(types), "dns_queries": 1}
    flows = table([0], "10.0.0.1", "10.0.0.53", 53, (1, 1), (80, 300), 0.1, 17, **asked)
    assert described(flows)["data_by_dns"].tolist() == [expected]


def test_a_resolver_is_rented_only_outside_and_in_a_cloud():
    servers, asked = (
        [IN_CLOUD, "192.0.2.53", "10.0.0.53", "2606:4700:4700::1111"],
        {"hostname": "quillmarrow.net", "dns_queries": 1},
    )
    flows = table(range(4), "10.0.0.1", servers, 53, (1, 1), (80, 300), 0.1, 17, **asked)
    assert described(flows)["rented_resolver"].tolist() == [1, 0, 0, 0]
    assert not described(table([0], "10.0.0.1", IN_CLOUD, 53, (1, 0), (60, 0)))["rented_resolver"].any()


def test_a_channel_is_home_made_if_opened_in_no_known_protocol_with_a_stranger():
    servers = ["192.0.2.9", IN_CLOUD, "10.0.0.9", "192.0.2.9", "192.0.2.9"]
    said = {
        "turns": 6,
        "src_flags": [27, 27, 27, 24, 27],
        "hostname": [*["a.quillmarrow.net"] * 4, "google.com"],
    }
    flows = table(range(5), "10.0.0.1", servers, 7302, (9, 9), (900, 900), 5.0, **said)
    assert described(flows)["own_channel"].tolist() == [1, 0, 0, 0, 0]


def test_a_ping_whose_reply_is_no_copy_of_it_is_marked():
    sizes = ([840, 840, 840], [840, 2000, 1680])
    pings = table([0, 1, 2], "10.0.0.1", "192.0.2.1", 0, (10, [10, 10, 20]), sizes, 9.0, 1, src_port=8)
    assert described(pings)["false_echo"].tolist() == [0, 1, 1]
