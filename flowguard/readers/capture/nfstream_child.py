"""The program that runs nfstream, in a process group of its own.

nfstream pins its caller to a processor, swallows Ctrl-C, prints on stdout and waits for ever on a meter
that has crashed, so it is kept out of the scan's process. This program starts on a capture when a byte
arrives on stdin, writes the flows to stdout as an Arrow stream, and ends the group when stdin closes.
"""

import contextlib
import itertools
import operator
import os
import signal
import sys
import threading

import pyarrow as pa
from nfstream import NFStreamer

_BATCH_FLOWS = 1 << 15


def main(capture: str, idle: str, active: str, *attributes: str) -> None:
    results = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    os.register_at_fork(
        after_in_child=lambda: os.close(results)
    )  # or the reader would wait for the meter too
    if not os.read(0, 1):
        return
    threading.Thread(target=_end_with_parent, daemon=True).start()
    signal.signal(signal.SIGCHLD, _end_if_meter_crashed)
    streamer = NFStreamer(
        source=[capture],  # a lone string that names no file is taken for a live interface
        decode_tunnels=False,
        accounting_mode=1,
        idle_timeout=int(idle),
        active_timeout=int(active),
        statistical_analysis="src2dst_min_ps" in attributes,
        n_meters=1,
    )
    rows = map(operator.attrgetter(*attributes), streamer)
    with os.fdopen(results, "wb") as stream:
        # Each batch is a stream of its own, so nothing need be declared ahead of the first.
        while batch := list(itertools.islice(rows, _BATCH_FLOWS)):
            table = pa.table(dict(zip(attributes, zip(*batch, strict=True), strict=True)))
            with pa.ipc.new_stream(stream, table.schema) as writer:
                writer.write_table(table)
    os._exit(0)  # unloading pandas takes longer than naming a small capture


def _end_with_parent() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _end_if_meter_crashed(*_: object) -> None:
    """Whoever waits for a child first takes its status, and multiprocessing bears the loss quietly."""
    with contextlib.suppress(ChildProcessError):
        if os.waitpid(-1, os.WNOHANG)[1]:
            os.write(2, b"its meter crashed\n")
            os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
