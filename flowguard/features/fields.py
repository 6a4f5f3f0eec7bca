"""An export's own columns as a model's inputs, which is how the paper uses its data sets."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.features.windows import Timeline, client_windows, input_order_windows, lone_windows
from flowguard.flows import FIELD_PREFIX

# Columns that mark a benchmark's layout.
LAYOUTS = {
    "unsw": {"sbytes", "sttl", "ct_srv_src"},
    "nf": {"protocol", "l4_dst_port", "in_bytes", "in_pkts", "out_bytes", "out_pkts", "tcp_flags"},
    "cic": {"flow duration", "flow iat mean"},
}
# The 49-column UNSW-NB15 files spell these otherwise than the official partitions do.
SPELLINGS = {
    "sintpkt": "sinpkt",
    "dintpkt": "dinpkt",
    "smeansz": "smean",
    "dmeansz": "dmean",
    "res_bdy_len": "response_body_len",
}
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
OTHER = "other"
BLANKS = ("", "-", "nan")
LARGEST = float(np.finfo(np.float32).max)

Column: TypeAlias = pa.Array | pa.ChunkedArray


def fields_of(flows: pa.Table) -> dict[str, Column]:
    """The table's own columns, by their usual names."""
    own = {
        name.removeprefix(FIELD_PREFIX): flows[name]
        for name in flows.column_names
        if name.startswith(FIELD_PREFIX)
    }
    fields = {SPELLINGS.get(name, name): column for name, column in own.items()}
    if {"sintpkt", "spkts", "dpkts", "dur"} <= own.keys():  # the partitions added Argus's packet rate
        gaps, duration = as_numbers(own["spkts"]) + as_numbers(own["dpkts"]) - 1, as_numbers(own["dur"])
        fields.setdefault(
            "rate", pa.array(np.divide(gaps, duration, np.zeros_like(gaps), where=duration > 0))
        )
    return fields


def layout_of(flows: pa.Table) -> str | None:
    names = {name.removeprefix(FIELD_PREFIX) for name in flows.column_names if name.startswith(FIELD_PREFIX)}
    return next((layout for layout, marks in LAYOUTS.items() if marks <= names), None)


def field_features(flows: pa.Table, preprocessing: Preprocessing) -> Features:
    """The fields that a model was trained on. Levels are numbered as the model's, in every table alike."""
    fields = {name: pa.nulls(len(flows)) for name in preprocessing.optional} | fields_of(flows)
    names = [name for name in (*preprocessing.numbers, *preprocessing.levels) if name in fields]
    levels = {name: (*kept, OTHER) for name, kept in preprocessing.levels.items()}
    return features_from({name: fields[name] for name in names}, levels, len(flows))


def features_from(
    fields: dict[str, Column], categories: Mapping[str, tuple[str, ...]], rows: int
) -> Features:
    """`categories` gives a category's levels, the last standing for any other, or none to use those found."""
    values = np.empty((len(fields), rows), np.float32).T
    levels = {}
    for at, (name, column) in enumerate(fields.items()):
        if name in categories:
            encoded = as_levels(column)
            levels[name] = categories[name] or tuple(encoded.dictionary.to_pylist())
            known = pc.index_in(encoded.dictionary, pa.array(levels[name], pa.string()))
            values[:, at] = known.fill_null(len(levels[name]) - 1).take(encoded.indices).to_numpy(False)
        else:
            values[:, at] = as_numbers(column)
    return Features(tuple(fields), values, levels)


def field_windows(flows: pa.Table, order: str, length: int) -> np.ndarray:
    """For the order `input`, the flows must be in their file's order."""
    if order == "client":
        return client_windows(Timeline.of(flows), length)
    return (input_order_windows if order == "input" else lone_windows)(len(flows), length)


def as_numbers(column: Column) -> np.ndarray:
    """Float32, with NaN for whatever is not a finite number."""
    if not _is_numeric(column.type):
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
        column = pc.if_else(pc.match_substring_regex(text, NUMBER), text, None)
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(values), np.clip(values, -LARGEST, LARGEST), np.nan).astype(np.float32)


def as_levels(column: Column) -> pa.DictionaryArray:
    """Categories, spelled one way whatever the file's types: 6, 6.0 and " 6" are "6", and TCP is "tcp"."""
    if pa.types.is_null(column.type):
        column = column.cast(pa.string())
    encoded = pc.dictionary_encode(column)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    text = pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.string())))
    numbers = pa.array(as_numbers(encoded.dictionary), from_pandas=True).cast(pa.string())
    spelled = pc.coalesce(numbers, pc.if_else(pc.is_in(text, pa.array(BLANKS)), None, text))
    return pc.dictionary_encode(spelled).take(encoded.indices)


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))
