"""The figures of an evaluation, from the trials and a network's logits for them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from flowguard.classes import SUSPICIOUS
from flowguard.incidents.collector import count_incidents
from flowguard.model.calibration import Calibration
from flowguard.model.verdicts import attack_odds, judge
from flowguard.simulation.rows import BENIGN, CLASSES, DOS, TUNNEL, take, to_table
from flowguard.training.metrics import occurring, per_class
from flowguard.training.traffic import protocol, thresholds
from flowguard.training.traffic.corpus import Labelled
from flowguard.training.traffic.trials import PLAIN

VERDICTS = (*CLASSES, SUSPICIOUS)
FEW_FLOWS = 5
WORST = 12  # recordings listed by their false alarms, and by their misses


def out_of_fold(flows: pd.DataFrame, logits: np.ndarray) -> pd.DataFrame:
    """The flows with verdicts at the working threshold, which for each fold is set on the other folds."""
    flows = flows.assign(
        odds=attack_odds(logits, CLASSES, Calibration()), verdict=BENIGN, score=np.float32(0)
    )
    for fold in flows["fold"].unique():
        own = (flows["fold"] == fold).to_numpy()
        others = ~own & (flows["trial"] == PLAIN).to_numpy()
        calibration = thresholds.calibrate(flows[others], logits[others])
        flows.loc[own, "verdict"], flows.loc[own, "score"] = verdicts(logits[own], calibration)
    return flows


def verdicts(logits: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """Positions in VERDICTS, and scores."""
    found, scores = judge(logits, CLASSES, calibration)
    return np.array([VERDICTS.index(name) for name in found.dictionary.to_pylist()])[found.indices], scores


def figures(flows: pd.DataFrame, corpus: Sequence[Labelled]) -> dict[str, Any]:
    """Every value is a number, so that runs with different seeds can be averaged."""
    flows = flows.assign(flagged=flows["verdict"] != BENIGN)
    plain = flows[flows["trial"] == PLAIN]
    attacks, ordinary = plain[plain["label"] != BENIGN], plain[plain["label"] == BENIGN]
    caught = attacks[attacks["flagged"]]
    recordings = attacks.groupby("recording").agg(
        alert=("flagged", "any"), flows=("label", "size"), label=("label", "first")
    )
    few = recordings[(recordings["flows"] <= FEW_FLOWS) & recordings["label"].isin((DOS, TUNNEL))]
    quiet = ~ordinary.groupby("publisher", observed=True)["flagged"].any()
    low, high = protocol.interval(plain)
    return {
        "recall": protocol.headline(plain),
        "interval": {"low": low, "high": high},
        "working": _shares(plain),
        "right_class": {
            name: float(np.average(group["verdict"] == group["label"], weights=group["weight"]))
            for name, group in [
                ("all", caught),
                *((CLASSES[label], group) for label, group in caught.groupby("label")),
            ]
            if len(group)
        },
        "macro_f1": _macro_f1(plain),
        "recordings_alerted": float(recordings["alert"].mean()),
        "few_flow_recordings_alerted": float(few["alert"].mean()) if len(few) else None,
        "quiet_publishers": float(quiet.mean()),
        "incidents_per_100k": 1e5 * _incidents(ordinary, corpus) / len(ordinary),
        "trials": _by(flows[flows["trial"] != PLAIN], "trial", _shares),
        "formats": _by(plain, "format", _shares),
    }


def worst(flows: pd.DataFrame, corpus: Sequence[Labelled]) -> dict[str, dict[str, float]]:
    """The recordings that hold the most weight of false alarms, and of misses."""
    plain = flows[flows["trial"] == PLAIN]
    ordinary, flagged = plain["label"] == BENIGN, plain["verdict"] != BENIGN
    return {
        name: {
            corpus[at].name: round(weight, 2)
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


def _shares(flows: pd.DataFrame) -> dict[str, float]:
    return protocol.flagged_shares(flows, flows["flagged"])


def _by(flows: pd.DataFrame, column: str, measure: Callable[[pd.DataFrame], Any]) -> dict[str, Any]:
    return {str(name): measure(group) for name, group in flows.groupby(column, observed=True)}


def _macro_f1(flows: pd.DataFrame) -> float:
    """By weight. `suspicious` is wrong for every class, and is not a class itself."""
    size = len(VERDICTS)
    matrix = np.bincount(flows["label"] * size + flows["verdict"], flows["weight"], size * size).reshape(
        size, size
    )
    return float(per_class(matrix)["f1"][:-1][occurring(matrix)[:-1]].mean())


def _incidents(ordinary: pd.DataFrame, corpus: Sequence[Labelled]) -> int:
    total = 0
    for at, alerts in ordinary[ordinary["flagged"]].groupby("recording"):
        scored = to_table(take(corpus[at].rows, alerts["row"].to_numpy()))
        scored = scored.append_column("verdict", pa.array(VERDICTS).take(alerts["verdict"].to_numpy()))
        total += count_incidents(scored.append_column("score", pa.array(alerts["score"].to_numpy())))
    return total
