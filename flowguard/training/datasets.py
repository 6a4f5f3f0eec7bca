"""Where each published data set's files are, and how its rows are split."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from flowguard.errors import InputError
from flowguard.evaluation.splits import Split, split_in_blocks, split_official
from flowguard.pipeline.watcher import Watcher
from flowguard.training.labelled import LabelledFlows, ReadRequest, read_labelled

DATA_VARIABLE = "FLOWGUARD_DATA"
DATA_FILE = re.compile(r"\.(csv|parquet)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
OFFICIAL_PAIR = r"unsw.nb15.(training|testing).set"
NETFLOW_PAGE = "https://staff.itee.uq.edu.au/marius/NIDS_datasets/"
SEARCH_DEPTH = 4  # folders; the publishers' archives nest this deep


@dataclass(frozen=True)
class Dataset:
    layout: str  # a key of features.fields.LAYOUTS
    # File names, best first. Files whose match is the same text are copies of each other.
    patterns: tuple[str, ...]
    files: str
    page: str
    credit: str


def _netflow(name: str, credit: str) -> Dataset:
    stem = name.lower().replace("-", ".")
    return Dataset(
        "nf",
        (f"^{stem}.v2", f"^{stem}.v3", f"^{stem}"),
        f"{name}-v2.csv (or v1 or v3, CSV or Parquet)",
        NETFLOW_PAGE,
        f"{name}: Sarhan, Layeghy and Portmann, University of Queensland, from captures by {credit}",
    )


DATASETS = {
    "unsw": Dataset(
        "unsw",
        (OFFICIAL_PAIR, r"unsw.nb15_[1-4]"),
        "UNSW_NB15_training-set.csv and UNSW_NB15_testing-set.csv, or UNSW-NB15_1.csv to UNSW-NB15_4.csv",
        "https://research.unsw.edu.au/projects/unsw-nb15-dataset",
        "UNSW-NB15: Moustafa and Slay, UNSW Canberra, 2015",
    ),
    "nf-unsw": _netflow("NF-UNSW-NB15", "Moustafa and Slay, UNSW Canberra"),
    "nf-cse": _netflow("NF-CSE-CIC-IDS2018", "Sharafaldin, Lashkari and Ghorbani, CSE and CIC"),
    "cic": Dataset(
        "cic",
        (r".*trafficforml", r"^cse.cic.ids[^.]*(\.[^.]+(?=\.))?", r".*pcap_iscx", r"^cic.?ids[^.]*"),
        "the CICFlowMeter files, such as Wednesday-14-02-2018_TrafficForML_CICFlowMeter.csv",
        "https://www.unb.ca/cic/datasets/ids-2018.html",
        "CIC-IDS: Sharafaldin, Lashkari and Ghorbani, CSE and CIC, 2018",
    ),
}


def data_path(given: Path | None) -> Path:
    return given or Path(os.environ.get(DATA_VARIABLE) or "data")


def local_or_downloaded_unsw(path: Path, watcher: Watcher) -> Path:
    """`path` if it has the data, and otherwise the user's cache."""
    try:
        find_files("unsw", path)
    except InputError as absent:
        from flowguard.training.download import fetch_unsw

        try:
            return fetch_unsw(watcher)
        except InputError as failure:
            raise InputError(f"{absent} (it could not be downloaded: {failure})") from failure
    return path


def load_dataset(
    name: str, path: Path, request: ReadRequest, watcher: Watcher
) -> tuple[LabelledFlows, Split]:
    dataset = DATASETS.get(name)
    if not dataset and not path.exists():
        raise InputError(f"there is no {path}: name your labelled flows with --data or {DATA_VARIABLE}")
    files = find_files(name, path) if dataset else [path]
    watcher.stage("Reading", sum(file.stat().st_size for file in files if file.is_file()) or None)
    flows = read_labelled(
        files, replace(request, layout=dataset.layout if dataset else None), watcher.advance
    )
    if is_official_pair(files):
        return flows, split_official(flows.files, request.data)
    return flows, split_in_blocks(len(flows.labels), request.data)


def find_files(name: str, path: Path) -> list[Path]:
    """A file is taken as it is. In a folder, the best-named files are, and of those the topmost."""
    if path.is_file():
        return [path]
    dataset = DATASETS[name]
    levels = [
        sorted(file for file in path.glob("*/" * depth + "*") if _holds_rows(file))
        for depth in range(SEARCH_DEPTH)
    ]
    for pattern in dataset.patterns:
        for files in levels:
            # Of a CSV and its Parquet copy, the latter sorts last and is kept.
            found = {match[0]: file for file in files if (match := re.search(pattern, file.name.lower()))}
            if found:
                return list(found.values())
    if len(levels[0]) == 1 and not _is_published_name(levels[0][0]):
        return levels[0]
    raise InputError(
        f"no {name} data in {path}: download {dataset.files} from {dataset.page}, "
        f"and name the file or its folder with --data or {DATA_VARIABLE}"
    )


def is_official_pair(files: list[Path]) -> bool:
    return len(files) == 2 and all(re.search(OFFICIAL_PAIR, file.name.lower()) for file in files)


def _holds_rows(file: Path) -> bool:
    described_only = file.name.startswith(".") or "features" in file.name.lower()
    return bool(DATA_FILE.search(file.name)) and not described_only and file.is_file()


def _is_published_name(file: Path) -> bool:
    return any(
        re.search(pattern, file.name.lower()) for set_ in DATASETS.values() for pattern in set_.patterns
    )
