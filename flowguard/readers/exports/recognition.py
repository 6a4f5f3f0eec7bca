"""Tell from its content what an export is, or why it cannot be read and what to do about it."""

import re

from flowguard.errors import InputError
from flowguard.readers.exports import parquet
from flowguard.readers.exports.dialects import UserMapping, built_in
from flowguard.readers.exports.header import open_delimited
from flowguard.readers.exports.json_records import is_json, open_json
from flowguard.readers.exports.rows import Container, head_text
from flowguard.readers.sources import Source

# (how the file starts, what it is, the dialect whose command makes a readable export of it)
_BINARY_EXPORTS = [
    (rb"\x0c\xa5|\xa5\x0c", "a binary nfcapd file", "nfdump"),
    (rb"\xde\xad\xbe\xef", "a binary SiLK file", "silk"),
    (rb".{8}\xe5..\xcb", "a binary Argus file", "argus"),
]
_DISPLAY_TABLES = [
    (r"(Date (first seen|flow start)|Event time) +.*(Src IP Addr|Flows)", "nfdump's display table", "nfdump"),
    (r"StartTime +(Flgs|Dur|Proto) .*SrcAddr +Sport", "ra's display table", "argus"),
]
_OTHER_FILES = [
    (rb"PK\x03\x04", "a zip archive or a spreadsheet: unpack it, or save the sheet as CSV"),
    (rb"\xd0\xcf\x11\xe0", "a spreadsheet or another Office file: save the sheet as CSV"),
    (rb".{257}ustar", "a tar archive: unpack it and give the folder"),
]


def open_export(source: Source, mapping: UserMapping) -> Container:
    """The file as a table. It may yet lack columns."""
    if source.head.startswith(parquet.MAGIC):
        return parquet.open_parquet(source, mapping)
    for magic, what, tool in _BINARY_EXPORTS:
        if re.match(magic, source.head, re.DOTALL):
            raise InputError(f"this is {what}; export it with: {built_in()[tool].command}")
    for magic, advice in _OTHER_FILES:
        if re.match(magic, source.head, re.DOTALL):
            raise InputError(f"this is {advice}")
    text = head_text(source)
    for header, what, tool in _DISPLAY_TABLES:
        if re.search(header, text[:2000]):
            raise InputError(
                f"this is {what}, which cuts and rounds values; export with: {built_in()[tool].command}"
            )
    if not text.strip():
        raise InputError("the file is empty")
    if is_json(source):
        return open_json(source, mapping)
    table = open_delimited(source, mapping)
    if table is None or ("\0" in text and len(table.dialect.bind(table.names)) < 3):
        raise InputError("not a packet capture or a flow export in any known format")
    if not table.dialect.bind(table.names) and any(name.isdigit() for name in table.names):
        raise InputError(
            f"the table has {len(table.names)} columns but no header, and is in no known layout: name them "
            f"with `header` in a --mapping file. From nProbe, export with: {built_in()['nprobe'].command}"
        )
    return table
