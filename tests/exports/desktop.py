"""One desktop's conversations three times over: as packets, as Zeek's logs and as Suricata's events."""

import json
from datetime import UTC, datetime

from examples.packets import ethernet, pcap, tcp
from flowguard.protocols.ip import ACK, SYN
from tests.capture.framing import T0
from tests.capture.talking import connection
from tests.protocols import samples_encrypted as tls
from tests.protocols import samples_names as names
from tests.protocols.samples_names import HOST, MAC, RESOLVER, SITE
from tests.protocols.samples_web import PROGRAM, request, response

OTHER = "198.51.100.9"
SECRETS = ("querysecret", "urlsecret", "passwordsecret", "cookiesecret", "payloadsecret")
AGENT, TARGET = "Café\\" + "x" * 600, "http://ann:urlsecret@shop.example/é/a.png?k=querysecret"
ALIAS = "edge.example.net"

# name -> its start in seconds, client, server, transport, and Zeek's and Suricata's word for it
FLOWS = {
    "dhcp": (0, ("0.0.0.0", 68), ("255.255.255.255", 67), "udp", "dhcp", "dhcp"),
    "dns": (1, (HOST, 50000), (RESOLVER, 53), "udp", "dns", "dns"),
    "looked up": (2, (HOST, 50001), (SITE, 4000), "tcp", None, "failed"),
    "not looked up": (3, (HOST, 50002), (OTHER, 4000), "tcp", None, "failed"),
    "http": (4, (HOST, 50003), (SITE, 80), "tcp", "http", "http"),
    "tls": (5, (HOST, 50004), (OTHER, 443), "tcp", "ssl", "tls"),
    "ftp": (6, (HOST, 50005), (OTHER, 21), "tcp", "ftp", "ftp"),
    "ftp data": (7, (HOST, 50006), (OTHER, 5001), "tcp", "ftp-data", "ftp-data"),
    "after a silence": (602, (HOST, 50001), (SITE, 4000), "tcp", None, "failed"),
}


def capture():
    def talk(name, *messages):
        return connection(*messages, client=FLOWS[name][1], server=FLOWS[name][2])

    alias = names.labels(ALIAS)
    answers = names.record(names.QUESTION, names.CNAME, alias), names.address_record(SITE, alias)
    ftp = (b"", b"220 Hi", b"USER ann", b"331 More", b"PASS passwordsecret", b"230 In", b"PASV")
    ftp += (b"227 Passive (198,51,100,9,19,137)", b"RETR a.bin", b"150 Go")
    packets = {
        "dhcp": names.SAMPLES["dhcp"],
        "dns": names.lookup("WWW.example.org", *answers),
        "looked up": talk("looked up", b"hello", b"hello"),
        "not looked up": [tcp(*FLOWS["not looked up"][1:3], SYN)],
        "http": talk("http", request(f"GET {TARGET}", f"User-Agent: {AGENT}"), response(body=PROGRAM)),
        "tls": talk("tls", tls.records(tls.BROWSER), tls.records(tls.SERVER_FLIGHT)),
        "ftp": talk("ftp", *(line and line + b"\r\n" for line in ftp)),
        "ftp data": talk("ftp data", b"", PROGRAM),
        "after a silence": [tcp(*FLOWS["after a silence"][1:3], ACK)],
    }
    return pcap(
        (T0 + FLOWS[name][0] + at / 1000, ethernet(one))
        for name, own in packets.items()
        for at, one in enumerate(own)
    )


def zeek_row(name, fields, delay=0.01):
    start, client, server, *_ = FLOWS[name]
    ends = dict(zip(("id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"), (*client, *server), strict=True))
    return {"ts": T0 + start + delay, "uid": f"C{start}", **ends, **fields}


def zeek_logs(old=False):
    """Old versions name certificates by a file's id, and give files no ports."""
    counts = {"duration": 0.5, "orig_pkts": 5, "orig_ip_bytes": 900, "resp_pkts": 4, "resp_ip_bytes": 800}
    histories = {"after a silence": "Aa", "not looked up": "S"}
    conn = [
        zeek_row(name, {"proto": proto, "service": word, "history": history, **counts}, 0)
        for name, (*_, proto, word, _) in FLOWS.items()
        for history in [histories.get(name, "ShADd" if proto == "tcp" else "Dd")]
    ]
    program = {"source": "FTP_DATA", "mime_type": "application/x-dosexec", "is_orig": False, "seen_bytes": 9}
    by_id = {"ts": T0 + 7.01, "fuid": "F1", "tx_hosts": [OTHER], "conn_uids": ["C7"]}
    certificate = {
        "ts": T0 + 900.0,
        "id" if old else "fingerprint": "ab01",
        "certificate.subject": tls.SUBJECT,
        "certificate.issuer": tls.ISSUER,
        "certificate.not_valid_before": tls.ISSUED.timestamp(),
        "certificate.not_valid_after": tls.ISSUED.timestamp() + 90 * 86400,
        "san.dns": ["*.garden.test"],
    }
    hello = {"version": "TLSv12", "server_name": "Shop.Garden.test", "resumed": False, "established": True}
    question = {"proto": "udp", "trans_id": 7, "query": "www.example.org", "qtype": 1, "rcode": 0}
    lease = {"mac": MAC, "host_name": "Desk-7", "assigned_addr": HOST, "lease_time": 3600.0}
    get = {"trans_depth": 1, "method": "GET", "host": "shop.example", "uri": TARGET, "user_agent": AGENT}
    get |= {"request_body_len": 0, "status_code": 200, "password": "passwordsecret"}
    login = {"user": "ann", "password": "passwordsecret"}
    channel = {"data_channel.passive": True, "data_channel.resp_h": OTHER, "data_channel.resp_p": 5001}
    fetch = {"command": "RETR", "arg": f"ftp://{OTHER}/./a.bin", "reply_code": 226}
    return {
        "conn": conn,
        "dhcp": [{"ts": T0 + 0.0, "uids": ["C0"], **lease, "msg_types": ["REQUEST", "ACK"]}],
        "dns": [zeek_row("dns", question | {"answers": [ALIAS, SITE]})],
        "files": [by_id | program if old else zeek_row("ftp data", program)],
        "ftp": [
            zeek_row("ftp", login | {"command": "PASV", "reply_code": 227} | channel),
            zeek_row("ftp", login | fetch, 0.02),
        ],
        "http": [zeek_row("http", get | {"resp_mime_types": ["application/x-dosexec"]})],
        "ssl": [zeek_row("tls", hello | {"cert_chain_fuids" if old else "cert_chain_fps": ["ab01", "cd02"]})],
        "weird": [zeek_row("http", {"name": "odd", "addl": "passwordsecret"})],
        "x509": [certificate],
    }


def as_json(log, rows):
    return "".join(json.dumps({k: v for k, v in row.items() if v is not None}) + "\n" for row in rows)


def as_named_json(log, rows):
    return as_json(log, [{"_path": log} | row for row in rows])


def as_tsv(log, rows):
    def cell(value):
        if isinstance(value, bool):
            return "FT"[value]
        return ",".join(value) if isinstance(value, list) else str(value).replace("\\", "\\\\")

    keys = list(dict.fromkeys(key for row in rows for key in row))
    cells = [["-" if row.get(key) is None else cell(row[key]) for key in keys] for row in rows]
    return "".join("\t".join(line) + "\n" for line in [["#path", log], ["#fields", *keys], *cells])


def as_named_tsv(log, rows):
    return as_tsv(log, [{"_path": log} | row for row in rows])


def eve_event(name, kind, detail, delay=0.01, **more):
    start, client, server, proto, _, word = FLOWS[name]
    ends = dict(zip(("src_ip", "src_port", "dest_ip", "dest_port"), (*client, *server), strict=True))
    head = {"timestamp": _time(start + delay), "event_type": kind, "proto": proto.upper(), "app_proto": word}
    return head | ends | {kind: detail} | more


def _time(seconds):
    return datetime.fromtimestamp(T0 + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f+0000")


def eve_events():
    counts = {"pkts_toserver": 5, "bytes_toserver": 900, "pkts_toclient": 4, "bytes_toclient": 800}
    flags = {"after a silence": "10", "not looked up": "02"}
    flows = [
        eve_event(name, "flow", counts | {"start": _time(start), "end": _time(start + 0.5)})
        | ({"tcp": {"tcp_flags": flags.get(name, "1a")}} if proto == "tcp" else {})
        for name, (start, _, _, proto, *_) in FLOWS.items()
    ]
    question = {"rrname": "WWW.example.org", "rrtype": "A"}
    answers = [{"rrtype": "CNAME", "rdata": ALIAS}, {"rrtype": "A", "rdata": SITE}]
    get = {"hostname": "shop.example", "url": TARGET, "http_method": "GET", "http_user_agent": AGENT}
    get |= {"status": 200, "request_headers": [{"name": "Cookie", "value": "cookiesecret"}]}
    program = {"magic": "PE32 executable (GUI) Intel 80386, for MS Windows", "size": 9}
    certificate = {"subject": "C=GB, O=Garden, Inc., CN=garden.test", "issuerdn": "C=US, CN=Trust CA"}
    certificate |= {"notbefore": "2024-01-01T00:00:00", "notafter": "2024-03-31T00:00:00"}
    commands = [("USER", "ann", "331"), ("PASS", "passwordsecret", "230"), ("RETR", "a.bin", "150")]
    return [
        eve_event("dhcp", "dhcp", {"type": "request", "client_mac": MAC, "hostname": "Desk-7"}),
        eve_event("dhcp", "dhcp", {"dhcp_type": "ack", "client_mac": MAC, "assigned_ip": HOST}, 0.02),
        eve_event("dns", "dns", {"type": "query", **question}),
        eve_event("dns", "dns", {"type": "answer", "rcode": "NOERROR", "answers": answers, **question}, 0.02),
        eve_event("http", "http", get),
        eve_event("http", "fileinfo", program, http=get),
        eve_event("http", "alert", {"signature": "a"}, payload_printable="payloadsecret"),
        eve_event("tls", "tls", {"sni": "Shop.Garden.test", "version": "TLS 1.2", **certificate}),
        *(
            eve_event(
                "ftp", "ftp", {"command": word, "command_data": data, "completion_code": [code]}, at / 9
            )
            for at, (word, data, code) in enumerate(commands)
        ),
        eve_event("ftp data", "ftp_data", {"command": "RETR", "filename": "a.bin"}),
        eve_event("ftp data", "fileinfo", program),
        *flows,
    ]
