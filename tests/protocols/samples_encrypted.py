"""TLS and SSH conversations."""

import json
import struct
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding

from tests.capture.talking import connection

SECRETS = [b"planted-session-ticket", b"planted-session-id"]
ISSUED = datetime(2024, 1, 1, tzinfo=UTC)
GREASE = 0x2A2A


def sized(data, width=2):
    return len(data).to_bytes(width) + data


def words(*values):
    return struct.pack(f">{len(values)}H", *values)


def records(messages, size=2**14):
    return b"".join(b"\x16\3\3" + sized(messages[at : at + size]) for at in range(0, len(messages), size))


def hello(kind, middle, extensions, version):
    listed = sized(b"".join(words(number) + sized(value) for number, value in extensions.items()))
    body = words(version) + bytes(32) + sized(SECRETS[1], 1) + middle + (listed if extensions else b"")
    return bytes([kind]) + sized(body, 3)


def client_hello(ciphers, extensions, version=0x0303):
    return hello(1, sized(words(*ciphers)) + b"\1\0", extensions, version)


def server_hello(extensions=None, version=0x0303):
    return hello(2, b"\xc0\x2f\0", extensions or {}, version)


def server_name(name):
    return sized(b"\0" + sized(name))


def alpn(*names):
    return sized(b"".join(sized(name, 1) for name in names))


def certificate(subject, issuer=None, names=(), days=90):
    key = Ed25519PrivateKey.from_private_bytes(bytes(32))
    subject, issuer = (x509.Name.from_rfc4514_string(name) for name in (subject, issuer or subject))
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 77, ISSUED, ISSUED + timedelta(days))
    if names:
        builder = builder.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), False)
    return builder.sign(key, None).public_bytes(Encoding.DER)


def chain(*certificates):
    return b"\x0b" + sized(sized(b"".join(sized(one, 3) for one in certificates), 3), 3)


# The worked example of JA4's specification, with GREASE added.
CIPHERS = [GREASE, 0x1301, 0x1302, 0x1303, 0xC02B, 0xC02F, 0xC02C, 0xC030, 0xCCA9, 0xCCA8, 0xC013, 0xC014]
CIPHERS += [0x9C, 0x9D, 0x2F, 0x35]
EXTENSIONS = dict.fromkeys([GREASE, 0x1B, 0, 0x33, 0x10, 0x4469, 0x17, 0x2D, 0xD, 5, 0x23, 0x12, 0x2B], b"")
EXTENSIONS |= {
    0: server_name(b"Shop.Garden.test"),
    0x10: alpn(b"h2", b"http/1.1"),
    0xD: sized(words(0x403, 0x804, 0x401, 0x503, 0x805, 0x501, 0x806, 0x601)),
    0x23: SECRETS[0],
    0x2B: sized(words(GREASE, 0x304, 0x303), 1),
    0xFF01: b"\0",
    0xB: b"\1\0",
    0xA: sized(words(GREASE, 29, 23)),
    0x15: bytes(9),
}
BROWSER = client_hello(CIPHERS, EXTENSIONS)
SUBJECT, ISSUER = r"CN=garden.test,O=Garden\, Inc.,C=GB", "CN=Trust CA,C=US"
SERVER_FLIGHT = server_hello() + chain(certificate(SUBJECT, ISSUER, ["*.garden.test"]), certificate(ISSUER))

SAMPLES = {
    "tls": connection(records(BROWSER), records(SERVER_FLIGHT)),
    "tls in small records": connection(records(BROWSER, 3), records(SERVER_FLIGHT, 50)),
    "tls 1.3": connection(records(BROWSER), records(server_hello({43: words(0x304), 41: words(0)}))),
    "ssh": connection(b"", b"SSH-1.99-OpenSSH_9.2p1 Debian-2\r\n", b"SSH-2.0-paramiko_3.4.0\r\n\0\0\1\4"),
}


def zeek_flow(cli, folder, log, row, as_json):
    """The flow that `convert` makes of a conn.log and one row of another log."""

    def cell(value):
        if isinstance(value, bool):
            return "FT"[value]
        return ",".join(value) if isinstance(value, list) else str(value).replace("\\", "\\\\")

    ends = {"ts": 1706781600.5, "uid": "Cab", "id.orig_h": "10.0.0.2", "id.orig_p": 50000}
    ends |= {"id.resp_h": "10.0.0.9", "id.resp_p": 443}
    counts = {"orig_pkts": 5, "orig_ip_bytes": 900, "resp_pkts": 5, "resp_ip_bytes": 900}
    for name, fields in {"conn": ends | {"proto": "tcp", "duration": 2} | counts, log: ends | row}.items():
        lines = [f"#path\t{name}", "\t".join(["#fields", *fields]), "\t".join(map(cell, fields.values()))]
        (folder / f"{name}.log").write_text((json.dumps(fields) if as_json else "\n".join(lines)) + "\n")
    result = cli("convert", folder / "conn.log", folder / f"{log}.log", "-o", folder / "a.parquet")
    assert result.status == 0, result.stderr
    [flow] = pq.read_table(folder / "a.parquet").to_pylist()
    return flow
