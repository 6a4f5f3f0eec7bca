"""HTTP's columns from Zeek's http.log and Suricata's http events, which have a row for each request."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.file_logs import FILE_KIND
from flowguard.protocols.files import FIRST_RUNNABLE, NO_FILE, kinds_of_media_types
from flowguard.protocols.http_columns import COLUMNS, STATUS_COUNTS, Sign
from flowguard.protocols.http_requests import agent_kinds, path_and_query, request_signs, target_columns
from flowguard.protocols.injections import injections
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays, FlowRecords, SideLog
from flowguard.protocols.patterns import bits_where, known_where, matches
from flowguard.protocols.spelling import all_printable

_TYPES = {column.name: column.type for column in COLUMNS}
_OF_FIRST_REQUEST = (
    *("http_method", "http_path", "http_user_agent", "http_status"),
    *("http_agent_kind", "http_target_shape", "http_query_size"),
)
_LOGGED = "http_logged"  # true in these logs' rows, and null in any other record of the flow


def _numbers(column: pa.Array) -> np.ndarray:
    return np.asarray(column.fill_null(0)).astype(np.int64)


def _typed(columns: Arrays) -> dict[str, pa.Array]:
    return {name: values.cast(_TYPES.get(name, values.type)) for name, values in columns.items()}


def _bare_host(host: pa.Array) -> pa.Array:
    """Without a login before it, or a port after it."""
    host = pc.replace_substring_regex(host, "^.*@", "")
    return pc.replace_substring_regex(host, r"^\[(.*)\].*$|^([^:]*):[^:]*$", r"\1\2")


def _from_request(row: Arrays, signs: np.ndarray | int = 0) -> dict[str, pa.Array]:
    method, target, agent = row["http_method"], row["target"], all_printable(row["http_user_agent"])
    host = _bare_host(row["hostname"])
    sent = pc.binary_join_element_wise(target, agent, row["referrer"], "\n", null_handling="replace")
    signs = (
        signs
        | request_signs(method, target, host)
        | bits_where(matches(row["version"], r"1\.0$"), Sign.OLD_VERSION)
        | bits_where(matches(method, "^PUT$"), Sign.UPLOAD)
        | bits_where(_numbers(row["http_status"]) == 101, Sign.WEBSOCKET)
    )
    columns = {name: row[name] for name in ("http_method", "http_user_agent", "http_status")}
    columns["hostname"] = host
    columns |= target_columns(*path_and_query(target))
    columns["http_agent_kind"] = agent_kinds(pc.if_else(method.is_valid(), agent.fill_null(""), agent))
    columns["http_injections"] = known_where(target, injections(sent))
    return _typed(columns | {"http_signs": pa.array(signs), _LOGGED: pa.repeat(True, len(method))})


def _from_zeek(row: Arrays) -> Arrays:
    """Zeek tells media types from content, and names the user of a Basic login."""
    has_file = np.asarray(row["sent_names"].is_valid())
    signs = (
        bits_where(has_file, Sign.UPLOAD)
        | bits_where(has_file & (kinds_of_media_types(row["sent"]) >= FIRST_RUNNABLE), Sign.PROGRAM_UPLOAD)
        | bits_where(np.asarray(row["login"].is_valid()), Sign.LOGIN)
    )
    kinds = np.where(_numbers(row["http_status"]) // 100 == 2, kinds_of_media_types(row["received"]), NO_FILE)
    return _from_request(row, signs) | {
        "http_body_size": row["http_body_size"],
        FILE_KIND: pa.array(kinds),
        "http_logs_in": row["login"].is_valid(),
    }


def _merge_zeek_only(records: FlowRecords, status: np.ndarray, signs: np.ndarray) -> Arrays:
    logs_in = np.asarray(records.column("http_logs_in").fill_null(False))
    refused = logs_in & np.isin(status, (401, 403, 407))
    places = np.arange(len(status))
    first_refused = np.minimum.reduceat(np.where(refused, places, len(places)), records.firsts)
    accepted = logs_in & (status >= 200) & (status < 400)
    last_accepted = np.maximum.reduceat(np.where(accepted, places, -1), records.firsts)
    has_body = _numbers(records.column("http_body_size")) > 0
    return {
        "http_signs": pa.array(signs | bits_where(first_refused < last_accepted, Sign.LOGIN_AFTER_REFUSAL)),
        "http_refused_logins": pa.array(
            np.minimum(records.total(refused), 0xFFFF), mask=records.total(status) == 0
        ),
        "http_body_size": records.first_where("http_body_size", has_body).fill_null(0),
    }


def merge(records: FlowRecords) -> Arrays:
    """Combine a flow's requests as its packets' parser does."""
    if _LOGGED not in records:
        return {}
    logged = np.asarray(records.column(_LOGGED).is_valid())
    status = _numbers(records.column("http_status")) * logged
    merged = {name: records.first_where(name, logged) for name in _OF_FIRST_REQUEST}

    requests = records.total(logged & np.asarray(records.column("http_method").is_valid()))
    merged["http_requests"] = pa.array(np.minimum(requests, 0xFFFF), mask=requests == 0)
    for status_class, name in STATUS_COUNTS.items():
        count = records.total(status // 100 == status_class)
        merged[name] = pa.array(np.minimum(count, 0xFFFF), mask=records.total(status) == 0)

    signs, injected = (
        np.bitwise_or.reduceat(_numbers(records.column(name)), records.firsts)
        for name in ("http_signs", "http_injections")
    )
    merged |= {"http_signs": pa.array(signs), "http_injections": pa.array(injected, mask=requests == 0)}
    if "http_logs_in" in records:
        merged |= _merge_zeek_only(records, status, signs)
    is_http = records.total(logged) > 0
    return {  # any other flow keeps what its own record states
        name: pc.if_else(is_http, values, records.first_stated(name) if name in records else None)
        for name, values in _typed(merged).items()
    }


LOGS = (
    SideLog(
        "zeek",
        "http",
        {
            "hostname": "host",
            "http_method": "method",
            "target": "uri",
            "referrer": "referrer",
            "version": "version",
            "http_user_agent": "user_agent",
            "http_status": "status_code",
            "http_body_size": "request_body_len",
            "login": "username",
            "sent_names": "orig_filenames",
            "sent": "orig_mime_types",
            "received": "resp_mime_types",
        },
        _from_zeek,
        transport=TCP,
        signatures=("request_body_len, !call_id", "trans_depth, uri, !call_id"),  # SIP's log is much alike
    ),
    SideLog(
        "eve",
        "http",
        {
            "hostname": "http.hostname",
            "http_method": "http.http_method",
            "target": "http.url",
            "referrer": "http.http_refer",
            "version": "http.protocol",
            "http_user_agent": "http.http_user_agent",
            "http_status": "http.status",
        },
        _from_request,
    ),
)
