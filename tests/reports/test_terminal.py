import io
import json
from dataclasses import replace

import numpy as np
import pytest
from rich.cells import cell_len

from flowguard.incidents.collector import Collector
from flowguard.readers.inputs import InputReport
from flowguard.readers.own_output import is_report
from flowguard.reports.formats import render
from flowguard.reports.overview import closing_line
from flowguard.reports.result import Result
from flowguard.reports.text import printable
from tests.reports import scored, told
from tests.reports.scored import flows, hosts, port_scan, rendered, result_of


class Terminal(io.BytesIO):
    def isatty(self):
        return True


def test_it_fits_80_columns_without_colour_most_severe_first():
    text = rendered(result_of(scored.varied(), keep_all=True, path="long/" * 30 + "界" * 50), "table")
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "\x1b" not in text
    assert text.index("HIGH") < text.index("MEDIUM") < text.index("LOW")
    assert "6 incidents: 2 high, 2 medium, 2 low" in text
    assert "[2001:db8::7]:32768 > [fd00::22]:22" in text


def test_a_clean_result_says_how_much_was_examined():
    result = result_of(flows(1200, "benign", "10.0.0.5", "10.0.0.9", 80))
    result.inputs[0].skip("not IP", 17)
    text = rendered(result, "table")
    assert "1,217 packets" in text and "17 not IP" in text
    assert (
        closing_line(result)
        == "No incidents. 1,200 flows examined over 20 min, none flagged. Model: general."
    )


def test_the_closing_line_tells_of_cases_and_leads():
    result = result_of(flows(3, "botnet", "10.0.0.5", "198.51.100.9", 443))
    assert f". 1 case, rated {result.cases[0].severity}. 3 flows examined" in closing_line(result)
    doubtful = result_of(flows(3, "benign", "10.0.0.5", "198.51.100.9", 443, score=0.3))
    assert closing_line(doubtful).startswith("No incidents. 1 lead worth a look. 3 flows examined")


def test_nothing_read_does_not_look_like_nothing_found():
    result = Result(Collector().finish(), [InputReport("x.pcap", error="the file is empty")])
    for format in ("table", "html"):
        text = rendered(result, format)
        assert "Nothing was examined" in text and "the file is empty" in text
        assert "No incidents" not in text


def test_a_partly_read_input_qualifies_a_clean_result():
    result = result_of(flows(5, "benign", "10.0.0.5", "10.0.0.9", 80))
    result.inputs[0].partial = True
    assert closing_line(result).startswith("No incidents, but the result is limited: 1 input unusable")


def test_many_incidents_are_cut_short_and_counted_unless_asked_for():
    targets = hosts("12.0.0.0", 100 * 256).take(np.arange(100) * 256)
    result = result_of(flows(100, "web", hosts("11.0.0.0", 100), targets, 80))
    text = rendered(result, "table")
    assert "and 89 more cases" in text and len(text.splitlines()) < 80
    for incident in result.incidents[:11]:
        assert incident.id in text and f"{incident.start:%H:%M:%S}" in text
    assert rendered(result, "table", incidents=True).count("  filter  frame.") == 100


def test_markup_and_escapes_stay_text_on_a_colour_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("NO_COLOR", raising=False)
    stream = Terminal()
    render(
        result_of(flows(2, "botnet", "10.0.0.5", "10.0.0.9", 80, hostname=scored.HOSTILE[1:3])),
        "table",
        stream,
        incidents=True,
    )
    text = stream.getvalue().decode()
    assert "\x1b[1;31mHIGH" in text
    assert r"\x1b[2J\x1b]0;title\x07" in text and scored.HOSTILE[2] in text


@pytest.mark.parametrize("text", scored.HOSTILE)
def test_a_host_s_name_and_users_stay_text(text):
    result = result_of(flows(2, "botnet", "10.0.0.5", "10.0.0.9", 80, **scored.saying(text)))
    shown = f"host 10.0.0.5, {printable(text)}, user {printable(text)}"
    assert shown.replace(" ", "") in "".join(rendered(result, "table").split())


def words(result, incidents=False):
    return " ".join(rendered(result, "table", incidents).split())


def test_it_opens_with_who_is_infected_and_tells_the_case_in_order():
    text = rendered(told.takeover(), "table")
    assert text.startswith(
        "1 host looks infected:\n- Files-1 (10.0.0.9, ann), since 2024-06-01 12:01:30 UTC\n"
    )
    story = [line for line in text.splitlines() if line[:1].isdigit()][1:]
    assert story == [
        "12:00:00  203.0.113.7 scanned 10.0.0.9.",
        "12:01:00  203.0.113.7 guessed passwords.",
        "12:01:30  [not flagged] A login as shell.example worked.",
        "2024-06-02",
        "12:00:00  [not flagged] 10.0.0.9 connected back.",
    ]
    assert "1 case, rated high" in text and "HIGH      Files-1 looks infected\n" in text
    assert "  outcome - a login as shell.example worked\n          - a connection back\n" in text
    assert "  IOCs    203.0.113.7, shell.example\n" in text


def test_without_an_infection_it_opens_with_what_worked_or_that_nothing_did():
    assert words(told.takeover(infected=False)).startswith(
        "1 case shows signs of success: - a login as shell.example worked, a connection back"
    )
    assert words(result_of(port_scan())).startswith(
        "1 incident, with no sign of success in the traffic: - Scan from 10.0.0.5 to 10.0.0.9 on 1,000 ports"
    )


def test_a_flood_is_not_said_to_have_failed():
    assert words(result_of(flows(200, "dos", "10.0.0.5", "10.0.0.9", 80))).startswith(
        "1 incident to look into"
    )


def test_a_long_case_keeps_its_successes_and_counts_the_steps_left_out():
    result = told.takeover(filler=400)
    assert "... 392 more steps 2024-06-02 12:00:00 [not flagged] 10.0.0.9 connected back" in words(result)
    assert words(result, incidents=True).count("It asked again") == 400


def test_the_answer_is_repeated_only_if_it_would_scroll_out_of_sight():
    result = told.takeover(filler=400)
    assert words(told.takeover()).count("1 host looks infected") == 1
    assert words(result, incidents=True).count("1 host looks infected") == 2


def test_without_incidents_the_leads_are_told_with_their_reasons():
    text = words(told.only_leads(7))
    assert text.startswith("Result No incidents 7 leads worth a look")
    assert "7 conversations not flagged, but worth a look" in text
    assert text.count("why - a name that few look up - a second reason") == 5 and "and 2 more leads" in text


@pytest.mark.parametrize("verdict, listed", [("scan", True), ("botnet", False)])
def test_only_a_scan_has_open_ports(verdict, listed):
    result = result_of(flows(3, verdict, "10.0.0.5", "10.0.0.9", [22, 80, 443], dst_flags=0x12))
    assert ("open 22/tcp, 80/tcp, 443/tcp" in words(result, incidents=True)) == listed


def test_a_folder_takes_two_lines_and_its_unused_log_is_called_ignored(cli, tmp_path):
    flow = {"ts": 1717243200.0, "uid": "C1", "id.orig_h": "10.0.0.5", "id.orig_p": 40000, "proto": "udp"}
    flow |= {"id.resp_h": "10.0.0.1", "id.resp_p": 53}
    logs = {
        "conn": flow | {"orig_pkts": 1, "orig_ip_bytes": 60, "resp_pkts": 1, "resp_ip_bytes": 90},
        "dns": flow | {"trans_id": 7, "query": "www.example.com", "qtype_name": "A", "rcode": 0},
        "capture_loss": {"ts": 1717243200.0, "peer": "zeek", "gaps": 0},
    }
    for name, row in logs.items():
        (tmp_path / f"{name}.log").write_text(json.dumps(row) + "\n")
    lines = cli("scan", tmp_path, "--format", "table").stdout.splitlines()
    assert lines[2].startswith("Read      3 inputs in ")
    assert lines[3].strip() == "zeek, 1 row, 1 flow, model general; 1 side log, 1 log ignored"
    page = cli("scan", tmp_path, "--format", "html").stdout
    assert "ignored: it holds nothing" in page and "0 rows" not in page + "".join(lines)


def test_many_troubled_inputs_are_counted_and_a_shared_note_is_said_once():
    result = result_of(flows(5, "benign", "10.0.0.5", "10.0.0.9", 80))
    noted = [InputReport(f"day/{hour}.csv", "nfdump", notices=["times have no zone"]) for hour in range(24)]
    broken = [InputReport(f"day/{number}.bin", error="not a capture") for number in range(40)]
    result = replace(result, inputs=[*result.inputs, *noted, *broken])
    text = words(result)
    assert text.count("times have no zone") == 1 and "0.csv and 23 more: times" in text
    assert text.count("Unusable day/") == 5 and "and 35 more unusable or partial" in text
    assert words(result, incidents=True).count("Unusable day/") == 40


@pytest.mark.parametrize("text", scored.HOSTILE)
def test_the_answer_cases_and_leads_stay_text(text):
    shown = rendered(told.takeover(text), "table")
    assert shown.replace("\n", "").isprintable() and max(map(cell_len, shown.splitlines())) <= 80
    assert f"Aloginas{printable(text)}worked".replace(" ", "") in "".join(shown.split())


def test_a_saved_table_is_known_as_a_report_whatever_it_opens_with(tmp_path):
    nothing = Result(Collector().finish(), [InputReport("x.pcap", error="the file is empty")])
    results = [told.takeover(), told.takeover(infected=False), result_of(port_scan()), told.only_leads(1)]
    for result in [*results, nothing]:
        assert is_report(tmp_path / "report.txt", rendered(result, "table").encode())


def test_a_case_without_outcomes_says_how_far_the_traffic_could_show_one():
    result = told.takeover(infected=False)
    case = replace(result.cases[0], outcomes=[], summary="It guessed. None was seen, but TLS could hide one.")
    assert "outcome - None was seen, but TLS could hide one" in words(
        told.with_findings(result, cases=[case])
    )


def test_an_indicator_s_url_cannot_be_clicked():
    assert "IOCs 203.0.113.7, hxxp://bad.example/a.exe" in words(told.takeover("http://bad.example/a.exe"))


def test_a_long_url_keeps_its_server():
    assert "hxxp://bad.example/aaa" in words(told.takeover("http://bad.example/" + "a" * 100))


def test_many_notices_are_counted():
    result = replace(told.only_leads(6), notices=[f"day {day} has gaps" for day in range(300)])
    assert words(result).count("has gaps") == 5 and "and 295 more notes" in words(result)
    assert "and 1 more lead " in words(result)
    assert words(result, incidents=True).count("has gaps") == 300


def test_a_number_stays_with_its_unit():
    for length in range(30, 50):
        result = told.with_findings(
            told.only_leads(1), leads=[told.lead(1, "x" * length + " in 113 s, or so")]
        )
        assert "113\n" not in rendered(result, "table")
