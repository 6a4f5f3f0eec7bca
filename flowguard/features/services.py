"""Ports by what they are for. A port's number itself is never a feature."""

import numpy as np

from flowguard.protocols.ip import ICMP, ICMPV6, SCTP, TCP, UDP

PROTOCOL_KINDS = ("TCP", "UDP", "ICMP", "another protocol")

SERVICE_PORTS: dict[str, tuple[int, ...]] = {
    "HTTP": (80,),
    "HTTPS": (443,),
    "alternative web": (81, 3000, 3128, 5000, 7001, 8000, 8008, 8080, 8081, 8090, 8443, 8888, 9000, 9090),
    "DNS": (53,),
    "SSH": (22, 2222),
    "FTP or Telnet": (21, 23, 2323),
    "remote desktop": (3389, 5900, 5901, 5985, 5986),
    "SMB": (139, 445),
    "RPC": (111, 135, 593),
    "directory": (88, 389, 464, 636, 3268, 3269),
    "mail": (25, 110, 143, 465, 587, 993, 995),
    "database": (1433, 1521, 3306, 5432, 6379, 9200, 11211, 27017),
    "NTP": (123,),
    "discovery": (67, 68, 137, 138, 546, 547, 1900, 3702, 5351, 5353, 5355),
    "monitoring": (161, 162, 514, 2055, 5666, 8125, 9100, 10050, 10051),
    "industrial": (102, 502, 1883, 2404, 4840, 8883, 20000, 44818, 47808),
    "calls or VPN": (500, 853, 1194, 1701, 3478, 4500, 5060, 5061, 5222, 5223, 5228, 19302, 51820),
}
SERVICES = (*SERVICE_PORTS, "other low-port", "other registered-port", "high-port", "echo", "portless")
LOW, REGISTERED, HIGH, ECHO, PORTLESS = range(len(SERVICE_PORTS), len(SERVICES))
# Where protocols that are told from content belong. Any other is taken to belong anywhere.
USUAL_SERVICES = {
    "HTTP": ("HTTP", "alternative web", "remote desktop", "discovery"),
    "TLS": ("HTTPS", "alternative web", "mail", "directory", "remote desktop", "calls or VPN", "industrial"),
    "DNS": ("DNS", "discovery"),
    "SSH": ("SSH",),
    "SMB": ("SMB",),
    "FTP": ("FTP or Telnet",),
    "SMTP": ("mail",),
    "IRC": ("other registered-port",),
}
ECHO_TYPES = (0, 8, 128, 129)

_SERVICE_OF_PORT = np.repeat(np.array([LOW, REGISTERED, HIGH], np.uint8), [1024, 32768 - 1024, 32768])
for _service, _ports in enumerate(SERVICE_PORTS.values()):
    _SERVICE_OF_PORT[list(_ports)] = _service

_KIND_OF_PROTOCOL = np.full(256, 3, np.uint8)
_KIND_OF_PROTOCOL[[TCP, UDP, ICMP, ICMPV6]] = 0, 1, 2, 2


def protocol_kind(protocol: np.ndarray) -> np.ndarray:
    """Positions in PROTOCOL_KINDS."""
    return _KIND_OF_PROTOCOL[protocol]


def has_ports(protocol: np.ndarray) -> np.ndarray:
    return (protocol == TCP) | (protocol == UDP) | (protocol == SCTP)


def service(protocol: np.ndarray, src_port: np.ndarray, dst_port: np.ndarray) -> np.ndarray:
    """Positions in SERVICES."""
    services = np.where(has_ports(protocol), _SERVICE_OF_PORT[dst_port], np.uint8(PORTLESS))
    icmp = np.flatnonzero((protocol == ICMP) | (protocol == ICMPV6))
    services[icmp[np.isin(src_port[icmp], ECHO_TYPES)]] = ECHO
    return services


def is_usual(spoken: np.ndarray, spoken_names: tuple[str, ...], services: np.ndarray) -> np.ndarray:
    """Whether each protocol, given by its place among the names, is on a port that is meant for it."""
    usual = np.ones((256, len(SERVICES)), bool)
    for name, own in USUAL_SERVICES.items():
        usual[spoken_names.index(name)] = np.isin(SERVICES, own)
    return usual[spoken, services]
