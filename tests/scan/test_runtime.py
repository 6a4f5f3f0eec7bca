"""The look-ahead, the spill file and the release of memory, which every stage of a scan relies on."""

import itertools
import threading
import time
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from flowguard.runtime import memory
from flowguard.runtime.parallel import consume_in_background, in_background, in_threads, look_ahead
from flowguard.runtime.spill import SpillFile


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_work_starts_so_far_ahead_and_no_further(depth):
    taken, running = [], []

    def start(item):
        running.append(item - len(taken))
        return item

    for item in look_ahead(start, range(20), lambda: depth, needs_room=lambda item: item == 10):
        taken.append(item)
    assert taken == list(range(20))
    assert (max(running), running[10]) == (depth, 0)


def test_threads_work_side_by_side_and_keep_the_order():
    together = threading.Barrier(3, timeout=30)

    def work(item):
        together.wait()
        return item

    assert list(in_threads(work, range(12), threads=3)) == list(range(12))


def test_a_background_generator_starts_unasked_and_ends_with_the_block():
    began, ended, before = threading.Event(), threading.Event(), set(threading.enumerate())

    def endless(checkpoint):
        try:
            began.set()
            while True:
                checkpoint()
            yield
        finally:
            ended.set()

    with in_background(endless, 2):
        assert began.wait(30)
    assert ended.is_set() and set(threading.enumerate()) <= before


def test_a_background_consumer_keeps_the_order_and_its_error_comes_back():
    taken = []
    consume_in_background(taken.append, range(20))
    assert taken == list(range(20))
    with pytest.raises(ZeroDivisionError):
        consume_in_background(lambda number: 1 / number, [2, 1, 0])


def test_a_background_error_follows_the_items_before_it():
    def failing(_):
        yield from range(5)
        raise ValueError("cut")

    with in_background(failing, 2) as items:
        assert list(itertools.islice(items, 5)) == list(range(5))
        with pytest.raises(ValueError, match="cut"):
            next(items)


@pytest.mark.parametrize("compression", ["lz4", None])
def test_tables_spilled_from_several_threads_come_back_whole(compression):
    random = np.random.default_rng(0)
    names = pa.array([None if at % 3 else f"n{at % 7}" for at in range(2000)])
    whole = pa.table({"at": np.arange(2000), "name": names, "kind": names.dictionary_encode()})
    tables = [whole.slice(at, rows) for at, rows in random.integers(1, 1000, (40, 2))]
    file = SpillFile(compression)
    places = list(in_threads(file.write, tables, threads=4))
    assert list(in_threads(file.read, reversed(places), threads=4)) == tables[::-1]


def test_memory_is_released_only_where_it_would_raise_the_peak(monkeypatch):
    held = {}
    monkeypatch.setattr(memory, "_most_needed", 0)
    monkeypatch.setattr(memory, "_resident_bytes", lambda: sum(held.values()))
    pool = SimpleNamespace(release_unused=lambda: held.pop("freed"))
    monkeypatch.setattr(pa, "system_memory_pool", lambda: pool)

    def releases(used, freed, coming=0):
        held.update(used=used * memory.LARGE_BYTES, freed=freed * memory.LARGE_BYTES)
        memory.release_memory(coming * memory.LARGE_BYTES)
        return "freed" not in held

    assert not releases(0.4, 0.5)
    assert releases(0.4, 0.7)
    assert releases(2, 0.1)
    assert not releases(1, 1)  # no more than was once needed
    assert releases(1, 1, coming=1)
    assert releases(1, 1.5)


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 2)


def test_stages_that_want_every_core_share_threads_and_may_be_nested(two_cores):
    def stage(_):
        return {threading.current_thread(), *in_threads(lambda _: threading.current_thread(), range(3))}

    used = set().union(*in_threads(lambda found: found | stage(0), in_threads(stage, range(50))))
    assert len(used) <= 2 and threading.current_thread() not in used


def test_a_stage_that_ends_early_drops_its_waiting_work_and_waits_for_the_rest(two_cores):
    begun, ended = [], []

    def work(number):
        begun.append(number)
        time.sleep(0.05 * bool(number))
        ended.append(number)

    stage = in_threads(work, range(100), depth=100)
    next(stage)
    stage.close()
    assert sorted(ended) == sorted(begun) and len(begun) < 100
    assert list(in_threads(abs, [-1, -2, -3])) == [1, 2, 3]


def test_memory_is_short_in_a_large_process_and_wherever_its_size_is_not_told(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_STATM", tmp_path / "statm")
    assert memory.is_memory_short()
    for pages, is_short in ((1000, False), (memory.LARGE_BYTES // 4096, True)):
        (tmp_path / "statm").write_text(f"0 {pages} 0")
        assert memory.is_memory_short() == is_short
