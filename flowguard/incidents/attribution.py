"""Which of the model's inputs made it flag an incident: integrated gradients on a few of its flows."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from flowguard.classes import BENIGN
from flowguard.features.behaviour import CATALOGUE
from flowguard.features.table import Features
from flowguard.incidents.keys import among_largest, ranks, totals
from flowguard.runtime.parallel import single_threaded_torch
from flowguard.runtime.spill import Spool

if TYPE_CHECKING:
    from flowguard.model.folder import Model

EXPLAINED_FLOWS = 3  # flows explained per incident
STEPS = 4  # points on the path from the average flow to this one
THOROUGH_INCIDENTS = 100  # the largest. The others get one flow and one point, a twelfth of the work.
MAX_INFLUENCES = 30  # per incident
BLOCK = 256


@dataclass(frozen=True)
class ModelInputs:
    """What the model saw of a batch of flows. `windows[i]` holds rows of `features`, flow i's own last."""

    model: "Model"
    features: Features
    windows: np.ndarray

    @property
    def layout(self) -> str:
        """The same for two models only if one can explain what the other saw."""
        shape = (self.features.names, self.features.values.dtype.str, self.windows.shape[1])
        return f"{zlib.crc32(repr(shape).encode()):08x}"


@dataclass(frozen=True)
class Influence:
    """One feature's push toward an attack verdict, or away from one."""

    feature: str
    weight: float  # log-odds
    value: float  # in the explained flows, in the feature's own unit
    level: str | None  # the value's name, if the feature is a category
    is_field: bool = False  # an export's own column, not one of the behaviour features


@dataclass(frozen=True)
class Balance:
    """What pushed a flow's score each way, strongest first."""

    toward: list[Influence]  # an attack
    away: list[Influence]
    earlier: float  # the log-odds that the earlier flows of its window added


class Explainer:
    """Keeps the windows of a few flows of every hourly group, and explains each incident by some of them."""

    def __init__(self, inputs: ModelInputs) -> None:
        self._model = inputs.model
        self._layout = inputs.features.take(np.empty(0, np.intp))  # names and levels, without rows
        self._is_finding = np.array(
            [name in CATALOGUE and CATALOGUE[name].is_finding for name in self._layout.names]
        )
        self._windows = Spool()
        self._groups: list[np.ndarray] = []
        self._sizes: list[np.ndarray] = []

    def add(self, inputs: ModelInputs, rows: np.ndarray, hourly: np.ndarray, first_group: int) -> pa.Table:
        """Keep flows from evenly spaced places in each group. `rows` are the flagged rows of the batch.

        Gives what was kept, for `restore`.
        """
        sizes = totals(hourly)
        stride = -(-sizes // EXPLAINED_FLOWS)
        chosen = np.flatnonzero(ranks(hourly) % stride == stride // 2)
        windows = inputs.windows[rows[chosen]]
        values = inputs.features.values[windows].astype(self._layout.values.dtype)
        kept = pa.table(
            {
                "hourly": hourly[chosen] + first_group,
                "size": sizes[chosen],
                "values": _rows(values),
                "present": _rows(windows >= 0),
            }
        )
        self.restore(kept)
        return kept

    def restore(self, kept: pa.Table) -> None:
        self._groups.append(kept["hourly"].to_numpy())
        self._sizes.append(kept["size"].to_numpy())
        self._windows.append(kept.select(["values", "present"]))

    def explain(self, incident_of: np.ndarray, flows: np.ndarray) -> Iterator[tuple[int, list[Influence]]]:
        """Incidents with their influences, strongest first. `flows` is the size of every incident.

        Groups whose incident is -1 are left out. An influence is told with the judged flow's value, so what
        the same input weighs in the earlier flows of its window does not count.
        """
        for incident, (own, _), values in self._attributed(incident_of, flows):
            yield incident, self._influences(own, values)

    def weigh(self, incident_of: np.ndarray, flows: np.ndarray) -> Iterator[tuple[int, Balance]]:
        """As `explain`, but both ways, and with the weight of the earlier flows."""
        for incident, (own, earlier), values in self._attributed(incident_of, flows):
            toward, away = self._influences(own, values), self._influences(-own, values)
            yield incident, Balance(toward, away, float(earlier.sum()))

    def _attributed(
        self, incident_of: np.ndarray, flows: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Incidents with their flows' mean weights, as `_attribute` gives them, and those flows' values."""
        incident = incident_of[np.concatenate(self._groups)]
        thorough = among_largest(flows, THOROUGH_INCIDENTS)[incident]
        wanted = ranks(incident + 1, np.concatenate(self._sizes)) < np.where(thorough, EXPLAINED_FLOWS, 1)
        wanted &= incident >= 0
        if not wanted.any():
            return
        values, present = self._load(wanted)
        incident, thorough = incident[wanted], thorough[wanted]

        weights = np.empty((len(values), 2, len(self._layout.names)))
        for rows, steps in ((np.flatnonzero(thorough), STEPS), (np.flatnonzero(~thorough), 1)):
            for offset in range(0, len(rows), BLOCK):
                block = rows[offset : offset + BLOCK]
                weights[block] = self._attribute(values[block], present[block], steps)

        own_values = replace(self._layout, values=values[:, -1]).decoded()
        order = np.argsort(incident, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(incident[order])) + 1):
            yield int(incident[rows[0]]), weights[rows].mean(axis=0), own_values[rows]

    def _load(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts, offset = [], 0
        for batch in self._windows:
            parts.append(batch.filter(wanted[offset : offset + len(batch)]))
            offset += len(batch)
        values, present = (
            np.asarray(pa.concat_tables(parts)[name].combine_chunks().flatten())
            for name in ("values", "present")
        )
        present = present.reshape(np.count_nonzero(wanted), -1)
        return values.reshape(*present.shape, -1), present

    def _attribute(self, values: np.ndarray, present: np.ndarray, steps: int) -> np.ndarray:
        """Each feature's share of the log-odds of attack: [windows, 2, features].

        The judged flow's comes first, and then the sum for the earlier flows of its window.
        Inputs are z-scores, so the path starts at zero, the average training flow.
        """
        import torch

        model = self._model
        device = next(model.network.parameters()).device
        inputs = model.preprocessing.transform(replace(self._layout, values=values[present]))
        index = np.where(present, np.cumsum(present).reshape(present.shape) - 1, -1)
        points = (np.arange(steps, dtype=np.float32)[:, None, None] + 0.5) / steps
        shifts = np.arange(steps)[:, None, None] * len(inputs)
        windows = np.where(present, index + shifts, -1).reshape(-1, present.shape[1])
        benign = list(model.classes).index(BENIGN)
        attacks = [at for at in range(len(model.classes)) if at != benign]
        with single_threaded_torch(), torch.inference_mode(False), torch.enable_grad():
            rows = torch.tensor((points * inputs).reshape(-1, inputs.shape[1]), device=device)
            logits = model.network(rows.requires_grad_(), torch.tensor(windows, device=device))
            odds = logits[:, attacks].logsumexp(dim=1) - logits[:, benign]
            (gradient,) = torch.autograd.grad(odds.sum(), rows)
        per_row = gradient.cpu().numpy().reshape(steps, *inputs.shape).mean(axis=0) * inputs
        per_place = per_row[index] * present[..., None]
        per_window = np.stack([per_place[:, -1], per_place[:, :-1].sum(axis=1)], axis=1)
        return per_window @ (np.array(model.preprocessing.sources)[:, None] == np.array(self._layout.names))

    def _influences(self, weights: np.ndarray, own_values: np.ndarray) -> list[Influence]:
        # The lower median, so that it is a value that occurred. NaN sorts last.
        typical = np.sort(own_values, axis=0)[(len(own_values) - 1) // 2]
        # A sign counts if any of the flows shows it.
        typical = np.where(self._is_finding, np.fmax.reduce(own_values, axis=0), typical)
        useful = np.flatnonzero((weights > 0) & np.isfinite(typical))
        influences = []
        for at in useful[np.argsort(-weights[useful], kind="stable")][:MAX_INFLUENCES].tolist():
            name, value = self._layout.names[at], float(typical[at])
            levels = self._layout.levels.get(name, ())
            level = levels[int(value)] if 0 <= value < len(levels) else "other" if levels else None
            influences.append(
                Influence(name, float(weights[at]), value, level, self._model.inputs == "fields")
            )
        return influences


def _rows(values: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(values.reshape(-1), int(np.prod(values.shape[1:])))
