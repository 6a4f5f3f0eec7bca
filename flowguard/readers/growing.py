"""Where the whole records of an input end, as its last line or packet may still be being written."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import BinaryIO

import numpy as np

from flowguard.errors import InputError
from flowguard.readers.binary.signatures import IPFIX_HEADER, is_ipfix_file, is_nfcapd
from flowguard.readers.capture.containers import Walked, read_frames
from flowguard.readers.capture.signatures import container_format
from flowguard.readers.inputs import InputReport, ReadOptions
from flowguard.readers.sources import Source
from flowguard.readers.stretches import Span, Stretch

_CHUNK = 4 << 20
_CLOSING_BYTES = 16  # of a JSON document: the brackets that are written again when it grows


@dataclass(frozen=True)
class Extent:
    """Places are in the decompressed bytes."""

    whole: int = 0  # where the last whole record ends
    size: int = 0
    headers: list[Span] = field(default_factory=list)  # what is needed to read on from `whole`
    lines: int = 0  # up to `whole`, after the header
    is_damaged: bool = False  # its compression is cut short or broken
    is_document: bool = False  # it can only be read from its start

    @property
    def has_records(self) -> bool:
        return self.whole > sum(end - start for start, end in self.headers)


def measure(source: Source, earlier: Extent, options: ReadOptions) -> Extent:
    """Only what follows the `earlier` extent is looked at. Raises InputError if it is in no known format."""
    report = InputReport(source.report.path)
    stretch = Stretch(earlier.whole, is_plain=source.is_plain)
    rest = replace(source, report=report, stretch=stretch)
    if container_format(source.head):
        extent = _of_capture(replace(rest, stretch=replace(stretch, headers=earlier.headers)), earlier)
    elif is_ipfix_file(source.head):
        extent = _of_messages(rest, earlier)
    elif earlier.is_document or (header_lines := _header_lines(source, earlier, options)) is None:
        with rest.open() as stream:
            size = earlier.whole + _length(stream)
        extent = Extent(max(size - _CLOSING_BYTES, 0), size, is_document=True)
    else:
        extent = _of_lines(rest, earlier, header_lines)
    return replace(extent, is_damaged=report.partial)


def _length(stream: BinaryIO) -> int:
    return sum(map(len, iter(lambda: stream.read(_CHUNK), b"")))


def _of_capture(rest: Source, earlier: Extent) -> Extent:
    walked = Walked()
    with rest.open() as stream:
        with suppress(InputError):  # the reader tells of it
            for _ in read_frames(stream, rest.head, walked):
                pass
        size = walked.received + _length(stream)
    repeated = sum(end - start for start, end in earlier.headers)
    shift = earlier.whole - repeated
    headers = [(start + shift, end + shift) for start, end in walked.headers if start >= repeated]
    return Extent(walked.whole + shift, size + shift, earlier.headers + headers)


def _of_messages(rest: Source, earlier: Extent) -> Extent:
    from flowguard.readers.binary.messages import find_messages

    whole, left, is_damaged = earlier.whole, b"", False
    with rest.open() as stream:
        while not is_damaged and (chunk := stream.read(_CHUNK)):
            data = np.frombuffer(bytearray(left + chunk), np.uint8)
            bounds = np.zeros(len(data) // IPFIX_HEADER + 1, np.int64)
            count, is_damaged = find_messages(data, bounds)
            whole, left = whole + int(bounds[count]), data[bounds[count] :].tobytes()
        return Extent(whole, whole + len(left) + _length(stream))


def _header_lines(source: Source, earlier: Extent, options: ReadOptions) -> int | None:
    """How many are still to be found. None unless each later line can be read by itself."""
    if earlier.whole:
        return 0
    if is_nfcapd(source.head) or not json.detect_encoding(source.head).startswith("utf-8"):
        return None
    from flowguard.readers.exports.mapping import load_mapping
    from flowguard.readers.exports.opening import open_export
    from flowguard.readers.exports.parsing.blocks import TextFile
    from flowguard.readers.exports.parsing.documents import Document
    from flowguard.readers.exports.parsing.wrapped import Wrapped

    file = open_export(replace(source, report=InputReport("")), load_mapping(options.mapping))
    while isinstance(file, Wrapped):
        file = file.outer
    old_line_ends = b"\r" in source.head[:-1].replace(b"\r\n", b"")
    is_lines = isinstance(file, TextFile) and not isinstance(file, Document) and not old_line_ends
    return file.first_line - 1 if is_lines else None


def _of_lines(rest: Source, earlier: Extent, header_lines: int) -> Extent:
    whole, headers, lines, last = earlier.whole, earlier.headers, earlier.lines, b""
    with rest.open() as stream:
        if header_lines:
            whole = sum(len(stream.readline()) for _ in range(header_lines))
            headers = [(0, whole)]
        size = whole
        while chunk := stream.read(_CHUNK):
            if b"\n" in chunk:
                whole, lines = size + chunk.rindex(b"\n") + 1, lines + chunk.count(b"\n")
            size, last = size + len(chunk), (last + chunk).rpartition(b"\n")[2][-_CHUNK:]
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(last), dict):  # whole, though no line break follows yet
            whole = size
    return Extent(whole, size, headers, lines)
