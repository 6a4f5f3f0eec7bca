"""One run of nfstream, in a child process, over a plain capture that is written for it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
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
from flowguard.runtime.parallel import thread_pool

# A tag rides in the Ethernet addresses, which nfstream reports from each flow's first packet. nfstream also
# keys on the VLAN, so setting that from `flow` keeps apart the flows that share addresses and ports.
TAG = np.dtype([("value", "<i8"), ("flow", "<u4")])
_LINK = np.dtype([("tag", TAG), ("type", ">u2"), ("vlan", ">u2")])
_VLANS = 4093  # a prime, so that no regular reuse of ports keeps step with it

_CHILD = Path(__file__).with_name("child.py")
_TEMPORARY = "a temporary capture for nfstream"
_ALWAYS = ("dst_mac", "src_mac", "application_name", "requested_server_name")
_UNKNOWN_APPLICATION = "Unknown"
_PIPE_BYTES = 1 << 20


class NfstreamRun(AbstractContextManager):
    """The child starts at once, so that it has loaded by the time the packets are written."""

    def __init__(self, attributes: Sequence[str] = ()) -> None:
        self._clock = ForwardClock()
        self._started = self._fed = self._too_slow = False
        with ExitStack() as stack, writing(_TEMPORARY):
            # A file without a name, so that the traffic in it cannot outlast a killed scan.
            self._capture = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            self._write(FILE_HEADER)
            self._messages = stack.enter_context(tempfile.TemporaryFile())
            arguments = [str(IDLE_TIMEOUT), str(ACTIVE_TIMEOUT)]
            self._child: Any = subprocess.Popen(
                [sys.executable, "-P", _CHILD, *arguments, *_ALWAYS, *attributes],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._messages,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
            stack.enter_context(self._child)
            self._feeder = stack.enter_context(thread_pool(1))
            stack.callback(self._child.kill)  # first, which sets the feeder free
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
            self._feeder.submit(self._feed)

    def limit_time(self, seconds: float) -> None:
        """From now."""
        timer = threading.Timer(seconds, self._give_up)
        timer.daemon = True
        timer.start()
        self._resources.callback(timer.cancel)

    def flows(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """nfstream's attributes, `application` and `hostname`, with the tag of each flow's first packet."""
        self.start()
        for line in self._child.stdout:
            if line.endswith(b"\n"):  # else the child was cut off, as its status will tell
                table = pa.table(json.loads(line))
                table = table.append_column("application", _application(table))
                yield table.append_column("hostname", _quic_server(table)), _tags(table)
        if self._child.wait() or not self._fed:
            raise InputError(f"nfstream failed: {self._reason()}")

    def _reason(self) -> str:
        if self._too_slow:
            return "it took too long"
        self._messages.seek(0)
        last_line = self._messages.read().decode(errors="replace").strip().rpartition("\n")[2]
        if "DLL load failed" in last_line:
            return "on Windows it needs Npcap, which comes with Wireshark"
        if last_line or self._child.returncode:
            return last_line or f"its meter crashed, with status {self._child.returncode}"
        return "it did not read the whole capture"

    def _write(self, data: bytes | memoryview) -> None:
        while data:
            data = data[self._capture.write(data) :]

    def _feed(self) -> None:
        """Through a pipe, since no two systems agree on how to hand over a file without a name."""
        with suppress(OSError), self._child.stdin:  # `flows` tells why the child has gone
            self._capture.seek(0)
            shutil.copyfileobj(self._capture, self._child.stdin, _PIPE_BYTES)
            self._fed = True

    def _give_up(self) -> None:
        self._too_slow = True
        self._child.kill()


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
