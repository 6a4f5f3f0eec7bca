"""The parts of a conversation, each with what its openings showed and the evidence about its best flow."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.features.behaviour import CATALOGUE
from flowguard.incidents.attribution import Balance, Explainer, ModelInputs
from flowguard.incidents.dossier.evidence import evidence
from flowguard.incidents.dossier.followed import FollowedFlows, Grouped, got_through, urgency
from flowguard.incidents.dossier.standing import Standing, share_of, standings
from flowguard.incidents.keys import first_rows, flow_keys, group, ranks
from flowguard.incidents.phrases import IncidentStats, sampled
from flowguard.incidents.profiles import DETAILS, Profile, profile_incidents

PARTS = 30
FLOWS, VALUES = 50, 10  # listed, of a part: its flows, and each field's values
STATED = ("hostname", *(name for name in DETAILS if name not in ("src_name", "dst_name")))
ENCRYPTED = {"tls": "TLS", "quic": "QUIC", "ssh": "SSH"}  # by `app_protocol`


@dataclass(frozen=True)
class Part:
    """Flows that went one way and have one verdict; if nothing was found in them, also one service."""

    profile: Profile
    standing: Standing
    flows: pa.Table  # the one that scored highest, and then the earliest others
    evidence_for: list[str]
    evidence_against: list[str]
    listed_as: list[str]  # the indicators that its flows match
    stated: dict[str, list]  # by field, its commonest values
    signs: list[str]  # what any of its openings showed
    unseen: list[str]  # what the input cannot show of it


class PartLog:
    """The best flow of each slice's most urgent parts, with what the model saw of it."""

    def __init__(self) -> None:
        self._best: list[pa.Table] = []
        self._keys: list[np.ndarray] = []
        self._explainers: dict[int, Explainer] = {}  # by model
        self._signs: dict[int, set[str]] = defaultdict(set)  # by part

    @property
    def count(self) -> int:
        return len(np.unique(np.concatenate(self._keys)))

    def add(self, flows: pa.Table, rows: np.ndarray, inputs: ModelInputs) -> None:
        """Followed flows, and their rows in the slice."""
        best = _best_of_each(flows)
        self._keys.append(flows["part"].to_numpy()[best])
        explainer = self._explainers.setdefault(id(inputs.model), Explainer(inputs))
        best = best[:PARTS]
        explainer.add(inputs, rows[best], np.arange(len(best)), sum(map(len, self._best)))
        self._best.append(flows.take(best))
        if inputs.model.inputs == "behaviour":
            talked = got_through(flows)
            self._add_signs(flows["part"].to_numpy()[talked], inputs.windows[rows[talked], -1], inputs)

    def _add_signs(self, parts: np.ndarray, rows: np.ndarray, inputs: ModelInputs) -> None:
        for column, name in enumerate(inputs.features.names):
            if name in CATALOGUE and CATALOGUE[name].is_finding:
                shown = inputs.features.values[rows, column] == CATALOGUE[name].scale.encode(np.ones(1))
                for part in np.unique(parts[shown]).tolist():
                    self._signs[part].add(name)

    def finish(self, followed: FollowedFlows, incident_of: np.ndarray) -> list[Part]:
        """Flagged ones first, then allowed ones, and each kind by its highest score."""
        candidates = pa.concat_tables(self._best)
        rows = _best_of_each(candidates)[:PARTS]
        best, part_of = candidates.take(rows), np.full(len(candidates), -1)
        part_of[rows] = np.arange(len(rows))
        balances: dict[int, Balance] = {}
        for explainer in self._explainers.values():
            balances.update(explainer.weigh(part_of, np.ones(len(rows), np.int64)))
        one_pass = followed.grouped("part", best["part"].to_numpy())
        profiles, first = profile_incidents(one_pass(), len(rows))
        own_standings, stated = standings(one_pass(), len(rows), incident_of), _stated(one_pass(), len(rows))
        parts = []
        for at, (profile, standing) in enumerate(zip(profiles, own_standings, strict=True)):
            own_best, own_first = best[at : at + 1], first.flows[first.rows(at)]
            others = own_first.filter(flow_keys(own_first) != flow_keys(own_best))[: FLOWS - 1]
            supporting, opposing = evidence(IncidentStats(profile, sampled(own_first)), balances[at])
            protocols = stated[at].get("app_protocol", [])
            part = Part(
                profile=profile,
                standing=standing,
                flows=pa.concat_tables([own_best, others]),
                evidence_for=supporting,
                evidence_against=opposing,
                listed_as=stated[at].pop("listed_as", []),
                stated=stated[at],
                signs=_in_words(self._signs[own_best["part"][0].as_py()], protocols),
                unseen=list(_unseen(profile, standing, protocols)),
            )
            parts.append(part)
        return parts


def _best_of_each(flows: pa.Table) -> np.ndarray:
    """The row of each part's most urgent flow, most urgent first."""
    rows = np.argsort(-urgency(flows), kind="stable")
    return rows[first_rows(group(flows["part"].to_numpy()[rows]))]


def _stated(batches: Iterable[Grouped], parts: int) -> list[dict[str, list]]:
    """For each part, the commonest values of each field that has any."""
    counts = [{name: Counter[object]() for name in (*STATED, "listed_as")} for _ in range(parts)]
    for part, flows in batches:
        for name in counts[0]:
            pairs = pa.table({"part": part, "value": flows[name]}).drop_null()
            pairs = pairs.group_by(["part", "value"], use_threads=False).aggregate([([], "count_all")])
            places = ranks(pairs["part"].to_numpy(), pairs["count_all"].to_numpy())
            for one in pairs.filter(places < VALUES).to_pylist():  # a tunnel has a name for each flow
                counts[one["part"]][name][one["value"]] += one["count_all"]
    return [
        {name: [value for value, _ in values.most_common(VALUES)] for name, values in own.items() if values}
        for own in counts
    ]


def _in_words(signs: set[str], protocols: list[str]) -> list[str]:
    if protocols == ["dns"]:  # nobody looks up a resolver
        signs = signs - {"unnamed"}
    # Most programs leave some header out, so those signs come last.
    ordered = sorted(signs, key=lambda name: (name.startswith("http_no_"), name))
    return [CATALOGUE[name].phrase for name in ordered if CATALOGUE[name].phrase]


def _unseen(profile: Profile, standing: Standing, protocols: list[str]) -> Iterator[str]:
    if 2 * standing.opaque > standing.flows:
        source = "capture" if profile.captured else "export"
        flows = share_of(standing.opaque, standing)
        yield f"The {source} does not show what was in {flows}, which leaves only sizes, times and ports."
    if encrypted := [ENCRYPTED[name] for name in protocols if name in ENCRYPTED]:
        yield f"{encrypted[0]} hides what was said after the handshake."
    if profile.unanswered == profile.flows:
        yield "The input holds no reply."
