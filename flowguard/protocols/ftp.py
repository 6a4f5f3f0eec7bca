"""FTP's control connection (RFC 959): logins, uploads and downloads."""

from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column, Protocol
from flowguard.protocols.dialogue import COMMON, NAMES_USER, OWN, SENDS_MESSAGE, SHARED, dialect
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays, SideLog
from flowguard.protocols.opening import Opening, opening_kernel
from flowguard.protocols.patterns import matches
from flowguard.protocols.texts import Texts
from flowguard.protocols.transcripts import (
    SHARED_COLUMNS,
    counts,
    dialogue_parser,
    logged_words,
    login_columns,
    merge_transcripts,
    read_dialogue,
    unrefused,
)

_DIALECT = dialect(
    b"ftp",
    21,
    {
        OWN: """auth tls, auth ssl, syst, feat, opts, pwd, cwd, mkd, rmd, type, port, eprt, pasv, epsv, stor,
            stou, appe, nlst, mlsd, mdtm, rnfr, rnto, site""",
        SHARED | NAMES_USER: "user",
        SHARED: "pass, retr, dele",
        SENDS_MESSAGE: "data, bdat",  # SMTP's replies look the same, and a message's lines are no commands
        COMMON: "list, size, rest, stat, help, noop, quit",
    },
)
# A server that opens a data channel has let the client in, whether or not the login was seen.
_ACCEPTED = r"\b(?:230|232|150|226|227|229) "
_REFUSED = r"\b(?:user|pass|331) (?:430|530) "


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    return read_dialogue(opening, _DIALECT, found, texts)


def _columns(transcripts: pa.Array) -> Arrays:
    client_seen = matches(transcripts, "[a-z]")
    return login_columns(transcripts, _REFUSED, _ACCEPTED) | {
        "ftp_uploads": counts(unrefused(transcripts, r"\b(?:stor|stou|appe) "), client_seen),
        "ftp_downloads": counts(unrefused(transcripts, r"\bretr "), client_seen),
    }


def _from_log(row: Arrays, user: pa.Array) -> Arrays:
    command = pc.if_else(matches(row["command"], "^[A-Za-z]{3,4}$"), row["command"], None)
    first_code = pc.struct_field(pc.extract_regex(row["codes"], r"(?P<code>\d{3})"), "code")
    return logged_words("ftp", command, first_code, user=user)


def _from_zeek(row: Arrays) -> Arrays:
    return _from_log(row, row["user"])


def _from_eve(event: Arrays) -> Arrays:
    """Suricata logs every command's argument, passwords too."""
    return _from_log(event, pc.if_else(matches(event["command"], "(?i)^user$"), event["argument"], None))


FTP = Protocol(
    "ftp",
    (
        *SHARED_COLUMNS,
        Column("ftp_uploads", pa.uint16(), since=2),
        Column("ftp_downloads", pa.uint16(), since=2),
    ),
    openings=dialogue_parser(opening_kernel(_read), _columns),
    logs=(
        SideLog(
            "zeek",
            "ftp",
            {"user": "user", "command": "command", "codes": "reply_code"},
            _from_zeek,
            transport=TCP,
            signatures=("reply_code, command",),
        ),
        SideLog(
            "eve",
            "ftp",
            {"command": "ftp.command", "argument": "ftp.command_data", "codes": "ftp.completion_code"},
            _from_eve,
        ),
    ),
    merge=partial(merge_transcripts, "ftp", _columns),
)
