"""Train models/unsw and models/nf.

python -m benchmarks.shipped_models --data DIR
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from flowguard.classes import broad_class
from flowguard.cli.progress import Display
from flowguard.readers.inputs import ReadOptions
from flowguard.training import run
from flowguard.training.datasets import DATASETS, data_path, load_dataset
from flowguard.training.labelled import ReadRequest
from flowguard.training.recipe import RECIPES, Recipe, override

MODELS = Path(__file__).parents[1] / "models"
NF_SETS = ("NF-UNSW-NB15", "NF-CSE-CIC-IDS2018", "NF-ToN-IoT", "NF-BoT-IoT")
# Durations, TTLs, TCP windows, ICMP types, byte rates and source ports are artefacts of each laboratory.
NF_FIELDS = ["L4_DST_PORT", "PROTOCOL", "IN_BYTES", "IN_PKTS", "OUT_BYTES", "OUT_PKTS", "TCP_FLAGS"]
NF_V2_FIELDS = [
    *(
        "CLIENT_TCP_FLAGS",
        "SERVER_TCP_FLAGS",
        "LONGEST_FLOW_PKT",
        "SHORTEST_FLOW_PKT",
        "NUM_PKTS_UP_TO_128_BYTES",
    ),
    *(f"NUM_PKTS_{sizes}_BYTES" for sizes in ("128_TO_256", "256_TO_512", "512_TO_1024", "1024_TO_1514")),
]
FLOOD_ROWS = 8000  # of each attack class of a set; NF-BoT-IoT's floods would be most of the pool


def train(name: str, data: Path, recipe: Recipe, summary: str, credits: list[str]) -> None:
    request, display = ReadRequest(recipe.data, ReadOptions(), ()), Display(None)
    flows, split = load_dataset("unsw" if name == "unsw" else "custom", data, request, display)
    run.train_on_split(run.Run(name, recipe, MODELS / name, display), flows, split, summary, credits)
    for plot in (MODELS / name).glob("*.png"):  # the folder goes into the wheel
        plot.unlink()


def pooled_netflow(data: Path) -> pd.DataFrame:
    """The four samples, shuffled together, with each label replaced by its broad class."""
    samples = []
    for name in NF_SETS:
        sample = pd.read_parquet(data / f"{name}-v2.sample.parquet").sample(frac=1, random_state=0)
        kept = (sample["Attack"] == "Benign") | (sample.groupby("Attack").cumcount() < FLOOD_ROWS)
        samples.append(sample[kept])
    pool = pd.concat(samples).sample(frac=1, random_state=0)
    labels = [broad_class(label) or label for label in pool["Attack"]]
    return pool[NF_FIELDS + NF_V2_FIELDS].astype(np.int64).assign(Attack=labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder of benchmark files")
    data, recipe = data_path(parser.parse_args().data), RECIPES["default"]
    train("unsw", data, recipe, "UNSW-NB15's own layout; research only.", [DATASETS["unsw"].credit])

    credits = [
        "The NetFlow v2 data sets: Sarhan, Layeghy and Portmann, University of Queensland, 2022",
        "Captures of UNSW-NB15, ToN-IoT and BoT-IoT: UNSW Canberra (Moustafa, Slay, Koroniotis and others)",
        "Captures of CSE-CIC-IDS2018: Sharafaldin, Lashkari and Ghorbani, CSE and CIC, 2018",
    ]
    with tempfile.TemporaryDirectory() as folder:
        pool = Path(folder) / "four-NF-v2-samples.parquet"
        pooled_netflow(data).to_parquet(pool, index=False)
        recipe = override(recipe, {"data": {"optional": NF_V2_FIELDS}})
        train(
            "nf",
            pool,
            recipe,
            "The NF-* benchmark layouts, without addresses or times; research only.",
            credits,
        )


if __name__ == "__main__":
    main()
