"""The output formats, by name and by file suffix. This module is light enough for `--help`."""

from pathlib import Path

FORMATS = ("table", "json", "jsonl", "csv", "ecs", "ocsf", "eve", "cef", "html")
SUFFIXES = {f".{name}": name for name in FORMATS} | {".txt": "table", ".ndjson": "jsonl", ".htm": "html"}


def format_of(path: str | Path) -> str | None:
    """The format that a file's suffix asks for."""
    return SUFFIXES.get(Path(path).suffix.lower())
