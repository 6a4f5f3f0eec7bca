"""Work that runs on other threads, a little ahead of whatever takes its results, which stay in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache
from itertools import chain, repeat, takewhile
from threading import Event, current_thread
from typing import Any, TypeVar

import pyarrow as pa

MAX_THREADS = 4  # by default, as each holds a batch in memory
_WAITING = 2  # items, since batches often come in pairs
SHARED_THREAD_NAME = "flowguard-shared"

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Checkpoint = Callable[[], None]


def look_ahead(
    start: Callable[[Item], Outcome],
    items: Iterable[Item],
    depth: Callable[[], int],
    needs_room: Callable[[Item], bool] = lambda _: False,
) -> Iterator[Outcome]:
    """`map`, where each outcome, such as a future, is held back until `depth()` later items have started.

    An item that `needs_room` starts only when every earlier outcome has been taken.
    """
    started: deque[Outcome] = deque()
    for item in items:
        while started and needs_room(item):
            yield started.popleft()
        started.append(start(item))
        del item  # or it would stay in memory while the next is made
        while len(started) > depth():
            yield started.popleft()
    while started:
        yield started.popleft()


def in_threads(
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int = 0, depth: int = 0
) -> Iterator[Outcome]:
    """`map` on several threads, at most `depth` items ahead of its consumer: by default, one per thread."""
    threads = threads or min(pa.cpu_count(), MAX_THREADS)
    if threads == 1 or _is_shared_thread():  # which would otherwise wait for itself
        yield from map(work, items)
        return
    with thread_pool(threads) if threads < pa.cpu_count() else _SharedThreads(threads) as pool:
        futures = look_ahead(lambda item: pool.submit(work, item), items, lambda: depth or threads)
        yield from map(Future.result, futures)


class _SharedThreads(AbstractContextManager):
    """For stages that each want every core. Threads of their own would only take turns, and fill more heaps.

    As with `thread_pool`, the block's end drops its work that has not begun, and waits for the rest.
    """

    def __init__(self, threads: int) -> None:
        self._pool = _lasting_pool(threads, os.getpid())  # a forked process lacks its parent's threads
        self._unfinished: set[Future[Any]] = set()

    def submit(self, work: Callable[[Item], Outcome], item: Item) -> Future[Outcome]:
        self._unfinished.add(future := self._pool.submit(work, item))
        future.add_done_callback(self._unfinished.discard)
        return future

    def __exit__(self, *_: object) -> None:
        running = [future for future in self._unfinished.copy() if not future.cancel()]
        if not _is_shared_thread():  # the garbage collector can end a block on any thread
            wait(running)


@cache
def _lasting_pool(threads: int, process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, SHARED_THREAD_NAME)


def _is_shared_thread() -> bool:
    return current_thread().name.startswith(SHARED_THREAD_NAME)


def consume_in_background(consume: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Hand each item in turn to `consume`, on another thread, while the next is made on this one."""
    with thread_pool(1) as pool:
        for future in look_ahead(lambda item: pool.submit(consume, item), items, lambda: _WAITING):
            future.result()


class _Stopped(BaseException):
    """Not an Exception, which a reader would take for a fault in its input."""


@contextmanager
def in_background(
    produce: Callable[[Checkpoint], Generator[Item, None, None]], depth: int
) -> Iterator[Iterator[Item]]:
    """The items of a generator, which starts at once on its own thread. None of them may be None.

    `produce` should call its argument often: that is where it is stopped, if the block ends early.
    """
    stop = Event()

    def checkpoint() -> None:
        if stop.is_set():
            raise _Stopped

    with closing(produce(checkpoint)) as items, thread_pool(1, stop) as pool:
        futures: Iterator[Future[Any]]
        futures = look_ahead(lambda _: pool.submit(next, items, None), repeat(None), lambda: depth)
        futures = chain(iter([next(futures)]), futures)  # asking for the first future starts the work
        yield takewhile(lambda item: item is not None, map(Future.result, futures))


@contextmanager
def thread_pool(threads: int, stop: Event | None = None) -> Iterator[ThreadPoolExecutor]:
    """At the block's end, sets `stop`, drops the work not yet begun, and waits for the rest.

    A thread that is still inside PyTorch would abort the process as it exits.
    """
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)


def usable_cores() -> int:
    from joblib import cpu_count  # slow to import, but unlike os.cpu_count it heeds a container's quota

    return int(cpu_count())


@contextmanager
def single_threaded_torch() -> Iterator[None]:
    """Running batches side by side is faster than splitting each small product among the cores."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
