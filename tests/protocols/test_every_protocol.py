"""What holds for every protocol's samples: no secret is written, and neither meter nor damage matters."""

import base64
import random
from urllib.parse import quote_from_bytes

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from examples.packets import write_pcap
from flowguard.protocols.registry import COLUMNS
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.reports.formats import FORMATS
from tests.capture import fuzzing
from tests.protocols.every_sample import SAMPLES, SECRETS, sample_frames
from tests.reports.scored import rendered, result_of


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return write_pcap(tmp_path_factory.mktemp("samples") / "a.pcap", sample_frames())


def spellings(secret):
    """Base64 spells a text in three ways, by its offset. Its ends mix with the bytes around it."""
    wide = secret.decode().encode("utf-16-le")
    yield from (secret, wide, wide.replace(b"\0", rb"\x00"), wide.replace(b"\0", rb"\\x00"))
    yield from (secret.hex().encode(), quote_from_bytes(secret, "").encode())
    yield b"".join(b"%%%02x" % byte for byte in secret)
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield from (encode(bytes(offset) + secret)[3:-4] for offset in range(3))


def secrets_in(output):
    output = output.lower()
    return {secret for secret in SECRETS if any(one.lower() in output for one in spellings(secret))}


def test_no_secret_reaches_any_output(cli, capture, tmp_path):
    assert secrets_in(capture.read_bytes()) == set(SECRETS)
    commands = {f"flows.{kind}": ["convert"] for kind in ("parquet", "csv")}
    commands |= {f"scan.{format}": ["scan", "--all", "--format", format] for format in FORMATS}
    outputs = {}
    for name, command in commands.items():
        outcome = cli(*command, capture, "-o", tmp_path / name)
        outputs[name] = (tmp_path / name).read_bytes() + (outcome.stdout + outcome.stderr).encode()
    outputs["decoded"] = repr(pq.read_table(tmp_path / "flows.parquet").to_pydict()).encode()
    assert all(b"/a/cart.php" in outputs[name] for name in ("decoded", "flows.csv", "scan.json", "scan.cef"))

    # The page and the incidents show only what is flagged, so here everything is.
    flows, _ = read_table([str(capture)], ReadOptions())
    for name, value in {"verdict": "botnet", "score": 0.9}.items():
        flows = flows.append_column(name, pa.repeat(value, len(flows)))
    flagged = result_of(flows.sort_by("start"))
    for format in FORMATS:
        outputs[f"flagged.{format}"] = (rendered(flagged, format) + rendered(flagged, format, True)).encode()
    assert [(name, secret) for name, output in outputs.items() for secret in secrets_in(output)] == []


def test_nfstream_s_flows_have_the_same_protocol_columns(cli, capture, tmp_path):
    order = [(name, "ascending") for name in ("start", "src_port")]
    names = ["src_ip", "dst_ip", "src_port", "dst_port", *(column.name for column in COLUMNS)]
    tables = []
    for meter in ("builtin", "nfstream"):
        path = tmp_path / f"{meter}.parquet"
        assert cli("convert", capture, "--meter", meter, "-o", path).status == 0
        tables.append(pq.read_table(path).sort_by(order).select(names).to_pydict())
    builtin, theirs = tables
    assert len(builtin["src_ip"]) >= len(SAMPLES)
    assert theirs == builtin


def test_damaged_conversations_cause_no_fault(tmp_path):
    chance, talks = random.Random(0), fuzzing.sample_talks()
    assert sum(fuzzing.check(fuzzing.next_talks(talks, chance), tmp_path) for _ in range(6)) > 10_000
