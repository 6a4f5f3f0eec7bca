"""What a DNS name looks like: tunnels carry data in it, and generated domains are not words."""

import numpy as np
import pyarrow as pa

from flowguard.protocols.texts import lower
from flowguard.runtime.compiling import kernel
from flowguard.runtime.hashing import placed

# This much of a DNS name fits in a packet's first 128 bytes on every common link, so features
# read no further, and a header-only capture scores like a whole one.
NAME_PREFIX = 48

NAME_MEASURES = ("name_length", "name_label", "name_entropy", "name_digits", "name_vowels")

DOT, ZERO, NINE = b".09"
VOWELS = tuple(b"aeiouy")
LONGEST_ENDING = 18  # a longer last label is no top-level domain: a short snap length has cut the name
CUT_NAME = 1  # stands for the domain of every name whose end lies past the prefix


def measure_names(names: pa.Array) -> dict[str, np.ndarray]:
    """NAME_MEASURES of each name, and hashes that tell `names` and `domains` apart."""
    names = names.cast(pa.large_string())
    _, offsets, text = names.buffers()
    measures = np.empty((len(NAME_MEASURES), len(names)), np.float32)
    hashes = np.empty((2, len(names)), np.int64)
    if len(names):
        bounds = np.frombuffer(offsets, np.int64, len(names) + 1, 8 * names.offset)
        _measure(np.frombuffer(text, np.uint8).copy(), bounds.copy(), measures, hashes)
    return dict(zip((*NAME_MEASURES, "names", "domains"), (*measures, *hashes), strict=True))


@kernel
def _measure(text: np.ndarray, bounds: np.ndarray, measures: np.ndarray, hashes: np.ndarray) -> None:
    seen = np.zeros(256, np.int64)
    for row in range(len(bounds) - 1):
        name = text[bounds[row] : min(bounds[row + 1], bounds[row] + NAME_PREFIX)]
        for at in range(len(name)):
            name[at] = lower(name[at])
        if len(name) < NAME_PREFIX and len(name) > 1 and name[-1] == DOT:
            name = name[:-1]
        label, domain, ending = _labels(name)
        digits = vowels = 0
        for letter in label:
            digits += ZERO <= letter <= NINE
            vowels += letter in VOWELS
        measures[0, row] = len(name)
        measures[1, row] = len(label)
        measures[2, row] = _entropy(label, seen)
        measures[3, row] = digits / max(len(label), 1)
        measures[4, row] = vowels / max(len(label), 1)
        hashes[0, row] = _hash(name)
        hashes[1, row] = _hash(domain) if len(name) < NAME_PREFIX and ending <= LONGEST_ENDING else CUT_NAME


@kernel
def _labels(name: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The longest label, the domain, and the last label's length.

    The domain is the last two labels, or three under a suffix like co.uk.
    """
    longest = name[:0]
    start = last = second_last = third_last = 0
    for at in range(len(name) + 1):
        if at == len(name) or name[at] == DOT:
            if at - start > len(longest):
                longest = name[start:at]
            third_last, second_last, last = second_last, last, start
            start = at + 1
    under_suffix = len(name) - last == 2 and last - second_last <= 4
    return longest, name[third_last if under_suffix else second_last :], len(name) - last


@kernel
def _entropy(label: np.ndarray, seen: np.ndarray) -> float:
    for letter in label:
        seen[letter] += 1
    bits = 0.0
    for letter in label:
        if seen[letter]:
            share = seen[letter] / len(label)
            bits -= share * np.log2(share)
            seen[letter] = 0
    return bits


@kernel
def _hash(text: np.ndarray) -> np.int64:
    total = np.uint64(0)
    for place, letter in enumerate(text):
        total += placed(place, letter)
    return np.int64(total)
