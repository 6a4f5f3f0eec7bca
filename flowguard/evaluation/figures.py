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
from flowguard.evaluation.trials import PLAIN
from flowguard.incidents.collector import count_incidents
from flowguard.model.calibration import Calibration
from flowguard.model.verdicts import judge
from flowguard.simulation.rows import BENIGN, DOS, TUNNEL, take, to_table

VERDICTS = (*LABELS, SUSPICIOUS)
FEW_FLOWS = 5
WORST = 12  # recordings listed by their false alarms, and by their misses


def verdicts(
    logits: np.ndarray, calibration: Calibration, sensitivity: str = "normal"
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in VERDICTS, and scores."""
    found, scores = judge(logits, LABELS[: logits.shape[1]], calibration, sensitivity)
    return pc.index_in(found, pa.array(VERDICTS)).to_numpy().astype(int), scores


def figures(flows: pd.DataFrame, corpus: Sequence[RecordedFlows]) -> dict[str, Any]:
    """Every value is a number, so that runs with different seeds can be averaged."""
    flows = flows.assign(flagged=flows["verdict"] != BENIGN)
    plain = flows[flows["trial"] == PLAIN]
    attacks, ordinary = plain[plain["label"] != BENIGN], plain[plain["label"] == BENIGN]
    caught = attacks[attacks["flagged"]]
    caught_by_class = {"all": caught} | {LABELS[label]: group for label, group in caught.groupby("label")}
    recordings = attacks.groupby("recording").agg(
        alert=("flagged", "any"), flows=("label", "size"), label=("label", "first")
    )
    few = recordings[(recordings["flows"] <= FEW_FLOWS) & recordings["label"].isin((DOS, TUNNEL))]
    quiet = ~ordinary.groupby("publisher", observed=True)["flagged"].any()
    low, high = recall.interval(plain)
    return {
        "recall": recall.headline(plain),
        "interval": {"low": low, "high": high},
        "working": flagged_shares(plain),
        "right_class": {
            name: float(np.average(group["verdict"] == group["label"], weights=group["weight"]))
            for name, group in caught_by_class.items()
            if len(group)
        },
        "macro_f1": _macro_f1(plain),
        "recordings_alerted": float(recordings["alert"].mean()),
        "few_flow_recordings_alerted": float(few["alert"].mean()) if len(few) else None,
        "quiet_publishers": float(quiet.mean()),
        "incidents_per_100k": 1e5 * _incidents(ordinary, corpus) / len(ordinary),
        "trials": _shares_by(flows[flows["trial"] != PLAIN], "trial"),
        "formats": _shares_by(plain, "format"),
    }


def worst(flows: pd.DataFrame, corpus: Sequence[RecordedFlows]) -> dict[str, dict[str, float]]:
    """The recordings that hold the most weight of false alarms, and of misses."""
    plain = flows[flows["trial"] == PLAIN]
    ordinary, flagged = plain["label"] == BENIGN, plain["verdict"] != BENIGN
    return {
        name: {
            "/".join(corpus[at].recording.path.parts[-2:]): round(weight, 2)
            for at, weight in plain[wrong].groupby("recording")["weight"].sum().nlargest(WORST).items()
        }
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


def flagged_shares(flows: pd.DataFrame) -> dict[str, float]:
    return recall.flagged_shares(flows["label"], flows["weight"], flows["verdict"] != BENIGN)


def _shares_by(flows: pd.DataFrame, column: str) -> dict[str, Any]:
    return {str(name): flagged_shares(group) for name, group in flows.groupby(column, observed=True)}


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
