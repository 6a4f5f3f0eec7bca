"""What a DNS name looks like: tunnels carry data in it, and generated domains are not words."""

import numpy as np
import pyarrow as pa

from flowguard.protocols.dns import DNS_NAME_PREFIX
from flowguard.runtime.compiling import kernel

NAME_MEASURES = ("name_length", "name_label", "name_entropy", "name_digits", "name_vowels")

DOT, ZERO, NINE, LOWER_A, LOWER_Z, UPPER_A, UPPER_Z = b".09azAZ"
VOWELS = tuple(b"aeiouy")
FNV_OFFSET, FNV_PRIME = 0x4BF29CE484222325, 0x100000001B3
LONGEST_ENDING = 18  # a longer last label is no top-level domain: a short snap length has cut the name
CUT_NAME = 1  # stands for the domain of every name whose end lies past the prefix


def measure_names(names: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """NAME_MEASURES of each name, float32 [5, n], and hashes of it and of its domain, int64 [2, n]."""
    names = names.cast(pa.large_string())
    _, offsets, text = names.buffers()
    measures = np.empty((len(NAME_MEASURES), len(names)), np.float32)
    hashes = np.empty((2, len(names)), np.int64)
    if len(names):
        bounds = np.frombuffer(offsets, np.int64, len(names) + 1, 8 * names.offset)
        _measure(np.frombuffer(text, np.uint8).copy(), bounds.copy(), measures, hashes)
    return measures, hashes


@kernel
def _measure(text: np.ndarray, bounds: np.ndarray, measures: np.ndarray, hashes: np.ndarray) -> None:
    seen = np.zeros(256, np.int64)
    for row in range(len(bounds) - 1):
        name = text[bounds[row] : min(bounds[row + 1], bounds[row] + DNS_NAME_PREFIX)]
        for at in range(len(name)):
            if UPPER_A <= name[at] <= UPPER_Z:
                name[at] += LOWER_A - UPPER_A
        if len(name) < DNS_NAME_PREFIX and len(name) > 1 and name[-1] == DOT:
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
        hashes[1, row] = (
            _hash(domain) if len(name) < DNS_NAME_PREFIX and ending <= LONGEST_ENDING else CUT_NAME
        )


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
def _hash(text: np.ndarray) -> int:
    value = FNV_OFFSET
    for letter in text:
        value = (value ^ letter) * FNV_PRIME
    return value
