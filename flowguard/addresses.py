"""IP addresses in columns: 16 bytes each, with IPv4 mapped into IPv6."""

import ipaddress
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

IPV4_MAPPED = 0xFFFF << 32

PRIVATE_NETWORKS: tuple[Network, ...] = tuple(
    ipaddress.ip_network(text)
    for text in (
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16",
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
        addresses = addresses.combine_chunks()
    if not len(addresses):
        return np.empty((0, 2), np.uint64)
    words = np.frombuffer(addresses.buffers()[1], ">u8", 2 * len(addresses), 16 * addresses.offset)
    return words.astype(np.uint64).reshape(-1, 2)


def from_halves(words: np.ndarray) -> pa.Array:
    """The inverse of `halves`."""
    buffer = pa.py_buffer(np.ascontiguousarray(words, ">u8").view(np.uint8))
    return pa.Array.from_buffers(pa.binary(16), len(words), [None, buffer])


def within(words: np.ndarray, networks: Sequence[Network]) -> np.ndarray:
    """Whether each address, given as `halves`, lies in any of the networks."""
    found = np.zeros(len(words), bool)
    for network in networks:
        first = int(network.network_address) | (IPV4_MAPPED if network.version == 4 else 0)
        mask = (1 << 128) - network.num_addresses
        (first_high, first_low), (mask_high, mask_low) = divmod(first, 1 << 64), divmod(mask, 1 << 64)
        found |= (words[:, 0] & np.uint64(mask_high) == first_high) & (
            words[:, 1] & np.uint64(mask_low) == first_low
        )
    return found
