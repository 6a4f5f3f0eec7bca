"""What the terminal view says of an incident, under the step that tells it."""

from collections.abc import Iterator

from flowguard.incidents.incidents import Incident
from flowguard.reports import overview
from flowguard.reports.terminal.lines import BULLET, Line, labelled

SHOWN_REASONS, SHOWN_NAMES, SHOWN_PORTS, NAME_LENGTH = 2, 3, 12, 66


def incident_lines(incident: Incident, explained: bool, in_full: bool) -> Iterator[Line]:
    technique = f", ATT&CK {incident.technique.id}" if incident.technique else ""
    yield Line("", f"{incident.id}, {incident.severity}, score {incident.score:.2f}{technique}", style="dim")
    if explained:
        yield from reason_lines(incident.reasons if in_full else incident.reasons[:SHOWN_REASONS])
    if in_full:
        yield from _particulars(incident)


def _particulars(incident: Incident) -> Iterator[Line]:
    profile = incident.profile
    for label, names, count, named_above in (
        ("from", incident.sources, profile.sources.distinct, 2),
        ("to", incident.targets, profile.targets.distinct, 2),
        ("names", incident.hostnames, profile.hostnames.distinct, 0),
        ("apps", incident.applications, len(incident.applications), 0),
    ):
        if count > named_above:
            yield _names(label, names, count)
    if ports := incident.open_ports:
        yield Line("  open", overview.first_few(ports, SHOWN_PORTS, profile.answered.distinct))
    if incident.start:
        yield Line("  when", overview.period(incident.start, incident.end))
    if incident.selection:
        yield Line("  filter", incident.selection.display_filter(), style="dim", whole=True)


def reason_lines(reasons: list[str]) -> Iterator[Line]:
    return labelled("  why", (BULLET + reason for reason in reasons))


def _names(label: str, names: list[str], count: int) -> Line:
    return Line(f"  {label}", overview.first_few(list(map(shortened, names)), SHOWN_NAMES, count))


def shortened(name: str) -> str:
    """A tunnel's names fill lines. Their end, the domain, says the most."""
    return name if len(name) <= NAME_LENGTH else f"…{name[1 - NAME_LENGTH :]}"


def cut_at_end(text: str, length: int = NAME_LENGTH) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
