"""The command that looks closer at a conversation of a result, ready to paste."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from flowguard.addresses import PRIVATE_NETWORKS
from flowguard.reports.result import Result

USUAL = {"model": "auto", "meter": "builtin", "sensitivity": "normal", "timezone": "UTC"}


def explain_command(result: Result, host: str, peer: str, input: int | None = None) -> list[str]:
    """Its pieces, quoted for a shell, with the options that shaped the result.

    `input` is the one that holds the conversation, if that is known.
    """
    alone = [result.inputs[input]] if result.settings.get("each") and input is not None else result.inputs
    is_file = len(alone) == 1 and Path(alone[0].path).is_file()  # and not a pipe, or part of an archive
    path = f"./{alone[0].path}" if alone[0].path.startswith("-") else alone[0].path
    options = [("--host", host), ("--peer", peer), *_options(result.settings)]
    return ["flowguard explain", shlex.quote(path) if is_file else "INPUT...", *map(shlex.join, options)]


def _options(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name in (*USUAL, "mapping", "allow"):
        if settings.get(name) not in (None, USUAL.get(name)):
            yield f"--{name}", settings[name]
    for path in settings.get("indicators", ()):
        yield "--indicators", path
    given = [one for one in settings.get("home_net", ()) if one not in settings.get("home_net_inferred", ())]
    if given and given != list(map(str, PRIVATE_NETWORKS)):
        yield "--home-net", ",".join(given)
