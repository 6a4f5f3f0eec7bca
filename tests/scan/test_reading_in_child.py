"""On Linux the command reads in a child process. That changes no result, and the two end together."""

import gzip
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time

import psutil
import pytest

from flowguard.readers.nfstream import naming
from flowguard.runtime import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a thread reads")

START = """
import os, sys, time, pyarrow
from flowguard.readers import reading
pyarrow.set_cpu_count(2)
os.register_at_fork(after_in_child=lambda: open(os.environ["CHILD"], "w").close())
{change}
from flowguard.cli.main import main
main()
"""
ENDLESS = """
def endless(sources, options, progress, *_):
    open(os.environ["CHILD"], "w").write(str(os.getpid()))
    while True:
        progress(1)
        time.sleep(0.01)
        yield from ()
reading.read_flows = endless
"""


@pytest.fixture
def start(tmp_path):
    def started(*arguments, change=""):
        return subprocess.Popen(
            [sys.executable, "-c", START.format(change=change), *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"CHILD": str(tmp_path / "child")},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        )

    return started


def ended(process):
    """Its pipes close only when the child has gone too."""
    out, err = process.communicate(timeout=300)
    return process.returncode, out, err


def endless_reader(tmp_path):
    noted, deadline = tmp_path / "child", time.monotonic() + 60
    while not (noted.exists() and noted.read_text()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return psutil.Process(int(noted.read_text()))


def test_results_reports_and_evidence_are_a_threads(cli, start, examples, tmp_path):
    folder = tmp_path / "inputs"
    folder.mkdir()
    (folder / "cut.pcap").write_bytes((examples / "office.pcap").read_bytes()[:-7])
    (folder / "flows.csv.gz").write_bytes(gzip.compress((examples / "office-netflow.csv").read_bytes()))
    (folder / "nonsense.csv").write_text("a,b\n1,2\n")
    with tarfile.open(folder / "again.tar.xz", "w:xz") as archive:
        archive.add(examples / "office-netflow.csv", "again.csv")
    arguments = ["scan", folder, "--all", "--format", "json", "--evidence", tmp_path / "evidence"]

    def evidence():
        return {path.name: path.read_bytes() for path in (tmp_path / "evidence").iterdir()}

    expected, packets = cli(*arguments), evidence()
    assert expected.json()["incidents"] and packets and "read only in part" in expected.stderr
    shutil.rmtree(tmp_path / "evidence")
    status, out, err = ended(start(*arguments))
    assert (status, out, evidence()) == (expected.status, expected.stdout, packets)
    assert err.splitlines()[-3:] == expected.stderr.splitlines()[-3:]
    assert (tmp_path / "child").exists()


def test_an_incident_past_the_first_flows_is_named_from_the_blocks_that_hold_it(
    cli, start, examples, monkeypatch
):
    change = """
from flowguard.readers.nfstream import naming
from flowguard.readers.capture import timeline
naming.FLOW_BUDGET = 3
def telling(sources, progress, wanted, real=timeline.read_blocks):
    print("blocks known:", bool(sources[0].blocks), file=sys.stderr)
    return real(sources, progress, wanted)
timeline.read_blocks = telling
"""
    monkeypatch.setattr(naming, "FLOW_BUDGET", 3)
    arguments = ["scan", examples / "office.pcap", "--format", "json"]
    status, out, err = ended(start(*arguments, change=change))
    assert (status, out) == (0, cli(*arguments).stdout)
    assert "blocks known: True" in err


def test_progress_reaches_the_total(start, examples):
    change = """
from flowguard.cli.progress import Display
done = []
Display.advance = lambda _, amount: done.append(amount)
Display.stage = lambda _, name, total=None: print(name, sum(done), file=sys.stderr)
"""
    path = examples / "office-netflow.csv"
    _, _, err = ended(start("scan", path, change=change))
    assert f"Scoring {path.stat().st_size}\n" in err


def test_the_childs_memory_counts_as_the_scans():
    program = "held = b'x' * (200 << 20); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        alone = memory._resident_bytes()
        with memory.counting_memory_of(child.pid):
            together = memory._resident_bytes()
        child.communicate(b"\n")
    assert 190 << 20 < together - alone < 240 << 20


def test_a_late_second_signal_does_not_cut_the_readers_tidying_short(start, examples, tmp_path):
    change = """
def slow_to_tidy(sources, options, progress, *_):
    open(os.environ["CHILD"], "w").write(str(os.getpid()))
    try:
        while True:
            progress(1)
            time.sleep(0.01)
            yield from ()
    finally:
        time.sleep(2)
        os.remove(os.environ["CHILD"])
reading.read_flows = slow_to_tidy
"""
    process = start("scan", examples / "office.pcap", change=change)
    reader = endless_reader(tmp_path)
    reader.send_signal(signal.SIGINT)
    time.sleep(1.3)
    process.send_signal(signal.SIGINT)
    assert ended(process) == (130, "", "")
    assert not (tmp_path / "child").exists()


def test_without_room_for_a_process_a_thread_reads(cli, start, examples, tmp_path):
    refusal = "def refuse():\n    raise BlockingIOError\nos.fork = refuse"
    arguments = ["scan", examples / "office-netflow.csv"]
    assert ended(start(*arguments, change=refusal))[:2] == (0, cli(*arguments).stdout)
    assert not (tmp_path / "child").exists()


def test_the_readers_error_keeps_its_line_and_status(cli, start, examples, tmp_path):
    arguments = ["scan", examples / "office-netflow.csv", "--mapping", tmp_path / "mapping.toml"]
    arguments[-1].write_text("this is no mapping")
    assert ended(start(*arguments)) == (2, "", cli(*arguments).stderr)
    assert (tmp_path / "child").exists()


def test_a_bug_in_the_reader_shows_where_it_is(start, examples):
    status, out, err = ended(start("scan", examples / "office.pcap", change="reading.is_capture = None"))
    assert (status, out) == (3, "")
    assert "TypeError" in err and "in _batches" in err


@pytest.mark.parametrize(("stop", "expected"), [(signal.SIGKILL, 3), (signal.SIGTERM, 143)])
def test_a_reader_that_is_killed_gives_no_result(start, examples, tmp_path, stop, expected):
    process = start("scan", examples / "office.pcap", "-o", tmp_path / "found.json", change=ENDLESS)
    endless_reader(tmp_path).send_signal(stop)
    status, _, err = ended(process)
    assert status == expected
    assert err.startswith("error: the process that reads the inputs ended early") == (status == 3)
    assert not (tmp_path / "found.json").exists()


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_the_reader_ends_with_the_command(start, examples, tmp_path, stop, status):
    process = start("scan", examples / "office.pcap", change=ENDLESS)
    endless_reader(tmp_path)
    process.send_signal(stop)
    assert ended(process) == (status, "", "")
