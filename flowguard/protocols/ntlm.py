"""NTLM (MS-NLMP): the names in an AUTHENTICATE message. SMB and DCE-RPC carry one, and so may HTTP."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.http_messages import status_at
from flowguard.protocols.ip import TCP
from flowguard.protocols.journal import JOURNAL, Step, Steps, add_name, note
from flowguard.protocols.logons import LOGON_COLUMNS, LogonSign, logon_records, logons_of, merge_logons
from flowguard.protocols.logs import Arrays, SideLog
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.scanning import BASE64_VALUES, find, line_at, literal, which_word, word_list
from flowguard.protocols.tallies import is_like, stated
from flowguard.protocols.texts import ESCAPE_SIZE, Texts
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import le16, le32, u8

_AUTHENTICATE = literal(b"NTLMSSP\0\3\0\0\0")
_RESPONSE_AT, _USER_AT, _COMPUTER_AT, _FLAGS_AT, _HEADER_SIZE = 20, 36, 44, 60, 64
_V1_RESPONSE_SIZE, _UNICODE = 24, 1

_CHALLENGES, _FIRST_SUCCESS, _FIRST_ERROR = (401, 407), 200, 400
_HEADERS = word_list(b"authorization: n", b"proxy-authorization: n")  # NTLM or Negotiate
_SPACE, _UPPER_A, _UPPER_Z = b" AZ"

# Never filled: it reserves the end of the texts' buffer, where a header's token is decoded.
_MAX_TOKEN = 2048
_TOKEN_ROOM = Column("token_room", pa.binary(), limit=_MAX_TOKEN // ESCAPE_SIZE)


@checked_part
def note_ntlm(token: np.ndarray, found: Any, texts: Texts) -> bool:
    """Note who logs in, if this security token holds the message that says so."""
    start = find(token, 0, _AUTHENTICATE)
    if start < 0:
        return False
    found.logon_signs = max(found.logon_signs, 0) | LogonSign.NTLM.value
    message = token[start:]
    if len(message) < _HEADER_SIZE:
        return True
    if le16(message, _RESPONSE_AT) == _V1_RESPONSE_SIZE:
        found.logon_signs |= LogonSign.NTLM_V1.value
    for step, field in ((Step.USER.value, _USER_AT), (Step.COMPUTER.value, _COMPUTER_AT)):
        size, at = le16(message, field), le32(message, field + 4)
        if (size == 0 or at + size <= len(message)) and note(found, texts, step, 0, 0):
            add_name(found, texts, message[at : at + size], u8(message, _FLAGS_AT) & _UNICODE != 0)
    return True


def ntlm_logons(steps: Steps, read: Arrays) -> Arrays:
    accounts = _without_domain(steps.names(Step.USER))
    return logons_of(steps, accounts, steps.names(Step.COMPUTER), read["logon_signs"])


def logged_logons(
    is_ntlm: np.ndarray, user: pa.Array, computer: pa.Array, accepted: np.ndarray, refused: np.ndarray
) -> dict[str, pa.Array]:
    """A log leaves an anonymous login's name out."""
    account = pc.if_else(is_ntlm, _without_domain(user).fill_null(""), None)
    return logon_records(account, computer, accepted, refused, is_ntlm * LogonSign.NTLM.value)


def _without_domain(accounts: pa.Array) -> pa.Array:
    """A journal has a slash after the domain, and a log a backslash. One before an x begins an escape."""
    return pc.replace_substring_regex(accounts, r"^.*(/|\\\\)|^[^\\]*\\([^x])", r"\2")


@checked_part
def _decode_base64(text: np.ndarray, decoded: np.ndarray) -> int:
    """Gives the number of bytes."""
    size = bits = held = 0
    for at in range(len(text)):
        digit = BASE64_VALUES[u8(text, at)]
        if digit < 0 or size == len(decoded):
            break
        bits, held = (bits << 6 | digit) & 0xFFFF, held + 6
        if held >= 8:
            held -= 8
            decoded[size] = bits >> held & 0xFF
            size += 1
    return size


@checked_part
def _note_requests(turn: np.ndarray, found: Any, texts: Texts) -> bool:
    decoded = texts.buffer[len(texts.buffer) - _MAX_TOKEN :]
    logs_in, start = False, 0
    while start >= 0:
        end, following = line_at(turn, start)
        if which_word(turn, start, _HEADERS) >= 0:
            token = end
            while token > start and u8(turn, token - 1) != _SPACE:
                token -= 1
            logs_in |= note_ntlm(decoded[: _decode_base64(turn[token:end], decoded)], found, texts)
        start = following
    return logs_in


@checked_part
def _may_be_http(turn: np.ndarray) -> bool:
    capitals = 0
    for at in range(min(len(turn), 3)):
        capitals += _UPPER_A <= u8(turn, at) <= _UPPER_Z
    return capitals == 3


def _read_http(opening: Opening, found: Any, texts: Texts) -> bool:
    """Only a request that follows a challenge is searched, unless the capture lacks the replies."""
    if opening.connection.protocol != TCP or not _may_be_http(turn_bytes(opening, 0)):
        return False
    challenged, awaits_result = len(opening.turns) == 1, False
    for number in range(len(opening.turns)):
        turn = turn_bytes(opening, number)
        status = status_at(turn, 0)
        if status >= 0:
            challenged = status in _CHALLENGES
            if awaits_result and (challenged or _FIRST_SUCCESS <= status < _FIRST_ERROR):
                note(found, texts, Step.REFUSED.value if challenged else Step.ACCEPTED.value, 0, 0)
            awaits_result &= status < _FIRST_SUCCESS
        elif challenged:
            awaits_result |= _note_requests(turn, found, texts)
    return bool(found.logon_signs > 0)


def _derive(read: Arrays) -> Arrays:
    return ntlm_logons(Steps.of(read["journal"]), read)


def _from_zeek(fields: Arrays) -> Arrays:
    accepted, refused = is_like(fields["success"], "^t"), is_like(fields["success"], "^f")
    is_login = stated(fields["account"]) | stated(fields["workstation"]) | accepted
    return logged_logons(is_login, fields["account"], fields["workstation"], accepted, refused)


NTLM = Protocol(
    "ntlm",
    LOGON_COLUMNS,
    openings=OpeningParser(opening_kernel(_read_http), (JOURNAL, _TOKEN_ROOM), _derive),
    names_flows=False,
    logs=(
        SideLog(
            "zeek",
            "ntlm",
            {"account": "username", "workstation": "hostname", "success": "success"},
            _from_zeek,
            transport=TCP,
            signatures=("server_nb_computer_name", "domainname"),
        ),
    ),
    merge=merge_logons,
)
