"""Running a model's screen, which clears the flows that are too plainly benign to need the whole network.

Each feature is one byte, so all that it can add to the first layer is worked out once, for every byte. Most
features of a flow have their usual value, and only the others are looked up.
"""

import numpy as np
import torch

from flowguard.features.table import Features
from flowguard.model.folder import Model
from flowguard.model.lead_threshold import lead_threshold
from flowguard.model.verdicts import attack_odds, score_of
from flowguard.runtime.compiling import kernel

BLOCK = 2048  # flows; products of one fixed shape give a flow the same bits whatever is beside it
CODES = 256
STRANGE_DOUBT = 4.0  # log-odds that are added to the doubt of a flow twice as strange as the limit


class Screener:
    """For features with the names and codebook of `like`. Several threads may call it at once."""

    batch = 8 * BLOCK  # flows worth giving it in one call

    @torch.no_grad()
    def __init__(self, model: Model, like: Features) -> None:
        assert model.screen is not None
        self.model, self.screen = model, model.screen
        every_code = np.repeat(np.arange(CODES, dtype=np.uint8)[:, None], len(like.names), axis=1)
        inputs = model.preprocessing.transform(Features(like.names, every_code, like.levels, like.codebook))
        strangeness = self.screen.strangeness(torch.from_numpy(inputs)).numpy()
        weights = self.screen.first.weight.numpy()

        # [features, CODES, sums]: what a byte adds to each unit of the first layer, and to the strangeness.
        table = np.zeros((len(like.names), CODES, len(weights) + 1), np.float32)
        self.usual = np.zeros(len(like.names), np.uint8)
        unusual, sources = np.abs(inputs - self.screen.usual.numpy()), np.array(model.preprocessing.sources)
        for feature, name in enumerate(like.names):
            own = np.flatnonzero(sources == name)
            table[feature, :, :-1] = np.einsum("ci,ui->cu", inputs[:, own], weights[:, own])
            table[feature, :, -1] = strangeness[:, own].sum(axis=1)
            self.usual[feature] = unusual[:, own].sum(axis=1).argmin()
        usual = table[np.arange(len(table)), self.usual]
        table -= usual[:, None]
        self.table = table.reshape(-1, table.shape[-1])
        self.usual_sums = usual.sum(axis=0) + np.append(self.screen.first.bias.numpy(), np.float32(0))

    def __call__(self, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimated logits of those rows, and whether each is cleared."""
        logits, doubts, strangeness = self.estimate(codes, rows)
        config, calibration = self.screen.config, self.model.calibration
        worst = attack_odds(logits, self.model.classes, calibration) + doubts + config.caution
        worst += STRANGE_DOUBT * np.maximum(strangeness / max(config.strangeness_limit, 1e-6) - 1, 0)
        return logits, score_of(worst, calibration) < lead_threshold(calibration)

    @torch.inference_mode()
    def estimate(self, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's logits, doubt and strangeness."""
        logits = np.empty((len(rows), len(self.model.classes)), np.float32)
        doubts, strangeness = np.empty((2, len(rows)), np.float32)
        sums = torch.zeros(BLOCK, len(self.usual_sums))
        for at in range(0, len(rows), BLOCK):
            block = slice(at, at + BLOCK)
            _add_up(codes, rows[block], self.usual, self.usual_sums, self.table, sums.numpy())
            results = (*self.screen.after_first(sums[:, :-1]), sums[:, -1])
            for out, values in zip((logits, doubts, strangeness), results, strict=True):
                out[block] = values.numpy()[: len(rows) - at]
        return logits, doubts, strangeness


@kernel
def _add_up(
    codes: np.ndarray,
    rows: np.ndarray,
    usual: np.ndarray,
    usual_sums: np.ndarray,
    table: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Four entries are added in each pass over a flow's sums, which nearly halves the time."""
    entries = np.empty(len(usual) + 4, np.uint32)
    for at in range(len(rows)):
        flow, count = codes[rows[at]], np.uint64(0)
        for feature in range(len(usual)):  # without a branch, which would often be mispredicted
            entries[count] = feature * CODES + flow[feature]
            count += np.uint64(flow[feature] != usual[feature])
        for spare in range(4):
            entries[count + np.uint64(spare)] = usual[0]  # an entry of zeros
        for unit in range(len(usual_sums)):
            sums[at, unit] = usual_sums[unit]
        for next_entry in range(0, np.int64(count), 4):
            first, second = entries[next_entry], entries[next_entry + 1]
            third, fourth = entries[next_entry + 2], entries[next_entry + 3]
            for unit in range(len(usual_sums)):
                sums[at, unit] += (
                    table[first, unit] + table[second, unit] + table[third, unit] + table[fourth, unit]
                )
