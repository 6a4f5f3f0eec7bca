import time
from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest


@dataclass(frozen=True)
class Converted:
    status: int
    stderr: str
    flows: list[dict] | None  # None if no file was written

    def pick(self, *names):
        return [tuple(flow[name] for name in names) for flow in self.flows]

    def meaning(self):
        return [{name: value for name, value in flow.items() if name != "input"} for flow in self.flows]


@pytest.fixture
def machine_zone():
    """Sets the zone that nfdump's times are taken in."""
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(zone):
            patch.setenv("TZ", zone)
            time.tzset()

        yield set_zone
    time.tzset()


@pytest.fixture
def write(tmp_path):
    def write_file(content, name=None):
        path = tmp_path / (name or f"input-{len(list(tmp_path.iterdir()))}")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def convert(cli, tmp_path):
    """Run `flowguard convert`, and read what it saved."""

    def run(*arguments, stdin=b""):
        output = tmp_path / "converted.parquet"
        output.unlink(missing_ok=True)
        outcome = cli("convert", *arguments, "-o", output, stdin=stdin)
        assert "Traceback" not in outcome.stderr
        return Converted(
            outcome.status, outcome.stderr, pq.read_table(output).to_pylist() if output.exists() else None
        )

    return run
