import dataclasses

import numpy as np
import pyarrow as pa
import pytest
import torch

from flowguard.addresses import PRIVATE_NETWORKS, from_text
from flowguard.features.behaviour import describe
from flowguard.features.preprocessing import Preprocessing
from flowguard.flows import flow_table
from flowguard.inference.scorer import Scorer
from flowguard.model.calibration import Calibration
from flowguard.model.folder import Model, save_model
from flowguard.model.network import FusionNet, NetworkConfig
from flowguard.model.verdicts import judge
from flowguard.pipeline import slices, store
from flowguard.readers.flow_file import save_flows

CLASSES = ("benign", "scan", "dos")


def random_flows(seed, count=1500, hours=(0, 1, 2, 3, 5, 6, 30)):
    """A few hosts, so that every flow has context; whole seconds, so that starts tie and land on limits."""
    random = np.random.default_rng(seed)
    seconds = 3600 * random.choice(hours, count) + random.choice([1, 60, 300], count) * random.integers(
        13, size=count
    )
    packets = random.integers(1, 9, count), random.integers(0, 9, count)
    port = random.choice([22, 53, 80, 443], count)
    return flow_table(
        {
            "input": np.zeros(count, int),
            "start": (1_700_002_800 + seconds) * 1_000_000,
            "duration": random.exponential(2, count).round(3),
            "src_ip": from_text(pa.array([f"10.0.0.{host}" for host in random.integers(1, 5, count)])),
            "src_port": random.permutation(30_000)[:count] + 32_768,
            "dst_ip": from_text(pa.array([f"192.0.2.{host}" for host in random.integers(1, 4, count)])),
            "dst_port": port,
            "protocol": np.where(port == 53, 17, 6),
            "src_packets": packets[0],
            "src_bytes": packets[0] * random.choice([44, 60, 700], count),
            "dst_packets": packets[1],
            "dst_bytes": packets[1] * random.choice([40, 1400], count),
            "dns_queries": np.where(port == 53, 1, np.nan),
            "hostname": [f"h{at % 40}.example.org" if one == 53 else None for at, one in enumerate(port)],
        }
    )


@pytest.fixture(scope="session")
def traffic(tmp_path_factory):
    """Writes `random_flows` as a saved flow table, in no order."""

    def write(seed=0, **shape):
        path = tmp_path_factory.mktemp("traffic") / f"flows{seed}.parquet"
        with path.open("wb") as stream:
            flows = random_flows(seed, **shape)
            save_flows(
                (flows.slice(at, 200) for at in range(0, len(flows), 200)), ["made"], [], stream, "parquet"
            )
        return path

    return write


@pytest.fixture(scope="session")
def jumpy(tmp_path_factory):
    """An untrained model that flags half of everything. Unlike a trained one, it feels every input."""
    torch.manual_seed(0)
    features, windows = describe(random_flows(99), PRIVATE_NETWORKS)
    fitted = Preprocessing.fit(features)
    network = FusionNet(NetworkConfig(fitted.width, len(CLASSES)))
    for _ in range(30):  # settles the batch normalisation
        network.encoder(torch.from_numpy(fitted.transform(features.take(slice(200)))))
    model = Model("jumpy", network.eval(), fitted, CLASSES, "behaviour", "client", Calibration())
    _, scores = judge(Scorer(model).logits(features, windows), CLASSES, model.calibration)
    limits = dict(zip(("high", "normal", "low"), np.quantile(scores, [0.2, 0.5, 0.8]).tolist(), strict=True))
    folder = tmp_path_factory.mktemp("jumpy")
    save_model(dataclasses.replace(model, calibration=Calibration(thresholds=limits)), folder)
    return folder


@pytest.fixture
def little_memory(monkeypatch):
    """Call it, and a thousand flows are spilled and sliced as millions would be."""

    def shrink(rows=300):
        monkeypatch.setattr(store, "MEMORY_LIMIT", 40_000)
        monkeypatch.setattr(store, "is_memory_short", lambda: True)
        monkeypatch.setattr(store, "PIECE_ROWS", 64)
        monkeypatch.setattr(slices, "LEAST_ROWS", rows)
        monkeypatch.setattr(slices, "MOST_ROWS", rows)
        monkeypatch.setattr(slices, "BY_ROW", store.SortKey(slices.BY_ROW.keys, 128))

    return shrink
