"""Scored flow tables with chosen verdicts, so that what follows the model can be tested exactly."""

import io
import json

import numpy as np
import pyarrow as pa

from flowguard import addresses
from flowguard.flows import flow_table
from flowguard.incidents.collector import Collector
from flowguard.protocols.ip import ACK, RST, SYN, TCP
from flowguard.protocols.registry import COLUMNS
from flowguard.readers.inputs import InputReport
from flowguard.reports.formats import render
from flowguard.reports.result import Result

NOON = 1_717_243_200  # 2024-06-01 12:00:00 UTC
TALK = {"src_packets": 12, "src_bytes": 2100, "dst_packets": 11, "dst_bytes": 3300, "duration": 0.5}
PROBE = {"src_packets": 1, "src_bytes": 44, "dst_packets": 1, "dst_bytes": 40, "duration": 0.0}
REFUSED = PROBE | {"src_flags": SYN, "dst_flags": RST | ACK}
UNANSWERED = PROBE | {"dst_packets": 0, "dst_bytes": 0}

HOSTILE = [
    "</script><img src=x onerror=\"document.title='run'\"><b>.example",
    "\x1b[2J\x1b]0;title\x07\x9b31m\u202e.example",
    "[bold red]markup[/bold red][/] :smile:.example",
    "a|b\\c=d src=6.6.6.6\r\nCEF:0|x.example",
    '=HYPERLINK("http://x.example","y")',
    "@SUM(1+1);=1,-2",
    "{{ 7*7 }}\u2028\U0001f600é\x00\x7f",
]


LOGIN = {"login_accepted": True}
DETAILED = {
    **{"app_protocol": "http", "http_method": "GET", "http_path": "/a.exe", "http_user_agent": "curl/8"},
    **{"http_status": 200, "file_type": "windows_executable", "user": "ann", "computer": "DESK-7"},
    **{"tls_ja3": "0a" * 16, "tls_ja4": "t13d1516h2_0a", "tls_subject": "CN=a", "tls_issuer": "CN=b"},
    **{"src_name": "Desk-7", "dst_name": "Files", "smb_share": "C$", "smb_file": "Temp/job.exe"},
}


def saying(texts):
    """These texts in every reported column, and as an accepted login."""
    return {column.name: texts for column in COLUMNS if column.reported and column.is_text} | LOGIN


def hosts(first, count):
    start = addresses.halves(addresses.from_text(pa.array([first])))
    steps = np.column_stack([np.zeros(count, np.uint64), np.arange(count, dtype=np.uint64)])
    return addresses.from_halves(start + steps)


def flows(count, verdict, source, target, port, at=0.0, every=1.0, **columns):
    """`count` flows, the first `at` seconds after noon. Any column may be one value or one per flow."""
    columns = {
        "input": 0,
        "start": np.rint((NOON + at + every * np.arange(count)) * 1e6).astype(np.int64),
        "src_ip": source,
        "src_port": 32768 + np.arange(count) % 28000,
        "dst_ip": target,
        "dst_port": port,
        "protocol": TCP,
        **TALK,
        "verdict": verdict,
        "score": 0.01 if isinstance(verdict, str) and verdict == "benign" else 0.97,
        **columns,
    }
    for name, values in columns.items():
        if name.endswith("_ip") and isinstance(values, str):
            columns[name] = addresses.from_text(pa.array([values])).take(np.zeros(count, int))
        elif values is None or np.isscalar(values):
            columns[name] = pa.repeat(values, count)
    return flow_table(columns)


def together(*tables):
    return pa.concat_tables(tables).sort_by("start")


def port_scan(count=1000, verdict="scan", source="10.0.0.5", target="10.0.0.9", **columns):
    return flows(
        count, verdict, source, target, np.arange(1, count + 1), **REFUSED | {"every": 0.002} | columns
    )


def mixed(count, seed=0, **shares):
    return np.random.default_rng(seed).choice(list(shares), count, p=list(shares.values()))


def varied():
    """Some of every kind of flow that a format has to cope with."""
    return together(
        flows(30, "benign", "10.0.0.20", "93.184.216.34", 443, hostname="www.example.com", application="TLS"),
        flows(2, "benign", "10.0.0.24", "10.0.0.9", 80, src_mac="02:00:00:00:0a:01", **DETAILED, **LOGIN),
        port_scan(50, at=3),
        flows(25, "bruteforce", "2001:db8::7", "fd00::22", 22, at=5, application="SSH"),
        flows(3, "tunnel", "10.0.0.21", "198.51.100.3", 0, at=9, protocol=1, src_port=8, **DETAILED),
        flows(1, "suspicious", "10.0.0.22", "198.51.100.4", None, at=11, protocol=47, src_port=None),
        flows(2, "dos", "10.0.0.23", "10.0.0.1", 53, at=12, protocol=17, duration=None, dst_packets=None),
        flows(len(HOSTILE), "botnet", "10.0.0.24", "198.51.100.5", 80, at=13, **saying(HOSTILE)),
    )


def benchmark_rows():
    """As the benchmark layouts come: no addresses or times, and classes of their own."""
    verdicts = ["benign", "DoS attacks-Hulk", "Reconnaissance", "Fuzzers", "Brute Force -Web"] * 4
    blank = {"start": None, "src_port": None, "row": np.arange(1, 21)}
    return flows(20, verdicts, None, None, None, **blank)


def result_of(*batches, path="office.pcap", **options):
    collector = Collector(**options)
    for batch in batches:
        collector.add(batch)
    report = InputReport(path, "pcap", "general", records_used=sum(map(len, batches)))
    return Result(collector.finish(), [report], {"model": "general"})


def rendered(result, format, incidents=False):
    stream = io.BytesIO()
    render(result, format, stream, incidents)
    return stream.getvalue().decode()


def records(result, format="jsonl", incidents=False):
    return [json.loads(line) for line in rendered(result, format, incidents).splitlines()]


def incidents_of(scored):
    """Most severe first. Without a model, a reason is only a count."""
    collector = Collector()
    collector.add(scored)
    return collector.finish().incidents
