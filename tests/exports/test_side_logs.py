"""Zeek's logs and Suricata's events give the columns that a capture of the same traffic gives."""

import pyarrow.parquet as pq
import pytest

from flowguard.protocols import announcements
from flowguard.readers.exports import conversations
from flowguard.readers.inputs import ReadOptions
from flowguard.readers.reading import read_table
from tests.exports import desktop
from tests.exports.desktop import FLOWS, as_json, as_named_json, as_named_tsv, as_tsv, zeek_logs, zeek_row
from tests.exports.samples import DIALECTS, EVE_FLOW, ZEEK, lines

SHARED = """app_protocol connection_age hostname looked_up src_name src_mac dns_queries dns_types http_method
    http_path http_user_agent http_status http_query_size file_type tls_version tls_subject tls_issuer
    tls_valid_from tls_valid_days user login_accepted ftp_downloads ftp_command ftp_file"""
ZEEK_COLUMNS = [*SHARED.split(), "tls_chain", "tls_certificate_signs"]
EVE_COLUMNS = [*SHARED.split(), "computer"]


def shown(flows, columns):
    """By the names of the desktop's flows."""
    by_client = {
        (flow["src_ip"], flow["src_port"], round(flow["start"].timestamp() - desktop.T0)): flow
        for flow in flows
    }
    return {
        name: {column: by_client[*client, start][column] for column in columns}
        for name, (start, client, *_) in FLOWS.items()
    }


@pytest.fixture(scope="module")
def captured(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "a.pcap").write_bytes(desktop.capture())
    assert cli("convert", folder / "a.pcap", "-o", folder / "a.parquet").status == 0
    return pq.read_table(folder / "a.parquet").to_pylist()


@pytest.fixture
def zeek(write):
    def write_logs(logs, spell=as_tsv):
        return [write(spell(log, rows), f"zeek/{log}.log") for log, rows in logs.items()]

    return write_logs


def stream(logs):
    return "".join(as_named_json(log, rows) for log, rows in reversed(logs.items()))


def test_the_capture_shows_what_the_logs_are_compared_on(captured):
    flows = shown(captured, ZEEK_COLUMNS)
    assert all(any(flow[column] is not None for flow in flows.values()) for column in ZEEK_COLUMNS)
    named = [flows[name] for name in ("looked up", "not looked up", "after a silence")]
    assert [(flow["hostname"], flow["looked_up"], flow["connection_age"]) for flow in named] == [
        ("www.example.org", True, 0),
        (None, False, 0),
        ("www.example.org", True, 600),
    ]
    assert flows["http"]["http_user_agent"] == "Caf\\xc3\\xa9\\" + "x" * 506


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("spell", [as_tsv, as_json, as_named_tsv, as_named_json])
def test_zeeks_logs_give_what_the_capture_gives(convert, zeek, captured, spell, old):
    paths = zeek(zeek_logs(old), spell)
    for inputs in ([paths[0].parent], paths[::-1]):
        result = convert(*inputs)
        assert result.status == 0, result.stderr
        assert shown(result.flows, ZEEK_COLUMNS) == shown(captured, ZEEK_COLUMNS)
        assert "ignored: weird\n" in result.stderr
        assert "no flow in" not in result.stderr


@pytest.mark.parametrize("in_memory", [4, conversations.IN_MEMORY])
@pytest.mark.parametrize("old", [False, True])
def test_a_mixed_stream_gives_the_same(convert, write, captured, monkeypatch, old, in_memory):
    monkeypatch.setattr(conversations, "IN_MEMORY", in_memory)
    result = convert("-", stdin=stream(zeek_logs(old)).encode())
    assert shown(result.flows, ZEEK_COLUMNS) == shown(captured, ZEEK_COLUMNS)
    assert "used: 17, skipped: 1" in result.stderr


def test_a_stream_may_begin_with_a_long_run_of_one_log(convert, write, captured):
    logs = zeek_logs()
    result = convert(write(as_named_json("weird", logs["weird"] * 2500) + stream(logs)))
    assert shown(result.flows, ZEEK_COLUMNS) == shown(captured, ZEEK_COLUMNS)


def test_a_stream_whose_flows_have_no_counts_is_not_passed_over(convert, write):
    logs = zeek_logs()
    counts = ("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes")
    bare = [{name: value for name, value in row.items() if name not in counts} for row in logs["conn"]]
    result = convert(write(lines(ZEEK)), write(stream(logs | {"conn": bare})))
    assert result.status == 4
    assert f"{len(bare)} of its flows have no packet" in result.stderr


def test_a_login_in_suricatas_host_name_is_dropped(convert, write):
    request = EVE_FLOW | {"event_type": "http", "timestamp": EVE_FLOW["flow"]["start"]}
    request["http"] = {"hostname": "ann:secret@shop.example", "url": "/", "http_method": "GET"}
    assert convert(write(lines(EVE_FLOW, request))).pick("hostname") == [("shop.example",)]


def test_suricatas_events_give_what_the_capture_gives(convert, write, captured):
    result = convert(write(lines(*desktop.eve_events())))
    assert shown(result.flows, EVE_COLUMNS) == shown(captured, EVE_COLUMNS)


@pytest.mark.parametrize("log", ["dns", "x509"])
@pytest.mark.parametrize("spell", [as_tsv, as_named_json])
def test_a_side_log_alone_is_an_error(convert, write, spell, log):
    result = convert(write(spell(log, zeek_logs()[log])))
    assert result.status != 0
    assert "holds no flows" in result.stderr


def test_a_row_takes_the_protocol_of_the_flow_with_its_id(convert, zeek):
    logs = zeek_logs()
    conn = [row | {"proto": "udp", "service": "quic,ssl"} for row in logs["conn"] if row["service"] == "ssl"]
    result = convert(*zeek({"conn": conn, "ssl": logs["ssl"]}))
    assert result.pick("app_protocol", "hostname") == [("quic", "shop.garden.test")]


def test_a_row_whose_id_no_flow_has_is_counted(convert, zeek):
    logs = zeek_logs(old=True)
    result = convert(*zeek({"conn": logs["conn"][:2], "files": logs["files"]}))
    assert "no flow in conn.log: 1" in result.stderr


def test_services_are_named_as_from_packets(convert, zeek):
    words = {"gssapi,smb,krb": "smb", "krb_tcp": "kerberos", "ssl,smtp": "smtp", "ldap_tcp": "ldap"}
    words |= {"dce_rpc,ntlm": "dcerpc", "rfb": "vnc", "-ssl": None, "unheard_of": None}
    flow = zeek_logs()["conn"][4]
    conn = [flow | {"id.orig_p": 50000 + at, "service": word} for at, word in enumerate(words)]
    conn.append(flow | {"proto": "udp", "id.resp_p": 137, "service": "dns"})
    assert convert(*zeek({"conn": conn})).pick("app_protocol") == [(w,) for w in [*words.values(), "netbios"]]


def test_a_closed_connection_is_not_continued(convert, zeek):
    flow = zeek_logs()["conn"][4]
    conn = [flow | {"history": "ShAFf"}, flow | {"ts": flow["ts"] + 600, "history": "Dd"}]
    assert convert(*zeek({"conn": conn})).pick("connection_age") == [(0,), (None,)]


def test_a_relays_address_is_given_to_no_client(convert, zeek):
    renewal = {"ts": desktop.T0 + 0.0, "uids": ["C0"], "client_addr": desktop.HOST, "msg_types": ["INFORM"]}
    conn, macs = zeek_logs()["conn"][4:5], [{"mac": desktop.MAC}, {"mac": "02:00:00:00:0b:02"}]
    assert convert(*zeek({"conn": conn, "dhcp": [renewal | macs[0]]})).pick("src_mac") == [(desktop.MAC,)]
    assert convert(*zeek({"conn": conn, "dhcp": [renewal | mac for mac in macs]})).pick("src_mac") == [
        (None,)
    ]


def test_a_forgotten_look_up_is_not_taken_for_none(convert, zeek, monkeypatch):
    monkeypatch.setattr(announcements, "MAX_HELD", 4)
    logs = zeek_logs()
    later = [
        logs["dns"][0] | {"ts": desktop.T0 + 9.0 + at, "answers": [f"203.0.113.{at}"]} for at in range(8)
    ]
    result = convert(*zeek({"conn": logs["conn"][2:3], "dns": logs["dns"] + later}))
    assert result.pick("looked_up") == [(None,)]


def test_a_saved_table_is_not_linked_again(convert, zeek, cli, tmp_path):
    logs = zeek_logs()
    saved = tmp_path / "saved.parquet"
    cli("convert", *zeek({"conn": logs["conn"][2:3]}), "-o", saved)
    result = convert(saved, *zeek({"conn": logs["conn"][1:2], "dns": logs["dns"]}))
    assert dict(result.pick("dst_port", "hostname")) == {53: "www.example.org", 4000: None}


def test_an_overlong_name_is_null_and_control_characters_are_escaped(convert, zeek):
    get = {"request_body_len": 0, "method": "GET", "host": "a" * 300, "uri": "/\x1b[2J"}
    logs = {"conn": zeek_logs()["conn"][4:5], "http": [zeek_row("http", get)]}
    assert convert(*zeek(logs, as_json)).pick("hostname", "http_path") == [(None, "/\\x1b[2J")]


def test_no_secret_in_a_log_is_kept_or_shown(cli, write, zeek):
    logs = zeek_logs()
    headerless = write(as_tsv("ftp", logs["ftp"]).split("\n", 2)[2].replace("PASV", "PORT"))
    for path in (zeek(logs)[0].parent, write(stream(logs)), write(lines(*desktop.eve_events())), headerless):
        flows, reports = read_table([str(path)], ReadOptions(keep_fields=True))
        assert len(flows) == (0 if path == headerless else len(FLOWS))
        scan = cli("scan", path, "--all", "--format", "json")
        said = repr([flows.to_pylist(), reports, scan])
        assert not [secret for secret in desktop.SECRETS if secret in said]


def test_the_settings_name_the_zone_that_was_used(cli, write, machine_zone):
    machine_zone("JST-9")
    for text, zone in ((DIALECTS["nfdump"][0], "JST"), (as_json("conn", zeek_logs()["conn"]), "UTC")):
        assert cli("scan", write(text), "--format", "json").json()["settings"]["timezone"] == zone


def test_a_week_of_real_logs_names_its_host(convert, shared_data):
    result = convert(shared_data / "traffic/mta/2018-11-09-one-week-of-a-Trickbot-infection")
    assert "duplicate" not in result.stderr
    own = [flow for flow in result.flows if flow["src_ip"] == "172.16.9.233"]
    assert {flow["src_name"] for flow in own} - {None} == {"Banshee157-PC"}
    assert {flow["src_mac"] for flow in own} - {None} == {"00:08:02:1c:47:ae"}
    assert "horace.singleton" in {flow["user"] for flow in own}
    assert all(flow["tls_subject"] for flow in own if flow["tls_chain"])
