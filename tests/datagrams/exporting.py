"""Export messages, built field by field as RFC 3954, RFC 7011 and sFlow's specification lay them out."""

import ipaddress
import struct

from examples.packets import ethernet, pcap, udp

NOW = 1_700_000_000
ROUTER, COLLECTOR = ("10.9.0.1", 50000), ("10.9.0.2", 9999)
REVERSE, VARIABLE = 29305, 0xFFFF
ENDS = [(8, 4), (12, 4), (7, 2), (11, 2), (4, 1)]
BASIC = [*ENDS, (2, 4), (1, 4), (6, 1), (152, 8), (153, 8)]


def basic(port, src="192.168.1.66", packets=1):
    return [src, "192.168.1.10", 40000, port, 6, packets, 44 * packets, 2, *[NOW * 1000 + port] * 2]


def value(content, length):
    if isinstance(content, str):
        return ipaddress.ip_address(content).packed
    if isinstance(content, int):
        return content.to_bytes(length)
    if length != VARIABLE:
        return content
    return (bytes([len(content)]) if len(content) < 255 else b"\xff" + len(content).to_bytes(2)) + content


def flow_set(number, body):
    body += bytes(-len(body) % 4)
    return struct.pack(">HH", number, 4 + len(body)) + body


def specifiers(fields):
    """A field is its element and length, and perhaps an enterprise."""
    return b"".join(
        struct.pack(">HHI", field[0] | 0x8000, *field[1:]) if len(field) == 3 else struct.pack(">HH", *field)
        for field in fields
    )


def template(version, fields, number=256):
    return flow_set(0 if version == 9 else 2, struct.pack(">HH", number, len(fields)) + specifiers(fields))


def options(version, fields, values, number=300):
    """A template whose first field is the scope, and its one record."""
    sizes = (4, 4 * len(fields) - 4) if version == 9 else (len(fields), 1)
    definition = flow_set(1 if version == 9 else 3, struct.pack(">HHH", number, *sizes) + specifiers(fields))
    return definition + data(fields, [values], number)


def data(fields, records, number=256):
    cells = (value(cell, field[1]) for record in records for cell, field in zip(record, fields, strict=True))
    return flow_set(number, b"".join(cells))


def message(version, *sets, domain=0, uptime=60_000, seconds=NOW + 1, sequence=0):
    body = b"".join(sets)
    if version == 9:
        return struct.pack(">HHIIII", 9, len(sets), uptime, seconds, sequence, domain) + body
    return struct.pack(">HHIII", 10, 16 + len(body), seconds, sequence, domain) + body


def v5(records, uptime=60_000, seconds=NOW, sampling=0, sequence=0):
    """A record is its addresses, packets, bytes, first and last uptimes, ports, flags and protocol."""
    header = struct.pack(">HHIIII2xH", 5, len(records), uptime, seconds, 500_000_000, sequence, sampling)
    return header + b"".join(
        struct.pack(">4s4s8xIIIIHHxBB9x", value(src, 4), value(dst, 4), *rest) for src, dst, *rest in records
    )


def tagged(tag, body):
    body += bytes(-len(body) % 4)
    return struct.pack(">II", tag, len(body)) + body


def sampled_header(frame, protocol=1):
    return tagged(1, struct.pack(">IIII", protocol, len(frame) + 4, 4, len(frame[:128])) + frame[:128])


def flow_sample(*records, rate=512, expanded=False):
    fields = struct.pack(">12xI24xI" if expanded else ">8xI16xI", rate, len(records))
    return tagged(3 if expanded else 1, fields + b"".join(records))


def sflow(*samples, agent="10.9.0.1", sequence=0):
    address = struct.pack(">I", 1 + (":" in agent)) + value(agent, 0)
    return struct.pack(">I", 5) + address + struct.pack(">4xI4xI", sequence, len(samples)) + b"".join(samples)


def capture(*items, **settings):
    """Of messages from the router, and of (sender, message) pairs."""
    pairs = [item if isinstance(item, tuple) else (ROUTER, item) for item in items]
    return of_packets([udp(sender, COLLECTOR, payload) for sender, payload in pairs], **settings)


def of_packets(packets, start=NOW + 1, **settings):
    return pcap([(start + at / 1000, ethernet(packet)) for at, packet in enumerate(packets)], **settings)
