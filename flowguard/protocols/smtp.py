"""SMTP (RFC 5321): logins, messages, their recipients and their attachments."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column, Protocol
from flowguard.protocols.dialogue import COMMON, OWN, SASL_LOGIN, SASL_PLAIN, SENDS_MESSAGE, dialect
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
    b"smtp",
    25,
    {
        OWN: "ehlo, helo, mail, rcpt, vrfy, expn",
        SENDS_MESSAGE: "data, bdat",
        SASL_LOGIN: "auth login",
        SASL_PLAIN: "auth plain",
        COMMON: "auth, starttls, rset, help, noop, quit",
    },
)
_MESSAGE = r"\b(?:data|bdat(?: (?:250 )?bdat|[a-z: -]*attachment)*) "  # BDAT sends one in several chunks
_COUNTS = ("smtp_messages", "smtp_recipients", "smtp_attachments")


def _read(opening: Opening, found: Any, texts: Texts) -> bool:
    return read_dialogue(opening, _DIALECT, found, texts)


def _columns(transcripts: pa.Array) -> Arrays:
    columns = login_columns(transcripts, r"\b53[45] ", r"\b235 ")
    messages, attachments = unrefused(transcripts, _MESSAGE), unrefused(transcripts, "attachment")
    recipients = np.asarray(pc.count_substring(transcripts, "rcpt "))
    shown = matches(transcripts, "[a-z]") & ~np.asarray(columns["starttls"].fill_null(False))
    # An opening may stop before a message's attachments. Its closing dot shows that it had none.
    all_read = np.asarray(pc.count_substring(transcripts, ". ")) >= messages
    return columns | {
        "smtp_messages": counts(messages, shown),
        "smtp_recipients": counts(recipients, shown),
        "smtp_attachments": counts(attachments, shown & (all_read | (attachments > 0))),
    }


def _for_each(listed: pa.Array, word: str) -> pa.Array:
    """The word, once for each value in a log's list."""
    return pc.binary_repeat(f"{word} ", pc.add(pc.count_substring(listed, ","), 1))


def _logged_message(recipients: pa.Array, word: str) -> list[pa.Array]:
    return [_for_each(recipients, "rcpt"), pc.if_else(matches(recipients, "@"), word, None)]


def _from_zeek(row: Arrays) -> Arrays:
    """A row for each message, or one for a connection that turns to TLS. It does not tell attachments."""
    encrypts = pc.if_else(matches(row["tls"], "^[Tt]"), "starttls", None)
    return logged_words("smtp", *_logged_message(row["recipients"], "data"), encrypts)


def _from_eve(event: Arrays) -> Arrays:
    attachments = _for_each(event["attachments"], "attachment")
    return logged_words("smtp", *_logged_message(event["recipients"], "data ."), attachments)


SMTP = Protocol(
    "smtp",
    (*SHARED_COLUMNS, *(Column(name, pa.uint16(), since=2) for name in _COUNTS)),
    openings=dialogue_parser(opening_kernel(_read), _columns),
    logs=(
        SideLog(
            "zeek",
            "smtp",
            {"recipients": "rcptto", "tls": "tls"},
            _from_zeek,
            transport=TCP,
            signatures=("helo, trans_depth", "mailfrom"),
        ),
        SideLog("eve", "smtp", {"recipients": "smtp.rcpt_to", "attachments": "email.attachment"}, _from_eve),
    ),
    merge=partial(merge_transcripts, "smtp", _columns),
)
