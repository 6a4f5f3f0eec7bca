"""The program that runs nfstream, in a process group of its own.

nfstream pins its caller to a processor, swallows Ctrl-C, prints on stdout and waits for ever on a meter
that has crashed, so it is kept out of the scan's process. This program starts on a capture when a byte
arrives on stdin, writes batches of flows to stdout as lines of JSON, and ends the group when stdin closes.
"""

import contextlib
import itertools
import json
import operator
import os
import signal
import sys
import threading
import types

_BATCH_FLOWS = 1 << 14


def main(capture: str, idle: str, active: str, *attributes: str) -> None:
    results = os.dup(1)
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=lambda: os.close(results))  # or the reader waits for the meter too
    # Only `to_pandas` uses pandas, whose import takes longer than naming most captures.
    sys.modules["pandas"] = types.ModuleType("pandas")
    from nfstream import NFStreamer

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
    with os.fdopen(results, "w") as stream:
        while batch := list(itertools.islice(rows, _BATCH_FLOWS)):
            print(json.dumps(dict(zip(attributes, zip(*batch, strict=True), strict=True))), file=stream)
    os._exit(0)  # at exit, multiprocessing would signal a meter whose status it had missed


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
