"""Nothing past an opening is read: a capture reads the same once the public data's script has cut it."""

import random
import runpy

import pytest

from examples.packets import ethernet, pcap, udp
from flowguard.protocols.ip import ICMP, ICMPV6, TCP, UDP
from tests.capture import fuzzing
from tests.capture.framing import CLIENT, SERVER, T0, read
from tests.capture.talking import conversation
from tests.protocols.every_sample import sample_frames

CLASSIC_PCAP = (b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d")


@pytest.fixture
def differences(shared_data, tmp_path):
    """Of a capture's bytes: each value that differs in its cut copy's flow table."""
    script = runpy.run_path(shared_data / "trim.py")
    trim, keep = script["trim"], script["Trimmer"].keep

    def keep_if_unknown(trimmer, frame, link):
        """It cuts links and tunnels that it does not know to 192 bytes, which is less than an opening."""
        found = script["transport"](frame, link)
        return keep(trimmer, frame, link) if found and found[0] in (TCP, UDP, ICMP, ICMPV6) else len(frame)

    script["Trimmer"].keep = keep_if_unknown

    def differences(capture, most_kept=1):
        (tmp_path / "whole.pcap").write_bytes(capture)
        assert (tmp_path / "cut.pcap").write_bytes(trim(capture)) <= most_kept * len(capture)
        whole, cut = (read(tmp_path / f"{name}.pcap")[0] for name in ("whole", "cut"))
        assert len(whole) == len(cut)
        return [
            (flow["src_port"], flow["dst_port"], name, value, other[name])
            for flow, other in zip(whole, cut, strict=True)
            for name, value in flow.items()
            if value != other[name]
        ]

    return differences


def test_the_samples(differences):
    assert differences(pcap(sample_frames())) == []


def test_real_captures(differences, shared_data):
    paths = [path for path in (shared_data / "formats").rglob("*") if path.parent.name != "cut-short"]
    files = {path.name: path.read_bytes() for path in paths if path.is_file()}
    found = {name: differences(data) for name, data in files.items() if data[:4] in CLASSIC_PCAP}
    assert len(found) > 20
    assert {name: own for name, own in found.items() if own} == {}


def long_talk(talks, client, chance):
    """Timed packets of samples run together, with long turns, repeats, late packets and long pauses."""
    is_tcp, talk = chance.choice(talks)
    tails = [b"", b"", b"", b"word " * 300, chance.randbytes(5000), b"\x17\3\3" + chance.randbytes(900)]
    if is_tcp:
        messages = [payload + chance.choice(tails) for _, _, payload in talk[2:] * chance.choice([1, 4])]
        groups = conversation(messages, chance.choice([90, 536, 1400, 9000]), client=client)
    else:
        sent = [(src, dst, payload + chance.choice(tails)) for src, dst, payload in talk * 5]
        groups = [[udp(*one)] for one in sent]
        groups += [[udp(client, (SERVER[0], port), chance.choice(tails))] for port in (9, 443) * 5]
    time, earlier = T0 + chance.uniform(0, 100), []
    for group in groups:
        if chance.random() < 0.1:
            chance.shuffle(group)
        for packet in group:
            earlier.append(packet)
            time += chance.choice([130, 2000]) if chance.random() < 0.02 else 0.01
            yield time, packet
            if chance.random() < 0.05:
                time += 0.3
                yield time, chance.choice(earlier[-6:])


@pytest.mark.parametrize("seed", range(3))
def test_long_and_untidy_conversations(differences, seed):
    chance, talks = random.Random(seed), fuzzing.sample_talks()
    timed = [one for number in range(80) for one in long_talk(talks, (CLIENT[0], 20000 + number), chance)]
    assert differences(pcap((time, ethernet(one)) for time, one in sorted(timed)), most_kept=0.9) == []
