"""--since and --until."""

from datetime import UTC, datetime

import pytest

import flowguard
from tests.unattended import logs

LAST_PROBES = "2023-11-14 23:00:02.39"  # only the scan's last probe starts later


@pytest.fixture
def log(tmp_path):
    (tmp_path / "conn.log").write_bytes(logs.header() + b"".join(logs.port_scan(0)))
    return tmp_path / "conn.log"


def test_two_ranges_give_the_verdicts_of_one_scan(cli, log):
    before, after = (cli("scan", log, option, LAST_PROBES).records() for option in ("--until", "--since"))
    assert len(after) == 1  # and flagged, as only the probes before it can show

    def judged(records):
        return [(one["event_id"], one["verdict"], pytest.approx(one["score"], abs=0.01)) for one in records]

    assert judged(before + after) == judged(cli("scan", log).records())


@pytest.mark.parametrize(
    "since",
    [
        ["2023-11-14T23:00:02Z"],
        ["2023-11-15 00:00:02+01:00"],
        ["2023-11-15 00:00:02", "--timezone", "Europe/Paris"],
        ["14 Nov 2023 23:00:02"],
        ["Nov 14, 2023 11:00:02 PM"],
        ["14/11/2023 23:00:02"],
        ["1700002802"],
    ],
)
def test_times_as_people_write_them(cli, log, since):
    document = cli("scan", log, "--format", "json", "--since", *since).json()
    assert (document["settings"]["since"], len(document["flows"])) == ("2023-11-14T23:00:02Z", 21)


@pytest.mark.parametrize("text", ["soon", "14:30", "03/04/2023", "20231114", ""])
def test_a_time_that_is_unclear_is_refused(cli, log, text):
    outcome = cli("scan", log, "--since", text)
    assert (outcome.status, "write it as" in outcome.stderr) == (2, True)


def test_a_range_without_flows_is_no_all_clear(cli, log):
    outcome = cli("scan", log, "--since", "2024-01-01")
    assert (outcome.status, outcome.stdout) == (3, "")
    assert "none of the 120 flows that were read starts since 2024-01-01T00:00:00Z" in outcome.stderr
    assert cli("scan", log, "--since", "2024-01-01", "--until", "2023-01-01").status == 2


def test_from_python_and_with_a_state(log, tmp_path):
    since = datetime(2023, 11, 14, 23, 0, 2, tzinfo=UTC)
    assert len(flowguard.scan(log, since=since, state=tmp_path / "state").flows) == 21
    with log.open("ab") as file:
        file.writelines(logs.port_scan(0, [121]))
    assert len(flowguard.scan(log, state=tmp_path / "state").flows) == 1


def test_a_since_that_moves_on_takes_nothing_from_an_incident(runs):
    runs.append("conn.log", logs.header() + b"".join(logs.port_scan(0)))
    (first,) = runs()["incidents"]
    runs.append("conn.log", b"".join(logs.port_scan(20, range(121, 131))))
    (grown,) = runs("--since", logs.START + 10)["incidents"]
    assert (grown["id"], grown["flows"]) == (first["id"], 130)
