"""A capture's first bytes."""

MICROSECOND_MAGIC, NANOSECOND_MAGIC, MODIFIED_MAGIC = 0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34
PCAP_MAGICS = (MICROSECOND_MAGIC, NANOSECOND_MAGIC, MODIFIED_MAGIC)
SECTION_BLOCK = 0x0A0D0D0A
BYTE_ORDER_MAGIC = 0x1A2B3C4D


def container_format(head: bytes | memoryview) -> str | None:
    for order in ("big", "little"):
        magic, byte_order = int.from_bytes(head[:4], order), int.from_bytes(head[8:12], order)
        if magic in PCAP_MAGICS:
            return "pcap"
        if magic == SECTION_BLOCK and byte_order == BYTE_ORDER_MAGIC:
            return "pcapng"
    return None


def is_big_endian(header: bytes | memoryview) -> bool:
    return int.from_bytes(header[:4]) in PCAP_MAGICS or int.from_bytes(header[8:12]) == BYTE_ORDER_MAGIC
