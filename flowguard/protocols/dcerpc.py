"""DCE-RPC (C706 and MS-RPCE), over TCP or an SMB pipe: which interfaces are bound, and what is called."""

from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.ip import TCP
from flowguard.protocols.journal import JOURNAL, Step, Steps, latest, note
from flowguard.protocols.logons import LOGON_COLUMNS
from flowguard.protocols.logs import Arrays, FlowRecords, Service, SideLog
from flowguard.protocols.ntlm import note_ntlm, ntlm_logons
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.rpc_tables import ENDPOINTS, Operation
from flowguard.protocols.scanning import has_at, literal
from flowguard.protocols.tallies import all_bits, flows_of, stated, total, whole_numbers
from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be16, be32, le16, le32, u8

INTERFACES = Column("rpc_interfaces", pa.uint32(), since=2)
OPERATIONS = Column("rpc_operations", pa.uint32(), since=2)
CALLS = Column("rpc_calls", pa.uint16(), since=2)
NETLOGON_ATTEMPTS = Column("netlogon_attempts", pa.uint16(), since=2)
RPC_COLUMNS = (INTERFACES, OPERATIONS, CALLS, NETLOGON_ATTEMPTS)
RPC_FIELDS = (JOURNAL, Column("awaits_result", pa.int64()))

_REQUEST, _RESPONSE, _FAULT, _BIND, _ALTER_CONTEXT, _AUTH3 = 0, 2, 3, 11, 14, 16
_VERSION, _FIRST_FRAGMENT, _LITTLE_ENDIAN = 5, 1, 0x10
_HEADER_SIZE, _TRAILER_SIZE, _UUID_SIZE, _SYNTAX_SIZE = 16, 8, 16, 20
_TYPE_AT, _FLAGS_AT, _FORMAT_AT, _SIZE_AT, _TOKEN_SIZE_AT = 2, 3, 4, 8, 10
_CONTEXT_AT, _NUMBER_AT, _STATUS_AT, _CONTEXT_COUNT_AT, _CONTEXTS_AT = 20, 22, 24, 24, 28
_PRIVACY_LEVEL = 6
_DENIALS = (5, 0x721)  # access is denied, and an error of the security package
_TELLING_TURNS = 2

_UUIDS = literal(b"".join(UUID(each.uuid).bytes + UUID(each.uuid).bytes_le for each in ENDPOINTS))
_INTERFACE_BITS = np.array([each.interface.value for each in ENDPOINTS])
_LISTED = [
    (row, number, name, operation)
    for row, endpoint in enumerate(ENDPOINTS)
    for operation, names in endpoint.operations.items()
    for number, name in names.items()
]
_UNLISTED_NUMBER = 1 + max(number for _, number, _, _ in _LISTED)
_OPERATION_BITS = np.zeros((len(ENDPOINTS), _UNLISTED_NUMBER + 1), np.int64)
for _row, _number, _, _operation in _LISTED:
    _OPERATION_BITS[_row, _number] = _operation


@checked_part
def _short(data: np.ndarray, at: int) -> int:
    """In the byte order that the sender chose."""
    return int(le16(data, at) if u8(data, _FORMAT_AT) == _LITTLE_ENDIAN else be16(data, at))


@checked_part
def is_rpc(data: np.ndarray) -> bool:
    if len(data) < _HEADER_SIZE or u8(data, 0) != _VERSION or u8(data, 1) > 1:
        return False
    kind = u8(data, _TYPE_AT)
    is_known = kind in (_REQUEST, _RESPONSE, _FAULT) or _BIND <= kind <= _AUTH3
    is_format = le32(data, _FORMAT_AT) in (0, _LITTLE_ENDIAN)
    return bool(
        is_known and is_format and _short(data, _SIZE_AT) >= _HEADER_SIZE + _short(data, _TOKEN_SIZE_AT)
    )


@checked_part
def _note_contexts(message: np.ndarray, channel: int, found: Any, texts: Texts) -> None:
    at, order = _CONTEXTS_AT, u8(message, _FORMAT_AT) == _LITTLE_ENDIAN
    for _ in range(u8(message, _CONTEXT_COUNT_AT)):
        if at + 4 + _UUID_SIZE > len(message):
            break
        row = len(_INTERFACE_BITS) - 1
        while row:
            start = (2 * row + order) * _UUID_SIZE
            if has_at(message, at + 4, _UUIDS[start : start + _UUID_SIZE]):
                break
            row -= 1
        note(found, texts, Step.BIND.value, channel + _short(message, at), row)
        at += 4 + _SYNTAX_SIZE * (1 + u8(message, at + 2))


@checked_part
def note_rpc(data: np.ndarray, channel: int, found: Any, texts: Texts) -> None:
    """Note a run of messages. A context's number is added to `channel`, which tells one pipe from another."""
    at = 0
    while is_rpc(data[at:]):
        size = _short(data[at:], _SIZE_AT)
        message = data[at : at + size]
        at += len(message)
        kind, token_size = u8(message, _TYPE_AT), _short(message, _TOKEN_SIZE_AT)
        token = size - token_size
        if token_size and token <= len(message):
            if u8(message, token - _TRAILER_SIZE + 1) == _PRIVACY_LEVEL:
                found.rpc_operations = Operation.SEALED.value
            if kind in (_ALTER_CONTEXT, _AUTH3) and note_ntlm(message[token:], found, texts):
                found.awaits_result = 1
        if kind in (_BIND, _ALTER_CONTEXT) and len(message) >= _CONTEXTS_AT:
            _note_contexts(message, channel, found, texts)
        elif kind == _REQUEST and len(message) >= _NUMBER_AT + 2:
            if u8(message, _FLAGS_AT) & _FIRST_FRAGMENT:
                context = channel + _short(message, _CONTEXT_AT)
                note(found, texts, Step.CALL.value, context, _short(message, _NUMBER_AT))
        elif kind in (_RESPONSE, _FAULT) and found.awaits_result == 1 and len(message) >= _STATUS_AT + 4:
            # A login has no answer of its own: the first call after it either works or is denied.
            status = min(le32(message, _STATUS_AT), be32(message, _STATUS_AT))
            is_denied = kind == _FAULT and status in _DENIALS
            note(found, texts, Step.REFUSED.value if is_denied else Step.ACCEPTED.value, 0, 0)
            found.awaits_result = 0


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    shown = False
    for number in range(len(opening.turns) if opening.connection.protocol == TCP else 0):
        if number == _TELLING_TURNS and not shown:
            break
        turn = turn_bytes(opening, number)
        if is_rpc(turn) and (shown or _short(turn, _SIZE_AT) <= opening.turns[number].size):
            note_rpc(turn, 0, found, texts)
            shown = True
    return shown


def _merge(records: FlowRecords) -> Arrays:
    """A call is to the interface that was last bound on its channel. Logs show only one channel."""
    if "rpc_endpoint" not in records:
        return {}
    endpoints, numbers = records.column("rpc_endpoint"), records.column("rpc_number")
    binds, calls = stated(endpoints), stated(numbers)
    channels = whole_numbers(records.column("rpc_channel")) if "rpc_channel" in records else 0
    bound_at = latest(binds, flows_of(records), channels)
    row, unbound = whole_numbers(endpoints)[bound_at], bound_at < 0
    operations = _OPERATION_BITS[row, np.minimum(whole_numbers(numbers), _UNLISTED_NUMBER)] * calls
    attempts = operations == Operation.CHANNEL_ATTEMPT
    return {
        INTERFACES.name: all_bits(records, INTERFACES, pa.array(_INTERFACE_BITS[row], mask=unbound)),
        OPERATIONS.name: all_bits(records, OPERATIONS, pa.array(operations, mask=unbound)),
        CALLS.name: total(records, CALLS, pa.array(calls, mask=~(binds | calls))),
        NETLOGON_ATTEMPTS.name: total(records, NETLOGON_ATTEMPTS, pa.array(attempts, mask=unbound)),
    }


def rpc_of(steps: Steps, read: Arrays) -> Arrays:
    records = {
        "rpc_endpoint": steps.values(Step.BIND),
        "rpc_number": steps.values(Step.CALL),
        "rpc_channel": pa.array(steps.key),
    }
    merged = _merge(steps.as_records(records))
    sealed = read[OPERATIONS.name].fill_null(0)
    return {**merged, OPERATIONS.name: pc.bit_wise_or(merged[OPERATIONS.name], sealed)}


def _derive(read: Arrays) -> Arrays:
    steps = Steps.of(read["journal"])
    return {**rpc_of(steps, read), **ntlm_logons(steps, read)}


def _rows_of(texts: pa.Array, listed: list[str]) -> pa.Array:
    rows = pc.index_in(pc.ascii_lower(texts), pa.array([each.lower() for each in listed]))
    return pc.if_else(texts.is_valid(), rows.fill_null(0), None)


def _from_zeek(fields: Arrays) -> Arrays:
    names = pa.array([f"{ENDPOINTS[row].name} {name}" for row, _, name, _ in _LISTED])
    called = pc.binary_join_element_wise(fields["endpoint"], fields["operation"], " ")
    listed = pa.array([number for _, number, _, _ in _LISTED]).take(pc.index_in(called, names))
    unnamed = pc.extract_regex(fields["operation"], r"^unknown-(?P<number>\d{1,5})$")
    number = pc.coalesce(listed, pc.struct_field(unnamed, "number").cast(pa.int64()), _UNLISTED_NUMBER)
    by_name = _rows_of(fields["endpoint"], [each.name for each in ENDPOINTS])
    by_uuid = _rows_of(fields["endpoint"], [f"unknown-{each.uuid}" for each in ENDPOINTS])
    return {
        "rpc_endpoint": pc.max_element_wise(by_name, by_uuid),  # Zeek has no name for some that are listed
        "rpc_number": number,
    }


def calls_from_eve(fields: Arrays) -> Arrays:
    return {
        "rpc_endpoint": _rows_of(fields["uuid"], [each.uuid for each in ENDPOINTS]),
        "rpc_number": pc.min_element_wise(fields["opnum"], 0xFFFF, skip_nulls=False).cast(
            pa.int64(), safe=False
        ),
    }


DCERPC = Protocol(
    "dcerpc",
    (*RPC_COLUMNS, *LOGON_COLUMNS),
    openings=OpeningParser(opening_kernel(_read), RPC_FIELDS, _derive),
    logs=(
        SideLog(
            "zeek",
            "dce_rpc",
            {"endpoint": "endpoint", "operation": "operation"},
            _from_zeek,
            transport=TCP,
            signatures=("named_pipe", "endpoint, operation"),
        ),
        SideLog(
            "eve",
            "dcerpc",
            {"uuid": "dcerpc.interfaces.0.uuid", "opnum": "dcerpc.req.opnum"},
            calls_from_eve,
            numbers=("opnum",),
        ),
    ),
    merge=_merge,
    services=(Service("dcerpc", "dcerpc dce_rpc"),),
)
