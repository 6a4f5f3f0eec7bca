"""Protocols of one-line commands and replies: FTP, SMTP, POP3 and IMAP.

An opening is boiled down to a transcript of known words and reply codes, each followed by a space:
"220 user 331 pass 230 ". Arguments are left out, so it holds no secret. Patterns count what happened in it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flowguard.protocols.ip import TCP
from flowguard.protocols.opening import Opening, turn_bytes
from flowguard.protocols.scanning import decimal_at, line_at, which_word, word_list
from flowguard.protocols.texts import SIZE_MASK, Texts, append_byte, append_name
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import u8

MAX_TRANSCRIPT = 8192

# A command's role. The lowest bits are how surely it shows its protocol.
COMMON, SHARED, OWN = 0, 1, 2  # many protocols have it; FTP and POP3 do; no other does
NAMES_USER, SASL_LOGIN, SASL_PLAIN, SENDS_MESSAGE = 4, 8, 16, 32
_EVIDENCE = SHARED | OWN

_GREETINGS = (b"ftp", b"smtp", b"pop3", b"imap")
_GREETING_WORDS, _GREETING_BYTES = word_list(*_GREETINGS), 256
_IN_MESSAGES = word_list(b"content-disposition: attachment")
_SEND_MESSAGE, _MAX_TAG, _LONGEST_WORD = 354, 16, 40
SPACE, _HYPHEN, _STAR, _PLUS, _DOT = b" -*+."


class Dialect(NamedTuple):
    commands: np.ndarray  # a word list
    roles: np.ndarray
    replies: np.ndarray  # a word list, which is empty if replies are numbers
    tagged: bool  # whether lines start with a word that pairs a reply with its command
    greeting: int  # the place of its name in _GREETINGS
    port: int  # the usual one


def dialect(
    name: bytes, port: int, commands: Mapping[int, str], replies: tuple[bytes, ...] = (), tagged: bool = False
) -> Dialect:
    """`commands` lists those of each role, between commas."""
    roles = {word.strip().encode(): role for role, words in commands.items() for word in words.split(",")}
    words = sorted(roles, key=len, reverse=True)  # so that "auth login" is tried before "auth"
    listed = np.array([roles[word] for word in words])
    return Dialect(word_list(*words), listed, word_list(*replies), tagged, _GREETINGS.index(name), port)


@checked_part
def _word_at(line: np.ndarray, at: int, words: np.ndarray) -> tuple[int, int]:
    """Which whole word stands at `at`, or -1; and where it ends."""
    number, place = which_word(line, at, words), 0
    if number < 0:
        return -1, at
    for _ in range(number):
        place += 1 + u8(words, place)
    end = at + u8(words, place)
    return (number, end) if end == len(line) or u8(line, end) <= SPACE else (-1, at)


@checked_part
def _after_tag(line: np.ndarray, spoken: Dialect) -> int:
    for at in range(1, min(len(line), _MAX_TAG) if spoken.tagged else 0):
        if u8(line, at) == SPACE:
            return at + 1
    return len(line) if spoken.tagged else 0


@checked_part
def command_in(line: np.ndarray, spoken: Dialect) -> tuple[int, int, int]:
    """The role of the line's command, or -1; and where the command starts and ends."""
    start = _after_tag(line, spoken)
    number, end = _word_at(line, start, spoken.commands)
    return spoken.roles[number] if number >= 0 else -1, start, end


@checked_part
def _reply_in(line: np.ndarray, spoken: Dialect) -> tuple[int, int]:
    """Where the line's reply code or word starts and ends. They are equal if it has none."""
    if len(spoken.replies):
        start = 0 if len(line) and u8(line, 0) == _PLUS else _after_tag(line, spoken)
        return start, _word_at(line, start, spoken.replies)[1]
    code, end = decimal_at(line, 0)
    is_code = end == 3 and 100 <= code < 600 and (end == len(line) or u8(line, end) <= _HYPHEN)
    return 0, end if is_code else 0


@checked_part
def client_side(opening: Opening, spoken: Dialect) -> int:
    """The side that gives the commands, or -1 if the opening starts with neither a command nor a reply."""
    first, side = turn_bytes(opening, 0), opening.turns[0].side
    if opening.connection.protocol != TCP or len(first) < 4 or u8(first, 0) <= SPACE:
        return -1
    start, end = _reply_in(first, spoken)
    if start < end:
        return 1 - side
    return side if command_in(first, spoken)[0] >= 0 else -1


@checked_part
def _greets_as(greeting: np.ndarray, spoken: Dialect) -> bool:
    """The last protocol that it names counts, since a host's name comes first: "220 ftp.example ESMTP"."""
    for at in range(min(len(greeting), _GREETING_BYTES) - 1, 0, -1):
        named = which_word(greeting, at, _GREETING_WORDS)
        if named >= 0:
            return named == spoken.greeting
    return False


@checked_part
def _append_word(texts: Texts, transcript: int, word: np.ndarray) -> int:
    if transcript & SIZE_MASK > MAX_TRANSCRIPT - _LONGEST_WORD:
        return transcript
    return append_byte(texts, append_name(texts, transcript, word), SPACE)


@checked_part
def _telling_part(line: np.ndarray) -> int:
    """How much of a message's line goes into the transcript: its closing dot, or an attachment's header."""
    if len(line) == 1 and u8(line, 0) == _DOT:
        return 1
    return u8(_IN_MESSAGES, 0) if which_word(line, 0, _IN_MESSAGES) >= 0 else 0


@checked_part
def transcribe(opening: Opening, client: int, spoken: Dialect, texts: Texts) -> int:
    """The transcript, or 0 if the opening does not surely show this protocol."""
    transcript = commands = replies = evidence = 0
    in_message = server_spoke = False
    for number in range(len(opening.turns)):
        data, at = turn_bytes(opening, number), 0
        from_server = opening.turns[number].side != client
        server_spoke |= from_server
        while 0 <= at < len(data):
            line_end, following = line_at(data, at)
            line, at = data[at:line_end], following
            if from_server:
                start, end = _reply_in(line, spoken)
                replies += start < end
                if start < end and (u8(line, 0) == _STAR or (end < len(line) and u8(line, end) == _HYPHEN)):
                    continue  # more of this reply is to come
                in_message = decimal_at(line, 0)[0] == _SEND_MESSAGE
            elif in_message:
                start, end = 0, _telling_part(line)
                in_message = end != 1
            else:
                role, start, end = command_in(line, spoken)
                if role >= 0:
                    commands, evidence = commands + 1, max(evidence, role & _EVIDENCE)
                    in_message = role & SENDS_MESSAGE != 0
            if start < end:
                transcript = _append_word(texts, transcript, line[start:end])

    if not server_spoke:
        on_its_port = spoken.port in (opening.connection.src_port, opening.connection.dst_port)
        is_sure = commands >= 2 and evidence + on_its_port >= OWN
    elif evidence:
        is_sure = replies > 0
    else:
        is_sure = opening.turns[0].side != client and _greets_as(turn_bytes(opening, 0), spoken)
    return (transcript or append_byte(texts, 0, SPACE)) if is_sure else 0
