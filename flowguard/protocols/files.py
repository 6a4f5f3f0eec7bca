"""What kind of file some bytes begin, whatever it is called or declared to be."""

from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column
from flowguard.protocols.scanning import has_at, line_at, literal, which_word, word_list
from flowguard.protocols.texts import lower
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import le32, u8


class FileKind(IntEnum):
    """`file_type` holds a name in lower case. Of several files, the one with the highest number counts."""

    TEXT = 1
    HTML = 2
    CERTIFICATE = 3  # or a revocation list or status
    IMAGE = 4
    MEDIA = 5  # sound, video and fonts
    BINARY = 6  # of no known format
    DOCUMENT = 7
    ARCHIVE = 8
    INSTALLER = 9
    SCRIPT = 10  # for a shell, Windows or a web server. A page's JavaScript is text.
    JAVA_EXECUTABLE = 11
    MACOS_EXECUTABLE = 12
    LINUX_EXECUTABLE = 13
    WINDOWS_EXECUTABLE = 14


NO_FILE = 0
FIRST_RUNNABLE = FileKind.SCRIPT.value  # this kind and all above it are programs
MIN_FILE_BYTES = 8

_NAMES = ("", *(kind.name.lower() for kind in FileKind))
FILE_TYPE = Column("file_type", pa.string(), limit=max(map(len, _NAMES)), reported=True, since=2)

# A kind, where its marks stand, and the marks. The first that matches counts.
_MARKS = (
    (FileKind.IMAGE, 0, (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\0\0\1\0", b"II*\0", b"MM\0*")),
    (FileKind.IMAGE, 8, (b"WEBPVP8", b"avif")),
    (FileKind.LINUX_EXECUTABLE, 0, (b"\x7fELF",)),
    (FileKind.MACOS_EXECUTABLE, 0, (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0\2")),
    (FileKind.JAVA_EXECUTABLE, 0, (b"\xca\xfe\xba\xbe",)),
    (FileKind.JAVA_EXECUTABLE, 30, (b"META-INF/", b"WEB-INF/")),  # the name of a ZIP file's first member
    (FileKind.SCRIPT, 0, (b"L\0\0\0\1\x14\2\0",)),  # a Windows shortcut, which holds a command line
    (FileKind.INSTALLER, 0, (b"MSCF\0", b"!<arch>\ndebian", b"\xed\xab\xee\xdb", b"xar!\0", b"Cr24")),
    (FileKind.INSTALLER, 24, (b"\x3e\0\4\0\xfe\xff",)),  # a compound file with the large sectors of an MSI
    (FileKind.INSTALLER, 30, (b"AndroidManifest",)),
    (FileKind.DOCUMENT, 0, (b"%PDF-", b"{\\rt", b"\xd0\xcf\x11\xe0", b"\xe4\x52\x5c\x7b\x8c\xd8")),
    (FileKind.DOCUMENT, 30, (b"[Content_Types]", b"mimetypeapp")),
    (FileKind.ARCHIVE, 0, (b"PK\3\4", b"\x1f\x8b\x08", b"Rar!\x1a", b"7z\xbc\xaf", b"\xfd7zXZ")),
    (FileKind.ARCHIVE, 0, (b"\x28\xb5\x2f\xfd", b"BZh91AY")),
    (FileKind.ARCHIVE, 257, (b"ustar",)),
    (FileKind.MEDIA, 0, (b"RIFF", b"OggS", b"ID3\3", b"ID3\4", b"fLaC", b"FLV\1", b"\x1a\x45\xdf\xa3")),
    (FileKind.MEDIA, 0, (b"FWS", b"CWS", b"ZWS", b"\x30\x26\xb2\x75", b"wOFF", b"wOF2", b"\0\1\0\0\0")),
    (FileKind.MEDIA, 4, (b"ftyp", b"styp", b"moof")),
    (FileKind.CERTIFICATE, 0, (b"\x30\x82", b"\x30\x83")),
)
_MARK_HEADS = np.array([(kind, at, len(mark)) for kind, at, marks in _MARKS for mark in marks])
_MARK_BYTES = literal(b"".join(mark for _, _, marks in _MARKS for mark in marks))

_MZ, _PE, _BYTE_ORDER_MARK = literal(b"MZ"), literal(b"PE\0\0"), literal(b"\xef\xbb\xbf")
_PE_POINTER_AT, _MAX_PE_AT = 60, 4096
_TEXT_SAMPLE, _TELLING_LINES = 128, 4
_TAB, _RETURN, _ESCAPE, _SPACE, _DOLLAR, _LOWER_A, _LOWER_Z = b"\t\r\x1b $az"
_SCRIPT_LINES = word_list(
    *b"#!/|<?php|<%@|@echo |powershell|param(|param (|set-strictmode|function invoke-|invoke-|iex(".split(
        b"|"
    ),
    *b"iex |on error resume|dim |<hta:|<scriptlet|<job |wget |curl |cd /tmp|chmod ".split(b"|"),
)
_PAGE_LINES = word_list(
    *b"<!doctype html|<html|<head|<body|<script|<iframe|<meta |<title|<h1|<div".split(b"|")
)


@checked_part
def is_text(data: np.ndarray) -> bool:
    """Whether the first bytes hold no control character but white space. Any 8-bit encoding passes."""
    for at in range(min(len(data), _TEXT_SAMPLE)):
        byte = u8(data, at)
        if byte < _SPACE and not _TAB <= byte <= _RETURN and byte != _ESCAPE:
            return False
    return True


@checked_part
def _is_windows_program(data: np.ndarray) -> bool:
    """Two letters are weak evidence, so the header that they point to must fit, as far as it is here."""
    if not has_at(data, 0, _MZ) or is_text(data):
        return False
    if len(data) < _PE_POINTER_AT + 4:
        return True
    header = le32(data, _PE_POINTER_AT)
    return header < _MAX_PE_AT and (header + len(_PE) > len(data) or has_at(data, header, _PE))


@checked_part
def _text_kind(data: np.ndarray) -> int:
    kind, at = FileKind.TEXT.value, len(_BYTE_ORDER_MARK) * has_at(data, 0, _BYTE_ORDER_MARK)
    for _ in range(_TELLING_LINES):
        while at < len(data) and u8(data, at) <= _SPACE:
            at += 1
        if at + 1 >= len(data):
            break
        is_variable = u8(data, at) == _DOLLAR and _LOWER_A <= lower(u8(data, at + 1)) <= _LOWER_Z
        if which_word(data, at, _SCRIPT_LINES) >= 0 or (is_variable and kind == FileKind.TEXT.value):
            return FileKind.SCRIPT.value
        if which_word(data, at, _PAGE_LINES) >= 0:
            kind = FileKind.HTML.value
        at = line_at(data, at)[0]
    return kind


@checked_part
def marked_kind(data: np.ndarray) -> int:
    """The `FileKind` of a file that begins with a format's own mark, or NO_FILE."""
    if len(data) < MIN_FILE_BYTES:
        return NO_FILE
    if _is_windows_program(data):
        return FileKind.WINDOWS_EXECUTABLE.value
    place = 0
    for row in range(len(_MARK_HEADS)):
        at, size = _MARK_HEADS[row, 1], _MARK_HEADS[row, 2]
        may_match = at < len(data) and u8(data, at) == _MARK_BYTES[place]
        if may_match and has_at(data, at, _MARK_BYTES[place : place + size]):
            return _MARK_HEADS[row, 0]
        place += size
    return NO_FILE


@checked_part
def file_kind(data: np.ndarray) -> int:
    """The `FileKind` of the file that `data` begins, or NO_FILE if there is too little of it to tell."""
    kind = marked_kind(data)
    if kind != NO_FILE or len(data) < MIN_FILE_BYTES:
        return kind
    return _text_kind(data) if is_text(data) else FileKind.BINARY.value


# Patterns for media types, as servers declare them and as Zeek tells them from content. The last one counts.
_MEDIA_TYPES = {
    FileKind.TEXT: r"^text/|json|xml|javascript",
    FileKind.HTML: r"html",
    FileKind.CERTIFICATE: r"ocsp|pkix|x509",
    FileKind.IMAGE: r"^image/(?:[^s]|$)",  # SVG is text
    FileKind.MEDIA: r"^(?:audio|video|font)/|font-|fontobject|shockwave",
    FileKind.BINARY: r"octet-stream",
    FileKind.DOCUMENT: r"pdf|rtf|msword|ms-excel|ms-powerpoint|officedocument|opendocument|onenote",
    FileKind.ARCHIVE: r"zip|x-rar|x-7z|x-xz|x-tar|zstd",
    FileKind.INSTALLER: r"ms-cab|x-msi|debian|x-rpm|x-xar|android\.package|chrome-ext",
    FileKind.SCRIPT: r"shellscript|x-sh$|x-php|x-perl|x-python|x-ruby|msdos-batch|powershell|/hta|shortcut",
    FileKind.JAVA_EXECUTABLE: r"java-(?:archive|applet|vm)",
    FileKind.MACOS_EXECUTABLE: r"x-mach-o",
    FileKind.LINUX_EXECUTABLE: r"x-executable|x-sharedlib|x-pie-executable",
    FileKind.WINDOWS_EXECUTABLE: r"x-dosexec|x-msdownload|x-msdos-program|portable-executable",
}


def kinds_of_media_types(media_types: pa.Array) -> np.ndarray:
    """The `FileKind` that each media type, or list of them, stands for; NO_FILE for null or another."""
    distinct = pc.utf8_lower(media_types).fill_null("").dictionary_encode()
    kinds = np.zeros(len(distinct.dictionary), np.uint8)
    for kind, pattern in _MEDIA_TYPES.items():
        kinds[np.asarray(pc.match_substring_regex(distinct.dictionary, pattern))] = kind
    return kinds[distinct.indices.to_numpy()]


def file_types(kinds: np.ndarray) -> pa.Array:
    """The values of `file_type` for these kinds."""
    return pa.array(_NAMES).take(pa.array(kinds, mask=kinds == NO_FILE))
