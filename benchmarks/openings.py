"""Check what is read from connections' openings against tshark, on every capture in a folder.

    python -m benchmarks.openings CAPTURES [--cache FOLDER]

A connection counts for a value if tshark finds that value whole in it. With --cache, tshark's output is kept
for the next run. Prints the disagreements, then a table.
"""

import argparse
import hashlib
import json
import re
import subprocess
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from cryptography import x509

from flowguard.addresses import to_text
from flowguard.flows import MICROSECONDS
from flowguard.protocols.registry import COLUMNS
from flowguard.readers.capture.reader import is_capture
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from flowguard.readers.sources import open_sources

Packet = dict[str, list[str]]  # each field's values, outermost first
Flow = dict[str, Any]

FILTER = (
    "(tcp && (http.request || http.response || tls.handshake.ja3 || tls.handshake.certificate)"
    " || kerberos && (tcp.port == 88 || udp.port == 88) || dhcp.option.hostname && udp.srcport == 68)"
    " && !icmp && !icmpv6"
)
FIELDS = (
    *("frame.time_epoch", "ip.src", "ip.dst", "ipv6.src", "ipv6.dst"),
    *("tcp.srcport", "tcp.dstport", "udp.srcport", "udp.dstport"),
    *("http.request.method", "http.request.uri", "http.request.version", "http.request.line"),
    *("http.user_agent", "http.response.code", "tls.handshake.ja3", "tls.handshake.certificate"),
    *("tls.handshake.type", "kerberos.msg_type", "kerberos.CNameString", "kerberos.cname_string"),
    *("dhcp.option.hostname", "_ws.short"),
)
COMPARED = {
    "http_method": "HTTP method",
    "http_path": "HTTP path",
    "http_user_agent": "User-Agent",
    "http_status": "HTTP status",
    "tls_ja3": "JA3",
    "tls_subject": "Certificate's subject",
    "user": "Kerberos user",
    "computer": "DHCP host name",
}
LIMITS = {column.name: column.limit or None for column in COLUMNS}
KERBEROS_REPLIES = {"11", "13"}


def dissected(path: str, cache: Path | None) -> list[Packet]:
    command = ["tshark", "-n", "-r", path, "-Y", FILTER, "-T", "json", *(f"-e{name}" for name in FIELDS)]
    command += ["-o", "tcp.reassemble_out_of_order:TRUE", "-o", "http.desegment_body:FALSE"]
    saved = cache and cache / hashlib.sha256(repr(command).encode()).hexdigest()
    if saved and saved.exists():
        output = saved.read_bytes()
    else:
        output = subprocess.run(command, capture_output=True, check=False).stdout  # a file may end early
        if saved:
            saved.write_bytes(output)
    return [packet["_source"]["layers"] for packet in json.loads(output.decode(errors="replace") or "[]")]


def with_packets(flows: pa.Table, packets: list[Packet]) -> Iterator[tuple[Flow, list[Packet]]]:
    """The flows that hold some of the packets. Packets of no flow come with an empty one."""
    columns = {name: flows[name] for name in ("src_port", "dst_port", "duration", *COMPARED)}
    columns |= {name: to_text(flows[name]) for name in ("src_ip", "dst_ip")}
    by_ends = defaultdict(list)
    for flow in pa.table(columns | {"start": flows["start"].cast(pa.int64())}).to_pylist():
        by_ends[frozenset((flow[f"{side}_ip"], flow[f"{side}_port"]) for side in ("src", "dst"))].append(flow)
    found: dict[Any, tuple[Flow, list[Packet]]] = {}
    for packet in packets:
        ports = "tcp" if "tcp.srcport" in packet else "udp"
        readings = [  # a tunnelled packet may have addresses of both versions
            frozenset(
                (packet[f"{version}.{side}"][-1], int(packet[f"{ports}.{side}port"][-1]))
                for side in ("src", "dst")
            )
            for version in ("ip", "ipv6")
            if f"{version}.src" in packet
        ]
        time = float(packet.get("frame.time_epoch", ["0"])[0])
        candidates = (flow for ends in readings for flow in by_ends[ends])
        flow = min(candidates, key=partial(seconds_outside, time), default={})
        found.setdefault(id(flow) if flow else tuple(readings), (flow, []))[1].append(packet)
    return iter(found.values())


def seconds_outside(time: float, flow: Flow) -> float:
    """Its own packet can lie outside a flow, if it was dropped as a duplicate or its clock was corrected."""
    elapsed = time - flow["start"] / MICROSECONDS
    return float(max(-elapsed, elapsed - flow["duration"], 0))


def first(packets: list[Packet], field: str) -> Packet:
    return next((packet for packet in packets if field in packet), {})


def http_values(packets: list[Packet]) -> Iterator[tuple[str, Any]]:
    request = first(packets, "http.request.method")
    if request.get("http.request.version", [""])[0][:8] in ("HTTP/1.0", "HTTP/1.1"):  # the line is whole
        method, target = request["http.request.method"][0], request["http.request.uri"][0]
        yield "http_method", method
        if method != "CONNECT":
            yield "http_path", re.split("[?;#]", re.sub(r"^\w+://[^/?]*", "", target))[0] or "/"
        if any(
            re.fullmatch(r"(?is)user-agent:.*\S.*\n", line) for line in request.get("http.request.line", ())
        ):
            yield "http_user_agent", request["http.user_agent"][0]
    answers = packets[packets.index(request) :] if request else packets
    codes = [int(code) for packet in answers for code in packet.get("http.response.code", ())]
    if final := [code for code in codes if code >= 200 or code == 101]:
        yield "http_status", final[0]


def tls_values(packets: list[Packet]) -> Iterator[tuple[str, Any]]:
    if hello := first(packets, "tls.handshake.ja3"):
        yield "tls_ja3", hello["tls.handshake.ja3"][0]
    answers = [packet for packet in packets if packet.get("tcp.srcport") != hello.get("tcp.srcport")]
    if chain := first(answers, "tls.handshake.certificate"):
        yield "tls_subject", subject_of(chain["tls.handshake.certificate"][0])


def subject_of(certificate: str) -> str:
    """tshark's fields do not keep a subject's parts in order, so the library spells its certificate's."""
    labels = {x509.NameOID.EMAIL_ADDRESS: "emailAddress", x509.NameOID.SERIAL_NUMBER: "serialNumber"}
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = x509.load_der_x509_certificate(bytes.fromhex(certificate.replace(":", "")))
            return parsed.subject.rfc4514_string(labels)
    except (ValueError, x509.InvalidVersion):
        return "(a certificate that the library refuses)"


def names(packets: list[Packet]) -> Iterator[tuple[str, Any]]:
    named = [packet for packet in packets if "kerberos.CNameString" in packet]
    granted = [packet for packet in named if KERBEROS_REPLIES & set(packet.get("kerberos.msg_type", ()))]
    for packet in granted + named:
        parts = packet["kerberos.CNameString"][: int(packet["kerberos.cname_string"][0])]
        account = "/".join(parts).partition("@")[0]
        if not re.search(r"(?i)\$$|^host/|^wellknown/", account):  # a machine, or nobody
            yield "user", account
            break
    if request := first(packets, "dhcp.option.hostname"):
        yield "computer", request["dhcp.option.hostname"][0]


def as_stored(name: str, value: Any) -> Any:
    """Cut to the column's limit, with unprintable bytes spelled out."""
    if not isinstance(value, str):
        return value
    return re.sub(rb"[^ -~]", lambda byte: b"\\x%02x" % ord(byte[0]), value.encode()[: LIMITS[name]]).decode()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", nargs="+")
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    with open_sources(arguments.captures) as sources:
        paths = [source.report.path for source in sources if is_capture(source.head)]
    compared, equal = Counter[str](), Counter[str]()
    for path in paths:
        if not (packets := dissected(path, arguments.cache)):
            continue
        for flow, own in with_packets(read_table([path], ReadOptions())[0], packets):
            for name, value in (*http_values(own), *tls_values(own), *names(own)):
                ours, theirs = flow.get(name), as_stored(name, value)
                compared[name] += 1
                equal[name] += ours == theirs
                if ours != theirs:
                    print(f"{path}, port {flow.get('src_port')}, {name}: {ours!r}, but tshark has {theirs!r}")
    print(f"\n{len(paths):,} captures\n\n| Value | Connections | Equal | Share |\n|---|---|---|---|")
    for name, title in COMPARED.items():
        share = f"{equal[name] / compared[name]:.2%}" if compared[name] else ""
        print(f"| {title} | {compared[name]:,} | {equal[name]:,} | {share} |")


if __name__ == "__main__":
    main()
