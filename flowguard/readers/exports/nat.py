"""Find the replies that name a NAT's address in place of their client's, where no column says so."""

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import IDLE_TIMEOUT, MICROSECONDS, numbers
from flowguard.readers.exports.placing import BOTH_SIDES, FROM_HIGH, FROM_LOW, NO_TIME, Placed
from flowguard.readers.exports.stretches import is_first, least, most, numbered, stretches, total
from flowguard.runtime.hashing import combine

REPLY_WITHIN = 3 * MICROSECONDS  # of the request, either way, as clocks are coarse
LEAST_MATCHES = 3  # on different ports, before an address is taken for a NAT's


def untranslated(
    records: pa.Table, placed: Placed, views: np.ndarray, eligible: np.ndarray
) -> pa.Table | None:
    """The records with each such reply addressed to its client, or None if there is no such reply."""
    rows = np.flatnonzero(eligible & _lacks_a_direction(placed, views, eligible) & (placed.start != NO_TIME))
    lone = records.select(["src_ip", "dst_ip", "src_port", "dst_port", "protocol"]).take(rows)
    src, dst = addresses.halves(lone["src_ip"]), addresses.halves(lone["dst_ip"])
    from_inside, to_inside = (addresses.within(end, addresses.PRIVATE_NETWORKS) for end in (src, dst))
    outbound, inbound = from_inside & ~to_inside, ~from_inside
    if not outbound.any() or not inbound.any():
        return None

    # A NAT keeps the far end as it is, and where it can the near port too.
    src_port, dst_port = numbers(lone, "src_port", -1), numbers(lone, "dst_port", -1)
    far, near = np.where(outbound[:, None], dst, src), np.where(outbound[:, None], src, dst)
    far_port, near_port = np.where(outbound, dst_port, src_port), np.where(outbound, src_port, dst_port)
    key = combine(*far.T, far_port, near_port, numbers(lone, "protocol", -1))
    start = placed.start[rows]
    exchange = stretches(key, start, placed.end[rows], IDLE_TIMEOUT * MICROSECONDS)
    host = numbered(combine(*near.T))
    matched = _is_one_exchange(exchange, host, start, outbound, inbound) & (near_port >= 0)
    matched &= inbound & _is_nat(host, exchange, key, inbound & matched, inbound & (far_port < near_port))
    if not matched.any():
        return None

    request = most(exchange, np.where(outbound, rows, -1))
    destinations = addresses.halves(records["dst_ip"])
    destinations[rows[matched]] = addresses.halves(records["src_ip"].take(request[matched]))
    place = records.column_names.index("dst_ip")
    return records.set_column(place, "dst_ip", addresses.from_halves(destinations))


def _lacks_a_direction(placed: Placed, views: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Within its own view: another, from inside the NAT, may well show both."""
    conversation = numbered(placed.conversation << 32 | views) if views.any() else placed.conversation
    seen = np.zeros(len(eligible), np.uint8)
    for side in (FROM_LOW, FROM_HIGH):
        seen[conversation[eligible & (placed.sides & side > 0)]] |= side
    return np.asarray(seen[conversation] != BOTH_SIDES)


def _is_one_exchange(
    exchange: np.ndarray, host: np.ndarray, start: np.ndarray, outbound: np.ndarray, inbound: np.ndarray
) -> np.ndarray:
    """Exactly one host sent, exactly one was sent to, and the two directions began together."""
    never = np.iinfo(np.int64).max // 2
    fits, began = np.ones(len(exchange), bool), []
    for direction in (outbound, inbound):
        lowest = least(exchange, np.where(direction, host, never))
        fits &= lowest == most(exchange, np.where(direction, host, -1))
        began.append(least(exchange, np.where(direction, start, never)))
    return fits & (np.abs(began[0] - began[1]) <= REPLY_WITHIN)


def _is_nat(
    host: np.ndarray, exchange: np.ndarray, key: np.ndarray, matched: np.ndarray, like_reply: np.ndarray
) -> np.ndarray:
    """Chance matches a few of a busy host's stray replies. A NAT's match on many ports, and mostly."""
    once = is_first(numbered(combine(exchange, host)))
    matches, misses = total(host, once & matched), total(host, once & like_reply & ~matched)
    ports = total(host, matched & is_first(numbered(combine(key, host, matched))))
    return np.asarray((ports >= LEAST_MATCHES) & (matches > misses))
