import gzip
import io
import lzma
import os
import random
import shutil
import tarfile
import zipfile
from datetime import UTC, datetime

import pytest

from examples.packets import ethernet, pcap, tcp
from flowguard.errors import InputError
from flowguard.protocols.ip import SYN
from flowguard.readers.archives import members, resuming
from flowguard.readers.archives.listing import list_archive
from flowguard.readers.sources import open_sources
from tests.archives.packing import PACKERS, aes, encrypted, tarred, zip_crypto, zipped
from tests.capture.framing import T0
from tests.capture.fuzzing import mutated

TABLE = b"ts,sa,da,sp,dp,pr,ipkt,ibyt\n2024-01-01 10:00:00,10.0.0.1,10.0.0.2,40000,80,6,3,180\n"


def probes(ports):
    ends = [(("192.168.1.66", 40000), ("192.168.1.10", port)) for port in ports]
    return pcap((T0 + dst[1] / 100, ethernet(tcp(src, dst, SYN))) for src, dst in ends)


FILES = {
    "day/sub/a.csv": TABLE,
    "day/z.pcap.gz": gzip.compress(probes(range(1, 100))),
    "day/b.pcap": probes(range(100, 201)),
    "day/.DS_Store": b"\0\1",
    "day/nfcapd.current.77": b"\x0c\xa5\2\0",
}


@pytest.mark.parametrize("kind", PACKERS)
def test_an_archive_reads_as_its_folder(kind, convert, write, tmp_path):
    for name, content in reversed(FILES.items()):
        write(content, name)
    archive = write(PACKERS[kind](FILES | {"__MACOSX/day/._b.pcap": b"\0\5"}), "packed")
    expected, result = convert(tmp_path / "day"), convert(archive)
    assert (result.status, len(result.flows)) == (0, 201)
    assert result.meaning() == expected.meaning()
    with open_sources([str(archive)]) as sources:
        names = [source.report.path.removeprefix(f"{archive}/") for source in sources]
    assert names == ["day/b.pcap", "day/z.pcap.gz", "day/sub/a.csv"]


@pytest.mark.parametrize("kind", ["AES", "tar.xz"])
def test_evidence_from_an_archive_on_standard_input(kind, cli, tmp_path):
    outcome = cli("scan", "-", "--format", "json", "--evidence", tmp_path / "out", stdin=PACKERS[kind](FILES))
    assert [one["path"] for one in outcome.json()["inputs"]][:2] == ["-/day/b.pcap", "-/day/z.pcap.gz"]
    (evidence,) = (tmp_path / "out").glob("inc-*")
    assert "Flows saved: 200." in cli("convert", evidence, "-o", tmp_path / "again.csv").stderr


def test_a_saved_table_in_an_archive(convert, write, tmp_path):
    saved = convert(write(probes(range(1, 9))))
    archive = write(zipped({"flows.parquet": (tmp_path / "converted.parquet").read_bytes()}))
    assert convert(archive).pick("dst_port") == saved.pick("dst_port")


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_time_without_a_year_goes_by_the_members_date(kind, convert, write, tmp_path):
    packet = "4,0x0,,64,77,0,DF,6,tcp,60,10.0.0.1,10.0.0.2,40000,80,0,S"
    log = write(
        f"Mar 15 09:00:01 gateway filterlog[4]: 9,,,1,em0,match,block,in,{packet}\n", "logs/filter.log"
    )
    os.utime(log, (1_590_000_000, 1_590_000_000))  # in May 2020
    archive = shutil.make_archive(str(tmp_path / "old"), kind, log.parent)
    assert convert(archive).pick("start") == [(datetime(2020, 3, 15, 9, 0, 1, tzinfo=UTC),)]


def test_output_cannot_replace_the_archive(cli, write):
    archive = write(zipped(FILES), "a.csv")
    assert cli("convert", archive, "-o", archive).status == 2
    assert zipfile.is_zipfile(archive)


@pytest.mark.parametrize("cipher", [zip_crypto, aes])
def test_another_password_is_named(cipher, convert, write):
    result = convert(write(encrypted({"a.csv": TABLE}, cipher, b"other")))
    assert result.status == 3
    assert "password is not 'infected'" in result.stderr


def test_nesting_is_read_up_to_its_limit(convert, write):
    three = zipped({"b.tgz": gzip.compress(tarred({"c.zip": zipped({"d.csv": TABLE})}))})
    assert convert(write(three, "a.zip")).flows[0]["input"].endswith("a.zip/b.tgz/c.zip/d.csv")
    result = convert(write(tarred({"a.zip": three})))
    assert result.status == 3
    assert "limit of 3 deep" in result.stderr


def huge_tar_header():
    entry = tarfile.TarInfo("zeros")
    entry.size = 1 << 40
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 16))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: zipped(dict.fromkeys(map(str, range(10_001)), b""), zipfile.ZIP_STORED), "10,000 members"),
        (huge_tar_header, "500 times its size"),
        (lambda: tarred({"a" * 70_000: TABLE}), "limit of 64 KiB"),
        (lambda: zipped({}), "holds no files"),
        (lambda: zipped(FILES)[:-30], "cut short"),
        (lambda: zipped({"[Content_Types].xml": b"<a/>"}), "save the sheet as CSV"),
        (lambda: zipped({"a.csv": TABLE}, zipfile.ZIP_LZMA), "unpack it"),
    ],
)
def test_refusals(build, words, convert, write):
    result = convert(write(build()))
    assert result.status == 3
    assert words in result.stderr


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_expansion_is_limited_at_every_level(compress, convert, write, monkeypatch):
    monkeypatch.setattr(members, "ANY_EXPANSION", 1 << 20)
    result = convert(write(zipped({"a.csv": compress(TABLE + b"\n" * (8 << 20))})))
    assert result.status == 3
    assert "500 times its size" in result.stderr


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize("damage", ["cut in a member", "cut between members", "header"])
def test_a_damaged_tar_is_never_taken_for_a_whole_one(compress, damage, convert, write):
    whole = tarred({"a.csv": TABLE, "b.pcap": probes(range(1, 100))})
    content = {
        "cut in a member": whole[:4000],
        "cut between members": whole[:1024],
        "header": whole[:1030] + b"x" + whole[1031:],
    }[damage]
    result = convert(write(compress(content)))
    assert result.status == 4
    assert "any later members are lost" in result.stderr
    assert (80, 3) in result.pick("dst_port", "src_packets")


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_hostile_names_are_only_shown(pack, cli, write, tmp_path):
    names = ["../../up.csv", "/etc/root.csv", "\x1b[2J\n[red]\u202e.csv", "x" * 5000]
    archive = write(pack(dict.fromkeys(names, b"not traffic") | {"a.csv": TABLE}), "in/a")
    outcome = cli("convert", archive, "-o", write(b"", "out.csv"))
    assert outcome.status == 4
    assert r"\x1b[2J\n[red]\u202e.csv" in outcome.stderr
    assert {path.name for path in tmp_path.rglob("*")} == {"in", "a", "out.csv"}


class Metered(io.BytesIO):
    total = 0

    def read(self, size=-1):
        chunk = super().read(size)
        Metered.total += len(chunk)
        return chunk


def shuffled_files(count, size):
    chance = random.Random(0)
    return {f"{name:04}": chance.randbytes(size) for name in chance.sample(range(count), count)}


@pytest.mark.parametrize("kind", ["GNU tar.gz", "tar.gz in pieces", "tar.zst"])
def test_members_in_any_order_cost_a_few_passes(kind):
    files = shuffled_files(100, 100_000)
    archive, Metered.total = PACKERS[kind](files), 0
    listing = list_archive(lambda: Metered(archive), tarred({"a": b""}), len(archive), members.Memory())
    assert {one.member.name: b"".join(one.member.chunks()) for one in listing} == files
    assert Metered.total < 6 * len(archive)  # starting over for each member would take 50


def test_what_memory_cannot_hold_is_read_again_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(resuming, "ANY_REREADING", 0)

    def listed(files):
        archive = PACKERS["tar.zst"](files)
        return list_archive(lambda: io.BytesIO(archive), tarred(files), len(archive), members.Memory(2500))

    files = shuffled_files(20, 1000)
    assert {one.member.name: b"".join(one.member.chunks()) for one in listed(files)} == files
    with pytest.raises(InputError, match="limit of 16 times"):
        listed(shuffled_files(40, 1000))


def test_mutated_archives_give_only_reports(tmp_path):
    chance, path = random.Random(0), tmp_path / "case"
    files = {"a.csv": TABLE, "d/" + "b" * 120: gzip.compress(TABLE), "c.zip": zipped({"d.csv": TABLE})}
    seeds = [pack(files) for pack in PACKERS.values()]
    for _ in range(400):
        seed = chance.choice(seeds)
        path.write_bytes(mutated(seed, chance, min(len(seed), 4000)))
        with open_sources([str(path)]) as sources:
            assert sources
            assert all(source.head or source.report.error for source in sources)
