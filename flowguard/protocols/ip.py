"""The numbers of IP and its transports."""

ICMP, TCP, UDP, ICMPV6, SCTP = 1, 6, 17, 58, 132
PORT_PROTOCOLS = (TCP, UDP, SCTP)
PROTOCOL_NAMES = {
    ICMP: "icmp",
    2: "igmp",
    TCP: "tcp",
    UDP: "udp",
    47: "gre",
    50: "esp",
    51: "ah",
    ICMPV6: "ipv6-icmp",
    SCTP: "sctp",
}

FIN, SYN, RST, PSH, ACK, URG = 1, 2, 4, 8, 16, 32

# A request's type, and its reply's, as Community ID pairs them.
ICMP_REPLIES = {
    ICMP: {8: 0, 10: 9, 13: 14, 15: 16, 17: 18},
    ICMPV6: {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
}
