"""From a dialogue's transcript to columns. Logs are spelled as transcripts too, and read by the same code."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import APP_PROTOCOL, Column, OpeningParser
from flowguard.protocols.dialogue import MAX_TRANSCRIPT, Dialect, client_side, transcribe
from flowguard.protocols.dialogue_users import last_user
from flowguard.protocols.logins import LOGIN_ACCEPTED, LOGINS_REFUSED, USER
from flowguard.protocols.logs import Arrays, FlowRecords
from flowguard.protocols.opening import Opening
from flowguard.protocols.patterns import matches
from flowguard.protocols.texts import Texts
from flowguard.runtime.compiling import checked_part

STARTTLS = Column("starttls", pa.bool_(), since=2)
SHARED_COLUMNS = (USER, LOGINS_REFUSED, LOGIN_ACCEPTED, STARTTLS)
REFUSAL = r"(?:[45]\d\d|-err|no|bad) "

_TRANSCRIPT = Column("transcript", pa.string(), limit=MAX_TRANSCRIPT)
_ASKS_FOR_TLS = r"\b(?:starttls|stls|auth tls|auth ssl) "
_WORKS_IN_CLEAR = r"\b(?:user|apop|login|plain|mail|rcpt|retr|stor) "
_MAX_COUNT = 0xFFFF

Reading = Callable[[pa.Array], Arrays]  # from transcripts to columns


@checked_part
def read_dialogue(opening: Opening, spoken: Dialect, found: Any, texts: Texts) -> bool:
    client = client_side(opening, spoken)
    if client < 0:
        return False
    found.transcript = transcribe(opening, client, spoken, texts)
    found.user = last_user(opening, client, spoken, texts)
    return found.transcript != 0


def dialogue_parser(kernel: Any, reading: Reading) -> OpeningParser:
    def derive(found: Arrays) -> Arrays:
        return {**reading(found[_TRANSCRIPT.name]), USER.name: named_users(found[USER.name])}

    return OpeningParser(kernel, (_TRANSCRIPT,), derive)


def named_users(users: pa.Array) -> pa.Array:
    """Proxies and careless people put the password on the name's line, after a colon or white space."""
    users = pc.utf8_trim(users, " ")
    return pc.if_else(matches(users, r"(?i)^(anonymous|ftp|<unknown>|)$|[: ]|\\x0[9d]"), None, users)


def _occurrences(transcripts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.count_substring_regex(transcripts, pattern).fill_null(0))


def counts(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    return pa.array(np.minimum(values, _MAX_COUNT).astype(np.uint16), mask=None if known is None else ~known)


def unrefused(transcripts: pa.Array, command: str) -> np.ndarray:
    """How often each gives a command that is not refused at once."""
    return _occurrences(transcripts, command) - _occurrences(transcripts, command + REFUSAL)


def login_columns(transcripts: pa.Array, refusal: str, acceptance: str) -> dict[str, pa.Array]:
    refused, accepted = _occurrences(transcripts, refusal), matches(transcripts, acceptance)
    answered, encrypts = accepted | (refused > 0), unrefused(transcripts, _ASKS_FOR_TLS) > 0
    return {
        LOGINS_REFUSED.name: counts(refused, answered),
        LOGIN_ACCEPTED.name: pa.array(accepted, mask=~answered),
        STARTTLS.name: pa.array(encrypts, mask=~(encrypts | matches(transcripts, _WORKS_IN_CLEAR))),
    }


def logged_words(protocol: str, *words: pa.Array, user: pa.Array | None = None) -> Arrays:
    """A log's rows as parts of their flows' transcripts, for `merge_transcripts`."""
    spaced = [pc.binary_join_element_wise(word, "", " ").fill_null("") for word in words]
    columns = {
        f"{protocol}_words": pc.utf8_lower(pc.binary_join_element_wise(*spaced, "")),
        APP_PROTOCOL.name: pa.repeat(protocol, len(words[0])),
    }
    return columns if user is None else columns | {USER.name: named_users(user)}


def merge_transcripts(protocol: str, reading: Reading, records: FlowRecords) -> Arrays:
    if f"{protocol}_words" not in records:
        return {}
    words = records.column(f"{protocol}_words")
    is_logged = records.total(np.asarray(words.is_valid())) > 0
    by_flow = pa.LargeListArray.from_arrays(np.append(records.firsts, len(words)), words.fill_null(""))
    rows = pa.array(np.cumsum(is_logged) - 1, mask=~is_logged)
    read = reading(pc.binary_join(by_flow.filter(is_logged), ""))
    return {  # any other flow keeps what its own record states
        name: pc.coalesce(values.take(rows), records.first_stated(name))
        if name in records
        else values.take(rows)
        for name, values in read.items()
    }
