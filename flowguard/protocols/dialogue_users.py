"""The user who logs in to FTP, SMTP, POP3 or IMAP. What might be a password is never taken for a name."""

import numpy as np

from flowguard.protocols.dialogue import (
    NAMES_USER,
    SASL_LOGIN,
    SASL_PLAIN,
    SENDS_MESSAGE,
    SPACE,
    Dialect,
    command_in,
)
from flowguard.protocols.logins import MAX_USER
from flowguard.protocols.opening import Opening, turn_bytes
from flowguard.protocols.scanning import BASE64_VALUES, line_at, which_word, word_list
from flowguard.protocols.texts import SIZE_MASK, Texts, append_printable, append_text
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import u8

_PROMPTS, _ASKS_FOR_MESSAGE = word_list(b"334", b"+ "), word_list(b"354")
_PADDING, _QUOTE, _BRACE = b'="{'


@checked_part
def _plain_user(argument: np.ndarray, spoken: Dialect, texts: Texts) -> int:
    """In IMAP, the password follows on the same line."""
    start, end = 0, len(argument)
    if spoken.tagged and end:
        closer = _QUOTE if u8(argument, 0) == _QUOTE else SPACE
        start = end = 1 if closer == _QUOTE else 0
        while end < len(argument) and u8(argument, end) != closer:
            end += 1
        if end == len(argument) or u8(argument, 0) == _BRACE:  # a size in braces: the name comes later
            return 0
    return append_text(texts, 0, argument[start:end]) if end - start <= MAX_USER else 0


@checked_part
def _encoded_user(encoded: np.ndarray, wanted: int, texts: Texts) -> int:
    """One of the fields between zeros in base64: LOGIN's only one, or the second of PLAIN's three."""
    user = field = bits = bit_count = 0
    for at in range(len(encoded)):
        if u8(encoded, at) == _PADDING:
            break
        if BASE64_VALUES[u8(encoded, at)] < 0 or user & SIZE_MASK > MAX_USER:
            return 0
        bits, bit_count = bits << 6 & 0xFFFF | BASE64_VALUES[u8(encoded, at)], bit_count + 6
        if bit_count >= 8:
            bit_count -= 8
            byte = bits >> bit_count & 0xFF
            if byte == 0:
                field += 1
            elif field == wanted:
                user = append_printable(texts, user, byte)
            elif field > wanted:  # the password has begun, so the name was whole
                return user if wanted else 0
    return 0 if wanted or user & SIZE_MASK > MAX_USER else user


@checked_part
def _prompted_user(opening: Opening, number: int, at: int, role: int, spoken: Dialect, texts: Texts) -> int:
    """From the client's next line, which starts at `at` of this turn or else follows the server's prompt."""
    data = turn_bytes(opening, number)
    if at == len(data):
        # If a packet was lost, that line could be the password. Only a name is answered by another prompt.
        needed = number + (3 if role & SASL_LOGIN else 2)
        if needed >= len(opening.turns):
            return 0
        if role & SASL_LOGIN and which_word(turn_bytes(opening, needed), 0, _PROMPTS) < 0:
            return 0
        data, at = turn_bytes(opening, number + 2), 0
    end, following = line_at(data, at)
    if following < 0 or command_in(data[at:end], spoken)[0] >= 0:
        return 0
    return _encoded_user(data[at:end], np.int64(role & SASL_PLAIN != 0), texts)


@checked_part
def last_user(opening: Opening, client: int, spoken: Dialect, texts: Texts) -> int:
    """The user of the last login before any message is sent, whose lines could look like commands."""
    user, used = 0, texts.used[0]
    for number in range(len(opening.turns)):
        data, at = turn_bytes(opening, number), 0
        while at < len(data):
            line_end, following = line_at(data, at)
            if following < 0:
                break
            line, at = data[at:line_end], following
            if opening.turns[number].side != client:
                if which_word(line, 0, _ASKS_FOR_MESSAGE) >= 0:
                    return user
                continue
            role, _, end = command_in(line, spoken)
            if role < 0 or not role & (NAMES_USER | SASL_LOGIN | SASL_PLAIN | SENDS_MESSAGE):
                continue
            if role & SENDS_MESSAGE:
                return user
            texts.used[0], argument = used, line[end + 1 :]  # each name is written over the one before
            if role & NAMES_USER:
                user = _plain_user(argument, spoken, texts)
            elif len(argument):
                user = _encoded_user(argument, np.int64(role & SASL_PLAIN != 0), texts)
            else:
                user = _prompted_user(opening, number, at, role, spoken, texts)
    return user
