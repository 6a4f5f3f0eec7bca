"""NetFlow v5 and v9 and IPFIX messages as flow records, by each exporter's templates and options."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flowguard.readers.binary import elements
from flowguard.readers.binary.messages import Batch
from flowguard.readers.binary.sampled_frames import ETHERNET_LINK, add_frames
from flowguard.readers.binary.sets import SET, Records, find_records, find_sets
from flowguard.readers.binary.signatures import (
    FIRST_DATA_SET,
    IPFIX,
    IPFIX_OPTIONS,
    IPFIX_TEMPLATES,
    V5,
    V9,
    V9_OPTIONS,
    V9_TEMPLATES,
)
from flowguard.readers.binary.statements import UNKNOWN, Statements
from flowguard.readers.binary.tables import DAMAGED, NO_TEMPLATE, Columns, Tables
from flowguard.readers.binary.templates import Templates
from flowguard.readers.binary.words import Words
from flowguard.readers.carry import Carry
from flowguard.runtime.hashing import combine
from flowguard.runtime.spill import Spilled, SpillFile
from flowguard.runtime.splicing import copy_ranges

_NO_BOOT_TIME = (
    "an exporter times its flows from its own start and does not say when that was, so their times are "
    "estimated from those of its messages"
)


class NetflowDecoder:
    """Data that comes before its template, or its exporter's boot time, waits in a temporary file."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._templates = Templates()
        self._v5 = self._templates.number(elements.V5_FIELDS)
        self._layouts, self._boots = Statements(), Statements()
        self._file = SpillFile()
        self._waiting: list[Spilled] = []

    def add(self, batch: Batch) -> None:
        if not len(batch.messages):
            return
        sets, is_damaged = find_sets(batch)
        self._tables.count(DAMAGED, batch.messages["input"][is_damaged])
        data = sets[sets["id"] >= FIRST_DATA_SET]
        layouts = self._layouts.in_force(*self._definitions(batch.words, sets), _keys(data), data["order"])
        layouts[data["kind"] == V5] = self._v5
        said = self._read_options(batch.words, data, layouts)
        _set_boot_times(data, self._boots.in_force(*said, data["stream"], data["order"]))
        waits = (layouts == UNKNOWN) | self._lacks_boot_time(data, layouts)
        if waits.any():
            self._put_off(batch.words, data[waits], layouts[waits])
        self._read_flows(batch.words, data[~waits], layouts[~waits])

    def finish(self) -> None:
        """The first template or boot time that came after the data is the nearest to it."""
        for words, data, layouts, was_unknown in self._taken_up():
            keys, _, boots = self._read_options(words, data[was_unknown], layouts[was_unknown])
            self._boots.note(keys, boots)
        for words, data, layouts, _ in self._taken_up():
            self._tables.count(NO_TEMPLATE, data["input"][layouts == UNKNOWN])
            _set_boot_times(data, self._boots.first(data["stream"]))
            self._read_flows(words, data, layouts)

    def resume(self, carry: Carry) -> None:
        """Exporters repeat their templates and options only now and then, so those of earlier runs hold."""
        if "netflow.templates" in carry.tables:
            numbers = [
                self._templates.number(tuple(map(tuple, one["fields"])), one["is_options"])
                for one in carry.tables["netflow.templates"].to_pylist()
            ]
            for name, statements in self._carried().items():
                keys, values = (column.to_numpy() for column in carry.tables[name].columns)
                renumbered = statements is self._layouts
                statements.note(keys, np.array([*numbers, UNKNOWN])[values] if renumbered else values)

    def hand_on(self, carry: Carry) -> None:
        carry.tables["netflow.templates"] = self._templates.as_table()
        carry.tables |= {name: statements.as_table() for name, statements in self._carried().items()}

    def _carried(self) -> dict[str, Statements]:
        said = {"layouts": self._layouts, "boots": self._boots, "rates": self._tables.rates}
        return {f"netflow.{name}": statements for name, statements in said.items()}

    def _definitions(self, words: Words, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The key, order and layout of each template. It is also noted for the sender's other ports."""
        is_v9 = (sets["kind"] == V9) & np.isin(sets["id"], (V9_TEMPLATES, V9_OPTIONS))
        own = sets[is_v9 | ((sets["kind"] == IPFIX) & np.isin(sets["id"], (IPFIX_TEMPLATES, IPFIX_OPTIONS)))]
        found = [
            (row, name, layout)
            for row, (kind, at, end) in enumerate(own[["id", "at", "end"]].tolist())
            for name, layout in self._templates.defined_in(kind, words.data[at:end].tobytes())
        ]
        rows, names, layouts = np.array(found, np.int64).reshape(-1, 3).T
        self._layouts.note(combine(own["stream"][rows], names, seed=0), layouts)
        return combine(own["session"][rows], names), own["order"][rows], layouts

    def _read_options(
        self, words: Words, data: np.ndarray, layouts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Notes sampling rates. Gives the stream, order and value of each boot time, in ms."""
        said = [(np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0, np.int64))]
        for records in self._records(words, data, layouts, options=True):
            streams, rates = records.of_set("stream"), elements.sampling_rate(records)
            self._tables.rates.note(streams[rates > 1], rates[rates > 1].astype(np.int64))
            boots = records.number(elements.BOOT_MS)
            stated = (boots > 0) & (boots < 2**48)
            said.append((streams[stated], records.of_set("order")[stated], boots[stated].astype(np.int64)))
        streams, orders, boots = map(np.concatenate, zip(*said, strict=True))
        return streams, orders, boots

    def _read_flows(self, words: Words, data: np.ndarray, layouts: np.ndarray) -> None:
        for records in self._records(words, data, layouts, options=False):
            if elements.has_addresses(records.layout):
                self._add_flows(records)
            elif elements.FRAME_SECTION in records.layout.fields:
                start, size = records.span(elements.FRAME_SECTION)
                known = _origin(records) | {"sampling_rate": elements.sampling_rate(records)}
                links, times = np.full(len(records), ETHERNET_LINK), records.of_set("exported")
                add_frames(self._tables, words, start, size, links, known | {"start": times, "end": times})
            else:
                self._tables.count("no addresses", records.of_set("input"))

    def _add_flows(self, records: Records) -> None:
        unknown = np.isnan(records.sets["boot"])
        if unknown.any() and elements.needs_boot_time(records.layout):
            records.sets["boot"][unknown] = elements.estimated_boot_times(records)[unknown]
            self._tables.notice(_NO_BOOT_TIME, records.sets["input"][unknown])
        columns = elements.flow_columns(records) | _origin(records)
        is_start = elements.is_only_a_start(records, columns)
        self._tables.count("connection's start", columns["input"][is_start])
        self._tables.add(columns, ~is_start)

    def _records(
        self, words: Words, data: np.ndarray, layouts: np.ndarray, options: bool
    ) -> Iterator[Records]:
        order = np.argsort(layouts, kind="stable")
        numbers, starts = np.unique(layouts[order], return_index=True)
        for number, rows in zip(numbers.tolist(), np.split(order, starts)[1:], strict=True):
            if number != UNKNOWN and self._templates.layouts[number].is_options == options:
                records, misfits = find_records(words, self._templates.layouts[number], data[rows])
                if not options:
                    self._tables.count(DAMAGED, records.sets["input"][misfits])
                if len(records):
                    yield records

    def _lacks_boot_time(self, data: np.ndarray, layouts: np.ndarray) -> np.ndarray:
        used = np.unique(layouts[layouts != UNKNOWN]).tolist()
        needy = [number for number in used if elements.needs_boot_time(self._templates.layouts[number])]
        return np.asarray(np.isnan(data["boot"]) & np.isin(layouts, needy))

    def _put_off(self, words: Words, data: np.ndarray, layouts: np.ndarray) -> None:
        content, offsets = copy_ranges(words.data, data["at"], data["end"] - data["at"])
        data["at"], data["end"] = offsets[:-1], offsets[1:]
        parts = {"content": content, "sets": data, "layouts": layouts}
        self._waiting.append(self._file.write(pa.table({name: [parts[name].tobytes()] for name in parts})))

    def _taken_up(self) -> Iterator[tuple[Words, np.ndarray, np.ndarray, np.ndarray]]:
        """The sets that were put off, their layouts as now known, and which of those were not before."""
        for place in self._waiting:
            (parts,) = self._file.read(place).to_pylist()
            data, known = np.frombuffer(parts["sets"], SET).copy(), np.frombuffer(parts["layouts"], np.int64)
            layouts = np.where(known == UNKNOWN, self._layouts.first(_keys(data)), known)
            from_any_port = self._layouts.first(combine(data["stream"], data["id"], seed=0))
            layouts = np.where(layouts == UNKNOWN, from_any_port, layouts)
            yield Words(np.frombuffer(parts["content"], np.uint8)), data, layouts, known == UNKNOWN


def _keys(data: np.ndarray) -> np.ndarray:
    return combine(data["session"], data["id"])


def _set_boot_times(data: np.ndarray, milliseconds: np.ndarray) -> None:
    unknown = np.isnan(data["boot"]) & (milliseconds != UNKNOWN)
    data["boot"][unknown] = 1000.0 * milliseconds[unknown]


def _origin(records: Records) -> Columns:
    sender = np.stack([records.of_set("sender_high"), records.of_set("sender_low")], axis=1)
    return {"input": records.of_set("input"), "stream": records.of_set("stream"), "exporter": sender}
