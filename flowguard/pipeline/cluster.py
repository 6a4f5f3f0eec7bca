"""Scoring on a Dask cluster. Each task carries its slice and its model, so any worker can redo any task."""

import time
import warnings
from collections.abc import Callable, Generator, Iterable
from typing import Any

from flowguard.addresses import Network
from flowguard.errors import ClusterError, UsageError
from flowguard.inference.devices import DeviceUse
from flowguard.model.folder import Model
from flowguard.pipeline.scoring import (
    RoutedSlice,
    SliceVerdicts,
    StartedSlice,
    new_scorer,
    settings_for,
    slice_features,
    slice_verdicts,
)
from flowguard.pipeline.settings import Settings
from flowguard.pipeline.slices import Slice
from flowguard.runtime.parallel import look_ahead
from flowguard.runtime.spill import table_from_bytes, table_to_bytes
from flowguard.version import __version__

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 60  # long enough for a killed worker to be restarted


def score_on_cluster(
    slices: Iterable[RoutedSlice], settings: Settings, progress: Callable[[float], None], use: DeviceUse
) -> Generator[StartedSlice, None, None]:
    """Keep every worker thread busy, and one slice waiting."""

    def start(routed_slice: RoutedSlice) -> StartedSlice:
        routed, piece = routed_slice
        task = (routed.model, bytes(table_to_bytes(piece.flows)), piece.first, piece.count, routed.home)
        with warnings.catch_warnings():
            # Dask advises scattering large arguments, but scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            future = client.submit(_score_on_worker, *task, settings_for(routed, settings), pure=False)

        def wait() -> SliceVerdicts:
            verdicts, workers_use = _result(client, future)
            use.add(workers_use)
            progress(piece.count)
            return verdicts

        return routed, piece.without_margins, wait

    with _connect(settings.cluster) as client:
        _check_workers(client)
        yield from look_ahead(start, slices, lambda: sum(client.nthreads().values()))


def _score_on_worker(
    model: Model, flows: bytes, first: int, count: int, home: tuple[Network, ...], settings: Settings
) -> tuple[SliceVerdicts, DeviceUse]:
    seen = slice_features(model, Slice(table_from_bytes(flows), first, count), home)
    scorer = new_scorer(model, settings)
    return slice_verdicts(scorer, seen, settings), scorer.use


def _connect(address: str | None) -> Any:
    """A client of the scheduler at this address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("--cluster needs Dask: install flowguard with its [cluster] extra") from error
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--cluster takes an address such as tcp://host:8786: {error}") from error
    except OSError as error:
        raise ClusterError(f"no Dask scheduler answers at {address}") from error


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


def _result(client: Any, future: Any) -> tuple[SliceVerdicts, DeviceUse]:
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
