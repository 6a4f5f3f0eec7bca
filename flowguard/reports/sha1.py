"""SHA-1 (FIPS 180-4) of many short messages, for ids that others define. It guards nothing.

hashlib takes a call for each and holds the GIL meanwhile, which was a third of writing a flood's records.
"""

import numpy as np

from flowguard.runtime.compiling import kernel

LONGEST = 55  # bytes: with its end mark and its length, a message fills one block
_WORD = 0xFFFFFFFF
_START = (0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0)


def sha1_of_rows(messages: np.ndarray) -> np.ndarray:
    """The digest of each row of bytes: uint8 [rows, 20]."""
    count, size = messages.shape
    assert size <= LONGEST
    blocks = np.zeros((count, 64), np.uint8)
    blocks[:, :size], blocks[:, size] = messages, 0x80
    words = blocks.view(">u4").astype(np.uint32)
    words[:, -1] = 8 * size
    _compress(words, np.empty(80, np.int64))
    return (words[:, :5] + np.array(_START, np.uint32)).astype(">u4").view(np.uint8)


@kernel
def _compress(blocks: np.ndarray, schedule: np.ndarray) -> None:
    """Leaves the standard's five working variables at the front of each block."""
    for row in range(len(blocks)):
        a, b, c, d, e = _START
        for step in range(80):
            if step < 16:
                word = blocks[row, step] & _WORD
            else:
                word = schedule[step - 3] ^ schedule[step - 8] ^ schedule[step - 14] ^ schedule[step - 16]
                word = (word << 1 | word >> 31) & _WORD
            schedule[step] = word
            if step < 20:
                word += (b & c | ~b & d) + 0x5A827999
            elif 40 <= step < 60:
                word += (b & c | b & d | c & d) + 0x8F1BBCDC
            else:
                word += (b ^ c ^ d) + (0x6ED9EBA1 if step < 40 else 0xCA62C1D6)
            a, b, c, d, e = ((a << 5 | a >> 27) + e + word) & _WORD, a, (b << 30 | b >> 2) & _WORD, c, d
        blocks[row, 0], blocks[row, 1], blocks[row, 2], blocks[row, 3], blocks[row, 4] = a, b, c, d, e
