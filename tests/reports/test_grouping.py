import numpy as np
import pyarrow as pa
import pytest

from flowguard.errors import OutputError
from flowguard.incidents import hourly, linking
from flowguard.incidents.collector import Collector, count_incidents
from flowguard.protocols.ip import ACK, RST, SYN
from flowguard.reports.formats import FORMATS
from flowguard.runtime import spill as spool
from tests.reports import scored
from tests.reports.scored import REFUSED, UNANSWERED, flows, hosts, incidents_of, mixed, port_scan, together


def outline(table):
    incidents = incidents_of(table)
    assert count_incidents(table) == len(incidents)
    return sorted((incident.verdict, incident.flows) for incident in incidents)


@pytest.mark.parametrize(
    ("count", "verdict", "score", "severity"),
    [
        (1, "botnet", 0.6, "medium"),
        (1, "botnet", 0.9, "high"),
        (100, "botnet", 0.6, "critical"),
        (9, "scan", 0.6, "low"),
    ],
)
def test_severity_follows_size_and_confidence(count, verdict, score, severity):
    (incident,) = incidents_of(flows(count, verdict, "10.0.0.5", "203.0.113.5", 443, score=score))
    assert incident.severity == severity


def test_a_port_scan_is_one_incident_with_its_real_numbers():
    (incident,) = incidents_of(port_scan())
    assert (
        incident.summary
        == "Scan from 10.0.0.5 to 10.0.0.9 on 1,000 ports: 1,000 flows, 84 kB in 2 s, 100% refused"
    )
    assert (incident.severity, incident.technique.id, incident.direction) == ("medium", "T1046", "internal")
    assert (incident.end - incident.start).total_seconds() == pytest.approx(1.998)


def test_a_sweep_of_many_targets_is_one_incident():
    (incident,) = incidents_of(flows(3000, "scan", "203.0.113.5", hosts("10.0.0.0", 3000), 445, **UNANSWERED))
    assert (incident.sources, incident.ports, incident.direction) == (["203.0.113.5"], ["445/tcp"], "inbound")
    assert incident.profile.targets.distinct == 3000


@pytest.mark.parametrize("first, victim", [("11.0.0.0", "10.0.0.9"), ("2001:db8::", "fd00::9")])
def test_a_flood_from_50000_sources_is_one_incident(first, victim):
    verdicts = mixed(50_000, dos=0.7, scan=0.2, suspicious=0.1)
    (incident,) = incidents_of(
        flows(50_000, verdicts, hosts(first, 50_000), victim, 80, every=0.2, **UNANSWERED)
    )
    assert (incident.verdict, incident.flows, incident.profile.sources.distinct) == ("dos", 50_000, 50_000)


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (("dos", "dos"), [("dos", 600)]),
        (("bruteforce", "bruteforce"), [("bruteforce", 300)] * 2),
        (("dos", "web"), [("dos", 300), ("web", 300)]),
    ],
)
def test_two_sources_on_one_service_are_one_incident_only_if_both_flood_it(verdicts, expected):
    attacks = (
        flows(300, verdict, f"10.0.0.{at + 1}", "203.0.113.5", 80) for at, verdict in enumerate(verdicts)
    )
    assert outline(together(*attacks)) == expected


def test_a_stray_flow_neither_parts_two_flooders_nor_counts_as_one():
    first, second = (flows(300, "dos", source, "203.0.113.5", 80) for source in ("10.0.0.1", "10.0.0.2"))
    late = flows(1, "suspicious", "10.0.0.1", "203.0.113.5", 80, at=7200)
    assert outline(together(first, second, late)) == [("dos", 601)]
    other_port = flows(300, "dos", "10.0.0.1", "203.0.113.5", 443)
    assert outline(together(first, other_port, second[:1])) == [("dos", 1), ("dos", 600)]


def test_a_flood_spread_over_a_subnet_is_one_incident():
    targets = hosts("10.0.7.0", 256).take(np.arange(1000) % 256)
    assert outline(flows(1000, "dos", hosts("11.0.0.0", 1000), targets, 80, **UNANSWERED)) == [("dos", 1000)]


def test_a_reflected_flood_is_one_incident_that_names_its_victim_as_the_target():
    replies = flows(
        3000, "dos", "10.0.0.9", hosts("11.0.0.0", 3000), 123, every=0.01, src_packets=0, src_bytes=0
    )
    direct = [flows(1, "dos", f"12.0.0.{host}", "10.0.0.9", host, **UNANSWERED) for host in range(1, 5)]
    (incident,) = incidents_of(together(replies, *direct))
    assert (incident.targets[0], incident.direction) == ("10.0.0.9", "inbound")
    assert incident.summary.startswith("Denial of service from 3,004 hosts to 10.0.0.9 on")


def test_a_scan_says_which_ports_it_found_open():
    replies = np.where(np.isin(np.arange(1, 1001), (22, 445)), SYN | ACK, RST | ACK)
    assert incidents_of(port_scan(dst_flags=replies))[0].open_ports == ["22/tcp", "445/tcp"]


def test_a_port_guessed_for_a_bare_probe_is_no_application():
    assert incidents_of(port_scan(application="IRC"))[0].applications == []


def test_a_beacon_over_days_is_one_incident_though_its_verdict_wavers():
    verdicts = mixed(300, botnet=0.5, web=0.2, suspicious=0.3)
    assert outline(flows(300, verdicts, "10.0.0.7", "198.51.100.1", 443, every=1800)) == [("botnet", 300)]


def test_hosts_calling_one_server_share_an_incident():
    beacons = [flows(30, "botnet", f"10.0.0.{host}", "198.51.100.1", 443, every=60) for host in (1, 2, 3)]
    assert outline(together(*beacons)) == [("botnet", 90)]


@pytest.mark.parametrize("seed", range(5))
def test_mixed_verdicts_within_one_attack_do_not_split_it(seed):
    scan = port_scan(verdict=mixed(1000, seed, scan=0.6, dos=0.2, exploit=0.05, suspicious=0.15))
    targets = hosts("10.0.1.0", 100).take(np.arange(300) % 100)
    spray = flows(300, mixed(300, seed, bruteforce=0.6, exploit=0.2, web=0.2), "10.0.0.6", targets, 22)
    assert outline(together(scan, spray)) == [("bruteforce", 300), ("scan", 1000)]


def test_what_follows_a_scan_is_not_lost_in_it():
    guessing = flows(60, "bruteforce", "10.0.0.5", "10.0.0.9", 22, at=60)
    exploit = flows(1, "exploit", "10.0.0.5", "10.0.0.10", 445, at=200)
    assert outline(together(port_scan(), guessing, exploit)) == [
        ("bruteforce", 60),
        ("exploit", 1),
        ("scan", 1000),
    ]


def test_other_attackers_are_not_lost_in_a_flood():
    flood = flows(5000, "dos", hosts("11.0.0.0", 5000), "10.0.0.9", 80, every=0.01, **UNANSWERED)
    guessing = flows(12, "bruteforce", "203.0.113.5", "10.0.0.9", 22)
    exploit = flows(1, "exploit", "203.0.113.6", "10.0.0.9", 80)
    next_door = flows(2, "web", "203.0.113.7", "10.0.0.10", 80)
    expected = [("bruteforce", 12), ("dos", 5000), ("exploit", 1), ("web", 2)]
    assert outline(together(flood, guessing, exploit, next_door)) == expected


def test_a_reverse_shell_stays_with_its_exploit():
    attack = flows(3, "exploit", "10.0.0.5", "10.0.0.9", 445)
    shell = flows(1, "botnet", "10.0.0.9", "10.0.0.5", 4444, at=5)
    assert outline(together(attack, shell)) == [("exploit", 4)]


def test_unrelated_attackers_days_and_recordings_stay_apart():
    assert len(outline(together(port_scan(), port_scan(source="10.0.0.6"), port_scan(at=86_400)))) == 3
    collector = Collector()
    for timeline in (0, 1):
        collector.add(port_scan(input=timeline), timeline=timeline)
    assert len({incident.id for incident in collector.finish().incidents}) == 2


def test_one_named_flow_does_not_name_many_suspicious_ones():
    assert outline(flows(100, ["dos"] + ["suspicious"] * 99, "10.0.0.5", "10.0.0.9", 80)) == [
        ("suspicious", 100)
    ]


def test_flows_without_addresses_are_grouped_by_class():
    expected = [(name, 4) for name in ("Brute Force -Web", "DoS attacks-Hulk", "Fuzzers", "Reconnaissance")]
    assert outline(scored.benchmark_rows()) == expected


def test_an_id_survives_a_longer_recording():
    assert incidents_of(port_scan(500))[0].id == incidents_of(port_scan(1000))[0].id


def test_too_many_incidents_are_pooled_and_no_flow_is_dropped(monkeypatch):
    monkeypatch.setattr(linking, "MAX_INCIDENTS", 50)
    monkeypatch.setattr(hourly, "GROUPS_PER_HOUR", 80)
    targets = hosts("12.0.0.0", 200 * 256).take(np.arange(200) * 256)
    sizes = [size for _, size in outline(flows(200, "web", hosts("11.0.0.0", 200), targets, 80))]
    assert (len(sizes), sum(sizes)) == (51, 200)


def random_day(seed, count=3000):
    random = np.random.default_rng(seed)
    verdicts = mixed(count, seed, benign=0.5, scan=0.2, dos=0.1, web=0.1, suspicious=0.1)
    ends = [hosts(first, 2000).take(random.zipf(1.6, count) % 2000) for first in ("10.0.0.0", "10.0.1.0")]
    names = [None if number > 20 else f"h{number}.example" for number in random.integers(0, 60, count)]
    noise = flows(count, verdicts, *ends, random.zipf(1.3, count) % 65536, every=29, hostname=names)
    return together(
        noise,
        flows(
            200,
            "scan",
            "10.9.9.9",
            "10.0.1.1",
            np.arange(200),
            at=3500,
            hostname=pa.nulls(200, pa.string()),
            **REFUSED,
        ),
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_result_does_not_depend_on_batches_or_spilling(seed, monkeypatch):
    monkeypatch.setattr(spool, "BATCH_ROWS", 700)
    table = random_day(seed)
    whole = scored.result_of(table, keep_all=bool(seed))
    hours = table["start"].cast(pa.int64()).to_numpy() // (hourly.HOUR * (seed + 1))
    monkeypatch.setattr(spool, "MEMORY_LIMIT", 10_000)
    sliced = scored.result_of(
        *(table.filter(hours == hour) for hour in np.unique(hours)), keep_all=bool(seed)
    )
    for format in FORMATS:
        assert scored.rendered(sliced, format) == scored.rendered(whole, format), format

    flagged = whole.flows[whole.flows["verdict"] != "benign"]
    assert len(flagged) == whole.findings.alerts == np.count_nonzero(table["verdict"].to_numpy() != "benign")
    for incident in whole.incidents:
        own = flagged[flagged["incident"] == incident.id]
        assert (incident.flows, incident.start) == (len(own), own["start"].min())
        assert incident.verdicts == own["verdict"].value_counts().to_dict()
        assert incident.profile.targets.distinct == own["dst_ip"].nunique()
        assert incident.profile.hostnames.distinct == own["hostname"].nunique()


def test_an_unwritable_temporary_folder_is_one_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "MEMORY_LIMIT", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(OutputError, match="set TMPDIR"):
        Collector().add(port_scan())


def test_applications_named_late_reach_the_incident_and_its_flows():
    collector = Collector()
    collector.add(flows(40, "bruteforce", "10.0.0.5", "10.0.0.9", 22))
    findings = collector.finish(lambda sample: pa.repeat("SSH", len(sample)))
    assert findings.incidents[0].applications == ["SSH"]
    assert next(findings.reported())["application"].drop_null().to_pylist() == ["SSH"] * 5
