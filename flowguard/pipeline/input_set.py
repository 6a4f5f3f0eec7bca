"""Inputs that are scanned together, as each other's context: all of them, or with --each, one alone."""

from dataclasses import dataclass

from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.sources import Source


@dataclass(frozen=True, eq=False)
class InputSet:
    sources: list[Source]
    namer: Namer
