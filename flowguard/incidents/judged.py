"""A batch of flows as the collector has judged it, for whoever follows a scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flowguard.addresses import Network
from flowguard.incidents.allow import AllowList
from flowguard.incidents.attribution import ModelInputs
from flowguard.incidents.indicator_list import IndicatorList


@dataclass(frozen=True)
class Judged:
    scored: pa.Table  # the whole flow table, with the model's own verdicts
    flows: pa.Table  # its kept columns, with the verdicts after both lists, `allowed_by` and `repeat`
    hourly: np.ndarray  # each flow's hourly group, or -1 if it is not flagged
    inputs: ModelInputs
    home: Sequence[Network]
    allow: AllowList
    indicators: IndicatorList | None
