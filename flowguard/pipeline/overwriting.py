"""No output may replace a file that the command reads."""

import os
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import UsageError
from flowguard.readers.own_output import is_evidence
from flowguard.readers.sources import Source


def refuse_to_replace(output: Path | None, sources: Sequence[Source], *others: Path | None) -> None:
    """`others` are the files that options name."""
    if output is None or not output.is_file():
        return
    read = [Path("/dev/stdin") if one.is_piped else one.file for one in sources]
    if any(path and path.exists() and output.samefile(path) for path in (*read, *others)):
        raise UsageError(f"{output} is an input; the results would replace it")


def refuse_to_replace_evidence(folder: Path, sources: Sequence[Source]) -> None:
    for source in sources:
        file = source.file.resolve()
        if is_evidence(file) and file.parent == folder.resolve():
            raise UsageError(f"{source.report.path} is an input; new evidence in {folder} could replace it")


def is_table_of(file: Path, kind: str, paths: Sequence[str]) -> bool:
    """Whether `file` is among `paths` as a flow table saved from the others, and so can be made again."""
    real = set(map(os.path.realpath, paths))
    if not file.is_file() or os.path.realpath(file) not in real:
        return False
    import pyarrow.dataset as ds

    from flowguard.readers.exports.saved import VERSION_COLUMN, unescaped

    try:
        table = ds.dataset(file, format=kind)
        if VERSION_COLUMN not in table.schema.names:
            return False
        origins: set[str] = set()
        for batch in table.to_batches(columns=["input"]):
            names = pc.unique(batch["input"]).cast(pa.string())
            origins.update((unescaped(names) if kind == "csv" else names).to_pylist())
    except (OSError, pa.ArrowException):
        return False
    others = real - {os.path.realpath(file)}
    return all(origin and os.path.realpath(origin) in others for origin in origins)
