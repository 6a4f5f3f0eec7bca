"""DNS answers, and the messages in which hosts name themselves."""

import struct
from ipaddress import ip_address

from examples.packets import udp

HOST, RESOLVER, SITE = "10.0.0.5", "10.0.0.53", "198.51.100.7"
MAC, OTHER_MAC, ROUTER_MAC = "02:00:00:00:0a:01", "02:00:00:00:0b:02", "02:00:00:00:00:fe"
A, CNAME, TXT, AAAA = 1, 5, 16, 28
QUESTION = b"\xc0\x0c"  # a pointer to it
SECRETS = [b"txt-record-secret"]


def labels(name):
    return b"".join(bytes([len(label)]) + label for label in name.encode().split(b".")) + b"\0"


def record(owner, kind, data):
    return owner + struct.pack(">HHIH", kind, 1, 60, len(data)) + data


def address_record(address, owner=QUESTION):
    return record(owner, AAAA if ":" in address else A, ip_address(address).packed)


def dns_message(name, *answers, kind=A):
    """A response if it has answers. Without a name it has no question, as in multicast DNS."""
    question = labels(name) + struct.pack(">HH", kind, 1) if name else b""
    header = struct.pack(">4H4x", 7, 0x8180 if answers else 0x0100, bool(name), len(answers))
    return header + question + b"".join(answers)


def lookup(name, *answers, client=HOST, kind=A, port=53):
    ends = (client, 50000), (RESOLVER, port)
    return [
        udp(*ends, dns_message(name, kind=kind)),
        udp(*ends[::-1], dns_message(name, *answers, kind=kind)),
    ]


def option(code, value):
    return bytes([code, len(value)]) + value


def _dhcp(operation, mac, given, options):
    fixed = struct.pack(">BBB13x4s8x", operation, 1, 6, ip_address(given).packed)
    return (
        (fixed + bytes.fromhex(mac.replace(":", ""))).ljust(236, b"\0")
        + b"\x63\x82\x53\x63"
        + options
        + b"\xff"
    )


def dhcp_request(mac, options=b""):
    return udp(
        ("0.0.0.0", 68), ("255.255.255.255", 67), _dhcp(1, mac, "0.0.0.0", option(53, b"\3") + options)
    )


def dhcp_reply(mac, address, kind=5, seconds=3600):
    options = option(53, bytes([kind])) + b"\0" + option(51, seconds.to_bytes(4))
    return udp(("10.0.0.1", 67), (address, 68), _dhcp(2, mac, address, options))


def _netbios_name(name, service):
    whole = name.ljust(15) + bytes([service])
    return b" " + bytes(65 + half for byte in whole for half in divmod(byte, 16)) + b"\0"


def netbios_claim(name, address=HOST, service=0, group=False, opcode=5):
    message = (
        struct.pack(">6H", 1, opcode << 11 | 0x110, 1, 0, 0, 1) + _netbios_name(name, service) + b"\0 \0\1"
    )
    message += record(QUESTION, 32, (group << 15).to_bytes(2) + ip_address(address).packed)
    return udp((HOST, 137), ("10.0.0.255", 137), message)


def netbios_datagram(name):
    header = struct.pack(">BBH4sHHH", 0x11, 2, 1, ip_address(HOST).packed, 138, 68, 0)
    return udp(
        (HOST, 138), ("10.0.0.255", 138), header + _netbios_name(name, 0x20) + _netbios_name(b"GROUP", 0x1D)
    )


def multicast_answer(name, address=HOST):
    return udp((HOST, 5353), ("224.0.0.251", 5353), dns_message("", address_record(address, labels(name))))


_ALIAS = labels("edge.example.net")
SAMPLES = {
    "dns-alias": lookup("www.example.org", record(QUESTION, CNAME, _ALIAS), address_record(SITE, _ALIAS)),
    "dns-text": lookup("example.org", record(QUESTION, TXT, b"\x11" + SECRETS[0]), kind=TXT),
    "dns-elsewhere": lookup("example.org", address_record("2001:db8::7"), kind=AAAA, port=8053),
    "dhcp": [dhcp_request(MAC, option(12, b"Desk-7")), dhcp_reply(MAC, HOST)],
    "dhcp-full-name": [dhcp_request(MAC, option(81, b"\4\0\0" + labels("Desk-7.example.org")))],
    "netbios": [netbios_claim(b"DESK-7"), netbios_datagram(b"DESK-7")],
    "mdns": [multicast_answer("Desk-7.local")],
}
