"""Find the records that one tool wrote twice: in two files, or in one.

Twins have the same ends and counts, at nearly the same times. So do a flood's records and those of a reused
port, so likeness alone is not enough. docs/duplicates.md gives the rules.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.flows import FIELD_PREFIX, MICROSECONDS, numbers
from flowguard.readers.batches import without_empty_columns
from flowguard.readers.exports.placing import NO_TIME, Placed
from flowguard.readers.exports.stretches import is_first, least, most, numbered, stretches, total
from flowguard.readers.exports.vantage import EXPORTER
from flowguard.runtime.hashing import combine

SKEW = 2 * MICROSECONDS  # the most that two exporters' clocks differ, their ticks included
MOMENT = 20_000  # microseconds; sooner than a client tries again
TICKS = (60 * MICROSECONDS, MICROSECONDS)  # a spreadsheet often saves times without their seconds
MOST_COPIES = 8  # in one file; more are a flood
LEAST_SIGNS = 3  # sets of twins, before they say anything about the rest of their input
LEAST_SHARE = 0.05  # and the share of its records that they must hold
LEAST_PAIRS, PAIRED_SHARE = 10, 0.9  # likewise, where their number is the only sign
COUNTS = ("src_packets", "src_bytes", "dst_packets", "dst_bytes")


@dataclass(frozen=True)
class _Alike:
    """Records that have a twin, by chain and then by time. In a chain, each is a twin of the one before."""

    rows: np.ndarray
    chain: np.ndarray
    input: np.ndarray
    start: np.ndarray
    end: np.ndarray
    is_side: np.ndarray

    def take(self, chosen: np.ndarray) -> "_Alike":
        return _Alike(*(column[chosen] for column in vars(self).values()))

    def parts(self) -> np.ndarray:
        """A number for each input's share of each chain."""
        return numbered(self.chain << 32 | self.input)


def find_twins(
    records: pa.Table, placed: Placed, views: np.ndarray, may_lose_copies: np.ndarray
) -> np.ndarray:
    """Marks the copies. Only records of one view are compared, and in one file only if they may be."""
    copies, inputs = np.zeros(len(records), bool), numbers(records, "input", 0)
    alike = _alike(records, placed, views, inputs)
    if not len(alike.rows):
        return copies
    tick = _ticks(placed, inputs)
    repeated = ~is_first(_sets_within_files(alike, placed, inputs, tick)) & may_lose_copies[alike.rows]
    copies[alike.rows[repeated]] = True
    alike = alike.take(~repeated)
    copies[alike.rows[_across_files(alike, np.bincount(inputs), tick)]] = True
    return copies


def find_twins_in_table(groups: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Likewise for one file's rows, numbered by their ends and counts. Of twins, the first row stands."""
    copies, inputs = np.zeros(len(groups), bool), np.zeros_like(groups)
    unset = np.zeros(len(groups), bool)  # the groups tell directions apart, and there are no side records
    placed = Placed(groups, from_high=unset, sides=unset, is_side=unset, start=start, end=end)
    rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
    alike = _chained(rows, groups[rows], placed, inputs)
    if len(alike.rows):
        sets = _sets_within_files(alike, placed, inputs, _ticks(placed, inputs))
        copies[alike.rows] = alike.rows != least(sets, alike.rows)
    return copies


def _ticks(placed: Placed, inputs: np.ndarray) -> np.ndarray:
    """By input: the step of its clock, or 0 if that is under a second."""
    starts = placed.start - placed.is_side  # side records are placed a little late
    timed = placed.start != NO_TIME
    on_tick = [np.bincount(inputs, timed & (starts % tick != 0)) == 0 for tick in TICKS]
    return np.select(on_tick, TICKS, 0)


def _alike(records: pa.Table, placed: Placed, views: np.ndarray, inputs: np.ndarray) -> _Alike:
    direction = placed.conversation << 2 | placed.from_high << 1 | placed.is_side
    rows = np.flatnonzero((np.bincount(direction)[direction] > 1) & (placed.start != NO_TIME))
    content = _content(records, rows, placed.is_side[rows], views[rows])
    return _chained(rows, combine(direction[rows], content), placed, inputs)


def _chained(rows: np.ndarray, key: np.ndarray, placed: Placed, inputs: np.ndarray) -> _Alike:
    order = np.lexsort((placed.end[rows], placed.start[rows], key))
    rows, key = rows[order], key[order]
    start, end = placed.start[rows], placed.end[rows]
    follows = np.zeros(len(rows), bool)
    follows[1:] = (np.diff(key) == 0) & (np.diff(start) <= SKEW) & (np.abs(np.diff(end)) <= SKEW)
    chain = np.cumsum(~follows)
    alike = _Alike(rows, chain, inputs[rows], start, end, placed.is_side[rows])
    return alike.take(np.bincount(chain)[chain] > 1)


def _content(records: pa.Table, rows: np.ndarray, is_side: np.ndarray, views: np.ndarray) -> np.ndarray:
    """A hash of a record's view and counts, or of all that a side record says."""
    counts = records.select(COUNTS).take(rows)
    content = combine(views, *(numbers(counts, name, -1) for name in COUNTS))
    if is_side.any():
        incidental = ("input", "row", "start", "duration", EXPORTER, *COUNTS)
        names = [name for name in records.column_names if not name.startswith(FIELD_PREFIX)]
        said = records.select([name for name in names if name not in incidental]).take(rows[is_side])
        stated = [column.combine_chunks() for column in without_empty_columns(said).columns]
        codes = (column.dictionary_encode(null_encoding="encode").indices.to_numpy() for column in stated)
        content[is_side] = combine(*codes)
    return content


def _sets_within_files(alike: _Alike, placed: Placed, inputs: np.ndarray, tick: np.ndarray) -> np.ndarray:
    """A number that a record shares with its copies in the same file."""
    part = alike.parts()
    size, first = np.bincount(part)[part], is_first(part)
    # One exporter never has two records of a conversation open at once.
    overlap = least(part, alike.end) - most(part, alike.start)
    proven = (overlap > tick[alike.input]) & (size > 1) & (size <= MOST_COPIES)

    # What an input's long records prove holds for its instant ones too.
    shape = (len(tick), MOST_COPIES + 1)
    signs = np.zeros(shape, np.int64)
    np.add.at(signs, (alike.input[proven & first], size[proven & first]), 1)
    lasting = np.bincount(inputs, placed.end - placed.start > np.maximum(tick, MOMENT)[inputs])
    doubled = (signs.sum(1) >= LEAST_SIGNS) & (signs @ np.arange(shape[1]) >= LEAST_SHARE * lasting)
    times = np.where(doubled, signs.argmax(1), np.where(_all_in_pairs(alike, part, inputs, tick), 2, 1))

    times = np.where(proven, size, times[alike.input])
    return numbered(part << 32 | _places(part) // np.where(size % times == 0, times, 1))


def _all_in_pairs(alike: _Alike, part: np.ndarray, inputs: np.ndarray, tick: np.ndarray) -> np.ndarray:
    """By input: whether nearly every record has one twin, a moment or a tick away."""
    clock = tick[alike.input]
    # A resolver asks for IPv4 and IPv6 addresses a moment apart, so side records must agree exactly.
    reach = np.where(alike.is_side, 0, np.maximum(clock, MOMENT))
    burst = stretches(part, alike.start, alike.start + reach, 0)
    is_pair = (np.bincount(burst)[burst] == 2) & ~(alike.is_side & (clock > 0))
    paired = np.bincount(alike.input, is_pair, len(tick))
    return np.asarray((paired >= 2 * LEAST_PAIRS) & (paired >= PAIRED_SHARE * np.bincount(inputs)))


def _places(part: np.ndarray) -> np.ndarray:
    """How many records of its part come before each."""
    places = np.empty(len(part), np.int64)
    places[np.argsort(part, kind="stable")] = np.arange(len(part))
    return np.asarray(places - least(part, places))


def _across_files(alike: _Alike, input_sizes: np.ndarray, tick: np.ndarray) -> np.ndarray:
    """Of each chain, the file that begins first stands. Later ones count from where it leaves off."""
    part = alike.parts()
    size, heads = np.bincount(part), np.flatnonzero(is_first(part))
    first, last = least(part, alike.start), most(part, alike.start)
    heads = heads[np.lexsort((alike.input[heads], -size[part[heads]], first[heads], alike.chain[heads]))]
    head_before = np.empty(len(size), np.int64)
    head_before[part[heads]] = np.roll(heads, 1)
    before = head_before[part]  # for each record, the first one of the part before its own
    follows = (alike.chain[before] == alike.chain) & (part != part[heads[0]])

    # Instants are numbered through all chains, so one running maximum serves them all.
    instant = np.cumsum((np.diff(alike.chain, prepend=0) != 0) | (np.diff(alike.start, prepend=0) != 0))
    covered = np.empty(len(size), np.int64)
    covered[part[heads]] = np.append(0, np.maximum.accumulate(most(part, instant)[heads])[:-1])
    inside = instant <= covered[part]

    # The same records by another clock, or where one file was rotated into the next? The rest of it tells.
    clock = tick[alike.input]
    shift = np.maximum(first - first[before], np.abs(last - last[before]))
    shifted = follows & (shift <= SKEW)
    is_head = is_first(part)
    signs = np.bincount(alike.input, shifted & is_head, len(tick))
    share = np.bincount(alike.input, shifted, len(tick)) / np.maximum(input_sizes, 1)
    parallel = ((signs >= LEAST_SIGNS) & (share >= LEAST_SHARE))[alike.input]
    overlapping = alike.end[before] - first > clock
    only_touches = (clock > 0) & (least(part, instant) == covered[part]) & (total(part, ~inside) > 0)
    return np.asarray(
        (shifted & (parallel | overlapping | (shift <= MOMENT))) | (inside & (parallel | ~only_touches))
    )
