"""Logins, transfers and messages in FTP, SMTP, POP3 and IMAP."""

import json
import random
from base64 import b64encode

import pyarrow.parquet as pq
import pytest

from tests.capture.framing import CLIENT, SERVER, T0
from tests.capture.talking import connection
from tests.protocols.samples_mail import BODY, FTP, PASSWORD, SAMPLES, SECRETS, SMTP, USER, dialogue

LOGIN = ("app_protocol", "user", "logins_refused", "login_accepted")
TRANSFERS = ("ftp_uploads", "ftp_downloads")
MESSAGES = ("smtp_messages", "smtp_recipients", "smtp_attachments", "starttls")
CHANNEL = ("app_protocol", "ftp_command", "ftp_file")
NAME = USER.decode()


def some(flow, names):
    return tuple(flow[name] for name in names)


def has_secret(flows):
    return any(secret[:10].decode() in str(flows) for secret in SECRETS)


@pytest.mark.parametrize(
    ("packets", "expected"),
    [
        (SAMPLES["ftp"], ("ftp", NAME, 1, True)),
        (SAMPLES["smtp"], ("smtp", NAME, 0, True)),
        (SAMPLES["smtp-plain"], ("smtp", NAME, 1, False)),
        (SAMPLES["pop3"], ("pop3", NAME, 1, True)),
        (SAMPLES["imap"], ("imap", NAME, 1, False)),
        (dialogue(b"220 a", b"USER anonymous", b"230 In"), ("ftp", None, 0, True)),
        (dialogue(b"220 ftp.example.org ESMTP"), ("smtp", None, None, None)),
        (dialogue(b"", b"\r\n".join(FTP[1::2])), ("ftp", NAME, None, None)),
        (dialogue(b"", b"\r\n".join(SMTP[1::2])), ("smtp", NAME, None, None)),
        (dialogue(b"220 FTP\r\n" + b"\r\n".join(FTP[2::2])), ("ftp", None, 1, True)),
        (dialogue(b"220 a", b"USER ann:%s@host" % PASSWORD, b"230 In"), ("ftp", None, 0, True)),
        (dialogue(b"+OK", b"USER ann " + PASSWORD, b"-ERR"), ("pop3", None, None, None)),
        # A line of a message, sent with no prompt before it, looks like FTP's command.
        (
            dialogue(*SMTP[:3], b"BDAT 25 LAST\r\nuser " + BODY, b"250 Queued"),
            ("smtp", None, None, None),
        ),
        # The line with the name was lost, or the first of PLAIN's fields is missing.
        (dialogue(*SMTP[:5], *SMTP[7:]), ("smtp", None, 0, True)),
        (
            dialogue(*SMTP[:3], b"AUTH PLAIN " + b64encode(USER + b"\0" + PASSWORD)),
            ("smtp", None, None, None),
        ),
    ],
)
def test_who_logs_in(converted, packets, expected):
    (flow,) = converted(packets)
    assert some(flow, LOGIN) == expected
    assert not has_secret(flow)


@pytest.mark.parametrize(
    "turns",
    [
        (b"200 news ready", b"LIST", b"215 follows"),
        (b"220 console", b"HELP", b"500 what"),
        (b"", b"PASS x\r\nNICK a\r\nUSER a 0 * :a", b":irc.example.org 001 a :Hello"),
        (b"", b"AUTH x", b"+OK"),
    ],
)
def test_look_alikes_are_not_claimed(converted, turns):
    (flow,) = converted(dialogue(*turns))
    assert flow["app_protocol"] not in ("ftp", "smtp", "pop3", "imap")


def test_transfers_and_messages_are_counted(converted):
    assert some(converted(SAMPLES["ftp"])[0], TRANSFERS) == (1, 1)
    assert some(converted(SAMPLES["smtp"])[0], MESSAGES) == (1, 2, 1, False)
    long_message = dialogue(*SMTP[:-2], b"text\r\n" * 1000 + SMTP[-2], SMTP[-1])
    assert some(converted(long_message)[0], MESSAGES) == (1, 2, None, False)
    assert some(converted(dialogue(*SMTP[:3], b"STARTTLS", b"220 Go"))[0], MESSAGES) == (
        None,
        None,
        None,
        True,
    )


@pytest.mark.parametrize(
    ("offer", "passive"),
    [
        ((b"PASV", b"227 Entering Passive Mode (192,168,7,2,19,137)."), True),  # from behind NAT
        ((b"EPSV", b"229 Entering Extended Passive Mode (|||5001|)"), True),
        ((b"PORT 10,0,0,1,19,137", b"200 Fine"), False),
        ((b"EPRT |1|10.0.0.1|5001|", b"200 Fine"), False),
    ],
)
def test_a_data_connection_is_tied_to_its_command(converted, offer, passive):
    *before, command, reply = dialogue(b"220 a", *offer, b"stor loot 1.zip", b"150 Go")
    caller, listener = (CLIENT[0], SERVER[0]) if passive else (SERVER[0], CLIENT[0])
    data, other = (
        connection(b"data", client=(caller, 50000), server=(listener, port)) for port in (5001, 5002)
    )
    flows = converted([*before, *data, *other, command, reply])
    assert [some(flow, CHANNEL) for flow in flows] == [
        ("ftp", None, None),
        ("ftp-data", "STOR", "loot 1.zip"),
        (None, None, None),
    ]


def test_cut_and_damaged_dialogues_are_read_safely(converted):
    chance, packets = random.Random(0), []
    for port in range(1000, 1400):
        turns = [turn + b"\r\n" for turn in chance.choice([FTP, SMTP])]
        at = chance.randrange(len(turns))
        turns[at] = turns[at][: chance.randrange(len(turns[at]))] + chance.choice([b"", b"\n", b"\xff\r\n"])
        packets += connection(b"", *turns[: at + chance.randint(1, 9)], server=(SERVER[0], port))
    flows = converted(packets)
    assert len(flows) == 400
    assert not has_secret(flows)


@pytest.fixture
def logged(cli, tmp_path):
    def logged(**logs):
        (tmp_path / "logs").mkdir()
        for name, rows in logs.items():
            (tmp_path / "logs" / f"{name}.log").write_text("".join(json.dumps(row) + "\n" for row in rows))
        result = cli("convert", tmp_path / "logs", "-o", tmp_path / "logs.parquet")
        assert result.status == 0, result.stderr
        return pq.read_table(tmp_path / "logs.parquet").sort_by("dst_port").to_pylist()

    return logged


def test_zeeks_logs_give_the_same_columns(logged):
    def row(port, **fields):
        ends = {"id.orig_h": CLIENT[0], "id.orig_p": 40000, "id.resp_h": SERVER[0], "id.resp_p": port}
        return {"ts": T0 + 0.5, "uid": f"C{port}"} | ends | fields

    sizes = {"duration": 9, "orig_pkts": 9, "resp_pkts": 9, "orig_ip_bytes": 900, "resp_ip_bytes": 900}
    commands = [("PASV", 227), ("STOR", 226), ("RETR", 550), ("RETR", 226)]
    ftp, smtp, dns, encrypted = logged(
        conn=[row(port, proto="tcp", conn_state="SF", **sizes) for port in (21, 25, 53, 587)],
        ftp=[row(21, user=NAME, command=command, reply_code=code) for command, code in commands],
        smtp=[
            row(25, trans_depth=1, helo="desk", mailfrom="a@b", rcptto=["c@d", "e@f"], tls=False),
            row(587, trans_depth=1, helo="desk", tls=True),
        ],
        dns=[row(53, proto="tcp", trans_id=1, query="a.test", qtype=kind, rcode=0) for kind in (1, 16)],
    )
    assert some(ftp, LOGIN + TRANSFERS) == ("ftp", NAME, 0, True, 1, 1)
    assert some(smtp, MESSAGES) == (1, 2, None, False)
    assert some(encrypted, MESSAGES) == (None, None, None, True)
    assert some(dns, ("app_protocol", "dns_types")) == ("dns", 0x101)


def test_suricatas_events_give_the_same_columns(logged):
    time = "2023-11-14T22:13:20.000000+0000"

    def event(port, kind, fields, **others):
        ends = {
            "src_ip": CLIENT[0],
            "src_port": 40000,
            "dest_ip": SERVER[0],
            "dest_port": port,
            "proto": "TCP",
        }
        return {"timestamp": time, "flow_id": port, "event_type": kind, kind: fields} | ends | others

    sizes = {"pkts_toserver": 9, "pkts_toclient": 9, "bytes_toserver": 900, "bytes_toclient": 900}
    secret = PASSWORD.decode()
    commands = [("USER", NAME, "331"), ("PASS", secret, "530"), ("PASS", secret, "230"), ("STOR", "a", "150")]
    flows = ftp, smtp, dns, data = logged(
        eve=[
            *(
                event(21, "ftp", {"command": command, "command_data": argument, "completion_code": [code]})
                for command, argument, code in commands
            ),
            event(25, "smtp", {"rcpt_to": ["<c@d>", "<e@f>"]}, email={"attachment": ["a.zip"]}),
            event(53, "dns", {"type": "query", "rrname": "a.test", "rrtype": "TXT"}),
            event(53, "dns", {"type": "request", "queries": [{"rrname": "a.test", "rrtype": "A"}]}),
            event(5001, "ftp_data", {"command": "STOR", "filename": "a"}),
            *(event(port, "flow", sizes | {"start": time, "end": time}) for port in (21, 25, 53, 5001)),
        ]
    )
    assert some(ftp, LOGIN + TRANSFERS) == ("ftp", NAME, 1, True, 1, 0)
    assert some(smtp, MESSAGES) == (1, 2, 1, False)
    assert some(dns, ("app_protocol", "dns_types")) == ("dns", 0x101)
    assert some(data, CHANNEL) == ("ftp-data", "STOR", "a")
    assert not has_secret(flows)
