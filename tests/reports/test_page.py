"""The page in a browser, opened from a file. One browser and one tab serve all the tests."""

import re
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from flowguard.incidents import members
from flowguard.incidents.reasons import Reason, listed_reason
from flowguard.readers.inputs import InputReport
from flowguard.reports.page import flows as page_flows
from flowguard.reports.text import printable
from tests.reports import scored, told
from tests.reports.scored import (
    HOSTILE,
    REFUSED,
    UNANSWERED,
    flows,
    hosts,
    port_scan,
    rendered,
    result_of,
    saying,
    together,
)

DESKTOP, PHONE, PAPER = 1200, 390, 720
HEIGHT = 800
at_both_widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])

# The elements that reach past the page's edge, or hide some of what they hold.
CUT_OFF = """(tall) => [...document.querySelectorAll("body *")].filter((node) => {
  const clips = getComputedStyle(node).overflow !== "visible" && node.tagName !== "INPUT";
  const hides = node.scrollWidth > node.clientWidth + 1
    || (tall && node.scrollHeight > node.clientHeight + 1);
  return node.getBoundingClientRect().right > document.documentElement.clientWidth + 1 || (clips && hides);
}).map((node) => `${node.tagName}.${node.className}`)"""


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a result's page. The test fails if the page raises an error or asks for anything else."""
    path, problems, requests = tmp_path / "report.html", [], set()
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: problems.append(message.text),
        "request": lambda request: requests.add(request.url.partition("#")[0]),
    }

    def open_page(result, width=DESKTOP, address="", media="screen"):
        path.write_text(rendered(result, "html"), "utf-8")
        tab.set_viewport_size({"width": width, "height": HEIGHT})
        tab.emulate_media(media=media)
        tab.goto(path.as_uri() + address)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (problems, requests) == ([], {path.as_uri()})


@cache
def varied():
    return result_of(scored.varied())


@cache
def many(count=27):
    """Each incident has two hosts of its own."""
    targets = hosts("10.1.0.0", count * 256).take(np.arange(count) * 256)
    return result_of(flows(count, "web", hosts("11.0.0.0", count), targets, 80, every=60))


def column(page, number):
    return page.locator(f".incident > td:nth-child({number})").all_text_contents()


def sources_found(page, text):
    page.fill("#search", text)
    return column(page, 3)


def is_in_view(page, selector):
    """Whether its top is on the screen, and not under the bar."""
    return page.locator(selector).evaluate(
        """(node) => { const { left, top } = node.getBoundingClientRect();
        return node.contains(document.elementFromPoint(left + 30, top + 10)); }"""
    )


@at_both_widths
def test_it_opens_with_the_answer_and_tells_the_case_in_order(show, width):
    page = show(told.takeover(), width)
    assert page.inner_text("h1") == "1 host looks infected"
    assert page.inner_text(".statement li") == "Files-1 (10.0.0.9, ann), since 2024-06-01 12:01:30 UTC"
    assert is_in_view(page, ".statement li") and not page.locator("#banner").count()
    assert page.inner_text("#headline").startswith("2 incidents: ")
    times = [" ".join(time.split()) for time in page.locator(".steps time").all_text_contents()]
    assert times == ["2024-06-01 12:00:00", "12:01:00", "12:01:30", "2024-06-02 12:00:00"]
    marked = ["not flagged" in step for step in page.locator(".steps li").all_text_contents()]
    assert marked == [False, False, True, True]
    assert "a connection back" in page.inner_text(".outcomes") and "office.pcap" in page.inner_text(
        ".case dl"
    )
    assert page.locator(".indicators a").all_text_contents() == [told.ATTACKER, "shell.example"]


def test_a_long_case_shows_every_success_at_first_and_every_step_on_request(show):
    page = show(told.takeover(filler=40))
    assert page.locator(".steps li").last.inner_text().count("connected back") == 1
    assert "Showing 12 of 44 steps" in page.inner_text(".case")
    page.click(".case .more")
    assert page.locator(".steps li").count() == 44


@at_both_widths
def test_without_incidents_the_leads_come_first(show, width):
    page = show(told.only_leads(2), width)
    assert page.inner_text("h1") == "No incidents" and "5 flows examined" in page.inner_text("header")
    assert "2 leads worth a look" in page.inner_text("header") and is_in_view(page, "#leads h2")
    assert "a name that few look up" in page.inner_text(".lead ul")
    page.fill("#search", "198.51.100.1")
    assert page.locator(".lead code").all_text_contents() == [
        "flowguard explain INPUT... --host 10.0.0.9 --peer 198.51.100.1 --model general",
        "ip.addr == 198.51.100.1",
    ]


@at_both_widths
def test_an_incomplete_scan_names_its_files_and_reasons_above_the_answer(show, width):
    limited = InputReport("tap.pcap", "pcap", limits=["the traffic is sampled"])
    cut = InputReport("cut.pcap", "pcap", partial=True, notices=["read only in part: it ends in a packet"])
    broken = InputReport(HOSTILE[0], error=HOSTILE[1])
    page = show(replace(varied(), inputs=[*varied().inputs, limited, cut, broken]), width)
    assert page.locator("#banner p").all_text_contents() == [
        "cut.pcap: read only in part: it ends in a packet",
        f"{HOSTILE[0]}: {printable(HOSTILE[1])}",
        "tap.pcap: the traffic is sampled",
    ]
    assert page.locator("#banner").bounding_box()["y"] < page.locator("h1").bounding_box()["y"] < HEIGHT
    assert "but the result is limited" in page.inner_text("#headline")


def test_an_analyst_can_open_search_and_sort(show):
    page = show(varied())
    assert page.inner_text("#headline") == f"{varied().headline}."
    page.click("#incidents th >> text=Flows")
    assert column(page, 8) == ["50", "25", "7", "3", "2", "1"]
    page.click(".opener")
    scan = next(incident for incident in varied().incidents if incident.verdict == "scan")
    assert scan.reasons[0] in page.inner_text(".reasons")
    assert page.inner_text(".detail .filter code") == scan.filter
    assert "office.pcap" in page.inner_text(".detail dl")
    page.click(".detail .more:visible")
    assert page.locator(".flows tbody tr").count() == 50

    assert sources_found(page, "SSH guessing") == ["2001:db8::7"]
    page.click("#bar nav >> text=Incidents")
    assert page.url.endswith("#incidents?q=SSH+guessing") and column(page, 3) == ["2001:db8::7"]
    assert sources_found(page, "10.0.0.2") == [] and "Nothing matches" in page.inner_text("#status")
    page.fill("#search", "")
    page.click("#severities .high")
    assert column(page, 1) == ["high"] * sum(one.severity == "high" for one in varied().incidents) != []


@at_both_widths
def test_search_finds_every_host_port_and_name_by_its_whole_value(show, width):
    sweeper, prober, tunnel, six, other = "10.9.0.1", "10.9.0.2", "10.9.0.3", "2001:db8::1", "2001:db8::12"
    names = [f"n{number}.deep.example" for number in range(700)]
    accepted = np.where(np.arange(1, 3001) == 2999, 0x12, REFUSED["dst_flags"])
    result = result_of(
        together(
            flows(254, "scan", sweeper, hosts("10.0.1.1", 254), 8080, **REFUSED),
            port_scan(3000, source=prober, target="10.0.2.1", dst_flags=accepted),
            flows(700, "tunnel", tunnel, "10.0.3.1", 53, protocol=17, hostname=names),
            flows(600, "scan", six, hosts("fd00::1", 600), 4443, **REFUSED),
            flows(2, "web", other, "fd01::1", 8443, hostname="undeep.example"),
        )
    )
    page = show(result, width)
    missed = page.evaluate(
        """(words) => words.filter((word) => {
          const box = document.getElementById("search");
          box.value = word;
          box.dispatchEvent(new Event("input"));
          return document.querySelectorAll(".incident").length !== 1;
        })""",
        [f"10.0.1.{number}" for number in range(1, 255, 11)],
    )
    assert missed == []
    expected = {
        **{"10.0.1.254": [sweeper], "10.0.1.255": [], "10.0.1.": [sweeper], "10.0.1.254:8080": [sweeper]},
        **{"80/tcp": [prober], "80": [prober], "8080/tcp": [sweeper], "2999/tcp": [prober], "80/udp": []},
        **{"n699.deep.example": [tunnel], "deep.example": [tunnel], "DEEP[.]example": [tunnel]},
        **{six: [six], "2001:DB8:0:0::0001": [six], "[fd00::258]": [six], "fd00::259": [], "2001:db8::": []},
    }
    assert {text: sources_found(page, text) for text in expected} == expected
    assert sources_found(page, "undee") == [other] and "Only part of a word" in page.inner_text("#status")

    page.fill("#search", "2999/tcp")
    page.click(".opener")
    assert "Found open\n2999/tcp" in page.inner_text(".detail dl")
    page.fill("#search", "53/udp")
    page.click(".opener")
    assert "Found open" not in page.inner_text(".detail dl")
    page.fill("#search", "8080")
    page.click(".opener")
    page.click(".all-hosts summary")
    expect(page.locator(".all-hosts a")).to_have_count(255)


def test_search_says_when_the_page_lacks_some_hosts(show, monkeypatch):
    monkeypatch.setattr(members, "BUDGET", 100)
    page = show(result_of(flows(254, "scan", "10.9.0.1", hosts("10.0.1.1", 254), 80, **REFUSED)))
    assert sources_found(page, "10.0.1.254") == []
    assert "only some of the hosts, ports and names of 1 large incident" in page.inner_text("#status")


@at_both_widths
def test_a_link_opens_its_incident_or_case_even_beyond_the_first_hundred(show, width):
    last = many(120).incidents[-1]
    page = show(many(120), width, f"#{last.id}")
    assert is_in_view(page, f"#{last.id}") and last.summary in page.inner_text(".detail")
    page.click(f".detail a >> text={last.case}")
    assert page.url.endswith(f"#{last.case}") and is_in_view(page, f"#{last.case}")
    first = page.locator(".incident").nth(1)
    first.locator(".opener").click()
    assert page.url.endswith(f"#{first.get_attribute('id')}")


@at_both_widths
def test_back_forward_and_reload_keep_the_search_box_and_the_list_together(show, width):
    page = show(varied(), width)

    def check(text, count):
        expect(page.locator("#search")).to_have_value(text)
        expect(page.locator(".incident")).to_have_count(count)

    page.type("#search", "2001:db8::7")
    page.click(".incident a >> text=fd00::22")
    check("fd00::22", 1)
    page.go_back()
    check("2001:db8::7", 1)
    page.go_back()
    check("", 6)
    page.go_forward()
    page.reload()
    check("2001:db8::7", 1)
    page.goto("about:blank")
    page.go_back()
    check("2001:db8::7", 1)


def test_every_host_is_a_link(show):
    page = show(varied())
    for opener in page.locator(".opener").all():
        opener.click()
    unlinked = page.evaluate(
        """() => { const copy = document.body.cloneNode(true);
        for (const node of copy.querySelectorAll("a, code, script, noscript")) node.replaceWith(" ");
        return copy.textContent; }"""
    )
    addresses = set(re.findall(r"\d+\.\d+\.\d+\.\d+|\w+::\w+", unlinked))
    assert addresses == {"6.6.6.6"}  # part of a hostile name, and no host
    page.click(".hosts a >> text=10.0.0.21")
    assert column(page, 3) == ["10.0.0.21"] and is_in_view(page, "#status")


@at_both_widths
def test_the_timeline_counts_its_lanes_and_a_click_brings_the_incident_into_view(show, width):
    page = show(many(), width)
    assert "Showing 8 of 27 hosts" in page.inner_text("#timeline")
    page.click("#timeline .more")
    assert page.locator(".lane .host").all_text_contents() == [one.targets[0] for one in many().incidents]
    assert page.locator(".bin").first.get_attribute("title").startswith("2024-06-01 12:00:00 to 12:00:09 UTC")
    last, mark = many().incidents[-1], page.locator(".mark").last
    assert mark.get_attribute("title") == f"2024-06-01 12:26:00 UTC\n{last.summary}"
    mark.click()
    assert is_in_view(page, f"#{last.id}") and is_in_view(page, ".detail")


def test_a_host_s_lane_holds_its_incidents_and_the_steps_that_were_not_flagged(show):
    page = show(told.takeover())
    assert page.inner_text(".lane p").startswith("10.0.0.9 Files-1")
    titles = [mark.get_attribute("title") for mark in page.locator(".lane .mark").all()]
    assert titles[1].startswith("2024-06-01 12:01:00 to 12:01:19 UTC\nPassword guessing")
    assert ["Not flagged" in title for title in titles] == [False, False, True, True]


@pytest.mark.parametrize(
    "width, media", [(DESKTOP, "screen"), (1010, "screen"), (PHONE, "screen"), (PAPER, "print")]
)
def test_nothing_is_cut_off(show, width, media):
    long, far = "x" * 200, "2001:db8:1111:2222:3333:4444:5555:"
    traffic = flows(30, ["botnet", "benign"] * 15, f"{far}1", f"{far}2", 44_444, **saying(long))
    result = told.with_findings(result_of(traffic, path=long, keep_all=True), leads=[told.lead(1, long)])
    result = told.with_findings(result, cases=[*result.cases, *told.takeover(long).cases])
    page = show(result, width, f"#{result.incidents[0].id}", media)
    assert page.locator(".detail .flows td").first.is_visible()
    assert page.evaluate(CUT_OFF, width != DESKTOP and width != 1010) == []


def test_the_keyboard_keeps_its_place(show):
    page = show(varied())
    for control in ("#incidents th button >> text=Flows", ".opener", ".flows th button >> text=Client"):
        page.focus(control)
        page.keyboard.press("Enter")
        expect(page.locator(control).first).to_be_focused()
    assert column(page, 8)[0] == "50"
    page.focus("#severities button")
    page.keyboard.press("Enter")
    expect(page.locator("#severities button").first).to_be_focused()


def test_copying_says_so_and_resets(show):
    page = show(told.takeover())
    copy = page.locator(".case .copy")
    assert copy.evaluate("(button) => { button.click(); return button.textContent; }") == "Copied"
    expect(copy).to_have_text("Copy")
    page.focus("#search")
    page.keyboard.press("Control+V")
    assert page.input_value("#search") == f"{told.ATTACKER} shell.example"


def test_all_adds_the_benign_flows(show):
    assert "Benign flows" not in rendered(varied(), "html")
    page = show(result_of(scored.varied(), keep_all=True))
    assert page.locator("#benign tbody tr").count() == 32
    page.fill("#search", "www.example.com 443/tcp")
    assert page.locator("#benign tbody tr").count() == 30 and column(page, 3) == []


def test_of_too_many_benign_flows_those_of_a_case_s_hosts_are_kept(show):
    limit = page_flows.BENIGN_FLOWS
    traffic = together(
        flows(limit, "benign", "10.0.0.20", "192.0.2.1", 443),
        flows(3, "botnet", "10.0.0.5", "203.0.113.9", 80),
        flows(2, "benign", "10.0.0.5", "192.0.2.2", 443, at=2 * limit),
    )
    page = show(result_of(traffic, keep_all=True))
    assert f"The page holds {limit:,} of {limit + 2:,}" in page.inner_text("#benign")
    page.fill("#search", "10.0.0.5")
    assert page.locator("#benign tbody tr").count() == 2


@at_both_widths
def test_hostile_names_stay_text(show, width):
    traffic = flows(len(HOSTILE), "botnet", "10.0.0.5", "10.0.0.9", 80, **saying(HOSTILE))
    page = show(result_of(traffic, path=HOSTILE[0]), width)
    page.click(".mark")
    assert page.locator(".flows td:nth-last-child(2)").all_text_contents() == list(map(printable, HOSTILE))
    for text, said in zip(HOSTILE, page.locator(".flows td:last-child").all_text_contents(), strict=True):
        assert said.startswith(printable(f"{text} {text}"))
    assert page.inner_text("#inputs .code") == HOSTILE[0]
    for text in HOSTILE:
        assert sources_found(page, printable(text)) == ["10.0.0.5"]
    page.reload()
    assert page.input_value("#search") == printable(HOSTILE[-1])
    assert page.locator("img").count() == 0
    assert page.title().startswith("flowguard")


@pytest.mark.parametrize("text", [*HOSTILE[:2], "javascript:alert(1)"])
def test_hostile_names_stay_text_in_the_answer_cases_and_leads(show, text):
    page = show(told.takeover(text), PHONE)
    for part in (
        ".statement li",
        ".lane p",
        ".case h2",
        ".steps",
        ".outcomes",
        ".case dl",
        ".indicators",
        ".lead",
    ):
        assert printable(text) in page.text_content(part)
    assert page.locator("img, a:not([href^='#'])").count() == 0


@pytest.mark.parametrize("text", HOSTILE[:2])
def test_an_incident_s_hosts_and_details_are_shown_as_text_and_can_be_searched(show, text):
    page = show(result_of(flows(2, "botnet", "10.0.0.5", "10.0.0.9", 80, **saying(text), src_mac="02:0a")))
    page.fill("#search", "02:0a")
    page.click(".opener")
    facts, shown = page.inner_text(".detail dl").splitlines(), printable(text)
    assert f"10.0.0.5, {shown}, 02:0a, user {shown}" in facts
    assert f"http_user_agent: {shown}" in facts
    assert page.locator("img").count() == 0


def test_flows_without_addresses_or_times_have_a_page(show):
    page = show(result_of(scored.benchmark_rows(), keep_all=True))
    page.click(".opener")
    assert page.inner_text(".flows td") == "row 2"
    assert page.locator("#benign tbody tr").count() == 4


def test_a_million_flagged_flows_make_a_small_page(show, tmp_path):
    flood = flows(
        998_000, "dos", hosts("11.0.0.0", 998_000), "10.0.0.9", 80, every=0.003, row=1, **UNANSWERED
    )
    targets = hosts("13.0.0.0", 2000 * 256).take(np.arange(2000) * 256)
    page = show(result_of(flood, flows(2000, "web", hosts("12.0.0.0", 2000), targets, 80, at=3600, row=1)))
    index = page.evaluate("document.getElementById('index').textContent.length")
    assert (tmp_path / "report.html").stat().st_size - index < 5e6 and index < 16 * members.BUDGET
    assert "Showing 100 of 2,001 incidents" in page.inner_text("#incidents")
    page.click(".opener")
    assert "of 998,000 flows" in page.inner_text(".detail")
    page.fill("#search", "12.0.7.207")
    assert column(page, 4) == ["13.7.207.0"]


def test_a_reason_has_its_own_bar_after_the_indicator_list_s(show):
    result = result_of(port_scan(50))
    reasons = [listed_reason(["10.0.0.5"]), Reason("strong", "a", 0.8), Reason("weak", "b", 0.2)]
    incident = replace(result.incidents[0], explanation=reasons)
    page = show(told.with_findings(result, incidents=[incident]), address=f"#{incident.id}")
    titles = page.locator(".reasons tr").evaluate_all("(rows) => rows.map((row) => row.title.slice(0, 3))")
    assert titles == ["", "80%", "20%"]
    assert page.locator(".reasons a").all_text_contents() == ["10.0.0.5"]


def test_a_url_is_found_as_the_terminal_writes_it(show):
    page = show(told.takeover("http://bad.example/a.exe"), address="#?q=hxxp://bad.example/a.exe")
    assert page.inner_text("#status").startswith("Matching: 1 of 1 case")


def test_a_case_counts_the_local_hosts_that_it_leaves_out(show):
    result = told.takeover()
    crowd = [replace(told.HOST, ip=f"10.0.1.{number}") for number in range(11)]
    page = show(told.with_findings(result, cases=[replace(result.cases[0], local_hosts=crowd)]))
    assert "and 3 more" in page.inner_text(".case dl")
