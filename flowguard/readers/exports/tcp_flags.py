"""Each side's TCP flags, from whatever trace of them a tool keeps."""

import re
from functools import partial

import numpy as np

from flowguard.protocols.ip import ACK, FIN, PSH, RST, SYN, TCP
from flowguard.readers.exports import values
from flowguard.readers.exports.cells import Cells
from flowguard.readers.exports.counts import SIDES, Columns

_LARGEST_BARE_SEGMENT = 80  # IP bytes; a larger average means that data was sent
_ZEEK_LETTERS = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST}
_ZEEK_LETTERS |= {"i": FIN | RST, "q": SYN | FIN}

Sides = tuple[np.ndarray, np.ndarray]


def read_flags(cells: Cells, record: Columns) -> Columns:
    """A set that covers both sides goes in src_flags, and leaves dst_flags missing."""
    sides = _stated(cells, record)
    if sides is None:
        return {}
    src, dst = sides
    tcp = record["protocol"] == TCP
    src = np.where((record["src_packets"] == 0) & ~np.isnan(dst), 0, src)
    dst = np.where(np.isnan(src), np.nan, np.where(record["dst_packets"] == 0, 0, dst))
    with_data = tcp & (record["src_bytes"] > _LARGEST_BARE_SEGMENT * record["src_packets"])
    if cells.export.dialect.name == "aws-vpc":  # which logs ACK only beside SYN, and PSH never
        bits = np.nan_to_num(src).astype(int)
        implied = np.where(with_data, PSH | ACK, 0) | np.where((bits == 0) | (bits & FIN > 0), ACK, 0)
        src = np.where(np.isnan(src), src, bits | implied)
    elif with_data.any() and not np.any(tcp & (src > 0)):  # an exporter that writes 0 for "not recorded"
        src = dst = np.full(cells.count, np.nan)
    return {"src_flags": np.where(tcp, src, 0), "dst_flags": np.where(tcp, dst, 0)}


def _stated(cells: Cells, record: Columns) -> Sides | None:
    unknown = np.full(cells.count, np.nan)
    if "src_flags" in cells and "dst_flags" in cells:
        return cells.coded("src_flags", values.flags), cells.coded("dst_flags", values.flags)
    if "flags" in cells:
        return cells.coded("flags", values.flags), unknown
    if "hex_flags" in cells:
        both, src, dst = (cells.coded(f"{part}hex_flags", _hexadecimal) for part in ("", "src_", "dst_"))
        # Suricata shows no flags at all for a connection whose start it missed.
        return np.where(both == 0, np.nan, np.where(np.isnan(src), both, src)), dst
    if "history" in cells:
        return cells.coded("history", partial(_zeek, side=0)), cells.coded("history", partial(_zeek, side=1))
    if "state" in cells:
        return cells.coded("state", partial(_argus, side=0)), cells.coded("state", partial(_argus, side=1))
    if "src_syn" in cells:
        src, dst = (_from_counts(cells, side)[0] for side in SIDES)
        return src, dst
    if "both_syn" in cells:
        both, flags_seen = _from_counts(cells, "both")
        # Early CICFlowMeter shows one packet's flags, under the wrong names: fewer flags than packets.
        enough = (flags_seen >= record["src_packets"] + record["dst_packets"])[record["protocol"] == TCP]
        if len(enough) and cells.export.habits.setdefault(
            "counts flags", enough.mean() > 0.95 and flags_seen.max() > 2
        ):
            return both, unknown
    return None


def _from_counts(cells: Cells, side: str) -> Sides:
    """The flags that were seen, and how often in all."""
    seen = np.array([cells.number(f"{side}_{name}") for name in values.FLAG_BITS])
    total = seen.sum(axis=0)
    return np.where(np.isnan(total), np.nan, np.array(list(values.FLAG_BITS.values())) @ (seen > 0)), total


def _hexadecimal(text: str) -> float | None:
    return int(text, 16) if re.fullmatch("[0-9a-fA-F]{1,2}", text) else None


def _zeek(history: str, side: int) -> float:
    """Capitals are the originator's. A reset that refuses a SYN acknowledges it."""
    letters = {letter.lower() for letter in history if letter.islower() == bool(side)}
    bits = ACK if side and "r" in letters and "S" in history else 0
    for letter in letters:
        bits |= _ZEEK_LETTERS.get(letter, 0)
    return bits


def _argus(state: str, side: int) -> float | None:
    """FSPA_FSA with `ra -Z b`; otherwise a state's name, which says too little."""
    if "_" not in state:
        return np.nan
    return values.flags(re.sub("[^FSRPAUEC]", "", state.split("_")[side]))
