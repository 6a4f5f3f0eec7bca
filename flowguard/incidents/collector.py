"""Scored flows in, findings out. Memory follows the densest hour, not the length of the input."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.addresses import PRIVATE_NETWORKS, Network
from flowguard.classes import BENIGN, INDICATOR, SEVERITIES, attack_class
from flowguard.flows import SCHEMA, flow_table, numbers
from flowguard.incidents import linking
from flowguard.incidents.allow import AllowList
from flowguard.incidents.attribution import Explainer, Influence, ModelInputs
from flowguard.incidents.cases.building import build_cases
from flowguard.incidents.cases.case import Case
from flowguard.incidents.conversations import ConversationLog
from flowguard.incidents.digests import Digest, groups_as_table, renumbered, table_as_groups
from flowguard.incidents.filters import select_packets
from flowguard.incidents.findings import Findings
from flowguard.incidents.first_flows import FirstFlows
from flowguard.incidents.hosts import HostLog
from flowguard.incidents.hourly import SOURCE, HourlyGroups, concatenate_groups, group_by_hour
from flowguard.incidents.incidents import Incident, direction_of, severity_of, summarise, turned_if_reflected
from flowguard.incidents.indicator_list import IndicatorList
from flowguard.incidents.judged import Judged
from flowguard.incidents.kept_flows import ALERTED, COUNTED, KEPT_COLUMNS, KEY_COLUMNS, UNTOLD, KeptFlows
from flowguard.incidents.keys import flow_keys, ranks, repeats
from flowguard.incidents.leads import LeadLog, nominate
from flowguard.incidents.phrases import IncidentStats, sampled
from flowguard.incidents.profiles import Profile, carried_data, profile_incidents
from flowguard.incidents.reasons import explain, listed_reason
from flowguard.incidents.times import FlowHistogram, to_datetime
from flowguard.model.calibration import Calibration
from flowguard.model.lead_threshold import lead_threshold
from flowguard.readers.batches import conform
from flowguard.runtime.parallel import thread_pool

NAMED_FLOWS = 5  # per incident, when applications are named after scoring

_SCORED = pa.schema([*map(SCHEMA.field, KEPT_COLUMNS), ("verdict", pa.string()), ("score", pa.float32())])
_KEPT = pa.schema([*_SCORED, ("allowed_by", pa.int32()), ("repeat", pa.int64())])

NameApplications = Callable[[pa.Table], pa.Array | pa.ChunkedArray]


class Collector:
    """Give it whole hours at a time, in order, and the findings do not depend on how they were batched."""

    def __init__(
        self,
        allow: AllowList | None = None,
        keep_all: bool = False,
        indicators: IndicatorList | None = None,
        on_judged: Callable[[Judged], None] | None = None,
    ) -> None:
        self._on_judged = on_judged
        self._indicators = indicators
        self._allow = allow or AllowList(())
        self._homes: dict[int, Sequence[Network]] = {}  # by timeline
        self._kept = KeptFlows(keep_all)
        self._hosts = HostLog()
        self._conversations = ConversationLog()
        self._leads = LeadLog()
        self._histogram = FlowHistogram()
        self._flows: Counter[int] = Counter()
        self._alerts: Counter[int] = Counter()
        self._hits = np.zeros(len(self._allow.rules), np.int64)
        self._inputs: dict[int, set[int]] = defaultdict(set)  # by timeline
        self._groups: list[HourlyGroups] = []
        self._group_count = 0
        self._explainers: dict[int, Explainer] = {}  # by model

    def add(
        self,
        scored: pa.Table,
        inputs: ModelInputs | None = None,
        timeline: int = 0,
        home: Sequence[Network] = PRIVATE_NETWORKS,
        told: np.ndarray | None = None,
    ) -> tuple[Digest, np.ndarray]:
        """Take a flow table with `verdict` and `score`, benign flows included. Gives which were flagged.

        `told` says what earlier runs did with each flow. With it, a digest is made too, for later runs.
        """
        if not len(scored):
            return {}, np.zeros(0, bool)
        self._homes[timeline] = home
        first_group = self._group_count
        earlier = np.full(len(scored), UNTOLD, np.int8) if told is None else told
        flows = self._apply_allow_list(self._apply_indicators(_kept_columns(scored)), earlier == UNTOLD)
        kept = {"sightings": self._hosts.add(scored, flows["verdict"], timeline, home)}
        in_time_order = inputs is None or inputs.model.window_order != "input"
        flows = flows.append_column("repeat", [repeats(flows, in_time_order)])
        flagged = np.asarray(pc.not_equal(flows["verdict"], BENIGN))
        is_news = earlier < np.where(flagged, ALERTED, COUNTED)
        self._count(flows, earlier == UNTOLD, flagged & is_news, timeline)
        times = flows.select(["start", "duration"])
        self._histogram.add(times if is_news.all() else times.filter(is_news), flagged[is_news])
        hourly = np.full(len(flows), -1)
        if len(rows := np.flatnonzero(flagged)):
            bare = flows.select([*KEY_COLUMNS, "src_packets", "dst_packets", "verdict"])  # texts are large
            in_batch, groups = group_by_hour(bare if len(rows) == len(flows) else bare.take(rows), timeline)
            if inputs is not None:
                kept[f"windows.{inputs.layout}"] = [
                    self._explainer(inputs).add(inputs, rows, in_batch, first_group)
                ]
            hourly[rows] = in_batch + first_group
            self._add_groups(groups)
            if told is not None:
                kept["groups"] = [groups_as_table(groups)]
                kept["flows"] = [flows.append_column("hourly", [hourly]).take(rows)]
        self._kept.add(flows, hourly, is_news)
        if self._on_judged and inputs:
            self._on_judged(Judged(scored, flows, hourly, inputs, home, self._allow, self._indicators))
        eligible = self._lead_scores(flows, flagged, inputs)
        self._leads.add(flows, nominate(flows, flagged, eligible), inputs, timeline)
        # An unanswered call home is worth telling. The probes of a scan and the flows of a flood are not.
        wanted = eligible | (flagged & ~_of_class(flows, "scan"))
        kept["conversations"], kept["fingerprints"] = self._conversations.add(
            scored, hourly, timeline, wanted, unwanted=_of_class(flows, "dos"), gives_rows=told is not None
        )
        digest = {name: pa.concat_tables(own) for name, own in kept.items() if own and told is not None}
        return renumbered(digest, -first_group), flagged

    def restore(self, digest: Digest, inputs: ModelInputs, timeline: int, home: Sequence[Network]) -> None:
        """Take hours that an earlier run judged. They count for incidents and cases, but are no news."""
        self._homes[timeline] = home
        digest = renumbered(digest, self._group_count, timeline)
        if "groups" in digest:
            self._add_groups(table_as_groups(digest["groups"]))
            flows = conform(digest["flows"], _KEPT)
            self._kept.add(flows, digest["flows"]["hourly"].to_numpy(), np.zeros(len(flows), bool))
            self._inputs[timeline].update(flows["input"].unique().to_pylist())
        if (windows := digest.get(f"windows.{inputs.layout}")) is not None:
            self._explainer(inputs).restore(windows)
        if "sightings" in digest:
            self._hosts.restore(digest["sightings"])
        logged = ([digest[name]] if name in digest else [] for name in ("conversations", "fingerprints"))
        self._conversations.restore(*logged)

    def finish(self, name_applications: NameApplications | None = None) -> Findings:
        incidents: list[Incident] = []
        first_flows = applications = None
        if self._groups:
            groups = concatenate_groups(self._groups)
            self._kept.incident_of, votes = linking.link(groups)
            origins = np.zeros(len(votes), np.uint64)
            origins[self._kept.incident_of] = np.where(groups.about == SOURCE, groups.focus, 0)
            profiles, first_flows = profile_incidents(self._kept.flagged(), len(votes), origins)
            with thread_pool(1) as pool:  # naming may read the captures again, and leaves a core free
                described = pool.submit(list, self._incidents(groups, votes, profiles, first_flows))
                applications = (
                    _name_applications(first_flows, name_applications) if name_applications else None
                )
                incidents = sorted(_with_applications(described.result(), applications), key=_urgency)
        cases = build_cases(incidents, self._conversations, self._kept.incident_of, self._hosts, self._homes)
        case_of = {incident: case.id for case in cases for incident in case.incidents}
        return Findings(
            incidents=[replace(incident, case=case_of[incident.id]) for incident in incidents],
            cases=cases,
            leads=self._leads.finish(self._told(cases), self._conversations, self._hosts, self._homes),
            flows_by_input=self._flows,
            alerts_by_input=self._alerts,
            allowed=list(zip(self._allow.rules, self._hits.tolist(), strict=True)),
            histogram=self._histogram,
            kept=self._kept,
            first_flows=first_flows,
            applications=applications,
        )

    def _explainer(self, inputs: ModelInputs) -> Explainer:
        if id(inputs.model) not in self._explainers:
            self._explainers[id(inputs.model)] = Explainer(inputs)
        return self._explainers[id(inputs.model)]

    def _add_groups(self, groups: HourlyGroups) -> None:
        self._groups.append(groups)
        self._group_count += len(groups.votes)

    def _apply_indicators(self, flows: pa.Table) -> pa.Table:
        if self._indicators is None:
            return flows
        listed = pc.and_(self._indicators.match(flows).is_valid(), pc.equal(flows["verdict"], BENIGN))
        verdicts = pc.if_else(listed, INDICATOR, flows["verdict"])
        return flows.set_column(flows.column_names.index("verdict"), "verdict", verdicts)

    def _listed_entries(self, first_flows: FirstFlows) -> dict[int, dict[str, None]]:
        """By incident: the indicators that its first flows match."""
        entries: dict[int, dict[str, None]] = defaultdict(dict)
        if self._indicators is not None:
            found = {"incident": first_flows.incident, "entry": self._indicators.match(first_flows.flows)}
            distinct = pa.table(found).drop_null().group_by(list(found), use_threads=False).aggregate([])
            for one in distinct.to_pylist():
                entries[one["incident"]][one["entry"]] = None
        return entries

    def _lead_scores(self, flows: pa.Table, flagged: np.ndarray, inputs: ModelInputs | None) -> np.ndarray:
        """Whether each flow could be a lead. What the user has allowed is none."""
        least = lead_threshold(inputs.model.calibration if inputs else Calibration())
        eligible = ~flagged & (flows["score"].to_numpy() >= least) & np.asarray(flows["allowed_by"].is_null())
        if self._allow.rules and eligible.any():
            eligible[eligible] = self._allow.match(flows.filter(eligible)) < 0
        return eligible

    def _told(self, cases: list[Case]) -> Iterator[pa.Table]:
        yield from (flows for _, flows in self._kept.flagged())
        if unflagged := [one for case in cases for one in case.unflagged]:
            ends = {"src_ip": [one.src_ip for one in unflagged], "dst_ip": [one.dst_ip for one in unflagged]}
            yield flow_table({end: addresses.from_text(pa.array(ips)) for end, ips in ends.items()})

    def _apply_allow_list(self, flows: pa.Table, is_new: np.ndarray) -> pa.Table:
        """Allowed flows become benign. They keep their score, and say which line allowed them."""
        lines = pa.nulls(len(flows), pa.int32())
        if self._allow.rules:
            rows = np.flatnonzero(pc.not_equal(flows["verdict"], BENIGN))
            rule = np.full(len(flows), -1)
            rule[rows] = self._allow.match(flows.take(rows))
            self._hits += np.bincount(rule[(rule >= 0) & is_new], minlength=len(self._hits))
            lines = pa.array(np.array([one.line for one in self._allow.rules], np.int32)[rule], mask=rule < 0)
            verdicts = pc.if_else(rule >= 0, BENIGN, flows["verdict"])
            flows = flows.set_column(flows.column_names.index("verdict"), "verdict", verdicts)
        return flows.append_column("allowed_by", lines)

    def _count(self, flows: pa.Table, is_new: np.ndarray, is_alert: np.ndarray, timeline: int) -> None:
        source = numbers(flows, "input", 0)
        for counter, counts in (
            (self._flows, np.bincount(source[is_new])),
            (self._alerts, np.bincount(source[is_alert])),
        ):
            present = np.flatnonzero(counts).tolist()
            counter.update({at: int(counts[at]) for at in present})
        self._inputs[timeline].update(np.flatnonzero(np.bincount(source)).tolist())

    def _incidents(
        self,
        groups: HourlyGroups,
        votes: np.ndarray,
        profiles: list[Profile],
        first_flows: FirstFlows,
    ) -> Iterator[Incident]:
        influences: dict[int, list[Influence]] = {}
        for explainer in self._explainers.values():
            influences.update(explainer.explain(self._kept.incident_of, votes.sum(axis=1)))
        timelines = np.empty(len(votes), np.int64)
        timelines[self._kept.incident_of] = groups.timeline
        inputs = {timeline: np.array(sorted(own)) for timeline, own in self._inputs.items()}
        own_inputs = [inputs[timeline] for timeline in timelines.tolist()]
        selections = select_packets(profiles, own_inputs, first_flows, self._kept.captured())
        samples, listed = sampled(first_flows.flows), self._listed_entries(first_flows)
        ids = _ids(profiles, first_flows)
        verdicts = [groups.verdicts[winner] for winner in linking.winning_verdicts(votes, groups.verdicts)]
        turned = list(map(turned_if_reflected, verdicts, profiles))
        hosts = self._hosts.hosts(turned, first_flows, timelines.tolist(), self._homes)
        for at, (verdict, profile) in enumerate(zip(verdicts, turned, strict=True)):
            rows = first_flows.rows(at)
            sample = {name: values[rows] for name, values in samples.items()}
            own = Counter(dict(zip(groups.verdicts, votes[at].tolist(), strict=True)))
            reasons = [listed_reason(list(listed[at]))] if at in listed or own[INDICATOR] else []
            if verdict != INDICATOR:
                reasons += explain(IncidentStats(profiles[at], sample), influences.get(at, []))
            yield Incident(
                id=ids[at],
                verdict=verdict,
                severity=severity_of(verdict, profile),
                score=round(profile.score, 4),
                start=to_datetime(profile.start),
                end=to_datetime(profile.end),
                flows=profile.flows,
                summary=summarise(verdict, profile),
                explanation=reasons,
                selection=selections[at][0],
                filter_exact=selections[at][1],
                verdicts={name: flows for name, flows in own.most_common() if flows},
                direction=direction_of(profile, self._homes[int(timelines[at])]),
                applications=list(profile.applications.top),
                hosts=hosts[at],
                profile=profile,
                number=at,
                timeline=int(timelines[at]),
            )


def count_incidents(scored: pa.Table) -> int:
    """How many incidents a scored table holds, without describing them."""
    alerts = scored.filter(pc.not_equal(scored["verdict"].cast(pa.string()), BENIGN))
    if not len(alerts):
        return 0
    _, groups = group_by_hour(_kept_columns(alerts), 0)
    _, votes = linking.link(concatenate_groups([groups]))  # a tie goes by the sorted order of verdicts
    return len(votes)


def _kept_columns(scored: pa.Table) -> pa.Table:
    return scored.select(_SCORED.names).cast(_SCORED)


def _of_class(flows: pa.Table, name: str) -> np.ndarray:
    verdicts = [one for one in flows["verdict"].unique().to_pylist() if attack_class(one).name == name]
    return np.asarray(pc.is_in(flows["verdict"], pa.array(verdicts, pa.string())))


def _ids(profiles: list[Profile], first_flows: FirstFlows) -> list[str]:
    """An incident is named after its first flow, so a longer recording of it gives the same id."""
    seen: Counter[int] = Counter()
    ids = []
    for profile, first_row in zip(profiles, flow_keys(first_flows.leading(1)[1]).tolist(), strict=True):
        key = (first_row if profile.start is None else profile.first_key) >> 16
        seen[key] += 1
        ids.append(f"inc-{key:012x}" + (f"-{seen[key]}" if seen[key] > 1 else ""))
    return ids


def _name_applications(first_flows: FirstFlows, name: NameApplications) -> pa.Table | None:
    """Name the applications of each incident's captured flows that exchanged the most packets."""
    flows, incident = first_flows.flows, first_flows.incident
    packets = np.minimum(numbers(flows, "src_packets", 0), numbers(flows, "dst_packets", 0))
    unnamed = np.asarray(pc.and_(flows["application"].is_null(), flows["row"].is_null()))
    rows = np.lexsort((-packets, incident))
    rows = rows[(unnamed & carried_data(flows))[rows]]
    rows = rows[ranks(incident[rows]) < NAMED_FLOWS]
    if not len(rows):
        return None
    chosen = flows.take(rows)
    named = pa.table({"key": flow_keys(chosen), "application": name(chosen), "incident": incident[rows]})
    return named.cast(named.schema.set(1, SCHEMA.field("application"))).drop_null().combine_chunks()


def _with_applications(incidents: list[Incident], applications: pa.Table | None) -> Iterator[Incident]:
    named_late = defaultdict(list)
    for named in applications.to_pylist() if applications is not None else ():
        named_late[named["incident"]].append(named["application"])
    for one in incidents:
        yield replace(one, applications=list(dict.fromkeys([*one.applications, *named_late[one.number]])))


def _urgency(incident: Incident) -> tuple[int, int, int]:
    return -SEVERITIES.index(incident.severity), -incident.flows, incident.number
