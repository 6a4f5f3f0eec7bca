import numpy as np
import pyarrow as pa
import pytest

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.features.behaviour import CATALOGUE, MARGIN, describe
from flowguard.features.windows import PADDING
from flowguard.protocols.name_shapes import NAME_MEASURES, measure_names
from flowguard.simulation import variation
from flowguard.simulation.rows import to_table
from flowguard.simulation.scenes import SceneSources, scene
from flowguard.simulation.site import Site
from tests.detection.made import table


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
