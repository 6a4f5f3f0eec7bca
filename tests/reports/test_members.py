"""Every host, port and name of an incident can be had, within a bound."""

from flowguard.incidents import members
from tests.reports.scored import port_scan, result_of


def test_all_ports_of_a_scan_are_listed():
    result = result_of(port_scan())
    (incident,) = result.incidents
    listed = result.findings.members()[incident.id]
    assert listed.complete
    assert len(set(listed.ports)) == incident.profile.services.distinct > len(incident.ports)
    assert listed.hosts == incident.sources + incident.targets


def test_past_the_budget_the_longest_list_is_cut_and_says_so(monkeypatch):
    monkeypatch.setattr(members, "BUDGET", 52)
    (listed,) = result_of(port_scan()).findings.members().values()
    assert (listed.complete, len(listed.hosts), len(listed.ports)) == (False, 2, 50)
