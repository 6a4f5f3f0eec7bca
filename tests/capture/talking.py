"""TCP connections, from their messages."""

from examples.packets import tcp
from flowguard.protocols.ip import ACK, SYN
from tests.capture.framing import CLIENT, SERVER


def conversation(messages, size=1400, first=(7, 2**32 - 900), client=CLIENT, server=SERVER):
    """A handshake's packets, then each message's. The sides take turns, the client first; b"" passes."""
    ends, sequence = (client, server), [first[0] + 1, first[1] + 1]
    packets = [[tcp(*ends, SYN, b"", first[0]), tcp(*ends[::-1], SYN | ACK, b"", first[1])]]
    for number, message in enumerate(messages):
        side = number % 2
        packets.append(
            [
                tcp(ends[side], ends[1 - side], ACK, message[at : at + size], (sequence[side] + at) % 2**32)
                for at in range(0, len(message), size)
            ]
        )
        sequence[side] += len(message)
    return packets


def flat(groups):
    return [packet for group in groups for packet in group]


def connection(*messages, **options):
    return flat(conversation(messages, **options))
