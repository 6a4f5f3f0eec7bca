"""An archive's files as a folder would list them, with those of the archives inside it."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from xopen import xopen

from flowguard.errors import InputError
from flowguard.readers.archives.members import (
    MAX_DEPTH,
    MAX_HELD,
    Allowance,
    Member,
    Memory,
    Opener,
    PastLimitError,
    chunks_of,
    unreadable,
)

LEFT_OUT = (".", "nfcapd.current")  # of a folder too: hidden files, and the one that nfcapd has not finished
MAX_NAME = 300  # characters that are shown
_MARK_BYTES = 512
_ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")
_TAR = re.compile(rb".{257}ustar(\x0000|  \x00)", re.DOTALL)


@dataclass(frozen=True)
class Listed:
    member: Member  # its name is empty if it stands for the archive itself, and tells what was wrong
    size: int  # its share of the archive's bytes on disk
    most: int  # the bytes to which it may expand, if it is compressed in its turn


def is_archive(head: bytes) -> bool:
    return bool(_ZIP.match(head) or _TAR.match(head))


def list_archive(opener: Opener, head: bytes, size: int, memory: Memory) -> list[Listed]:
    """`head` is the decompressed start. Raises InputError if the archive is past a limit."""
    allowance = Allowance(size, memory)
    members = list(_files(opener, head, allowance, depth=1))
    total = max(sum(member.length for member in members), 1)
    return [
        Listed(
            member,
            size * member.length // total,
            max(allowance.most * member.length // total, allowance.most // len(members)),
        )
        for member in members
    ]


def _files(opener: Opener, head: bytes, allowance: Allowance, depth: int) -> Iterator[Member]:
    if depth > MAX_DEPTH:
        raise PastLimitError(f"archives are nested more than the limit of {MAX_DEPTH} deep")
    members, trouble = [], None
    try:
        for member in _members(opener, head, allowance):
            parts = [part for part in member.name.split("/") if part not in ("", ".")]
            if not any(map(_is_hidden, parts)):
                members.append(replace(member, name=_as_text("/".join(parts) or "?")))
    except PastLimitError:
        raise
    except InputError as error:
        trouble = f"{error}; any later members are lost" if members else str(error)
    for member in sorted(members, key=_place_in_folder):
        yield from _with_inner_files(member, allowance, depth)
    if trouble or not members:
        yield unreadable("", trouble or "the archive holds no files")


def _members(opener: Opener, head: bytes, allowance: Allowance) -> Iterator[Member]:
    # These are imported only now, to keep the scan of a small capture quick to start.
    from flowguard.readers.archives.tars import tar_members
    from flowguard.readers.archives.zips import zip_members

    with opener() as file:
        is_compressed = not is_archive(file.read(_MARK_BYTES))
    if _TAR.match(head):
        return tar_members(opener, is_compressed, allowance)
    if is_compressed:
        raise InputError("this is a zip archive that was compressed again: decompress it")
    return zip_members(opener, allowance)


def _with_inner_files(member: Member, allowance: Allowance, depth: int) -> Iterator[Member]:
    """The member itself, unless it is an archive. That is held in memory, as it is not read in order."""
    head = b""
    # Any trouble is reported when the member is read. Each decompressor has error classes of its own.
    with (
        suppress(Exception),
        io.BufferedReader(member.open()) as packed,
        xopen(packed, "rb", threads=0) as file,
    ):
        head = file.read(_MARK_BYTES)
    if not is_archive(head):
        yield member
    elif not allowance.memory.take(member.length):
        reason = f"archives inside others are past the limit of {MAX_HELD >> 20} MiB: unpack the outer one"
        yield unreadable(member.name, reason)
    else:
        content = io.BytesIO()
        with suppress(InputError), member.open() as stream:  # the inner archive then shows as cut short
            content.writelines(chunks_of(stream.read, member.length))
        for inner in _files(partial(io.BytesIO, content.getvalue()), head, allowance, depth + 1):
            yield replace(inner, name=f"{member.name}/{inner.name}".rstrip("/"))


def _is_hidden(part: str) -> bool:
    return (part.startswith(LEFT_OUT) and part != "..") or part == "__MACOSX"


def _as_text(name: str) -> str:
    """Nothing is ever written under a member's name. It is only shown."""
    if len(name) > MAX_NAME:
        name = f"{name[: MAX_NAME // 2]}...{name[-MAX_NAME // 2 :]}"
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def _place_in_folder(member: Member) -> tuple[list[str], str]:
    """A folder's own files come before those of its folders."""
    *folders, name = member.name.split("/")
    return folders, name
