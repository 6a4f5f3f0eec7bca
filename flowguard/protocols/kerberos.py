"""Kerberos (RFC 4120) between a client and its KDC: who asks for which ticket, and what comes of it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.ip import TCP
from flowguard.protocols.journal import JOURNAL, MAX_NAME, Step, Steps, add_name, note
from flowguard.protocols.logons import LOGON_COLUMNS, LogonSign, logon_records, logons_of
from flowguard.protocols.logs import Arrays, FlowRecords, Service, SideLog
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.scanning import literal
from flowguard.protocols.tallies import bit_set, fitting, is_like, most_telling, total
from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_part
from flowguard.runtime.words import be32, u8

SERVICE = Column("kerberos_service", pa.string(), limit=255, since=2)
REQUESTS = Column("kerberos_requests", pa.uint16(), since=2)

_AS_REQUEST, _AS_REPLY, _TGS_REQUEST, _TGS_REPLY, _ERROR = 0x6A, 0x6B, 0x6C, 0x6D, 0x7E
_INTEGER, _SEQUENCE, _FIRST_FIELD = 0x02, 0x30, 0xA0
_VERSION, _LENGTH_SIZE, _TELLING_TURNS = 5, 4, 2

# A path to a value: the number of the field to take in each sequence, a hexadecimal digit for each.
# The last digit is the first step, and a leading 1 ends the path.
_REQUEST_VERSION, _PROOFS, _REQUEST_CLIENT, _REQUEST_SERVICE = 0x11, 0x13, 0x1114, 0x1134
_CIPHERS, _ADDRESSES = 0x184, 0x194
_REPLY_VERSION, _REPLY_CLIENT, _TICKET_SERVICE, _TICKET_CIPHER = 0x10, 0x114, 0x11205, 0x10305
_ERROR_CODE, _PROOF_TYPE, _ADDRESS_TYPE, _ADDRESS = 0x16, 0x11, 0x10, 0x11

_WEAK_CIPHERS = (1, 2, 3, 23, 24)  # DES and RC4
_CERTIFICATE_PROOFS = (14, 15, 16)
_OTHER_PROOFS = (2, 136, 138, 151)  # a timestamp, FAST's armour and challenge, and SPAKE
_FOR_USER = (129, 130)
_NETBIOS = 20
_UNKNOWN_USER, _UNKNOWN_SERVICE = 6, 7
# A demand for pre-authentication is how every login begins, so it is no refusal.
_REFUSALS = {
    _UNKNOWN_USER: "C_PRINCIPAL_UNKNOWN",
    12: "ERR_POLICY",
    18: "CLIENT_REVOKED",
    23: "KEY_EXPIRED",
    24: "PREAUTH_FAILED",
}
_REFUSAL_CODES = tuple(_REFUSALS)
_SEPARATOR = literal(b"/")


@checked_part
def _content(data: np.ndarray, at: int) -> tuple[int, int]:
    """Where a DER element's content starts and should end; or -1 twice. Both lie past `at`."""
    if at < 0 or at + 2 > len(data):
        return -1, -1
    size, start = u8(data, at + 1), at + 2
    if size >= 0x80:
        start, size = start + size - 0x80, 0
        if start > min(len(data), at + 2 + _LENGTH_SIZE):
            return -1, -1
        for place in range(at + 2, start):
            size = size << 8 | u8(data, place)
    return start, start + size


@checked_part
def _follow(data: np.ndarray, at: int, path: int) -> int:
    """The element at the end of a path, or -1. Field 0 of what is no sequence is its content."""
    while path > 1 and 0 <= at < len(data):
        is_sequence = u8(data, at) == _SEQUENCE
        at, end = _content(data, at)
        if is_sequence:
            end = min(end, len(data))
            while 0 <= at < end and u8(data, at) != _FIRST_FIELD + (path & 15):
                at = _content(data, at)[1]
            at = _content(data, at)[0] if at < end else -1
        path >>= 4
    return at if at < len(data) else -1


@checked_part
def _integer(data: np.ndarray, at: int, path: int) -> int:
    """A number from 0 to 32,767, or -1."""
    at = _follow(data, at, path)
    start, end = _content(data, at)
    if (
        not 0 < start < end <= min(len(data), start + 2)
        or u8(data, at) != _INTEGER
        or u8(data, start) >= 0x80
    ):
        return -1
    return u8(data, start) if end == start + 1 else u8(data, start) << 8 | u8(data, start + 1)


@checked_part
def _note_principal(data: np.ndarray, at: int, step: int, found: Any, texts: Texts) -> None:
    """A name's parts, with slashes between them."""
    first, end = _content(data, at)
    if not 0 < first < end <= min(len(data), first + MAX_NAME) or not note(found, texts, step, 0, 0):
        return
    at = first
    while 0 <= at < end:
        if at > first:
            add_name(found, texts, _SEPARATOR, False)
        start, at = _content(data, at)
        add_name(found, texts, data[max(start, 0) : max(min(at, end), 0)], False)


@checked_part
def _read_request(data: np.ndarray, body: int, found: Any, texts: Texts) -> int:
    signs, found.unproven = 0, 1
    at, end = _content(data, _follow(data, body, _PROOFS))
    while 0 <= at < min(end, len(data)):
        proof = _integer(data, at, _PROOF_TYPE)
        signs |= LogonSign.CERTIFICATE.value * (proof in _CERTIFICATE_PROOFS)
        signs |= LogonSign.IMPERSONATION.value * (proof in _FOR_USER)
        if proof in _CERTIFICATE_PROOFS or proof in _OTHER_PROOFS:
            found.unproven = 0
        at = _content(data, at)[1]
    first_choice = _content(data, _follow(data, body, _CIPHERS))[0]
    if first_choice < 0:  # cut short, perhaps before its proof
        found.unproven = 0
    signs |= LogonSign.WEAK_REQUEST.value * (_integer(data, first_choice, 1) in _WEAK_CIPHERS)
    at, end = _content(data, _follow(data, body, _ADDRESSES))
    while 0 <= at < min(end, len(data)):
        start, stop = _content(data, _follow(data, at, _ADDRESS))
        is_name = _integer(data, at, _ADDRESS_TYPE) == _NETBIOS and 0 < stop <= len(data)
        if is_name and note(found, texts, Step.COMPUTER.value, 0, 0):
            add_name(found, texts, data[start:stop], False)
        at = _content(data, at)[1]
    return signs


@checked_part
def _read_message(data: np.ndarray, found: Any, texts: Texts) -> bool:
    if len(data) == 0 or not (_AS_REQUEST <= u8(data, 0) <= _TGS_REPLY or u8(data, 0) == _ERROR):
        return False
    kind, body = u8(data, 0), _content(data, 0)[0]
    asks = kind in (_AS_REQUEST, _TGS_REQUEST)
    if not 0 <= body < len(data) or u8(data, body) != _SEQUENCE:
        return False
    if _integer(data, body, _REQUEST_VERSION if asks else _REPLY_VERSION) != _VERSION:
        return False
    signs = max(found.logon_signs, 0)
    found.kerberos_requests = max(found.kerberos_requests, 0) + asks
    if kind == _ERROR:
        code = _integer(data, body, _ERROR_CODE)
        signs |= LogonSign.UNKNOWN_USER.value * (code == _UNKNOWN_USER)
        signs |= LogonSign.UNKNOWN_SERVICE.value * (code == _UNKNOWN_SERVICE)
        if code in _REFUSAL_CODES and found.last_request != _TGS_REQUEST:
            note(found, texts, Step.REFUSED.value, 0, 0)
        found.logon_signs = signs
        return True
    signs |= LogonSign.INITIAL_TICKET.value if kind <= _AS_REPLY else LogonSign.SERVICE_TICKET.value
    client, service = (_REQUEST_CLIENT, _REQUEST_SERVICE) if asks else (_REPLY_CLIENT, _TICKET_SERVICE)
    for step, path in ((Step.USER.value, client), (Step.SERVICE.value, service)):
        _note_principal(data, _follow(data, body, path), step, found, texts)
    if asks:
        signs |= _read_request(data, body, found, texts)
        found.last_request = kind
    else:
        signs |= LogonSign.WEAK_TICKET.value * (_integer(data, body, _TICKET_CIPHER) in _WEAK_CIPHERS)
    if kind == _AS_REPLY:
        signs |= LogonSign.NO_PREAUTHENTICATION.value * (found.unproven == 1)
        note(found, texts, Step.ACCEPTED.value, 0, 0)
    found.logon_signs = signs
    return True


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    shown, prefix = False, _LENGTH_SIZE * (opening.connection.protocol == TCP)
    for number in range(len(opening.turns)):
        if number == _TELLING_TURNS and not shown:
            break
        turn, at = turn_bytes(opening, number), 0
        while at + prefix < len(turn):
            end = at + prefix + be32(turn, at) if prefix else len(turn)
            if not _read_message(turn[at + prefix : end], found, texts):
                break
            shown, at = True, end
    return shown


def _machine_names(accounts: pa.Array) -> pa.Array:
    """A computer that uses its own account states its name in that way."""
    return pc.struct_field(pc.extract_regex(accounts, r"^(?P<name>[^@/]+)\$(?:@|$)"), "name")


def _merge(records: FlowRecords) -> Arrays:
    """Of several services, the flow's is the first that is not the KDC itself."""
    if SERVICE.name not in records:
        return {}
    merged = {
        SERVICE.name: most_telling(records, SERVICE, ~is_like(records.column(SERVICE.name), "^krbtgt/"))
    }
    return merged | ({REQUESTS.name: total(records, REQUESTS)} if REQUESTS.name in records else {})


def _derive(read: Arrays) -> Arrays:
    steps = Steps.of(read["journal"])
    accounts = steps.names(Step.USER)
    computers = pc.coalesce(steps.names(Step.COMPUTER), _machine_names(accounts))
    services = steps.as_records({SERVICE.name: fitting(steps.names(Step.SERVICE), SERVICE)})
    return {**logons_of(steps, accounts, computers, read["logon_signs"]), **_merge(services)}


def _logged(fields: Arrays, account: pa.Array, issued: np.ndarray, is_request: np.ndarray) -> Arrays:
    is_initial, error = is_like(fields["type"], r"(^|_)AS"), fields["error"]
    signs = bit_set(
        {
            LogonSign.INITIAL_TICKET: is_initial,
            LogonSign.SERVICE_TICKET: is_like(fields["type"], "TGS"),
            LogonSign.WEAK_TICKET: issued & is_like(fields["cipher"], "^(rc4|des-)"),
            LogonSign.UNKNOWN_USER: is_like(error, _REFUSALS[_UNKNOWN_USER]),
            LogonSign.UNKNOWN_SERVICE: is_like(error, "S_PRINCIPAL_UNKNOWN"),
        }
    )
    refused = is_initial & is_like(error, "|".join(_REFUSALS.values()))
    return logon_records(account, _machine_names(account), is_initial & issued, refused, signs) | {
        SERVICE.name: fitting(fields["service"], SERVICE),
        REQUESTS.name: pa.array(is_request).cast(REQUESTS.type),
    }


def _from_zeek(fields: Arrays) -> Arrays:
    account = pc.replace_substring_regex(fields["client"], "/[^/]*$", "")  # the realm comes last
    account = pc.if_else(pc.equal(account, ""), None, account)
    return _logged(fields, account, is_like(fields["success"], "^t"), is_like(fields["type"], "^(AS|TGS)$"))


def _from_eve(fields: Arrays) -> Arrays:
    """Each request has one event for its answer. Only some versions log the request too."""
    names = {
        key: pc.if_else(pc.equal(fields[key], "<empty>"), None, fields[key]) for key in ("client", "service")
    }
    fields = {**fields, **names, "type": pc.coalesce(fields["failed"], fields["message"])}
    answers = is_like(fields["message"], "_REP$|ERROR")
    return _logged(fields, fields["client"], is_like(fields["message"], "_REP$"), answers)


_STATE = (Column("last_request", pa.int64()), Column("unproven", pa.int64()))

KERBEROS = Protocol(
    "kerberos",
    (*LOGON_COLUMNS, SERVICE, REQUESTS),
    openings=OpeningParser(opening_kernel(_read), (JOURNAL, *_STATE), _derive),
    logs=(
        SideLog(
            "zeek",
            "kerberos",
            {
                "type": "request_type",
                "client": "client",
                "service": "service",
                "success": "success",
                "error": "error_msg",
                "cipher": "cipher",
            },
            _from_zeek,
            transport=TCP,
            signatures=("request_type",),
        ),
        SideLog(
            "eve",
            "krb5",
            {
                "message": "krb5.msg_type",
                "failed": "krb5.failed_request",
                "client": "krb5.cname",
                "service": "krb5.sname",
                "error": "krb5.error_code",
                "cipher": "krb5.ticket_encryption",
            },
            _from_eve,
        ),
    ),
    merge=_merge,
    services=(Service("kerberos", "krb krb_tcp krb5"),),
)
