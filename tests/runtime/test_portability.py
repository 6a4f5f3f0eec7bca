"""Every command, without the calls that only POSIX has, and with a code page as the default encoding."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import flowguard
from flowguard.cli.main import app
from flowguard.runtime import process
from tests.training import tables

PACKAGE = str(Path(flowguard.__file__).parent)
# One process runs them all, so that PyTorch loads once.
RUN_EACH = """
import json, sys, warnings
from flowguard.cli.main import run
from flowguard.training import tuning
tuning.STEPS_PER_EPOCH, tuning.SCENES_PER_EPOCH = 3, 20
warnings.filterwarnings("error", category=EncodingWarning, module="flowguard")
for arguments in json.loads(sys.argv[1]):
    assert run(arguments) == 0, arguments
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in for Windows reads /proc")


@pytest.fixture
def like_windows(tmp_path):
    shutil.copy(Path(__file__).with_name("like_windows.py"), tmp_path / "sitecustomize.py")
    paths = os.pathsep.join([str(tmp_path), str(Path(PACKAGE).parent)])
    environment = os.environ | {"PYTHONPATH": paths, "PACKAGE_FOLDER": PACKAGE, "TMPDIR": str(tmp_path)}
    environment |= {"PYTHONIOENCODING": "cp1252", "PYTHONWARNDEFAULTENCODING": "1"}

    def python(*arguments, stdin=b""):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, env=environment, cwd=tmp_path)

    return python


@pytest.mark.parametrize(
    "program",
    [
        "import os; os.pread",
        "import fcntl",
        "import subprocess; subprocess.Popen('true', pass_fds=[1])",
        "import os; file = open('a', 'wb'); os.replace('a', 'b')",
    ],
)
def test_the_stand_in_refuses_what_windows_would(like_windows, program):
    done = like_windows("-c", f"exec(compile({program!r}, '{PACKAGE}/any.py', 'exec'))")
    assert done.returncode and b"Windows" in done.stderr


def test_every_command_works(like_windows, tmp_path, examples, cli):
    capture, export = str(examples / "office.pcap"), str(examples / "office-netflow.csv")
    tables.netflow().to_csv(tmp_path / "labelled.csv", index=False)
    (tmp_path / "quick.toml").write_text(tables.QUICK)
    archive = shutil.make_archive(tmp_path / "packed", "zip", examples, "office.pcap")
    (tmp_path / "page.html").write_text("to be replaced")
    commands = [
        ["scan", "-", "--all", "-o", "piped.jsonl", "--evidence", "evidence"],
        ["scan", archive, "-o", "page.html"],
        ["scan", export, "--timezone", "Europe/Paris", "--format", "table"],
        *[["scan", export, "--state", "state", "-o", name] for name in ("first.jsonl", "again.jsonl")],
        ["explain", capture, "--host", "192.168.1.66"],
        ["convert", capture, "--meter", "nfstream", "-o", "flows.parquet"],
        ["train", "--dataset", "nf-unsw", "--data", "labelled.csv", "--config", "quick.toml", "--out", "m"],
        ["evaluate", "--model", "m", "--data", "labelled.csv", "--out", "scores"],
        ["tune", export, "--epochs", "1", "--out", "tuned"],
        ["models", "general"],
    ]
    assert {command[0] for command in commands} == {one.callback.__name__ for one in app.registered_commands}
    done = like_windows("-c", RUN_EACH, json.dumps(commands), stdin=Path(capture).read_bytes())
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    assert b"Traceback" not in done.stderr and b"not named" not in done.stderr

    piped = [json.loads(line) for line in (tmp_path / "piped.jsonl").read_bytes().splitlines()]
    found = [(flow["verdict"], flow["application"]) for flow in piped]
    assert found == [
        (flow["verdict"], flow["application"]) for flow in cli("scan", capture, "--all").records()
    ]
    assert list((tmp_path / "evidence").iterdir()) and not list(tmp_path.glob("flowguard-*"))


def test_a_table_in_a_temporary_file_works(like_windows):
    program = (
        "import time, pyarrow as pa; from flowguard.runtime.mapped import mapped_table\n"
        "part = pa.table({'a': [1, 2]}); table = mapped_table([part], part.schema); time.sleep(0.1)\n"
        "print(table['a'].to_pylist())"
    )
    done = like_windows("-c", program)
    assert done.stdout == b"[1, 2]\n" and b"Traceback" not in done.stderr


def test_the_first_run_compiles_in_workers(like_windows):
    program = (
        "from flowguard.runtime.compile_ahead import CALLS, _compile\n"
        "print(_compile(CALLS.read_bytes().splitlines(keepends=True)[-2:]))"
    )
    assert like_windows("-c", program).stdout == b"True\n"


def test_a_signal_during_an_import_still_ends_the_command(like_windows, tmp_path):
    (tmp_path / "slow.py").write_text("import signal\nsignal.raise_signal(signal.SIGTERM)\n")
    program = (
        "import time; from flowguard.runtime.process import unwind_on_signals\n"
        "unwind_on_signals(); import slow\nfor _ in range(3000): time.sleep(0.01)"
    )
    assert like_windows("-c", program).returncode == 143


def test_text_beyond_the_code_page_is_written_as_utf8(like_windows):
    done = like_windows("-m", "flowguard", "convert", "流量.pcap", "-o", "out.csv")
    assert done.returncode == 3 and "流量.pcap: cannot be opened" in done.stderr.decode()


@pytest.mark.parametrize("is_conda", [True, False])
def test_conda_s_cpp_library_is_loaded_only_under_conda(tmp_path, monkeypatch, is_conda):
    """`make installs` runs the real thing."""
    loaded = []
    (tmp_path / ("conda-meta" if is_conda else "lib")).mkdir()
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setattr("ctypes.CDLL", loaded.append)
    process.load_condas_cpp_library()
    assert loaded == ["libstdc++.so.6"] * is_conda
