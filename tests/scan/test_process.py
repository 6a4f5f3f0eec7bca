"""What only a real process shows: start-up, pipes, signals and terminals."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest


@pytest.mark.parametrize("arguments", [["--help"], ["scan", "--help"], ["--version"]])
def test_help_loads_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "flowguard", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "flowguard" in done.stdout and "typer" in imported
    assert not imported & {"torch", "numba", "numpy", "pyarrow", "pandas"}


@pytest.mark.parametrize("errors", [subprocess.PIPE, subprocess.STDOUT])
def test_a_closed_pipe_ends_quietly_and_keeps_the_status(command, examples, errors):
    arguments = [*command, "scan", examples / "office-netflow.csv", "--all", "--fail-on-alert"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=errors) as process:
        assert any(line.startswith(b"{") for line in process.stdout)
        process.stdout.close()
        said = process.stderr.read().decode() if process.stderr else ""
    assert process.returncode == 1
    assert "Traceback" not in said and "pipe" not in said.lower()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_nothing_behind(command, examples, tmp_path, number, status):
    arguments = [*command, "scan", "-", "-o", tmp_path / "out.json"]
    with subprocess.Popen(
        arguments,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        process.stdin.write(
            (examples / "office.pcap").read_bytes()
        )  # more than a pipe holds, so it is being read
        process.stdin.close()
        time.sleep(0.3)
        assert list(tmp_path.iterdir())
        process.send_signal(number)
        said = process.stderr.read().decode()
    assert process.returncode == status
    assert "Traceback" not in said
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_progress_and_the_table(command, examples, tmp_path):
    screen, terminal = pty.openpty()
    arguments = [*command, "scan", examples / "office.pcap"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        arguments, stdout=terminal, stderr=terminal, cwd=tmp_path, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while part := os.read(screen, 1 << 16):
                shown += part
    os.close(screen)
    assert process.returncode == 0
    assert b"Reading" in shown and b"192.168.1.66" in shown and b'{"input"' not in shown
    assert not list(tmp_path.iterdir())


def test_a_signal_during_an_import_waits_for_its_end(tmp_path):
    """An exception raised while PyTorch's C++ code is loading aborts the process."""
    (tmp_path / "slow.py").write_text(
        "import signal, time\nsignal.raise_signal(signal.SIGTERM)\ntime.sleep(0.1)\nprint('loaded')\n"
    )
    script = (
        "import time\nfrom flowguard.cli import main\n"
        "main.app.command('wait')(lambda: (__import__('slow'), time.sleep(60)))\nmain.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "wait"], cwd=tmp_path, capture_output=True, timeout=30
    )
    assert (done.returncode, done.stdout, done.stderr) == (143, b"loaded\n", b"")


AWKWARD_MOMENTS = {
    "finaliser": "type('Brief', (), {'__del__': lambda _: stop()})(); print('past')",
    "kernel": "exec('stop(); print(\"past\")', {'__name__': 'llvmlite.binding', 'stop': stop})",
    "thread": "pool = ThreadPoolExecutor(); pool._adjust_thread_count = stop; pool.submit(id); print('past')",
}


@pytest.mark.parametrize("moment", AWKWARD_MOMENTS)
def test_a_signal_at_an_awkward_moment_takes_effect_just_after_it(moment):
    script = (
        "import signal, time\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "from flowguard.cli import main\nstop = lambda: signal.raise_signal(signal.SIGTERM)\n"
        f"@main.app.command()\ndef wait():\n    {AWKWARD_MOMENTS[moment]}; time.sleep(60)\nmain.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "wait"], capture_output=True, timeout=30)
    assert (done.returncode, done.stdout, done.stderr) == (143, b"past\n", b"")


@pytest.mark.parametrize("closed", [[2], [0, 2]])
def test_a_closed_standard_error_changes_no_result(cli, cli_process, examples, closed):
    arguments = ["scan", examples / "office-netflow.csv"]
    outcome = cli_process(*arguments, preexec_fn=lambda: list(map(os.close, closed)))
    assert (outcome.status, outcome.stdout) == (0, cli(*arguments).stdout)


def test_a_result_for_a_closed_standard_output_is_an_error(cli_process, examples):
    arguments = ["scan", examples / "office-netflow.csv", "-o", "/dev/stdout"]
    assert cli_process(*arguments, preexec_fn=lambda: list(map(os.close, [1, 2]))).status == 3


def test_a_scan_imports_pandas_only_for_dates_that_need_it(examples, tmp_path):
    def scanned(path):
        command = [sys.executable, "-X", "importtime", "-m", "flowguard", "scan", path, "--all"]
        done = subprocess.run(command, capture_output=True, text=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        return imported, [json.loads(line)["start"] for line in done.stdout.splitlines()]

    imported, _ = scanned(examples / "office.pcap")
    assert "torch" in imported and not imported & {"pandas.core", "scipy.linalg"}
    assert "pandas.core" not in scanned(examples / "office-netflow.csv")[0]
    times = ["3 Jan 2024 10:00:00 +0100", "3 Foo 2024 10:00:00 +0100"]
    rows = [f"{start},10.0.0.1,10.0.0.2,4000,80,6,3,300" for start in times]
    header = "start,src_ip,dst_ip,src_port,dst_port,protocol,src_packets,src_bytes"
    (tmp_path / "flows.csv").write_text("\n".join([header, *rows, ""]))
    imported, starts = scanned(tmp_path / "flows.csv")
    assert "pandas.core" in imported
    assert list(filter(None, starts)) == ["2024-01-03T09:00:00.000000Z"]
