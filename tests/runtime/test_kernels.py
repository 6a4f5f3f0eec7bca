import contextlib
import itertools
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from flowguard.runtime.compile_ahead import CALLS
from flowguard.runtime.compiling import checked_kernel, checked_view, kernel
from flowguard.runtime.fingerprints import Fingerprint
from flowguard.runtime.numba_types import describe, rebuild

ROOT = Path(__file__).parents[2]
HELP = "kernels.jsonl is out of date: run `python -m tests.runtime.rehearsal`"


def test_the_first_run_is_told_of_every_kernel_and_call(tmp_path):
    command = [sys.executable, "-m", "tests.runtime.rehearsal", tmp_path / "calls"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    made, listed = (set(path.read_text().splitlines()) for path in (tmp_path / "calls", CALLS))
    assert sorted(json.loads(line)[0] for line in made ^ listed) == [], HELP


def test_the_listed_types_are_rebuilt_as_they_were():
    for line in CALLS.read_text().splitlines():
        _, arguments = json.loads(line)
        assert json.loads(json.dumps([describe(rebuild(kind)) for kind in arguments])) == arguments, HELP


@checked_view
def _between(values, start, stop):
    return values[start:stop]


@checked_kernel
def _slice_and_index(values, start, stop, at):
    part = _between(values, start, stop)
    return part[at], len(part), part.shape[0], len(values[start:]), len(values[:stop])


def test_checked_code_slices_and_indexes_as_numpy_does():
    values, places = np.arange(10, 14, dtype=np.int16), [*range(-6, 7), -(2**63), 2**63 - 1]
    for arguments in itertools.product(places, repeat=3):
        try:
            expected = _slice_and_index.function(values, *arguments)
        except IndexError:
            with pytest.raises(IndexError):
                _slice_and_index(values, *arguments)
        else:
            assert _slice_and_index(values, *arguments) == expected


def fingerprint(source, **options):
    namespace = {"np": np, "__name__": "edited"}
    exec(source, namespace)
    return Fingerprint(kernel(namespace["run"], **options)).digest


@pytest.mark.parametrize(
    "source",
    [
        "def run(x): return x + {}",
        "STEP = {}\ndef run(x): return x + STEP",
        "TABLE = np.zeros(5000); TABLE[2500] = {}\ndef run(x): return TABLE[x]",
        "KIND = np.dtype([('a', 'u{}')])\ndef run(x): return np.zeros(x, KIND)",
        "PAIRS = ((0, b'{}'),)\ndef part(): return PAIRS\ndef run(x): return part()",
        "def make(step):\n    return lambda x: x + step\nrun = make({})",
        "def run(x, step={}): return x + step",
        "STEP = {}\ndef run(x): return [STEP for _ in x]",
        "import enum\nclass Kind(enum.IntEnum): A = {}\ndef run(x): return Kind.A",
        "import numba\n@numba.njit\ndef part(): return {}\ndef run(x): return part()",
    ],
)
def test_a_fingerprint_changes_with_whatever_is_compiled_in_and_with_nothing_else(source):
    first, second = source.format(1), source.format(2)
    assert fingerprint(first) != fingerprint(second)
    assert fingerprint(first) != fingerprint(first, fastmath=True)
    assert fingerprint(first) == fingerprint("UNUSED = 3\n\n" + first)


def test_the_first_run_shows_a_bar_and_can_be_stopped(command, examples, tmp_path):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NUMBA_CACHE_DIR": str(tmp_path)}
    arguments = [*command, "scan", examples / "office.pcap"]
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"Compiling [^\n]*\d%", shown):
            shown += os.read(screen, 1 << 16)
        workers = [child for child in process.children(True) if "compile_worker" in child.cmdline()[-1]]
        process.terminate()
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while part := os.read(screen, 1 << 16):
                shown += part
    os.close(screen)
    assert process.returncode == 143 and b"Traceback" not in shown
    assert workers and not any(worker.is_running() for worker in workers)
    assert not list(tmp_path.rglob("compiled-*"))
