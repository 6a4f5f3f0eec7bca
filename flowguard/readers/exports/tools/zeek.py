"""Zeek writes a folder of logs: conn.log has the flows, and those that a protocol declares add to them."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from flowguard.protocols.ip import ACK, FIN, PSH, RST, SYN
from flowguard.protocols.logs import SideLog
from flowguard.protocols.registry import logs_of
from flowguard.readers.exports.block import Block, Columns, Pair
from flowguard.readers.exports.dialects import KEY_ROLES, Dialect, split_names
from flowguard.readers.exports.hook import Hook
from flowguard.readers.exports.side_logs import FLOW_ID
from flowguard.readers.sources import Source

_SIDE_LOGS = logs_of("zeek")
_FILES = [log for log in _SIDE_LOGS if log.signatures]  # several protocols may read one file
_IGNORED = "Zeek logs beside it that are ignored: "
_ZEEKCTL_LOGS = ("conn-summary", "stderr", "stdout")  # plain text, among a sensor's logs
_TSV_LOG = re.compile(rb"^#path\t(\w+)", re.MULTILINE)
_JSON_LOG = re.compile(rb'\{[^\n]{0,200}"(ts|name|_path)":')
_HISTORY = {"s": SYN, "h": SYN | ACK, "a": ACK, "d": PSH | ACK, "f": FIN | ACK, "r": RST}
_HISTORY |= {"i": FIN | RST, "q": SYN | FIN}


class ZeekHook(Hook):
    def tcp_flags(self, block: Block, record: Columns, stated: Pair | None) -> Pair | None:
        if stated or "history" not in block:
            return stated
        src, dst = (block.coded("history", partial(_history_flags, reply=reply)) for reply in (False, True))
        return src, dst

    def finish(self, block: Block, record: Columns) -> None:
        if "duration" in block:  # Zeek leaves a duration of zero unset
            unset = np.isnan(record["duration"]) & ~block.impossible.get("duration", np.False_)
            record["duration"][unset] = 0

    def companions(self, sources: Sequence[Source]) -> dict[int, int]:
        """A side log goes with the conn.log of the same name, else one in its folder, else the first."""
        conn_logs = {
            Path(each.report.path): each.index for each in sources if _mentions(each, "orig_ip_bytes")
        }
        in_folder = {path.parent: index for path, index in reversed(conn_logs.items())}
        found = {}
        for source in sources:
            path = Path(source.report.path)
            if path in conn_logs or not conn_logs:
                continue
            if log := _side_log_in(source):
                nearest = in_folder.get(path.parent, min(conn_logs.values()))
                namesake = path.with_name(path.name.replace(log.name, "conn"))
                found[source.index] = conn_logs.get(namesake, nearest)
            elif path.parent in in_folder and _is_log(source) and not _is_conn_log(source):
                found[source.index] = in_folder[path.parent]
        return found

    def pass_over(self, companion: Source, main: Source) -> None:
        """A log that would be used keeps its error if it was asked for by name, or is damaged."""
        report = companion.report
        is_unknown = not _side_log_in(companion) or report.format == CONN.name
        is_sound = not report.partial and all(reason.startswith("not ") for reason in report.skipped)
        if (is_unknown or companion.in_folder) and is_sound:
            report.format, report.error = "zeek-other", None
            notices = main.report.notices
            earlier = next((notice for notice in notices if notice.startswith(_IGNORED)), _IGNORED)
            names = {*split_names(earlier.removeprefix(_IGNORED)), Path(report.path).name.partition(".")[0]}
            notices[:] = [notice for notice in notices if notice != earlier]
            main.report.notice(_IGNORED + ", ".join(sorted(names)))


def _history_flags(history: str, reply: bool) -> float:
    """Capitals are the originator's. A reset that refuses a SYN acknowledges it."""
    letters = {letter.lower() for letter in history if letter.islower() == reply}
    bits = ACK if reply and "r" in letters and "S" in history else 0
    for letter in letters:
        bits |= _HISTORY.get(letter, 0)
    return bits


def _mentions(source: Source, field: str) -> bool:
    return field.encode() in source.head[:4000]


def _side_log_in(source: Source) -> SideLog | None:
    return next((log for log in _FILES if _mentions(source, split_names(log.signatures[0])[0])), None)


def _is_log(source: Source) -> bool:
    is_json = ".log" in Path(source.report.path).name and _JSON_LOG.match(source.head)
    is_zeekctls = Path(source.report.path).name.partition(".")[0] in _ZEEKCTL_LOGS
    return bool(is_json or is_zeekctls or _TSV_LOG.search(source.head[:500]))


def _is_conn_log(source: Source) -> bool:
    """Even one that lacks columns. It holds flows, so it must be read or refused, and never passed over."""
    named = re.search(r"(^|[._-])conn[._]", Path(source.report.path).name)
    marks = ("#path\tconn\n", "conn_state", "orig_bytes", "orig_pkts")
    return bool(named) or any(_mentions(source, mark) for mark in marks)


def _side_log_dialect(log: SideLog) -> Dialect:
    ends = [role for role in KEY_ROLES if log.addressed and (role != "protocol" or not log.transport)]
    return CONN.variant(
        f"zeek-{log.name}",
        {},
        signatures=[f"{'id.orig_h' if ends else 'ts'}, {signature}" for signature in log.signatures],
        required=["start", *ends],
        side_logs=[each for each in _SIDE_LOGS if each.name == log.name],
        flows_in="conn.log",
        title=f"Zeek's {log.name}.log",
        optional_keys="",
    )


CONN = Dialect(
    "zeek",
    {
        "start": "ts",
        "duration": "duration",
        "src_ip": "id.orig_h",
        "dst_ip": "id.resp_h",
        "src_port": "id.orig_p",
        "dst_port": "id.resp_p",
        "protocol": "ip_proto, proto",
        "src_packets": "orig_pkts",
        "src_bytes": "orig_ip_bytes",
        "dst_packets": "resp_pkts",
        "dst_bytes": "resp_ip_bytes",
        "history": "history",
        "application": "service",
        "services": "service",
        FLOW_ID: "uid, conn_uids",
    },
    signatures=["id.orig_h, id.resp_h"],
    hook=ZeekHook(),
    headerless={
        r"\d+\.\d{6},C\w+,([^,]*,){4}(tcp|udp|icmp),([^,]*,){13}[^,]*": """ts uid id.orig_h id.orig_p
            id.resp_h id.resp_p proto service duration orig_bytes resp_bytes conn_state local_orig local_resp
            missed_bytes history orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents""",
    },
    header_mark=r'\s*"?#fields"?\W',
    other_tab="   ",  # between the label columns of the IoT-23 data set
    doubles_backslashes=True,
    flat_keys=True,
    optional_keys="duration, service, history",
    command="zeek -C -r CAPTURE, and give conn.log",
)
STREAM = CONN.variant(  # any logs in one file, each record with its log's name
    CONN.name,
    {"event": "_path"},
    signatures=["_path, ts"],
    required=["start"],
    flow_events=["conn", "conn_red"],  # the second is what Corelight's data reduction leaves
    side_logs=_SIDE_LOGS,
    other_flows_in="conn.log",
    title="this Zeek log",
    optional_keys=", ".join(CONN.columns.values()),
)
SECURITY_ONION = CONN.variant(  # conn.log under the Elastic Common Schema's names, but in Zeek's units
    "security-onion",
    {
        "start": "@timestamp",
        "duration": "event.duration",
        "src_ip": "source.ip, client.ip",
        "dst_ip": "destination.ip, server.ip",
        "src_port": "source.port, client.port",
        "dst_port": "destination.port, server.port",
        "protocol": "network.transport",
        "src_packets": "client.packets",
        "src_bytes": "client.ip_bytes",
        "dst_packets": "server.packets",
        "dst_bytes": "server.ip_bytes",
        "history": "connection.history",
        "application": "network.protocol",
        "services": "network.protocol",
    },
    signatures=["client.ip_bytes, server.ip_bytes"],
    flat_keys=False,
    optional_keys="event.duration, connection.history, network.protocol",
    command=None,
)
DIALECTS = [*map(_side_log_dialect, _FILES), STREAM, CONN, SECURITY_ONION]
