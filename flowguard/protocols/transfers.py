"""A file sent bare on a connection of its own, as FTP's data and an exploit's second stage are."""

from typing import Any

import pyarrow as pa

from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.file_logs import LOGS, merge_files
from flowguard.protocols.files import FILE_TYPE, FileKind, file_kind, file_types, marked_kind
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.texts import Texts
from flowguard.runtime.words import u8

_LENGTH_SIZE = 4  # a loader is often told the size first
_EXECUTABLE_STARTS = tuple(b"M\x7f")  # of Windows and Linux


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    data = turn_bytes(opening, 0)
    if opening.connection.protocol != TCP or len(data) <= _LENGTH_SIZE:
        return False
    for at in (0, _LENGTH_SIZE):
        if u8(data, at) in _EXECUTABLE_STARTS and marked_kind(data[at:]) >= FileKind.LINUX_EXECUTABLE.value:
            found.file_kind = marked_kind(data[at:])
            return True
    # Any other file must be all that was said. Text, unknown bytes and marks that begin with zeros could
    # as well be one direction of some protocol.
    if opening.connection.turn_count > 1 or not opening.connection.from_start or u8(data, 0) == 0:
        return False
    found.file_kind = file_kind(data)
    return bool(found.file_kind >= FileKind.IMAGE.value and found.file_kind != FileKind.BINARY.value)


def _derive(found: Arrays) -> Arrays:
    return {FILE_TYPE.name: file_types(found["file_kind"].to_numpy())}


TRANSFERS = Protocol(
    "transfers",
    (FILE_TYPE,),
    openings=OpeningParser(opening_kernel(_read), (Column("file_kind", pa.uint8()),), _derive),
    names_flows=False,
    logs=LOGS,
    merge=merge_files,
)
