"""Each case's indicators as a STIX 2.1 bundle: a report for the case, which lists its indicators."""

import hashlib
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any, BinaryIO

from flowguard.incidents.cases.case import Case, Indicator
from flowguard.incidents.times import EPOCH
from flowguard.reports.formats import Format
from flowguard.reports.json_lines import compact_json
from flowguard.reports.result import Result

# STIX has no object for a TLS fingerprint, so those are custom properties.
PATHS = {
    "domain": "domain-name:value",
    "url": "url:value",
    "ja3": "network-traffic:x_ja3",
    "ja4": "network-traffic:x_ja4",
}


def write(result: Result, stream: BinaryIO) -> None:
    objects = [_AUTHOR, *(one for case in result.cases if case.typed_indicators for one in _objects(case))]
    lines = ",\n".join(map(compact_json, objects))
    stream.write(f'{{"type":"bundle","id":"{_id("bundle", lines)}","objects":[\n{lines}\n]}}\n'.encode())


def _objects(case: Case) -> Iterator[dict[str, Any]]:
    """They name no local host and no user, since a bundle is for passing on."""
    indicators = [
        _object("indicator", f"{case.id} {one.value}", case.start, case.end)
        | {
            "name": one.value,
            "description": f"Seen in {case.id}",
            "indicator_types": ["malicious-activity"],
            "pattern": _pattern(one),
            "pattern_type": "stix",
            "valid_from": _timestamp(case.start),
            "created_by_ref": _AUTHOR["id"],
        }
        for one in case.typed_indicators
    ]
    yield from indicators
    yield _object("report", case.id, case.start, case.end) | {
        "name": case.id,
        "description": f"A case of {case.severity} severity",
        "report_types": ["indicator"],
        "published": _timestamp(case.end),
        "object_refs": [one["id"] for one in indicators],
        "created_by_ref": _AUTHOR["id"],
    }


def _pattern(indicator: Indicator) -> str:
    path = PATHS.get(indicator.kind) or f"ipv{6 if ':' in indicator.value else 4}-addr:value"
    quoted = indicator.value.replace("\\", "\\\\").replace("'", "\\'")
    return f"[{path} = '{quoted}']"


def _object(kind: str, key: str, created: datetime | None, modified: datetime | None) -> dict[str, Any]:
    """Times are the traffic's, so a longer recording of a case gives a later version of the same objects."""
    times = {"created": _timestamp(created), "modified": _timestamp(modified)}
    return {"type": kind, "spec_version": "2.1", "id": _id(kind, key), **times}


def _id(kind: str, key: str) -> str:
    digest = hashlib.sha256(f"flowguard {kind} {key}".encode()).digest()
    return f"{kind}--{uuid.UUID(bytes=digest[:16], version=4)}"


def _timestamp(moment: datetime | None) -> str:
    return (moment or EPOCH).isoformat(timespec="milliseconds").replace("+00:00", "Z")


_AUTHOR = _object("identity", "", None, None) | {"name": "flowguard", "identity_class": "system"}

FORMAT = Format(write, write)
