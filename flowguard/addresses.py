"""IP addresses in columns: 16 bytes each, with IPv4 mapped into IPv6."""

import ipaddress
import socket
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

IPV4_MAPPED = 0xFFFF << 32

PRIVATE_NETWORKS: tuple[Network, ...] = tuple(
    ipaddress.ip_network(text)
    for text in (
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "100.64.0.0/10",  # carriers' NAT, and overlay networks
        "127.0.0.0/8",
        "169.254.0.0/16",
        "::1/128",
        "fc00::/7",
        "fe80::/10",
    )
)


def halves(addresses: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Each address as two integers, high then low: uint64 [n, 2]. A null address is zero."""
    if addresses.null_count:
        addresses = addresses.fill_null(bytes(16))
    if isinstance(addresses, pa.ChunkedArray):
        addresses = addresses.chunk(0) if addresses.num_chunks == 1 else addresses.combine_chunks()
    if not len(addresses):
        return np.empty((0, 2), np.uint64)
    words = np.frombuffer(addresses.buffers()[1], ">u8", 2 * len(addresses), 16 * addresses.offset)
    return words.astype(np.uint64).reshape(-1, 2)


def from_halves(words: np.ndarray) -> pa.Array:
    """The inverse of `halves`."""
    buffer = pa.py_buffer(np.ascontiguousarray(words, ">u8").view(np.uint8))
    return pa.Array.from_buffers(pa.binary(16), len(words), [None, buffer])


def first_address(network: Network) -> int:
    return int(network.network_address) | (IPV4_MAPPED if network.version == 4 else 0)


def within(words: np.ndarray, networks: Sequence[Network]) -> np.ndarray:
    """Whether each address, given as `halves`, lies in any of the networks."""
    # A site can have dozens of IPv6 ranges, which its IPv4 addresses need not be compared with.
    found = _within(words, [network for network in networks if not first_address(network) >> 64])
    if len(rows := np.flatnonzero(words[:, 0])):
        found[rows] |= _within(words[rows], [network for network in networks if first_address(network) >> 64])
    return found


def _within(words: np.ndarray, networks: Sequence[Network]) -> np.ndarray:
    found, (high, low) = np.zeros(len(words), bool), words.T.copy()
    for network in networks:
        first, mask = first_address(network), (1 << 128) - network.num_addresses
        (first_high, first_low), (mask_high, mask_low) = divmod(first, 1 << 64), divmod(mask, 1 << 64)
        found |= (high & np.uint64(mask_high) == first_high) & (low & np.uint64(mask_low) == first_low)
    return found


def is_ipv4(words: np.ndarray) -> np.ndarray:
    """Whether each address, given as `halves`, is IPv4."""
    return (words[:, 0] == 0) & (words[:, 1] >> np.uint64(32) == 0xFFFF)


def to_text(addresses: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Dotted IPv4 and compressed IPv6. Null stays null."""
    return to_text_dictionary(addresses).dictionary_decode()


def to_text_dictionary(addresses: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    """`to_text`, with each distinct address spelled once."""
    encoded = _distinct(addresses)
    words = halves(encoded.dictionary)
    octets = words[:, 1].astype(">u4").view(np.uint8).reshape(-1, 4)
    spelled = pa.array(np.arange(256)).cast(pa.string())
    text = pc.binary_join_element_wise(*(spelled.take(octets[:, place].copy()) for place in range(4)), ".")
    ipv6 = ~is_ipv4(words)
    if ipv6.any():
        others = [
            socket.inet_ntop(socket.AF_INET6, raw) for raw in encoded.dictionary.filter(ipv6).to_pylist()
        ]
        text = pc.replace_with_mask(text, ipv6, pa.array(others))
    return pa.DictionaryArray.from_arrays(encoded.indices, text)


def from_text(text: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The inverse of `to_text`. What is no address becomes null."""
    encoded = _distinct(text.cast(pa.string()))
    distinct = pc.ascii_trim_whitespace(encoded.dictionary)
    parts = pc.split_pattern(distinct, ".")
    octets = parts.flatten()
    plain = pc.and_(pc.ascii_is_decimal(octets), pc.less_equal(pc.binary_length(octets), 3))
    if not pc.all(plain).as_py():
        octets = pc.if_else(plain, octets, "256")
    padded = np.append(octets.cast(pa.uint32()).to_numpy(), np.zeros(3, np.uint32))
    offsets = parts.offsets.to_numpy()
    first, second, third, last = (padded[offsets[:-1] + place] for place in range(4))
    dotted = (np.diff(offsets) == 4) & (first | second | third | last < 256)
    words = np.zeros((len(distinct), 2), np.uint64)
    words[:, 1] = (first << 24 | second << 16 | third << 8 | last) | np.uint64(IPV4_MAPPED)
    addresses = from_halves(words)
    if not dotted.all():
        others = pa.array(map(_parse_ipv6, distinct.filter(~dotted).to_pylist()), pa.binary(16))
        addresses = pc.replace_with_mask(addresses, ~dotted, others)
    return addresses.take(encoded.indices)


def _distinct(values: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    return values.dictionary_encode()


def _parse_ipv6(text: str) -> bytes | None:
    try:
        return socket.inet_pton(socket.AF_INET6, text.strip("[]").partition("%")[0])
    except (OSError, ValueError):
        return None
