"""Times, however they are spelled, as microseconds since 1970 in UTC."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import InputError, UsageError
from flowguard.flows import MICROSECONDS
from flowguard.readers.exports import values, zones
from flowguard.readers.exports.values import Parsed, floats, mask

_YEAR_LAST = (
    r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d\d)\b,?(?P<rest>.*)$"
)
_HAS_DATE = r"\d{4}|(?i)\d[- ][a-z]{3}[- ]\d\d"
_HAS_ZONE = (
    r"(?i)\d\s*([ap]m)?\s*(z|utc|gmt)\b|:\d\d([.,]\d+)?\s*([ap]m|utc|gmt)?\s*[+-]\d\d?(:?\d\d)?\b|T\d{6}[+-]"
)
_NAMED_ZONE = r"^(?P<clock>\d{4}-\d\d-\d\dT[\d:]{8}\.\d{6})(?P<zone>\pL[^:+]{4,})$"  # Suricata on Windows
_ABBREVIATED_ZONE = r"^(?P<clock>\d{4}-\d\d-\d\d \d\d:[\d:.]+) (?P<zone>[A-Z]{3,4})$"  # Splunk
_NO_DATE = "1970-01-02"  # a day in, so that no time zone puts it before 1970
_ROUNDED = r"^\s*\d[.,]\d{2,5}E\+(09|1\d)\s*$"
_SPREADSHEET_1970, _SPREADSHEET_DAYS = 25569, (32874, 73051)  # days since 1900; the years 1990 to 2100
_LATEST_SECOND = 1e10  # a larger count since 1970 is in a smaller unit


@dataclass
class Clock:
    """How one input writes its times."""

    zone: str | None  # the one that the user gave
    date_order: str | None = None  # learnt from the first date that shows it
    time_format: str | None = None
    writes_dates: bool = False  # the tool itself never counts seconds from zero
    writes_local_time: bool = False  # so without `zone` it is the machine's, and not UTC
    counts_days: bool | None = None  # as a spreadsheet does; learnt from the first times that are numbers
    dateless: bool = False  # some times had no date
    took_machine_zone: bool = False

    def read(self, cells: pa.Array, unit: float | None = None) -> Parsed:
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return self._utc(cells), np.zeros(len(cells), bool)
        first = cells.drop_null()[:1].cast(pa.string())
        if mask(pc.match_substring_regex(first, _ROUNDED)).any() and values.is_text(cells):
            raise InputError(f"a spreadsheet has rounded the times to {first[0]}: give the original export")
        if mask(pc.match_substring_regex(first, _NAMED_ZONE)).any() and not self.time_format:
            return self._read_named_zones(cells)
        if mask(pc.match_substring_regex(first, _ABBREVIATED_ZONE)).any() and not self.time_format:
            return self._read_abbreviated_zones(cells)
        if values.is_text(cells) and not self.time_format and not _is_number(first).all():
            for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
                with suppress(pa.ArrowInvalid):
                    pc.replace_substring(first, "/", "-").cast(kind)
                    slashed = "/" in first[0].as_py()
                    iso = pc.replace_substring(cells, "/", "-") if slashed else cells
                    return self._utc(iso.cast(kind)), np.zeros(len(cells), bool)
        elif not self.time_format:
            counts, unreadable = values.numbers(cells)
            if not unreadable.any():
                return self._from_counts(counts, unit), unreadable
        encoded = cells.cast(pa.string()).dictionary_encode(null_encoding="encode")
        times, unreadable = self._read_any(values.without_blanks(encoded.dictionary), unit)
        return times[encoded.indices.to_numpy()], unreadable[encoded.indices.to_numpy()]

    def _read_named_zones(self, cells: pa.Array) -> Parsed:
        """A name that is not known, as in another language, still shows that the time is local."""
        clock, name = pc.extract_regex(cells, _NAMED_ZONE).flatten()
        written, unreadable = Clock("UTC")._read_any(values.without_blanks(pc.coalesce(clock, cells)), None)
        offset, unknown = values.by_value(name, zones.windows_offset)
        times = written - np.nan_to_num(offset)
        if unknown.any():
            times[unknown] = self._utc(pa.array(written[unknown].astype("datetime64[us]")), local=True)
        return times, unreadable

    def _read_abbreviated_zones(self, cells: pa.Array) -> Parsed:
        clock, name = pc.extract_regex(cells, _ABBREVIATED_ZONE).flatten()
        offset, unknown = values.by_value(name, zones.abbreviated_offset)
        if unknown.any() and self.zone is None:
            raise InputError(f"the zone {name.filter(unknown)[0]} is unknown or ambiguous: give --timezone")
        times, unreadable = Clock("UTC").read(clock)
        times -= offset
        if (others := np.isnan(offset) & mask(cells.is_valid())).any():
            times[others], unreadable[others] = self.read(pc.coalesce(clock, cells).filter(others))
        return times, unreadable

    def _from_counts(self, counts: np.ndarray, unit: float | None) -> np.ndarray:
        if unit is not None:
            return np.round(counts * (unit * MICROSECONDS))
        known = counts[~np.isnan(counts)]
        if self.counts_days is None and len(known):
            # A clock that started at zero can reach such numbers too, but it stops at microseconds.
            finer = np.abs(known * MICROSECONDS - np.round(known * MICROSECONDS)) > 1e-3
            in_range = (known > _SPREADSHEET_DAYS[0]) & (known < _SPREADSHEET_DAYS[1])
            self.counts_days = bool(in_range.all() and (finer.any() or self.writes_dates))
        if self.counts_days:
            milliseconds = np.round((np.clip(counts, 0, 1e6) - _SPREADSHEET_1970) * 86_400_000)
            return self._utc(pa.array(milliseconds.astype("datetime64[ms]"), from_pandas=True))
        thousands = np.searchsorted(_LATEST_SECOND * np.array([1, 1e3, 1e6]), counts)
        return np.round(counts * np.array([1e6, 1e3, 1, 1e-3])[thousands])

    def _utc(self, times: pa.Array, local: bool = False) -> np.ndarray:
        zone = getattr(times.type, "tz", None)
        times = times.cast(pa.timestamp("us", zone), safe=False)
        if zone is None and self.zone is None and (local or self.writes_local_time):
            self.took_machine_zone |= times.null_count < len(times)
            return zones.from_machine_zone(floats(times.cast(pa.int64())))
        if zone is None and self.zone not in (None, "UTC"):
            times = pc.assume_timezone(times, self.zone, ambiguous="earliest", nonexistent="latest")
        return floats(times.cast(pa.int64()))

    def _read_any(self, text: pa.Array, unit: float | None) -> Parsed:
        times = np.full(len(text), np.nan)
        text = pc.if_else(pc.starts_with(text, "0000-00-00"), None, text)  # SQL's way to write "never"
        if self.time_format:
            dated, zoned = mask(text.is_valid()), np.full(len(text), "%z" in self.time_format)
            times[dated] = _parsed(text.filter(dated), self.time_format)
        else:
            if pc.all(pc.match_substring_regex(text, r"(?i)^\d\d?:[\d:.,]+ ?([ap]m)?$")).as_py():
                text, self.dateless = pc.binary_join_element_wise(_NO_DATE, text, " "), True
            counted = _is_number(text)
            times[counted] = self._from_counts(values.numbers(text.filter(counted))[0], unit)
            text = pc.replace_substring(text, " @ ", " ")  # Kibana's
            text = self._year_first(pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2"))
            text = pc.replace_substring_regex(text, r"(?i)(utc|gmt)\s*([+-])", r"\2")
            dated = mask(pc.match_substring_regex(text, _HAS_DATE)) & ~counted
            zoned = mask(pc.match_substring_regex(text, _HAS_ZONE))
            for form in ("ISO8601", "mixed"):
                left = dated & np.isnan(times)
                times[left] = _parsed(text.filter(left), form)
        local = dated & ~zoned & ~np.isnan(times)
        times[local] = self._utc(pa.array(times[local].astype("datetime64[us]")))
        return times, np.isnan(times) & mask(text.is_valid())

    def _year_first(self, text: pa.Array) -> pa.Array:
        parts = pc.extract_regex(text, _YEAR_LAST)
        if parts.null_count == len(parts):
            return text
        first, mark, second, year, rest = parts.flatten()
        day, month = first, second
        if self._order(floats(first), floats(second), mark, text) == "month-first":
            day, month = month, day
        year = pc.if_else(
            pc.equal(pc.utf8_length(year), 2), pc.binary_join_element_wise("20", year, ""), year
        )
        date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), "-")
        return pc.coalesce(pc.binary_join_element_wise(date, rest, ""), text)

    def _order(self, first: np.ndarray, second: np.ndarray, mark: pa.Array, text: pa.Array) -> str | None:
        days_first, days_second = np.sum(first > 12), np.sum(second > 12)
        # The dates themselves overrule what is usual for the tool: a spreadsheet may have respelled them.
        if days_first != days_second:
            self.date_order = "day-first" if days_first > days_second else "month-first"
        elif self.date_order is None and mask(pc.equal(mark, ".")).any():
            self.date_order = "day-first"
        ambiguous = np.flatnonzero(np.abs(first - second) > 0)
        if self.date_order is None and len(ambiguous):
            raise InputError(
                f"the date {text[int(ambiguous[0])].as_py()[:40]!r} could be day first or month first: "
                'give a --mapping file that holds date_order = "day-first" or "month-first"'
            )
        return self.date_order


def _is_number(text: pa.Array) -> np.ndarray:
    return mask(pc.match_substring_regex(text, r"^\s*-?[\d,]+(\.\d*)?([eE]\+?\d+)?\s*$"))


def _parsed(text: pa.Array, form: str) -> np.ndarray:
    """As written, if there is no zone."""
    import pandas as pd  # slow to import, and tools' own exports never come this way

    try:
        with warnings.catch_warnings(action="ignore"):
            times = pd.to_datetime(text.to_pylist(), format=form, errors="coerce", utc=True)
    except ValueError as error:
        raise UsageError(f"time_format in the mapping file is wrong: {error}") from error
    in_utc = pa.array(times.tz_localize(None).to_numpy())  # Arrow may have been started without pandas
    return floats(in_utc.cast(pa.timestamp("us"), safe=False).cast(pa.int64()))


def check_zone(zone: str | None) -> None:
    try:
        Clock(zone).read(pa.array([0], pa.timestamp("us")))
    except pa.ArrowInvalid as error:
        raise UsageError(
            f"unknown time zone {zone!r}: give a name such as Europe/Paris, or +02:00"
        ) from error
