"""Who the local hosts in incidents were at the time."""

import json

import numpy as np
import pytest

from examples.packets import ethernet, tcp, write_pcap
from flowguard.incidents.collector import Collector
from flowguard.incidents.hosts import Host
from flowguard.protocols.ip import SYN
from tests.capture.framing import CLIENT, SERVER, T0
from tests.protocols import samples_names, samples_windows
from tests.reports.scored import flows, rendered, result_of, together

DESK, CONTROLLER, OUTSIDE = "10.0.0.5", "10.0.0.2", "198.51.100.9"
FIRST = {"src_mac": "02:00:00:00:0a:01", "src_name": "Desk-7"}
SECOND = {"src_mac": "02:00:00:00:0b:02", "src_name": "Guest"}
HOUR = 3600


def login(user, at, verdict="benign", server=CONTROLLER, accepted=True, **columns):
    return flows(1, verdict, DESK, server, 88, at=at, user=user, login_accepted=accepted, **columns)


def beacon(at, server=OUTSIDE, **columns):
    return flows(3, "botnet", DESK, server, 443, at=at, **columns)


def hosts_of(*tables):
    return result_of(together(*tables)).hosts


def test_benign_flows_say_who_a_flagged_host_is():
    result = result_of(together(login("ann", 0, **FIRST), login("ANN", 5), login("bob", 9), beacon(60)))
    expected = {"ip": DESK, "mac": FIRST["src_mac"], "name": "Desk-7", "users": ["bob", "ANN"]}
    document = json.loads(rendered(result, "json"))
    assert document["hosts"] == document["incidents"][0]["hosts"] == [expected]
    assert "  host    10.0.0.5, Desk-7, 02:00:00:00:0a:01, users bob, ANN\n" in rendered(result, "table")


def test_a_local_host_is_listed_even_if_nothing_is_known_and_a_stranger_never():
    assert hosts_of(beacon(0, dst_name="Stranger")) == [Host(DESK, None, None, [])]


@pytest.mark.parametrize("shown", [("src_mac", "src_name"), ("src_mac",), ("src_name",)])
@pytest.mark.parametrize("by_hour", [False, True])
def test_an_address_that_changed_hands_has_its_holder_of_the_time(shown, by_hour):
    first, second = ({name: machine[name] for name in shown} for machine in (FIRST, SECOND))
    hours = [
        together(login("ann", 0, **first), beacon(100, **first), login("eve", 200, **second)),
        beacon(6 * HOUR, "203.0.113.4", **second),
    ]
    assert result_of(*(hours if by_hour else [together(*hours)])).hosts == [
        Host(DESK, first.get("src_mac"), first.get("src_name"), ["ann"]),
        Host(DESK, second.get("src_mac"), second.get("src_name"), ["eve"]),
    ]


@pytest.mark.parametrize("fuller_first", [True, False])
@pytest.mark.parametrize(
    "less", [{}, {"src_mac": FIRST["src_mac"]}, {"src_name": "DESK-7"}, {"src_name": "desk-7.corp.example"}]
)
def test_a_machine_is_listed_once_though_one_incident_knows_less_of_it(less, fuller_first):
    first, later = (FIRST, less) if fuller_first else (less, FIRST)
    result = result_of(together(beacon(0, **first), beacon(72 * HOUR, "203.0.113.4", **later)))
    (host,), (infection,) = result.hosts, result.infected
    assert (host.mac, host.name[:6].lower()) == (FIRST["src_mac"], "desk-7")
    assert (infection.host, infection.since) == (host, min(one.start for one in result.cases))


def test_a_target_is_who_it_was_when_the_incident_reached_it():
    sweep = [flows(1, "scan", OUTSIDE, "10.0.0.9", 22), flows(1, "scan", OUTSIDE, DESK, 22, at=900)]
    found = hosts_of(login("ann", -50, **FIRST), login("eve", 600, **SECOND), *sweep)
    assert Host(DESK, SECOND["src_mac"], "Guest", ["eve"]) in found


def test_only_the_host_s_own_accepted_logins_name_it_and_its_users():
    others = [
        login("refused", 1, accepted=False, computer="MADE-UP"),
        login("unanswered", 2, accepted=None),
        login("guessed", 3, "bruteforce", computer="MADE-UP"),
        login("drop-box", 4, "botnet", OUTSIDE),
        flows(1, "benign", CONTROLLER, DESK, 445, at=5, user="visitor", login_accepted=True),
    ]
    found = hosts_of(*others, login("ann", 6, computer="DESK-7"), beacon(60))
    assert [host for host in found if host.ip == DESK] == [Host(DESK, None, "DESK-7", ["ann"])]


@pytest.mark.parametrize(
    "hours, users",
    [([-30, -2, 3], ["at -2"]), ([-50, -30, 3], ["at -30"]), ([-200, 3, 5], ["at 3"]), ([-200, 200], [])],
)
def test_users_are_those_of_the_day_before_or_else_the_last_or_next_within_a_week(hours, users):
    (host,) = hosts_of(beacon(0), *(login(f"at {hour}", hour * HOUR) for hour in hours))
    assert host.users == users


@pytest.mark.parametrize("port, name", [(68, "Desk-7"), (67, None)])
def test_a_dhcp_request_names_its_client_but_no_relay(port, name):
    request = flows(1, "benign", DESK, CONTROLLER, 67, src_port=port, protocol=17, computer="Desk-7")
    assert hosts_of(request, beacon(60)) == [Host(DESK, None, name, [])]


def test_separate_timelines_do_not_share_hosts():
    collector = Collector()
    collector.add(login("ann", 0, **FIRST), timeline=0)
    collector.add(beacon(60), timeline=1)
    assert collector.finish().incidents[0].hosts == [Host(DESK, None, None, [])]


def test_endless_accounts_give_a_short_list():
    users = np.arange(50_000).astype(str).tolist()
    logins = flows(len(users), "benign", DESK, CONTROLLER, 88, every=0.2, user=users, login_accepted=True)
    assert len(hosts_of(logins, beacon(4 * HOUR))[0].users) == 32


def test_a_capture_s_lease_and_ticket_name_the_host_that_scans(cli, tmp_path):
    mac, name = "02:00:00:00:00:02", samples_names.option(12, b"Desk-7")  # the sender of every frame
    packets = [samples_names.dhcp_request(mac, name), samples_names.dhcp_reply(mac, CLIENT[0])]
    packets += samples_windows.SAMPLES["kerberos"]
    packets += [tcp((CLIENT[0], 50000), (SERVER[0], port), SYN) for port in range(1, 1000)]
    path = write_pcap(tmp_path / "a.pcap", [(T0 + at / 100, ethernet(one)) for at, one in enumerate(packets)])
    hosts = cli("scan", path, "--format", "json").json()["hosts"]
    assert hosts[0] == {"ip": CLIENT[0], "mac": mac, "name": "Desk-7", "users": ["Ann.Lee"]}
