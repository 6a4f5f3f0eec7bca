"""However a recording arrives, it gives the same flows and the same incidents."""

import ipaddress
from collections import Counter
from functools import cache

import pyarrow as pa
import pytest

from benchmarks.disguising import DISGUISES, Original
from examples import make_examples
from examples.conversations import Network
from examples.packets import ethernet, write_pcap
from flowguard import addresses
from flowguard.protocols.internet import in_cloud


@pytest.fixture(scope="module", params=[(2, "capture"), (3, "export")], ids=str)
def original(request, tmp_path_factory):
    """An office with a port scan and password guessing, made from a seed."""
    seed, kind = request.param
    network, folder = Network(seed), tmp_path_factory.mktemp("disguises")
    for activity in (make_examples.office_work, make_examples.port_scan, make_examples.password_guessing):
        activity(network)
    packets, path = sorted(network.packets, key=lambda packet: packet.time), folder / kind
    if kind == "capture":
        write_pcap(path, [(packet.time, ethernet(packet.data)) for packet in packets])
    else:
        make_examples.write_netflow(path, packets)
    return Original([path], folder, seed)


@pytest.fixture(scope="module")
def scan(cli):
    @cache
    def run(*files):
        outcome = cli("scan", *files, "--all", "--format", "json")
        assert outcome.status == 0
        return outcome.json()

    return run


def meaning(document, renumbering=None):
    """Without times, which a skewed clock moves, or sizes, which IPv6 changes."""

    @cache
    def host(text):
        words = addresses.halves(addresses.from_text(pa.array([text])))
        return ipaddress.ip_address(
            addresses.from_halves(renumbering(words) if renumbering else words)[0].as_py()
        )

    kept = ("src_port", "dst_port", "protocol", "src_packets", "dst_packets", "verdict")
    flows = Counter(
        (host(flow["src_ip"]), host(flow["dst_ip"]), *(flow[name] for name in kept))
        for flow in document["flows"]
    )
    incidents = Counter(
        (
            one["verdict"],
            one["severity"],
            one["direction"],
            one["flows"],
            *map(host, one["sources"] + one["targets"]),
        )
        for one in document["incidents"]
    )
    return flows, incidents


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguise_changes_neither_flows_nor_incidents(original, scan, name):
    disguised = DISGUISES[name](original)
    plain, result = scan(*disguised.plain), scan(*disguised.files)
    assert {"scan", "bruteforce"} <= {incident["verdict"] for incident in plain["incidents"]}
    assert meaning(result) == meaning(plain, disguised.renumbering)
    for account in result["inputs"]:
        assert account["records_read"] == account["records_used"] + sum(account["skipped"].values())
        assert account["error"] is None


def test_outside_servers_keep_their_cloud_in_ipv6_space(original):
    servers = addresses.from_text(pa.array(["52.5.245.33", "203.0.113.7", "192.168.1.9"]))
    renumbering = DISGUISES["in IPv6 space"](original).renumbering
    moved = addresses.from_halves(renumbering(addresses.halves(servers)))
    assert in_cloud(moved).tolist() == in_cloud(servers).tolist() == [True, False, False]
