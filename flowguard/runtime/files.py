"""Writing files: where they go, and that they appear whole or not at all."""

import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

from flowguard.errors import OutputError


def user_cache() -> Path:
    return platformdirs.user_cache_path("flowguard", appauthor=False)


@contextmanager
def writing(what: str | Path) -> Iterator[None]:
    """Turn a failure to write, such as a full disk, into an OutputError. A closed pipe is not one."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise OutputError(f"cannot write {what}: {reason}") from error


@contextmanager
def temporary_copy(stream: BinaryIO) -> Iterator[Path]:
    """A file with the stream's bytes. It is closed, as Windows would otherwise let nobody else open it."""
    handle, name = tempfile.mkstemp(prefix="flowguard-")
    try:
        with os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)


@contextmanager
def atomic_output(path: str | Path) -> Iterator[BinaryIO]:
    """A binary stream that replaces `path` only if the block ends without an error."""
    with writing(path):
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
            with Path(path).open("wb") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".flowguard-{secrets.token_hex(6)}.part")
        try:
            with draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def lasting_lines(stream: BinaryIO) -> Iterator[None]:
    """If the stream is a file: what the block writes begins on a new line, and is on the disk afterwards.

    A run that was killed can have left half a line there, which would spoil the next.
    """
    descriptor = None
    with suppress(OSError):
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            descriptor = stream.fileno()
            with Path(f"/dev/fd/{descriptor}").open("rb") as file:  # the stream itself cannot be read
                if status.st_size and os.pread(file.fileno(), 1, status.st_size - 1) != b"\n":
                    stream.write(b"\n")
    yield
    if descriptor is not None:
        stream.flush()
        os.fsync(descriptor)
