"""Scoring on a Dask cluster. Each task carries its slice and its model, so any worker can redo any task."""

import time
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from flowguard.errors import ClusterError, UsageError
from flowguard.inference.devices import choose_device
from flowguard.inference.scorer import Scorer
from flowguard.model.folder import Model
from flowguard.pipeline.scoring import Advance, Judged, Judgement, Work, examine, judge_slice
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.slices import Slice
from flowguard.version import __version__

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60  # long enough for a killed worker to be restarted


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at this address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("--cluster needs Dask: install flowguard with its [cluster] extra") from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--cluster takes an address such as tcp://host:8786: {error}") from error
    except OSError as error:
        raise ClusterError(f"no Dask scheduler answers at {address}") from error
    with client:
        _check_workers(client)
        yield client


def judge_on_cluster(work: Work, settings: Settings, client: Any, advance: Advance) -> Iterator[Judged]:
    """Keep every worker thread busy, and one slice waiting. Results come back in order."""
    pending: deque[tuple[Any, pa.Table, Any]] = deque()

    def oldest() -> Judged:
        group, flows, future = pending.popleft()
        judgement = _result(client, future)
        advance(len(flows))
        return group, flows, judgement

    for group, piece in work:
        with warnings.catch_warnings():
            # Dask advises scattering large arguments, but scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            task = (group.model, _packed(piece.flows), piece.first, piece.count, settings)
            pending.append((group, piece.judged, client.submit(_judge, *task, pure=False)))
        while len(pending) > sum(client.nthreads().values()):
            yield oldest()
    while pending:
        yield oldest()


def _judge(model: Model, flows: bytes, first: int, count: int, settings: Settings) -> Judgement:
    """Runs on a worker, on one of its threads."""
    piece = Slice(pa.ipc.open_stream(flows).read_all(), first, count)
    return judge_slice(
        Scorer(model, choose_device(settings.device)), examine(model, piece, settings), settings
    )


def _packed(flows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, flows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(flows)
    return bytes(sink.getvalue())


def _check_workers(client: Any) -> None:
    def installed() -> str | None:  # nested, so that it travels by value to a worker that lacks the package
        try:
            from flowguard.version import __version__
        except ImportError:
            return None
        return __version__

    for worker, version in client.run(installed).items():
        if version != __version__:
            has = f"has flowguard {version}" if version else "lacks flowguard"
            raise ClusterError(f"the worker at {worker} {has}; install {__version__} on every worker")


def _result(client: Any, future: Any) -> Judgement:
    from distributed import CancelledError, KilledWorker

    staffed = time.monotonic()
    try:
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if client.nthreads():
                    staffed = time.monotonic()
                elif time.monotonic() - staffed > WORKERLESS_SECONDS:
                    raise ClusterError("the cluster has no workers: start one with `dask worker`") from None
    except KilledWorker as error:
        raise ClusterError("a slice killed every worker that ran it; they may need more memory") from error
    except (CancelledError, OSError) as error:
        raise ClusterError("the connection to the Dask scheduler was lost") from error
