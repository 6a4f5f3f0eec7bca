"""One host or conversation in the terminal. However many its flows, it takes a screen or two."""

from collections.abc import Callable, Iterator
from typing import BinaryIO

from flowguard.incidents.dossier.activity import Activity, Channel, Contacts
from flowguard.incidents.dossier.dossier import Dossier, Identity
from flowguard.incidents.dossier.parts import Part
from flowguard.incidents.dossier.standing import ALLOWED, FLAGGED, NOT_FLAGGED, Standing
from flowguard.incidents.times import to_datetime
from flowguard.incidents.wording import counted, protocol_name, span, volume
from flowguard.reports import overview
from flowguard.reports.commands import explain_command
from flowguard.reports.dossier import words
from flowguard.reports.dossier.document import part_flows
from flowguard.reports.result import Result
from flowguard.reports.terminal import head
from flowguard.reports.terminal.cases import cases_in_part, lead_in_brief
from flowguard.reports.terminal.flows import time_of
from flowguard.reports.terminal.incidents import cut_at_end, shortened
from flowguard.reports.terminal.lines import (
    BULLET,
    Line,
    command_lines,
    draw_lines,
    labelled,
    more,
    write_drawn,
)

SHOWN_HOLDERS, SHOWN_DESTINATIONS, SHOWN_CALLERS, SHOWN_CHANNELS = 4, 8, 4, 4
TOLD_PARTS, TOLD_BENIGN, LISTED_PARTS = 4, 2, 6
SHOWN_FLOWS, SHOWN_VALUES, SHOWN_SIGNS, VALUE_LENGTH = 4, 3, 8, 120
STYLES = {FLAGGED: "bold red", ALLOWED: "bold cyan"}


def write_view(dossier: Dossier, result: Result, stream: BinaryIO) -> None:
    write_drawn(
        stream, lambda console: draw_lines(console, _lines(dossier, result), _answer(dossier, result))
    )


def _answer(dossier: Dossier, result: Result) -> Iterator[Line]:
    style = STYLES.get(dossier.standing.status, "bold")
    yield Line(None, words.headline(dossier, result), style=style)
    yield from (Line(None, BULLET + sentence) for sentence in words.why(dossier, result))


def _lines(dossier: Dossier, result: Result) -> Iterator[Line]:
    yield from _answer(dossier, result)
    yield Line()
    yield from labelled("Host", _who(dossier.host), "bold")
    yield from labelled("Peer", [text for one in dossier.peers[:SHOWN_HOLDERS] for text in _who(one)], "bold")
    yield from more(len(dossier.peers) - SHOWN_HOLDERS)
    when = overview.period(to_datetime(dossier.standing.start), to_datetime(dossier.standing.end))
    yield Line("Flows", ", ".join(filter(None, [f"{dossier.standing.flows:,}", when])), "bold")
    yield from head.input_lines(result, in_full=False, hint=": --format json lists them all")
    yield from _parts(dossier, result)
    yield from cases_in_part(dossier.cases, result, [] if dossier.peer else dossier.incidents)
    if dossier.activity:
        yield from _leads(dossier)
        yield from _activity(dossier.host.ip, dossier.activity)
        yield from _next_step(dossier.host.ip, dossier.activity, result)


def _who(identity: Identity) -> list[str]:
    if not identity.local:
        return [f"{identity.ip}, outside the home network"]
    (_, first), *later = identity.holders
    texts = [overview.who(first)]
    texts += [f"from {overview.period(since, since)}: {overview.who(holder)}" for since, holder in later]
    rest = len(texts) - SHOWN_HOLDERS
    return texts[:SHOWN_HOLDERS] + [f"and {counted(rest, 'more change')} of hands"] * (rest > 0)


def _parts(dossier: Dossier, result: Result) -> Iterator[Line]:
    """What was flagged never crowds out the best of what was not, which may be what the user asks about."""
    places = range(len(dossier.parts))
    benign = [at for at in places if dossier.parts[at][0].standing.status == NOT_FLAGGED][:TOLD_BENIGN]
    told = sorted(list(dict.fromkeys([*benign, *places]))[:TOLD_PARTS])
    start, end = (to_datetime(time) for time in (dossier.standing.start, dossier.standing.end))
    dated = bool(start and end and start.date() != end.date())
    for part, why in (dossier.parts[at] for at in told):
        yield Line()
        yield from _part(part, why if dossier.part_count > 1 else [], result, dated)
    if listed := [dossier.parts[at][0] for at in places if at not in told][:LISTED_PARTS]:
        yield Line()
        yield Line("Also", "in brief; --format json weighs these too", "bold", "dim")
        yield from (_scored(part.standing, _titled(part)) for part in listed)
        yield from more(dossier.part_count - len(told) - len(listed))


def _titled(part: Part) -> str:
    standing = part.standing
    marks = [*standing.verdicts, *[ALLOWED] * bool(standing.allowed)]
    return words.part_summary(part) + "".join(f" [{mark}]" for mark in marks)


def _scored(standing: Standing, text: str) -> Line:
    return Line(f"  {standing.score:.2f}", text, STYLES.get(standing.status, "dim"))


def _part(part: Part, why: list[str], result: Result, dated: bool) -> Iterator[Line]:
    standing = part.standing
    label = "BENIGN" if standing.status == NOT_FLAGGED else standing.status.upper()
    yield Line(label, _titled(part), STYLES.get(standing.status, "bold"), "bold")
    yield from labelled("  why", [" ".join(why)] * bool(why))
    yield from labelled("  listed", [overview.first_few(part.listed_as, SHOWN_VALUES)] * bool(part.listed_as))
    for label, evidence in (("  for", part.evidence_for), ("  against", part.evidence_against)):
        yield from labelled(label, [BULLET + text for text in evidence] or ["nothing that stands out"])
    yield from labelled("  opening", _opening(part))
    yield from labelled("  unseen", part.unseen, "yellow")
    flows = part_flows(part, result, SHOWN_FLOWS).to_pylist()
    yield from labelled("  flows", (_flow(flow, dated) for flow in flows))
    yield from more(standing.flows - len(flows))


def _opening(part: Part) -> Iterator[str]:
    for field, values in part.stated.items():
        shown = ", ".join(_cut(field, str(value)) for value in values[:SHOWN_VALUES])
        yield f"{field}: {shown}" + (" and more" if values[SHOWN_VALUES:] else "")
    if signs := [one for one in part.signs if one not in part.evidence_for + part.evidence_against]:
        yield "also: " + overview.first_few(signs, SHOWN_SIGNS, separator="; ")


def _cut(field: str, value: str) -> str:
    return shortened(value) if field == "hostname" else cut_at_end(value, VALUE_LENGTH)


def _flow(flow: dict, dated: bool) -> str:
    sizes = [
        f"{volume(size)} {way}"
        for way, size in (("up", flow["src_bytes"]), ("down", flow["dst_bytes"]))
        if size
    ]
    lasted = [span(flow["duration"])] if (flow["duration"] or 0) >= 1 else []
    ports = f"{flow['src_port']} > {flow['dst_port']}" if flow["src_port"] and flow["dst_port"] else ""
    protocol = "" if flow["protocol"] is None else protocol_name(flow["protocol"])
    facts = ", ".join(filter(None, ["/".join(filter(None, [ports, protocol])), *sizes, *lasted]))
    day = f"{flow['start']:%m-%d} " if dated and flow["start"] else ""
    return f"{day}{time_of(flow)}  {flow['score']:.2f}  {facts}"


def _leads(dossier: Dossier) -> Iterator[Line]:
    if dossier.leads:
        yield Line()
        yield Line("Leads", "not flagged, but worth a look", "bold")
        for lead in dossier.leads:
            yield from lead_in_brief(lead)


def _activity(host: str, activity: Activity) -> Iterator[Line]:
    yield from _contacts("Called", activity.destinations, SHOWN_DESTINATIONS)
    yield from _contacts("Called by", activity.callers, SHOWN_CALLERS)
    yield from _channels("Uploads", host, activity.uploads, words.upload_summary)
    yield from _channels("Longest", host, activity.longest, words.longest_summary)


def _contacts(label: str, contacts: Contacts, limit: int) -> Iterator[Line]:
    if not contacts.count:
        return
    yield Line()
    yield Line(label, counted(contacts.count, "host") + (", by highest score" * (contacts.count > 1)), "bold")
    for contact in contacts.listed[:limit]:
        yield _scored(contact.standing, words.contact_summary(contact) + _mark(contact.standing))
    yield from more(contacts.count - limit)


def _mark(standing: Standing) -> str:
    counts = {FLAGGED: standing.flagged, ALLOWED: standing.allowed.total()}
    marks = [
        word if flows == standing.flows else f"{flows:,} {word}" for word, flows in counts.items() if flows
    ]
    return f" [{', '.join(marks)}]" if marks else ""


def _channels(
    label: str, host: str, channels: list[Channel], summary: Callable[[str, Channel], str]
) -> Iterator[Line]:
    if channels:
        yield Line()
        yield from labelled(label, (BULLET + summary(host, one) for one in channels[:SHOWN_CHANNELS]), "bold")


def _next_step(host: str, activity: Activity, result: Result) -> Iterator[Line]:
    if firsts := activity.destinations.listed[:1] + activity.callers.listed[:1]:
        peer = max(firsts, key=lambda one: (one.standing.flagged > 0, one.standing.score))
        yield Line()
        yield Line("More", "--peer weighs a conversation, and --format json lists more:", "bold", "dim")
        yield from command_lines("", explain_command(result, host, peer.ip))
