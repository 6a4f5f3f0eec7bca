"""Every link, tunnel and container that the decoder reads, built from their specifications."""

import struct

from examples.packets import ether_type, ethernet, ip, udp
from flowguard.addresses import to_text
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table

CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 443)
CLIENT6, SERVER6 = ("2001:db8::1", 40000), ("2001:db8::2", 443)
OUTER = ("172.16.0.1", "172.16.0.2")
T0 = 1_700_000_000

MACS = bytes(12)
VLAN = b"\x81\0\0\5"
MPLS_LABELS = b"\0\1\0\x40\0\2\1\x40"


def read(*paths, meter="builtin"):
    """The flows as dictionaries in order of time, and the reports."""
    table, reports = read_table([str(path) for path in paths], ReadOptions(meter=meter))
    for end in ("src_ip", "dst_ip"):
        table = table.set_column(table.schema.get_field_index(end), end, to_text(table[end]))
    return table.sort_by("start").to_pylist(), reports


def after_routers(packet, count):
    """With a lower hop limit. IPv4's checksum is left as it was."""
    at = 7 if packet[0] >> 4 == 6 else 8
    return packet[:at] + bytes([packet[at] - count]) + packet[at + 1 :]


def ppp(packet):
    return (b"\0\x57" if packet[0] >> 4 == 6 else b"\0\x21") + packet


def snap(packet):
    return b"\xaa\xaa\3\0\0\0" + ether_type(packet) + packet


def wifi(packet, control=b"\x08\1", extra=b""):
    return control + bytes(22) + extra + snap(packet)


def nflog(packet, order):
    prefix = struct.pack(order + "HH", 7, 10) + b"in\0\0"
    return b"\2\0\0\0" + prefix + struct.pack(order + "HH", 4 + len(packet), 9) + packet


LINKS = {
    "ethernet": (1, ethernet),
    "padded": (1, lambda p: ethernet(p) + bytes(18)),
    "vlan": (1, lambda p: ethernet(p, VLAN)),
    "qinq": (1, lambda p: ethernet(p, b"\x88\xa8\0\7" + VLAN)),
    "vntag": (1, lambda p: ethernet(p, b"\x89\x26" + bytes(4) + VLAN)),
    "bridge-port-tag": (1, lambda p: ethernet(p, b"\x89\x3f" + bytes(6))),
    "backbone": (1, lambda p: MACS + b"\x88\xe7" + bytes(4) + ethernet(p)),
    "mpls": (1, lambda p: MACS + b"\x88\x47" + MPLS_LABELS + p),
    "pseudowire": (1, lambda p: MACS + b"\x88\x47" + MPLS_LABELS + bytes(4) + ethernet(p)),
    "pppoe": (1, lambda p: MACS + b"\x88\x64\x11\0\0\1" + struct.pack(">H", len(p) + 2) + ppp(p)),
    "snap": (1, lambda p: MACS + struct.pack(">H", len(p) + 8) + snap(p)),
    "ppp": (9, ppp),
    "ppp-compressed": (9, lambda p: ppp(p)[1:]),
    "ppp-hdlc": (50, lambda p: b"\xff\3" + ppp(p)),
    "cisco-hdlc": (104, lambda p: b"\x0f\0" + ether_type(p) + p),
    "sll": (113, lambda p: b"\0\0\0\1\0\6" + bytes(8) + ether_type(p) + p),
    "sll2": (276, lambda p: ether_type(p) + bytes(6) + b"\0\1\0\6" + bytes(8) + p),
    "raw": (101, lambda p: p),
    "null": (0, lambda p: struct.pack("<I", 30 if p[0] >> 4 == 6 else 2) + p),
    "loop": (108, lambda p: struct.pack(">I", 24 if p[0] >> 4 == 6 else 2) + p),
    "nflog-little": (239, lambda p: nflog(p, "<")),
    "nflog-big": (239, lambda p: nflog(p, ">")),
    "pflog": (117, lambda p: b"\x3d" + bytes(63) + p),
    "pktap": (258, lambda p: struct.pack("<III96x", 108, 1, 1) + ethernet(p)),
    "ppi": (192, lambda p: struct.pack("<2xHI", 8, 105) + wifi(p)),
    "wifi": (105, wifi),
    "pktmon-wifi": (1, lambda p: wifi(p, b"\x88\1", bytes(2))),
    "wifi-bridge-qos": (105, lambda p: wifi(p, b"\x88\3", bytes(8))),
    "wifi-aggregate": (105, lambda p: wifi(p, b"\x88\1", b"\x80\0" + bytes(14))),
    "radiotap": (127, lambda p: struct.pack("<2xHI", 8, 0) + wifi(p, b"\x88\2", bytes(2))),
    "radiotap-padded": (127, lambda p: struct.pack("<2xHIB", 9, 2, 0x20) + wifi(p, b"\x88\2", bytes(4))),
}


def over_udp(port, payload):
    return udp((OUTER[0], 50000), (OUTER[1], port), payload)


def vxlan(packet, port=4789):
    return over_udp(port, b"\x08" + bytes(7) + ethernet(packet))


def gtp(packet, flags=0x30, optional=b""):
    return over_udp(2152, struct.pack(">BBHI", flags, 255, len(optional + packet), 1) + optional + packet)


TUNNELS = {
    "ip-in-ipv4": lambda p: ip(*OUTER, 41 if p[0] >> 4 == 6 else 4, p),
    "ip-in-ipv6": lambda p: ip("fd00::1", "fd00::2", 41 if p[0] >> 4 == 6 else 4, p),
    "gre": lambda p: ip(*OUTER, 47, b"\0\0" + ether_type(p) + p),
    "gre-options": lambda p: ip(*OUTER, 47, b"\xb0\0" + ether_type(p) + bytes(12) + p),
    "gre-ethernet": lambda p: ip(*OUTER, 47, b"\x20\0\x65\x58" + bytes(4) + ethernet(p)),
    "gre-in-udp": lambda p: over_udp(4754, b"\0\0" + ether_type(p) + p),
    "gre-aruba": lambda p: ip(*OUTER, 47, b"\0\0\x82\0" + wifi(p)),
    "gre-aruba-last": lambda p: ip(*OUTER, 47, b"\0\0\x83\x70" + wifi(p, b"\x88\1", bytes(2))),
    "tzsp": lambda p: over_udp(37008, b"\1\0\0\1\1" + ethernet(p)),
    "tzsp-tagged-wifi": lambda p: over_udp(37008, b"\1\0\0\x12" + b"\0\x0a\1\1\x12\1\6\1" + wifi(p)),
    "tzsp-other-port": lambda p: over_udp(9999, b"\1\0\0\1\1" + ethernet(p)),
    "hp-erm": lambda p: over_udp(7932, bytes(12) + ethernet(p)),
    "hp-erm-other-port": lambda p: over_udp(9999, bytes(range(12)) + ethernet(p, VLAN).ljust(60, b"\0")),
    "erspan-1": lambda p: ip(*OUTER, 47, b"\0\0\x88\xbe" + ethernet(p)),
    "erspan-2": lambda p: ip(*OUTER, 47, b"\x10\0\x88\xbe" + bytes(4) + b"\x10" + bytes(7) + ethernet(p)),
    "erspan-3": lambda p: ip(*OUTER, 47, b"\0\0\x22\xeb\x20" + bytes(11) + ethernet(p, VLAN)),
    "erspan-3-subheader": lambda p: ip(
        *OUTER, 47, b"\0\0\x22\xeb\x20" + bytes(10) + b"\1" + bytes(8) + ethernet(p)
    ),
    "vxlan": vxlan,
    "vxlan-linux": lambda p: vxlan(p, 8472),
    "geneve": lambda p: over_udp(6081, b"\2\0\x65\x58" + bytes(4) + b"\1\0\1\1" + bytes(4) + ethernet(p)),
    "geneve-ip": lambda p: over_udp(6081, b"\0\0" + ether_type(p) + bytes(4) + p),
    "geneve-in-vxlan": lambda p: vxlan(over_udp(6081, b"\0\0" + ether_type(p) + bytes(4) + p)),
    "gtp": gtp,
    "gtp-extension": lambda p: gtp(p, 0x34, b"\0\0\0\x85\1\x10\1\0"),
}


def fragments(packet, size, identity=7):
    """Split a packet that has no IP options or extension headers."""
    is_ipv6 = packet[0] >> 4 == 6
    hosts, protocol, body = (
        (packet[8:40], packet[6], packet[40:]) if is_ipv6 else (packet[12:20], packet[9], packet[20:])
    )
    src, dst = hosts[: len(hosts) // 2], hosts[len(hosts) // 2 :]
    pieces = []
    for offset in range(0, len(body), size):
        piece, more = body[offset : offset + size], offset + size < len(body)
        if is_ipv6:
            pieces.append(ip(src, dst, 44, struct.pack(">BxHI", protocol, offset | more, identity) + piece))
        else:
            pieces.append(ip(src, dst, protocol, piece, identity, more << 13 | offset // 8))
    return pieces


class Pcapng:
    def __init__(self, order="<"):
        self.order = order
        self.data = b""
        self.block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))

    def block(self, kind, body):
        body += bytes(-len(body) % 4)
        size = struct.pack(self.order + "I", len(body) + 12)
        self.data += struct.pack(self.order + "I", kind) + size + body + size
        return self

    def interface(self, link=1, resolution=6, offset=0):
        options = struct.pack(self.order + "HHB3xHHq4x", 9, 1, resolution, 14, 8, offset)
        return self.block(1, struct.pack(self.order + "H6x", link) + options)

    def packet(self, ticks, frame, interface=0):
        header = struct.pack(self.order + "5I", interface, *divmod(ticks, 2**32), len(frame), len(frame))
        return self.block(6, header + frame)
