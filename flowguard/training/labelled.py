"""Labelled inputs, read into one compact matrix of features."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import Network
from flowguard.classes import LABELS
from flowguard.errors import InputError, UsageError
from flowguard.evaluation.labels import LABEL_COLUMNS, label_text, number_labels
from flowguard.evaluation.recordings import LABELS_FILE, labels_folder, read_labels
from flowguard.features import behaviour
from flowguard.features.fields import (
    Column,
    as_levels,
    as_numbers,
    features_from,
    field_windows,
    fields_of,
    layout_of,
)
from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.features.windows import PADDING
from flowguard.flows import FIELD_PREFIX, SCHEMA, numbers
from flowguard.model.catalog import has_context
from flowguard.model.folder import Inputs
from flowguard.pipeline.home import infer_home
from flowguard.readers.inputs import InputReport, Progress, ReadOptions
from flowguard.readers.reading import read_flows
from flowguard.readers.sources import open_sources
from flowguard.training.examples import Examples
from flowguard.training.recipe import DataConfig

TIMELINE = ["start", "src_ip", "dst_ip"]
# Numbers that are names.
CATEGORIES = re.compile(
    r"proto(col)?|l7_proto|(l4_)?(src|dst|source|destination)[ _]port|sport|d(s?)port"
    r"|(client_|server_)?tcp_flags|icmp(_ipv4)?_type"
)
# Columns that say which row, host or moment this is. A model would learn the laboratory from them.
IDENTITIES = re.compile(
    r"u?id|flow[ _]id|index|row|unnamed.*|_.*|dataset|attempted category|.*label.*"
    r"|ipv[46]_(src|dst)_addr|(src|dst|source|destination)[ _]?(ip|addr)"
    r"|timestamp|ts|[sl]time|(start|end)_?time|flow_(start|end)_milliseconds"
)


@dataclass(frozen=True)
class LabelledFlows:
    """Rows are in the order of their files."""

    inputs: Inputs
    features: Features
    labels: np.ndarray  # positions in classes, or UNKNOWN
    classes: tuple[str, ...]  # benign first
    files: np.ndarray  # each row's position in paths
    paths: list[str]
    timeline: pa.Table | None = None  # start and addresses, if the flows have them
    unrelated: bool = False  # each file is a recording of its own
    notices: list[str] = field(default_factory=list)

    def examples(self, rows: np.ndarray, order: str, length: int) -> Examples:
        """Those of `rows` that have a label, in windows that hold none but `rows`."""
        edges = np.flatnonzero(np.diff(self.files[rows]) * self.unrelated) + 1
        windows = np.concatenate([self._windows(part, order, length) for part in np.split(rows, edges)])
        known = self.labels[rows] >= 0
        return Examples(self.features, windows[known], self.labels[rows][known], np.ones(known.sum(), "f4"))

    def file_names(self, rows: np.ndarray) -> list[str]:
        return [Path(self.paths[at]).name for at in np.unique(self.files[rows])]

    def _windows(self, rows: np.ndarray, order: str, length: int) -> np.ndarray:
        if order == "client" and self.timeline is not None:
            local = field_windows(self.timeline.take(rows), order, length)
        else:
            local = field_windows(pa.table({"row": rows}), "input" if order == "input" else "alone", length)
        return np.append(rows, PADDING).astype(np.int32)[local]


@dataclass(frozen=True)
class ReadRequest:
    """What to read. With a `preprocessing`, the fields are that model's."""

    data: DataConfig
    options: ReadOptions
    home: Sequence[Network]
    layout: str | None = None
    preprocessing: Preprocessing | None = None
    skipped_publishers: Collection[str] = ()


def read_labelled(
    paths: Sequence[Path], request: ReadRequest, progress: Progress | None = None
) -> LabelledFlows:
    """From inputs with a label column, or from one folder with a labels.csv."""
    if labels_folder(paths[0]):
        return _read_recordings(paths[0], request)

    batches: list[pa.Table] = []
    categories = None
    with open_sources([str(path) for path in paths]) as sources:
        reports = [source.report for source in sources]
        for flows in read_flows(sources, replace(request.options, keep_fields=True), progress):
            try:
                if not batches:
                    categories = _choose_fields(flows, request)
                batches.append(_reduce(flows, categories, request))
            except InputError as error:
                raise InputError(f"{reports[flows['input'][0].as_py()].path}: {error}") from None
    notices = _check(reports)
    if not batches:
        raise InputError(f"{paths[0]} holds no flows")
    table = pa.concat_tables(batches)
    del batches

    order = np.lexsort([numbers(table, name, 0) for name in ("row", "input")])
    if (np.diff(order) != 1).any():
        table = table.take(order)
    if categories is None:
        features = behaviour.describe(table, request.home or infer_home(table))[0]
    else:
        named = dict.fromkeys((name for name, is_category in categories.items() if is_category), ())
        features = features_from({name: table[FIELD_PREFIX + name] for name in categories}, named, len(table))
    return LabelledFlows(
        "behaviour" if categories is None else "fields",
        features,
        *number_labels(table["label"]),
        files=table["input"].to_numpy(),
        paths=[report.path for report in reports],
        timeline=table.select(TIMELINE) if has_context(table) else None,
        notices=notices,
    )


def _choose_fields(flows: pa.Table, request: ReadRequest) -> dict[str, bool] | None:
    """Each field to use, and whether it is a category. None if the inputs are behaviour."""
    data, fields = request.data, fields_of(flows)
    if request.layout and layout_of(flows) != request.layout:
        raise InputError(f"it lacks the columns of the {request.layout} layout; try --dataset custom")
    if data.inputs == "behaviour" or (data.inputs == "auto" and not request.layout and has_context(flows)):
        return None
    if fitted := request.preprocessing:
        return dict.fromkeys(fitted.numbers, False) | dict.fromkeys(fitted.levels, True)
    dropped = {name.strip().lower() for name in data.drop}
    if unknown := sorted(dropped - fields.keys()):
        raise UsageError(f"[data] drop names {unknown[0]}, which is not a column of the data")
    dropped |= {*LABEL_COLUMNS, data.label_column.strip().lower()}
    chosen = {
        name: bool(CATEGORIES.fullmatch(name)) or _is_text(column)
        for name, column in fields.items()
        if name not in dropped and not IDENTITIES.fullmatch(name) and not pa.types.is_temporal(column.type)
    }
    if not chosen:
        raise InputError("it has no fields to learn from")
    return chosen


def _is_text(column: Column) -> bool:
    return bool(np.isfinite(as_numbers(column)).sum() < pc.count(as_levels(column).indices).as_py() / 2)


def _reduce(flows: pa.Table, categories: dict[str, bool] | None, request: ReadRequest) -> pa.Table:
    """Only what training needs, in four bytes a value, so that ten million rows fit in memory."""
    fields = fields_of(flows)
    kept = {
        name: flows[name] for name in (SCHEMA.names if categories is None else ["input", "row", *TIMELINE])
    }
    kept["label"] = label_text(fields, request.data.label_column).dictionary_encode()
    optional = request.preprocessing.optional if request.preprocessing else ()
    if absent := [name for name in categories or () if name not in fields and name not in optional]:
        raise InputError(f"it lacks fields that the model needs: {', '.join(absent[:8])}")
    for name, is_category in (categories or {}).items():
        column = fields.get(name, pa.nulls(len(flows)))
        kept[FIELD_PREFIX + name] = as_levels(column) if is_category else as_numbers(column)
    return pa.table(kept)


def _check(reports: list[InputReport]) -> list[str]:
    """A model or a score from only some of the files named would mislead, so a bad one stops the run."""
    notices = []
    for report in reports:
        if report.error:
            raise InputError(f"{report.path}: {report.error}")
        skipped = [f"{count:,} records skipped ({reason})" for reason, count in report.skipped.items()]
        notices += [
            f"{report.path}: {text}" for text in (*skipped, *(report.notices if report.partial else ()))
        ]
    return notices


def _read_recordings(path: Path, request: ReadRequest) -> LabelledFlows:
    if request.preprocessing and request.data.inputs == "fields":
        raise InputError(
            f"this model reads an export's own fields, so it needs a label column, not a {LABELS_FILE}"
        )
    recordings = [one for one in read_labels(path) if one.publisher not in request.skipped_publishers]
    if not recordings:
        raise InputError(f"the model was trained on every publisher in {path}, so nothing is left to score")
    codes, labels, timelines = [], [], []
    for recording in recordings:
        flows, own_labels = recording.read(request.options)
        codes.append(behaviour.describe(flows, request.home or infer_home(flows))[0].values)
        labels.append(own_labels)
        timelines.append(flows.select(TIMELINE))
    positions = np.concatenate(labels)
    names = pa.array(LABELS).take(pa.array(positions, mask=positions < 0))
    return LabelledFlows(
        "behaviour",
        behaviour.from_codes(np.concatenate(codes)),
        *number_labels(pa.chunked_array([names.dictionary_encode()])),
        files=np.repeat(np.arange(len(labels)), [len(part) for part in labels]),
        paths=[str(recording.path) for recording in recordings],
        timeline=pa.concat_tables(timelines),
        unrelated=True,
    )
