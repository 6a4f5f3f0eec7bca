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

from flowguard.evaluation import figures
from flowguard.evaluation.folds import read_corpus
from flowguard.evaluation.recall import flagged_shares
from flowguard.model.folder import Model
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.inputs import ReadOptions
from flowguard.simulation.rows import BENIGN, take, to_table
from flowguard.training.calibration import without_fold
from flowguard.training.cross_validation import CrossValidation
from flowguard.training.examples import Examples
from flowguard.training.loop import CPU
from flowguard.training.recipe import RECIPES, override
from flowguard.training.tuning import LEAST_FLOWS, tune

NOISIEST = 5
INFERRED = ()  # the home network, as `train` and `tune` take it by default


def verdicts(model: Model, examples: Examples) -> np.ndarray:
    return figures.verdicts(examples.logits(model, CPU), model.calibration)[0]


def false_alarms(model: Model, rows: np.ndarray) -> int:
    examples = Examples.of_flows(to_table(rows), rows["label"], INFERRED, model.network.config.window)
    return int(np.count_nonzero(verdicts(model, examples) != BENIGN))


def recall(model: Model, validation: CrossValidation, fold: int) -> float:
    flows = validation.flows[validation.plain & (validation.flows["fold"] == fold)]
    found = verdicts(model, validation.jobs[0].recorded("plain", fold))
    return flagged_shares(flows.assign(flagged=found != BENIGN))["mean"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    corpus = read_corpus(arguments.recordings, ReadOptions(), Watcher())
    recipe = override(RECIPES["general"], {"general": {"seeds": 1}})
    validation = CrossValidation(corpus, INFERRED, recipe, arguments.cache, CPU, Watcher())
    models = {}
    for fold in validation.folds:
        calibration = without_fold(validation.flows, validation.logits[0], fold)
        models[fold] = replace(validation.jobs[0].fit(fold), calibration=calibration)

    candidates = []
    for labelled in corpus:
        rows = take(labelled.rows, labelled.rows["label"] == BENIGN)
        if labelled.recording.scored and len(rows) >= 2 * LEAST_FLOWS:
            first, second = np.array_split(rows, 2)
            candidates.append((false_alarms(models[labelled.fold], second), labelled, first, second))
    results = []
    for before, labelled, first, second in sorted(candidates, key=lambda entry: -entry[0])[:NOISIEST]:
        model = models[labelled.fold]
        tuned, _ = tune(model, to_table(first), [], INFERRED, None, 0, CPU, Watcher())
        results.append(
            {
                "recording": labelled.recording.path.relative_to(arguments.recordings),
                "false alarms before": before,
                "after": false_alarms(tuned, second),
                "recall before": recall(model, validation, labelled.fold),
                "recall after": recall(tuned, validation, labelled.fold),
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
