"""The column that several protocols share: a flow's first DNS question, server name or Host header."""

from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.declaration import Column
from flowguard.protocols.texts import Texts, append_name
from flowguard.runtime.compiling import checked_part

MAX_NAME = 255
HOSTNAME = Column("hostname", pa.string(), limit=MAX_NAME, whole=True, lower_case=True, reported=True)


@checked_part
def keep_hostname(data: np.ndarray, start: int, end: int, found: Any, texts: Texts) -> None:
    """Half a name is another host's, so one that `data` does not hold whole is left out."""
    if end <= min(len(data), start + MAX_NAME):
        found.hostname = append_name(texts, 0, data[start:end])
