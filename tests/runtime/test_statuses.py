"""Status 1 means alerts, and nothing else."""

import os
import re
import subprocess
import sys

import pytest
import typer

from flowguard.cli.main import app
from flowguard.model import catalog

COMMANDS = [command.callback.__name__ for command in app.registered_commands]


@pytest.mark.parametrize("error", [EOFError("Ran out of input"), typer.Abort(), SystemExit(1)])
def test_what_typer_or_a_library_would_end_with_1_gives_3(cli, monkeypatch, error):
    def fail():
        raise error

    monkeypatch.setattr(catalog, "shipped_models", fail)
    assert cli("models").status == 3


def test_a_broken_install_gives_3(cli_process, tmp_path):
    (tmp_path / "typer.py").write_text("raise ImportError('half installed')")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    outcome = cli_process("scan", "x", "--fail-on-alert", env=os.environ | {"PYTHONPATH": paths})
    assert outcome.status == 3 and "half installed" in outcome.stderr


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_into_a_closed_pipe_gives_0(command, option):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        done = subprocess.run([*command, option], stdout=closed, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_shows_no_python_types(cli, name):
    text = cli(*name.split(), "--help").stdout
    assert "Show this message" in text
    assert not re.findall(r"<(?:bool|str|list)\b|\{\w+\.\.\.\}|\[\[", text)


def test_a_signal_sent_twice_lets_the_clean_up_finish():
    program = """
import signal
from flowguard.runtime.process import unwind_on_signals
unwind_on_signals()
try:
    signal.raise_signal(signal.SIGTERM)
finally:
    signal.raise_signal(signal.SIGTERM)
    print("cleaned")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (143, "cleaned\n")
