"""How some flows stand against the threshold and the user's lists, and that in plain words."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import isnan

import numpy as np
import pyarrow as pa

from flowguard.classes import BENIGN, INDICATOR
from flowguard.incidents.allow import Rule
from flowguard.incidents.dossier.followed import Grouped
from flowguard.incidents.times import flow_times
from flowguard.incidents.wording import counted
from flowguard.model.calibration import SENSITIVITIES

SHOWN_RULES = 3
FLAGGED, ALLOWED, NOT_FLAGGED = "flagged", "allowed", "not flagged"
_KINDS = ("verdict", "allowed_by", "covered_by", "threshold", "passes", "is_opaque")


@dataclass
class Standing:
    """Its counters count flows."""

    flows: int = 0
    start: int | None = None  # microseconds
    end: int | None = None
    score: float = -1  # the highest
    threshold: float | None = None  # that flow's; None if its model has none
    verdicts: Counter[str] = field(default_factory=Counter)  # of the flagged flows
    incidents: Counter[int] = field(default_factory=Counter)  # by number
    allowed: Counter[int] = field(default_factory=Counter)  # by the line that silenced them
    covered: Counter[int] = field(default_factory=Counter)  # by the line that would, if they scored higher
    passes: Counter[str] = field(default_factory=Counter)  # by sensitivity; of the flows that no line covers
    opaque: int = 0  # they carried data, of which the input shows nothing

    @property
    def flagged(self) -> int:
        return self.verdicts.total()

    @property
    def status(self) -> str:
        return FLAGGED if self.verdicts else ALLOWED if self.allowed else NOT_FLAGGED

    def add(self, kind: dict) -> None:
        """Take in flows that agree in all of _KINDS."""
        flows = kind["count_all"]
        self.flows += flows
        self.opaque += flows * kind["is_opaque"]
        if kind["score_max"] > self.score:
            self.score = kind["score_max"]
            self.threshold = None if isnan(kind["threshold"]) else kind["threshold"]
        if kind["start_min"] is not None:
            self.start = min(kind["start_min"], kind["start_min"] if self.start is None else self.start)
            self.end = max(kind["end_max"], kind["end_max"] if self.end is None else self.end)
        if kind["verdict"] != BENIGN:
            self.verdicts[kind["verdict"]] += flows
            self.incidents[kind["incident"]] += flows
        elif kind["covered_by"]:
            (self.allowed if kind["allowed_by"] else self.covered)[kind["covered_by"]] += flows
            return
        self.passes.update(dict.fromkeys(SENSITIVITIES[kind["passes"] :], flows))


def standings(batches: Iterable[Grouped], groups: int, incident_of: np.ndarray) -> list[Standing]:
    """Each group's. `incident_of` is by hourly group."""
    found, numbers = [Standing() for _ in range(groups)], np.append(incident_of, -1)
    for group, flows in batches:
        untimed = np.asarray(flows["start"].is_null())
        start, end = (pa.array(times, mask=untimed) for times in flow_times(flows))
        keys = {"group": group, "incident": numbers[flows["hourly"].to_numpy()]}
        keys |= {name: flows[name] for name in _KINDS}
        table = pa.table(keys | {"score": flows["score"], "start": start, "end": end})
        wanted = [([], "count_all"), ("score", "max"), ("start", "min"), ("end", "max")]
        for kind in table.group_by(list(keys), use_threads=False).aggregate(wanted).to_pylist():
            found[kind["group"]].add(kind)
    return found


def why(standing: Standing, sensitivity: str, rules: dict[int, Rule]) -> list[str]:
    """Sentences that say what decided. `rules` are by line."""
    return [
        *_by_score(standing, sensitivity),
        *_by_lists(standing, rules),
        *_otherwise(standing, sensitivity),
    ]


def _by_score(standing: Standing, sensitivity: str) -> Iterator[str]:
    by_model = standing.flagged - standing.verdicts[INDICATOR]
    subject = "The score" if standing.flows == 1 else "The highest score"
    if standing.threshold is None:
        yield f"{subject} is {standing.score:.2f}. This model has no threshold: its likeliest class decides."
    else:
        score, threshold = _told_apart(standing.score, standing.threshold)
        side = "above" if standing.score > standing.threshold else "below"
        yield f"{subject} is {score}, {side} the threshold of {threshold} at {sensitivity} sensitivity."
    if by_model and standing.flows > 1:
        yield f"The model flagged {share_of(by_model, standing)}."


def _by_lists(standing: Standing, rules: dict[int, Rule]) -> Iterator[str]:
    if listed := standing.verdicts[INDICATOR]:
        yield f"The indicator list flagged {share_of(listed, standing)}, which the model had passed."
    for lines, verb, ending in (
        (standing.allowed, "silenced", "would have been flagged"),
        (standing.covered, "covers", "cannot be flagged at any score"),
    ):
        for line, flows in lines.most_common(SHOWN_RULES):
            rule = f"Line {line} of the allow-list ({rules[line].text})"
            yield f"{rule} {verb} {share_of(flows, standing)}, which {ending}."
        if rest := sum(flows for _, flows in lines.most_common()[SHOWN_RULES:]):
            yield f"The allow-list also {verb} {counted(rest, 'flow')} by other lines."


def _otherwise(standing: Standing, sensitivity: str) -> Iterator[str]:
    """The nearest sensitivity that would change the answer."""
    if standing.threshold is None or standing.verdicts[INDICATOR] or not _uncovered(standing):
        return
    place = SENSITIVITIES.index(sensitivity)
    if standing.flagged:
        if lower := [name for name in SENSITIVITIES[:place] if not standing.passes[name]]:
            yield f"With --sensitivity {lower[-1]}, nothing here would be flagged."
    elif higher := [name for name in SENSITIVITIES[place + 1 :] if standing.passes[name]]:
        flows = share_of(standing.passes[higher[0]], standing)
        yield f"With --sensitivity {higher[0]}, the model would flag {flows}."
    elif SENSITIVITIES[place + 1 :] and not standing.allowed and not standing.covered:
        yield f"Nothing here would be flagged even with --sensitivity {SENSITIVITIES[-1]}."


def _uncovered(standing: Standing) -> int:
    return standing.flows - standing.allowed.total() - standing.covered.total()


def share_of(flows: int, standing: Standing) -> str:
    if standing.flows == 1:
        return "the flow"
    if flows == standing.flows:
        return "both flows" if flows == 2 else f"all {flows:,} flows"
    return f"{flows:,} of the {standing.flows:,} flows"


def _told_apart(score: float, threshold: float) -> tuple[str, str]:
    """With two decimals, or as many more as it takes to see which is greater."""
    digits = next((one for one in range(2, 7) if round(score, one) != round(threshold, one)), 2)
    return f"{score:.{digits}f}", f"{threshold:.{digits}f}"
