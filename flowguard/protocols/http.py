"""HTTP/1: a connection's first request in detail, and signs and counts from all its messages."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols import http_logs
from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.files import (
    FIRST_RUNNABLE,
    NO_FILE,
    FileKind,
    file_kind,
    file_types,
    kinds_of_media_types,
)
from flowguard.protocols.hostname import keep_hostname
from flowguard.protocols.http_columns import COLUMNS, MAX_AGENT, Header, Sign
from flowguard.protocols.http_messages import (
    VERSION,
    VERSION_SIZE,
    Head,
    body_of,
    is_chunked,
    next_message,
    read_head,
    status_at,
    target_at,
)
from flowguard.protocols.http_requests import (
    PROGRAM_EXTENSIONS,
    SERVER_EXTENSIONS,
    agent_kinds,
    path_and_query,
    request_signs,
    target_columns,
)
from flowguard.protocols.injections import injections
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.patterns import bits_where, first_matched, known_where, matches
from flowguard.protocols.scanning import find, has_at, line_at, literal
from flowguard.protocols.texts import SIZE_MASK, Texts, append_byte, append_raw, append_text
from flowguard.runtime.compiling import checked_part, checked_view
from flowguard.runtime.words import u8

_MAX_TARGET, _MAX_SENT, _BODY_SAMPLE, _MAX_TYPE = 4096, 32768, 256, 100
_WORKING_FIELDS = (
    Column("target", pa.string(), limit=_MAX_TARGET),
    Column("target_is_cut", pa.bool_()),
    Column("sent", pa.binary(), limit=_MAX_SENT),  # whatever in the requests may hold an injection
    Column("body", pa.binary(), limit=_BODY_SAMPLE),
    Column("file_kind", pa.uint8()),
    Column("declared_type", pa.string(), limit=_MAX_TYPE),  # of that file
)

_TAB, _NEWLINE, _RETURN, _SPACE, _COLON, _OPEN_BRACKET, _CLOSE_BRACKET, _QUOTE, _AT = b'\t\n\r :[]"@'
_PUT, _CONNECT, _OLD_VERSION = literal(b"PUT "), literal(b"CONNECT "), literal(b" HTTP/1.0")
_FILE_NAME, _BLANK_LINE, _ONE_SPACE = literal(b'filename="'), literal(b"\r\n\r\n"), literal(b" ")
_PASSWORD_FIELD = literal(b"assword")
_IN_INJECTIONS = np.isin(np.arange(256), list(b"'<$`{|\\%"))  # ordinary headers seldom hold these
_TELLING_TEXT = 32  # bytes; a shorter start may be that of a page or a script
_SWITCHING, _REFUSALS = 101, (401, 403, 407)
_BODY_KINDS = {
    "binary": r"[\x00-\x08\x0e-\x1a\x1c-\x1f]",
    "encoded": r"^(?:[\w-]{1,16}=)?[\w+/%\r\n-]{24,}=*\s*$|[A-Za-z0-9+/%]{100}",
    "text": r"",
}


@checked_part
def _keep_host(data: np.ndarray, start: int, found: Any, texts: Texts) -> None:
    """The host, without a user and password, a port, or the brackets of an IPv6 address."""
    for at in range(start, line_at(data, start)[0]):
        start = at + 1 if u8(data, at) == _AT else start
    bracketed = start < len(data) and u8(data, start) == _OPEN_BRACKET
    closer = _CLOSE_BRACKET if bracketed else _COLON
    for end in range(start, len(data)):
        if u8(data, end) <= _SPACE or u8(data, end) == closer:
            keep_hostname(data, start + bracketed, end, found, texts)
            return


@checked_part
def _target_end(data: np.ndarray, target: int) -> int:
    end = line_at(data, target)[0]
    return end - VERSION_SIZE if has_at(data, end - VERSION_SIZE, VERSION) else end


@checked_part
def _keep_first_request(data: np.ndarray, at: int, target: int, head: Head, found: Any, texts: Texts) -> None:
    end = _target_end(data, target)
    found.http_method = append_text(texts, 0, data[at : target - 1])
    found.target = append_text(texts, 0, data[target : min(end, target + _MAX_TARGET)])
    found.target_is_cut = end == len(data)
    found.http_status = -1  # any response so far was to a request before the capture
    if head.host_at >= 0:
        _keep_host(data, head.host_at, found, texts)
    if head.agent_at >= 0:
        end, following = line_at(data, head.agent_at)
        if following >= 0:
            found.http_user_agent = append_text(texts, 0, data[head.agent_at : end][:MAX_AGENT])
    if head.end >= 0:
        found.http_headers, found.http_header_count, found.http_body_size = head.headers, head.header_count, 0


@checked_part
def _keep_sent(data: np.ndarray, found: Any, texts: Texts) -> None:
    room = _MAX_SENT - 1 - (found.sent & SIZE_MASK)
    if room > 0 and len(data):
        found.sent = append_byte(texts, append_raw(texts, found.sent, data[:room]), _NEWLINE)


@checked_part
def _keep_suspects(
    data: np.ndarray, target: int, head: Head, body: np.ndarray, found: Any, texts: Texts
) -> None:
    """A request's target, its headers that hold odd characters, and its body for as long as that is text."""
    _keep_sent(data[target : _target_end(data, target)], found, texts)
    start, is_odd = line_at(data, target)[1], False
    end = head.end if head.end >= 0 else len(data)
    for at in range(start if start >= 0 else end, end):
        is_odd |= _IN_INJECTIONS[u8(data, at)]
        if u8(data, at) == _NEWLINE or at == end - 1:
            if is_odd:
                _keep_sent(data[start : at + 1], found, texts)
            start, is_odd = at + 1, False
    end = 0
    while end < len(body) and (u8(body, end) >= _SPACE or _TAB <= u8(body, end) <= _RETURN):
        end += 1
    _keep_sent(body[:end], found, texts)


@checked_part
def _upload_signs(body: np.ndarray, is_put: bool) -> int:
    name, content = find(body, 0, _FILE_NAME) + len(_FILE_NAME), 0
    if len(_FILE_NAME) <= name < len(body) and u8(body, name) != _QUOTE:
        blank = find(body, name, _BLANK_LINE)
        content = blank + len(_BLANK_LINE) if blank >= 0 else len(body)
    elif not is_put:
        return 0
    is_program = file_kind(body[content:]) >= FIRST_RUNNABLE
    return Sign.UPLOAD.value | Sign.PROGRAM_UPLOAD.value * is_program


@checked_part
def _form_signs(data: np.ndarray, at: int, target: int, head: Head) -> int:
    end = _target_end(data, target)
    has_version = has_at(data, end, VERSION)
    is_odd = find(data[:end], target, _ONE_SPACE) >= 0 if has_version else end < len(data)
    return (
        Sign.MALFORMED.value * (is_odd or head.is_malformed)
        | Sign.OLD_VERSION.value * has_at(data, end, _OLD_VERSION)
        | Sign.CONNECT.value * has_at(data, at, _CONNECT)
        | Sign.WEBSOCKET.value * (head.headers & Header.SEC_WEBSOCKET_KEY.value != 0)
    )


@checked_part
def _count_response(status: int, answers_login: bool, found: Any) -> None:
    if found.http_status < 0:
        found.http_status = status
    if found.http_2xx < 0:
        found.http_2xx = found.http_3xx = found.http_4xx = found.http_5xx = found.http_refused_logins = 0
    found.http_2xx += status // 100 == 2
    found.http_3xx += status // 100 == 3
    found.http_4xx += status // 100 == 4
    found.http_5xx += status // 100 == 5
    if answers_login and status in _REFUSALS:
        found.http_refused_logins += 1
    elif answers_login and status < 400 and found.http_refused_logins:
        found.http_signs |= Sign.LOGIN_AFTER_REFUSAL.value


@checked_part
def _download_kind(status: int, head: Head, body: np.ndarray, signs: int) -> int:
    is_tunnel = signs & Sign.CONNECT.value and head.length < 0
    if status // 100 != 2 or head.hides_file or is_tunnel:
        return NO_FILE
    kind = file_kind(body)
    is_cut_early = len(body) < _TELLING_TEXT and len(body) != head.length
    return NO_FILE if kind == FileKind.TEXT.value and is_cut_early else kind


@checked_view
def _request_body(opening: Opening, number: int, head: Head) -> np.ndarray:
    """It is in the client's next turn if that waited for "100 Continue"."""
    if head.length <= 0 and not is_chunked(head):
        return opening.data[:0]
    is_late = head.end == opening.turns[number].size and number + 2 < len(opening.turns)
    return body_of(turn_bytes(opening, number + 2 * is_late), 0 if is_late else head.end, head)


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    if opening.connection.protocol != TCP:
        return False
    first_body = declared = opening.data[:0]  # kept last, since `sent` must grow without a break
    logs_in = is_http = False
    requests, found.http_signs, found.file_kind = 0, 0, NO_FILE
    for number in range(len(opening.turns)):
        data, at = turn_bytes(opening, number), 0
        while 0 <= at < len(data):
            status, target = status_at(data, at), target_at(data, at)
            if status < 0 and target < 0:
                break
            head, is_http = read_head(data, at), True
            if target >= 0:
                body = _request_body(opening, number, head)
                if not requests:
                    _keep_first_request(data, at, target, head, found, texts)
                if found.http_body_size == 0 and (head.length > 0 or is_chunked(head)):
                    first_body, found.http_body_size = body, head.length
                _keep_suspects(data, target, head, body, found, texts)
                logs_in = head.logs_in or find(body[:_BODY_SAMPLE], 0, _PASSWORD_FIELD) >= 0
                found.http_signs |= _form_signs(data, at, target, head) | Sign.LOGIN.value * logs_in
                found.http_signs |= _upload_signs(body, has_at(data, at, _PUT) and head.length != 0)
                requests += 1
            elif status >= 200 or status == _SWITCHING:
                _count_response(status, logs_in, found)
                logs_in = False
                kind = _download_kind(status, head, body_of(data, head.end, head), found.http_signs)
                if kind > found.file_kind:
                    found.file_kind = kind
                    declared = data[head.type_at : head.end] if head.type_at >= 0 else data[:0]
            at = next_message(data, head)
    if is_http:
        found.http_requests = requests or -1
        found.body = append_raw(texts, 0, first_body[:_BODY_SAMPLE])
        found.declared_type = append_text(texts, 0, declared[: min(line_at(declared, 0)[0], _MAX_TYPE)])
    return is_http


def _disguises(kinds: np.ndarray, declared_types: pa.Array) -> np.ndarray:
    declared = kinds_of_media_types(declared_types)
    looks_harmless = np.isin(declared, (FileKind.TEXT, FileKind.HTML, FileKind.IMAGE, FileKind.MEDIA))
    is_program = (kinds > FileKind.SCRIPT) & (looks_harmless | (declared == FileKind.DOCUMENT))
    # Streams of sound and video have too many formats, and no mark in their later pieces.
    is_data = (
        np.isin(kinds, (FileKind.BINARY, FileKind.ARCHIVE)) & looks_harmless & (declared != FileKind.MEDIA)
    )
    return bits_where(is_program, Sign.DISGUISED_PROGRAM) | bits_where(is_data, Sign.DISGUISED_DATA)


def _derive(found: Arrays) -> Arrays:
    target, is_cut, agent = found["target"], found["target_is_cut"], found["http_user_agent"]
    path, query = path_and_query(target)
    path = pc.if_else(pc.and_not(is_cut, matches(target, "[?#;]")), None, path)
    kinds = found["file_kind"].to_numpy()
    program_name = rf'(?i)filename="[^"\n]*\.(?:{PROGRAM_EXTENSIONS}|{SERVER_EXTENSIONS})"'
    signs = (
        found["http_signs"].to_numpy()
        | request_signs(found["http_method"], target, found["hostname"])
        | bits_where(matches(found["sent"], program_name), Sign.UPLOAD | Sign.PROGRAM_UPLOAD)
        | _disguises(kinds, found["declared_type"])
    )
    return target_columns(path, pc.if_else(is_cut, None, query)) | {
        "file_type": file_types(kinds),
        "http_agent_kind": agent_kinds(
            pc.if_else(found["http_headers"].is_valid(), agent.fill_null(""), agent)
        ),
        "http_body_kind": first_matched(found["body"], _BODY_KINDS),
        "http_signs": pa.array(signs),
        "http_injections": known_where(target, injections(found["sent"])),
    }


HTTP = Protocol(
    "http",
    COLUMNS,
    openings=OpeningParser(opening_kernel(_read), _WORKING_FIELDS, _derive),
    logs=http_logs.LOGS,
    merge=http_logs.merge,
)
