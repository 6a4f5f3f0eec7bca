"""No input is replaced or passed over, and no output is read back as traffic."""

import shutil

import pytest

from flowguard.reports.formats import FORMATS


@pytest.fixture
def folder(examples, tmp_path):
    (folder := tmp_path / "a").mkdir()
    lines = (examples / "office-netflow.csv").read_text().splitlines(keepends=True)
    (folder / "flows.csv").write_text("".join(lines[:40]))
    return folder


def read(cli, *arguments):
    outcome = cli("scan", *arguments, "--format", "json")
    assert outcome.status == 0, outcome.stderr
    return [report["path"] for report in outcome.json()["inputs"]]


@pytest.mark.parametrize("command", ["scan", "convert"])
def test_an_input_in_a_folder_is_not_replaced(cli, folder, command):
    before = (folder / "flows.csv").read_bytes()
    (link := folder.parent / "link.csv").symlink_to(folder / "flows.csv")
    for output in (folder / "flows.csv", link):
        outcome = cli(command, folder, "-o", output)
        assert outcome.status == 2 and "is an input" in outcome.stderr
    assert (folder / "flows.csv").read_bytes() == before


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_convert_replaces_its_table_only_while_the_sources_are_there(cli, folder, name):
    assert cli("convert", folder, "-o", folder / name).status == 0
    first = (folder / name).read_bytes()
    again = cli("convert", folder, "-o", folder / name)
    assert again.status == 0 and "ignored" in again.stderr
    (folder / "flows.csv").rename(folder / "other.csv")
    assert cli("convert", folder, "-o", folder / name).status == 2
    assert (folder / name).read_bytes() == first


@pytest.mark.parametrize("options", [[], ["--all"], ["--incidents"]])
def test_reports_of_every_format_are_ignored_in_a_folder(cli, folder, examples, options):
    for name in FORMATS:
        source = examples / "office-netflow.csv"
        assert cli("scan", source, "--format", name, "-o", folder / f"{name}.log", *options).status == 0
    outcome = cli("scan", folder, "--format", "json")
    assert [report["path"] for report in outcome.json()["inputs"]] == [str(folder / "flows.csv")]
    assert f"and {len(FORMATS) - 3} more" in outcome.json()["notices"][0]


@pytest.mark.parametrize("name", ["report.csv", "report.jsonl", "report"])
def test_a_repeated_command_gives_the_same_file(cli, folder, name):
    assert cli("scan", folder, "-o", folder / name).status == 0
    first = (folder / name).read_bytes()
    again = cli("scan", folder, "-o", folder / name)
    assert (again.status, (folder / name).read_bytes()) == (0, first)
    assert f"ignored flowguard's own output: {folder / name}" in again.stderr


def test_a_named_report_is_read_and_a_folder_of_reports_is_no_all_clear(cli, folder):
    cli("scan", folder, "--all", "-o", folder / "report.csv")
    assert len(read(cli, folder, folder / "report.csv")) == 2
    (folder / "flows.csv").unlink()
    assert cli("scan", folder).status == 3


def test_evidence_is_read_only_when_asked_for(cli, examples, tmp_path):
    shutil.copy(examples / "office.pcap", tmp_path)
    packets = tmp_path / "packets"
    first, again = (cli("scan", tmp_path, "--evidence", packets) for _ in range(2))
    assert (again.status, again.stdout) == (0, first.stdout) and "ignored" in again.stderr
    assert len(read(cli, packets)) == len(list(packets.iterdir())) > len(list(packets.glob("inc-*"))) > 0
    # A case's file repeats its incidents' packets, and they count once.
    whole, saved = (
        {one["verdict"]: one["packets"] for one in cli("scan", path, "--incidents").records()}
        for path in (tmp_path, packets)
    )
    # Out of their context, the infection's unflagged first calls may be flagged too.
    assert 1 <= saved.pop("botnet") / whole.pop("botnet") < 1.3
    assert saved == whole
    assert cli("scan", packets, "--evidence", packets).status == 2


def test_a_linked_folder_is_followed_once(cli, folder, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (tmp_path / "unrelated.txt").write_text("no traffic")
    for link, target in (("current", folder), ("same", folder), ("itself", logs), ("up", tmp_path)):
        (logs / link).symlink_to(target)
    (folder / "back").symlink_to(logs)
    assert read(cli, logs) == [str(logs / "current" / "flows.csv")]
