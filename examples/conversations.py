"""Made-up conversations with plausible sizes and timing, as a sensor beside the client sees them."""

import random
import struct
from dataclasses import dataclass

from examples.packets import Endpoint, tcp, udp
from flowguard.protocols.ip import ACK, FIN, PSH, SYN, TCP, UDP

CLIENT, SERVER = 0, 1

_SEGMENT = 1448
_TIMESTAMPS = b"\1\1\x08\x0a" + bytes(8)
_SYN_OPTIONS = b"\2\4\5\xb4\4\2" + _TIMESTAMPS[2:] + b"\1\3\3\7"


@dataclass(frozen=True)
class Packet:
    time: float
    src: Endpoint
    dst: Endpoint
    protocol: int
    flags: int
    data: bytes  # from the IP header on


class Network:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.packets: list[Packet] = []

    def client(self, host: str) -> Endpoint:
        return host, self.random.randrange(32768, 61000)

    def segment(
        self, time: float, src: Endpoint, dst: Endpoint, flags: int, data: bytes | None = None
    ) -> None:
        self.packets.append(Packet(time, src, dst, TCP, flags, data or tcp(src, dst, flags)))

    def datagram(self, time: float, src: Endpoint, dst: Endpoint, payload: bytes) -> None:
        self.packets.append(Packet(time, src, dst, UDP, 0, udp(src, dst, payload)))


class Connection:
    """Opens when it is made. `time` moves on as the two sides take turns."""

    def __init__(
        self, network: Network, time: float, client: str, server: Endpoint, round_trip: float
    ) -> None:
        self.time = time
        self._network, self._round_trip = network, round_trip
        self._ends = (network.client(client), server)
        self._next = [network.random.getrandbits(32), network.random.getrandbits(32)]
        self._last_sender = CLIENT
        self._packet(CLIENT, SYN)
        self._packet(SERVER, SYN | ACK)
        self._packet(CLIENT, ACK)

    def send(self, side: int, message: bytes | int, wait: float = 0, acknowledged: bool = True) -> None:
        """Send a message, or that many bytes, after `wait` seconds."""
        self.time += wait
        data = bytes(message)
        segments = [data[at : at + _SEGMENT] for at in range(0, len(data), _SEGMENT)]
        for count, segment in enumerate(segments, 1):
            last = count == len(segments)
            self._packet(side, ACK | PSH * last, segment)
            if acknowledged if last else count % 4 == 0:
                self._packet(1 - side, ACK)

    def close(self, side: int = CLIENT, wait: float = 0) -> None:
        self.time += wait
        self._packet(side, FIN | ACK)
        self._packet(1 - side, FIN | ACK)
        self._packet(side, ACK)

    def _packet(self, side: int, flags: int, payload: bytes = b"") -> None:
        delay = self._round_trip if (self._last_sender, side) == (CLIENT, SERVER) else 0.0001
        self.time += delay * self._network.random.uniform(0.9, 1.4)
        self._last_sender = side
        src, dst = self._ends[side], self._ends[1 - side]
        ack = self._next[1 - side] if flags & ACK else 0
        data = tcp(
            src, dst, flags, payload, self._next[side], ack, _SYN_OPTIONS if flags & SYN else _TIMESTAMPS
        )
        self._network.segment(self.time, src, dst, flags, data)
        self._next[side] += len(payload) + bool(flags & (SYN | FIN))


def tls_record(size: int, kind: int = 23) -> bytes:
    return struct.pack(">BHH", kind, 0x0303, size) + bytes(size)


def ssh_login(connection: Connection, client_software: bytes) -> None:
    """The greetings and the key exchange, up to the first password."""
    connection.send(CLIENT, b"SSH-2.0-" + client_software + b"\r\n")
    connection.send(SERVER, b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", wait=0.008)
    for side, size in [(CLIENT, 904), (SERVER, 1080), (CLIENT, 48), (SERVER, 508), (CLIENT, 16)]:
        connection.send(side, size, wait=0.002, acknowledged=size == 16)
    for side, size in [(CLIENT, 52), (SERVER, 52), (CLIENT, 68), (SERVER, 52)]:
        connection.send(side, size, acknowledged=False)
