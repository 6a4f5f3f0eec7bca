"""Column names that mean different things in different tools. The values must show which."""

import re

import numpy as np

from flowguard.errors import InputError
from flowguard.protocols.ip import TCP, UDP
from flowguard.readers.exports import values
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import simplified
from flowguard.readers.exports.hook import Hook

_COUNTS = ("bytes", "packets")
_CLEAR_SHARE = 0.8  # of the rows that show a direction
_DNS_PORT = 53
_RESET_SIZES = (40, 54)  # as an IPv4 packet, and as a frame
_LARGEST_SYN = 80
_TCP_FLAG_FIELD = 0xFFF


class UnknownToolHook(Hook):
    def select_rows(self, block: Block) -> None:
        if "sides settled" not in block.export.learned:
            _settle_in_and_out(block)
            block.export.learned["sides settled"] = True

    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        """A firewall's own flags, which describe the session, may not fit in TCP's field."""
        if "flags" not in block or "flags" in block.export.dialect.mapped or "src_flags" in block:
            return stated
        if "other flags" not in block.export.learned:
            numbers = values.numbers(block.raw("flags"))[0]
            block.export.learned["other flags"] = _name(block, "flags") == "flags" and np.any(
                numbers > _TCP_FLAG_FIELD
            )
        return None if block.export.learned["other flags"] else stated

    def finish(self, block: Block, record: Columns) -> None:
        if "start" not in block and not ("end" in block and "duration" in block):
            likely = [name for name in block.export.names if re.search("(?i)time|stamp|date", name)]
            if likely:
                block.notices.append(
                    f"no column is known as the start time; if {likely[0][:40]!r} or another is, "
                    "name it as `start` in a --mapping file"
                )


def _name(block: Block, role: str) -> str:
    return simplified(block.export.columns[role].names[0]) if role in block else ""


def _says(block: Block, role: str, way: str) -> bool:
    return bool(re.fullmatch(f"{way}(bytes|packets)|(bytes|packets|pkts){way}", _name(block, role)))


def _settle_in_and_out(block: Block) -> None:
    """What the source sent is "in" to a router, but "out" to many firewalls. It has been bound as "in"."""
    pairs = [
        what for what in _COUNTS if _says(block, f"src_{what}", "in") and _says(block, f"dst_{what}", "out")
    ]
    mapped = block.export.dialect.mapped
    open_pairs = [what for what in pairs if mapped.isdisjoint({f"src_{what}", f"dst_{what}"})]
    if not open_pairs or open_pairs != pairs:
        return
    told = any(_says(block, f"src_{what}", "out") for what in _COUNTS)  # only a mapping binds it so
    if told or _source_is_out(block, pairs):
        columns = dict(block.export.columns)
        for what in pairs:
            src, dst = f"src_{what}", f"dst_{what}"
            columns[src], columns[dst] = columns[dst], columns[src]
        block.export.columns = columns


def _source_is_out(block: Block, pairs: list[str]) -> bool:
    inward, outward = (
        values.numbers(block.raw(f"{side}_{pairs[0]}"), whole=True)[0] for side in ("src", "dst")
    )
    for_in, for_out = (
        int(np.sum(_looks_sent(block, ours, theirs, pairs[0] == "bytes")))
        for ours, theirs in ((inward, outward), (outward, inward))
    )
    if max(for_in, for_out) > _CLEAR_SHARE * (for_in + for_out):
        return for_out > for_in
    netflow_names = _name(block, f"src_{pairs[0]}").startswith("in")  # IN_BYTES is the source's by definition
    if netflow_names or not np.any(np.abs(inward - outward) > 0):
        return False
    first, second = (block.export.columns[f"{side}_{pairs[0]}"].names[0] for side in ("src", "dst"))
    raise InputError(
        f"tools differ on whether {first!r} or {second!r} is what the source sent, and the rows "
        f"{'disagree' if for_in else 'do not show it'}: "
        f"name them as src_{pairs[0]} and dst_{pairs[0]} in a --mapping file"
    )


def _looks_sent(block: Block, ours: np.ndarray, theirs: np.ndarray, are_bytes: bool) -> np.ndarray:
    """The rows in which `ours` is plainly the source's: unanswered, a DNS question, or a refused SYN."""
    unanswered = (ours > 0) & (theirs == 0)
    if not are_bytes:
        return unanswered
    protocol = values.by_value(block.raw("protocol"), values.protocol)[0]
    port = values.numbers(block.raw("dst_port"), whole=True)[0]
    question = (protocol == UDP) & (port == _DNS_PORT) & (ours > 0) & (ours < theirs)
    refused = (protocol == TCP) & np.isin(theirs, _RESET_SIZES) & (ours > theirs) & (ours <= _LARGEST_SYN)
    # Where only payload is counted, a server that greets a silent client would pass for the source.
    packets = (values.numbers(block.raw(f"{side}_packets"), whole=True)[0] for side in ("src", "dst"))
    both_spoke = np.minimum(*packets) > 0
    return np.asarray((unanswered & ~both_spoke) | question | refused)
