"""Telling flowguard's own reports and evidence from traffic, as they often lie in the scanned folder."""

import re
from pathlib import Path

EVIDENCE_NAME = re.compile(r"(inc|case)-[0-9a-f]{12}(-[0-9]+)?\.pcapng")
# With nothing flagged, a report in one of these formats is an empty file.
_LINE_SUFFIXES = (".jsonl", ".ndjson", ".ecs", ".ocsf", ".eve", ".cef")


def _any_of(*patterns: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(patterns))


_DOCUMENT_START = _any_of(
    rb"input,start,duration,src_ip,[a-z_,]*,verdict,score,community_id,",  # csv
    rb"id,verdict,severity,score,start,end,flows,",  # csv --incidents
    rb'\{\s*"schema_version": ?\d+,\s*"tool": ?\{\s*"name": ?"flowguard"',  # json
    rb'\{"type":"bundle","id":"bundle--[0-9a-f-]+","objects":\[\n.*"name":"flowguard"',  # stix
    rb"<!doctype html>(?s:.{0,1000})<title>flowguard: ",  # html
    rb"(Read {6}|Partial {3})\S.*\n {10}\S|Unusable {2}\S",  # table
    rb"Result {4}\S.*\n {10}\S|[\d,]+ (host|case|incident).*:\n- ",  # table, opening with its answer
)
_LINE = _any_of(
    rb'^\{"input":.*"verdict":.*"event_id":"',  # jsonl
    rb'^\{"id":"inc-[0-9a-f]{12}',  # jsonl --incidents
    rb'"observer":\{"vendor":"flowguard"',  # ecs
    rb'"product":\{"name":"flowguard"',  # ocsf
    rb'"signature":"FLOWGUARD |"pcap_filename":.*"flow":\{"alerted":false,',  # eve
    rb"^CEF:0\|flowguard\|",
)


def is_report(file: Path, head: bytes) -> bool:
    """Whether a file that starts with `head` is one that `scan` wrote."""
    if not head:
        return file.suffix.lower() in _LINE_SUFFIXES and file.is_file() and not file.stat().st_size
    # The last line may be cut. All others must match, since a log can hold both traffic and our events.
    lines = head.split(b"\n")[:-1] or [head]
    return bool(_DOCUMENT_START.match(head)) or all(map(_LINE.search, lines))


def is_evidence(file: Path) -> bool:
    return bool(EVIDENCE_NAME.fullmatch(file.name))
