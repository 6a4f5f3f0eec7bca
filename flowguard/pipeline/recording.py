"""Inputs that form one timeline: all of them, or with --each one alone."""

from dataclasses import dataclass

from flowguard.readers.nfstream.naming import Namer
from flowguard.readers.sources import Source


@dataclass(frozen=True, eq=False)
class Recording:
    sources: list[Source]
    namer: Namer
