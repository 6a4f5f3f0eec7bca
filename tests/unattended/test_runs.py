"""One run after another: statuses, inputs that change, and a state that goes wrong."""

import gzip
import json
import os
import sqlite3
import stat
import subprocess
import sys
import time
import zipfile
from contextlib import closing

import pytest

import flowguard
from flowguard.pipeline.state import database
from flowguard.reports.formats import FORMATS
from tests.unattended import logs

SCAN = logs.header() + b"".join(logs.port_scan(0))


def test_only_new_alerts_fail_and_nothing_new_is_no_all_clear(runs):
    runs.append("conn.log", SCAN)
    assert len(runs("--fail-on-alert", status=1)["flows"]) == 120
    again = runs.raw("--fail-on-alert")
    assert (again.status, again.stdout) == (0, "")
    assert again.stderr.startswith("Nothing new was read since the last run. No traffic examined, 1 input")
    runs.append("conn.log", logs.visit(60, 50_000))
    later = runs("--fail-on-alert")
    assert later["headline"].startswith("No new or changed incidents")
    assert (later["inputs"][0]["flows"], later["incidents"], later["cases"]) == (1, [], [])


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_tells_a_case_that_has_gained_an_incident_and_then_nothing(runs, name):
    runs.append("conn.log", SCAN)
    (first,) = runs()["incidents"]
    runs.append("conn.log", b"".join(logs.port_scan(6 * 3600)))
    grown = runs.raw("--format", name, "--incidents")
    assert grown.status == 0
    assert grown.stderr.splitlines()[-1].startswith("1 new or changed incident")
    if name in ("jsonl", "csv", "ecs", "ocsf", "eve", "cef"):
        assert first["case"] in grown.stdout
        assert first["id"] not in grown.stdout
    assert runs.raw("--format", name).status == 0


def test_nothing_new_loads_no_model(runs):
    runs.append("conn.log", SCAN)
    runs()
    code = "import flowguard, sys; flowguard.scan(sys.argv[1], state=sys.argv[2])"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, runs.inputs, runs.state]).returncode == 0


def test_python_and_a_state_inside_the_scanned_folder(runs):
    runs.append("conn.log", SCAN)
    counts = [len(flowguard.scan(runs.inputs, state=runs.inputs / "state").flows) for _ in range(2)]
    assert counts == [120, 0]


def test_copies_and_archives_of_what_was_read_are_nothing_new(runs):
    runs.append("conn.log", SCAN)
    runs()
    runs.append("conn.log.gz", gzip.compress(SCAN)[:-300])  # still being written
    runs.append("empty.log", b"")
    with zipfile.ZipFile(runs.inputs / "week.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("monday/conn.log", SCAN)
        archive.writestr("tuesday/conn.log", SCAN + logs.visit(60, 50_000))
    assert [flow["src_port"] for flow in runs("--all")["flows"]] == [50_000]


def test_an_export_that_overlaps_the_last_one(runs):
    visits = [logs.visit(1800 * at, 50_000 + at) for at in range(10)]
    for number, lines in enumerate((visits[:8], visits[1:])):
        runs.append(f"{number}.log", logs.header() + b"".join(lines))
        runs("--all")
    assert [flow["src_port"] for flow in runs.flows] == list(range(50_000, 50_010))


def test_a_json_document_that_is_written_again_with_more(runs):
    rows = [logs.visit(86_400 * at, 50_000 + at).decode().split() for at in range(4)]
    records = [dict(zip(logs.CONN_FIELDS.split(), row, strict=True)) for row in rows]
    for count in (3, 4):
        (runs.inputs / "conn.json").write_text(json.dumps(records[:count], indent=2))
        runs("--all")
    assert [flow["row"] for flow in runs.flows] == [1, 2, 3, 4]


def test_a_last_line_without_its_end_is_read_once_the_file_is_at_rest(runs):
    runs.append("conn.log", logs.header() + logs.visit(0, 50_000) + logs.visit(9, 50_001)[:-1])
    assert "still being written" in runs("--all")["notices"][-1]
    os.utime(runs.inputs / "conn.log", (0, 0))
    runs("--all")
    assert [flow["src_port"] for flow in runs.flows] == [50_000, 50_001]
    runs.append("conn.log", b"\n" + logs.visit(19, 50_002))
    assert [(flow["src_port"], flow["row"]) for flow in runs("--all")["flows"]] == [(50_002, 3)]


@pytest.mark.parametrize(("age", "read"), [(3600, 0), (-3600, 1)])
def test_a_shorter_file_with_the_same_start_is_a_copy_only_if_it_is_older(runs, age, read):
    lines = [logs.header(), *(logs.visit(at, 50_000 + at) for at in range(800))]
    runs.append("conn.log", b"".join(lines))
    runs()
    runs.append("conn.log.1", b"".join(lines[:750]))
    os.utime(runs.inputs / "conn.log.1", (time.time() - age,) * 2)
    assert len(runs()["inputs"]) == read


def test_a_sensors_logs_of_no_use_are_no_fault_and_are_opened_once(runs):
    others = {
        "weird.log": logs.header("weird", "ts name") + logs.row(float(logs.START), "odd"),
        "conn-summary.23:00:00-00:00:00.log.gz": gzip.compress(b">== Total === 2023-11-14-23-00-00\n"),
        "stderr.log": b"listening on eth0\n\n",
    }
    runs.append("conn.log", SCAN)
    for name, content in others.items():
        runs.append(name, content)
    assert len(runs()["inputs"]) == 4
    assert runs()["inputs"] == []
    runs.append("stdout.log", b"max memory size         (kbytes, -m) unlimited\n" * 2)
    assert [one["format"] for one in runs()["inputs"]] == ["zeek-other"]


def test_what_is_allowed_later_is_withdrawn(runs, tmp_path):
    runs.append("conn.log", SCAN)
    (incident,) = runs()["incidents"]
    (tmp_path / "allow").write_text("10.0.0.66\n")
    runs.append("conn.log", logs.visit(60, 50_000))
    document = runs("--allow", tmp_path / "allow")
    assert document["state"]["withdrawn"] == [incident["id"], incident["case"]]
    assert document["notices"][-1].endswith(f"no longer flagged: {incident['id']}, {incident['case']}")


def test_a_state_that_was_copied_is_made_private_again(runs):
    runs.append("conn.log", SCAN)
    runs()
    (runs.state / "state.sqlite").chmod(0o644)
    runs()
    assert stat.S_IMODE((runs.state / "state.sqlite").stat().st_mode) == 0o600


def test_what_cannot_be_read_is_never_nothing_new(runs):
    runs.append("empty.log", b"")
    assert runs.raw().status == 3
    runs.append("conn.log", SCAN)
    runs()
    runs.append("junk.bin", bytes(range(256)))
    for _ in range(2):
        assert "1 input unusable" in runs(status=4)["headline"]
    assert runs.raw(inputs=runs.inputs / "missing.log").status == 3


def test_an_unchanged_input_is_not_replaced_by_the_output(runs):
    runs.append("conn.log", SCAN)
    runs()
    assert runs.raw("-o", runs.inputs / "conn.log", "--format", "jsonl").status == 2


def test_a_run_whose_output_is_lost_is_repeated(runs, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    runs.append("conn.log", SCAN)
    with monkeypatch.context() as patch:
        patch.setattr("flowguard.cli.scan.render", closed)
        assert "report these results again" in runs.raw().stderr
    assert len(runs()["flows"]) == 120


def test_two_runs_at_once_append_each_event_once_after_a_killed_runs_half_line(runs, command, tmp_path):
    runs.append("conn.log", SCAN)
    events = tmp_path / "events"
    events.write_text('{"half')
    with events.open("ab") as stream:
        arguments = [*command, "scan", runs.inputs, "--state", runs.state, "--incidents"]
        both = [subprocess.Popen(arguments, stdout=stream, stderr=subprocess.DEVNULL) for _ in range(2)]
        assert [process.wait() for process in both] == [0, 0]
    _, line = events.read_text().splitlines()
    assert json.loads(line)["flows"] == 120
    assert [stat.S_IMODE(one.stat().st_mode) for one in (runs.state, *runs.state.iterdir())] == [0o700, 0o600]


def test_a_run_does_not_wait_for_ever(runs, monkeypatch):
    monkeypatch.setattr(database, "PATIENCE", 0)
    with database.open_database(runs.state, print):
        outcome = runs.raw()
    assert (outcome.status, "another run" in outcome.stderr) == (3, True)


def test_changed_options_are_told(runs):
    runs.append("conn.log", SCAN)
    runs()
    assert runs("--sensitivity", "high")["notices"] == [
        "--sensitivity changed since the last run; earlier traffic is not read again"
    ]


def test_the_home_network_is_not_forgotten(runs):
    runs.append("conn.log", logs.header() + logs.visit(0, 50_000, "192.0.2.5", "192.0.2.9"))
    runs()
    runs.append("conn.log", logs.visit(9 * 86_400, 50_001, "192.0.2.5"))
    assert runs()["settings"]["home_net_inferred"] == ["192.0.2.0/24"]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda content: b"not a database" * 99, "is damaged"),
        (lambda content: content[: len(content) // 2], "is damaged"),
        ("UPDATE parts SET content = x'00' WHERE name GLOB 'hour/*'", "is damaged"),
        ("DELETE FROM parts WHERE name = 'notes'", "is damaged"),
        ("PRAGMA user_version = 99", "has format 99"),
    ],
)
def test_a_damaged_state_gives_one_error(runs, harm, message):
    runs.append("conn.log", SCAN)
    runs()
    file = runs.state / "state.sqlite"
    if callable(harm):
        file.write_bytes(harm(file.read_bytes()))
    else:
        with closing(sqlite3.connect(file, isolation_level=None)) as connection:
            connection.execute(harm)
    runs.append("conn.log", logs.visit(60, 50_000))
    outcome = runs.raw()
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (3, "", 1)
    assert message in outcome.stderr


@pytest.mark.parametrize("option", [["--each"], ["--until", "2030-01-01"], ["--evidence", "packets"]])
def test_options_that_a_state_would_spoil_are_refused(runs, option):
    outcome = runs.raw(*option)
    assert (outcome.status, option[0] in outcome.stderr) == (2, True)
