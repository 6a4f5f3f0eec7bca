"""The inputs that the protocols take from a flow's opening."""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.exchange_inputs import AGE_INPUTS, CONTENT_INPUTS, EXCHANGE_INPUTS, UNKNOWN_INPUTS
from flowguard.protocols.http_inputs import HTTP_INPUTS
from flowguard.protocols.inputs import Inputs, Shown
from flowguard.protocols.name_inputs import NAME_INPUTS, SERVER_INPUTS
from flowguard.protocols.tls_inputs import TLS_INPUTS
from flowguard.protocols.windows_inputs import LOGON_INPUTS, RPC_INPUTS, SMB_INPUTS
from flowguard.scales import MISSING

INPUTS = (
    *(NAME_INPUTS, SERVER_INPUTS, CONTENT_INPUTS, EXCHANGE_INPUTS, UNKNOWN_INPUTS, HTTP_INPUTS, TLS_INPUTS),
    *(SMB_INPUTS, RPC_INPUTS, LOGON_INPUTS, AGE_INPUTS),
)
OPENING_FEATURES = {one.feature.name: one.feature for group in INPUTS for one in group.inputs}
PLACES = {name: place for place, name in enumerate(OPENING_FEATURES)}
_DECLARED = {one.feature.name: (group, one) for group in INPUTS for one in group.inputs}

# Made-up flows have no packets to parse, so their table holds these inputs' codes, in this column.
CODES_COLUMN = "opening_codes"
_KEPT = "code."  # before an input's name: a column that holds its codes already


def with_codes(flows: pa.Table, names: Sequence[str]) -> pa.Table:
    """With these inputs' codes in columns, so that they are not computed again."""
    if {CODES_COLUMN, _KEPT + names[0]}.isdisjoint(flows.column_names):
        values = OpeningValues(flows)
        for name in names:
            flows = flows.append_column(_KEPT + name, [values.codes(name)])
    return flows


class OpeningValues:
    """Each input is computed when it is asked for, and only for the flows that show its protocol."""

    def __init__(self, flows: pa.Table) -> None:
        self._flows = flows
        self._shown: dict[int, tuple[np.ndarray, Shown]] = {}
        self._codes: dict[str, np.ndarray] = {}

    def codes(self, name: str) -> np.ndarray:
        if self._given is not None:
            return self._given[:, PLACES[name]]
        if self._is_kept(name):
            return self._flows[_KEPT + name].to_numpy()
        codes, (rows, _) = np.full(len(self._flows), MISSING, np.uint8), self._showing(_DECLARED[name][0])
        if len(rows):
            codes[rows] = self._where_shown(name)
        return codes

    def every_code(self) -> np.ndarray:
        """uint8 [OPENING_FEATURES, flows]"""
        return np.stack([*map(self.codes, OPENING_FEATURES)])

    def blocks(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Runs of OPENING_FEATURES: the first one's place, the rows that have them, and codes [k, rows]."""
        if self._given is not None:
            yield 0, np.arange(len(self._flows)), self._given.T.copy()
            return
        for group in INPUTS:
            names, (rows, _) = [one.feature.name for one in group.inputs], self._showing(group)
            if len(rows):
                yield PLACES[names[0]], rows, np.stack([*map(self._where_shown, names)])

    def has(self, name: str) -> np.ndarray:
        """Whether an input is known, and above zero."""
        codes = self.codes(name)
        return (codes > 0) & (codes < MISSING)

    def is_any(self, name: str, *levels: str) -> np.ndarray:
        """Whether a category has one of these levels."""
        codes, places = self.codes(name), map(OPENING_FEATURES[name].levels.index, levels)
        return np.logical_or.reduce([codes == place for place in places])

    @cached_property
    def _given(self) -> np.ndarray | None:
        if CODES_COLUMN not in self._flows.column_names:
            return None
        return np.asarray(self._flows[CODES_COLUMN].combine_chunks().flatten()).reshape(-1, len(PLACES))

    def _is_kept(self, name: str) -> bool:
        return bool(self._flows.schema.get_field_index(_KEPT + name) >= 0)

    def _where_shown(self, name: str) -> np.ndarray:
        group, declared = _DECLARED[name]
        rows, shown = self._showing(group)
        if self._is_kept(name):
            return self.codes(name)[rows]
        if name not in self._codes:
            self._codes[name] = declared.feature.scale.encode(declared.value(shown))
        return self._codes[name]

    def _showing(self, group: Inputs) -> tuple[np.ndarray, Shown]:
        if id(group) not in self._shown:
            shows = reduce(pc.or_, (self._flows[name].is_valid() for name in group.shown_by))
            rows = np.flatnonzero(
                pc.and_not(shows, self._flows[group.unless].is_valid()) if group.unless else shows
            )
            self._shown[id(group)] = rows, Shown(self._flows, rows)
        return self._shown[id(group)]
