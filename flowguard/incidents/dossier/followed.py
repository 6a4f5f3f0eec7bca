"""The flows of one host or conversation, kept as a scan judges them. They go to disk if they are many."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.flows import numbers
from flowguard.incidents.dossier.subject import is_question
from flowguard.incidents.judged import Judged
from flowguard.incidents.keys import host_keys, service_keys
from flowguard.incidents.profiles import carried_data
from flowguard.model.calibration import SENSITIVITIES
from flowguard.protocols.ip import PSH
from flowguard.runtime.hashing import combine, text_keys
from flowguard.runtime.spill import Spool

Grouped = tuple[np.ndarray, pa.Table]  # each flow's group, and the flows


class FollowedFlows:
    def __init__(self, sensitivity: str, payload_columns: Sequence[str]) -> None:
        self._sensitivity, self._payload_columns = sensitivity, payload_columns
        self._flows = Spool()
        self.count = 0

    def add(self, batch: Judged, chosen: np.ndarray, is_client: np.ndarray) -> pa.Table:
        """Keeps the chosen flows, and returns them as they are kept."""
        flows, outgoing = batch.flows.filter(chosen), is_client[chosen]
        unkept = batch.scored.select([*self._payload_columns, "dns_queries"]).filter(chosen)
        thresholds = batch.inputs.model.calibration.thresholds
        client, server = (host_keys(addresses.halves(flows[end])) for end in ("src_ip", "dst_ip"))
        nothing = pa.nulls(len(flows), pa.string())
        added = {
            "hourly": batch.hourly[chosen],
            "outgoing": outgoing,
            "contact": combine(np.where(outgoing, server, client), outgoing.astype(np.int64)),
            "part": _part_keys(flows, batch.hourly[chosen] >= 0, outgoing),
            "threshold": np.full(len(flows), thresholds.get(self._sensitivity, np.nan)),
            "passes": _least_sensitivity(flows["score"].to_numpy(), thresholds),
            "covered_by": _covering_lines(batch, flows),
            "listed_as": batch.indicators.match(flows) if batch.indicators else nothing,
            "is_question": is_question(unkept),
            "is_opaque": carried_data(flows) & ~_states_any(unkept),
        }
        for name, values in added.items():
            flows = flows.append_column(name, pa.array(values))
        self._flows.append(flows)
        self.count += len(flows)
        return flows

    def __iter__(self) -> Iterator[pa.Table]:
        return iter(self._flows)

    def grouped(self, column: str, keys: np.ndarray) -> Callable[[], Iterator[Grouped]]:
        """Passes over the flows that have one of these keys, each with its key's place."""

        def one_pass() -> Iterator[Grouped]:
            for flows in self._flows:
                places = pc.index_in(flows[column], pa.array(keys))
                if places.null_count < len(places):
                    yield places.drop_null().to_numpy().astype(np.intp), flows.filter(places.is_valid())

        return one_pass


def urgency(flows: pa.Table) -> np.ndarray:
    """Flagged flows come first, then allowed ones, and each kind by score."""
    flagged, allowed = flows["hourly"].to_numpy() >= 0, np.asarray(flows["allowed_by"].is_valid())
    return flows["score"].to_numpy().astype(np.float64) + 4 * flagged + 2 * allowed


def got_through(flows: pa.Table) -> np.ndarray:
    """Whether each flow was more than an attempt to connect."""
    pushed = (numbers(flows, "src_flags", 0) | numbers(flows, "dst_flags", 0)) & PSH > 0
    return carried_data(flows) | pushed | (flows["connection_age"].to_numpy() > 0)


def _part_keys(flows: pa.Table, flagged: np.ndarray, outgoing: np.ndarray) -> np.ndarray:
    """A conversation falls into parts by direction and verdict, and where nothing was found, by service.

    Mere attempts stay together, or a scan that was missed would have a part for each port.
    """
    allowed_by = numbers(flows, "allowed_by", 0)
    service = np.where(~flagged & (allowed_by == 0) & got_through(flows), service_keys(flows), -1)
    return combine(outgoing.astype(np.int64), text_keys(flows["verdict"]), allowed_by, service)


def _least_sensitivity(scores: np.ndarray, thresholds: dict[str, float]) -> np.ndarray:
    """The place of the least sensitivity whose threshold each score passes, or one past the last."""
    least = np.full(len(scores), len(SENSITIVITIES), np.int8)
    for place, name in reversed(list(enumerate(SENSITIVITIES))):
        least[scores > thresholds.get(name, np.inf)] = place
    return least


def _covering_lines(batch: Judged, flows: pa.Table) -> np.ndarray:
    """The allow-list's line that silenced each flow, or that would if it scored higher; or 0."""
    if not batch.allow.rules:
        return np.zeros(len(flows), np.int64)
    lines = np.array([*(rule.line for rule in batch.allow.rules), 0])[batch.allow.match(flows)]
    return np.where(flows["allowed_by"].is_valid(), numbers(flows, "allowed_by", 0), lines)


def _states_any(columns: pa.Table) -> np.ndarray:
    return np.any([np.asarray(column.is_valid()) for column in columns.columns], axis=0)
