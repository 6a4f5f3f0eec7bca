"""A run's figures, as PNG files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from flowguard.reports.text import printable
from flowguard.runtime.files import atomic_output

NAME_LENGTH = 32
ANNOTATED_CLASSES = 20  # a larger matrix has no room for numbers


@contextmanager
def figure(path: Path, width: float, height: float, panels: int = 1) -> Iterator[list[Axes]]:
    with matplotlib.rc_context({"text.parse_math": False}):  # a class's name is text, whatever is in it
        drawing = Figure(figsize=(width, height), layout="constrained")
        yield list(drawing.subplots(1, panels, squeeze=False)[0])
        with atomic_output(path) as file:
            drawing.savefig(file, format="png", dpi=100)


def draw_bars(axes: Axes, classes: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    """One group of horizontal bars per class."""
    height = 0.8 / len(series)
    for at, (name, values) in enumerate(series.items()):
        axes.barh(np.arange(len(classes)) + (at + 0.5) * height - 0.4, values, height, label=name)
    axes.set_yticks(range(len(classes)), _short(classes))
    axes.invert_yaxis()
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(series), frameon=False)


def plot_scores(
    folder: Path, metrics: dict[str, Any], parts: Mapping[str, Sequence[int]] | None = None
) -> None:
    """`parts` gives each part's rows by class; the default is the rows that were scored."""
    classes = list(metrics["per_class"])
    plot_confusion(folder / "confusion-matrix.png", classes, metrics["confusion"])
    with figure(folder / "class-distribution.png", 7, 1.5 + 0.35 * len(classes)) as (axes,):
        draw_bars(
            axes, classes, parts or {"scored": [row["support"] for row in metrics["per_class"].values()]}
        )
        axes.set(xscale="log", xlabel="rows")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.tick_params(axis="x", which="minor", labelbottom=False)


def plot_autoencoder(path: Path, losses: list[float], scores: list[float]) -> None:
    with figure(path, 6, 3.5) as (axes,):
        _draw_curve(axes, losses, "training (with dropout)")
        _draw_curve(axes, [-score for score in scores], "validation")
        axes.set(ylabel="reconstruction loss", title="Autoencoder pre-training")
        axes.legend()


def plot_training(path: Path, final: list[float], losses: list[float], scores: list[float]) -> None:
    with figure(path, 9, 3.5, panels=2) as (loss, score):
        _draw_curve(loss, losses, "training rows")
        if final:
            _draw_curve(loss, final, "training and validation rows", len(losses))
        loss.set(ylabel="loss")
        loss.legend()
        _draw_curve(score, scores, "validation")
        score.set(ylabel="validation macro-F1")


def plot_confusion(path: Path, classes: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
    """Shaded by each true class's share, so that rare classes show."""
    matrix = np.array(counts)
    shares = matrix / matrix.sum(axis=1, keepdims=True).clip(1)
    side = 3 + 0.42 * min(len(classes), 60)
    with figure(path, side, side) as (axes,):
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(classes)), _short(classes), rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), _short(classes))
        axes.set(xlabel="verdict", ylabel="label")
        for row, column in np.argwhere(matrix) if len(classes) <= ANNOTATED_CLASSES else ():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour, size=8)


def _draw_curve(axes: Axes, values: Sequence[float], name: str, after: int = 0) -> None:
    axes.plot(np.arange(len(values)) + after + 1, values, marker="o", label=name)
    axes.set(xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _short(classes: Sequence[str]) -> list[str]:
    return [printable(name)[:NAME_LENGTH] for name in classes]
