"""A conversation as a list of steps, for protocols whose messages refer back to earlier ones.

A compiled parser has no memory to look things up in. So it only notes each step, as a line of one working
field, and `derive` joins the steps of a whole batch. They then add up by the same rules as a log's rows.
"""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column
from flowguard.protocols.logs import Arrays, FlowRecords
from flowguard.protocols.scanning import literal
from flowguard.protocols.texts import ESCAPE_SIZE, HEX_DIGITS, SIZE_MASK, Texts, append_byte, append_printable
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import le16, u8


class Step(IntEnum):
    """Each step has a key, a value and perhaps a name. The comments say what they hold."""

    USER = auto()  # a login's account, which is empty if it is anonymous
    COMPUTER = auto()
    ACCEPTED = auto()
    REFUSED = auto()
    SERVICE = auto()  # that a ticket is for
    BIND = auto()  # key: the channel; value: the interface's row
    CALL = auto()  # key: the channel; value: the operation's number
    SHARE = auto()  # key: the message
    CONNECTED = auto()  # key: the tree; value: the message that it answers
    OPEN = auto()  # key: the tree; value: whether for writing
    READ = auto()  # of a file's start. Key: the tree; value: the kind of file
    WRITE = auto()  # likewise


JOURNAL = Column("journal", pa.string(), limit=SIZE_MASK // ESCAPE_SIZE)
KEY_BITS = 28
KEY_MASK = (1 << KEY_BITS) - 1
MAX_NAME = 256  # characters. That is more than any column takes, so a name that was shortened is never shown.

# A line is a line break, the step's numbers as one hexadecimal number, and its name.
_LINE_START = literal(b"\n0x")
_NUMBER_SIZE = len("0x") + 16
_LONGEST_LINE = 1 + _NUMBER_SIZE + 3 * ESCAPE_SIZE * MAX_NAME
_BACKSLASH, _SLASH = b"\\/"


@checked_part
def note(found: Any, texts: Texts, step: int, key: int, value: int) -> bool:
    """Gives False once the journal is full."""
    if found.journal & SIZE_MASK > SIZE_MASK - _LONGEST_LINE:
        return False
    number = (step << KEY_BITS | key & KEY_MASK) << KEY_BITS | value & KEY_MASK
    for at in range(1 + _NUMBER_SIZE):
        digit = HEX_DIGITS[number >> 4 * min(_NUMBER_SIZE - at, 15) & 15]
        byte = _LINE_START[at] if at < len(_LINE_START) else digit
        found.journal = append_byte(texts, found.journal, np.int64(byte))
    return True


@checked_part
def add_name(found: Any, texts: Texts, name: np.ndarray, is_wide: bool) -> None:
    """Give the step just noted a name, or the end of a long one. UTF-16 is written as UTF-8.

    A backslash becomes a slash, so that it is not taken for the start of an escape.
    """
    width = 2 if is_wide else 1
    for at in range(max(len(name) // width - MAX_NAME, 0), len(name) // width):
        code = le16(name, 2 * at) if is_wide else u8(name, at)
        if code == 0:
            break
        later_bytes = (code >= 0x80) + (code >= 0x800) if is_wide else 0
        byte = code >> 6 * later_bytes | (0x00, 0xC0, 0xE0)[later_bytes]
        for left in range(later_bytes, -1, -1):
            found.journal = append_printable(texts, found.journal, _SLASH if byte == _BACKSLASH else byte)
            byte = 0x80 | code >> 6 * max(left - 1, 0) & 0x3F


@dataclass(frozen=True)
class Steps:
    """The steps of a batch of flows, in order. Each flow begins with an empty one."""

    flow: np.ndarray
    step: np.ndarray
    key: np.ndarray
    value: np.ndarray
    name: pa.Array

    @classmethod
    def of(cls, journals: pa.Array) -> "Steps":
        split = pc.split_pattern(journals.fill_null(""), "\n")
        lines = split.flatten()
        digits = pc.utf8_slice_codeunits(lines, 0, _NUMBER_SIZE)
        number = pc.if_else(pc.equal(digits, ""), "0", digits).cast(pa.int64()).to_numpy()
        return cls(
            flow=pc.list_parent_indices(split).to_numpy().astype(np.int64),
            step=number >> 2 * KEY_BITS,
            key=number >> KEY_BITS & KEY_MASK,
            value=number & KEY_MASK,
            name=pc.utf8_slice_codeunits(lines, _NUMBER_SIZE),
        )

    def names(self, step: Step) -> pa.Array:
        return pc.if_else(self.step == step, self.name, None)

    def values(self, step: Step) -> pa.Array:
        return pa.array(self.value, mask=self.step != step)

    def as_records(self, columns: Arrays) -> FlowRecords:
        """Columns with a value for each step, as a merge rule takes them."""
        firsts = np.flatnonzero(np.diff(self.flow, prepend=-1))
        return FlowRecords(pa.table(dict(columns)), np.arange(len(self.flow)), firsts)


def latest(is_wanted: np.ndarray, flow: np.ndarray, key: np.ndarray | int = 0) -> np.ndarray:
    """For each row, the last wanted one up to it that has the same flow and key; or -1."""
    group = flow << KEY_BITS | key
    order = np.argsort(group, kind="stable")
    last = np.maximum.accumulate(np.where(is_wanted[order], np.arange(len(order)), -1))
    rows = np.empty(len(order), np.int64)
    rows[order] = np.where((last >= 0) & (group[order[last]] == group[order]), order[last], -1)
    return rows
