import io

import numpy as np
import pytest
from rich.cells import cell_len

from flowguard.incidents.collector import Collector
from flowguard.readers.inputs import InputReport
from flowguard.reports.formats import render
from flowguard.reports.overview import closing_line
from flowguard.reports.result import Result
from flowguard.reports.text import printable
from tests.reports import scored
from tests.reports.scored import flows, hosts, rendered, result_of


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
    assert "and 62 more" in rendered(result, "table")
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
    )
    text = stream.getvalue().decode()
    assert "\x1b[1;31mHIGH" in text
    assert r"\x1b[2J\x1b]0;title\x07" in text and scored.HOSTILE[2] in text


@pytest.mark.parametrize("text", scored.HOSTILE)
def test_a_host_s_name_and_users_stay_text(text):
    result = result_of(flows(2, "botnet", "10.0.0.5", "10.0.0.9", 80, **scored.saying(text)))
    shown = f"host 10.0.0.5, {printable(text)}, user {printable(text)}"
    assert shown.replace(" ", "") in "".join(rendered(result, "table").split())
