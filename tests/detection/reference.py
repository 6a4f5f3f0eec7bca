"""`python -m tests.detection.reference` stores the shipped model's verdicts. Run it after retraining."""

import json
from pathlib import Path

from flowguard import scan

FLOWS = Path(__file__).with_name("reference.parquet")  # a version 1 flow table: never write it again
VERDICTS = Path(__file__).with_name("reference.json")
EVERY = 40


def judged():
    flows = scan(FLOWS, all=True, device="cpu").flows.sort_values("row")[::EVERY]
    return [
        (verdict, round(score, 3)) for verdict, score in zip(flows["verdict"], flows["score"], strict=True)
    ]


if __name__ == "__main__":
    VERDICTS.write_text(json.dumps(judged()) + "\n")
