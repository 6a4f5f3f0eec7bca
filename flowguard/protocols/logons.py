"""A Windows logon, by Kerberos or NTLM: from an account's name and a result to the login columns."""

from enum import IntFlag, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.declaration import Column
from flowguard.protocols.journal import Step, Steps, latest
from flowguard.protocols.logins import COMPUTER, LOGIN_ACCEPTED, LOGINS_REFUSED, USER
from flowguard.protocols.logs import Arrays, FlowRecords
from flowguard.protocols.nulls import at_rows
from flowguard.protocols.tallies import (
    all_bits,
    bit_set,
    fitting,
    holds,
    is_like,
    most_telling,
    stated,
    total,
    whole_numbers,
)


class LogonSign(IntFlag):
    MACHINE = auto()  # a computer's own account
    ANONYMOUS = auto()
    NTLM = auto()
    NTLM_V1 = auto()  # whose response is easily cracked
    INITIAL_TICKET = auto()  # Kerberos, from here on. The request that is a login.
    SERVICE_TICKET = auto()
    WEAK_REQUEST = auto()  # RC4 or DES is the client's first choice
    WEAK_TICKET = auto()  # and one was issued under it, so that the service's password can be guessed offline
    NO_PREAUTHENTICATION = auto()  # an initial ticket was issued with no proof of the password
    UNKNOWN_USER = auto()
    UNKNOWN_SERVICE = auto()
    IMPERSONATION = auto()  # a service asks for a ticket in a user's name
    CERTIFICATE = auto()  # in place of a password


LOGON_SIGNS = Column("logon_signs", pa.uint16(), since=2)
LOGON_COLUMNS = (USER, COMPUTER, LOGINS_REFUSED, LOGIN_ACCEPTED, LOGON_SIGNS)

_MACHINE_ACCOUNT = r"\$$|^host/"
_ANONYMOUS_ACCOUNT = r"^(wellknown/)?(anonymous( logon)?)?$"


def logon_records(
    account: pa.Array, computer: pa.Array, accepted: np.ndarray, refused: np.ndarray, signs: np.ndarray
) -> dict[str, pa.Array]:
    """The columns of single records. An empty account is anonymous, and letting it in is no login."""
    account = pc.replace_substring_regex(account, "(.)@.*", r"\1")
    is_machine, is_anonymous = is_like(account, _MACHINE_ACCOUNT), is_like(account, _ANONYMOUS_ACCOUNT)
    signs = signs | bit_set({LogonSign.MACHINE: is_machine, LogonSign.ANONYMOUS: is_anonymous})
    no_result = ~(accepted | refused) | is_anonymous
    return {
        USER.name: fitting(pc.if_else(is_machine | is_anonymous, None, account), USER),
        COMPUTER.name: fitting(pc.utf8_rtrim(computer, " "), COMPUTER),
        LOGINS_REFUSED.name: pa.array(refused, mask=no_result).cast(LOGINS_REFUSED.type),
        LOGIN_ACCEPTED.name: pa.array(accepted, mask=no_result),
        LOGON_SIGNS.name: pa.array(signs, LOGON_SIGNS.type, mask=(signs == 0) & ~stated(account)),
    }


def merge_logons(records: FlowRecords) -> Arrays:
    """Of several accounts, the flow's is the first that was let in, or else the first."""
    if not all(column.name in records for column in LOGON_COLUMNS):
        return {}
    return {
        USER.name: most_telling(records, USER, holds(records.column(LOGIN_ACCEPTED.name))),
        COMPUTER.name: records.first_stated(COMPUTER.name).combine_chunks(),
        LOGINS_REFUSED.name: total(records, LOGINS_REFUSED),
        LOGIN_ACCEPTED.name: all_bits(records, LOGIN_ACCEPTED),
        LOGON_SIGNS.name: all_bits(records, LOGON_SIGNS),
    }


def logons_of(steps: Steps, accounts: pa.Array, computers: pa.Array, flow_signs: pa.Array) -> Arrays:
    """The flows' columns, from the names that their steps give and the signs that their parser set."""
    account = at_rows(accounts, latest(stated(accounts), steps.flow))
    accepted, refused = steps.step == Step.ACCEPTED, steps.step == Step.REFUSED
    signs = whole_numbers(flow_signs)[steps.flow]
    return merge_logons(steps.as_records(logon_records(account, computers, accepted, refused, signs)))
