"""The figures of a cross-validation, from the table of the trials' flows with their verdicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.metrics import f1_score

from flowguard.classes import LABELS, SUSPICIOUS
from flowguard.evaluation import recall
from flowguard.evaluation.folds import RecordedFlows
from flowguard.evaluation.trials import EXCERPTS, PLAIN
from flowguard.incidents.collector import count_incidents
from flowguard.model.calibration import Calibration
from flowguard.model.verdicts import judge
from flowguard.simulation.rows import BENIGN, take, to_table

VERDICTS = (*LABELS, SUSPICIOUS)


def verdicts(
    logits: np.ndarray, calibration: Calibration, sensitivity: str = "normal"
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in VERDICTS, and scores."""
    found, scores = judge(logits, LABELS[: logits.shape[1]], calibration, sensitivity)
    return pc.index_in(found, pa.array(VERDICTS)).to_numpy().astype(int), scores


def figures(flows: pd.DataFrame, corpus: Sequence[RecordedFlows]) -> dict[str, Any]:
    """Every value is a number, so that runs with different seeds can be averaged."""
    trials = dict(list(flows.groupby("trial", observed=True)))
    plain, excerpts = trials.pop(PLAIN), trials.pop(EXCERPTS, flows[:0])
    recordings, ordinary = recall.by_recording(plain), plain[plain["ordinary"]]
    caught = plain[plain["flagged"] & (plain["label"] != BENIGN)]
    caught_by_class = {"all": caught} | {LABELS[label]: group for label, group in caught.groupby("label")}
    return {
        "recordings": recall.flagged_shares(recordings),
        "recordings_interval": recall.intervals(recordings),
        "recordings_by_trial": {
            name: recall.flagged_shares(recall.by_recording(own)) for name, own in trials.items()
        },
        "excerpts_flagged": _share_flagged(excerpts, ["recording"]),
        "bystanders_flagged": _share_flagged(plain[plain["bystander"] >= 0], ["recording", "bystander"]),
        "incidents_per_100k": 1e5 * _incidents(ordinary, corpus) / len(ordinary),
        # The rest count flows.
        "recall": recall.headline(plain),
        "working": recall.flagged_shares(plain),
        "trials": {name: recall.flagged_shares(own) for name, own in trials.items()},
        "formats": {name: recall.flagged_shares(own) for name, own in plain.groupby("format", observed=True)},
        "right_class": {
            name: float(np.average(group["verdict"] == group["label"], weights=group["weight"]))
            for name, group in caught_by_class.items()
            if len(group)
        },
        "macro_f1": _macro_f1(plain),
    }


def beside_suricata(flows: pd.DataFrame, corpus: Sequence[RecordedFlows]) -> dict[str, dict[str, float]]:
    """Both tools' shares of the recordings for which labels.csv has Suricata's answer, if there are any."""
    answers = np.array([one.recording.suricata for one in corpus])
    plain = flows[(flows["trial"] == PLAIN) & (answers[flows["recording"]] != "")]
    if not len(plain):
        return {}
    recordings = recall.by_recording(plain)
    theirs = recordings.assign(flagged=answers[recordings["recording"]] == "threat")
    return {"flowguard": recall.flagged_shares(recordings), "suricata": recall.flagged_shares(theirs)}


def wrong_recordings(flows: pd.DataFrame, corpus: Sequence[RecordedFlows]) -> dict[str, list[str]]:
    recordings = recall.by_recording(flows[flows["trial"] == PLAIN])
    ordinary, flagged = recordings["label"] == BENIGN, recordings["flagged"]
    return {
        name: ["/".join(corpus[at].recording.path.parts[-2:]) for at in recordings["recording"][wrong]]
        for name, wrong in (("false_alarms", ordinary & flagged), ("misses", ~ordinary & ~flagged))
    }


def averaged(runs: Sequence[Any]) -> Any:
    present = [run for run in runs if run is not None]
    if not present or not isinstance(present[0], dict):
        return round(float(np.mean(present)), 5) if present else None
    return {
        key: averaged([run.get(key) for run in present])
        for key in {key: None for run in present for key in run}
    }


def _share_flagged(flows: pd.DataFrame, by: list[str]) -> float | None:
    return float(flows.groupby(by)["flagged"].any().mean()) if len(flows) else None


def _macro_f1(flows: pd.DataFrame) -> float:
    """By weight. `suspicious` is wrong for every class, and is not a class itself."""
    labels, found = flows["label"], flows["verdict"]
    classes = np.setdiff1d(np.union1d(labels, found), VERDICTS.index(SUSPICIOUS))
    return float(f1_score(labels, found, labels=classes, average="macro", sample_weight=flows["weight"]))


def _incidents(ordinary: pd.DataFrame, corpus: Sequence[RecordedFlows]) -> int:
    total = 0
    for at, alerts in ordinary[ordinary["flagged"]].groupby("recording"):
        scored = to_table(take(corpus[at].rows, alerts["row"].to_numpy()))
        scored = scored.append_column("verdict", pa.array(VERDICTS).take(alerts["verdict"].to_numpy()))
        total += count_incidents(scored.append_column("score", pa.array(alerts["score"].to_numpy())))
    return total
