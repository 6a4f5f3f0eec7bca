"""A model's scores on stdout: a table on a terminal, otherwise JSON."""

import json
import sys
from typing import Any


def show_scores(metrics: dict[str, Any]) -> None:
    if not sys.stdout.isatty():
        print(json.dumps(metrics))
        return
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
