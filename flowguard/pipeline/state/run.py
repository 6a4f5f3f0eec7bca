"""One run of a scan that has a state: what it reads, what it reports, and what it leaves for the next."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flowguard.errors import InputError
from flowguard.incidents.collector import Collector
from flowguard.incidents.findings import Findings
from flowguard.pipeline.home import Links
from flowguard.pipeline.nothing import why_nothing
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.state.bookmarks import Bookmarks, Inputs
from flowguard.pipeline.state.database import FILE_NAME, Database, open_database
from flowguard.pipeline.state.history import History
from flowguard.pipeline.state.hours import Index
from flowguard.pipeline.state.sending import ANCHORS, Sender, Sent
from flowguard.pipeline.state.tables import Tables
from flowguard.pipeline.watcher import Watcher
from flowguard.readers.carry import Carry
from flowguard.readers.exports.tools import pass_over_companions
from flowguard.readers.inputs import InputReport
from flowguard.readers.sources import Source, open_sources
from flowguard.reports.overview import first_few
from flowguard.reports.result import Continuation, Result

FORGOTTEN = "an earlier input"
SHOWN_IDS = 20
# Of a result's settings: those that shape verdicts, with their options.
OPTIONS = {
    "model": "--model",
    "meter": "--meter",
    "sensitivity": "--sensitivity",
    "mapping": "--mapping",
    "allow": "--allow",
    "indicators": "--indicators",
}


@dataclass
class Notes:
    bookmarks: Bookmarks = field(default_factory=Bookmarks)
    index: Index = field(default_factory=Index)
    sent: Sent = field(default_factory=Sent)
    options: dict[str, str] = field(default_factory=dict)
    has_read: bool = False  # any flow


class Run:
    """The state stays as it was, unless `commit` is called."""

    def __init__(self, database: Database, folder: Path, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._file = os.path.realpath(folder / FILE_NAME)
        self._notes = database.note("notes", Notes)
        self._inputs = Inputs(self._notes.bookmarks, settings.reading)
        self._sources: list[Source] = []
        self._earlier_paths: list[str] = []
        self._withdrawn: list[str] = []
        self.continues = self._notes.has_read

    def is_done(self, path: str) -> bool:
        """The state may lie in the scanned folder. The output is always opened, as it may be an input."""
        real, output = os.path.realpath(path), self._settings.output
        if output and real == os.path.realpath(output):
            return False
        return real.startswith(self._file) or self._inputs.is_done(path)

    def begin(self, sources: list[Source]) -> list[Source]:
        """Of the run's inputs, the new parts."""
        marks = self._notes.bookmarks.marks
        known = list(marks)
        self._sources = self._inputs.news(sources)
        self._earlier_paths = [*(os.fsdecode(marks[number].path) for number in known), FORGOTTEN]
        self._tables = Tables(self._database, list(map(self._inputs.number, self._sources)), known)
        carried = self._tables.read_all("carry") if self._sources else {}
        self.carry = Carry(carried, len(self._tables.numbers), self.continues)
        self.links = Links(carried.get("links"))
        self.history = History(self._tables, self._notes.index, self.carry, self._settings.period)
        return self._sources

    @property
    def knows_an_input(self) -> bool:
        """Whether finding no flow means that nothing is new, and not that nothing can be read."""
        self._pass_over_companions()
        readable = self._inputs.unchanged or any(not source.report.error for source in self._sources)
        return self.continues and bool(readable)

    def with_nothing_new(self, notices: list[str]) -> Result:
        """No model is loaded for this."""
        if not self.knows_an_input:
            raise InputError(why_nothing([], self._settings.period))
        return self.end(Result(Collector().finish(), [], self._settings.described("none", [], ()), notices))

    def news(self, findings: Findings) -> Findings:
        """Of all that the state and this run show together."""
        if self.history.timeline < 0:
            return findings
        anchors = self._tables.read("anchors") if self._notes.sent.incidents else ANCHORS.empty_table()
        sender = Sender(self._notes.sent, anchors, self._notes.index.forgotten_before)
        if self.continues:  # the flows of settled hours are gone, so a filter cannot be tried on them
            findings = replace(
                findings,
                incidents=[
                    replace(one, filter_exact=one.filter_exact and None) for one in findings.incidents
                ],
            )
        findings = sender.news(findings, self.history.timeline)
        self._tables.write("anchors", sender.anchors)
        self._notes.sent, self._withdrawn = sender.sent, sender.withdrawn
        return findings

    def end(self, result: Result) -> Result:
        """Write all that the next run needs, for `commit`."""
        self._pass_over_companions()
        self._inputs.account_for(self._sources)
        if self._sources:
            self._tables.write_all("carry", self.carry.tables | {"links": self.links.as_table()})
        notices = [*result.notices, *self._inputs.notices, *self._changed_options(result.settings)]
        if self._withdrawn:  # the formats of one event a line have no place for this
            gone = first_few(self._withdrawn, SHOWN_IDS)
            notices.append(f"withdrawn, as joined to others or no longer flagged: {gone}")
        self._notes.has_read |= bool(result.findings.flows or self._notes.index.runs)
        self._database.write_note("notes", self._notes)
        continuation = Continuation(self._earlier_paths, self._inputs.unchanged, self._withdrawn)
        return replace(result, notices=notices, continuation=continuation)

    def commit(self) -> None:
        """Once the result has been delivered."""
        self._database.commit()

    def _changed_options(self, settings: Mapping[str, Any]) -> list[str]:
        before = self._notes.options
        now = {option: ascii(settings[name]) for name, option in OPTIONS.items()}
        now |= {
            "--timezone": ascii(self._settings.reading.timezone),
            "--home-net": ascii(self._settings.home),
        }
        self._notes.options = now
        if changed := [option for option in before if before[option] != now.get(option)]:
            return [f"{', '.join(changed)} changed since the last run; earlier traffic is not read again"]
        return []

    def _pass_over_companions(self) -> None:
        """A log of no use is known by the one beside it, which may have had nothing new."""
        failed = [source for source in self._sources if source.report.error]
        folders = {Path(source.report.path).parent for source in failed}
        beside = {}
        for mark in self._notes.bookmarks.marks.values() if failed else ():
            if (path := Path(os.fsdecode(mark.path))).parent in folders and path.is_file():
                beside[path.parent, mark.format] = str(path)
        with open_sources(list(beside.values())) as others:
            renumbered = [
                replace(one, index=len(self._sources) + at, report=InputReport(one.report.path))
                for at, one in enumerate(others)
            ]
            if renumbered:
                pass_over_companions([*failed, *renumbered])


@contextmanager
def open_run(settings: Settings, watcher: Watcher) -> Iterator[Run]:
    assert settings.state
    with open_database(settings.state, watcher.notice) as database:
        yield Run(database, settings.state, settings)
