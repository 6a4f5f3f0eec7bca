"""What `flowguard tune` does on a network that the model has never seen.

    python -m benchmarks.tuning RECORDINGS --cache DIR

Takes the five ordinary recordings with the most false alarms in their second half, each under the network
of its own fold. Tunes that network on the first half, and counts the second half's false alarms and the
fold's attack recall before and after. `--cache` is that of `flowguard train --dataset traffic`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.cli.progress import Display
from flowguard.features.behaviour import describe, from_codes
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model
from flowguard.simulation.rows import BENIGN, take, to_table
from flowguard.training.traffic import figures, protocol, thresholds
from flowguard.training.traffic.corpus import read_corpus
from flowguard.training.traffic.fitting import Budget
from flowguard.training.traffic.study import Study
from flowguard.training.traffic.trials import PLAIN
from flowguard.training.traffic.tune import LEAST_FLOWS, Lesson, tune

CPU = torch.device("cpu")
NOISIEST = 5


class Silent(Display):
    def notice(self, message: str) -> None:
        """Every one of these recordings would draw the warning that it looks like an attack."""


def false_alarms(model: Model, rows: np.ndarray) -> int:
    features, windows = describe(to_table(rows), PRIVATE_NETWORKS)
    verdicts, _ = figures.verdicts(Scorer(model).logits(features, windows), model.calibration)
    return int(np.count_nonzero(verdicts != BENIGN))


def recall(model: Model, study: Study, fold: int) -> float:
    plain = study.flows[(study.flows["trial"] == PLAIN) & (study.flows["fold"] == fold)]
    examples = study.workshop.examples(f"plain-{fold}")
    logits = Scorer(model).logits(from_codes(examples.codes), examples.windows, torch.get_num_threads())
    return protocol.flagged_shares(plain, figures.verdicts(logits, model.calibration)[0] != BENIGN)["mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.recordings, Silent(None))
    study = Study(corpus, arguments.cache, [0], Budget(), CPU, Silent(None))
    (logits,) = study.logits()
    models = {}
    for fold in study.workshop.folds:
        others = ((study.flows["trial"] == PLAIN) & (study.flows["fold"] != fold)).to_numpy()
        calibration = thresholds.calibrate(study.flows[others], logits[others])
        models[fold] = replace(study.workshop.fit(0, fold), calibration=calibration)

    candidates = []
    for labelled in corpus:
        rows = take(labelled.rows, labelled.rows["label"] == BENIGN)
        if labelled.recording.scored and len(rows) >= 2 * LEAST_FLOWS:
            first, second = np.array_split(rows, 2)
            candidates.append((false_alarms(models[labelled.fold], second), labelled, first, second))
    results = []
    for before, labelled, first, second in sorted(candidates, key=lambda entry: -entry[0])[:NOISIEST]:
        model = models[labelled.fold]
        tuned, _ = tune(model, Lesson(to_table(first), PRIVATE_NETWORKS), None, 0, CPU, Silent(None))
        results.append(
            {
                "recording": labelled.name,
                "false alarms before": before,
                "after": false_alarms(tuned, second),
                "recall before": recall(model, study, labelled.fold),
                "recall after": recall(tuned, study, labelled.fold),
            }
        )
    table = pd.DataFrame(results)
    print(table.round(3).to_string(index=False))
    print(
        f"false alarms cut by {1 - table['after'].sum() / max(table['false alarms before'].sum(), 1):.0%}; "
        f"mean recall changed by {(table['recall after'] - table['recall before']).mean():+.3f}"
    )


if __name__ == "__main__":
    main()
