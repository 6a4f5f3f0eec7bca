"""SSH: the software that each side announces, and from Zeek's log how the login went."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.announcements import Announcements
from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.ip import TCP
from flowguard.protocols.logins import LOGIN_ACCEPTED, LOGINS_REFUSED
from flowguard.protocols.logs import Arrays, SideLog
from flowguard.protocols.opening import Opening, opening_kernel, turn_bytes
from flowguard.protocols.patterns import first_matched
from flowguard.protocols.scanning import line_at, which_word, word_list
from flowguard.protocols.texts import Texts, append_text

MAX_SOFTWARE = 96

# The first kind whose pattern is in the client's software, in any case.
CLIENT_KINDS = {
    "scanner": r"nmap|zgrab|masscan|keyscan|scanner",
    "library": r"libssh|paramiko|asyncssh|jsch|^go\b|russh|ssh2js|ssh\.net|sshj|net::ssh|phpseclib|twisted"
    r"|apache-sshd|ganymed|trilead|erlang",
    "openssh": r"^openssh",
    "putty": r"putty|kitty",
    "dropbear": r"dropbear",
    "application": r"winscp|filezilla|securecrt|bitvise|flowssh|termius|nsssh|xshell|ttssh|cyberduck|moba",
    "other": r".",
}

_SOFTWARE = ("src_ssh_software", "dst_ssh_software")
_GREETINGS = word_list(b"ssh-2.0-", b"ssh-1.5-", b"ssh-1.99-")
_GREETING_SIZES = (8, 8, 9)
_MAX_TURNS = 4  # a proxy may speak first


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    shown = False
    for number in range(min(len(opening.turns), _MAX_TURNS)):
        data = turn_bytes(opening, number)
        greeting = which_word(data, 0, _GREETINGS)
        if greeting < 0:
            continue
        shown, start = True, _GREETING_SIZES[greeting]
        end, following = line_at(data, start)
        if following < 0:
            continue
        software = append_text(texts, 0, data[start : min(end, start + MAX_SOFTWARE)])
        if opening.turns[number].side == 0:
            found.src_ssh_software = software
        else:
            found.dst_ssh_software = software
    return shown


def _link(flows: pa.Table, _: Announcements) -> Arrays:
    """Both sides greet alike, so the client's kind waits until the flow's client is known."""
    return _client_kind(flows["src_ssh_software"].combine_chunks())


def _client_kind(software: pa.Array) -> Arrays:
    return {"ssh_client": first_matched(pc.ascii_lower(software), CLIENT_KINDS)}


def _from_log(row: Arrays) -> Arrays:
    software = {name: pc.replace_substring_regex(row[name], r"^SSH-[\d.]+-", "") for name in _SOFTWARE}
    return {**software, **_client_kind(software["src_ssh_software"])}


def _from_zeek(row: Arrays) -> Arrays:
    """Zeek infers the result from packet sizes, and leaves it unset where it cannot."""
    accepted = pc.starts_with(pc.ascii_lower(row["success"]), "t")
    refused = pc.subtract(row["attempts"], accepted.cast(pa.float64()))
    refused = pc.min_element_wise(pc.max_element_wise(refused, 0, skip_nulls=False), 65535, skip_nulls=False)
    return {
        **_from_log(row),
        LOGIN_ACCEPTED.name: accepted,
        LOGINS_REFUSED.name: refused.cast(LOGINS_REFUSED.type, safe=False),
    }


SSH = Protocol(
    "ssh",
    (
        *(Column(name, pa.string(), limit=MAX_SOFTWARE, since=2) for name in _SOFTWARE),
        Column("ssh_client", pa.string(), limit=16, since=2),
        LOGINS_REFUSED,
        LOGIN_ACCEPTED,
    ),
    openings=OpeningParser(opening_kernel(_read)),
    link=_link,
    logs=(
        SideLog(
            "zeek",
            "ssh",
            {
                "src_ssh_software": "client",
                "dst_ssh_software": "server",
                "success": "auth_success",
                "attempts": "auth_attempts",
            },
            _from_zeek,
            numbers=("attempts",),
            transport=TCP,
            signatures=("auth_attempts",),
        ),
        SideLog(
            "eve",
            "ssh",
            {
                "src_ssh_software": "ssh.client.software_version",
                "dst_ssh_software": "ssh.server.software_version",
            },
            _from_log,
        ),
    ),
)
