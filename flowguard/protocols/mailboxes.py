"""POP3 (RFC 1939) and IMAP (RFC 9051): who logs in, and the result."""

from typing import Any

import pyarrow as pa

from flowguard.protocols.declaration import Protocol
from flowguard.protocols.dialogue import (
    COMMON,
    NAMES_USER,
    OWN,
    SASL_LOGIN,
    SASL_PLAIN,
    SENDS_MESSAGE,
    SHARED,
    dialect,
)
from flowguard.protocols.logs import Arrays
from flowguard.protocols.opening import Opening, opening_kernel
from flowguard.protocols.texts import Texts
from flowguard.protocols.transcripts import SHARED_COLUMNS, dialogue_parser, login_columns, read_dialogue

_POP3 = dialect(
    b"pop3",
    110,
    {
        OWN: "capa, apop, stls, uidl",
        SHARED | NAMES_USER: "user",
        SHARED: "pass, retr, dele, auth cram-md5, auth ntlm, auth xoauth2",
        SHARED | SASL_LOGIN: "auth login",
        SHARED | SASL_PLAIN: "auth plain",
        COMMON: "auth, stat, list, top, rset, noop, quit",
    },
    replies=(b"+ok", b"-err", b"+"),
)
_IMAP = dialect(
    b"imap",
    143,
    {
        OWN: "capability, authenticate, starttls, select, examine, fetch, uid, lsub, logout",
        OWN | NAMES_USER: "login",
        OWN | SASL_LOGIN: "authenticate login",
        OWN | SASL_PLAIN: "authenticate plain",
        SENDS_MESSAGE: "append",
        COMMON: "list, status, idle, id, noop",
    },
    replies=(b"ok", b"no", b"bad", b"+"),
    tagged=True,
)
_LOGIN = r"\b(?:pass|apop|login|plain|cram-md5|ntlm|xoauth2|authenticate) (?:\+ )*"  # and any prompts


def _read_pop3(opening: Opening, found: Any, texts: Texts) -> bool:
    return read_dialogue(opening, _POP3, found, texts)


def _read_imap(opening: Opening, found: Any, texts: Texts) -> bool:
    return read_dialogue(opening, _IMAP, found, texts)


def _columns(transcripts: pa.Array) -> Arrays:
    return login_columns(transcripts, _LOGIN + "(?:-err|no) ", _LOGIN + r"\+?ok ")


POP3 = Protocol("pop3", SHARED_COLUMNS, openings=dialogue_parser(opening_kernel(_read_pop3), _columns))
IMAP = Protocol("imap", SHARED_COLUMNS, openings=dialogue_parser(opening_kernel(_read_imap), _columns))
