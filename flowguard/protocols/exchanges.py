"""Measures of any protocol's opening: who said how much, how random it looks, and whether it is a shell."""

from enum import IntFlag, auto
from typing import Any

import numpy as np
import pyarrow as pa

from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.http_messages import begins_message
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.patterns import matched_bits
from flowguard.protocols.scanning import decimal_at
from flowguard.protocols.texts import Texts, append_byte, append_raw
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, copy_bytes, le16, le32, u8


class Speech(IntFlag):
    """`src_speech` and `dst_speech`: what that side did."""

    SPOKE_FIRST = auto()  # set for neither side of a TCP connection whose start is missing
    LENGTH_PREFIX = auto()  # its first turn begins with its own size
    COMPRESSED = auto()  # its first turn has a zlib or gzip header near its start
    SHELL_BANNER = auto()
    SHELL_PROMPT = auto()
    SHELL_COMMAND = auto()
    SHELL_OUTPUT = auto()  # of the commands that find out about a machine
    MINING_LOGIN = auto()
    MINING_WORK = auto()


_MIN_SAMPLE, _SAMPLE = 8, 128  # bytes of a side that entropy and the share of text are measured on
_MOSTLY_TEXT, _SPOKEN_TURNS, _TURN_START, _TURN_END = 0.8, 12, 320, 96
_MAX_FRAMING, _MAX_BEFORE_COMPRESSED = 8, 24
_COMPRESSED_MARKS = (0x789C, 0x1F8B)
_BYTE_VALUES = 256

_NO_COUNTS = np.zeros(_BYTE_VALUES, np.uint8)
_IS_TEXT = np.isin(np.arange(_BYTE_VALUES), [*b"\t\n\r", *range(32, 127)])
_LOG2 = np.log2(np.maximum(np.arange(_SAMPLE + 1), 1))
_GROWTH = np.diff(np.arange(_SAMPLE + 1) * _LOG2)  # of n log n, when a count goes from n to n + 1

# In a side's words, a zero byte ends each turn.
_TURN, _LINE = r"(?:^|\x00)", r"(?:^|[\x00\n])"
_WORDS = {
    Speech.SHELL_BANNER: r"Microsoft Windows (?:\w+ )?\[|Windows PowerShell\s+(?:running|Copyright)"
    r"|no job control in this shell|can't access tty|built-in shell \(",
    Speech.SHELL_PROMPT: rf"{_LINE}(?:(?:PS )?[A-Za-z]:\\[^\x00\n>]*> ?|(?:(?:ba)?sh-[\d.]+|[/~] )?[$#] )\x00"
    r"|\w@[\w.-]+[: ][^\x00\n]*[$#] \x00",
    Speech.SHELL_COMMAND: rf"{_TURN}(?:whoami|id|uname|hostname|ls|dir|cd|cat|ps|ipconfig|ifconfig|netstat"
    r"|net|systeminfo|tasklist|sudo|wget|curl|chmod|python3?|powershell)(?: [^\x00\n]*)?\r?\n",
    Speech.SHELL_OUTPUT: r"uid=\d+\([\w-]+\) gid=|nt authority\\|root:x:0:0:|Volume Serial Number"
    r"|Windows IP Configuration|Linux \S+ \d+\.\d+\S* #\d",
    Speech.MINING_LOGIN: r'"(?:mining\.(?:subscribe|authorize)|eth_submitLogin)"'
    r'|"params" ?: ?\{[^}]*"login" ?: ?"[^}]*"pass" ?:',
    Speech.MINING_WORK: r'"mining\.(?:notify|submit|set_difficulty)"|"blob" ?: ?"[0-9a-f]{64}'
    r'|"job_id" ?:[^}]*"nonce"',
}


@checked_part
def _randomness(opening: Opening, side: int, texts: Texts) -> tuple[float, float]:
    """Entropy, as a share of the most that so few bytes can have, and the share of text; or -1."""
    counts = texts.buffer[texts.used[0] :][:_BYTE_VALUES]  # free room, since nothing can be allocated
    copy_bytes(counts, _NO_COUNTS)
    size, text, repeats = 0, 0, 0.0
    for number in range(len(opening.turns)):
        if opening.turns[number].side == side:
            sample = turn_bytes(opening, number)[: _SAMPLE - size]
            for at in range(len(sample)):
                byte = u8(sample, at)
                repeats += _GROWTH[counts[byte]]
                counts[byte] += 1
                text += _IS_TEXT[byte]
            size += len(sample)
            if size == _SAMPLE:
                break
    if size < _MIN_SAMPLE:
        return -1.0, text / size if size else -1.0
    return max(1 - repeats / size / _LOG2[size], 0.0), text / size


@checked_part
def _framing(data: np.ndarray, size: int) -> int:
    """The signs of a first turn of `size` bytes."""
    if len(data) < _MIN_SAMPLE:
        return 0
    signs = 0
    for stated in (be32(data, 0), le32(data, 0), be16(data, 0), le16(data, 0), decimal_at(data, 0)[0]):
        if stated > 0 and size - _MAX_FRAMING <= stated <= size:
            signs = Speech.LENGTH_PREFIX.value
    for at in range(min(len(data) - 1, _MAX_BEFORE_COMPRESSED)):
        if be16(data, at) in _COMPRESSED_MARKS:
            signs |= Speech.COMPRESSED.value
    return signs


@checked_part
def _turns_of(opening: Opening, side: int) -> tuple[int, int, int]:
    """The sizes of a side's first two turns, and the signs that need no words."""
    first = second = signs = 0
    for number in range(len(opening.turns)):
        turn = opening.turns[number]
        if turn.side == side:
            if first:
                second = turn.size
                break
            first, signs = turn.size, _framing(turn_bytes(opening, number), turn.size)
    saw_start = opening.connection.from_start or opening.connection.protocol != TCP
    return first, second, signs | Speech.SPOKE_FIRST.value * (saw_start and opening.turns[0].side == side)


@checked_part
def _keep_words(opening: Opening, side: int, texts: Texts) -> int:
    """The start and end of a side's first turns. A page that shows a prompt is no shell, so not of HTTP."""
    words = 0
    for number in range(min(len(opening.turns), _SPOKEN_TURNS)):
        data = turn_bytes(opening, number)
        if begins_message(data, 0):
            break
        if opening.turns[number].side == side:
            words = append_raw(texts, words, data[:_TURN_START])
            words = append_raw(texts, words, data[max(_TURN_START, len(data) - _TURN_END) :])
            words = append_byte(texts, words, 0)
    return words


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    found.turns = opening.connection.turn_count
    found.src_first_turn, found.src_second_turn, found.src_speech = _turns_of(opening, 0)
    found.dst_first_turn, found.dst_second_turn, found.dst_speech = _turns_of(opening, 1)
    found.src_entropy, found.src_text_share = _randomness(opening, 0, texts)
    found.dst_entropy, found.dst_text_share = _randomness(opening, 1, texts)
    if found.src_text_share >= _MOSTLY_TEXT:
        found.src_words = _keep_words(opening, 0, texts)
    if found.dst_text_share >= _MOSTLY_TEXT:
        found.dst_words = _keep_words(opening, 1, texts)
    return True


def _derive(found: Arrays) -> Arrays:
    return {
        f"{side}_speech": pa.array(
            found[f"{side}_speech"].to_numpy() | matched_bits(found[f"{side}_words"], _WORDS)
        )
        for side in ("src", "dst")
    }


def _twins(name: str, kind: pa.DataType, limit: int = 0) -> tuple[Column, ...]:
    return tuple(Column(f"{side}_{name}", kind, limit, since=2) for side in ("src", "dst"))


EXCHANGES = Protocol(
    "exchanges",
    (
        Column("turns", pa.uint16(), since=2),
        *_twins("first_turn", pa.uint32()),
        *_twins("second_turn", pa.uint32()),
        *_twins("entropy", pa.float32()),
        *_twins("text_share", pa.float32()),
        *_twins("speech", pa.uint16()),
    ),
    openings=OpeningParser(
        opening_kernel(_read),
        _twins("words", pa.binary(), _SPOKEN_TURNS * (_TURN_START + _TURN_END + 1)),
        _derive,
    ),
    names_flows=False,
)
