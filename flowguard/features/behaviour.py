"""The general model's inputs: what each flow shows, and what its hosts did around it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowguard.addresses import Network
from flowguard.features import sliding
from flowguard.features.calls import CALL_FEATURES, call_codes
from flowguard.features.context import CONTEXT_FEATURES, context_blocks
from flowguard.features.openings import OPENING_FEATURES, with_name_codes
from flowguard.features.table import Features
from flowguard.features.techniques import Techniques
from flowguard.features.values import FLOW_FEATURES, FlowValues
from flowguard.features.windows import Timeline, client_windows, compact
from flowguard.runtime.parallel import in_threads
from flowguard.scales import MISSING

MARGIN = 3600  # seconds: no flow that starts further away changes a verdict, but as an earlier call
# Flows whose own features are computed at once, which keeps them in the cache. With a power of two, the
# features of one flow would all fall on the same few cache lines.
PART = 50_000
THREADED_FLOWS = 1_000_000  # more are described on one thread, as each needs memory in proportion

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
    flows = with_name_codes(flows)
    timeline, techniques = Timeline.of(flows), Techniques(FlowValues(flows), home)
    windows = client_windows(timeline, length)
    held = np.arange(len(flows))
    if rows is not None:
        held, windows = compact(windows[rows])
    codes = np.full((len(held), len(CATALOGUE)), MISSING, np.uint8)
    everywhere = np.arange(len(held), dtype=np.int32)
    threads = 0 if len(flows) <= THREADED_FLOWS else 1

    def write_own(at: int) -> None:
        part = held[at : at + PART]
        values = FlowValues(_rows_of(flows, part))
        own = dict(values.features(home))
        block = np.stack([feature.scale.encode(own[feature.name]) for feature in FLOW_FEATURES])
        sliding.write_columns(block, everywhere[at : at + PART], codes, 0)
        sliding.write_columns(values.opening.every_code(), everywhere[at : at + PART], codes, len(block))

    list(in_threads(write_own, range(0, len(held), PART), threads))
    positions = np.full(len(flows), -1, np.int32)
    positions[held] = everywhere
    offset = len(OWN_FEATURES)
    for block_rows, block in context_blocks(techniques, timeline, threads):
        sliding.write_columns(block, positions[block_rows], codes, offset)
        offset += len(block)
        del block, block_rows
    codes[:, offset:] = call_codes(techniques)[held]
    return from_codes(codes), windows


def _rows_of(flows: pa.Table, rows: np.ndarray) -> pa.Table:
    """`rows` ascend. Slicing first keeps `take` from joining the whole table's chunks."""
    span = flows.slice(rows[0], rows[-1] - rows[0] + 1)
    return span if len(span) == len(rows) else span.take(rows - rows[0])


def from_codes(codes: np.ndarray) -> Features:
    return Features(tuple(CATALOGUE), codes, _LEVELS, _CODEBOOK)
