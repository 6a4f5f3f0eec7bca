"""Packets built as bytes and written straight to capture files. Nothing here touches a network."""

import ipaddress
import struct
from collections.abc import Iterable
from pathlib import Path

from flowguard.flows import MICROSECONDS
from flowguard.protocols.ip import ICMP, ICMPV6, TCP, UDP

Endpoint = tuple[str, int]  # address and port
Frame = tuple[float, bytes]  # seconds since 1970, and the bytes on the link

LINK_ETHERNET = 1
_CHECKSUM_AT = {TCP: 16, UDP: 6, ICMP: 2, ICMPV6: 2}


def _checksum(data: bytes) -> bytes:
    return struct.pack(">H", -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF)


def _with_checksum(data: bytes, at: int, prefix: bytes = b"") -> bytes:
    return data[:at] + _checksum(prefix + data) + data[at + 2 :]


def ip(src: str, dst: str, protocol: int, payload: bytes, identity: int = 0, fragment: int = 0) -> bytes:
    """An IPv4 or IPv6 packet, as the addresses are. `fragment` is IPv4's flags and offset."""
    addresses = ipaddress.ip_address(src).packed + ipaddress.ip_address(dst).packed
    if len(addresses) == 32:
        return struct.pack(">IHBB", 6 << 28, len(payload), protocol, 64) + addresses + payload
    header = struct.pack(">BxHHHBB2x", 0x45, 20 + len(payload), identity, fragment, 64, protocol) + addresses
    return _with_checksum(header, 10) + payload


def _transport(src: str, dst: str, protocol: int, segment: bytes) -> bytes:
    pseudo_header = b"".join(ipaddress.ip_address(host).packed for host in (src, dst))
    pseudo_header += struct.pack(">HH", protocol, len(segment))
    segment = _with_checksum(segment, _CHECKSUM_AT[protocol], b"" if protocol == ICMP else pseudo_header)
    return ip(src, dst, protocol, segment)


def tcp(
    src: Endpoint,
    dst: Endpoint,
    flags: int,
    payload: bytes = b"",
    seq: int = 0,
    ack: int = 0,
    options: bytes = b"",
) -> bytes:
    words = 5 + len(options) // 4
    header = struct.pack(">HHIIBBH4x", src[1], dst[1], seq % 2**32, ack % 2**32, words << 4, flags, 64240)
    return _transport(src[0], dst[0], TCP, header + options + payload)


def udp(src: Endpoint, dst: Endpoint, payload: bytes = b"") -> bytes:
    return _transport(src[0], dst[0], UDP, struct.pack(">HHH2x", src[1], dst[1], 8 + len(payload)) + payload)


def icmp(src: str, dst: str, kind: int, code: int = 0, payload: bytes = b"") -> bytes:
    return _transport(src, dst, ICMPV6 if ":" in src else ICMP, struct.pack(">BB6x", kind, code) + payload)


def ether_type(packet: bytes) -> bytes:
    return b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"


def ethernet(packet: bytes, tags: bytes = b"") -> bytes:
    return bytes.fromhex("020000000001020000000002") + tags + ether_type(packet) + packet


def dns(name: str, identity: int = 1, code: int | None = None, answer: str | None = None) -> bytes:
    """A question for an address; or, given a response code, its response."""
    labels = b"".join(bytes([len(label)]) + label for label in name.encode("latin-1").split(b"."))
    bits = 0x0100 if code is None else 0x8180 | code
    message = struct.pack(">4H4x", identity, bits, 1, bool(answer)) + labels + b"\0\0\1\0\1"
    if answer:
        message += struct.pack(">HHHIH", 0xC00C, 1, 1, 300, 4) + ipaddress.IPv4Address(answer).packed
    return message


def _sized(data: bytes, width: int = 2) -> bytes:
    return len(data).to_bytes(width) + data


def client_hello(name: str, padding_before: int = 0, padding_after: int = 0) -> bytes:
    def padding(size: int) -> bytes:
        return b"\0\x15" + _sized(bytes(size)) if size else b""

    server_name = b"\0\0" + _sized(_sized(b"\0" + _sized(name.encode("latin-1"))))
    versions = b"\0\x2b" + _sized(_sized(b"\3\4\3\3", 1))
    extensions = padding(padding_before) + server_name + versions + padding(padding_after)
    hello = (
        b"\3\3" + bytes(range(32)) + b"\0" + _sized(b"\x13\1\x13\2\xc0\x2f") + b"\1\0" + _sized(extensions)
    )
    return b"\x16\3\1" + _sized(b"\1" + _sized(hello, 3))


def pcap(frames: Iterable[Frame], link: int = LINK_ETHERNET, snap_length: int = 1 << 18) -> bytes:
    parts = [struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, snap_length, link)]
    for time, frame in frames:
        kept = frame[:snap_length]
        parts += [
            struct.pack("<4I", *divmod(round(time * MICROSECONDS), MICROSECONDS), len(kept), len(frame)),
            kept,
        ]
    return b"".join(parts)


def write_pcap(
    path: Path, frames: Iterable[Frame], link: int = LINK_ETHERNET, snap_length: int = 1 << 18
) -> Path:
    path.write_bytes(pcap(frames, link, snap_length))
    return path
