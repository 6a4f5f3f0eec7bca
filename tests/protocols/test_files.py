"""A file's kind, from its first bytes."""

import gzip
import io
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from flowguard.protocols.files import file_kind, file_types, kinds_of_media_types
from flowguard.runtime.compiling import checked_kernel

PROGRAM = b"MZ\x90\0".ljust(60, b"\0") + b"\x80\0\0\0".ljust(68, b"\0") + b"PE\0\0" + bytes(100)


def zipped(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(member), "x")
    return buffer.getvalue()


@checked_kernel
def kind_of(data):
    return file_kind(data)


FILES = [
    ("windows_executable", PROGRAM),
    ("windows_executable", PROGRAM[:64]),
    ("binary", PROGRAM.replace(b"PE", b"xx")),
    ("text", b"MZ is how this sentence begins"),
    ("linux_executable", b"\x7fELF\2\1\1" + bytes(20)),
    ("java_executable", zipped("META-INF/MANIFEST.MF")),
    ("document", zipped("[Content_Types].xml")),
    ("archive", zipped("notes.txt")),
    ("archive", gzip.compress(b"x", mtime=0)),
    ("script", b"#!/bin/sh\nls\n"),
    ("script", b"\xef\xbb\xbf# set up\r\n$client = 1\r\n"),
    ("text", b"$(function () {})"),
    ("html", b"\n<!DOCTYPE HTML>\n<p>"),
    ("image", b"\x89PNG\r\n\x1a\n" + bytes(8)),
    (None, b"MZ\0"),
]


@pytest.mark.parametrize(("expected", "data"), FILES, ids=range(len(FILES)))
def test_first_bytes_tell_the_type(expected, data):
    whole = np.frombuffer(data, np.uint8).copy()
    kinds = np.array([kind_of(whole[:size]) for size in range(len(data) + 1)])
    assert file_types(kinds)[-1].as_py() == expected


def test_media_types_give_the_same_names():
    stated = pa.array(["application/x-dosexec", "Text/HTML; charset=x", "image/svg+xml", "a/b", None])
    expected = ["windows_executable", "html", "text", None, None]
    assert file_types(kinds_of_media_types(stated)).to_pylist() == expected
