"""The columns of SMB, DCE-RPC, Kerberos and NTLM, from packets and from logs."""

import json
import random
import struct

import pyarrow.parquet as pq
import pytest

from flowguard.protocols.logons import LogonSign
from flowguard.protocols.rpc_tables import Interface, Operation
from flowguard.protocols.smb_messages import SmbSign
from tests.capture.framing import CLIENT, SERVER, T0
from tests.capture.talking import flat
from tests.protocols import samples_windows as w
from tests.protocols.samples_windows import SAMPLES, SECRETS, TALKS
from tests.protocols.talks import flows_of, has

PROGRAM_WRITTEN = SmbSign.FILE_WRITTEN | SmbSign.PROGRAM_OPENED | SmbSign.PROGRAM_WRITTEN
REMOTE_SERVICE = {
    "user": "Ann.Lee",
    "computer": "DESK-7",
    "login_accepted": True,
    "logins_refused": 0,
    "logon_signs": LogonSign.NTLM,
    "smb_share": "ADMIN$",
    "smb_pipe": "svcctl",
    "smb_file": "Temp/job.exe",
    "smb_signs": PROGRAM_WRITTEN | SmbSign.IPC_SHARE | SmbSign.ADMIN_SHARE | SmbSign.ADMIN_SHARE_WRITTEN,
    "smb_files_written": 1,
    "rpc_interfaces": Interface.SERVICES,
    "rpc_operations": Operation.SERVICE_CREATED | Operation.SERVICE_STARTED,
    "rpc_calls": 2,
}
WEAK_TICKET = {
    "user": "ann",
    "kerberos_service": "sql/db.corp.test",
    "kerberos_requests": 1,
    "logon_signs": LogonSign.SERVICE_TICKET | LogonSign.WEAK_TICKET,
    "login_accepted": None,
}


@pytest.mark.parametrize("size", [1400, 50])
def test_a_program_copied_and_run_as_a_service(converted, size):
    (flow,) = flows_of(converted, [TALKS["remote service"]], size=size)
    has(flow, **REMOTE_SERVICE, app_protocol="smb", file_type="windows_executable", smb_files_read=0)


def test_one_direction_shows_all_but_the_results(converted):
    requests = b"".join(TALKS["remote service"][::2])
    (flow,) = flows_of(converted, [[requests]])
    has(flow, user="Ann.Lee", login_accepted=None, smb_file="Temp/job.exe", smb_share="ADMIN$")
    has(flow, rpc_operations=REMOTE_SERVICE["rpc_operations"])


def test_ordinary_file_sharing_shows_no_program(converted):
    saved = [*w.share("Team", 1), *w.opened("Łódź.txt", 1, disposition=2), *w.written(b"some notes", 1)]
    folder = [*w.share("C$", 1), *w.opened("new", 1, disposition=2, options=1)]
    policy, saved, folder = flows_of(converted, [TALKS["group policy"], saved, folder])
    has(policy, smb_signs=SmbSign.SYSVOL_SHARE, smb_files_read=1, smb_file=None, file_type="text")
    has(policy, user=None, logon_signs=LogonSign.NTLM | LogonSign.MACHINE, rpc_operations=None)
    has(
        saved, smb_signs=SmbSign.OTHER_SHARE | SmbSign.FILE_WRITTEN, smb_file=r"\xc5\x81\xc3\xb3d\xc5\xba.txt"
    )
    has(folder, smb_signs=SmbSign.ADMIN_SHARE, smb_file=None)


def test_a_program_is_told_by_name_or_content_but_not_in_a_pipe(converted):
    by_content = [*w.share("Team", 1), w.framed(w.create("a.png", 1, access=2), w.write(w.PROGRAM, 1))]
    long_name = [*w.share("Team", 1), *w.opened("a" * 300 + ".PS1", 1, disposition=2)]
    in_pipe = [*w.share("IPC$", 1), *w.opened("agent.exe", 1, access=3), *w.written(w.PROGRAM, 1)]
    by_content, long_name, in_pipe = flows_of(converted, [by_content, long_name, in_pipe])
    has(by_content, smb_signs=SmbSign.OTHER_SHARE | PROGRAM_WRITTEN, smb_file="a.png")
    has(long_name, smb_signs=SmbSign.OTHER_SHARE | PROGRAM_WRITTEN, smb_file=None)
    has(in_pipe, smb_signs=SmbSign.IPC_SHARE | SmbSign.UNLISTED_PIPE, smb_pipe="agent.exe", file_type=None)


def test_a_call_belongs_to_its_own_pipe_and_context(converted):
    pipes = [*w.written(w.bind(w.DIRECTORY), 1, file=1), *w.written(w.bind(w.SERVICES), 1, file=2)]
    talks = [
        [*w.share("IPC$", 1), *pipes, *w.exchanged(w.call(12), 1, file=1)],
        [w.bind(w.DIRECTORY, w.SERVICES), w.BOUND, w.call(12, context=0)],
        [w.bind(w.SERVICES, w.DIRECTORY, order=">"), w.BOUND, w.call(12, context=1, order=">")],
    ]
    *bound, unbound = flows_of(converted, [*talks, [w.call(12), w.ANSWER]])
    for flow in bound:
        has(
            flow,
            rpc_interfaces=Interface.DIRECTORY | Interface.SERVICES,
            rpc_operations=Operation.NAME_LOOKUP,
        )
    has(unbound, app_protocol="dcerpc", rpc_calls=1, rpc_interfaces=None, rpc_operations=None)


def test_rpc_over_tcp(converted):
    denied = [w.bind(w.DIRECTORY), w.BOUND, w.rpc(16, bytes(4), w.ntlm("ann")) + w.call(3), w.FAULT]
    attempts = [w.bind(w.NETLOGON), w.BOUND, *[w.call(26) + w.call(26, flags=2), w.ANSWER] * 150]
    wmi, denied, attempts = flows_of(converted, [TALKS["wmi"], denied, attempts])
    has(wmi, rpc_interfaces=Interface.DCOM | Interface.WMI, user="ann", login_accepted=True)
    has(wmi, rpc_operations=Operation.WMI_METHOD | Operation.SEALED)
    has(denied, rpc_operations=Operation.REPLICATION_PULLED | Operation.SEALED, logins_refused=1)
    has(attempts, netlogon_attempts=150, rpc_calls=150)


def test_smb1_and_its_malformed_transactions(converted):
    def large(total):
        return w.smb1(0xA0, struct.pack("<7xI27x", total))

    netbios = [b"\x81\0\0\x44" + bytes(68), b"\x82\0\0\0"]
    talks = [
        [*netbios, *TALKS["old dialect"]],
        [w.transaction(0x32, 1, data=b"ab", total=4) + w.smb1(0x33, bytes(18))],
        [large(70000)],
        [large(100) + w.smb1(0x33, bytes(18))],
        [w.transaction(0x32, 1, data=b"abcd", total=2)],
        [w.transaction(0x25, 0x23, 0)],
    ]
    old, continued, oversized, *malformed = flows_of(converted, talks)
    has(old, user="ann", login_accepted=True, smb_pipe="samr", rpc_operations=Operation.ACCOUNTS_LISTED)
    has(old, smb_signs=SmbSign.VERSION_1 | SmbSign.IPC_SHARE)
    has(continued, smb_signs=SmbSign.VERSION_1)
    has(oversized, smb_signs=SmbSign.VERSION_1 | SmbSign.OVERSIZED_TRANSACTION)
    assert [flow["smb_signs"] for flow in malformed] == [
        SmbSign.VERSION_1 | SmbSign.MALFORMED_TRANSACTION
    ] * 3


def test_smb_logins_and_encryption(converted):
    guesses = [*w.login("bob", w.LOGON_FAILURE) * 2, *w.login("x", w.MORE_PROCESSING), *w.login(r"CORP\ann")]
    anonymous = [*w.login(""), *w.share("C$", 1, w.DENIED)]
    encrypted = [*w.login("ann@corp.test"), w.framed(b"\xfdSMB" + bytes(90))]
    guesses, anonymous, encrypted = flows_of(converted, [guesses, anonymous, encrypted])
    has(guesses, user="ann", logins_refused=2, login_accepted=True)
    has(anonymous, user=None, login_accepted=None, logon_signs=LogonSign.NTLM | LogonSign.ANONYMOUS)
    has(anonymous, smb_signs=SmbSign.ADMIN_SHARE | SmbSign.SHARE_REFUSED)
    has(encrypted, user="ann", smb_signs=SmbSign.ENCRYPTED)


def test_ntlm_in_http(converted):
    proxied = w.web_login("bob", 407, b"proxy-authorization: Negotiate ", wrapping=b"\xa1\x82\1\0\4")
    accepted, refused = flows_of(converted, [TALKS["ntlm in http"], proxied])
    has(accepted, app_protocol="http", user="ann", computer="DESK-7", login_accepted=True, logins_refused=0)
    has(refused, user="bob", login_accepted=False, logins_refused=1)


def test_kerberos(converted):
    service = "sql/db.corp.test"
    talks = [
        [w.ticket_request("DESK-7$", proofs=(128,)), w.ticket_error(25)],
        [w.ticket_request("ann@corp.test", ciphers=(23,)), w.ticket_error(24)],
        [w.ticket_request("nobody"), w.ticket_error(6)],
        [w.ticket_request(None, service, proofs=(1,)), w.ticket_reply("ann", service, 23, tag=0x6D)],
    ]
    flows = flows_of(converted, [TALKS["kerberos"], *(w.over_tcp(*talk) for talk in talks)])
    login, machine, wrong, unknown, weak = flows
    initial = LogonSign.INITIAL_TICKET
    has(login, app_protocol="kerberos", user="Ann.Lee", computer="DESK-7", login_accepted=True)
    has(login, logon_signs=initial, kerberos_service="krbtgt/CORP.TEST")
    has(machine, user=None, computer="DESK-7", logins_refused=None, logon_signs=initial | LogonSign.MACHINE)
    has(
        wrong,
        user="ann",
        logins_refused=1,
        login_accepted=False,
        logon_signs=initial | LogonSign.WEAK_REQUEST,
    )
    has(unknown, logins_refused=1, logon_signs=initial | LogonSign.UNKNOWN_USER)
    has(weak, **WEAK_TICKET)
    (unproven,) = converted(SAMPLES["kerberos over udp"])
    has(unproven, user="ann", logon_signs=initial | LogonSign.NO_PREAUTHENTICATION)


def test_look_alikes_are_not_claimed(converted):
    socks = [b"\5\1\0", b"\5\0", b"\5\1\0\3\x0bexample.com\0\x50"]
    talks = [socks, [b"\0\0\0\x20jump over the lazy dog, and on."], [b"\0\0\0\x08\xffSMBabcd"]]
    for flow in flows_of(converted, talks):
        has(flow, smb_signs=None, rpc_calls=None, logon_signs=None)


def test_no_secret_is_kept(converted):
    shown = repr(flows_of(converted, TALKS.values()) + converted(SAMPLES["kerberos over udp"]))
    assert "Ann.Lee" in shown
    assert not [secret for secret in SECRETS if secret in shown]


def test_a_cut_name_is_null(converted):
    talks = list(TALKS.values())
    cut = [[message[:size] for message in talk] for talk in talks for size in range(1, 330, 3)]
    whole, flows = flows_of(converted, talks), flows_of(converted, cut)
    for name in ("user", "computer", "smb_pipe", "smb_file", "kerberos_service"):
        assert {flow[name] for flow in flows} <= {flow[name] for flow in whole} | {None}, name


def test_mutated_messages_give_printable_text(converted):
    chance = random.Random(0)

    def mutated(message):
        data = bytearray(message[: chance.randrange(len(message) // 2, 2 * len(message))])
        for _ in range(chance.randrange(4)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 10, 0x84, 0xFF, chance.randrange(256)])
        return bytes(data)

    flows = flows_of(converted, [list(map(mutated, talk)) for talk in TALKS.values() for _ in range(150)])
    texts = [value for flow in flows for value in flow.values() if isinstance(value, str)]
    assert len(flows) == 150 * len(TALKS)
    assert all(text.isascii() and text.isprintable() for text in texts)


@pytest.fixture
def from_logs(cli, tmp_path):
    def from_logs(files):
        for name, rows in files.items():
            (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        result = cli("convert", *(tmp_path / name for name in files), "-o", tmp_path / "logs.parquet")
        assert result.status == 0, result.stderr
        return pq.read_table(tmp_path / "logs.parquet").sort_by("dst_port").to_pylist()

    return from_logs


def test_zeek_s_logs_give_what_the_packets_give(from_logs):
    def rows(port, *entries):
        ends = {"id.orig_h": CLIENT[0], "id.orig_p": 20000, "id.resp_h": SERVER[0], "id.resp_p": port}
        return [{"ts": T0 + at, "uid": f"C{port}", **ends, **entry} for at, entry in enumerate(entries)]

    conn = {"proto": "tcp", "duration": 9.0, "orig_pkts": 5, "resp_pkts": 5}
    conn |= {"orig_ip_bytes": 900, "resp_ip_bytes": 900}
    login = {"username": "Ann.Lee", "hostname": "DESK-7", "server_nb_computer_name": "F", "success": True}
    file = {"path": r"\\files\ADMIN$", "name": r"Temp\job.exe", "size": 9, "times.modified": 1.0}
    pipe = {"named_pipe": r"\pipe\ntsvcs", "endpoint": "svcctl"}
    ticket = {"request_type": "TGS", "client": "ann/CORP.TEST", "service": "sql/db.corp.test"}
    kerberos, smb = from_logs(
        {
            "conn.log": rows(88, conn) + rows(445, conn),
            "kerberos.log": rows(88, {**ticket, "success": True, "cipher": "rc4-hmac"}),
            "ntlm.log": rows(445, login),
            "smb_mapping.log": rows(445, {"path": r"\\files\IPC$", "share_type": "PIPE"}),
            "smb_files.log": rows(
                445, {"action": "SMB::FILE_WRITE", **file}, {"action": "SMB::FILE_OPEN", "name": r"\svcctl"}
            ),
            "dce_rpc.log": rows(
                445, {**pipe, "operation": "CreateServiceW"}, {**pipe, "operation": "unknown-19"}
            ),
        }
    )
    has(smb, **REMOTE_SERVICE, smb_files_read=None)
    has(kerberos, **WEAK_TICKET, smb_signs=None, rpc_calls=None)


def test_an_interface_that_zeek_cannot_name_is_known_by_its_uuid(from_logs):
    ends = {"id.orig_h": CLIENT[0], "id.orig_p": 20000, "id.resp_h": SERVER[0], "id.resp_p": 49700}
    row = {"ts": T0, "uid": "C1", **ends}
    conn = {"proto": "tcp", "duration": 9.0, "orig_pkts": 5, "orig_ip_bytes": 900}
    call = {"endpoint": "unknown-367abb81-9844-35f1-ad32-98f038001003", "operation": "unknown-12"}
    (flow,) = from_logs({"conn.log": [row | conn], "dce_rpc.log": [row | call]})
    has(flow, rpc_interfaces=Interface.SERVICES, rpc_operations=Operation.SERVICE_CREATED)


def test_suricata_s_events_give_what_the_packets_give(from_logs):
    def events(port, kind, *entries):
        ends = {
            "src_ip": CLIENT[0],
            "src_port": 20000,
            "dest_ip": SERVER[0],
            "dest_port": port,
            "proto": "TCP",
        }
        times = [f"2024-01-01T00:00:{second:02}.000000+0000" for second in range(len(entries) + 2)]
        flow = {"pkts_toserver": 5, "bytes_toserver": 900, "start": times[0], "end": times[-1]}
        logged = [*((kind, entry) for entry in entries), ("flow", flow)]
        return [
            {"timestamp": time, "event_type": name, **ends, name: entry}
            for time, (name, entry) in zip(times[1:], logged, strict=True)
        ]

    def smb(command, **more):
        return {"command": f"SMB2_COMMAND_{command}", "status_code": "0x0", **more}

    ticket = {"msg_type": "KRB_TGS_REP", "cname": "ann", "sname": "sql/db.corp.test"}
    session = [
        smb("SESSION_SETUP", ntlmssp={"user": "Ann.Lee", "host": "DESK-7"}),
        smb("TREE_CONNECT", named_pipe=r"\\files\IPC$"),
        smb("WRITE", share=r"\\files\ADMIN$", filename=r"Temp\job.exe"),
        smb("CREATE", filename="svcctl", disposition="FILE_OPEN"),
        smb("WRITE", dcerpc={"interfaces": [{"uuid": w.SERVICES}]}),
        *(smb("IOCTL", dcerpc={"opnum": number}) for number in (12, 19)),
    ]
    logged = [
        events(88, "krb5", {**ticket, "ticket_encryption": "rc4-hmac"}),
        events(445, "smb", *session),
        events(5000, "dcerpc", {"interfaces": [{"uuid": w.DIRECTORY}]}, {"req": {"opnum": 3}}),
    ]
    kerberos, shared, replication = from_logs({"eve.json": flat(logged)})
    has(shared, **REMOTE_SERVICE)
    has(kerberos, **WEAK_TICKET)
    has(replication, rpc_operations=Operation.REPLICATION_PULLED, smb_signs=None, user=None)
