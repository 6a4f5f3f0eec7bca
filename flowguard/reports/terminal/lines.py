"""Lines with a label in the gutter, and how they are drawn.

Everything is drawn as `Text`, never as markup, and colour only repeats what the words say.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from flowguard.classes import SEVERITIES
from flowguard.incidents.wording import counted
from flowguard.reports.text import printable

GUTTER = 10
WIDTH, LEAST_WIDTH, MAX_WIDTH = 80, 40, 120
SCREEN_LINES = 50
BULLET = "- "
# A number stays on its unit's line. Rich breaks at a no-break space too, and `printable` leaves no GLUE.
BEFORE_UNIT, GLUE = re.compile(r"(?<=\d) (?=(ms|s|min|h|days|bytes|[kMGT]B|UTC)\b)"), "\ue000"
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


def command_lines(label: str, pieces: list[str]) -> Iterator[Line]:
    """A command, broken where a shell lets it go on, so that it can be pasted."""
    rows = pieces[:1]
    for piece in pieces[1:]:
        if cell_len(f"{rows[-1]} {piece} \\") > WIDTH - GUTTER:
            rows[-1] += " \\"
            rows.append(f"  {piece}")
        else:
            rows[-1] += f" {piece}"
    return (line._replace(whole=True) for line in labelled(label, rows, style="dim"))


def more(count: int, noun: str = "", hint: str = "") -> Iterator[Line]:
    if count > 0:
        text = counted(count, f"more {noun}") if noun else f"{count:,} more"
        yield Line("", f"and {text}{hint}", style="dim")


def write_drawn(stream: BinaryIO, draw: Callable[[Console], None]) -> None:
    """Lets `draw` print to a console that suits the stream: a terminal, or else a file."""
    terminal, text, screen = stream.isatty(), io.StringIO(), Console(stderr=True)
    width, height = (min(screen.width, MAX_WIDTH), screen.height) if terminal else (WIDTH, SCREEN_LINES)
    draw(Console(file=text, force_terminal=terminal, width=max(width, LEAST_WIDTH), height=height))
    stream.write(text.getvalue().encode())


def draw_lines(console: Console, lines: Iterable[Line], answer: Iterable[Line]) -> None:
    """The `answer`, with which the lines begin, is repeated if it scrolls out of sight."""
    page = as_text(lines, console)
    if page.plain.count("\n") >= console.height:
        page += as_text([Line(), *answer], console)
    console.print(page, soft_wrap=True, end="")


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
    glued = BEFORE_UNIT.sub(GLUE, text.removeprefix(bullet))
    first, *rest = (part.plain.replace(GLUE, " ") for part in Text(glued).wrap(console, room - len(bullet)))
    return [bullet + first, *(" " * len(bullet) + part for part in rest)]
