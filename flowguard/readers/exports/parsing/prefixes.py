"""Lines that have something before their record: a syslog header, or a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.readers.exports.parsing.blocks import ParsedRows, TextFile, split_lines

MESSAGE, TIME = "message", "time"  # the columns

_PRIORITY = r"(?:\d+ )?<\d{1,3}>"  # over TCP, after the message's length
_DATED = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME = rf"(?:{_DATED}|[A-Z][a-z]{{2}} +\d\d?(?: \d{{4}})? \d\d:\d\d:\d\d(?:\.\d+)?)"
_WORD = r"(?:[A-Za-z\[<][\w.:/@<>\[\]()-]*|\d+\.\d+\.\d+\.\d+)"  # a host, a facility or a program
_SENDER = rf"(?:(?:{_WORD}[ \t]+){{0,3}}?{_WORD}:[ \t]+|(?:{_WORD}[ \t]+){{0,3}})"
_RFC_5424 = rf"1 (?:{_TIME}|-) \S+ \S+ \S+ \S+ (?:-|(?:\[(?:[^\]\\]|\\.)*\])+) ?" + "\ufeff?"

SYSLOG = rf"^(?:(?:{_PRIORITY})?(?:{_RFC_5424}|{_TIME}[ \t]+{_SENDER})|{_PRIORITY}{_SENDER})"
TIME_ALONE = rf"^{_TIME}[ \t]+"  # for records that begin with words themselves
BEFORE_JSON = r"^[^{]*"

_YEARLESS = r"^[A-Z][a-z]{2} +\d\d? \d\d:"
_YEAR_TAKEN = "its times have no year, and were taken to lie in the 12 months before the file last changed"


@dataclass
class Prefixed(TextFile):
    prefix: str | None  # a pattern. A line that does not fit it is left whole.

    def parse(self, block: bytes, wanted: Sequence[str]) -> ParsedRows:
        if self.prefix == SYSLOG and b"#" in block:
            block = block.replace(b"#011", b"\t")  # as rsyslog writes a tab
        lines = split_lines(block)
        columns = {MESSAGE: pc.replace_substring_regex(lines, self.prefix, "") if self.prefix else lines}
        if self.prefix == BEFORE_JSON:  # which fits the whole of a line without any
            columns[MESSAGE] = pc.if_else(pc.equal(columns[MESSAGE], ""), lines, columns[MESSAGE])
        if TIME in wanted:
            times = pc.extract_regex(lines, rf"^(?:{_PRIORITY})?(?:1 )?(?P<time>{_TIME})").flatten()[0]
            columns[TIME] = self._with_year(times)
        return ParsedRows(pa.table(columns), np.arange(len(lines)), len(lines))

    def _with_year(self, times: pa.Array) -> pa.Array:
        yearless = pc.match_substring_regex(times, _YEARLESS)
        if not pc.any(yearless).as_py():
            return times
        self.source.report.notice(_YEAR_TAKEN)
        changed = datetime.fromtimestamp(self.source.changed, UTC).replace(tzinfo=None)
        latest = changed + timedelta(days=1)  # the log's zone may be ahead
        whole_seconds = pc.ascii_rtrim(pc.ascii_rtrim(times, "0123456789"), ".")
        whole_seconds = pc.if_else(pc.match_substring(times, "."), whole_seconds, times)
        this, last = (_in_year(whole_seconds, year) for year in (latest.year, latest.year - 1))
        dated = pc.if_else(pc.less_equal(this, latest), this, last).cast(pa.string())
        return pc.if_else(yearless, dated, times)


def _in_year(times: pa.Array, year: int) -> pa.Array:
    dated = pc.binary_join_element_wise(str(year), times, " ")
    return pc.strptime(dated, "%Y %b %d %H:%M:%S", "s", error_is_null=True)


def lines_with(prefix: str, start: str) -> str:
    """Those of the lines that have the prefix, if one of the first few has."""
    pattern = re.compile(prefix)
    if not any(map(pattern.match, start[:10_000].lstrip().split("\n")[:3])):
        return ""
    return "\n".join(filter(pattern.match, start.split("\n")))
