import pyarrow.parquet as pq
import pytest

from examples.packets import ethernet, write_pcap
from tests.capture.framing import T0


@pytest.fixture
def converted(cli, tmp_path):
    """The flows, in order of time, that `convert` makes of some IP packets or (seconds, packet) pairs."""

    def converted(packets, *options, **capture):
        timed = [one if isinstance(one, tuple) else (at / 1000, one) for at, one in enumerate(packets)]
        path = write_pcap(tmp_path / "a.pcap", [(T0 + at, ethernet(one)) for at, one in timed], **capture)
        result = cli("convert", path, "-o", tmp_path / "a.parquet", *options)
        assert result.status == 0, result.stderr
        return pq.read_table(tmp_path / "a.parquet").sort_by("start").to_pylist()

    return converted
