"""Labelled flows as one NumPy record array, which is cheap to cut, edit and concatenate."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.addresses import from_halves, halves
from flowguard.classes import LABELS
from flowguard.features.openings import CODES_COLUMN, OPENING_FEATURES, OpeningValues
from flowguard.flows import MICROSECONDS, SCHEMA, flow_table, numbers
from flowguard.protocols.name_shapes import NAME_PREFIX
from flowguard.scales import MISSING

# A flow's label is its class's position in LABELS. These are the classes that the simulator makes.
BENIGN = LABELS.index("benign")
SCAN = LABELS.index("scan")
DOS = LABELS.index("dos")
BRUTEFORCE = LABELS.index("bruteforce")
WEB = LABELS.index("web")
EXPLOIT = LABELS.index("exploit")
BOTNET = LABELS.index("botnet")
TUNNEL = LABELS.index("tunnel")
LATERAL = LABELS.index("lateral")
UNKNOWN = -1  # context only: no loss and no score

KEYS = ("src_port", "dst_port", "protocol")
COUNTS = ("duration", "src_packets", "src_bytes", "dst_packets", "dst_bytes")
FLAGS = ("src_flags", "dst_flags")
STATISTICS = tuple(name for name in SCHEMA.names if "_size_" in name or "_gap_" in name)
DNS = ("dns_queries", "dns_names", "dns_failures")
MEASURES = (*COUNTS, *FLAGS, *STATISTICS, *DNS)  # NaN where missing

ROW = np.dtype(
    [
        ("start", "f8"),  # seconds
        ("src_ip", "u8", 2),
        ("dst_ip", "u8", 2),
        *[(name, "i4") for name in KEYS],
        *[(name, "f4") for name in MEASURES],
        ("hostname", f"S{NAME_PREFIX}"),
        ("opening", "u1", len(OPENING_FEATURES)),  # these inputs' codes
        ("by_content", "?"),  # without its opening, this attack would look like ordinary traffic
        ("label", "i2"),
        ("part", "i2"),  # which of a scene's activities the flow belongs to
    ]
)
_BLANK = np.zeros(1, ROW)
for _name in MEASURES:
    _BLANK[_name] = np.nan
_BLANK["opening"] = MISSING
_RAW = np.dtype((np.void, ROW.itemsize))  # copied as plain bytes, many times faster than field by field


def blank(count: int) -> np.ndarray:
    return take(_BLANK, np.zeros(count, np.intp))


def take(rows: np.ndarray, which: np.ndarray) -> np.ndarray:
    return rows.view(_RAW)[which].view(ROW)


def put_rows(rows: np.ndarray, which: np.ndarray, others: np.ndarray) -> None:
    rows.view(_RAW)[which] = others.view(_RAW)


def concat_rows(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([part.view(_RAW) for part in (blank(0), *parts)]).view(ROW)


def from_table(flows: pa.Table, labels: np.ndarray) -> np.ndarray:
    """In time order."""
    rows = blank(len(flows))
    rows["start"] = np.where(flows["start"].is_valid(), numbers(flows, "start", 0) / MICROSECONDS, np.nan)
    for name in ("src_ip", "dst_ip"):
        rows[name] = halves(flows[name])
    for name in KEYS:
        rows[name] = numbers(flows, name, 0)
    for name in MEASURES:
        rows[name] = flows[name].cast(pa.float32(), safe=False).to_numpy()
    rows["hostname"] = flows["hostname"].cast(pa.binary()).fill_null(b"").to_pylist()
    rows["opening"], rows["label"] = OpeningValues(flows).every_code().T, labels
    return take(rows, np.argsort(rows["start"], kind="stable"))


def to_table(rows: np.ndarray) -> pa.Table:
    columns = {
        name: _whole(rows[name]) if name in (*COUNTS[1:], *FLAGS, *DNS) else rows[name] for name in MEASURES
    }
    names = pa.array(np.ascontiguousarray(rows["hostname"]), pa.binary(), mask=rows["hostname"] == b"")
    return flow_table(
        columns
        | {name: rows[name] for name in KEYS}
        | {name: from_halves(rows[name]) for name in ("src_ip", "dst_ip")}
        # A name cut inside a character is no longer UTF-8, and the features read bytes anyway.
        | {"start": _whole(rows["start"] * MICROSECONDS), "hostname": names.view(pa.string())}
        | {CODES_COLUMN: pa.FixedSizeListArray.from_arrays(rows["opening"].ravel(), len(OPENING_FEATURES))}
    )


def _whole(values: np.ndarray) -> pa.Array:
    return pc.cast(pa.array(np.rint(values), from_pandas=True), pa.int64(), safe=False)
