"""What each client did with each service, flagged or not: a row an hour, from which cases are told.

Flows that differ in their deeds, their incident or, if flagged, their names, stay in different rows.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.features.values import ipv6_extra_bytes
from flowguard.flows import MICROSECONDS, numbers
from flowguard.incidents.deeds import NAMING_COLUMNS, Deed, file_names, find_deeds
from flowguard.incidents.hourly import HOUR
from flowguard.incidents.keys import extremes, first_rows, group, host_keys, service_keys
from flowguard.incidents.profiles import carried_data
from flowguard.incidents.times import flow_times
from flowguard.protocols.internet import look_up_names
from flowguard.protocols.ip import ACK, PSH, SYN, TCP
from flowguard.runtime.hashing import combine, text_keys
from flowguard.runtime.spill import Spool

TCP_OVERHEAD, OTHER_OVERHEAD = 52, 28  # bytes of headers in a usual packet
MERGED_AT_ONCE = 250_000  # flows; merging takes several times their memory
FINGERPRINTS = ("tls_ja3", "tls_ja4")
FILE_DEEDS = Deed.DOWNLOAD | Deed.PUSH | Deed.COPY | Deed.UPLOAD

_KEYS = ("timeline", "client", "server", "service", "hourly", "deeds", "variant")
_SUMS = ("flows", "opened", "talked", "sent", "received", "refusals", "misses")
_EXTREMES = {"start": np.minimum, "began": np.minimum, "end": np.maximum, "longest": np.maximum}
_TEXTS = ("file", "user", "app_protocol", *FINGERPRINTS)  # besides the host name; of notable rows only
_MEASURED = [
    *("start", "duration", "connection_age", "src_ip", "dst_ip", "protocol", "dst_port", "hostname"),
    *("src_packets", "src_bytes", "dst_packets", "dst_bytes", "src_flags"),
]
_DESCRIBED = [
    *("logins_refused", "http_refused_logins", "http_4xx", "dns_queries", "user", "app_protocol"),
    *FINGERPRINTS,
    *NAMING_COLUMNS,
]


class Conversation(NamedTuple):
    """Rows of all hours, merged. Its texts are those of its first flow."""

    timeline: int
    src_ip: str
    dst_ip: str
    service: int  # protocol << 16 | port
    incident: int  # its number, or -1 if these flows were not flagged
    deeds: int
    start: int  # microseconds; 0 if unknown
    began: int  # earlier than `start` if a time-out cut one of its flows from an older connection
    end: int
    longest: int  # how long one connection was held
    flows: int
    opened: int  # flows that show their connection's beginning
    talked: int  # flows that were answered, and carried data
    sent: int  # bytes, less the usual headers
    received: int
    refusals: int  # of logins
    misses: int  # answers of the 400s
    hostname: str | None  # of flagged DNS questions, the domain
    file: str | None
    user: str | None  # of an accepted login
    app_protocol: str | None
    tls_ja3: str | None
    tls_ja4: str | None

    @property
    def port(self) -> int:
        return self.service & 0xFFFF

    @property
    def channel(self) -> tuple[str, str, int]:
        return self.src_ip, self.dst_ip, self.service


class ConversationLog:
    """It goes to disk if it grows."""

    def __init__(self) -> None:
        self._rows = Spool()
        self._fingerprints = Spool()  # of unflagged flows

    def add(
        self,
        flows: pa.Table,
        hourly: np.ndarray,
        timeline: int,
        wanted: np.ndarray,
        unwanted: np.ndarray,
        gives_rows: bool = False,
    ) -> tuple[list[pa.Table], list[pa.Table]]:
        """Whole hours of a flow table. Flows that carried nothing are left out, unless they are `wanted`.

        Gives the rows that were kept if `gives_rows`, since a flood's are large; and the fingerprints.
        """
        usable = ~unwanted & np.asarray(pc.and_(flows["src_ip"].is_valid(), flows["dst_ip"].is_valid()))
        if not usable.any():
            return [], []
        deeds, talked = find_deeds(flows), _talked(flows)
        kept = usable & (talked | wanted | (deeds > 0))
        notable = (hourly >= 0) | (deeds > 0)
        known = {"hourly": hourly, "deeds": deeds, "talked": talked}
        # Each channel's flows stay together, so the shares give the rows that the whole would.
        shares = 1 + len(flows) // MERGED_AT_ONCE
        share = combine(*_channel(flows).values()) % shares if shares > 1 else 0
        parts = []
        for is_notable, number in product((True, False), range(shares)):
            if (rows := kept & (notable == is_notable) & (share == number)).any():
                own = flows.select(_MEASURED + _DESCRIBED * is_notable).filter(rows)
                table = _as_rows(own, {name: values[rows] for name, values in known.items()}, timeline)
                table = _merged(table, table["start"].to_numpy() // HOUR)
                self._rows.append(table)
                parts += [table] if gives_rows else []
        fingerprints = [
            pa.table({"value": flows[name].filter(hourly < 0).unique()})
            for name in FINGERPRINTS
            if flows[name].null_count < len(flows)
        ]
        self.restore([], fingerprints)
        return parts, fingerprints

    def restore(self, rows: list[pa.Table], fingerprints: list[pa.Table]) -> None:
        for log, tables in ((self._rows, rows), (self._fingerprints, fingerprints)):
            for table in tables:
                log.append(table)

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._rows)

    def touching(self, hosts: np.ndarray, incident_of: np.ndarray) -> pa.Table | None:
        """The flagged rows, and the others that have one of these hosts' keys, merged over all hours."""
        wanted = pa.array(hosts)

        def touches(rows: pa.Table) -> pa.ChunkedArray:
            has_host = pc.or_(pc.is_in(rows["client"], wanted), pc.is_in(rows["server"], wanted))
            return pc.or_(has_host, pc.greater_equal(rows["hourly"], 0))

        return self._over_all_hours(touches, incident_of)

    def of_channels(self, keys: np.ndarray) -> pa.Table:
        """The rows with these `channel_keys`, none of them flagged, merged over all hours."""
        return self._over_all_hours(lambda rows: np.isin(channel_keys(rows), keys), np.empty(0, np.intp))

    def _over_all_hours(self, choose: Callable[[pa.Table], Any], incident_of: np.ndarray) -> pa.Table | None:
        numbers_of, parts = np.append(incident_of, -1), []
        for rows in self._rows:
            rows = rows.filter(choose(rows))
            incidents = pa.array(numbers_of[rows["hourly"].to_numpy()])
            if len(rows):
                parts.append(_merged(rows.set_column(rows.column_names.index("hourly"), "hourly", incidents)))
        if not parts:
            return None
        merged = _merged(pa.concat_tables(parts)).sort_by([(name, "ascending") for name in ("start", *_KEYS)])
        return merged.rename_columns({"hourly": "incident"})

    def ordinary_fingerprints(self, fingerprints: set[str]) -> set[str]:
        """Those of them that an unflagged flow has too."""
        asked = pa.array(fingerprints, pa.string())
        found = (asked.filter(pc.is_in(asked, seen["value"].combine_chunks())) for seen in self._fingerprints)
        return {value for values in found for value in values.to_pylist()}


def as_conversations(rows: pa.Table) -> list[Conversation]:
    columns = [
        addresses.to_text(rows[name]) if name.endswith("_ip") else rows[name] for name in Conversation._fields
    ]
    return list(map(Conversation._make, zip(*(one.to_numpy(False).tolist() for one in columns), strict=True)))


def channel_keys(rows: pa.Table) -> np.ndarray:
    return combine(*(rows[name].to_numpy() for name in ("timeline", "client", "server", "service")))


def keys_of(ips: Iterable[str]) -> np.ndarray:
    return host_keys(addresses.halves(addresses.from_text(pa.array(list(ips), pa.string()))))


def _talked(flows: pa.Table) -> np.ndarray:
    pushed = (numbers(flows, "src_flags", 0) | numbers(flows, "dst_flags", 0)) & PSH > 0
    had_data = np.asarray(flows["turns"].is_valid()) | pushed | carried_data(flows)
    return had_data & (numbers(flows, "dst_packets", 1) > 0) & (numbers(flows, "src_packets", 1) > 0)


def _channel(flows: pa.Table) -> dict[str, np.ndarray]:
    return {
        "client": host_keys(addresses.halves(flows["src_ip"])),
        "server": host_keys(addresses.halves(flows["dst_ip"])),
        "service": service_keys(flows),
    }


def _as_rows(flows: pa.Table, known: dict[str, np.ndarray], timeline: int) -> pa.Table:
    """A row for each flow."""
    start, end = flow_times(flows)
    age = (np.nan_to_num(flows["connection_age"].to_numpy()) * MICROSECONDS).astype(np.int64)
    is_tcp, flags = numbers(flows, "protocol", 0) == TCP, numbers(flows, "src_flags", 0)
    overhead = np.where(is_tcp, TCP_OVERHEAD, OTHER_OVERHEAD) + ipv6_extra_bytes(flows)
    sent, received = (
        np.maximum(numbers(flows, f"{side}_bytes", 0) - overhead * numbers(flows, f"{side}_packets", 0), 0)
        for side in ("src", "dst")
    )
    nothing = np.zeros(len(flows), np.int64)
    columns = {
        **known,
        "timeline": nothing + timeline,
        **_channel(flows),
        **{"start": start, "began": start - age, "end": end, "longest": end - start + age},
        "flows": nothing + 1,
        "opened": (age == 0) & ~(is_tcp & (flags & (SYN | ACK) == ACK)),
        **{"sent": sent, "received": received, "refusals": nothing, "misses": nothing},
        **{name: flows[name] for name in ("src_ip", "dst_ip", "hostname")},
        **dict.fromkeys(_TEXTS, pa.nulls(len(flows), pa.string())),
        "variant": nothing.view(np.uint64),
    }
    if "user" in flows.column_names:
        columns |= _described(flows, known["deeds"], known["hourly"] >= 0)
    return pa.table(columns)


def _described(flows: pa.Table, deeds: np.ndarray, flagged: np.ndarray) -> dict:
    names = flows["hostname"].combine_chunks()
    if (asks := flagged & np.asarray(flows["dns_queries"].is_valid())).any():
        names = pc.replace_with_mask(names, asks, look_up_names(names.filter(asks)).domain)
    files, users = file_names(flows), pc.if_else(deeds & Deed.LOGIN > 0, flows["user"], None)
    moved = pc.if_else(deeds & FILE_DEEDS > 0, files, None)
    return {
        "refusals": np.maximum(numbers(flows, "logins_refused", 0), numbers(flows, "http_refused_logins", 0)),
        "misses": numbers(flows, "http_4xx", 0),
        **{"hostname": names, "file": files, "user": users},
        **{name: flows[name] for name in ("app_protocol", *FINGERPRINTS)},
        "variant": combine(text_keys(names), text_keys(moved), text_keys(users)),
    }


def _merged(rows: pa.Table, *further_keys: np.ndarray) -> pa.Table:
    groups = group(*(rows[name].to_numpy() for name in _KEYS), *further_keys)
    heads = first_rows(groups)
    merged = {
        name: np.bincount(groups, rows[name].to_numpy()).clip(0, 2.0**61).astype(np.int64) for name in _SUMS
    }
    merged |= {name: extremes(pick, groups, rows[name].to_numpy()) for name, pick in _EXTREMES.items()}
    firsts = rows.drop_columns(list(merged)).take(heads)
    return pa.table(dict(zip(firsts.column_names, firsts.columns, strict=True)) | merged)
