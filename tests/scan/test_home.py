"""The home network is told from the traffic, and no outsider can make itself part of it."""

import ipaddress
import re

import numpy as np
import pytest

from examples.packets import ethernet, pcap
from flowguard.addresses import PRIVATE_NETWORKS, from_halves
from flowguard.pipeline import home
from flowguard.pipeline.home import Links, infer_home
from flowguard.simulation.site import ipv4
from tests.capture.framing import T0, after_routers
from tests.capture.talking import connection
from tests.reports.scored import REFUSED, UNANSWERED, flows, hosts, together

ADDRESS = re.compile(r"\b\d+\.\d+\.\d+\.\d+\b")


def into_public(match):
    return match[0].replace("192.168.", "131.7.")


def into_carrier_nat(match):
    return match[0].replace("192.168.", "100.77.")


def into_ipv6(match):
    address = ipaddress.ip_address(match[0])
    if match[0].startswith("192.168."):
        return f"2001:db8:5:1::{address.packed[3]:x}"
    return "ff02::fb" if address.is_multicast else str(ipaddress.ip_address(0x2A << 120 | int(address) << 88))


def renumbered(examples, path, renumber):
    path.write_text(ADDRESS.sub(renumber, (examples / "office-netflow.csv").read_text()))
    return path


def incidents(document):
    return [(one["verdict"], one["direction"], one["technique"]) for one in document["incidents"]]


@pytest.mark.parametrize(
    ("renumber", "inferred"),
    [(into_public, ["131.7.1.0/24"]), (into_ipv6, ["2001:db8:5:1::/64"]), (into_carrier_nat, [])],
)
def test_a_renumbered_site_has_the_same_incidents(cli, examples, tmp_path, renumber, inferred):
    private = cli("scan", examples / "office-netflow.csv", "--format", "json").json()
    outcome = cli("scan", renumbered(examples, tmp_path / "flows.csv", renumber), "--format", "json")
    assert incidents(outcome.json()) == incidents(private)
    assert private["settings"]["home_net_inferred"] == []
    assert outcome.json()["settings"]["home_net_inferred"] == inferred
    assert outcome.json()["settings"]["home_net"] == private["settings"]["home_net"] + inferred
    assert all(network in outcome.stderr for network in inferred)


def test_each_recording_has_its_own_home_and_the_option_overrules_it(cli, examples, tmp_path):
    paths = [renumbered(examples, tmp_path / f"{one.__name__}.csv", one) for one in (into_public, into_ipv6)]
    first, second = cli("scan", *paths, "--each", "--format", "json").json()["inputs"]
    assert "includes 131.7.1.0/24;" in " ".join(first["notices"])
    assert "includes 2001:db8:5:1::/64;" in " ".join(second["notices"])
    assert "131.7.1.0/24" in cli("scan", paths[0], "--format", "html").stdout
    told = cli("scan", paths[0], "--home-net", "203.0.113.0/24", "--format", "json").json()
    assert told["settings"]["home_net"] == ["203.0.113.0/24"]
    assert {one["direction"] for one in told["incidents"]} == {"outbound", "external"}


def anywhere(count, seed):
    return from_halves(ipv4(np.random.default_rng(seed).integers(11 << 24, 100 << 24, count)))


def site_under_attack(first_host, seed):
    return together(
        flows(40, "benign", hosts(first_host, 40), anywhere(40, seed), 443),
        flows(200, "benign", hosts(first_host, 200), "8.8.8.8", 53),
        flows(5000, "scan", "185.1.1.1", hosts(first_host, 5000), 22, **REFUSED),
        flows(200, "bruteforce", "186.1.1.1", hosts(first_host, 200), 22),
        flows(5000, "dos", anywhere(5000, seed + 1), first_host, 80, **REFUSED),
        flows(9000, "dos", anywhere(9000, seed + 2), "187.1.1.1", 80, **UNANSWERED),
    )


@pytest.mark.parametrize("seed", range(3))
def test_scanners_spoofed_sources_and_popular_servers_stay_outside(seed):
    assert infer_home(site_under_attack("10.7.0.1", seed)) == PRIVATE_NETWORKS
    public = infer_home(site_under_attack("131.7.0.1", seed))
    assert public == (*PRIVATE_NETWORKS, ipaddress.ip_network("131.7.0.0/24"))


def test_a_sample_of_the_links_gives_the_same_home_in_any_order(monkeypatch):
    traffic = site_under_attack("131.7.0.1", 0)
    whole = infer_home(traffic)
    monkeypatch.setattr(home, "MOST_LINKS", 600)
    links = Links()
    for rows in np.array_split(np.random.default_rng(0).permutation(len(traffic)), 9):
        links.add(traffic.take(rows))
    assert links.home() == whole


def added(*traffic):
    return [str(network) for network in infer_home(together(*traffic))[len(PRIVATE_NETWORKS) :]]


def test_among_strangers_the_common_side_is_home_or_else_the_client():
    assert added(flows(3, "botnet", "131.7.1.9", "119.23.4.5", 4444)) == ["131.7.1.0/24"]
    assert added(flows(3, "botnet", "2001:db8::5", "2a00:1::1", 4444)) == ["2001:db8::/64"]
    assert added(flows(3, "benign", anywhere(3, 0), "131.7.1.9", 443)) == ["131.7.1.0/24"]
    assert added(flows(900, "dos", anywhere(900, 0), "131.7.1.9", 80, **UNANSWERED)) == ["131.7.1.0/24"]
    assert added(flows(900, "benign", anywhere(900, 0), anywhere(900, 1), 80, **UNANSWERED)) == []


def test_a_site_that_is_known_takes_in_no_strangers():
    site = flows(9, "benign", hosts("10.0.0.1", 9), "8.8.8.8", 53)
    assert added(site, flows(1, "benign", "131.7.1.9", "119.23.4.5", 443)) == []
    assert added(site, flows(90, "scan", "2001:db8::5", "2a00:1::1", 22, **UNANSWERED)) == []


def test_a_neighbour_is_home_if_it_is_called_but_not_if_it_calls():
    site = flows(9, "benign", "131.7.1.9", anywhere(9, 0), 443)
    assert added(site, flows(1, "bruteforce", "131.7.90.1", "131.7.1.9", 22)) == ["131.7.1.0/24"]
    silent = flows(1, "benign", "131.7.1.9", "131.7.90.1", 9100, **UNANSWERED)
    assert added(site, silent) == ["131.7.1.0/24", "131.7.90.0/24"]


@pytest.mark.parametrize("back", [{}, UNANSWERED], ids=["a shell", "an error"])
def test_a_neighbour_cannot_come_home_by_being_called_back(back):
    site = flows(9, "benign", "131.7.1.9", anywhere(9, 0), 443)
    attack = flows(1, "exploit", "131.7.90.1", "131.7.1.9", 80)
    assert added(site, attack, flows(1, "botnet", "131.7.1.9", "131.7.90.1", 4444, **back)) == [
        "131.7.1.0/24"
    ]


def test_nor_by_hiding_its_call_in_a_flood(monkeypatch):
    monkeypatch.setattr(home, "MOST_LINKS", 256)
    assert added(
        flows(9, "benign", "131.7.1.9", anywhere(9, 0), 443),
        flows(1, "exploit", "131.7.90.1", "131.7.1.9", 80, **UNANSWERED),
        flows(1, "botnet", "131.7.1.9", "131.7.90.1", 4444),
        flows(3000, "dos", anywhere(3000, 1), "131.7.1.9", 80, **UNANSWERED),
    ) == ["131.7.1.0/24"]


def test_a_scanner_of_two_sites_is_not_taken_for_home():
    firsts = ("131.7.1.1", "131.8.1.1")
    sweeps = (flows(200, "scan", "185.1.1.1", hosts(first, 200), 22, **UNANSWERED) for first in firsts)
    assert added(*sweeps) == ["131.7.1.0/24", "131.8.1.0/24"]


def test_a_worm_is_at_home_and_not_its_many_targets():
    sweeps = (
        flows(20, "scan", "131.7.1.9", hosts(f"{20 + at}.5.1.1", 20), 23, **UNANSWERED) for at in range(50)
    )
    assert added(*sweeps) == ["131.7.1.0/24"]


def test_a_busy_provider_is_not_swept_where_replies_are_not_recorded():
    servers = hosts("142.250.0.1", 40), anywhere(40, 0)
    assert added(*(flows(40, "benign", "131.7.1.9", own, 443, **UNANSWERED) for own in servers)) == [
        "131.7.1.0/24"
    ]


def test_a_private_site_keeps_its_one_ipv6_caller():
    site = flows(9, "benign", hosts("10.0.0.1", 9), "8.8.8.8", 53)
    assert added(site, flows(3, "botnet", "2001:db8::5", "2a00:1::1", 4444)) == ["2001:db8::/64"]


def test_a_busy_ipv6_site_takes_in_no_ipv4_strangers():
    site = flows(3, "benign", hosts("10.0.0.1", 3), "8.8.8.8", 53)
    calls = [flows(1, "benign", f"2001:db8::{host}", "2a00:1::1", 443) for host in range(1, 9)]
    assert added(site, *calls, flows(1, "benign", "131.7.1.9", "119.23.4.5", 443)) == ["2001:db8::/64"]


@pytest.mark.parametrize("answers", [0, 2])
def test_a_lone_scanner_is_not_taken_for_home(answers):
    sweep = flows(200, "scan", "185.1.1.1", hosts("131.7.1.1", 200), 22, **UNANSWERED)
    refused = [flows(1, "scan", "185.1.1.1", f"131.7.1.{201 + at}", 22, **REFUSED) for at in range(answers)]
    assert added(sweep, *refused) == ["131.7.1.0/24"]
    assert added(flows(200, "botnet", "185.1.1.1", "131.7.1.1", 4444, **UNANSWERED)) == ["185.1.1.0/24"]


def test_loopback_and_link_local_traffic_does_not_make_a_site_private():
    local = [flows(1, "benign", f"fe80::{host}", "fe80::99", 53) for host in range(1, 9)]
    site = flows(9, "benign", hosts("10.0.0.1", 9), "8.8.8.8", 53)
    assert added(site, *local, flows(1, "benign", "2001:db8::5", "2001:db8::6", 22)) == ["2001:db8::/64"]


@pytest.mark.parametrize(("group", "inferred"), [("239.255.255.250", ["131.7.1.0/24"]), ("233.1.1.1", [])])
def test_only_a_host_on_the_site_reaches_its_local_groups(group, inferred):
    found = infer_home(flows(3, "benign", "131.7.1.9", group, 1900, **UNANSWERED))
    assert found == (*PRIVATE_NETWORKS, *map(ipaddress.ip_network, inferred))


@pytest.mark.parametrize(("sender", "inferred"), [("2001:db8::5", ["2001:db8::/64"]), ("::a00:5", [])])
def test_an_ipv6_sender_cannot_bring_all_of_ipv4_home(cli, tmp_path, sender, inferred):
    path = tmp_path / "flows.csv"
    path.write_text(
        f"ts,td,sa,da,sp,dp,pr,ipkt,ibyt\n2025-03-04 09:00:04,0,{sender},ff02::fb,5353,5353,UDP,1,90\n"
    )
    assert cli("scan", path, "--format", "json").json()["settings"]["home_net_inferred"] == inferred


@pytest.mark.parametrize("meter", ["builtin", "nfstream"])
@pytest.mark.parametrize("far", [0, 1], ids=["client", "server"])
@pytest.mark.parametrize("ends", [("119.23.4.5", "131.7.1.9"), ("2a00:1::1", "2001:db8::5")])
def test_of_two_public_hosts_the_one_beside_the_sensor_is_home(cli, tmp_path, ends, far, meter):
    packets = connection(b"hello", b"hello yourself", client=(ends[0], 40000), server=(ends[1], 7000))
    frames = [
        (T0 + at, ethernet(after_routers(packet, 9) if at % 2 == far else packet))
        for at, packet in enumerate(packets)
    ]
    (tmp_path / "two.pcap").write_bytes(pcap(frames))
    cli("convert", tmp_path / "two.pcap", "-o", tmp_path / "two.csv", "--meter", meter)
    near = ipaddress.ip_network((ends[1 - far], 64 if ":" in ends[0] else 24), strict=False)
    for name in ("two.pcap", "two.csv"):
        settings = cli("scan", tmp_path / name, "--format", "json").json()["settings"]
        assert settings["home_net_inferred"] == [str(near)]


def test_a_scanner_cannot_come_home_by_forging_its_hop_limit():
    near = {"src_on_link": True, "dst_on_link": False}
    sweep = flows(40, "scan", "119.23.4.5", hosts("131.7.1.1", 40), 22, **REFUSED, **near)
    assert added(sweep) == ["131.7.1.0/24"]


def test_a_victim_that_calls_back_is_home_though_recorded_at_its_attackers_end():
    attack = flows(1, "exploit", "119.23.4.5", "131.7.1.9", 80, src_on_link=True, dst_on_link=False)
    shell = flows(1, "botnet", "131.7.1.9", "119.23.4.5", 4444, src_on_link=False, dst_on_link=True)
    assert "131.7.1.0/24" in added(attack, shell)


@pytest.mark.parametrize("order", [1, -1])
def test_hop_limits_that_disagree_tell_nothing_in_any_order(order):
    links = Links()
    for near in (True, False)[::order]:
        links.add(flows(1, "benign", "131.7.1.9", "119.23.4.5", 80, src_on_link=near, dst_on_link=not near))
        links = Links(links.as_table())
    assert links.home()[-1] == ipaddress.ip_network("131.7.1.0/24")
