"""The files of compiled kernels. A file's name tells all that its code depends on, so none is ever stale."""

import hashlib
import os
import secrets
from contextlib import suppress
from pathlib import Path

from flowguard.errors import OutputError
from flowguard.runtime.files import atomic_output, user_cache

KEPT = 16  # files of one kernel: for other argument types, processors and versions
_DIGEST_SIZE = 32


def folders() -> list[Path]:
    """All are read, and the first that can be is written."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "flowguard")]
    return [Path(__file__).parents[1] / "__pycache__" / "kernels", user_cache() / "kernels"]


def writable_folder() -> Path | None:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            trial = folder / f".trial-{secrets.token_hex(6)}"
            trial.touch()  # on Windows, tempfile would try one name after another for hours
            trial.unlink()
            return folder
    return None


def read(name: str, key: str) -> bytes | None:
    """None if there is no such file, or it is damaged."""
    for folder in folders():
        with suppress(OSError):
            saved = (folder / f"{name}-{key}").read_bytes()
            digest, content = saved[:_DIGEST_SIZE], saved[_DIGEST_SIZE:]
            if hashlib.sha256(content).digest() == digest:
                return content
    return None


def write(name: str, key: str, content: bytes) -> None:
    """A full disk costs a compilation, not the scan."""
    if folder := writable_folder():
        with suppress(OSError, OutputError):
            with atomic_output(folder / f"{name}-{key}") as file:
                file.write(hashlib.sha256(content).digest() + content)
            for old in sorted(folder.glob(f"{name}-*"), key=os.path.getmtime)[:-KEPT]:
                old.unlink()
