"""The members of a zip archive. `zipfile` lists them; stream-unzip, which decrypts quickly, reads them."""

import struct
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import stream_unzip

from flowguard.errors import InputError
from flowguard.readers.archives.members import CHUNK_BYTES, Allowance, Chunks, Member, Opener

PASSWORD = "infected"  # by custom, on every site that shares malware's traffic
_DOCUMENT_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of Office Open XML and OpenDocument
_ENCRYPTED = 1
_LOCAL_HEADER, _SIZES_AT = 30, 18
_LARGEST_SIZE = 0xFFFF_FFFE  # that a header can state


def zip_members(opener: Opener, allowance: Allowance) -> Iterator[Member]:
    try:
        with opener() as file, zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise InputError("the zip archive is cut short or damaged: its directory cannot be read") from error
    if any(entry.filename in _DOCUMENT_MEMBERS for entry in entries):
        raise InputError("this is a spreadsheet or another Office file: save the sheet as CSV")
    allowance.count(len(entries), sum(entry.file_size for entry in entries))
    for entry in entries:
        name = entry.filename.replace("\\", "/")  # as some tools on Windows write it
        if not name.endswith("/"):
            yield Member(name, entry.file_size, partial(_unzipped, opener, entry), _changed(entry))


def _changed(entry: zipfile.ZipInfo) -> float:
    """In a zone that is not stated."""
    try:
        return datetime(*entry.date_time, tzinfo=UTC).timestamp()
    except ValueError:
        return 0


def _unzipped(opener: Opener, entry: zipfile.ZipInfo) -> Chunks:
    left, packed = entry.file_size, _packed(opener, entry)
    try:
        _, _, chunks = next(stream_unzip.stream_unzip(packed, PASSWORD.encode()))
        for chunk in chunks:
            left -= len(chunk)
            if left < 0:
                raise InputError("it is longer than the archive's directory says")
            yield chunk
    except stream_unzip.PasswordError as error:
        raise InputError(f"its password is not '{PASSWORD}': unpack it, and give the files") from error
    except stream_unzip.UnsupportedFeatureError as error:
        raise InputError("it is packed in a way that is not read: unpack it, and give the files") from error
    except (StopIteration, ValueError, OSError, OverflowError, struct.error) as error:
        doubt = f", or its password is not '{PASSWORD}'" if entry.flag_bits & _ENCRYPTED else ""
        raise InputError(f"the archive is damaged here{doubt}") from error
    finally:
        packed.close()


def _packed(opener: Opener, entry: zipfile.ZipInfo) -> Chunks:
    """The archive from this member's header on."""
    with opener() as file:
        file.seek(entry.header_offset)
        header = bytearray(file.read(_LOCAL_HEADER))
        # An archive that was written to a pipe has no sizes here, and only they end a stored member.
        if not any(header[_SIZES_AT : _SIZES_AT + 8]) and entry.file_size <= _LARGEST_SIZE:
            struct.pack_into("<II", header, _SIZES_AT, entry.compress_size, entry.file_size)
        yield bytes(header)
        yield from iter(partial(file.read, CHUNK_BYTES), b"")
