"""A model's scores on stdout: a table on a terminal, otherwise JSON."""

import json
import sys
from typing import Any


def show_scores(metrics: dict[str, Any]) -> None:
    if not sys.stdout.isatty():
        print(json.dumps(metrics))
    elif "per_class" in metrics:
        _show_classes(metrics)
    else:
        _show_unseen_recall(metrics)


def _show_classes(metrics: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from flowguard.reports.text import printable
    from flowguard.training.card import totals

    numbers = [Column(title, justify="right") for title in ("Precision", "Recall", "F1", "Rows")]
    table = Table("Class", *numbers, box=None, header_style="bold")
    verdicts = zip(*metrics["confusion"], strict=True)
    called = {name for name, counts in zip(metrics["per_class"], verdicts, strict=True) if any(counts)}
    macro = {**metrics, "f1": metrics["macro_f1"], "support": metrics["rows"]}
    for name, row in [*metrics["per_class"].items(), ("macro average", macro)]:
        if row["support"] or name in called:
            ratios = (f"{row[key]:.3f}" for key in ("precision", "recall", "f1"))
            table.add_row(
                Text(printable(name)), *ratios, f"{row['support']:,}", style="bold" if row is macro else ""
            )
    console = Console(highlight=False)
    console.print(table)
    console.print("", totals(metrics), sep="\n")


def _show_unseen_recall(metrics: dict[str, Any]) -> None:
    """The out-of-fold figures of the general recipe."""
    from rich.console import Console
    from rich.table import Column, Table

    shares = metrics["recordings"]
    columns = [Column(name[:7], justify="right") for name in shares]
    table = Table(
        "Recordings with an incident", *columns, box=None, header_style="bold", padding=(0, 0, 0, 1)
    )
    interval = metrics["recordings_interval"]
    for title, row in {"out of fold": shares, "95% from": interval["low"], "to": interval["high"]}.items():
        table.add_row(title, *(f"{row[name]:.2f}" for name in shares))
    Console(highlight=False).print(table)
