"""One run of nfstream, in a child process, over a plain capture that is written for it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.errors import InputError
from flowguard.flows import ACTIVE_TIMEOUT, IDLE_TIMEOUT
from flowguard.readers.capture.links import VLAN_TAGS
from flowguard.readers.nfstream.plain_capture import FILE_HEADER, ForwardClock, plain_records
from flowguard.runtime.files import writing

# A tag rides in the Ethernet addresses, which nfstream reports from each flow's first packet. nfstream also
# keys on the VLAN, so setting that from `flow` keeps apart the flows that share addresses and ports.
TAG = np.dtype([("value", "<i8"), ("flow", "<u4")])
_LINK = np.dtype([("tag", TAG), ("type", ">u2"), ("vlan", ">u2")])
_VLANS = 4093  # a prime, so that no regular reuse of ports keeps step with it

_CHILD = Path(__file__).with_name("child.py")
_TEMPORARY = "a temporary capture for nfstream"
_ALWAYS = ("dst_mac", "src_mac", "application_name", "requested_server_name")
_UNKNOWN_APPLICATION = "Unknown"


class NfstreamRun(AbstractContextManager):
    """The child starts at once, so that it has loaded by the time the packets are written."""

    def __init__(self, attributes: Sequence[str] = ()) -> None:
        self._clock = ForwardClock()
        self._started = False
        with ExitStack() as stack, writing(_TEMPORARY):
            # A file without a name, so that the traffic in it cannot outlast a killed scan.
            self._capture = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            self._write(FILE_HEADER)
            self._messages = stack.enter_context(tempfile.TemporaryFile())
            arguments = [f"/dev/fd/{self._capture.fileno()}", str(IDLE_TIMEOUT), str(ACTIVE_TIMEOUT)]
            self._child: Any = subprocess.Popen(
                [sys.executable, "-P", _CHILD, *arguments, *_ALWAYS, *attributes],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._messages,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                pass_fds=[self._capture.fileno()],
                start_new_session=True,
            )
            stack.enter_context(self._child)
            stack.callback(self._kill)
            self._resources = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def add(self, data: np.ndarray, packets: np.ndarray, sizes: np.ndarray, tags: np.ndarray) -> int:
        """Append packets to the capture, and give the number of bytes that took."""
        links = np.empty(len(packets), _LINK)
        links["tag"], links["type"], links["vlan"] = tags, VLAN_TAGS[0], 1 + tags["flow"] % _VLANS
        records = plain_records(data, packets, sizes, self._clock.show(packets["time"]), links)
        with writing(_TEMPORARY):
            self._write(records.data)
        return len(records)

    def start(self) -> None:
        """The capture is complete. nfstream reads it in the background."""
        if not self._started:
            self._started = True
            self._capture.seek(0)  # on macOS, the child shares this place
            with suppress(BrokenPipeError):  # `flows` tells why the child has gone
                os.write(self._child.stdin.fileno(), b"\n")

    def flows(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """nfstream's attributes, `application` and `hostname`, with the tag of each flow's first packet."""
        self.start()
        for line in self._child.stdout:
            if line.endswith(b"\n"):  # else the child was cut off, as its status will tell
                table = pa.table(json.loads(line))
                table = table.append_column("application", _application(table))
                yield table.append_column("hostname", _quic_server(table)), _tags(table)
        if status := self._child.wait():
            self._messages.seek(0)
            last_lines = self._messages.read().decode(errors="replace").strip().splitlines()[-1:]
            raise InputError(f"nfstream failed: {''.join(last_lines) or f'exit status {status}'}")

    def _write(self, data: bytes | memoryview) -> None:
        while data:
            data = data[self._capture.write(data) :]

    def _kill(self) -> None:
        if self._child.returncode != 0:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)


def _application(table: pa.Table) -> pa.Array:
    names = table["application_name"]
    return pc.if_else(pc.is_in(names, pa.array(["", _UNKNOWN_APPLICATION])), None, names)


def _quic_server(table: pa.Table) -> pa.ChunkedArray:
    """QUIC encrypts its server name, so only nDPI can read it."""
    server = table["requested_server_name"]
    is_quic = pc.starts_with(table["application_name"], "QUIC")
    return pc.if_else(pc.and_(is_quic, pc.match_substring_regex(server, "^[a-z0-9._-]+$")), server, None)


def _tags(table: pa.Table) -> np.ndarray:
    addresses = zip(table["dst_mac"].to_pylist(), table["src_mac"].to_pylist(), strict=True)
    return np.frombuffer(bytes.fromhex("".join(map("".join, addresses)).replace(":", "")), TAG)
