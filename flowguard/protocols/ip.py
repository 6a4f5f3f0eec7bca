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

IPV4_HEADER, IPV6_HEADER, TCP_HEADER, UDP_HEADER = 20, 40, 20, 8  # bytes, without options
EMPTY_DATAGRAM, BARE_SEGMENT, SCANNER_SYN = 28, 40, 44  # bytes of the IPv4 packets that probes consist of

# A request's type, and its reply's, as Community ID pairs them.
ICMP_REPLIES = {
    ICMP: {8: 0, 10: 9, 13: 14, 15: 16, 17: 18},
    ICMPV6: {128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145},
}
ICMP_PARTNERS = {  # the same pairs, from either side
    protocol: replies | {reply: request for request, reply in replies.items()}
    for protocol, replies in ICMP_REPLIES.items()
}
