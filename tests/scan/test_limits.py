"""An all-clear must be earned: a result from part of the traffic says so in its headline."""

import numpy as np
import pytest

import flowguard
from flowguard.pipeline import notices
from flowguard.pipeline.coverage import NO_ADDRESSES, NO_TIMES, ONE_DIRECTION, SAMPLED
from flowguard.protocols.ip import ACK, FIN, PSH, SYN, UDP
from flowguard.readers.flow_file import save_flows
from tests.reports.scored import UNANSWERED, flows, hosts, together

COUNT = 300


def browsing(seed, keep=(1, 1), scale=1, **columns):
    """Connections of which each side's packets are kept with some probability, and then multiplied."""
    random, counts = np.random.default_rng(seed), {}
    for side, share, largest in zip(("src", "dst"), keep, (300, 1400), strict=True):
        packets = random.binomial(random.integers(6, 60, COUNT), share)
        size = (packets * random.uniform(60, largest, COUNT)).astype(int)
        flags = np.where(packets, SYN | ACK | PSH | FIN if share == 1 else ACK, 0)
        counts |= {f"{side}_packets": packets * scale, f"{side}_bytes": size * scale, f"{side}_flags": flags}
    table = flows(COUNT, "benign", "10.0.0.5", hosts("93.184.0.1", COUNT), 443, every=7.0, **counts | columns)
    return table.filter(counts["src_packets"] + counts["dst_packets"] > 0)


def saved(tmp_path, table):
    with (path := tmp_path / "flows.parquet").open("wb") as stream:
        save_flows([table.drop_columns(["verdict", "score"])], ["made"], [], stream, "parquet")
    return path


def limits(cli, *paths):
    document = cli("scan", *paths, "--format", "json").json()
    assert document["limited"] == bool(document["limits"]) == ("limited" in document["headline"])
    return [
        limit
        for limit in document["limits"]
        if not limit.startswith((notices.UNFAMILIAR, notices.NO_PAYLOAD))
    ]


def test_an_input_without_payloads_says_what_it_cannot_see(cli, examples, tmp_path):
    def says_so(path):
        return notices.NO_PAYLOAD in cli("scan", path, "--format", "json").json()["headline"]

    assert says_so(examples / "office-netflow.csv")
    assert not says_so(examples / "office.pcap")
    probes = flows(COUNT, "benign", "10.0.0.5", hosts("10.0.1.0", COUNT), 445, **UNANSWERED)
    assert not says_so(saved(tmp_path, probes))


@pytest.mark.parametrize("flags", [{}, {"src_flags": None, "dst_flags": None}])
@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        ({}, []),
        ({"keep": (1, 0)}, [ONE_DIRECTION]),
        ({"keep": (0, 1)}, [ONE_DIRECTION]),
        ({"keep": (0.01, 0.01)}, [SAMPLED]),
        ({"keep": (0.01, 0.01), "scale": 100}, [SAMPLED]),
        ({"scale": 10}, [SAMPLED]),
        ({"start": None}, [NO_TIMES]),
        ({"start": 0}, [NO_TIMES]),
        ({"src_ip": None}, [NO_ADDRESSES]),
    ],
)
def test_what_an_input_lacks_limits_the_result(cli, tmp_path, damage, expected, flags):
    assert limits(cli, saved(tmp_path, browsing(0, **damage, **flags))) == expected


@pytest.mark.parametrize("beside_browsing", [False, True])
@pytest.mark.parametrize(
    "columns",
    [
        {"src_flags": SYN},
        {"src_flags": SYN, "src_packets": 3, "src_bytes": 180},
        {"src_flags": ACK, "src_bytes": 40},
        {"src_flags": ACK | PSH, "src_packets": np.arange(1, 901), "src_bytes": 552 * np.arange(1, 901)},
        {"protocol": UDP, "dst_ip": "224.0.0.251", "src_packets": 5, "src_bytes": np.arange(400, 1300)},
    ],
)
def test_probes_floods_and_multicast_limit_nothing(cli, tmp_path, columns, beside_browsing):
    table = flows(900, "benign", "10.0.0.6", "10.0.0.9", 80, **UNANSWERED | {"dst_flags": 0} | columns)
    assert limits(cli, saved(tmp_path, together(table, browsing(1)) if beside_browsing else table)) == []


def test_ipv6_probes_without_flags_are_not_taken_for_sampling(cli, tmp_path):
    sizes = {"src_bytes": np.resize([68, 72, 80, 84], COUNT), "src_flags": None, "dst_flags": None}
    assert (
        limits(cli, saved(tmp_path, flows(COUNT, "benign", "fd00::5", "fd00::9", 80, **UNANSWERED | sizes)))
        == []
    )


def test_an_input_with_no_host_at_home_is_no_all_clear(cli, tmp_path):
    path = saved(tmp_path, browsing(0, src_ip="132.168.0.5").slice(0, 1)).rename(tmp_path / "strangers")
    assert limits(cli, path) == []
    assert limits(cli, path, "--home-net", "10.0.0.0/8") == [notices.NO_HOME]
    inputs = cli("scan", path, saved(tmp_path, browsing(1)), "--format", "json").json()["inputs"]
    assert [notices.NO_HOME in " ".join(one["notices"]) for one in inputs] == [True, False]


def test_every_view_has_the_limit_in_its_headline(cli, tmp_path):
    path = saved(tmp_path, browsing(2, keep=(0, 1)))
    result = flowguard.scan(path)
    assert ONE_DIRECTION in result.limits and ", but the result is limited: " in result.headline
    page, table = (cli("scan", path, "--format", name) for name in ("html", "table"))
    assert f"<h1>{result.headline}</h1>" in page.stdout
    assert f"Result {result.headline}" in " ".join(table.stdout.split())
    assert page.stderr.splitlines()[-1].startswith(result.headline)


def test_a_cut_input_limits_a_result_that_has_incidents(cli, examples, tmp_path):
    assert cli("scan", examples / "office.pcap", "--format", "json").json()["limits"] == []
    (cut := tmp_path / "cut.pcap").write_bytes((examples / "office.pcap").read_bytes()[:-5])
    headline = cli("scan", cut, "--format", "json").json()["headline"]
    assert headline.startswith("3 incidents") and headline.endswith("1 input unusable or only partly read")


def test_one_lacking_input_is_not_hidden_by_a_whole_one(cli, examples, tmp_path):
    path = saved(tmp_path, browsing(3, keep=(1, 0)).slice(0, 20))
    assert limits(cli, examples / "office-netflow.csv", path) == [f"{ONE_DIRECTION} in 1 input"]


def test_mostly_unfamiliar_traffic_limits_the_result(cli, examples, monkeypatch):
    monkeypatch.setattr(notices, "novelty", lambda model, features: np.full(len(features), np.inf))
    document = cli("scan", examples / "office-netflow.csv", "--format", "json").json()
    assert document["limits"] == [notices.NO_PAYLOAD, notices.UNFAMILIAR]


def test_a_zeek_log_without_the_hosts_own_packets_is_one_directional(cli, tmp_path):
    """Zeek drops packets whose checksums were left to the network card, and notes a C in the history."""
    rows = (
        f'{{"ts":{1741078800 + at},"uid":"C{at}","id.orig_h":"10.0.0.5","id.orig_p":{40000 + at},'
        f'"id.resp_h":"93.184.0.{at}","id.resp_p":443,"proto":"tcp","conn_state":"SHR","history":"^hCadCf",'
        f'"orig_pkts":0,"orig_ip_bytes":0,"resp_pkts":9,"resp_ip_bytes":{5000 + at}}}\n'
        for at in range(1, 30)
    )
    (tmp_path / "conn.log").write_text("".join(rows))
    assert limits(cli, tmp_path / "conn.log") == [ONE_DIRECTION]
