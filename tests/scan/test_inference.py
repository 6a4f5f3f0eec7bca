"""Inference against the trained modules."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

from flowguard.features.preprocessing import Preprocessing
from flowguard.features.table import Features
from flowguard.features.windows import input_order_windows
from flowguard.inference.blocked import BlockedNetwork
from flowguard.inference.devices import has_bfloat16
from flowguard.inference.scorer import CPU, Scorer, fast_network
from flowguard.model.calibration import Calibration
from flowguard.model.folder import Model
from flowguard.model.network import FusionNet, NetworkConfig

WIDTH, CLASSES = 24, ("benign", "scan", "dos")


def trained_network(seed=0, **shape):
    """Every norm and bias is moved off its initial value, as in a trained network."""
    torch.manual_seed(seed)
    network = FusionNet(NetworkConfig(WIDTH, len(CLASSES), **shape))
    with torch.no_grad():
        for name, values in network.named_parameters():
            values += torch.randn_like(values) * (0.2 if values.dim() == 1 else 0.1 * ("attention" in name))
        for _ in range(20):
            network.encoder(torch.randn(64, WIDTH))
    return network.eval()


def random_inputs(seed, flows, count, length=8):
    random = np.random.default_rng(seed)
    windows = random.integers(flows, size=(count, length), dtype=np.int32)
    windows[np.arange(length) < random.integers(length, size=(count, 1))] = -1
    return random.normal(size=(flows, WIDTH)).astype(np.float32), windows


def plain(network, rows, windows):
    with torch.no_grad():
        return network(torch.from_numpy(rows), torch.from_numpy(windows)).numpy()


def model_and_features(rows, **shape):
    features = Features(tuple(f"f{at}" for at in range(WIDTH)), rows)
    network, fitted = trained_network(**shape), Preprocessing.fit(features)
    return Model("test", network, fitted, CLASSES, "fields", "input", Calibration()), features


@pytest.mark.skipif(not has_bfloat16(), reason="this processor has no bfloat16")
def test_bfloat16_stays_close_to_float32():
    network, (rows, windows) = trained_network(), random_inputs(2, 300, 700)
    expected = plain(network, rows, windows)
    assert np.abs(fast_network(network)(rows, windows) - expected).mean() < 0.02 * expected.std()


@pytest.mark.parametrize(
    "shape", [{}, {"readout": "average"}, {"window": 1}, {"window": 5}, {"branches": "cnn"}, {"layers": 1}]
)
def test_every_architecture_runs_as_trained(shape):
    network = trained_network(**shape)
    rows, windows = random_inputs(3, 300, 600, network.config.window)
    fast = fast_network(network, precision="float32")
    np.testing.assert_allclose(fast(rows, windows), plain(network, rows, windows), atol=1e-4)


def test_the_environment_can_switch_bfloat16_off():
    code = "from flowguard.inference.devices import has_bfloat16; assert not has_bfloat16()"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


def test_the_half_precision_of_a_gpu_stays_close_to_float32():
    network, (rows, windows) = trained_network(), random_inputs(4, 50, 50)
    half = BlockedNetwork(network, CPU, torch.float16)
    half.block = 64
    np.testing.assert_allclose(half(rows, windows), plain(network, rows, windows), atol=0.02)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_blocks_shrink_when_the_device_runs_out_of_memory(error, monkeypatch):
    network, (rows, windows) = trained_network(), random_inputs(5, 200, 400)
    blocked = BlockedNetwork(network, CPU, torch.float32)
    classify = blocked.network.classify

    def scarce(sequence):
        if len(sequence) > 64:
            raise error
        return classify(sequence)

    monkeypatch.setattr(blocked.network, "classify", scarce)
    np.testing.assert_allclose(blocked(rows, windows), plain(network, rows, windows), atol=1e-4)


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("shape", [{}, {"readout": "average"}])
def test_a_window_gets_the_same_bits_whatever_it_is_batched_with(shape, precision):
    rows, windows = random_inputs(6, 1500, 900)
    model, features = model_and_features(rows, **shape)
    scorer = Scorer(model, precision=precision)
    whole = scorer.logits(features, windows)
    scorer.network.batch = 300
    for count in (1, 257, 900):
        chosen = np.random.default_rng(count).permutation(len(windows))[:count]
        np.testing.assert_array_equal(scorer.logits(features, windows[chosen], jobs=2), whole[chosen])


def test_scoring_can_be_stopped_between_batches():
    rows, windows = random_inputs(8, 300, 600)
    model, features = model_and_features(rows)
    scorer, stop = Scorer(model), threading.Event()
    scorer.network.batch = 256
    logits = scorer.logits(features, windows, progress=lambda _: stop.set(), stop=stop)
    assert 256 <= np.isfinite(logits).all(axis=1).sum() < 300


def test_identical_windows_are_scored_once():
    rows, _ = random_inputs(7, 3, 1)
    model, features = model_and_features(rows[np.arange(5000) % 3])
    windows = input_order_windows(5000, 8)
    scorer = Scorer(model, precision="float32")
    network, scored = scorer.network, []

    def counting(rows, windows):
        scored.append(len(windows))
        return network(rows, windows)

    counting.batch = network.batch
    scorer.network = counting
    logits = scorer.logits(features, windows)
    assert scored == [7 + 3]  # the padded windows at the start, and three rotations
    expected = plain(model.network, model.preprocessing.transform(features), windows[-40:])
    np.testing.assert_allclose(logits[-40:], expected, atol=2e-4)
