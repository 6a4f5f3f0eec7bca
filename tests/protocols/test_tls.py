import hashlib
import json
import random

import pyarrow.parquet as pq
import pytest

from flowguard.protocols.certificates import CertificateSign as Certificate
from flowguard.protocols.tls_handshake import HandshakeSign as Sign
from tests.capture.framing import CLIENT
from tests.capture.talking import connection, conversation
from tests.protocols.samples_encrypted import (
    BROWSER,
    CIPHERS,
    EXTENSIONS,
    ISSUED,
    ISSUER,
    SAMPLES,
    SECRETS,
    SERVER_FLIGHT,
    SUBJECT,
    alpn,
    certificate,
    chain,
    client_hello,
    records,
    server_hello,
    zeek_flow,
)

OFFER = (
    "771,4865-4866-4867-49195-49199-49196-49200-52393-52392-49171-49172-156-157-47-53,"
    "27-0-51-16-17513-23-45-13-5-35-18-43-65281-11-10-21,29-23,0"
)
EXPECTED = {
    "hostname": "shop.garden.test",
    "tls_ja3": hashlib.md5(OFFER.encode()).hexdigest(),
    "tls_ja4": "t13d1516h2_8daaf6152771_e5627efa2ab1",
    "tls_subject": SUBJECT,
    "tls_issuer": ISSUER,
    "tls_version": 12,
    "tls_ciphers": 15,
    "tls_extensions": 16,
    "tls_chain": 2,
    "tls_valid_from": ISSUED.timestamp(),
    "tls_valid_days": 90,
    "tls_certificate_signs": Certificate.NAME_MATCHES,
}
BROWSER_SIGNS = Sign.WHOLE_HELLO | Sign.GREASE | Sign.ALPN | Sign.PREFERS_HTTP2 | Sign.OFFERS_TLS13


def values(flow, names=EXPECTED):
    return {name: flow[name] for name in names}


def each(talks):
    """One connection for each list of messages."""
    return [p for at, talk in enumerate(talks) for p in connection(*talk, client=(CLIENT[0], 20000 + at))]


@pytest.mark.parametrize("sample", ["tls", "tls in small records"])
def test_a_handshake_is_read(converted, sample):
    [flow] = converted(SAMPLES[sample])
    assert values(flow) == EXPECTED
    assert (flow["app_protocol"], flow["tls_signs"]) == ("tls", BROWSER_SIGNS)
    assert not any(secret.decode() in str(flow) for secret in SECRETS)


def test_ja4_follows_its_specification(converted):
    marks = {b"http/1.1": "h1", b"x": "xx", b"": "00", b"\xab": "ab", b"0\xab": "3b", b"0\xab\xcd1": "01"}
    hellos = [client_hello(CIPHERS, EXTENSIONS | {16: alpn(name)}) for name in marks]
    hellos += [client_hello(CIPHERS, dict(reversed(EXTENSIONS.items())))]
    hellos += [client_hello(CIPHERS, EXTENSIONS | {13: b""}), client_hello(range(1, 121), {}, 0x0301)]
    *marked, shuffled, unsigned, old = converted(each([records(one)] for one in hellos))
    assert [flow["tls_ja4"][8:10] for flow in marked] == list(marks.values())
    assert shuffled["tls_ja4"] == EXPECTED["tls_ja4"] and shuffled["tls_ja3"] != EXPECTED["tls_ja3"]
    assert unsigned["tls_ja4"].endswith("_6d807ffa2a79")
    assert old["tls_ja4"].startswith("t10i990000_") and old["tls_ja4"].endswith("_000000000000")
    assert (old["tls_ciphers"], old["tls_extensions"]) == (120, 0)
    assert old["tls_signs"] == Sign.WHOLE_HELLO | Sign.NO_NAME


@pytest.mark.parametrize(
    "preamble",
    [
        (b"", b"220 mail ESMTP\r\n", b"STARTTLS\r\n", b"220 Go ahead\r\n"),
        (b"CONNECT shop.garden.test:443 HTTP/1.1\r\n\r\n", b"HTTP/1.1 200 OK\r\n\r\n"),
        (b"\3\0\0\x13\x0e\xe0" + bytes(13), b"\3\0\0\x13\x0e\xd0" + bytes(13)),
    ],
)
def test_tls_after_clear_text_in_both_directions_or_one(converted, preamble):
    groups = conversation([*preamble, records(BROWSER), records(SERVER_FLIGHT)])
    [flow] = converted([packet for group in groups for packet in group])
    assert values(flow) == EXPECTED and flow["tls_signs"] == BROWSER_SIGNS | Sign.UPGRADED
    [client], [server] = (converted([p for group in groups[side::2] for p in group]) for side in (1, 2))
    assert (client["tls_ja4"], client["tls_subject"]) == (EXPECTED["tls_ja4"], None)
    assert (server["tls_ja4"], server["tls_subject"]) == (None, SUBJECT)


def test_a_hello_behind_a_proxy_header(converted):
    header = b"PROXY TCP4 192.0.2.1 192.0.2.2 50000 443\r\n"
    [flow] = converted(connection(header + records(BROWSER), records(SERVER_FLIGHT)))
    assert values(flow) == EXPECTED


def test_resumed_sessions(converted):
    [new] = converted(SAMPLES["tls 1.3"])
    [old] = converted(connection(records(BROWSER), records(server_hello()) + b"\x14\3\3\0\1\1"))
    for flow, version in ((new, 13), (old, 12)):
        assert (flow["tls_version"], flow["tls_signs"]) == (version, BROWSER_SIGNS | Sign.RESUMED)
        assert flow["tls_certificate_signs"] is None


def test_only_a_connection_joined_late_is_known_by_its_records(converted):
    packets = connection(b"\x17\3\3\0\x20" + bytes(32))
    assert converted(packets[2:])[0]["app_protocol"] == "tls"
    assert converted(packets)[0]["app_protocol"] != "tls"


def test_home_made_certificates(converted, recwarn):
    home_made = Certificate.SELF_SIGNED | Certificate.NO_ALTERNATIVE_NAMES | Certificate.NAME_DIFFERS
    cases = {
        certificate("O=Internet Widgits Pty Ltd"): home_made
        | Certificate.DEFAULT_SUBJECT
        | Certificate.NAMES_NO_DOMAIN,
        certificate("CN=qzkxwvbtr.net"): home_made | Certificate.RANDOM_SUBJECT,
        certificate("CN=a.test").replace(b"\2\1\x4d", b"\2\1\xff", 1): home_made,  # a negative serial number
        certificate("CN=a.test", ISSUER, ["*.test"]): Certificate.NAME_DIFFERS,
        b"\x30\x03abc": Certificate.MALFORMED,
        certificate("CN=\x1b[2Jé"): home_made | Certificate.NAMES_NO_DOMAIN,
    }
    flows = converted(each([records(BROWSER), records(server_hello() + chain(one))] for one in cases))
    signs = [flow["tls_certificate_signs"] for flow in flows]
    assert signs[2] in (home_made, Certificate.MALFORMED)  # the library means to refuse these one day
    assert signs[:2] + signs[3:] == [*cases.values()][:2] + [*cases.values()][3:]
    assert flows[-1]["tls_subject"] == r"CN=\x1b[2J\xc3\xa9"
    assert not [warning for warning in recwarn if "serial" in str(warning.message)]


def test_a_cut_value_is_null_and_damage_is_survived(converted):
    hello, flight, chance = records(BROWSER), records(SERVER_FLIGHT), random.Random(1)
    cut = [[hello[:size]] for size in range(1, len(hello))]
    cut += [[hello, flight[:size]] for size in range(1, len(flight), 3)]
    for flow in converted(each(cut)):
        assert all(flow[name] in (None, value) for name, value in EXPECTED.items())
        assert not (flow["tls_signs"] or 0) & ~BROWSER_SIGNS

    def damaged(message):
        changed = bytearray(message)
        for _ in range(3):
            changed[chance.randrange(len(changed))] = chance.choice([0, 1, 255, chance.randrange(256)])
        return bytes(changed)

    flows = converted(each([damaged(hello), damaged(flight)] for _ in range(1000)))
    assert len(flows) == 1000
    assert all(text.isprintable() for flow in flows for text in flow.values() if isinstance(text, str))


def test_suricata_gives_the_same_values(cli, tmp_path):
    ends = {"src_ip": "10.0.0.2", "src_port": 50000, "dest_ip": "10.0.0.9", "dest_port": 443, "proto": "TCP"}
    ends |= {"timestamp": "2024-02-01T10:00:01.000000+0000"}
    tls = {
        "subject": "C=GB, O=Garden, Inc., CN=garden.test",
        "issuerdn": "C=US, CN=Trust CA",
        "sni": "shop.garden.test",
        "version": "TLS 1.2",
        "notbefore": "2024-01-01T00:00:00",
        "notafter": "2024-03-31T00:00:00",
        "ja3": {"hash": EXPECTED["tls_ja3"], "string": OFFER},
        "ja4": EXPECTED["tls_ja4"],
    }
    counts = {"pkts_toserver": 5, "pkts_toclient": 5, "bytes_toserver": 900, "bytes_toclient": 900}
    times = {"start": "2024-02-01T10:00:00.000000+0000", "end": "2024-02-01T10:00:02.000000+0000"}
    events = [ends | {"event_type": "tls", "tls": tls}, ends | {"event_type": "flow", "flow": counts | times}]
    (tmp_path / "eve.json").write_text("".join(json.dumps(event) + "\n" for event in events))
    assert cli("convert", tmp_path / "eve.json", "-o", tmp_path / "a.parquet").status == 0
    [flow] = pq.read_table(tmp_path / "a.parquet").to_pylist()
    assert values(flow) == EXPECTED | {"tls_chain": None, "tls_certificate_signs": 0}


@pytest.mark.parametrize("as_json", [False, True])
def test_zeek_gives_the_same_values(cli, tmp_path, as_json):
    row = {"version": "TLSv12", "server_name": "Shop.Garden.test", "resumed": True, "established": True}
    row |= {"cert_chain_fps": ["aa", "bb"], "subject": SUBJECT, "issuer": ISSUER, "sni_matches_cert": True}
    flow = zeek_flow(cli, tmp_path, "ssl", row, as_json)
    unstated = ["tls_ja3", "tls_ja4", "tls_ciphers", "tls_extensions", "tls_valid_from", "tls_valid_days"]
    assert values(flow) == EXPECTED | dict.fromkeys(unstated)
    assert flow["tls_signs"] == Sign.RESUMED


@pytest.mark.parametrize(
    ("stated", "signs"),
    [
        ({"ssl_history": "Csx"}, Sign.NO_NAME),
        ({"ssl_history": "sx"}, 0),
        ({}, 0),
        ({"established": True}, Sign.NO_NAME),
    ],
)
def test_a_hello_that_zeek_missed_is_not_one_without_a_name(cli, tmp_path, stated, signs):
    row = {"version": "TLSv12", "resumed": False, "established": False} | stated
    assert zeek_flow(cli, tmp_path, "ssl", row, False)["tls_signs"] == signs


def test_a_warning_before_the_server_s_hello_hides_nothing(converted):
    unrecognised_name = b"\x15\3\3\0\2\1\x70"
    [flow] = converted(connection(records(BROWSER), unrecognised_name + records(SERVER_FLIGHT)))
    assert values(flow) == EXPECTED
