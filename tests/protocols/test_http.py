"""HTTP's columns, from packets and from logs."""

import json
import random
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest

from flowguard.protocols.http_columns import Header, Sign, Target
from flowguard.protocols.injections import Injection
from tests.capture.framing import CLIENT, SERVER, T0
from tests.capture.talking import flat
from tests.protocols.samples_web import (
    BROWSER,
    LOGIN,
    PROGRAM,
    SAMPLES,
    SECRETS,
    TALKS,
    form,
    request,
    response,
)
from tests.protocols.talks import flows_of, has


@pytest.mark.parametrize("size", [11, 1400])
def test_the_first_request_in_detail_and_counts_of_all(converted, size):
    flows = dict(zip(TALKS, flows_of(converted, TALKS.values(), size=size), strict=True))
    has(flows["browsing"], app_protocol="http", hostname="shop.example", http_method="GET", http_status=302)
    has(flows["browsing"], http_path="/a/cart.php", http_target_shape=Target.SERVER_PAGE, http_query_size=15)
    has(flows["browsing"], http_user_agent=BROWSER, http_agent_kind="browser", http_header_count=4)
    has(flows["browsing"], http_headers=Header.HOST | Header.USER_AGENT | Header.ACCEPT | Header.COOKIE)
    has(flows["browsing"], http_body_size=28, http_body_kind="text", file_type="html", http_signs=Sign.LOGIN)
    has(flows["browsing"], http_requests=2, http_2xx=1, http_3xx=1, http_4xx=0, http_injections=0)
    has(flows["download"], file_type="windows_executable", http_agent_kind="none", http_body_size=0)
    has(flows["download"], http_signs=Sign.HOST_IS_ADDRESS | Sign.DISGUISED_PROGRAM)
    has(
        flows["guessing"], http_refused_logins=3, http_4xx=4, http_signs=Sign.LOGIN | Sign.LOGIN_AFTER_REFUSAL
    )
    has(
        flows["upload"], http_signs=Sign.UPLOAD | Sign.PROGRAM_UPLOAD, http_body_kind="binary", file_type=None
    )
    has(flows["proxy"], http_path="/a", http_signs=Sign.VIA_PROXY, http_5xx=1)
    has(flows["tunnel"], http_path=None, http_signs=Sign.CONNECT, http_status=200)


@pytest.mark.parametrize("name", SAMPLES)
def test_no_secret_reaches_the_table(converted, name):
    table = repr(converted(SAMPLES[name]))
    assert not [secret for secret in SECRETS if secret in table]


def test_secrets_in_a_path_or_host_are_left_out(converted):
    kept = {
        "/gate.php&user=ann&Password=hunter2&a=1": "/gate.php&user=ann&Password=*&a=1",
        "/video/token=hunter2/1.ts": "/video/token=*/1.ts",
        "/bot123:hunter2/sendMessage": "/bot123:*/sendMessage",
        "/reset/eyJhbGciOiJub25lIn0.e30.hunter2/": "/reset/*/",
        "//ann:hunter2@a.example/b": "//a.example/b",
        "//logo@2x.png": "//logo@2x.png",
    }
    talks = [[b"GET %s HTTP/1.1\r\nHost: hunter2:b@a.example:80\r\n\r\n" % path.encode()] for path in kept]
    flows = flows_of(converted, talks)
    assert [flow["http_path"] for flow in flows] == list(kept.values())
    assert {flow["hostname"] for flow in flows} == {"a.example"}


def test_signs(converted):
    challenge = [request("GET /", "Authorization: NTLM TlRMTVNTUAABAAAA"), response(401)]
    cases = [
        (Sign.LOGIN, [*challenge, request("GET /", LOGIN), response(200)]),
        (Sign.WINRM, [request("POST /wsman?PSVersion=5.1")]),
        (Sign.WEBSOCKET, [request("GET /", "Sec-WebSocket-Key: a"), response(101)]),
        (Sign.RARE_METHOD | Sign.OLD_VERSION, [b"TRACK / HTTP/1.0\r\n\r\n"]),
        (Sign.MALFORMED, [b"GET /\r\n"]),
        (Sign.MALFORMED, [request("GET /a b")]),
        (Sign.UPLOAD, [request("POST /", body=form(b"cat.gif", b"GIF89a" + bytes(9)))]),
        (Sign.UPLOAD | Sign.PROGRAM_UPLOAD, [request("POST /", body=form(b"cat.php", b"GIF89a" + bytes(9)))]),
        (
            Sign.UPLOAD | Sign.PROGRAM_UPLOAD,
            [request("PUT /a", "Content-Length: 232"), response(100), PROGRAM],
        ),
        (Sign.DISGUISED_DATA, [request(), response(200, "Content-Type: image/gif", body=bytes(range(99)))]),
        (0, [request(), response(200, "Content-Type: text/css", "Content-Encoding: br", body=bytes(99))]),
        (0, [request(), response(206, "Content-Type: image/gif", "Content-Range: bytes 9-", body=bytes(99))]),
    ]
    signs, talks = zip(*cases, strict=True)
    assert tuple(flow["http_signs"] for flow in flows_of(converted, talks)) == signs


INJECTIONS = {
    "1 UNION/**/ALL SELECT a": Injection.SQL,
    "x' or 'a'='a": Injection.SQL,
    "7 AND 12=12": Injection.SQL,
    "<svg onload=f()>": Injection.SCRIPT,
    "a.example; cat /tmp/x": Injection.SHELL,
    "$(whoami)": Injection.SHELL,
    "..\\..\\..\\a": Injection.TRAVERSAL,
    "{{6*9}}": Injection.TEMPLATE,
    "${${lower:j}ndi:dns://a.example}": Injection.JNDI,
    "<?php f();": Injection.CODE,
    "php://input": Injection.INCLUSION,
    "O'Brien and sons; cat food | select union 100%": 0,
    '{"id": 4, "or": "a=b", "price": "${total}"}': 0,
}


def test_injections_in_a_later_request_s_target_headers_or_body(converted):
    def carriers(text):
        yield request(f"GET /?q={quote(text)}")
        yield request(f"GET /?q={quote(quote(text))}")
        yield request("GET /", f"X-Note: {quote(text)}")
        yield request("POST /", body=text.encode())

    flows = flows_of(
        converted, [[request(), response(), sent] for text in INJECTIONS for sent in carriers(text)]
    )
    found = [flow["http_injections"] for flow in flows]
    assert {text: set(found[4 * at : 4 * at + 4]) for at, text in enumerate(INJECTIONS)} == {
        text: {kind} for text, kind in INJECTIONS.items()
    }


def test_kinds_of_user_agent(converted):
    kinds = {
        "Mozilla/4.0 (compatible; MSIE 7.0; Windows NT 6.1)": "old_browser",
        "curl/8.5.0": "script",
        "Mozilla/5.0 (Windows NT; Windows NT 10.0) WindowsPowerShell/5.1": "script",
        "Microsoft-CryptoAPI/10.0": "system",
        "Mozilla/5.0 (compatible; Nmap Scripting Engine)": "tool",
        "Mozilla/4.0": "malformed",
        "Player/2.1": "application",
        "hello": "other",
    }
    flows = flows_of(converted, [[request("GET /", f"User-Agent: {agent}")] for agent in kinds])
    assert {flow["http_user_agent"]: flow["http_agent_kind"] for flow in flows} == kinds


def test_one_direction_a_late_start_and_other_protocols(converted):
    talk = TALKS["browsing"]
    asked, answered, late, rtsp, redis = flows_of(
        converted,
        [
            [talk[0] + talk[2] + talk[0]],
            [b"", talk[1] + talk[3] + response(404)],
            [b"", response(500), request(), response(204)],
            [b"OPTIONS / RTSP/1.0\r\n\r\n"],
            [b"GET key\r\n"],
        ],
    )
    has(asked, http_requests=3, http_status=None, http_2xx=None)
    has(answered, http_requests=None, http_status=302, http_2xx=1, http_4xx=1, http_agent_kind=None)
    has(late, http_status=204, http_5xx=1)
    assert rtsp["http_signs"] is redis["http_signs"] is None


def test_a_value_that_was_cut_is_null(converted):
    whole = TALKS["browsing"][0]
    *cut, full = flows_of(converted, [[whole[:size]] for size in range(1, len(whole) + 1)])
    for name in (
        "hostname",
        "http_path",
        "http_user_agent",
        "http_agent_kind",
        "http_headers",
        "http_query_size",
    ):
        assert {flow[name] for flow in cut} - {None} <= {full[name]}, name


def test_mutated_messages_give_printable_text(converted):
    chance = random.Random(0)

    def mutated(data):
        data = bytearray(data[: chance.randrange(len(data) // 2, len(data) + 9)])
        for _ in range(chance.randrange(4)):
            data[chance.randrange(len(data))] = chance.choice(b"\0\r\n :%9\xff")
        return bytes(data)

    flows = flows_of(converted, [list(map(mutated, talk)) for talk in TALKS.values() for _ in range(60)])
    texts = [value for flow in flows for value in flow.values() if isinstance(value, str)]
    assert len(flows) == 60 * len(TALKS)
    assert all(text.isascii() and text.isprintable() for text in texts)


REQUESTS = [("/a.php?k=querysecret", 401), ("/b?q=1%27%20or%201=1", 401), ("/c", 200)]
SHARED = "hostname http_method http_path http_user_agent http_agent_kind http_status http_target_shape"
SHARED += " http_query_size http_injections http_requests http_2xx http_4xx"


def logged(cli, tmp_path, files):
    for name, rows in files.items():
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = cli("convert", *(tmp_path / name for name in files), "-o", tmp_path / "logs.parquet")
    assert result.status == 0, result.stderr
    (flow,) = pq.read_table(tmp_path / "logs.parquet").to_pylist()
    return flow


@pytest.fixture
def from_packets(converted):
    turns = [
        (request(f"GET {target}", LOGIN, host="192.0.2.9:81"), response(status, body=PROGRAM))
        for target, status in REQUESTS
    ]
    return flows_of(converted, [flat(turns)])[0]


def test_zeek_s_log_gives_what_the_packets_give(cli, tmp_path, from_packets):
    ends = {"uid": "C1", "id.orig_h": CLIENT[0], "id.orig_p": 20000, "id.resp_h": SERVER[0], "id.resp_p": 81}
    counts = {"orig_pkts": 5, "resp_pkts": 5, "orig_ip_bytes": 900, "resp_ip_bytes": 900}
    same = {"method": "GET", "host": "192.0.2.9:81", "request_body_len": 0, "username": "ann"}
    same |= {"resp_mime_types": ["application/x-dosexec"], "password": "bodysecret"}
    rows = [
        {"ts": T0 + at, **ends, **same, "uri": target, "status_code": status}
        for at, (target, status) in enumerate(REQUESTS)
    ]
    conn = [{"ts": T0, **ends, "proto": "tcp", "duration": 9.0, **counts}]
    flow = logged(cli, tmp_path, {"conn.log": conn, "http.log": rows})
    names = [*SHARED.split(), "http_signs", "http_refused_logins", "http_body_size", "file_type"]
    has(flow, **{name: from_packets[name] for name in names}, http_headers=None)
    assert "secret" not in repr(flow)


def test_suricata_s_events_give_what_the_packets_give(cli, tmp_path, from_packets):
    ends = {"src_ip": CLIENT[0], "src_port": 20000, "dest_ip": SERVER[0], "dest_port": 81, "proto": "TCP"}
    times = [f"2024-01-01T00:00:0{second}.000000+0000" for second in range(5)]
    same = {"hostname": "192.0.2.9", "http_method": "GET"}
    events = [
        {"timestamp": time, "event_type": "http", **ends, "http": {**same, "url": target, "status": status}}
        for time, (target, status) in zip(times[1:], REQUESTS, strict=False)
    ]
    counts = {"pkts_toserver": 5, "pkts_toclient": 5, "bytes_toserver": 900, "bytes_toclient": 900}
    record = {**counts, "start": times[0], "end": times[4]}
    events.append({"timestamp": times[4], "event_type": "flow", **ends, "flow": record})
    flow = logged(cli, tmp_path, {"eve.json": events})
    has(flow, **{name: from_packets[name] for name in SHARED.split()}, http_signs=Sign.HOST_IS_ADDRESS)
    assert "secret" not in repr(flow)
