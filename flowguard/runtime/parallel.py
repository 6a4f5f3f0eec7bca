"""Run a reader on its own thread, a little ahead of whatever takes its results."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import pyarrow as pa

MAX_THREADS = 4  # each holds a batch in memory

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Checkpoint = Callable[[], None]


class _Stopped(BaseException):
    """Not an Exception, which a reader would take for a fault in its input."""


@contextmanager
def ahead(produce: Callable[[Checkpoint], Iterable[Item]], depth: int) -> Iterator[Iterator[Item]]:
    """The items of `produce`, which starts at once. Its errors are raised where its items are taken.

    `produce` should call its argument often: that is where it is stopped, if the block ends early.
    """
    items: queue.Queue[Any] = queue.Queue(depth)
    stopping = threading.Event()

    def checkpoint() -> None:
        if stopping.is_set():
            raise _Stopped

    def work() -> None:
        try:
            for item in produce(checkpoint):
                checkpoint()
                items.put(item)
            items.put(_Stopped())
        except BaseException as error:
            items.put(error.with_traceback(None) if isinstance(error, _Stopped) else error)

    def take() -> Iterator[Item]:
        while not isinstance(item := items.get(), BaseException):
            yield item
        if not isinstance(item, _Stopped):
            raise item

    thread = threading.Thread(target=work, name="flowguard-reader", daemon=True)
    thread.start()
    try:
        yield take()
    finally:
        stopping.set()
        while thread.is_alive():
            with suppress(queue.Empty):
                items.get_nowait()
            thread.join(0.01)


def in_threads(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """`map`, in order, that runs only a few items ahead of its consumer."""
    threads = min(pa.cpu_count(), MAX_THREADS)
    if threads == 1:
        yield from map(work, items)
        return
    running: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
