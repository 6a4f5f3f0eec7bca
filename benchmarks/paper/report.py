"""The experiments' results as one page of tables, and its figures."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.paper import experiments as runs
from benchmarks.paper.experiments import DEFAULT, PAPER, SETS, Result
from flowguard.evaluation import plots

Results = dict[tuple[str, str], list[Result]]  # by data set and method, one for each seed
Cell = Callable[[list[Result]], str]

TITLES = {"unsw": "UNSW-NB15", "nf-unsw": "NF-UNSW", "nf-cse": "NF-CSE", runs.GRAPH_SET: "UNSW, 49 columns"}
# As the paper's text reports them.
REPORTED = ["*ATC-FusionNet, as the paper reports*", "*85.1 ± 0.1 (90.0)*", "", "*77.2 ± 0.1 (97.8)*"]
REPORTED_F1 = {
    "benign": "99.6",
    "Analysis": "71.4",
    "Backdoor": "67.8",
    **dict.fromkeys(("Generic", "Exploits", "Fuzzers", "DoS"), "over 92"),
}


def write_report(results: Results, docs: Path, steps: int) -> None:
    (docs / "figures").mkdir(parents=True, exist_ok=True)
    windowed = [*runs.NEURAL_BASELINES, PAPER]
    compared = [*runs.TREES, runs.SVM, runs.AI_SCAN, *windowed, DEFAULT]
    minutes = sum(result["seconds"] for seeds in results.values() for result in seeds) / 60
    sections = [
        "# The paper's experiments: results",
        f"Written by `python -m benchmarks.paper --steps {steps}`, in {minutes:.0f} CPU minutes. "
        "[paper.md](paper.md) has the method and the findings. "
        "A cell is **macro-F1 (accuracy)** "
        "in percent on the test rows; ± is the standard deviation over three seeds.",
        "## Comparison with the baselines (Table 1)",
        _table(["Method", *_titles(SETS)], [*_rows(results, compared), REPORTED]),
        "On the file that has addresses, one seed each:",
        _by_set(results, [*runs.TREES, runs.NEGAT, PAPER, DEFAULT], sets=[runs.GRAPH_SET]),
        "## The same models on shuffled test rows",
        _by_set(results, windowed, lambda seeds: _scores([result["shuffled"] for result in seeds])),
        "## Leak check",
        _leaks(results),
        "## Each class (Tables 2 and 3, Figs. 4 to 7)",
        "F1 in percent, averaged over the seeds. The figures are of seed 0 of the paper recipe.",
        *(text for name in SETS for text in _classes(results, name, docs)),
        "## One branch or two (Figs. 8 and 9)",
        _by_set(results, [*runs.BRANCHES, PAPER]),
        " ".join(_branch_figure(results, name, docs) for name in SETS),
        "## From cross-entropy to DWLF (Table 4)",
        "Dynamic weights, the last step, give the paper recipe. "
        "With the prior's strength fitted on validation:",
        _by_set(results, [*runs.LOSSES, PAPER]),
        "With the raw logits:",
        _by_set(results, [*runs.LOSSES, PAPER], lambda seeds: _scores([result["raw"] for result in seeds])),
        "## Pre-training",
        _by_set(results, [runs.NO_PRETRAINING, PAPER]),
        "## Window and depth",
        "The paper recipe has a window of 8 and 2 layers.",
        _sizes(results),
        "## Cost (Table 5)",
        "On UNSW-NB15, in processor time. An epoch is one pass over the training rows, scaled from the run's "
        "steps and including validation. FLOPs and latency are for one window of 8 new flows, in float32.",
        _costs(results),
    ]
    (docs / "paper-results.md").write_text("\n\n".join(sections) + "\n")


def _scores(seeds: list[Result]) -> str:
    f1, accuracy = (100 * np.array([result[key] for result in seeds]) for key in ("macro_f1", "accuracy"))
    spread = f" ± {f1.std(ddof=1):.1f}" if len(seeds) > 1 else ""
    return f"{f1.mean():.1f}{spread} ({accuracy.mean():.1f})"


def _titles(sets: Sequence[str]) -> list[str]:
    return [TITLES[name] for name in sets]


def _rows(
    results: Results, methods: list[str], cell: Cell = _scores, sets: Sequence[str] = SETS
) -> list[list[str]]:
    return [[method, *(cell(results[name, method]) for name in sets)] for method in methods]


def _by_set(results: Results, methods: list[str], cell: Cell = _scores, sets: Sequence[str] = SETS) -> str:
    return _table(["Method", *_titles(sets)], _rows(results, methods, cell, sets))


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _leaks(results: Results) -> str:
    rows = []
    for name in SETS:
        leaks = results[name, DEFAULT][0]["leaks"]
        field, accuracy = next(iter(leaks["best_fields"].items()))
        order, duplicates = f"{leaks['label_order']:z.2f}", f"{leaks['duplicate_share']:.1%}"
        rows.append([TITLES[name], order, duplicates, f"`{field}` {accuracy:.1%}"])
    return _table(["Set", "Label order (0 to 1)", "Test rows that duplicate", "Best single field"], rows)


def _class_f1(seeds: list[Result]) -> dict[str, float]:
    present = [label for label, row in seeds[0]["per_class"].items() if row["support"]]
    return {
        label: 100 * float(np.mean([run["per_class"][label]["f1"] for run in seeds])) for label in present
    }


def _classes(results: Results, name: str, docs: Path) -> list[str]:
    first = results[name, PAPER][0]
    scores = [_class_f1(results[name, method]) for method in ("XGBoost", PAPER, DEFAULT)]
    rows = [
        [label, f"{first['per_class'][label]['support']:,}", *(f"{f1[label]:.1f}" for f1 in scores)]
        + ([REPORTED_F1.get(label, "")] if name == "unsw" else [])
        for label in scores[0]
    ]
    header = ["Class", "Test rows", "XGBoost", "Paper recipe", "Default recipe", "Reported"][: len(rows[0])]
    confusion, autoencoder = (f"figures/{name}-{kind}.png" for kind in ("confusion", "autoencoder"))
    plots.plot_confusion(docs / confusion, list(first["per_class"]), first["confusion"])
    plots.plot_autoencoder(docs / autoencoder, **first["history"]["pre-training"])
    images = f"![Confusion matrix]({confusion}) ![Autoencoder loss]({autoencoder})"
    return [f"### {TITLES[name]}", _table(header, rows), images]


def _branch_figure(results: Results, name: str, docs: Path) -> str:
    series = {method: _class_f1(results[name, method]) for method in runs.BRANCHES}
    series["Both"] = _class_f1(results[name, PAPER])
    path = f"figures/{name}-branches.png"
    with plots.figure(docs / path, 6.5, 4.5) as (axes,):
        plots.draw_bars(axes, list(series["Both"]), {method: [*f1.values()] for method, f1 in series.items()})
        axes.set(xlabel=f"F1 on {TITLES[name]}, %", xlim=(0, 100))
    return f"![F1 by class on {TITLES[name]}]({path})"


def _sizes(results: Results) -> str:
    rows = []
    for method in (*runs.SIZES, PAPER):
        seeds = results["unsw", method]
        rows.append([method, _scores(seeds), _scores([result["shuffled"] for result in seeds])])
    return _table(["Method", "UNSW-NB15", "Its test rows shuffled"], rows)


def _costs(results: Results) -> str:
    rows = []
    for method in (*runs.BRANCHES, PAPER):
        cost = results["unsw", method][0]["cost"]
        size = [f"{cost['parameters']:,}", f"{cost['flops'] / 1e6:.1f}M"]
        rows.append(
            [method, *size, f"{cost['epoch_seconds']:.1f} s", f"{cost['latency_seconds'] * 1e3:.2f} ms"]
        )
    rows.append([REPORTED[0], "*under 1M*", "", "", "*about 3 ms (RTX 3090 Ti)*"])
    return _table(["Method", "Parameters", "FLOPs", "Epoch", "Latency at batch 1"], rows)
