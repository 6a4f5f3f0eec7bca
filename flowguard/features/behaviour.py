"""The general model's inputs: what each flow shows, and what its hosts did around it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from flowguard.addresses import Network
from flowguard.features import sliding
from flowguard.features.context import CONTEXT_FEATURES, context_blocks
from flowguard.features.scales import MISSING
from flowguard.features.table import Features
from flowguard.features.values import FLOW_FEATURES, FlowValues
from flowguard.features.windows import Timeline, client_windows, compact

MARGIN = 3600  # seconds: no flow that starts further away than this changes a verdict

CATALOGUE = {feature.name: feature for feature in (*FLOW_FEATURES, *CONTEXT_FEATURES)}
_LEVELS = {name: feature.levels for name, feature in CATALOGUE.items() if feature.levels}
_CODEBOOK = np.stack([feature.scale.codebook() for feature in CATALOGUE.values()], axis=1)


def describe(
    flows: pa.Table, home: Sequence[Network], rows: np.ndarray | None = None, length: int = 8
) -> tuple[Features, np.ndarray]:
    """The inputs for judging `rows` (default: all), with the whole table as their context.

    Gives the features of the flows that their windows hold, and one window per judged row.
    """
    timeline = Timeline.of(flows)
    windows = client_windows(timeline, length)
    values = FlowValues(flows)
    if rows is None:
        held, own_values = np.arange(len(flows)), values
    else:
        held, windows = compact(windows[rows])
        own_values = values if len(held) == len(flows) else FlowValues(flows.take(held))

    codes = np.full((len(held), len(CATALOGUE)), MISSING, np.uint8)
    own = {name: CATALOGUE[name].scale.encode(column) for name, column in own_values.features(home)}
    everywhere = np.arange(len(held), dtype=np.int32)
    sliding.scatter(np.stack([own.pop(feature.name) for feature in FLOW_FEATURES]), everywhere, codes, 0)

    del own_values  # before the context, where memory peaks

    positions = np.full(len(flows), -1, np.int32)
    positions[held] = everywhere
    offset = len(FLOW_FEATURES)
    for block_rows, block in context_blocks(values, timeline):
        sliding.scatter(block, positions[block_rows], codes, offset)
        offset += len(block)
    return from_codes(codes), windows


def from_codes(codes: np.ndarray) -> Features:
    return Features(tuple(CATALOGUE), codes, _LEVELS, _CODEBOOK)
