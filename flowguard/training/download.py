"""UNSW-NB15's official partitions, fetched into the user's cache. Nothing else here uses the Internet.

The publisher offers no direct link, so they come from other people's copies. Some of those swap the two
names, and any could change, so a file is known by its digest alone.
"""

import hashlib
import os
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import requests

from flowguard.errors import InputError
from flowguard.pipeline.watcher import Watcher
from flowguard.runtime.files import atomic_output, user_cache, writing

MIRROR_VARIABLE = "FLOWGUARD_UNSW_MIRROR"
MIRRORS = (
    "https://raw.githubusercontent.com/Nir-J/ML-Projects/44bbd02b9e70f74dd915218d5eb702f125341ffc"
    "/UNSW-Network_Packet_Classification",
    "https://raw.githubusercontent.com/shailjaroy/NIDS-UNSW_NB15/HEAD/data",
    "https://huggingface.co/datasets/Mouwiya/UNSW-NB15/resolve/main",
)
TERMS = (
    "UNSW-NB15 is free for academic research, if you cite Moustafa and Slay, 2015. "
    "For other uses, see https://research.unsw.edu.au/projects/unsw-nb15-dataset"
)
ANSWER_SECONDS, STALL_SECONDS = 8.0, 30.0
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Partition:
    name: str
    size: int
    sha256: str


PARTITIONS = (
    Partition(
        "UNSW_NB15_training-set.csv",
        32_293_018,
        "bec7dd5ec88dc2a0ccc7a07879d338395ed7421750f675fd0339e07dfe0648fa",
    ),
    Partition(
        "UNSW_NB15_testing-set.csv",
        15_380_800,
        "734fe6642edf758f7c94d7d9149426b49d202fe8e7bf0bef47392489c3c0a559",
    ),
)


class _Unreachable(InputError):
    """The host does not answer, so its other addresses are not worth the wait."""


def fetch_unsw(watcher: Watcher) -> Path:
    """The folder that holds both partitions. An InputError says what went wrong at each host."""
    folder = user_cache() / "unsw-nb15"
    missing = {one.sha256: one for one in PARTITIONS if not _is_whole(folder / one.name, one)}
    if missing:
        _download(missing, folder, watcher)
    watcher.notice(f"using the data in {folder}")
    return folder


def _is_whole(path: Path, partition: Partition) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == partition.sha256


def _download(missing: dict[str, Partition], folder: Path, watcher: Watcher) -> None:
    mirrors = os.environ[MIRROR_VARIABLE].split() if MIRROR_VARIABLE in os.environ else MIRRORS
    if not mirrors:
        raise InputError(f"{MIRROR_VARIABLE} is empty")
    megabytes = sum(one.size for one in missing.values()) / 1e6
    watcher.notice(f"downloading {megabytes:.0f} MB into {folder}. {TERMS}")
    # The name of a partition that is already here is tried too, since it may hold the other.
    names = [one.name for one in sorted(PARTITIONS, key=lambda one: one.sha256 not in missing)]
    failures: dict[str, InputError] = {}  # by host
    for url in (f"{mirror.rstrip('/')}/{name}" for mirror in mirrors for name in names):
        host = _host(url)
        if isinstance(failures.get(host), _Unreachable):
            continue
        try:
            content = _content(url, watcher)
        except InputError as error:
            if host not in failures or isinstance(error, _Unreachable):
                failures[host] = error
            continue
        digest = hashlib.sha256(content).hexdigest()
        if partition := missing.pop(digest, None):
            _save(content, folder / partition.name)
        elif digest not in {one.sha256 for one in PARTITIONS}:
            failures.setdefault(host, InputError("a file has the wrong SHA-256 digest"))
        if not missing:
            return
    reasons = "; ".join(f"{host}: {error}" for host, error in failures.items())
    raise InputError(reasons or "the copies lack one of the two files")


def _host(url: str) -> str:
    """Without any password."""
    try:
        return urlsplit(url).netloc.rpartition("@")[2] or MIRROR_VARIABLE
    except ValueError:
        return MIRROR_VARIABLE


def _save(content: bytes, path: Path) -> None:
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as file:
        file.write(content)


def _content(url: str, watcher: Watcher) -> bytes:
    sizes = {one.name: one.size for one in PARTITIONS}
    name, content = url.rpartition("/")[2], bytearray()
    watcher.stage(f"Downloading {name}", sizes[name])
    with _response(url) as response:
        if not response.ok:
            raise InputError(f"HTTP status {response.status_code}")
        try:
            for chunk in response.iter_content(_CHUNK):
                content += chunk
                watcher.advance(len(chunk))
                if len(content) > max(sizes.values()):
                    raise InputError("a file is larger than either partition")
        except requests.RequestException as error:
            raise InputError("the transfer was cut short") from error
    return bytes(content)


def _response(url: str) -> requests.Response:
    """On a thread, as requests' own time-out spares the name's look-up, and starts anew for each address."""
    answer: Future[requests.Response] = Future()

    def ask() -> None:
        try:
            answer.set_result(requests.get(url, stream=True, timeout=STALL_SECONDS))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        return answer.result(ANSWER_SECONDS)
    except requests.exceptions.SSLError as error:
        raise _Unreachable("no trusted TLS connection") from error
    except ValueError as error:
        raise _Unreachable("not an http or https address") from error
    except OSError as error:  # as are requests' errors, and TimeoutError
        raise _Unreachable("no connection") from error
