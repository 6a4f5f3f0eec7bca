"""Label columns, and the many spellings of one class."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.classes import BENIGN, SUSPICIOUS, broad_class
from flowguard.errors import InputError
from flowguard.features.fields import Column
from flowguard.simulation.rows import UNKNOWN

MAX_CLASSES = 256
# Best first: a column that names the attack, then one that may say only whether there is one.
LABEL_COLUMNS = (
    *("attack_cat", "attack", "attack_type", "attack type", "detailed-label", "detailedlabel"),
    *("label", "labels", "class", "category"),
)
ORDINARY = re.compile(r"(benign|normal|background|0|false|flow(from|to)?(normal|background).*)")
SAME_CLASS = {"backdoors": "backdoor", "infilteration": "infiltration"}


def label_text(fields: dict[str, Column], column: str = "") -> pa.Array:
    """Each row's label as the file spells it. A blank falls back on the next label column, then is null."""
    wanted = (column.strip().lower(),) if column else LABEL_COLUMNS
    texts = [pc.utf8_trim_whitespace(fields[name].cast(pa.string())) for name in wanted if name in fields]
    if not texts:
        advice = "" if column else "; name another with label_column under [data] in --config"
        raise InputError(f"it has no label column ({', '.join(wanted)}){advice}")
    blanks = pa.array(["", "-", "(empty)"])
    return pc.coalesce(*(pc.if_else(pc.is_in(text, blanks), None, text) for text in texts)).combine_chunks()


def number_labels(texts: pa.ChunkedArray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Dictionary-encoded labels as positions in a list of classes: benign, then the rest by name."""
    encoded = texts.combine_chunks()
    spellings = [class_name(text) for text in encoded.dictionary.to_pylist()]
    names = {
        class_key(name): name for name in sorted(spellings, key=lambda name: (len(name), name), reverse=True)
    }
    keys = [BENIGN, *sorted(names.keys() - {BENIGN})]
    if len(keys) > MAX_CLASSES:
        raise InputError(f"the labels name {len(keys):,} classes, and the limit is {MAX_CLASSES}")
    positions = np.array([*(keys.index(class_key(name)) for name in spellings), UNKNOWN], np.int16)
    return positions[encoded.indices.fill_null(-1).to_numpy()], tuple(names.get(key, key) for key in keys)


def class_name(label: str) -> str:
    """The publisher's spelling, but for ordinary traffic and labels that are not names."""
    key = class_key(label)
    if ORDINARY.fullmatch(key):
        return BENIGN
    if key.startswith(("flowfrombotnet", "flowtobotnet")):  # CTU-13 describes each connection
        return "botnet"
    if label == SUSPICIOUS:  # which is a verdict of its own
        return label.capitalize()
    return "attack" if key in ("1", "true") else label


def class_key(label: str) -> str:
    key = re.sub(r"[\W_]", "", label.casefold())
    return SAME_CLASS.get(key, key)


def align(classes: Sequence[str], known: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each class's position among a model's `known` classes, which are extended by those it lacks."""
    positions = {class_key(name): at for at, name in enumerate(known)}
    extended, aligned = list(known), []
    # Only a model whose own classes are broad ones, such as `dos`, is scored by broad class.
    broad = all(broad_class(name) in (name, None) for name in known)
    for name in classes:
        position = positions.get(class_key(name), positions.get(broad_class(name) or name) if broad else None)
        if position is None:
            position = len(extended)
            extended.append(name)
        aligned.append(position)
    return np.array(aligned), tuple(extended)
