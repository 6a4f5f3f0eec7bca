"""What is measured of any protocol, named by its first bytes, or sent as a bare file."""

import math
import random
import zlib
from collections import Counter

import pytest

from examples.packets import udp
from flowguard.protocols.exchanges import Speech
from tests.capture.framing import CLIENT, SERVER
from tests.capture.talking import connection
from tests.protocols.samples_web import OTHER_TALKS, PROGRAM, request, response
from tests.protocols.talks import flows_of, has

FIRST = Speech.SPOKE_FIRST


def test_turns_belong_to_their_sides_whoever_was_seen_first(converted):
    packets = connection(b"", b"a" * 5000, b"b" * 20, b"c" * 30, b"d" * 40, b"e" * 50)
    for start in (0, 1, 2):  # from the SYN, from its answer, and from the server's first words
        (flow,) = converted(packets[start:])
        has(flow, src_port=CLIENT[1], turns=5, src_first_turn=20, src_second_turn=40)
        has(flow, dst_first_turn=5000, dst_second_turn=30, src_speech=0, dst_speech=FIRST * (start < 2))


def test_entropy_and_text_are_of_a_side_s_first_128_bytes(converted):
    chance = random.Random(0)
    sent = [
        bytes(chance.choices(range(chance.randrange(1, 256)), k=chance.randrange(8, 300))) for _ in range(50)
    ]
    for data, flow in zip(sent, flows_of(converted, [[data] for data in sent]), strict=True):
        size, counts = len(data[:128]), Counter(data[:128])
        entropy = -sum(count / size * math.log2(count / size) for count in counts.values())
        text = sum(count for byte, count in counts.items() if 32 <= byte < 127 or byte in b"\t\n\r")
        assert flow["src_entropy"] == pytest.approx(entropy / math.log2(size), abs=1e-6)
        assert flow["src_text_share"] == pytest.approx(text / size)
        has(flow, dst_entropy=None, dst_text_share=None, dst_first_turn=0, app_protocol=None)


def test_shells_miners_and_their_look_alikes(converted):
    packed = zlib.compress(b"hello" * 9)
    cases = [
        (OTHER_TALKS["shell"], FIRST | Speech.SHELL_BANNER | Speech.SHELL_PROMPT, Speech.SHELL_COMMAND),
        ([b"id\n", b"uid=0(root) gid=0(root)\n"], FIRST | Speech.SHELL_COMMAND, Speech.SHELL_OUTPUT),
        ([b"a line\n" * 99 + b"ann@desk:~$ "], FIRST | Speech.SHELL_PROMPT, 0),
        (OTHER_TALKS["miner"], FIRST | Speech.MINING_LOGIN, Speech.MINING_WORK),
        ([len(packed).to_bytes(4) + packed], FIRST | Speech.LENGTH_PREFIX | Speech.COMPRESSED, 0),
        ([request(), response(200, body=b"Type this at\nC:\\>")], FIRST, 0),
        ([b"", b"220 Microsoft FTP Service\r\n", b"PWD\r\n"], 0, FIRST),
    ]
    flows = flows_of(converted, [talk for talk, _, _ in cases])
    assert [(flow["src_speech"], flow["dst_speech"]) for flow in flows] == [case[1:] for case in cases]


def test_protocols_are_named_on_any_port(converted):
    talks = {
        "mqtt": OTHER_TALKS["mqtt"],
        "vnc": [b"", b"RFB 003.008\n"],
        "rdp": [b"\3\0\0\x2a\x25\xe0\0\0\0\0\0Cookie: mstshash=ann\r\n"],
        "socks": [b"\5\1\0", b"\5\0"],
        None: [b"\5\1\0 and more"],
    }
    assert [flow["app_protocol"] for flow in flows_of(converted, talks.values())] == list(talks)
    datagrams = {
        "ntp": b"\x23" + bytes(47),
        "stun": b"\0\1\0\0\x21\x12\xa4\x42" + bytes(12),
        "quic": b"\xc3\0\0\0\1" + bytes(1195),
        "wireguard": b"\1\0\0\0" + bytes(144),
        None: b"RFB 003.008\n",
    }
    packets = [udp(CLIENT, (SERVER[0], 7000 + at), data) for at, data in enumerate(datagrams.values())]
    assert [flow["app_protocol"] for flow in converted(packets)] == list(datagrams)


def test_a_file_on_a_connection_of_its_own(converted):
    cases = [
        (OTHER_TALKS["bare file"], "windows_executable"),
        ([b"", len(PROGRAM).to_bytes(4, "little") + PROGRAM, b"ready"], "windows_executable"),
        ([b"%PDF-1.7 and so on"], "document"),
        ([b"%PDF-1.7 and so on", b"an answer"], None),
        ([b"one direction of some protocol\r\n"], None),
    ]
    flows = flows_of(converted, [talk for talk, _ in cases])
    assert [flow["file_type"] for flow in flows] == [kind for _, kind in cases]
