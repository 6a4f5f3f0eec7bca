"""However a scan is cut up, it gives the result of one piece."""

import errno
import tempfile
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
import torch

from flowguard.features.fields import features_from
from flowguard.features.preprocessing import Preprocessing
from flowguard.inference.blocked import BlockedNetwork
from flowguard.model.calibration import Calibration
from flowguard.model.folder import Model, save_model
from flowguard.model.network import FusionNet, NetworkConfig
from flowguard.pipeline import scoring, store
from flowguard.runtime.parallel import SHARED_THREAD_NAME


@pytest.fixture
def slice_sizes(monkeypatch):
    sizes, real = [], scoring.model_inputs

    def recording(model, piece, home):
        sizes.append(piece.count)
        return real(model, piece, home)

    monkeypatch.setattr(scoring, "model_inputs", recording)
    return sizes


@pytest.mark.parametrize(("seed", "rows"), [(1, 1), (2, 500), (3, 800)])
def test_spilled_slices_give_the_same_document(cli, traffic, jumpy, little_memory, slice_sizes, seed, rows):
    arguments = ("scan", traffic(seed), "--model", jumpy, "--all", "--format", "json")
    whole = cli(*arguments, "--jobs", 1)
    assert slice_sizes == [1500]
    assert len({flow["verdict"] for flow in whole.json()["flows"]}) > 1
    little_memory(rows)
    assert cli(*arguments, "--jobs", 3).json() == whole.json()
    assert len(slice_sizes) > 2 and sum(slice_sizes) == 2 * 1500


def test_windows_in_input_order_run_across_slices(cli, tmp_path, little_memory, slice_sizes):
    sizes = np.random.default_rng(0).integers(40, 9000, 700)
    table = tmp_path / "untimed.csv"
    table.write_text(
        "PROTOCOL,L4_SRC_PORT,L4_DST_PORT,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS,TCP_FLAGS\n"
        + "".join(f"6,40000,80,{size},7,900,5,27\n" for size in sizes)
    )
    torch.manual_seed(0)
    fitted = Preprocessing.fit(features_from({"in_bytes": pa.array(sizes)}, (), len(sizes)))
    network = FusionNet(NetworkConfig(fitted.width, 2, readout="average"))
    network.encoder.blocks[0].linear.weight.data *= 20
    save_model(
        Model("paper", network, fitted, ("benign", "dos"), "fields", "input", Calibration()), tmp_path / "m"
    )

    arguments = ("scan", table, "--model", tmp_path / "m", "--all")
    whole = cli(*arguments).records()
    assert [flow["row"] for flow in whole] == list(range(1, 701))
    assert len({flow["score"] for flow in whole}) > 20
    little_memory(200)
    assert [flow["score"] for flow in cli(*arguments).records()] == [flow["score"] for flow in whole]
    assert len(slice_sizes) > 3


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("disorder", [5, 600])
@pytest.mark.parametrize("is_large", [False, True])
def test_the_store_sorts_stably_and_keeps_every_value(seed, disorder, is_large, little_memory, monkeypatch):
    little_memory()
    monkeypatch.setattr(store, "is_memory_short", lambda: is_large)
    if not is_large:  # so nothing may go to disk
        monkeypatch.delattr(store.SpillFile, "write")
    random = np.random.default_rng(seed)
    keys = np.arange(-3000, 3000) // 10 + random.integers(-disorder, disorder, 6000)
    names = [None if at < 2500 or at % 3 else f"n{at}" for at in range(len(keys))]
    flows = pa.table(
        {"key": keys, "at": np.arange(len(keys)), "name": names, "no": pa.nulls(6000, pa.binary(16))}
    )
    kept = store.FlowStore(store.SortKey(lambda table: table["key"].to_numpy(), 50))
    for part in np.split(np.arange(len(keys)), np.unique(random.integers(1, len(keys), 9))):
        kept.add(flows.take(part))
    blocks = list(kept.drain(int(random.integers(1, 3000))))
    assert pa.concat_tables(blocks).equals(flows.take(np.argsort(keys, kind="stable")))
    spans = [set(block["key"].to_numpy() // 50) for block in blocks]
    assert sum(map(len, spans)) == len(set().union(*spans))


def test_an_interrupt_waits_for_the_scoring_threads(cli, traffic, jumpy, little_memory, monkeypatch):
    path, before, real = traffic(), set(threading.enumerate()), scoring.model_inputs
    at_work, has_begun, network = [], threading.Event(), BlockedNetwork.__call__
    little_memory(1)

    def interrupted_after_one(model, piece, home):
        if piece.first:
            assert has_begun.wait(30)
            raise KeyboardInterrupt
        return real(model, piece, home)

    def slowly(*arguments):
        at_work.append(True)
        has_begun.set()
        time.sleep(0.2)
        logits = network(*arguments)
        at_work.pop()
        return logits

    monkeypatch.setattr(scoring, "model_inputs", interrupted_after_one)
    monkeypatch.setattr(BlockedNetwork, "__call__", slowly)
    outcome = cli("scan", path, "--model", jumpy)
    assert (outcome.status, outcome.stdout, at_work) == (130, "", [])
    assert all(thread.name.startswith(SHARED_THREAD_NAME) for thread in set(threading.enumerate()) - before)


def test_a_full_disk_is_one_clear_line(cli, traffic, jumpy, little_memory, monkeypatch, tmp_path):
    path = traffic()
    little_memory()

    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    outcome = cli("scan", path, "--model", jumpy, "-o", tmp_path / "out.jsonl")
    assert (outcome.status, outcome.stderr.count("\n")) == (3, 1)
    assert "No space left" in outcome.stderr and "TMPDIR" in outcome.stderr
    assert not list(tmp_path.iterdir())
