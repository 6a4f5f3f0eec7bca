"""How many incidents each recording of one attack gives.

    python -m benchmarks.incidents TRAFFIC [--model NAME] [--verbose]

TRAFFIC is a folder with a labels.csv. A recording counts as detected if one of its labelled attack flows is
flagged. All its incidents are counted, those in its background traffic too. The exit status is 1 if fewer
than 90% of the detected recordings give at most three.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.classes import BENIGN, LABELS
from flowguard.evaluation.recordings import Recording, read_labels
from flowguard.features.behaviour import describe
from flowguard.incidents.attribution import ModelInputs
from flowguard.incidents.collector import Collector
from flowguard.incidents.incidents import Incident
from flowguard.model.catalog import open_model
from flowguard.model.folder import Model
from flowguard.model.verdicts import judge
from flowguard.training.loop import predict

FEW, TARGET = 3, 0.9


def incidents_if_detected(recording: Recording, model: Model) -> list[Incident]:
    flows, labels = recording.read()
    features, windows = describe(flows, PRIVATE_NETWORKS, length=model.network.config.window)
    logits = predict(model.network, model.preprocessing.transform(features), windows, "auto")
    verdicts, scores = judge(np.asarray(logits), model.classes, model.calibration)
    if not np.any(np.asarray(pc.not_equal(verdicts, BENIGN)) & (labels == LABELS.index(recording.kind))):
        return []
    collector = Collector()
    scored = flows.append_column("verdict", verdicts).append_column("score", [scores])
    collector.add(scored, ModelInputs(model, features, windows))
    return collector.finish().incidents


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traffic", type=Path)
    parser.add_argument("--model", default="general")
    parser.add_argument("--verbose", action="store_true", help="show each recording's incidents and reasons")
    arguments = parser.parse_args()

    model = open_model(arguments.model)
    counts: dict[str, list[int]] = defaultdict(list)
    for recording in read_labels(arguments.traffic):
        if not recording.scored or recording.kind == BENIGN or recording.kind not in LABELS:
            continue
        incidents = incidents_if_detected(recording, model)
        counts[recording.kind].append(len(incidents))
        if arguments.verbose or len(incidents) > FEW:
            print(f"{recording.path.relative_to(arguments.traffic)} ({recording.kind}): {len(incidents)}")
        for incident in incidents if arguments.verbose else ():
            print(f"  {incident.summary}", *incident.reasons, sep="\n      ")

    print("\n| Class | Recordings | Detected | One incident | At most three |\n|---|---|---|---|---|")
    every = [count for found in counts.values() for count in found]
    for name, found in [*sorted(counts.items()), ("all", every)]:
        detected = [count for count in found if count]
        few = sum(count <= FEW for count in detected)
        print(f"| {name} | {len(found)} | {len(detected)} | {detected.count(1)} | {few} |")
    share = few / max(len(detected), 1)
    print(
        f"\n{share:.1%} of the detected recordings give at most {FEW} incidents; the target is {TARGET:.0%}."
    )
    return int(share < TARGET)


if __name__ == "__main__":
    sys.exit(main())
