"""The GPU path. Most of it runs on the CPU or PyTorch's `meta` device; the last tests need CUDA."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from flowguard.inference import blocked, devices, scorer
from flowguard.inference.blocked import BlockedNetwork
from flowguard.inference.scorer import CPU, fast_network
from flowguard.model.transformer import Attention
from tests.scan.test_inference import CLASSES, plain, random_inputs, trained_network

CUDA = torch.device("cuda")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def fail(_):
    raise RuntimeError("CUDA error: operation failed during capture\nCompile with TORCH_USE_CUDA_DSA")


FAULTS = {"fails": fail, "is wrong": lambda logits: logits[:, ::-1] + 1, "overflows": lambda x: x * np.inf}


@pytest.fixture
def pretended_cuda(monkeypatch):
    """CUDA seems to be there, and runs on the CPU. Put faults in the result, under `graphs` or `plain`."""
    faults = {}

    def build(network, device, dtype, graphs=False):
        on_cpu, way = BlockedNetwork(network, CPU, dtype), "graphs" if graphs else "plain"
        if device == CPU:
            return on_cpu
        return lambda rows, windows: faults.get(way, np.asarray)(on_cpu(rows, windows))

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(scorer, "BlockedNetwork", build)
    return faults


@pytest.fixture
def scan(cli, examples):
    def run(*options):
        outcome = cli("scan", examples / "office-netflow.csv", "--format", "json", *options)
        return outcome.json(), outcome.stderr

    return run


def summaries(document):
    return [(incident["verdict"], incident["flows"]) for incident in document["incidents"]]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("broken", "device", "notice"),
    [(["graphs"], "cuda", "so plain CUDA took over"), (["graphs", "plain"], "cpu", "so the CPU took over")],
)
def test_a_scan_outlives_its_gpu_and_says_so(scan, pretended_cuda, fault, broken, device, notice):
    pretended_cuda.update(dict.fromkeys(broken, FAULTS[fault]))
    document, stderr = scan("--device", "cuda")
    assert summaries(document) == summaries(scan("--device", "cpu")[0]) != []
    assert document["settings"]["device"] == device
    assert notice in stderr and stderr.count("took over") == len(broken)


def test_auto_asks_for_cuda_only_if_the_scan_is_large(scan, pretended_cuda, monkeypatch):
    with monkeypatch.context() as small:
        small.setattr(torch.cuda, "is_available", lambda: pytest.fail("this starts the driver"))
        assert scan()[0]["settings"]["device"] == "cpu"
    monkeypatch.setattr(devices, "FLOWS_WORTH_CUDA", 10)
    document, stderr = scan()
    assert document["settings"]["device"] == "cuda" and "took over" not in stderr


@pytest.mark.parametrize("fault", ["fails", "overflows"])
def test_a_later_fault_costs_no_window_on_any_thread(pretended_cuda, fault):
    network, (rows, windows) = trained_network(), random_inputs(1, 50, 50)
    guarded = fast_network(network, CUDA, "float32")
    guarded(rows, windows)
    pretended_cuda.update(graphs=FAULTS[fault], plain=FAULTS[fault])
    with ThreadPoolExecutor(4) as pool:
        for logits in pool.map(guarded, [rows] * 8, [windows] * 8):
            np.testing.assert_allclose(logits, plain(network, rows, windows), atol=2e-4)
    assert (guarded.use.name, len(guarded.use.notices)) == ("cpu+cuda", 2)


@pytest.mark.parametrize("shape", [{}, {"readout": "average"}, {"window": 1}, {"window": 5}])
def test_every_tensor_follows_the_network_to_its_device(shape):
    """`meta` refuses to mix with the CPU's tensors, and has no values to give back."""
    network, meta = trained_network(**shape), torch.device("meta")
    rows, windows = random_inputs(2, 50, 70, network.config.window)
    inputs = torch.from_numpy(rows).to(meta, torch.float16), torch.from_numpy(windows).to(meta)
    logits = BlockedNetwork(network, meta, torch.float16)._run(*inputs)
    assert (logits.shape, logits.dtype, logits.device) == ((70, len(CLASSES)), torch.float32, meta)
    guarded = fast_network(network, meta, "float32")
    np.testing.assert_allclose(guarded(rows, windows), plain(network, rows, windows), atol=2e-4)
    assert guarded.use.name == "cpu"


def test_a_process_records_one_graph_at_a_time(monkeypatch):
    recording, overlaps = threading.Lock(), []

    def graphed(step, _):
        overlaps.append(recording.locked())
        with recording:
            threading.Event().wait(0.05)
        return step

    def run(network):
        with pytest.raises(NotImplementedError):  # at the very end, as `meta` has no values
            network(*random_inputs(3, 9, 9))

    monkeypatch.setattr(blocked, "graphed", graphed)
    networks = [BlockedNetwork(trained_network(), torch.device("meta"), torch.float16, True) for _ in "abc"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, networks))
    assert overlaps == [False] * 6


def test_attention_survives_products_past_the_range_of_float16():
    attention = Attention(128, 2).half().requires_grad_(False)
    for layer in (attention.query, attention.key):
        layer.weight.copy_(torch.eye(128))
    sequence = torch.full((1, 8, 128), 50.0).half()  # 64 * 50 * 50 is 160,000, and the range ends at 65,504
    assert attention(sequence, sequence).isfinite().all()
    assert attention(sequence[:, -1:], sequence).isfinite().all()


@needs_cuda
@pytest.mark.parametrize(("precision", "tolerance"), [("auto", 0.02), ("float32", 2e-4)])
def test_cuda_agrees_with_the_cpu_whatever_the_batch(precision, tolerance):
    network, (rows, windows) = trained_network(), random_inputs(4, 20_000, 40_000)
    guarded = fast_network(network, CUDA, precision)
    logits = guarded(rows, windows)
    assert (guarded.use.name, guarded.use.notices) == ("cuda", [])
    np.testing.assert_allclose(logits, plain(network, rows, windows), atol=tolerance)
    np.testing.assert_array_equal(guarded(rows, windows[77::13]), logits[77::13])


@needs_cuda
def test_several_networks_share_cuda_as_on_a_clusters_worker():
    network, (rows, windows) = trained_network(), random_inputs(5, 300, 700)

    def run(_):
        guarded = fast_network(network, CUDA)
        return guarded(rows, windows), guarded.use.notices

    with ThreadPoolExecutor(6) as pool:
        for logits, notices in pool.map(run, range(18)):
            assert notices == []
            np.testing.assert_allclose(logits, plain(network, rows, windows), atol=0.02)


@needs_cuda
def test_blocks_shrink_on_a_small_gpu():
    network, (rows, windows) = trained_network(), random_inputs(6, 20_000, 40_000)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (250 << 20)) / total)
    try:
        small = BlockedNetwork(network, CUDA, torch.float16, graphs=True)
        np.testing.assert_allclose(small(rows, windows), plain(network, rows, windows), atol=0.02)
        assert small.block < blocked.GPU_BLOCK
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_cuda
def test_a_scan_on_cuda_finds_what_the_cpu_does(scan):
    document, stderr = scan("--device", "cuda")
    assert document["settings"]["device"] == "cuda" and "took over" not in stderr
    assert summaries(document) == summaries(scan("--device", "cpu")[0]) != []


@needs_cuda
def test_plain_cuda_takes_over_from_a_spoilt_recording(monkeypatch):
    network, (rows, windows) = trained_network(), random_inputs(7, 300, 700)
    graphed = blocked.graphed
    # Reading a value waits for the device, which is not allowed while a graph is recorded.
    monkeypatch.setattr(blocked, "graphed", lambda step, x: graphed(lambda x: step(x) + x.sum().item(), x))
    guarded = fast_network(network, CUDA)
    np.testing.assert_allclose(guarded(rows, windows), plain(network, rows, windows), atol=2e-4)
    assert (guarded.use.name, len(guarded.use.notices)) == ("cuda", 1)
