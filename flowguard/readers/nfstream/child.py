"""The program that runs nfstream: a capture comes on stdin, and batches of flows leave as lines of JSON.

nfstream pins its caller to a processor, prints on stdout and may crash, so it is kept out of the scan's
process. Its meter is called directly, since NFStreamer would start yet another process, and wait for ever
if that one crashed. This program ends with its input, and so cannot outlive a scan that is killed.
"""

import contextlib
import json
import operator
import os
import sys
import threading
import types
from collections.abc import Sequence
from typing import Any, TextIO

_BATCH_FLOWS = 1 << 14
_STDIN = "-"  # as libpcap names it


class _Channel:
    """Takes what the meter would put in its queue: flows, other events, and None at the end."""

    def __init__(self, attributes: Sequence[str], stream: TextIO) -> None:
        self._attributes, self._stream = attributes, stream
        self._row_of = operator.attrgetter(*attributes)
        self._rows: list[tuple[Any, ...]] = []

    def put(self, item: Any) -> None:
        if hasattr(item, "message"):
            raise SystemExit(item.message)
        if hasattr(item, "src_ip"):
            self._rows.append(self._row_of(item))
        if len(self._rows) >= _BATCH_FLOWS or (item is None and self._rows):
            columns = dict(zip(self._attributes, zip(*self._rows, strict=True), strict=True))
            print(json.dumps(columns), file=self._stream, flush=True)
            self._rows.clear()


def main(idle: str, active: str, *attributes: str) -> None:
    results = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    # Only `to_pandas` uses pandas, whose import takes longer than naming most captures.
    sys.modules["pandas"] = types.ModuleType("pandas")
    if sys.platform == "win32":
        with contextlib.suppress(OSError):
            os.add_dll_directory(os.path.expandvars(r"%SystemRoot%\System32\Npcap"))
    from nfstream.meter import meter_workflow
    from nfstream.utils import NFMode

    lock = threading.Lock()
    lock.acquire()  # the meter releases it
    meter_workflow(
        source=_STDIN,
        mode=NFMode.SINGLE_FILE,
        channel=_Channel(attributes, results),
        idle_timeout=int(idle) * 1000,
        active_timeout=int(active) * 1000,
        statistics="src2dst_min_ps" in attributes,
        accounting_mode=1,
        decode_tunnels=False,
        # The rest is what NFStreamer gives a lone meter.
        n_dissections=20,
        n_roots=1,
        root_idx=0,
        lock=lock,
        tracker=[types.SimpleNamespace(value=0) for _ in range(3)],
        udps=(),
        splt=0,
        bpf_filter=None,
        snaplen=1536,
        promisc=False,
        group_id=0,
        socket_buffer_size=0,
        system_visibility_mode=0,
    )
    os._exit(0)  # there is nothing to tidy, and the scan is waiting


if __name__ == "__main__":
    main(*sys.argv[1:])
