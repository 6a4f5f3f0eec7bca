"""Scored flows in, findings out. Memory follows the densest hour, not the length of the input."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.classes import BENIGN, SEVERITIES
from flowguard.flows import SCHEMA, numbers
from flowguard.incidents import linking
from flowguard.incidents.activity import Activity
from flowguard.incidents.allow import AllowList
from flowguard.incidents.attribution import Exemplars, Influence, ModelInputs
from flowguard.incidents.filters import select_packets
from flowguard.incidents.findings import Findings
from flowguard.incidents.incidents import (
    Incident,
    direction_of,
    facing_the_victim,
    moment,
    severity_of,
    summarise,
)
from flowguard.incidents.keys import flow_keys
from flowguard.incidents.ledger import KEPT_COLUMNS, Ledger
from flowguard.incidents.phrases import Facts
from flowguard.incidents.profiles import Profile, Samples, carried_data, profile
from flowguard.incidents.reasons import explain
from flowguard.incidents.strands import Strands, gather, spans

NAMED_FLOWS = 5  # per incident, when applications are named after scoring

NameApplications = Callable[[pa.Table], pa.Array | pa.ChunkedArray]


class Collector:
    """Give it whole hours at a time, in order, and the findings do not depend on how they were batched."""

    def __init__(
        self,
        allow: AllowList | None = None,
        keep_all: bool = False,
        home: Sequence[Network] = PRIVATE_NETWORKS,
    ) -> None:
        self._allow = allow or AllowList(())
        self._home = home
        self._ledger = Ledger(keep_all)
        self._activity = Activity()
        self._flows: Counter[int] = Counter()
        self._alerts: Counter[int] = Counter()
        self._hits = np.zeros(len(self._allow.rules), np.int64)
        self._inputs: dict[int, set[int]] = defaultdict(set)  # by timeline
        self._strands: list[tuple[list[str], Strands]] = []
        self._strand_count = 0
        self._exemplars: dict[int, Exemplars] = {}  # by model

    def add(self, scored: pa.Table, inputs: ModelInputs | None = None, timeline: int = 0) -> None:
        """Take a flow table with `verdict` and `score`, benign flows included."""
        if not len(scored):
            return
        flows = self._apply_allow_list(_kept_columns(scored))
        flagged = np.asarray(pc.not_equal(flows["verdict"], BENIGN))
        self._count(flows, flagged, timeline)
        strand = np.full(len(flows), -1)
        if len(rows := np.flatnonzero(flagged)):
            alerts = flows if len(rows) == len(flows) else flows.take(rows)
            names, local, strands = _strands_of(alerts, timeline)
            if inputs is not None:
                exemplars = self._exemplars.setdefault(id(inputs.model), Exemplars(inputs))
                exemplars.add(inputs, rows, local, self._strand_count)
            strand[rows] = local + self._strand_count
            self._strands.append((names, strands))
            self._strand_count += len(strands.votes)
        self._ledger.add(flows, strand)

    def finish(self, name_applications: NameApplications | None = None) -> Findings:
        incidents: list[Incident] = []
        samples = late_names = None
        if self._strands:
            names, strands = linking.join(self._strands)
            self._ledger.incident_of, votes = linking.link(strands, names)
            profiles, samples = profile(self._ledger.flagged(), len(votes))
            timelines = np.empty(len(votes), np.int64)
            timelines[self._ledger.incident_of] = strands.timeline
            late_names = _name_late(samples, profiles, name_applications) if name_applications else None
            incidents = sorted(
                self._incidents(names, votes, timelines, profiles, samples, late_names), key=_urgency
            )
        return Findings(
            incidents=incidents,
            flows_by_input=self._flows,
            alerts_by_input=self._alerts,
            allowed=list(zip(self._allow.rules, self._hits.tolist(), strict=True)),
            activity=self._activity,
            ledger=self._ledger,
            samples=samples,
            late_names=late_names,
        )

    def _apply_allow_list(self, flows: pa.Table) -> pa.Table:
        """Allowed flows become benign. They keep their score, and say which line allowed them."""
        lines = pa.nulls(len(flows), pa.int32())
        if self._allow.rules:
            rows = np.flatnonzero(pc.not_equal(flows["verdict"], BENIGN))
            rule = np.full(len(flows), -1)
            rule[rows] = self._allow.match(flows.take(rows))
            self._hits += np.bincount(rule[rule >= 0], minlength=len(self._hits))
            lines = pa.array(np.array([one.line for one in self._allow.rules], np.int32)[rule], mask=rule < 0)
            verdicts = pc.if_else(rule >= 0, BENIGN, flows["verdict"])
            flows = flows.set_column(flows.column_names.index("verdict"), "verdict", verdicts)
        return flows.append_column("allowed_by", lines)

    def _count(self, flows: pa.Table, flagged: np.ndarray, timeline: int) -> None:
        source = numbers(flows, "input", 0)
        for counter, counts in (
            (self._flows, np.bincount(source)),
            (self._alerts, np.bincount(source[flagged])),
        ):
            present = np.flatnonzero(counts).tolist()
            counter.update({at: int(counts[at]) for at in present})
            self._inputs[timeline].update(present)
        timed = np.asarray(flows["start"].is_valid())
        start, end = spans(flows)
        self._activity.add(start[timed], end[timed], flagged[timed])

    def _incidents(
        self,
        names: list[str],
        votes: np.ndarray,
        timelines: np.ndarray,
        profiles: list[Profile],
        samples: Samples,
        late_names: pa.Table | None,
    ) -> Iterator[Incident]:
        influences: dict[int, list[Influence]] = {}
        for exemplars in self._exemplars.values():
            influences.update(exemplars.explain(self._ledger.incident_of, votes.sum(axis=1)))
        applications = defaultdict(list)
        for named in late_names.to_pylist() if late_names is not None else ():
            applications[named["incident"]].append(named["application"])
        inputs = {timeline: np.array(sorted(own)) for timeline, own in self._inputs.items()}
        selections = select_packets(
            profiles, [inputs[at] for at in timelines], samples, self._ledger.captured()
        )
        sampled = {name: numbers(samples.flows, name, 0) for name in ("start", "src_bytes", "dst_bytes")}
        sampled["duration"] = samples.flows["duration"].to_numpy()
        ids = _ids(samples)
        for at, elected in enumerate(linking.elect(votes, names).tolist()):
            verdict = names[elected]
            facts = facing_the_victim(verdict, profiles[at])
            sample = {name: values[samples.rows(at)] for name, values in sampled.items()}
            own = Counter(
                {name: count for name, count in zip(names, votes[at].tolist(), strict=True) if count}
            )
            yield Incident(
                id=ids[at],
                verdict=verdict,
                severity=severity_of(verdict, facts),
                score=round(facts.score, 4),
                start=moment(facts.start),
                end=moment(facts.end),
                flows=facts.flows,
                summary=summarise(verdict, facts),
                explanation=explain(Facts(profiles[at], sample), influences.get(at, [])),
                selection=selections[at][0],
                filter_exact=selections[at][1],
                verdicts=dict(own.most_common()),
                direction=direction_of(facts, self._home),
                applications=list(dict.fromkeys([*facts.applications.top, *applications[at]])),
                profile=facts,
                number=at,
            )


def incidents_of(scored: pa.Table) -> list[Incident]:
    """The incidents of one scored table, most severe first. Without a model, their reasons are bare."""
    collector = Collector()
    collector.add(scored)
    return collector.finish().incidents


def count_incidents(scored: pa.Table) -> int:
    """How many `incidents_of` would give, without describing them."""
    alerts = scored.filter(pc.not_equal(scored["verdict"].cast(pa.string()), BENIGN))
    if not len(alerts):
        return 0
    names, _, strands = _strands_of(_kept_columns(alerts), 0)
    names, strands = linking.join([(names, strands)])
    return len(linking.link(strands, names)[1])


def _kept_columns(scored: pa.Table) -> pa.Table:
    judged = [pa.field("verdict", pa.string()), pa.field("score", pa.float32())]
    schema = pa.schema([*map(SCHEMA.field, KEPT_COLUMNS), *judged])
    return scored.select(schema.names).cast(schema)


def _strands_of(alerts: pa.Table, timeline: int) -> tuple[list[str], np.ndarray, Strands]:
    verdicts = alerts["verdict"].combine_chunks().dictionary_encode()
    names = verdicts.dictionary.to_pylist()
    return names, *gather(alerts, verdicts.indices.to_numpy(), names, timeline)


def _ids(samples: Samples) -> list[str]:
    """An incident is named after its first flow, so a longer recording of it gives the same id."""
    seen: Counter[int] = Counter()
    ids = []
    for key in (flow_keys(samples.flows.take(samples.offsets[:-1])) >> 16).tolist():
        seen[key] += 1
        ids.append(f"inc-{key:012x}" + (f"-{seen[key]}" if seen[key] > 1 else ""))
    return ids


def _name_late(samples: Samples, profiles: list[Profile], name: NameApplications) -> pa.Table | None:
    """Name the flows of each incident that carried the most packets."""
    flows = samples.flows
    packets = np.minimum(numbers(flows, "src_packets", 0), numbers(flows, "dst_packets", 0))
    unnamed = (
        np.asarray(flows["application"].is_null()) & np.asarray(flows["row"].is_null()) & carried_data(flows)
    )
    chosen = []
    for low, high in pairwise(samples.offsets.tolist()):
        rows = low + np.flatnonzero(unnamed[low:high])
        chosen.append(rows[np.argsort(-packets[rows], kind="stable")[:NAMED_FLOWS]])
    rows = np.concatenate(chosen)
    if not len(rows):
        return None
    sample = flows.take(rows)
    owners = np.repeat(np.arange(len(profiles)), [len(own) for own in chosen])
    named = pa.table({"key": flow_keys(sample), "application": name(sample), "incident": owners})
    return named.cast(named.schema.set(1, SCHEMA.field("application"))).drop_null().combine_chunks()


def _urgency(incident: Incident) -> tuple[int, int, int]:
    return -SEVERITIES.index(incident.severity), -incident.flows, incident.number
