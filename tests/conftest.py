import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
COMMAND = [sys.executable, "-m", "flowguard"]

os.environ["TZ"] = "UTC"  # some exports' times are taken in the machine's zone
time.tzset()
os.environ["FLOWGUARD_UNSW_MIRROR"] = ""  # no test may download, but from a server of its own


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)

    def records(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]


def run_in_process(*arguments, stdin=b""):
    from flowguard.cli.main import run

    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True) for _ in range(2))
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(out), redirect_stderr(err):
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        status = run([str(argument) for argument in arguments])
    return Outcome(status, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def run_as_process(*arguments, stdin=b"", **popen):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, timeout=300, **popen
    )
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())


@pytest.fixture(scope="session")
def cli():
    """The real command line, run in this process so that torch is imported once."""
    return run_in_process


@pytest.fixture(scope="session")
def cli_process():
    """The real command line in a process of its own, for when the process matters."""
    return run_as_process


@pytest.fixture(scope="session")
def command():
    """The start of an argument list, for tests that drive pipes or signals themselves."""
    return COMMAND


@pytest.fixture(scope="session")
def examples():
    return ROOT / "examples"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data folder is absent")
    return SHARED_DATA
