"""The card of a model that `flowguard train` made."""

import re
from typing import Any

from flowguard.model.folder import Model

RESEARCH_ONLY = (
    "**For research only.** The data's publishers allow academic use, with citation. "
    "The model learned one laboratory's traffic: its scores say nothing about another network."
)
WINDOWS = {
    "alone": "Each flow is judged alone.",
    "client": "Each flow is judged in a window of its client's last {} flows.",
    "input": "Each flow is judged in a window of the last {} rows of the input.",
}


def write_card(model: Model, metrics: dict[str, Any], credits: list[str]) -> str:
    data = metrics["data"]
    fields = ", ".join([*model.preprocessing.numbers, *model.preprocessing.levels])
    inputs = (
        f"these columns of the export: {_plain(fields)}" if model.inputs == "fields" else "flow behaviour"
    )
    if model.preprocessing.optional:
        inputs += f". These may be absent: {_plain(', '.join(model.preprocessing.optional))}"
    sections = [
        f"# {model.name}",
        model.summary,
        *([RESEARCH_ONLY, "\n".join(f"- {credit}" for credit in credits)] if credits else []),
        "## Inputs",
        f"It reads {inputs}. {WINDOWS[model.window_order].format(model.network.config.window)}",
        "## Training",
        f"ATC-FusionNet, `{metrics['recipe']['name']}` recipe, on {_plain(', '.join(data['files'][:8]))}"
        f"{' and more' if len(data['files']) > 8 else ''}: {data['train']:,} training, "
        f"{data['validation']:,} validation and {data['test']:,} test rows ({data['split']}). "
        "metrics.json has every setting.",
        f"## Scores on the {metrics['measured_on']} rows",
        f"Macro-F1 {metrics['macro_f1']:.4f}, {totals(metrics)}.",
        _class_table(metrics),
        "## Leak check",
        "\n".join(f"- {_plain(line)}" for line in metrics["leaks"]["warnings"]) or "Nothing found.",
    ]
    return "\n\n".join(sections) + "\n"


def totals(metrics: dict[str, Any]) -> str:
    names = {"accuracy": "accuracy", "attacks_flagged": "attacks flagged", "benign_flagged": "benign flagged"}
    return ", ".join(f"{name} {metrics[key]:.2%}" for key, name in names.items() if metrics[key] is not None)


def _class_table(metrics: dict[str, Any]) -> str:
    rows = [
        "| {} | {precision:.3f} | {recall:.3f} | {f1:.3f} | {support:,} |".format(_plain(name), **row)
        for name, row in metrics["per_class"].items()
        if row["support"]
    ]
    return "\n".join(["| Class | Precision | Recall | F1 | Rows |", "|---|--:|--:|--:|--:|", *rows])


def _plain(text: str) -> str:
    """Names from the data stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|])", r"\\\1", " ".join(text.split()))
