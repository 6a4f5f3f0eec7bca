"""Lines with a label in the gutter, and how they are drawn.

Everything is drawn as `Text`, never as markup, and colour only repeats what the words say.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from flowguard.classes import SEVERITIES
from flowguard.reports.text import printable

GUTTER = 10
BULLET = "- "
STYLES = dict(zip(SEVERITIES, ("bold cyan", "bold yellow", "bold red", "bold magenta"), strict=True))


class Line(NamedTuple):
    label: str | None = ""  # None for a line that starts at the left edge
    text: str = ""
    label_style: str = "dim"
    style: str = ""
    whole: bool = False  # left for the terminal to wrap, so that it can be copied in one piece


def labelled(label: str, texts: Iterable[str], label_style: str = "dim", style: str = "") -> Iterator[Line]:
    """A line for each text, with the label on the first."""
    for number, text in enumerate(texts):
        yield Line("" if number else label, text, label_style, style)


def more(count: int, what: str = "") -> Iterator[Line]:
    if count > 0:
        yield Line("", f"and {count:,} more {what}", style="dim")


def as_text(lines: Iterable[Line], console: Console) -> Text:
    page = Text()
    for line in lines:
        gutter = 0 if line.label is None else GUTTER
        for number, part in enumerate(_wrapped(line, console, console.width - gutter)):
            label = "" if number else line.label or ""
            page.append(label.ljust(gutter) if part.strip() else label, line.label_style)
            page.append(part.rstrip(), line.style)
            page.append("\n")
    return page


def _wrapped(line: Line, console: Console, room: int) -> list[str]:
    text = printable(line.text)
    if line.whole or cell_len(text) <= room:
        return [text]
    bullet = BULLET if text.startswith(BULLET) else ""
    first, *rest = Text(text.removeprefix(bullet)).wrap(console, room - len(bullet))
    return [bullet + first.plain, *(" " * len(bullet) + part.plain for part in rest)]
