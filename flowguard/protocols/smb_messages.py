"""SMB's messages (MS-CIFS, MS-SMB and MS-SMB2), noted as the steps of a journal.

Each dialect's commands are first put into one form, so that what they mean is written once.
"""

from enum import IntFlag, auto
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flowguard.protocols.dcerpc import RPC_FIELDS, is_rpc, note_rpc
from flowguard.protocols.declaration import Column
from flowguard.protocols.files import file_kind
from flowguard.protocols.ip import TCP
from flowguard.protocols.journal import Step, add_name, note
from flowguard.protocols.ntlm import note_ntlm
from flowguard.protocols.opening import Opening, turn_bytes
from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be32, le16, le32, u8


class SmbSign(IntFlag):
    IPC_SHARE = auto()
    ADMIN_SHARE = auto()  # ADMIN$, or a whole drive
    SYSVOL_SHARE = auto()  # or NETLOGON: group policy and logon scripts
    OTHER_SHARE = auto()
    SHARE_REFUSED = auto()
    UNLISTED_PIPE = auto()  # not one of Windows' own
    FILE_WRITTEN = auto()  # or opened for that
    ADMIN_SHARE_WRITTEN = auto()
    PROGRAM_OPENED = auto()  # an executable or script, by its name or first bytes
    PROGRAM_WRITTEN = auto()
    VERSION_1 = auto()  # beyond the negotiation, which newer clients also begin in it
    ENCRYPTED = auto()
    MALFORMED_TRANSACTION = auto()
    OVERSIZED_TRANSACTION = auto()


SMB_FIELDS = (
    *RPC_FIELDS,
    *(Column(name, pa.int64()) for name in ("first_read", "first_read_tree", "transaction")),
)

# A wrong name or password, or an account that may not log in. The last two are SMB1's older codes.
LOGIN_REFUSALS = (
    *(0xC0000000 + code for code in (0x22, 0x64, 0x6A, 0x6D, 0x6E, 0x6F, 0x70, 0x71, 0x72)),
    *(0xC0000000 + code for code in (0x15B, 0x193, 0x224, 0x234)),
    0x00020002,
    0x00050001,
)
ACCESS_DENIED = 0xC0000022

_SMB1, _SMB2, _ENCRYPTED, _COMPRESSED = (
    int.from_bytes(bytes([mark]) + b"SMB") for mark in b"\xff\xfe\xfd\xfc"
)
_FRAME_SIZE, _SIZE_MASK, _FIRST_NETBIOS, _LAST_NETBIOS = 4, 0xFFFFFF, 0x81, 0x85
_HEADER_1, _HEADER_2, _TELLING_TURNS = 32, 64, 4

_SETUP_2, _CONNECT_2, _CREATE_2, _READ_2, _WRITE_2, _IOCTL_2 = 1, 3, 5, 8, 9, 11
_NEGOTIATE_1, _SETUP_1, _CONNECT_1, _CREATE_1, _OPEN_1, _READ_1, _WRITE_1 = b"\x72\x73\x75\xa2\x2d\x2e\x2f"
_CHAINED = (_SETUP_1, _CONNECT_1, _CREATE_1, _OPEN_1, _READ_1, _WRITE_1)
_TRANSACT, _TRANSACT_2, _TRANSACT_NT = 0x25, 0x32, 0xA0  # the next number continues each
_PIPE_PEEK, _PIPE_EXCHANGE_1, _PIPE_EXCHANGE_2, _RESERVED_SETUP = 0x23, 0x26, 0x11C017, 0x0E
_WRITE_ACCESS, _DIRECTORY, _OPEN_EXISTING, _OPEN_OR_CREATE = 0x50000006, 1, 1, 3
_CHANNELS_APART = 40503  # so that a context's number, added to one pipe's channel, does not give another's

# What a command does, where that is not yet a step.
_NOTHING, _TOKEN, _LOGIN_RESULT, _SHARE_RESULT, _READ_ASKED, _LATER_WRITE = range(-1, -7, -1)
_TERMINATED = -1


class _Command(NamedTuple):
    action: int  # one of those, or a step
    start: int  # of its name or data in the message
    size: int  # or _TERMINATED, for a name that ends in a zero
    value: int  # a file's handle, a status, or whether a file is opened for writing


@checked_part
def _is_for_writing(access: int, disposition: int, options: int) -> int:
    replaces = disposition not in (_OPEN_EXISTING, _OPEN_OR_CREATE)
    return int((replaces or access & _WRITE_ACCESS != 0) and not options & _DIRECTORY)


@checked_part
def _command_2(message: np.ndarray) -> _Command:
    """The places are those of MS-SMB2, section 2.2."""
    command, status, body = le16(message, 12), le32(message, 8), message[_HEADER_2:]
    if u8(message, 16) & 1:  # a response
        if command in (_SETUP_2, _CONNECT_2):
            return _Command(_LOGIN_RESULT if command == _SETUP_2 else _SHARE_RESULT, 0, 0, status)
        if command == _READ_2 and status == 0 and len(body) >= 8:
            return _Command(Step.READ.value, u8(body, 2), le32(body, 4), 0)
    elif command == _SETUP_2 and len(body) >= 16:
        return _Command(_TOKEN, le16(body, 12), le16(body, 14), 0)
    elif command == _CONNECT_2 and len(body) >= 8:
        return _Command(Step.SHARE.value, le16(body, 4), le16(body, 6), 0)
    elif command == _CREATE_2 and len(body) >= 48:
        writes = _is_for_writing(le32(body, 24), le32(body, 36), le32(body, 40))
        return _Command(Step.OPEN.value, le16(body, 44), le16(body, 46), writes)
    elif command in (_READ_2, _WRITE_2) and len(body) >= 32:
        at_start = le32(body, 8) | le32(body, 12) == 0
        if command == _WRITE_2:
            action = Step.WRITE.value if at_start else _LATER_WRITE
            return _Command(action, le16(body, 2), le32(body, 4), le32(body, 24))
        return _Command(_READ_ASKED if at_start else _NOTHING, 0, 0, 0)
    elif command == _IOCTL_2 and len(body) >= 32 and le32(body, 4) == _PIPE_EXCHANGE_2:
        return _Command(_LATER_WRITE, le32(body, 24), le32(body, 28), le32(body, 16))
    return _Command(_NOTHING, 0, 0, 0)


@checked_part
def _command_1(message: np.ndarray, command: int, words: np.ndarray, data: int) -> _Command:
    """The places are those of MS-CIFS, section 2.2.4. `data` is where the bytes after the words begin."""
    status = le32(message, 5)
    if u8(message, 9) & 0x80:  # a response
        if command in (_SETUP_1, _CONNECT_1):
            is_done = command == _SETUP_1 and len(words) >= 4 and u8(words, 0) != 0xFF  # a later one failed
            action = _LOGIN_RESULT if command == _SETUP_1 else _SHARE_RESULT
            return _Command(action, 0, 0, 0 if is_done else status)
        if command == _READ_1 and len(words) >= 14:
            return _Command(Step.READ.value, le16(words, 12), le16(words, 10), 0)
    elif command == _SETUP_1 and len(words) == 24:
        return _Command(_TOKEN, data, le16(words, 14), 0)
    elif command == _SETUP_1 and len(words) == 26:  # the account follows two passwords
        return _Command(Step.USER.value, data + le16(words, 14) + le16(words, 16), _TERMINATED, 0)
    elif command == _CONNECT_1 and len(words) >= 8:
        return _Command(Step.SHARE.value, data + le16(words, 6), _TERMINATED, 0)
    elif command == _CREATE_1 and len(words) >= 48:
        writes = _is_for_writing(le32(words, 15), le32(words, 35), le32(words, 39))
        return _Command(Step.OPEN.value, data, _TERMINATED, writes)
    elif command == _OPEN_1 and len(words) >= 30:
        return _Command(Step.OPEN.value, data, _TERMINATED, int(u8(words, 6) & 3 in (1, 2)))
    elif command == _READ_1 and len(words) >= 10 and le32(words, 6) == 0:
        return _Command(_READ_ASKED, 0, 0, 0)
    elif command == _WRITE_1 and len(words) >= 24:
        action = Step.WRITE.value if le32(words, 6) == 0 else _LATER_WRITE
        return _Command(action, le16(words, 22), le16(words, 20), le16(words, 4))
    elif command == _TRANSACT and len(words) >= 32 and le16(words, 28) == _PIPE_EXCHANGE_1:
        return _Command(_LATER_WRITE, le16(words, 24), le16(words, 22), le16(words, 30))
    return _Command(_NOTHING, 0, 0, 0)


@checked_part
def _transaction_signs(command: int, words: np.ndarray, found: Any) -> int:
    """What no client sends, and what overflows in SMB1 servers are reached by."""
    is_malformed = is_oversized = False
    if command - 1 in (_TRANSACT, _TRANSACT_2, _TRANSACT_NT):
        is_malformed = found.transaction > 0 and found.transaction & 1 << (command - 1) % 16 == 0
    elif command == _TRANSACT_NT and len(words) >= 31:
        is_malformed, is_oversized = le32(words, 27) > le32(words, 7), le32(words, 7) > 0xFFFF
    elif command in (_TRANSACT, _TRANSACT_2) and len(words) >= 28:
        function = le16(words, 28) if len(words) >= 30 else 0
        peeks_nothing = function == _PIPE_PEEK and len(words) >= 32 and le16(words, 30) == 0
        is_reserved = command == _TRANSACT_2 and function == _RESERVED_SETUP
        is_malformed = le16(words, 22) > le16(words, 2) or peeks_nothing or is_reserved
    if command in (_TRANSACT, _TRANSACT_2, _TRANSACT_NT):  # a bit for each kind that was begun
        found.transaction = max(found.transaction, 0) | 1 << command % 16
    return (
        SmbSign.MALFORMED_TRANSACTION.value * is_malformed
        | SmbSign.OVERSIZED_TRANSACTION.value * is_oversized
    )


@checked_part
def _name_span(message: np.ndarray, command: _Command, is_wide: bool) -> tuple[int, int]:
    """It ends past the message if the name is cut short."""
    if command.size != _TERMINATED:
        return command.start, command.start + command.size
    start = end = command.start + (command.start & is_wide)
    while end + is_wide < len(message) and u8(message, end) | u8(message, end + is_wide):
        end += 1 + is_wide
    return start, end if end + is_wide < len(message) else len(message) + 1


@checked_part
def _note_command(
    message: np.ndarray, command: _Command, number: int, tree: int, is_wide: bool, found: Any, texts: Texts
) -> None:
    step, key, value = command.action, tree, command.value
    start, end = _name_span(message, command, is_wide)
    data = message[start:end]
    has_name = step in (Step.USER.value, Step.SHARE.value, Step.OPEN.value)
    if step == _TOKEN:
        note_ntlm(data, found, texts)
    elif step == _LOGIN_RESULT and (value == 0 or value in LOGIN_REFUSALS):
        step = Step.REFUSED.value if value else Step.ACCEPTED.value
    elif step == _SHARE_RESULT:
        found.smb_signs |= SmbSign.SHARE_REFUSED.value * (value == ACCESS_DENIED)
        step, value = _NOTHING if value else Step.CONNECTED.value, number
    elif step == Step.SHARE.value:
        key = number
    elif step == _READ_ASKED:
        found.first_read, found.first_read_tree = number, tree
    elif step in (Step.READ.value, Step.WRITE.value, _LATER_WRITE):
        if step == Step.READ.value and number == found.first_read:
            key, found.first_read = found.first_read_tree, -1
        elif step == Step.READ.value:
            step = _NOTHING
        if is_rpc(data):
            note_rpc(data, value * _CHANNELS_APART, found, texts)
            found.awaits_result, step = 0, _NOTHING  # the session's own login is the one that counts
        elif step > 0:
            value = file_kind(data)
    if (
        step > 0
        and not (has_name and end > len(message))
        and note(found, texts, step, key, value)
        and has_name
    ):
        add_name(found, texts, data, is_wide)


@checked_part
def _note_frame(frame: np.ndarray, found: Any, texts: Texts) -> None:
    """SMB1 chains commands under one header. SMB2 gives each a header, which says where the next is."""
    is_first_version = be32(frame, 0) == _SMB1
    at, code = (_HEADER_1, u8(frame, 4)) if is_first_version else (0, 0)
    while at + (1 if is_first_version else _HEADER_2) <= len(frame):
        if is_first_version:
            message, end = frame, at + 1 + 2 * u8(frame, at)
            if end > len(frame):
                break
            words = frame[at + 1 : end]
            command = _command_1(frame, code, words, end + 2)
            number, tree, is_wide = le16(frame, 30), le16(frame, 24), u8(frame, 11) & 0x80 != 0
            found.smb_signs |= SmbSign.VERSION_1.value * (code != _NEGOTIATE_1)
            if not u8(frame, 9) & 0x80:
                found.smb_signs |= _transaction_signs(code, words, found)
            is_chained = code in _CHAINED and len(words) >= 4 and u8(words, 0) != 0xFF
            code, following = (u8(words, 0), le16(words, 2)) if is_chained else (0, 0)
        else:
            message, end = frame[at:], at + _HEADER_2
            command = _command_2(message)
            number, tree, is_wide = le32(message, 24), le32(message, 36), True
            following = at + le32(message, 20)
        if command.action != _NOTHING:
            _note_command(message, command, number, tree, is_wide, found, texts)
        if following < end:  # commands that overlap could each be made to search the whole frame
            break
        at = following


def read_smb(opening: Opening, found: Any, texts: Texts) -> bool:
    for number in range(len(opening.turns) if opening.connection.protocol == TCP else 0):
        if number == _TELLING_TURNS and found.smb_signs < 0:
            break
        turn, at = turn_bytes(opening, number), 0
        while at + 2 * _FRAME_SIZE < len(turn):
            kind, start = u8(turn, at), at + _FRAME_SIZE
            at = start + (be32(turn, at) & _SIZE_MASK)
            if _FIRST_NETBIOS <= kind <= _LAST_NETBIOS:  # a session's start on port 139, or a keep-alive
                continue
            mark = be32(turn, start)
            if kind or mark not in (_SMB1, _SMB2, _ENCRYPTED, _COMPRESSED) or at < start + _HEADER_1:
                break
            found.smb_signs = max(found.smb_signs, 0) | SmbSign.ENCRYPTED.value * (mark == _ENCRYPTED)
            if mark in (_SMB1, _SMB2):
                _note_frame(turn[start:at], found, texts)
    return bool(found.smb_signs >= 0)
