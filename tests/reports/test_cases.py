"""Cases, on made-up flows with chosen verdicts."""

import ipaddress
import json

import numpy as np
import pyarrow as pa
import pytest

from flowguard.incidents.collector import Collector
from flowguard.protocols.exchanges import Speech
from flowguard.protocols.http_columns import Sign
from flowguard.protocols.ip import ACK, RST, UDP
from flowguard.protocols.rpc_tables import Operation
from flowguard.protocols.smb_messages import SmbSign
from tests.reports import scored
from tests.reports.scored import UNANSWERED, flows, hosts, port_scan, rendered, result_of, together

OUTSIDER, CONTROLLER, OTHER_CONTROLLER = "203.0.113.7", "198.51.100.20", "198.51.100.99"
DESK, OTHER_DESK, SERVER, RESOLVER = "10.0.0.21", "10.0.0.22", "10.0.0.9", "10.0.0.2"
HOUR, DAY = 3600, 86_400
WEB = {"app_protocol": "http", "http_method": "GET", "http_status": 200, "http_requests": 1}
PROGRAM = WEB | {"file_type": "windows_executable", "dst_bytes": 90_000}
COPY = {"smb_signs": int(SmbSign.PROGRAM_WRITTEN), "smb_file": "Temp/job.exe", "src_bytes": 300_000}
SHELL = {"src_speech": int(Speech.SHELL_PROMPT)}


def cases_of(*tables):
    return result_of(together(*tables)).cases


def beacon(source=DESK, target=CONTROLLER, port=443, **columns):
    return flows(10, "botnet", source, target, port, **{"every": 60} | columns)


def lookups(source, verdict="benign", count=3, **columns):
    return flows(count, verdict, source, RESOLVER, 53, protocol=UDP, dns_queries=1, **columns)


def takeover(verdict):
    """A scan from outside, and then what follows with this verdict."""
    guessed = WEB | {"http_signs": int(Sign.LOGIN | Sign.LOGIN_AFTER_REFUSAL), "http_refused_logins": 4}
    upload = WEB | {"http_method": "PUT", "http_path": "/a.war"}
    return together(
        flows(4, "benign", DESK, SERVER, 8443, at=-60, every=100, **WEB),
        port_scan(300, source=OUTSIDER),
        flows(1, verdict, OUTSIDER, SERVER, 8443, at=60, **guessed),
        flows(
            1,
            verdict,
            OUTSIDER,
            SERVER,
            8443,
            at=120,
            http_signs=int(Sign.UPLOAD | Sign.PROGRAM_UPLOAD),
            **upload,
        ),
        flows(1, verdict, SERVER, OUTSIDER, 4455, at=130),
    )


@pytest.mark.parametrize("verdict", ["benign", "exploit"])
def test_a_takeover_has_its_login_upload_and_call_back_whether_or_not_they_are_flagged(verdict):
    (case,) = cases_of(takeover(verdict))
    steps = [step for step in case.steps if step.outcome]
    assert [step.text for step in steps] == [
        f"{OUTSIDER} tried logins at {SERVER} on 8443/tcp, and one was accepted after refusals (4 in all).",
        f"{OUTSIDER} uploaded a program to {SERVER} on 8443/tcp (/a.war).",
        f"{SERVER} connected back to {OUTSIDER} on 4455/tcp: "
        "1 connection, about 1.5 kB sent and 2.7 kB received.",
    ]
    assert {step.incident is None for step in steps} == {verdict == "benign"}
    assert case.severity in ("high", "critical")
    assert (case.hosts, case.indicators) == ([OUTSIDER, SERVER], [OUTSIDER])
    assert [(one.host.ip, one.since) for one in case.infected] == [(SERVER, steps[-1].start)]


def test_an_attack_that_shows_no_success_says_so_and_keeps_its_severity():
    refused = WEB | {"http_status": 403, "http_4xx": 1, "http_signs": int(Sign.UPLOAD | Sign.PROGRAM_UPLOAD)}
    result = result_of(flows(5, "web", OUTSIDER, SERVER, 80, **refused))
    (case,) = result.cases
    assert case.summary.endswith("No success was seen.")
    assert (case.outcomes, case.infected, case.severity) == ([], [], result.incidents[0].severity)


@pytest.mark.parametrize(("at", "outcome"), [(100, "login"), (-100, None)])
def test_only_a_login_that_follows_refusals_was_guessed(at, outcome):
    guesses = flows(30, "bruteforce", DESK, SERVER, 21, logins_refused=1, login_accepted=False)
    logins = flows(2, "benign", DESK, SERVER, 21, at=at, every=300, login_accepted=True, user="ann")
    (case,) = cases_of(guesses, logins)
    assert ("login" in [step.outcome for step in case.steps]) == bool(outcome)
    assert case.severity == ("high" if outcome else "medium")


@pytest.mark.parametrize("verdict", ["benign", "exploit"])
def test_a_second_victim_that_fetches_from_the_attacker_and_calls_it_is_no_attacker(verdict):
    attacker = "192.168.7.7"
    by_ftp = {
        "file_type": "windows_executable",
        "ftp_command": "RETR",
        "ftp_file": "t.exe",
        "src_bytes": 80_000,
    }
    (case,) = cases_of(
        flows(9, "web", attacker, SERVER, 80, http_injections=1, **WEB),
        flows(1, "benign", DESK, attacker, 80, at=300, http_path="/setup.exe", **PROGRAM),
        flows(1, verdict, DESK, attacker, 4000, at=320, **SHELL),
        flows(1, "benign", attacker, DESK, 5050, at=360, **by_ftp),
    )
    assert [step.text.partition(":")[0] for step in case.steps if step.outcome] == [
        f"{DESK} downloaded a program from {attacker} on 80/tcp (/setup.exe).",
        f"{DESK} connected back to {attacker} on 4000/tcp and gave it a command shell",
        f"{DESK} received a program from {attacker} by FTP (t.exe).",
    ]
    assert [one.host.ip for one in case.infected] == [DESK]
    assert not any("exploit" in step.text for step in case.steps)


def test_whoever_hands_over_code_is_the_attacker_though_the_other_seems_to_begin():
    midstream = flows(1, "lateral", SERVER, DESK, 49158, src_flags=ACK)
    (case,) = cases_of(midstream, flows(1, "lateral", DESK, SERVER, 445, at=1, **COPY))
    assert case.summary.startswith(f"{DESK} reached {SERVER}") and not case.infected


def test_a_client_that_is_given_a_shell_is_not_infected():
    (case,) = cases_of(beacon(DESK, SERVER, 4000, dst_speech=int(Speech.SHELL_PROMPT)))
    assert [one.host.ip for one in case.infected] == [SERVER]


@pytest.mark.parametrize("later", [None, "tls"])
def test_a_program_fetched_from_the_attacker_on_a_bare_connection_is_a_call_back(later):
    program = {"file_type": "windows_executable", "dst_bytes": 200_000, "app_protocol": later}
    stage = flows(1, "benign", SERVER, DESK, 4000, at=9, **program)
    (case,) = cases_of(flows(3, "exploit", DESK, SERVER, 445), stage)
    assert {step.outcome for step in case.steps} == {None, "program", "callback"}


def test_the_pieces_of_long_connections_are_counted_as_connections():
    pieces = flows(
        50, "botnet", DESK, CONTROLLER, 80, every=180, duration=20, connection_age=180.0 * np.arange(50)
    )
    (case,) = cases_of(pieces, flows(2, "botnet", DESK, CONTROLLER, 80, at=5))
    assert case.steps[0].text.endswith("3 connections in 2.5 h, the longest held for 2.5 h.")


def spreading(verdict):
    return together(
        flows(5, "benign", DESK, RESOLVER, 88, at=-600, login_accepted=True, user="ann", src_name="Desk-1"),
        flows(5, "benign", OTHER_DESK, RESOLVER, 445, every=200, hostname="dc.corp.test", app_protocol="smb"),
        flows(1, "botnet", DESK, "198.51.100.1", 80, hostname="lure-4711.com", http_path="/a.png", **PROGRAM),
        beacon(at=40),
        flows(1, verdict, DESK, RESOLVER, 445, at=400, rpc_operations=int(Operation.SERVICE_CREATED), **COPY),
        beacon(RESOLVER, OTHER_CONTROLLER, at=450),
        beacon(at=3 * DAY),
    )


@pytest.mark.parametrize("verdict", ["benign", "lateral"])
def test_an_infection_that_spreads_is_one_case_with_both_machines_and_the_copy(verdict):
    result = result_of(spreading(verdict))
    (case,) = result.cases
    assert case.summary.startswith(f"Desk-1 ({DESK}) and dc.corp.test ({RESOLVER}) look infected.")
    assert case.infected[0].host.users == ["ann"]
    texts = [step.text for step in case.steps]
    assert f"{DESK} copied a program to a share on {RESOLVER} (Temp/job.exe)." in texts
    assert f"{DESK} then called {CONTROLLER} on 443/tcp." in texts
    assert not any(OTHER_DESK in text or "88/tcp" in text for text in texts)
    assert [step.start for step in case.steps] == sorted(step.start for step in case.steps)
    assert {one.case for one in result.incidents} == {case.id}
    assert {"lure-4711.com", "http://lure-4711.com/a.png", CONTROLLER, OTHER_CONTROLLER} < set(
        case.indicators
    )


def test_a_case_keeps_its_id_as_it_grows_and_does_not_depend_on_slices():
    table = spreading("benign")
    hours = table["start"].cast(pa.int64()).to_numpy() // (HOUR * 10**6)
    whole = result_of(table).cases
    assert result_of(*(table.filter(hours == hour) for hour in np.unique(hours))).cases == whole
    assert result_of(table[:12]).cases[0].id == whole[0].id


@pytest.mark.parametrize(
    ("first", "second", "cases"),
    [
        (beacon(), beacon(OTHER_DESK), 1),
        (beacon(), beacon(OTHER_DESK, OTHER_CONTROLLER), 2),
        (beacon(hostname="c2-4711.com"), beacon(OTHER_DESK, OTHER_CONTROLLER, hostname="C2-4711.com"), 1),
        (beacon(hostname="www.google.com"), beacon(OTHER_DESK, hostname="www.google.com"), 2),
        (beacon(), beacon(at=9 * DAY), 2),
        (
            beacon(src_mac="02:00:00:00:00:01"),
            beacon(DESK, OTHER_CONTROLLER, at=DAY, src_mac="02:00:00:00:00:02"),
            2,
        ),
        (
            lookups(DESK, "tunnel", hostname="a.one-4711.com"),
            lookups(OTHER_DESK, "tunnel", hostname="a.two-4711.com"),
            2,
        ),
        (flows(3, "web", OUTSIDER, SERVER, 80), flows(3, "bruteforce", DESK, SERVER, 22), 1),
        (flows(3, "lateral", DESK, RESOLVER, 445), flows(3, "bruteforce", OTHER_DESK, RESOLVER, 22), 2),
        (port_scan(50, source=OUTSIDER), port_scan(50, source=CONTROLLER), 2),
        (flows(3, "exploit", OUTSIDER, SERVER, 80), port_scan(50, source=SERVER, target=DESK, at=HOUR), 1),
        (flows(200, "scan", DESK, hosts("10.0.0.1", 200), 445, **UNANSWERED), beacon(OTHER_DESK), 2),
    ],
)
def test_what_joins_two_incidents_and_what_does_not(first, second, cases):
    result = result_of(together(lookups("10.0.0.77"), first, second))
    assert (len(result.incidents), len(result.cases)) == (2, cases)


def test_an_infected_domain_controller_follows_from_the_host_that_gave_it_a_program():
    cases = cases_of(
        lookups("10.0.0.77"),
        flows(1, "lateral", DESK, RESOLVER, 445, **COPY),
        flows(3, "bruteforce", OTHER_DESK, RESOLVER, 22, at=10),
        beacon(RESOLVER, at=60),
    )
    assert [case.hosts for case in cases] == [[DESK, RESOLVER, CONTROLLER], [OTHER_DESK, RESOLVER]]


def test_recordings_that_are_kept_apart_share_no_case():
    collector = Collector()
    for timeline in range(2):
        collector.add(beacon(input=timeline, at=timeline), timeline=timeline)
    assert len(collector.finish().cases) == 2


def test_a_routine_connection_to_a_scanner_is_no_call_back():
    (case,) = cases_of(port_scan(source=DESK), flows(5, "benign", SERVER, DESK, 9100, at=-100, every=60))
    assert (len(case.steps), case.outcomes) == (1, [])


def test_much_data_sent_out_raises_the_severity():
    (little,), (much,) = cases_of(beacon()), cases_of(beacon(src_bytes=5_000_000))
    assert (little.severity, much.severity) == ("high", "critical")
    assert much.outcomes == [f"{DESK} sent about 50 MB to {CONTROLLER}"]
    (event,) = scored.records(result_of(beacon(src_bytes=5_000_000)), "ecs", incidents=True)
    assert (event["labels"]["severity"], event["labels"]["case_severity"]) == ("high", "critical")
    assert cases_of(beacon(**UNANSWERED))[0].outcomes == []


def test_no_indicator_is_shared_local_or_private():
    own, common = "a" * 32, "b" * 32
    (case,) = cases_of(
        flows(1, "benign", OTHER_DESK, "198.51.100.200", 443, tls_ja3=common),
        beacon(tls_ja3=own, src_name="Desk-1"),
        beacon(target="198.51.100.30", hostname="api.ipify.org"),
        beacon(target="198.51.100.31", hostname="raw.githubusercontent.com", tls_ja3="c" * 32),
        beacon(target="104.16.0.5", hostname="kq-4711.duckdns.org", tls_ja3=common),
        beacon(port=80, hostname=CONTROLLER, http_path="/DESK-1/id", **WEB),
        flows(3, "botnet", DESK, "8.8.8.8", 53, protocol=UDP, dns_queries=1, hostname="x.zz-4711.com"),
        flows(1, "botnet", DESK, SERVER, 445),
        lookups(DESK, "botnet", hostname="21.0.0.10.in-addr.arpa"),
    )
    assert set(case.indicators) == {CONTROLLER, "kq-4711.duckdns.org", "zz-4711.com", own}


def test_only_a_scan_has_open_ports():
    assert result_of(beacon(dst_flags=2)).incidents[0].open_ports == []


def test_a_port_on_which_the_scanner_takes_a_call_back_was_not_found_open():
    call_back = flows(1, "scan", SERVER, OUTSIDER, 4455, at=60, dst_flags=2)
    (incident,) = result_of(together(port_scan(source=OUTSIDER), call_back)).incidents
    assert (incident.flows, incident.open_ports) == (1001, [])


def test_flows_without_addresses_are_cases_too():
    result = result_of(scored.benchmark_rows())
    assert sorted(one for case in result.cases for one in case.incidents) == sorted(
        one.id for one in result.incidents
    )
    assert all(case.summary.startswith("Traffic without addresses") for case in result.cases)


@pytest.mark.parametrize("seed", range(20))
def test_any_traffic_gives_each_incident_one_case_and_one_step(seed):
    random = np.random.default_rng(seed)
    ips = [DESK, OTHER_DESK, SERVER, RESOLVER, OUTSIDER, CONTROLLER, "2001:db8::1"]
    verdicts = [
        "benign",
        "benign",
        "scan",
        "dos",
        "botnet",
        "tunnel",
        "exploit",
        "lateral",
        "suspicious",
        "Worms",
    ]
    kinds = [
        {},
        PROGRAM,
        COPY,
        SHELL,
        UNANSWERED,
        {"logins_refused": 2, "login_accepted": True},
        {"protocol": 1},
    ]
    tables = [
        flows(
            int(random.integers(1, 12)),
            *map(str, [random.choice(verdicts), *random.choice(ips, 2)]),
            int(random.choice([53, 80, 445, 4000])),
            at=float(random.integers(2 * DAY)),
            **kinds[random.integers(len(kinds))],
        )
        for _ in range(random.integers(2, 25))
    ]
    result = result_of(together(*tables))
    assert sorted(one for case in result.cases for one in case.incidents) == sorted(
        one.id for one in result.incidents
    )
    for case in json.loads(rendered(result, "json", incidents=True))["cases"]:
        assert {step["incident"] for step in case["steps"]} - {None} == set(case["incidents"])
        assert [step["start"] for step in case["steps"]] == sorted(step["start"] for step in case["steps"])
        assert not any(one.startswith("10.") for one in case["indicators"])


@pytest.mark.parametrize("incidents", [False, True])
def test_siem_events_have_the_case_and_who_the_host_was(incidents):
    known = {"src_name": "Desk-1", "src_mac": "02:00:00:00:0a:01", "user": "ann", "login_accepted": True}
    result = result_of(together(flows(1, "benign", DESK, RESOLVER, 88, at=-60, **known), beacon()))
    case = result.cases[0].id
    ecs, ocsf, eve = (scored.records(result, format, incidents)[0] for format in ("ecs", "ocsf", "eve"))
    assert (ecs["labels"]["case"], ecs["host"]["name"]) == (case, "desk-1")
    assert (ecs["source"]["user"]["name"], ecs["source"]["mac"]) == ("ann", "02-00-00-00-0A-01")
    (evidence,) = ocsf["evidences"]
    assert (evidence["data"]["case"], evidence["src_endpoint"]["name"]) == (case, "Desk-1")
    assert evidence["actor"]["user"]["name"] == "ann"
    metadata = eve["alert"]["metadata"]
    assert [metadata[name] for name in ("case", "src_name", "src_user")] == [[case], ["Desk-1"], ["ann"]]
    assert {f"flowguardCase={case}", "shost=Desk-1", "suser=ann"} < set(
        rendered(result, "cef", incidents).split()
    )


@pytest.mark.parametrize(
    ("server", "port"),
    [("239.255.255.250", 1900), ("ff02::fb", 5353), ("8.8.8.8", 443), ("10.0.0.255", 7000)],
)
def test_an_address_that_is_everyones_is_no_indicator_and_joins_nothing(server, port):
    cases = cases_of(*(beacon(one, server, port, **UNANSWERED) for one in (DESK, "10.7.0.1")))
    assert [case.indicators for case in cases] == [[], []]


def test_a_private_address_outside_the_home_network_is_no_indicator():
    collector = Collector()
    collector.add(flows(3, "exploit", "192.168.7.7", SERVER, 80), home=[ipaddress.ip_network("10.0.0.0/24")])
    assert collector.finish().cases[0].indicators == []


def test_a_victim_with_a_public_address_is_no_indicator_when_it_attacks_in_turn():
    victim = "192.0.2.80"
    onward = port_scan(50, source=victim, target=CONTROLLER, at=600)
    (case,) = cases_of(flows(3, "exploit", OUTSIDER, victim, 80), onward)
    assert case.indicators == [OUTSIDER]


def test_a_popular_server_is_no_indicator_where_one_flow_lacks_its_name():
    (case,) = cases_of(flows(1, "benign", DESK, CONTROLLER, 443, at=-9, hostname="www.google.com"), beacon())
    assert case.indicators == []


def test_the_sites_own_domain_is_no_indicator_and_joins_nothing():
    cases = cases_of(
        flows(1, "benign", "10.0.0.77", SERVER, 445, hostname="files.firm-4711.com"),
        *(lookups(one, "tunnel", hostname="a.firm-4711.com") for one in (DESK, OTHER_DESK)),
    )
    assert [case.indicators for case in cases] == [[], []]


@pytest.mark.parametrize(
    ("name", "path", "listed"),
    [
        ("c2-4711.com", f"/{DESK}/a", ["c2-4711.com"]),
        ("c2-4711.com", "/02-00-00-00-0A-01", ["c2-4711.com"]),
        ("c2-4711.com", "/Desk%2D1", ["c2-4711.com"]),
        ("desk-1.c2-4711.com", "/a", []),
        ("mydesk-1.com", "/a", ["mydesk-1.com", "http://mydesk-1.com/a"]),
        ("no name.c2-4711.com", "/a", []),
        ("www.duckdns.org", "/a", None),
        ("api.kq4711-geoip.com", "/json", None),
    ],
)
def test_a_name_or_path_is_listed_only_if_it_is_fit_to_pass_on(name, path, listed):
    known = {"src_name": "Desk-1", "src_mac": "02:00:00:00:0a:01"}
    (case,) = cases_of(beacon(port=80, hostname=name, http_path=path, **known, **WEB))
    assert case.indicators == ([] if listed is None else [CONTROLLER, *listed])


def test_a_proxy_that_passes_calls_on_is_not_infected_and_joins_only_its_client():
    proxied = WEB | {"http_signs": int(Sign.VIA_PROXY)}
    (case,) = cases_of(
        flows(1, "benign", OTHER_DESK, SERVER, 3128, **proxied),
        beacon(DESK, SERVER, 3128, hostname="c2-4711.com", **proxied),
        beacon(SERVER, CONTROLLER, 80, at=0.1, hostname="c2-4711.com", **WEB),
    )
    assert [one.host.ip for one in case.infected] == [DESK]
    assert not any(f"{SERVER} (c2" in step.text for step in case.steps)


def test_a_resolver_is_not_named_after_a_question():
    (case,) = cases_of(lookups(DESK, "tunnel", hostname="a.one-4711.com"))
    assert f"through {RESOLVER} on 53/udp for one-4711.com" in case.summary


def test_a_servers_late_packets_do_not_make_it_the_caller():
    late = {"src_flags": RST | ACK, "src_port": 7000, "at": -5, "every": 60} | UNANSWERED
    (case,) = cases_of(beacon(port=7000), flows(12, "botnet", CONTROLLER, DESK, 1100 + np.arange(12), **late))
    assert f"{DESK} called {CONTROLLER} on 7000/tcp" in case.summary
    assert "connected back" not in case.summary


def test_an_attacks_ports_and_connections_leave_out_its_calls_back():
    back = flows(2, "exploit", SERVER, OUTSIDER, np.array([4000, 4001]), at=5)
    (case,) = cases_of(flows(3, "exploit", OUTSIDER, SERVER, 80), back)
    assert (
        case.steps[0].text == f"{OUTSIDER} sent {SERVER} a likely exploit on 80/tcp: 3 connections in 2.5 s."
    )


@pytest.mark.parametrize(("share", "is_login"), [(SmbSign.IPC_SHARE, False), (SmbSign.ADMIN_SHARE, True)])
def test_a_session_without_an_account_is_a_login_only_if_it_reaches_files(share, is_login):
    guesses = flows(30, "bruteforce", DESK, SERVER, 445, logins_refused=1, login_accepted=False)
    session = flows(1, "benign", DESK, SERVER, 445, at=40, login_accepted=True, smb_signs=int(share))
    assert bool(cases_of(guesses, session)[0].outcomes) == is_login


@pytest.mark.parametrize(
    ("attack", "ending"),
    [
        (flows(200, "dos", OUTSIDER, SERVER, 80), "Whether the flood did harm is not known."),
        (flows(9, "web", OUTSIDER, SERVER, 80, **WEB), "not every success shows in traffic."),
        (flows(9, "bruteforce", OUTSIDER, SERVER, 21), "not every success shows in traffic."),
        (flows(9, "bruteforce", OUTSIDER, SERVER, 21, logins_refused=1), "No success was seen."),
        (flows(9, "bruteforce", OUTSIDER, SERVER, 22, app_protocol="ssh"), "encryption could hide one."),
    ],
)
def test_no_success_is_qualified_where_one_might_not_show(attack, ending):
    assert cases_of(attack)[0].summary.endswith(ending)
