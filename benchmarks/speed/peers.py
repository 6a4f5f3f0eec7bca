"""The peers that are Python: python -m benchmarks.speed.peers nfstream|plain CAPTURE"""

import sys
from pathlib import Path
from typing import Any

from nfstream import NFStreamer

BATCH = 512


def _streamer(capture: str) -> Any:
    """Statistics on and dissection off. The source is a list, as nfstream takes a name for an interface."""
    source = [str(Path(capture).resolve(strict=True))]
    return NFStreamer(source, accounting_mode=1, statistical_analysis=True, n_dissections=0)


def only_metering(capture: str) -> int:
    return sum(1 for _ in _streamer(capture))


def plain_pipeline(capture: str) -> int:
    """nfstream to pandas to the float32 module, on windows of eight flows. It computes no host context.

    Its columns are not the model's features, so its verdicts mean nothing; only its time is of use.
    """
    import numpy as np
    import torch

    from flowguard.model.catalog import open_model

    cores = torch.get_num_threads()
    frame = _streamer(capture).to_pandas().sort_values("bidirectional_first_seen_ms")
    _use_every_core()
    torch.set_num_threads(cores)
    network = open_model("general").network
    values = np.log1p(frame.select_dtypes("number").abs())
    scaled = ((values - values.mean()) / values.std()).fillna(0).to_numpy(np.float32)
    window, width = network.config.window, network.config.width
    rows = torch.nn.functional.pad(torch.tensor(scaled), (0, width - scaled.shape[1], window - 1, 0))
    with torch.inference_mode():
        windows = torch.arange(BATCH)[:, None] + torch.arange(window)
        batches = (rows[at : at + BATCH + window - 1] for at in range(0, len(scaled), BATCH))
        logits = [network(batch, windows[: len(batch) - window + 1]) for batch in batches]
        return len(torch.cat(logits).argmax(dim=1))


def _use_every_core() -> None:
    """nfstream pins its caller to one core, which would be unfair to the network that follows."""
    import psutil

    if hasattr(psutil.Process, "cpu_affinity"):
        psutil.Process().cpu_affinity([])


if __name__ == "__main__":
    print({"nfstream": only_metering, "plain": plain_pipeline}[sys.argv[1]](sys.argv[2]), "flows")
