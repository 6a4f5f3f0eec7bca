"""The general model's inputs: what each flow shows, and what its hosts did around it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flowguard.addresses import Network
from flowguard.features import sliding
from flowguard.features.calls import CALL_FEATURES, call_codes
from flowguard.features.context import CONTEXT_FEATURES, write_context
from flowguard.features.openings import OPENING_FEATURES
from flowguard.features.table import Features
from flowguard.features.techniques import Techniques, with_shared_codes
from flowguard.features.values import FLOW_FEATURES, FlowValues
from flowguard.features.windows import Timeline, client_windows, compact
from flowguard.runtime.memory import release_memory
from flowguard.runtime.parallel import in_threads
from flowguard.scales import MISSING

MARGIN = 3600  # seconds: no flow that starts further away changes a verdict, but as an earlier call
# Flows whose own features are computed at once, which keeps them in the cache. With a power of two, the
# features of one flow would all fall on the same few cache lines.
PART = 50_000
THREADED_FLOWS = 1_000_000  # the context of more is found on two threads, as each needs memory in proportion

OWN_FEATURES = (*FLOW_FEATURES, *OPENING_FEATURES.values())
CATALOGUE = {feature.name: feature for feature in (*OWN_FEATURES, *CONTEXT_FEATURES, *CALL_FEATURES)}
_LEVELS = {name: feature.levels for name, feature in CATALOGUE.items() if feature.levels}
_CODEBOOK = np.stack([feature.scale.codebook() for feature in CATALOGUE.values()], axis=1)


def describe(
    flows: pa.Table, home: Sequence[Network], rows: np.ndarray | None = None, length: int = 8
) -> tuple[Features, np.ndarray]:
    """The inputs for judging `rows` (default: all), with the whole table as their context.

    Gives the features of the flows that their windows hold, and one window per judged row.
    """
    flows = with_shared_codes(flows)
    timeline, techniques = Timeline.of(flows), Techniques(FlowValues(flows), home)
    windows = client_windows(timeline, length)
    held = np.arange(len(flows))
    if rows is not None:
        held, windows = compact(windows[rows])
    release_memory(coming=len(held) * len(CATALOGUE))
    codes = np.empty((len(held), len(CATALOGUE)), np.uint8)

    def write_own(part: tuple[int, int]) -> None:
        at, end = part
        codes[at:end] = MISSING
        values = FlowValues(_rows_of(flows, held[at:end]))
        own, rows = dict(values.features(home)), np.arange(end - at, dtype=np.int32)
        block = np.stack([feature.scale.encode(own[feature.name]) for feature in FLOW_FEATURES])
        sliding.write_columns(block, rows, codes[at:end], 0)
        for place, rows, block in values.opening.blocks():
            sliding.write_columns(block, rows.astype(np.int32), codes[at:end], len(FLOW_FEATURES) + place)

    # The scattered flows before the judged ones are a part of their own, so that only they are copied.
    lead = int(windows[:, -1].min(initial=len(held)))
    list(in_threads(write_own, pairwise(sorted({0, *range(lead, len(held), PART), len(held)}))))
    threads = 0 if len(flows) <= THREADED_FLOWS else min(pa.cpu_count(), 2)
    write_context(techniques, timeline, held, codes, len(OWN_FEATURES), threads)
    codes[:, -len(CALL_FEATURES) :] = call_codes(techniques)[held]
    return from_codes(codes), windows


def _rows_of(flows: pa.Table, rows: np.ndarray) -> pa.Table:
    """`rows` ascend. Slicing first keeps `take` from joining the whole table's chunks."""
    span = flows.slice(rows[0], rows[-1] - rows[0] + 1)
    return span if len(span) == len(rows) else span.take(rows - rows[0])


def from_codes(codes: np.ndarray) -> Features:
    return Features(tuple(CATALOGUE), codes, _LEVELS, _CODEBOOK)
