"""Write the same traffic in other ways. Each disguise gives the plain files and the disguised ones."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from flowguard import addresses
from flowguard.flows import MICROSECONDS, SCHEMA, SIDES, numbers
from flowguard.protocols.internet import in_cloud
from flowguard.readers.capture.packets import NANOSECONDS
from flowguard.readers.capture.reader import is_capture
from flowguard.readers.capture.timeline import read_blocks
from flowguard.readers.flow_file import save_flows
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.readers.sources import open_sources

Files = list[Path]
Renumbering = Callable[[np.ndarray], np.ndarray]  # of addresses as `addresses.halves` gives them

MIRROR_DELAY, SENSOR_DELAY = 10e-6, 0.002  # seconds
TAP_SKEWS = (0.01, -0.01, 0.3, -0.3, 2.5, -2.5)
IPV6_HEADER_GROWTH = 20  # bytes
PUBLIC_BLOCKS = {10: 0x2C << 24, 172: 0x8C << 24, 192: 0x84 << 24}  # by a private address's first octet
IPV6_SITE, IPV6_CLOUD, IPV6_OTHERS = 0x2A0F_5C1A_7E00 << 16, 0x2600_1400 << 32, 0x3000 << 48


@dataclass(frozen=True)
class Disguised:
    plain: Files
    files: Files
    renumbering: Renumbering | None = None


class Original:
    """A capture, or an export followed by its side logs. What is made of it goes into `folder`."""

    def __init__(self, paths: Sequence[Path], folder: Path, seed: int) -> None:
        self.paths, self.folder, self.random = list(paths), folder, Random(seed)
        self._written = 0
        self.contents = []
        with open_sources([str(path) for path in paths]) as sources:
            self.is_capture = is_capture(sources[0].head)
            for source in sources:
                with source.open() as stream:
                    self.contents.append(stream.read())

    def write(self, content: bytes) -> Path:
        self._written += 1
        path = self.folder / f"part-{self._written}"
        path.write_bytes(content)
        return path

    @cached_property
    def flows(self) -> pa.Table:
        return read_table([str(path) for path in self.paths], ReadOptions())[0].select(SCHEMA.names)

    @cached_property
    def packets(self) -> tuple[np.ndarray, list[bytes]]:
        """The decoded packets, and their frames."""
        packets, frames = [], []
        with open_sources([str(self.paths[0])]) as sources:
            for block in read_blocks(sources):
                data, places = block.data.tobytes(), block.packets[["at", "captured"]].tolist()
                frames += [data[at : at + size] for at, size in places]
                packets.append(block.packets.copy())
        return np.concatenate(packets), frames

    def capture(self, rows: np.ndarray, delays: np.ndarray | float = 0) -> Path:
        """A capture of these packets, each so many seconds late."""
        packets, frames = self.packets
        times = packets["time"][rows] + np.round(np.multiply(delays, NANOSECONDS)).astype(np.int64)
        heads = np.stack([*divmod(times, NANOSECONDS), packets["captured"][rows], packets["wire"][rows]], 1)
        parts = [struct.pack("<IHH8xII", 0xA1B23C4D, 2, 4, 1 << 18, packets["link"][0])]
        for head, row in zip(heads.astype("<u4").view("V16").ravel().tolist(), rows.tolist(), strict=True):
            parts += [head, frames[row]]
        return self.write(b"".join(parts))

    @cached_property
    def one_way(self) -> pa.Table:
        """The flows as a router would export them: a record for each direction."""
        flows = self.flows.filter(self.flows["start"].is_valid())
        directions = []
        for own, other in (SIDES, SIDES[::-1]):
            columns = {"start": numbers(flows, "start", 0), "duration": flows["duration"]}
            for name, side in (("src", own), ("dst", other)):
                columns[f"{name}_ip"] = addresses.to_text(flows[f"{side}_ip"])
                columns[f"{name}_port"] = flows[f"{side}_port"]
            columns |= {name: flows[f"{own}_{name}"] for name in ("packets", "bytes", "flags")}
            columns |= {"protocol": flows["protocol"], "is_reply": np.full(len(flows), own == "dst")}
            directions.append(pa.table(columns).filter(pc.field("packets") > 0))
        return pa.concat_tables(directions).sort_by("start")

    def export(self, *parts: tuple[pa.Table, float]) -> Path:
        """One file of one-way records, each part so many seconds late."""
        tables = []
        for records, delay in parts:
            start = pa.array(numbers(records, "start", 0) + round(delay * MICROSECONDS), pa.timestamp("us"))
            tables.append(records.set_column(0, "start", start).drop_columns("is_reply"))
        text = pa.BufferOutputStream()
        csv.write_csv(pa.concat_tables(tables), text)
        return self.write(text.getvalue().to_pybytes())

    @cached_property
    def netflow(self) -> Path:
        return self.export((self.one_way, 0))

    def saved(self, flows: pa.Table) -> Path:
        path = self.write(b"")
        with path.open("wb") as stream:
            save_flows([flows], [path.name for path in self.paths], [], stream, "parquet")
        return path


def copied(original: Original) -> Disguised:
    return Disguised(original.paths, [*original.paths, *map(original.write, original.contents)])


def doubled(original: Original) -> Disguised:
    """A mirror port's second copy of each packet, or each of an export's rows twice."""
    if original.is_capture:
        rows = np.arange(len(original.packets[0]))
        files = [original.capture(rows.repeat(2), np.tile([0, MIRROR_DELAY], len(rows)))]
    else:
        tables = map(_header_and_rows, original.contents)
        files = [original.write(header + b"".join(rows + rows)) for header, rows in tables]
    return Disguised(original.paths, files)


def split(original: Original) -> Disguised:
    """A file for each direction. A tap's two clocks differ by up to seconds, two exporters' by a little."""
    if not original.is_capture:
        records, reply = original.one_way, pc.field("is_reply")
        parts = [(records.filter(~reply), 0.0), (records.filter(reply), SENSOR_DELAY)]
        return Disguised([original.netflow], [original.export(part) for part in parts if len(part[0])])
    packets = original.packets[0]
    upward = packets["src_low"] < packets["dst_low"]
    sides = [(np.flatnonzero(upward), 0.0), (np.flatnonzero(~upward), original.random.choice(TAP_SKEWS))]
    return Disguised(original.paths, [original.capture(rows, skew) for rows, skew in sides if len(rows)])


def rotated(original: Original) -> Disguised:
    """Three files in any order, each of which repeats the end of the one before."""

    def thirds(count: int) -> list[slice]:
        cuts = [0, *sorted(original.random.sample(range(1, count), min(2, max(count - 1, 0)))), count]
        return [slice(max(first - count // 10, 0), last) for first, last in pairwise(cuts)]

    if original.is_capture:
        numbered = np.arange(len(original.packets[0]))
        files = [original.capture(numbered[third]) for third in thirds(len(numbered))]
    else:
        files = [
            original.write(header + b"".join(rows[third]))
            for header, rows in map(_header_and_rows, original.contents)
            for third in thirds(len(rows))
        ]
    original.random.shuffle(files)
    return Disguised(original.paths, files)


def two_exporters(original: Original) -> Disguised:
    """One file in which two routers, that it does not name, report every record."""
    both = original.export((original.one_way, SENSOR_DELAY), (original.one_way, 0))
    return Disguised([original.netflow], [both])


def beside_netflow(original: Original) -> Disguised:
    return Disguised(original.paths, [original.netflow, *original.paths])


def in_public_space(original: Original) -> Disguised:
    return Disguised(original.paths, [original.saved(_renumbered(original.flows, _public))], _public)


def in_ipv6_space(original: Original) -> Disguised:
    flows = _renumbered(original.flows, _ipv6)
    growth = IPV6_HEADER_GROWTH * addresses.is_ipv4(addresses.halves(original.flows["src_ip"]))
    for side in SIDES:
        added = {
            "bytes": growth * numbers(flows, f"{side}_packets", 0),
            "size_min": growth,
            "size_max": growth,
        }
        for name, more in added.items():
            column = flows[f"{side}_{name}"]
            flows = _with(flows, f"{side}_{name}", pc.add(column, more).cast(column.type))
    return Disguised(original.paths, [original.saved(flows)], _ipv6)


DISGUISES: dict[str, Callable[[Original], Disguised]] = {
    "copied": copied,
    "doubled": doubled,
    "split by direction": split,
    "rotated": rotated,
    "two exporters": two_exporters,
    "beside its NetFlow": beside_netflow,
    "in public space": in_public_space,
    "in IPv6 space": in_ipv6_space,
}


def _header_and_rows(content: bytes) -> tuple[bytes, list[bytes]]:
    lines = [line + b"\n" for line in content.splitlines() if line and not line.startswith(b"#close")]
    if lines[0].startswith(b"{"):
        return b"", lines
    count = next((at for at, line in enumerate(lines) if not line.startswith(b"#")), len(lines)) or 1
    return b"".join(lines[:count]), lines[count:]


def _with(flows: pa.Table, name: str, column: pa.Array) -> pa.Table:
    return flows.set_column(flows.column_names.index(name), name, column)


def _renumbered(flows: pa.Table, renumbering: Renumbering) -> pa.Table:
    for name in ("src_ip", "dst_ip"):
        moved = addresses.from_halves(renumbering(addresses.halves(flows[name])))
        flows = _with(flows, name, pc.if_else(flows[name].is_valid(), moved, None))
    return flows


def _first_octet(words: np.ndarray) -> np.ndarray:
    return words[:, 1] >> 24 & 0xFF


def _is_site(words: np.ndarray) -> np.ndarray:
    """Loopback and link-local addresses are among them."""
    return np.asarray(addresses.is_ipv4(words) & addresses.within(words, addresses.PRIVATE_NETWORKS))


def _public(words: np.ndarray) -> np.ndarray:
    """Private IPv4 addresses get another first octet."""
    moved = words.copy()
    for octet, block in PUBLIC_BLOCKS.items():
        rows = _is_site(words) & (_first_octet(words) == octet)
        moved[rows, 1] = addresses.IPV4_MAPPED | block | words[rows, 1] & 0xFFFFFF
    return moved


def _ipv6(words: np.ndarray) -> np.ndarray:
    """Each /24 becomes a /64: the site's within one public /48, a cloud's in a cloud, the rest far apart."""
    address = words[:, 1] & 0xFFFFFFFF
    subnet, is_group = address >> 8, (_first_octet(words) >> 4 == 0xE) | (address & 0xFF == 0xFF)
    is_unrouted = (address >> 16 == 0xA9FE) | (_first_octet(words) == 127)  # IPv6 has one loopback address
    high = np.select(
        [address == 0, is_group, is_unrouted, _is_site(words)],
        [np.uint64(0), np.uint64(0xFF02 << 48), np.uint64(0xFE80 << 48), IPV6_SITE | subnet & 0xFFFF],
        np.where(
            in_cloud(addresses.from_halves(words)), IPV6_CLOUD | subnet << 16, IPV6_OTHERS | subnet << 24
        ),
    )
    moved = np.stack([high, address], axis=1)
    return np.where(addresses.is_ipv4(words)[:, None], moved, words)
