import gzip
import os
import shutil
import subprocess
import sys

import pytest

from examples.packets import icmp, tcp
from flowguard.protocols.ip import ACK, RST, SYN
from tests.archives.packing import zipped
from tests.datagrams.exporting import NOW, of_packets

HEADER = b"\x0c\xa5\2\0" + bytes(60)
ROW = "1700000000.250,  1.500,6  , 10.0.0.1, 10.0.0.2, 40000, 80, 3, 180, 0, 0,......S., 10.9.0.1"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script in nfdump's place, which runs `listing` when asked for records."""
    monkeypatch.setenv("PATH", str(folder := tmp_path / "bin"))
    folder.mkdir()

    def install(listing, exporters=""):
        answers = f"{{'-V': 'nfdump: Version: 1.7.1', '-E': {exporters!r}}}"
        script = (
            f"import sys\nif sys.argv[1] != '-r':\n print({answers}[sys.argv[1]])\n sys.exit()\n{listing}"
        )
        (folder / "nfdump").write_text(f"#!{sys.executable}\n{script}")
        (folder / "nfdump").chmod(0o755)

    return install


@pytest.mark.usefixtures("stand_in")
def test_without_nfdump(convert, write):
    result = convert(write(HEADER))
    assert result.status == 3
    assert "nfdump is not installed" in result.stderr


@pytest.mark.parametrize(
    ("listing", "status", "words"),
    [
        ("sys.exit(255)", 3, "nfdump failed: status 255"),
        ("print('corrupt block', file=sys.stderr)", 3, "nfdump failed: corrupt block"),
        (f"print({ROW!r}); sys.exit('corrupt block')", 4, "read only in part: nfdump failed: corrupt block"),
        ("print('usage: nfdump')", 3, "not understood"),
        ("print('No matching flows')", 3, "holds no flow records"),
    ],
)
def test_a_failing_nfdump_is_never_an_empty_result(listing, status, words, stand_in, convert, write):
    stand_in(listing)
    result = convert(write(HEADER))
    assert result.status == status
    assert words in result.stderr


def test_a_sampler_is_told(stand_in, convert, write):
    stand_in(f"print({ROW!r})", "Sampler: Generic Sampler: algorithm: 0, packet interval: 1, packet space: 9")
    assert "1 packet in 10)" in convert(write(HEADER)).stderr


@pytest.mark.skipif(
    not (shutil.which("nfdump") and shutil.which("nfpcapd")), reason="nfdump is not installed"
)
def test_a_folder_of_real_files_reads_as_its_capture(convert, write, tmp_path):
    packets = [icmp("10.0.0.1", "10.0.0.2", 8)]
    for client, server in (("10.0.0.1", "10.0.0.2"), ("fd00::1", "fd00:1111:2222:3333:4444:5555:6666:7777")):
        ends = (client, 40000), (server, 23)
        packets += [tcp(*ends, SYN), tcp(*ends[::-1], RST | ACK)]
    capture, folder = write(of_packets(packets, start=NOW + 0.25)), tmp_path / "flows"
    folder.mkdir()
    subprocess.run(["nfpcapd", "-r", capture, "-w", folder], check=True, capture_output=True)
    (file,) = folder.glob("nfcapd.*")

    def flows(*arguments):
        result = convert(*arguments)
        assert result.status == 0
        names = (
            "src_ip",
            "dst_ip",
            "src_port",
            "dst_port",
            "src_packets",
            "dst_packets",
            "src_flags",
            "dst_flags",
        )
        return sorted((*rest, round(start.timestamp(), 2)) for *rest, start in result.pick(*names, "start"))

    expected = flows(capture)
    (folder / "nfcapd.current.1234").write_bytes(HEADER)
    assert flows(folder, "--timezone", "Asia/Tokyo") == expected
    assert flows(write(zipped({"day/nfcapd.gz": gzip.compress(file.read_bytes())}))) == expected
    os.truncate(file, file.stat().st_size // 2)
    assert convert(folder).status == 3
