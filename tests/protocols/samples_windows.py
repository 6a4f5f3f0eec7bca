"""SMB, DCE-RPC, Kerberos and NTLM messages, built from their specifications."""

import base64
import struct
from uuid import UUID

from examples.packets import udp
from tests.capture.framing import CLIENT, SERVER
from tests.capture.talking import connection

SECRETS = ("responsesecret", "ticketsecret", "passwordsecret", "argumentsecret", "contentsecret")
PROGRAM = b"MZ\x90\0".ljust(60, b"\0") + b"\x40\0\0\0PE\0\0contentsecret"
MORE_PROCESSING, LOGON_FAILURE, DENIED = 0xC0000016, 0xC000006D, 0xC0000022
SERVICES, DIRECTORY = "367abb81-9844-35f1-ad32-98f038001003", "e3514235-4b06-11d1-ab04-00c04fc2dcd2"
ACCOUNTS, NETLOGON = "12345778-1234-abcd-ef00-0123456789ac", "12345678-1234-abcd-ef00-01234567cffb"
OBJECTS, WMI = "00000143-0000-0000-c000-000000000046", "9556dc99-828c-11cf-a37e-00aa003240c7"


def wide(text):
    return text.encode("utf-16-le")


def ntlm(user, computer="DESK-7", response=b"responsesecret" * 4):
    fields, payload = b"", b""
    for value in (b"", response, wide("CORP"), wide(user), wide(computer), b""):
        fields += struct.pack("<HHI", len(value), len(value), 64 + len(payload))
        payload += value
    return b"NTLMSSP\0\3\0\0\0" + fields + b"\1\0\0\0" + payload


def rpc(kind, body, token=b"", order="<", flags=3):
    trailer = b"\x0a\6\0\0\0\0\0\0" + token if token else b""
    sizes = struct.pack(order + "HHI", 16 + len(body) + len(trailer), len(token), 1)
    return bytes([5, 0, kind, flags, 0x10 * (order == "<"), 0, 0, 0]) + sizes + body + trailer


def bind(*interfaces, first=0, kind=11, order="<"):
    body = bytes(8) + bytes([len(interfaces), 0, 0, 0])
    for number, uuid in enumerate(map(UUID, interfaces), first):
        body += struct.pack(order + "HBx", number, 1) + (uuid.bytes_le if order == "<" else uuid.bytes)
        body += bytes(24)
    return rpc(kind, body, order=order)


def call(number, context=0, order="<", flags=3):
    return rpc(0, struct.pack(order + "IHH", 0, context, number) + b"argumentsecret", b"", order, flags)


BOUND, ANSWER, FAULT = rpc(12, bytes(12)), rpc(2, bytes(12)), rpc(3, bytes(8) + b"\5\0\0\0")


def framed(*messages):
    """Several SMB2 messages are compounded."""
    joined = b""
    for message in messages[:-1]:
        padded = message + bytes(-len(message) % 8)
        joined += padded[:20] + struct.pack("<I", len(padded)) + padded[24:]
    joined += messages[-1]
    return struct.pack(">I", len(joined)) + joined


def smb2(command, body=bytes(8), tree=0, number=0, status=None):
    """One with a status is a response."""
    fields = (64, status or 0, command, status is not None, number, tree)
    return b"\xfeSMB" + struct.pack("<H2xIH2xI4xQ4xI24x", *fields) + body


def reply(command, status=0, **options):
    return framed(smb2(command, status=status, **options))


def login(user, status=0):
    token = b"\xa1\x82\1\0" + ntlm(user)
    return [framed(smb2(1, struct.pack("<12xHH8x", 88, len(token)) + token)), reply(1, status)]


def share(name, tree, status=0):
    path = wide(rf"\\files\{name}")
    request = smb2(3, struct.pack("<4xHH", 72, len(path)) + path, number=tree)
    return [framed(request), reply(3, status, tree=tree, number=tree)]


def create(name, tree, access=1, disposition=1, options=0):
    fields = (access, disposition, options, 120, len(wide(name)))
    return smb2(5, struct.pack("<24xI8xIIHH8x", *fields) + wide(name), tree)


def opened(name, tree, **options):
    return [framed(create(name, tree, **options)), reply(5, tree=tree)]


def write(data, tree, file=1, offset=0):
    return smb2(9, struct.pack("<2xHIQQQ16x", 112, len(data), offset, file, file) + data, tree)


def written(*arguments, **options):
    return [framed(write(*arguments, **options)), reply(9)]


def read(data, tree, offset=0):
    request = smb2(8, struct.pack("<8xQ33x", offset), tree, 77)
    return [framed(request), reply(8, body=struct.pack("<2xBxI8x", 80, len(data)) + data, number=77)]


def exchanged(data, tree, file=1):
    body = struct.pack("<4xIQQII24x", 0x11C017, file, file, 120, len(data))
    return [framed(smb2(11, body + data, tree)), reply(11)]


def smb1(command, words=b"", data=b"", tree=0, status=None):
    fields = (command, status or 0, 0 if status is None else 0x80, 0x8000, tree)
    header = b"\xffSMB" + struct.pack("<BIBH12xH6x", *fields)
    return framed(header + bytes([len(words) // 2]) + words + struct.pack("<H", len(data)) + data)


def transaction(command, *setup, data=b"", total=None):
    counts = (len(data) if total is None else total, len(data), 63 + 2 * len(setup), len(setup))
    return smb1(command, struct.pack(f"<2xH18xHHBx{len(setup)}H", *counts, *setup), data, 1)


def der(tag, *parts):
    content = b"".join(parts)
    size = bytes([len(content)]) if len(content) < 128 else b"\x82" + struct.pack(">H", len(content))
    return bytes([tag]) + size + content


def fields(by_number):
    return der(0x30, *(der(0xA0 + number, value) for number, value in by_number.items() if value))


def integer(value):
    return der(2, value.to_bytes(1 + (value > 127)))


def principal(name):
    return name and fields({0: integer(1), 1: der(0x30, *(der(0x1B, x) for x in name.encode().split(b"/")))})


def ticket_request(client, service="krbtgt/CORP.TEST", proofs=(2,), ciphers=(18, 23), computer=None):
    """A request for a service's ticket names no client."""
    proof_list = der(0x30, *(fields({1: integer(x), 2: der(4, b"passwordsecret")}) for x in proofs))
    addresses = computer and der(0x30, fields({0: integer(20), 1: der(4, computer.ljust(16).encode())}))
    body = {1: principal(client), 3: principal(service), 8: der(0x30, *map(integer, ciphers)), 9: addresses}
    message = fields({1: integer(5), 2: integer(10 if client else 12), 3: proof_list, 4: fields(body)})
    return der(0x6A if client else 0x6C, message)


def ticket_reply(client, service="krbtgt/CORP.TEST", cipher=18, tag=0x6B):
    sealed = fields({0: integer(cipher), 2: der(4, b"ticketsecret" * 20)})
    ticket = der(0x61, fields({0: integer(5), 2: principal(service), 3: sealed}))
    return der(tag, fields({0: integer(5), 1: integer(tag & 31), 4: principal(client), 5: ticket, 6: sealed}))


def ticket_error(code):
    return der(0x7E, fields({0: integer(5), 1: integer(30), 6: integer(code)}))


def over_tcp(*messages):
    return [framed(message) for message in messages]


def web_login(user, status, header=b"Authorization: NTLM ", wrapping=b""):
    request = b"POST /wsman HTTP/1.1\r\nHost: a.test\r\n%s\r\n"
    response = b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n"
    token = header + base64.b64encode(wrapping + ntlm(user)) + b"\r\n"
    return [request % b"", response % 401, request % token, response % status]


LAST = b"\xff\0\0\0"  # no command is chained after this one
TALKS = {
    "remote service": [
        *login("Ann.Lee"),
        *share("IPC$", 1),
        *share("ADMIN$", 2),
        *opened(r"Temp\job.exe", 2, access=2, disposition=5),
        *written(PROGRAM, 2),
        *opened("svcctl", 1, access=3),
        *written(bind(SERVICES), 1, file=2),
        *exchanged(call(12), 1, file=2),
        *exchanged(call(19), 1, file=2),
    ],
    "group policy": [
        *login("DESK-7$"),
        *share("SysVol", 1),
        *opened(r"corp.test\gpt.ini", 1),
        *read(b"[General]\r\ncontentsecret", 1),
        *read(PROGRAM, 1, offset=4096),
    ],
    "old dialect": [
        smb1(0x73, LAST + struct.pack("<10xHH8x", 14, 0), b"passwordsecret\0" + wide("ann\0CORP\0")),
        smb1(0x73, LAST + bytes(2), status=0),
        smb1(0x75, LAST + b"\0\0\1\0", b"\0" + wide("\\\\files\\IPC$\0") + b"?????\0"),
        smb1(0x75, LAST + bytes(2), tree=1, status=0),
        smb1(0xA2, LAST + bytes(44), b"\0" + wide("\\samr\0"), 1),
        smb1(0xA2, status=0),
        transaction(0x25, 0x26, 9, data=bind(ACCOUNTS)),
        smb1(0x25, status=0),
        transaction(0x25, 0x26, 9, data=call(13)),
    ],
    "wmi": [
        *(bind(OBJECTS), BOUND),
        *(rpc(16, bytes(4), ntlm("ann")) + call(3), ANSWER),
        *(bind(WMI, first=1, kind=14), BOUND),
        *(call(24, context=1), ANSWER),
    ],
    "kerberos": over_tcp(ticket_request("Ann.Lee", computer="DESK-7"), ticket_reply("Ann.Lee")),
    "ntlm in http": web_login("ann", 200),
}
SAMPLES = {name: connection(*talk) for name, talk in TALKS.items()}
SAMPLES["kerberos over udp"] = [
    udp(CLIENT, (SERVER[0], 88), ticket_request("ann", proofs=(128,))),
    udp((SERVER[0], 88), CLIENT, ticket_reply("ann")),
]
