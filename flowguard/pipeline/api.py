"""`flowguard.scan`: the command's scan, for Python."""

import os
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from flowguard.errors import UsageError
from flowguard.pipeline.period import period_of
from flowguard.pipeline.scan import remembering
from flowguard.pipeline.scan import scan as run_scan
from flowguard.pipeline.settings import AUTO, Settings, home_networks
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.inputs import ReadOptions

if TYPE_CHECKING:
    from flowguard.reports.result import Result

AnyPath = str | os.PathLike[str]


def scan(
    inputs: AnyPath | Iterable[AnyPath],
    *,
    all: bool = False,
    each: bool = False,
    model: AnyPath = AUTO,
    device: str = AUTO,
    meter: Literal["builtin", "nfstream"] = "builtin",
    sensitivity: str = "normal",
    allow: AnyPath | None = None,
    indicators: AnyPath | Iterable[AnyPath] = (),
    evidence: AnyPath | None = None,
    home_net: str | Iterable[str] = (),
    timezone: str | None = None,
    mapping: AnyPath | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    screen: bool = True,
    state: AnyPath | None = None,
    since: str | datetime | None = None,
    until: str | datetime | None = None,
) -> "Result":
    """Scan captures or flow exports. The options are those of `flowguard scan`.

    The result's `flows` is a pandas DataFrame of the flagged flows, or with `all=True` of every flow. It
    also has `incidents`, `cases`, `leads`, their local `hosts`, `inputs`, `notices`, a `headline` and its
    `limits`. With `state`, it holds only what is new, and the state is saved before it is returned.

    A FlowguardError is raised if the model or every input is unusable; if only some inputs are, their
    `error` or `partial` says so.
    """
    paths = _paths(inputs)
    if not paths:
        raise UsageError("no input was given")
    settings = Settings(
        reading=ReadOptions(meter, timezone, _path(mapping)),
        model=model if isinstance(model, str) else Path(model),
        device=device,
        sensitivity=sensitivity,
        home=home_networks([home_net] if isinstance(home_net, str) else list(home_net)),
        keep_all=all,
        each=each,
        allow=_path(allow),
        indicators=tuple(map(Path, _paths(indicators or ()))),
        evidence=_path(evidence),
        jobs=jobs,
        cluster=cluster,
        screen=screen,
        state=_path(state),
        period=period_of(since, until, timezone),
    )
    with remembering(settings, Watcher()) as run:
        result = run_scan(paths, settings, run=run)
        if run:
            run.commit()
    return result


def _paths(given: AnyPath | Iterable[AnyPath]) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)
