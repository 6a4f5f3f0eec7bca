"""The `models` command."""

import sys
from typing import Annotated

import typer

from flowguard.reports.text import printable


def models(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="A shipped model, or a model's folder.")
    ] = None,
) -> None:
    """List the shipped models, or show one's card."""
    from rich.console import Console
    from rich.markdown import Markdown
    from rich.table import Table
    from rich.text import Text

    from flowguard.model.catalog import open_model, shipped_models

    console = Console(width=None if sys.stdout.isatty() else 1000)
    if name is None:
        table = Table("Model", "For", "Classes", box=None, header_style="bold", pad_edge=False)
        for model in map(open_model, shipped_models()):
            table.add_row(*map(Text, (model.name, model.summary, ", ".join(model.classes))))
        console.print(table)
        return
    model = open_model(name)
    card = "\n".join(map(printable, (model.card or f"# {model.name}\n\n{model.summary}").splitlines()))
    if sys.stdout.isatty():
        console.print(Markdown(card, hyperlinks=False))
    else:
        print(card)
