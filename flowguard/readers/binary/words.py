"""Big-endian numbers, gathered from many places at once."""

import numpy as np

from flowguard.addresses import IPV4_MAPPED

_PADDING = 64  # so that any field of a header may be read, even where the header is cut


class Words:
    def __init__(self, *pieces: np.ndarray) -> None:
        self.data = np.concatenate([*pieces, np.zeros(_PADDING, np.uint8)])
        self._from_each_byte: np.ndarray = np.ndarray(len(self.data) - 7, ">u8", self.data, strides=(1,))

    def unsigned(self, places: np.ndarray, size: int) -> np.ndarray:
        """Of 1 to 8 bytes each."""
        return self._from_each_byte[places] >> np.uint64(64 - 8 * size)

    def addresses(self, places: np.ndarray, size: int) -> np.ndarray:
        """Of 4 or 16 bytes each, as `addresses.halves`."""
        if size == 16:
            return np.stack([self.unsigned(places, 8), self.unsigned(places + 8, 8)], axis=1)
        low = self.unsigned(places, 4) | np.uint64(IPV4_MAPPED)
        return np.stack([np.zeros_like(low), low], axis=1)
