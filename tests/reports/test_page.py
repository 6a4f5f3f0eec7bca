import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from flowguard.reports.text import printable
from tests.reports import scored
from tests.reports.scored import HOSTILE, UNANSWERED, flows, hosts, rendered, result_of, saying


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a result's page. The test fails if the page raises an error or asks for anything else."""
    path, page, problems, requests = tmp_path / "report.html", browser.new_page(), [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(result):
        path.write_text(rendered(result, "html"), "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert (problems, requests) == ([], [path.as_uri()])


def column(page, number):
    return page.locator(f".incident > td:nth-child({number})").all_text_contents()


def test_an_analyst_can_open_search_and_sort(show):
    result = result_of(scored.varied())
    page = show(result)
    assert page.inner_text("h1") == "6 incidents: 2 high, 2 medium, 2 low"
    assert page.locator(".lane").count() == 6

    page.click("#incidents th >> text=Flows")
    assert column(page, 8) == ["50", "25", "7", "3", "2", "1"]
    page.click(".incident")
    scan = next(incident for incident in result.incidents if incident.verdict == "scan")
    assert scan.reasons[0] in page.inner_text(".reasons")
    assert page.inner_text(".filter code") == scan.filter
    assert page.locator(".flows tbody tr").count() == 50

    page.fill("#search", "SSH guessing")
    assert column(page, 3) == ["2001:db8::7"]
    page.fill("#search", "10.0.0.2")
    assert column(page, 3) == []
    page.click(".host >> text=10.0.0.21")
    assert column(page, 3) == ["10.0.0.21"]
    page.fill("#search", "")
    page.click("#severities .high")
    assert column(page, 1) == ["high", "high"]


def test_hostile_names_stay_text(show):
    page = show(
        result_of(
            flows(len(HOSTILE), "botnet", "10.0.0.5", "10.0.0.9", 80, **saying(HOSTILE)), path=HOSTILE[0]
        )
    )
    page.click(".lane")
    assert page.locator(".flows td:nth-last-child(2)").all_text_contents() == list(map(printable, HOSTILE))
    for text, said in zip(HOSTILE, page.locator(".flows td:last-child").all_text_contents(), strict=True):
        assert said.startswith(printable(f"{text} {text}"))
    assert page.inner_text("#inputs .code") == HOSTILE[0]
    assert page.locator("img").count() == 0
    assert page.title().startswith("flowguard")


@pytest.mark.parametrize("text", HOSTILE[:2])
def test_an_incident_s_hosts_and_details_are_shown_as_text_and_can_be_searched(show, text):
    page = show(result_of(flows(2, "botnet", "10.0.0.5", "10.0.0.9", 80, **saying(text), src_mac="02:0a")))
    page.fill("#search", "02:0a")
    page.click(".incident")
    facts, shown = page.inner_text(".detail dl").splitlines(), printable(text)
    assert f"10.0.0.5, {shown}, 02:0a, user {shown}" in facts
    assert f"http_user_agent: {shown}" in facts
    assert page.locator("img").count() == 0


def test_flows_without_addresses_or_times_have_a_page(show):
    page = show(result_of(scored.benchmark_rows()))
    page.click(".incident")
    assert page.inner_text(".flows td") == "row 2"


def test_a_clean_result_has_a_page(show):
    assert "5 flows examined" in show(result_of(flows(5, "benign", "10.0.0.5", "10.0.0.9", 80))).inner_text(
        "header"
    )


def test_a_million_flagged_flows_make_a_small_page(show, tmp_path):
    flood = flows(
        998_000, "dos", hosts("11.0.0.0", 998_000), "10.0.0.9", 80, every=0.003, row=1, **UNANSWERED
    )
    targets = hosts("13.0.0.0", 2000 * 256).take(np.arange(2000) * 256)
    page = show(result_of(flood, flows(2000, "web", hosts("12.0.0.0", 2000), targets, 80, at=3600, row=1)))
    assert (tmp_path / "report.html").stat().st_size < 5e6
    assert page.inner_text("#shown") == "Showing 100 of 2,001"
    page.click(".incident")
    assert "of 998,000 flows" in page.inner_text(".detail")
    page.fill("#search", "12.0.7.207")
    assert column(page, 4) == ["13.7.207.0"]
