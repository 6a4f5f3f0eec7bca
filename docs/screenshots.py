"""Take docs/terminal.png and docs/report.png again, from a scan of the example capture.

    python docs/screenshots.py

It needs Chromium on the PATH, and the `dev` extra.
"""

import contextlib
import io
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import FloatRect, Page, sync_playwright
from rich.console import Console
from rich.terminal_theme import TerminalTheme

import flowguard
from flowguard.reports.formats import render
from flowguard.reports.formats.table import draw
from flowguard.reports.result import Result
from flowguard.reports.terminal.lines import WIDTH

DOCS = Path(__file__).resolve().parent
EXAMPLE = "examples/office.pcap"
PAGE_WIDTH = 1200
TALL = 200  # lines: a screen that holds the whole view
COLOURS = ("1b1f27", "ff7b72", "7ee787", "f2c55c", "79b0ff", "f08ad6", "62c7dc", "e4e8ef")
TERMINAL = """<body style="margin: 0"><pre style="display: inline-block; margin: 0; padding: 20px 24px;
color: {foreground}; background: {background}; font: 14px/1.3 'DejaVu Sans Mono', monospace">{code}</pre>"""


def terminal(page: Page, result: Result) -> None:
    console = Console(file=io.StringIO(), width=WIDTH, height=TALL, force_terminal=True, record=True)
    console.print(f"$ flowguard scan {EXAMPLE}", highlight=False)
    draw(result, console)
    palette = [(red, green, blue) for red, green, blue in map(bytes.fromhex, COLOURS)]
    theme = TerminalTheme(palette[0], palette[-1], palette)
    page.set_content(console.export_html(theme=theme, code_format=TERMINAL, inline_styles=True))
    page.locator("pre").screenshot(path=DOCS / "terminal.png")


def report(page: Page, result: Result) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        with path.open("wb") as stream:
            render(result, "html", stream)
        page.goto(path.as_uri())
        # As far as the end of the incidents.
        height = page.evaluate("document.getElementById('incidents').getBoundingClientRect().bottom + 12")
        clip = FloatRect(x=0, y=0, width=PAGE_WIDTH, height=height)
        page.screenshot(path=DOCS / "report.png", full_page=True, clip=clip)


def main() -> None:
    with contextlib.chdir(DOCS.parent):
        result = flowguard.scan(EXAMPLE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic"]
        )
        page = browser.new_page(viewport={"width": PAGE_WIDTH, "height": 800}, device_scale_factor=1.5)
        terminal(page, result)
        report(page, result)


if __name__ == "__main__":
    main()
