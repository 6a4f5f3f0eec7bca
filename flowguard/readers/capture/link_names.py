"""Names for the link types that are commonly met but not decoded."""

_NAMES = {
    6: "Token Ring",
    8: "SLIP",
    10: "FDDI",
    107: "Frame Relay",
    119: "Prism",
    123: "ATM",
    140: "MTP2",
    143: "DOCSIS",
    163: "AVS",
    187: "Bluetooth HCI",
    189: "USB",
    195: "IEEE 802.15.4",
    197: "ERF",
    201: "Bluetooth HCI",
    220: "USB",
    227: "CAN",
    230: "IEEE 802.15.4",
    231: "D-Bus",
    249: "USB",
    251: "Bluetooth LE",
    252: "Wireshark upper PDU",
    253: "netlink",
    256: "Bluetooth LE",
    271: "vsock",
}


def link_name(link: int) -> str:
    return f"{link} ({_NAMES[link]})" if link in _NAMES else str(link)
