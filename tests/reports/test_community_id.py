import base64
import hashlib
import ipaddress
import json
import random
import struct

import pyarrow as pa
import pytest

from flowguard import addresses
from flowguard.flows import flow_table
from flowguard.reports.community_id import community_ids


def ids_of(tuples, seed=0):
    protocols, sources, targets, src_ports, dst_ports = map(list, zip(*tuples, strict=True))
    ends = {"src_ip": sources, "dst_ip": targets}
    columns = {name: addresses.from_text(pa.array(texts, pa.string())) for name, texts in ends.items()}
    flows = flow_table(columns | {"protocol": protocols, "src_port": src_ports, "dst_port": dst_ports})
    return community_ids(flows, seed).to_pylist()


def plainly(protocol, source, target, src_port, dst_port):
    low, high = sorted(
        [(ipaddress.ip_address(source).packed, src_port), (ipaddress.ip_address(target).packed, dst_port)]
    )
    ports = struct.pack(">HH", low[1], high[1]) if protocol != 47 else b""
    digest = hashlib.sha1(bytes(2) + low[0] + high[0] + bytes([protocol, 0]) + ports).digest()
    return f"1:{base64.b64encode(digest).decode()}"


def test_random_tuples_hash_as_hashlib_does():
    draw = random.Random(1)
    tuples = []
    for _ in range(20_000):
        kind, bits = draw.choice(
            [(ipaddress.IPv4Address, 32), (ipaddress.IPv6Address, 128), (ipaddress.IPv4Address, 1)]
        )
        ends = [str(kind(draw.getrandbits(bits))) for _ in range(2)]
        tuples.append((draw.choice([6, 17, 132, 47]), *ends, draw.getrandbits(16), draw.getrandbits(16)))
    assert ids_of(tuples) == [plainly(*one) for one in tuples]


def test_a_ping_and_its_reply_share_an_id_but_errors_keep_their_direction():
    there, back = ("10.0.0.2", "10.0.0.1"), ("10.0.0.1", "10.0.0.2")
    ping, reply, error, other_way = ids_of(
        [(1, *there, 8, 0), (1, *back, 0, 0), (1, *there, 3, 1), (1, *back, 3, 1)]
    )
    assert ping == reply
    assert error != other_way


def test_an_incomplete_tuple_has_no_id():
    tuples = [
        (6, None, "10.0.0.1", 1, 2),
        (6, "10.0.0.2", "10.0.0.1", None, 2),
        (47, "10.0.0.2", "10.0.0.1", None, None),
    ]
    assert [found is None for found in ids_of(tuples)] == [True, True, False]


@pytest.mark.parametrize("name, seed", [("deflt", 0), ("seed1", 1)])
def test_the_published_vectors(shared_data, name, seed):
    vectors = json.loads((shared_data / f"formats/schemas/community-id/baseline_{name}.json").read_text())
    tuples = [tuple(one[key] for key in ("proto", "saddr", "daddr", "sport", "dport")) for one in vectors]
    assert ids_of(tuples, seed) == [one["communityid"] for one in vectors]
