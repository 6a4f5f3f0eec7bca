"""Where the SIEM formats put what a flow's opening showed, its case, and who its hosts were.

A reported column needs no entry here. Without one it goes, under its own name, where its format keeps others.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow.compute as pc

from flowguard.incidents.profiles import DETAILS
from flowguard.reports import identities
from flowguard.reports.events import Events
from flowguard.reports.lines import Values

# OCSF's places are within a finding's evidence. Version 1.3 gives that no HTTP or TLS objects, so those
# are in its free `data`. Two columns may share a place if no flow has both.
PLACES = {
    "app_protocol": {"ecs": "network.protocol"},
    "http_method": {
        "ecs": "http.request.method",
        "ocsf": "data.http_request.http_method",
        "eve": "http.http_method",
        "cef": "requestMethod",
    },
    "http_path": {"ecs": "url.path", "ocsf": "url.path", "eve": "http.url", "cef": "request"},
    "http_user_agent": {
        "ecs": "user_agent.original",
        "ocsf": "data.http_request.user_agent",
        "eve": "http.http_user_agent",
        "cef": "requestClientApplication",
    },
    "http_status": {
        "ecs": "http.response.status_code",
        "ocsf": "data.http_response.code",
        "eve": "http.status",
        "cef": "cn1Label=httpStatus cn1",
    },
    "file_type": {"cef": "fileType"},
    "user": {"ecs": "user.name", "ocsf": "user.name", "cef": "duser"},
    "tls_ja3": {
        "ecs": "tls.client.ja3",
        "ocsf": "data.tls.ja3_hash.value",
        "eve": "tls.ja3.hash",
        "cef": "cs5Label=ja3 cs5",
    },
    "tls_ja4": {"eve": "tls.ja4", "cef": "cs6Label=ja4 cs6"},
    "tls_subject": {
        "ecs": "tls.server.subject",
        "ocsf": "data.tls.certificate.subject",
        "eve": "tls.subject",
        "cef": "flexString1Label=tlsSubject flexString1",
    },
    "tls_issuer": {
        "ecs": "tls.server.issuer",
        "ocsf": "data.tls.certificate.issuer",
        "eve": "tls.issuerdn",
        "cef": "flexString2Label=tlsIssuer flexString2",
    },
    "src_name": {"ecs": "source.domain", "ocsf": "src_endpoint.name", "cef": "shost"},
    "dst_name": {"ocsf": "dst_endpoint.name"},
    "src_user": {"ecs": "source.user.name", "ocsf": "actor.user.name", "cef": "suser"},
    "dst_user": {"ecs": "destination.user.name"},
    "src_mac": {"ecs": "source.mac", "ocsf": "src_endpoint.mac", "cef": "smac"},
    "dst_mac": {"ecs": "destination.mac", "ocsf": "dst_endpoint.mac", "cef": "dmac"},
    "ftp_file": {"ecs": "file.path", "eve": "ftp_data.filename", "cef": "filePath"},
    "smb_share": {"eve": "smb.share"},
    "smb_file": {"ecs": "file.path", "eve": "smb.filename", "cef": "filePath"},
}


def placed(events: Events, format: str) -> dict[str, Values]:
    """The details that the format has a place for, by that place."""
    found: dict[str, Values] = {}
    for name, values in _stated(events):
        if place := PLACES.get(name, {}).get(format):
            found[place] = pc.coalesce(found[place], values) if place in found else values
    return found


def unplaced(events: Events, format: str) -> dict[str, Values]:
    """The others, by their own names."""
    return {name: values for name, values in _stated(events) if format not in PLACES.get(name, {})}


def with_members(members: dict[str, Any], dotted: Mapping[str, Values]) -> dict[str, Any]:
    """Add to nested members, each at a path such as `http.request.method`."""
    for path, values in dotted.items():
        *parents, name = path.split(".")
        owner = members
        for parent in parents:
            owner = owner.setdefault(parent, {})
        owner[name] = values
    return members


def _stated(events: Events) -> Iterator[tuple[str, Values]]:
    """A flood states none, and so pays for none."""
    names = (*DETAILS, *identities.COLUMNS)
    return ((name, events[name]) for name in names if events[name].null_count < len(events.records))
