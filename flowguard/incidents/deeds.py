"""What a flow's opening shows its hosts doing, whatever the flow's verdict. Cases are told from these."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.flows import numbers
from flowguard.protocols.exchanges import Speech
from flowguard.protocols.files import FIRST_RUNNABLE, FileKind
from flowguard.protocols.http_columns import Sign, Target
from flowguard.protocols.injections import Injection
from flowguard.protocols.logons import LogonSign
from flowguard.protocols.rpc_tables import Operation
from flowguard.protocols.smb_messages import SmbSign

PROGRAMS = pa.array([kind.name.lower() for kind in FileKind if kind >= FIRST_RUNNABLE])
SHELL = Speech.SHELL_BANNER | Speech.SHELL_PROMPT | Speech.SHELL_OUTPUT
SMALLEST_COPY = 16_000  # bytes. Less than this can be a login and an attempt to write.
NAMING_COLUMNS = ("http_requests", "http_target_shape", "http_method", "http_path", "smb_file", "ftp_file")
_SENDING = pa.array(["POST", "PUT"])
_TELLING_SIGNS = Sign.UPLOAD | Sign.VIA_PROXY | Sign.CONNECT | Sign.LOGIN
_FILE_SHARES = SmbSign.ADMIN_SHARE | SmbSign.SYSVOL_SHARE | SmbSign.OTHER_SHARE
_COUNTS = ("logins_refused", "http_4xx", "http_injections", "smb_signs", "rpc_operations", "smtp_messages")
_COLUMNS = [
    *_COUNTS,
    *("file_type", "http_signs", "src_speech", "dst_speech", "login_accepted", "ftp_command", "logon_signs"),
    *("http_refused_logins", "http_status", "http_method", "http_5xx", "smb_files_written"),
    *("src_bytes", "dst_bytes", "user"),
]


class Deed:
    """Bits, as plain integers: an IntFlag is slow to test. Each is the client's doing, unless it says not."""

    LOGIN = 1 << 0  # an accepted one, and neither a machine's own nor a null session
    REFUSED_LOGIN = 1 << 1
    DOWNLOAD = 1 << 2  # a program, from the server to the client
    PUSH = 1 << 3  # a program from the client to the server, as all that the connection carries
    COPY = 1 << 4  # a program, to a share
    PROGRAM_UPLOAD = 1 << 5  # over HTTP, and not refused
    UPLOAD = 1 << 6  # of any file: likewise, or by FTP
    MAIL = 1 << 7
    CLIENT_SHELL = 1 << 8  # the client offers the shell
    SERVER_SHELL = 1 << 9
    SERVICE = 1 << 10  # this and the next three are requests, whose results are not read
    TASK = 1 << 11
    METHOD = 1 << 12
    REPLICATION = 1 << 13
    SQL = 1 << 14
    INJECTION = 1 << 15  # of any other kind
    MISSING_PAGE = 1 << 16  # an answer of the 400s
    PROXIED = 1 << 17
    FTP_DATA = 1 << 18


def find_deeds(flows: pa.Table) -> np.ndarray:
    """Each flow's Deed bits. Only the few flows that may have one are looked at closely."""
    telling = _is(flows, "file_type", PROGRAMS) | _any_bit(flows, "http_signs", _TELLING_SIGNS)
    telling |= _any_bit(flows, "src_speech", SHELL) | _any_bit(flows, "dst_speech", SHELL)
    for name in _COUNTS:
        telling |= _any_bit(flows, name, -1)
    for name in ("login_accepted", "ftp_command"):
        telling |= np.asarray(flows[name].is_valid())
    deeds = np.zeros(len(flows), np.int32)
    if telling.any():
        few = flows.select(_COLUMNS).filter(telling)
        deeds[telling] = sum(
            shown * deed for deed, shown in (_logins(few) | _files(few) | _acts(few)).items()
        )
    return deeds


def file_names(flows: pa.Table) -> pa.ChunkedArray:
    """The file or path that each flow's deed concerns. Only a first request has its path kept."""
    is_that_request = (
        (numbers(flows, "http_requests", 1) == 1)
        | _any_bit(flows, "http_target_shape", Target.PROGRAM)
        | _is(flows, "http_method", _SENDING)
    )
    return pc.coalesce(
        flows["smb_file"], flows["ftp_file"], pc.if_else(is_that_request, flows["http_path"], None)
    )


def _logins(flows: pa.Table) -> dict[int, np.ndarray]:
    accepted = np.asarray(flows["login_accepted"].fill_null(False))
    accepted = accepted & ~_any_bit(flows, "logon_signs", LogonSign.MACHINE)
    # An SMB session that names no account, and reaches no share with files, may be a null session.
    unnamed = np.asarray(pc.and_(flows["user"].is_null(), flows["smb_signs"].is_valid()))
    accepted &= ~unnamed | _any_bit(flows, "smb_signs", _FILE_SHARES)
    return {
        Deed.LOGIN: accepted | _any_bit(flows, "http_signs", Sign.LOGIN_AFTER_REFUSAL),
        Deed.REFUSED_LOGIN: _any_bit(flows, "logins_refused", -1)
        | _any_bit(flows, "http_refused_logins", -1),
    }


def _files(flows: pa.Table) -> dict[int, np.ndarray]:
    status, sent = numbers(flows, "http_status", 0), numbers(flows, "src_bytes", 0)
    program = _is(flows, "file_type", PROGRAMS) & np.asarray(flows["smb_signs"].is_null())
    from_client = (status == 0) & (sent > numbers(flows, "dst_bytes", 0))
    none_failed = ~_any_bit(flows, "http_4xx", -1) & ~_any_bit(flows, "http_5xx", -1)
    taken = (status > 0) & (status < 400) & (none_failed | _is(flows, "http_method", _SENDING))
    # The opening may end before the first write. Then the bytes tell which way a program went.
    mostly_sent = (sent >= SMALLEST_COPY) & (sent > 4 * numbers(flows, "dst_bytes", 0))
    only_opened = _any_bit(flows, "smb_signs", SmbSign.PROGRAM_OPENED) & mostly_sent
    only_opened &= ~_any_bit(flows, "smb_signs", SmbSign.FILE_WRITTEN)
    written = _any_bit(flows, "smb_files_written", -1) | (sent >= SMALLEST_COPY)
    stored = _is(flows, "ftp_command", pa.array(["STOR", "STOU", "APPE"]))
    return {
        Deed.DOWNLOAD: program & ~from_client,
        Deed.PUSH: program & from_client,
        Deed.COPY: _any_bit(flows, "smb_signs", SmbSign.PROGRAM_WRITTEN) & written | only_opened,
        Deed.PROGRAM_UPLOAD: _any_bit(flows, "http_signs", Sign.PROGRAM_UPLOAD) & taken,
        Deed.UPLOAD: (_any_bit(flows, "http_signs", Sign.UPLOAD) & taken) | stored,
        Deed.MAIL: _any_bit(flows, "smtp_messages", -1),
        Deed.FTP_DATA: np.asarray(flows["ftp_command"].is_valid()),
    }


def _acts(flows: pa.Table) -> dict[int, np.ndarray]:
    def called(operations: Operation) -> np.ndarray:
        return _any_bit(flows, "rpc_operations", operations)

    return {
        Deed.CLIENT_SHELL: _any_bit(flows, "src_speech", SHELL),
        Deed.SERVER_SHELL: _any_bit(flows, "dst_speech", SHELL),
        Deed.SERVICE: called(Operation.SERVICE_CREATED | Operation.SERVICE_CHANGED),
        Deed.TASK: called(Operation.TASK_CREATED | Operation.TASK_RUN),
        Deed.METHOD: called(Operation.WMI_METHOD | Operation.OBJECT_INVOKED),
        Deed.REPLICATION: called(Operation.REPLICATION_PULLED),
        Deed.SQL: _any_bit(flows, "http_injections", Injection.SQL),
        Deed.INJECTION: _any_bit(flows, "http_injections", ~Injection.SQL),
        Deed.MISSING_PAGE: _any_bit(flows, "http_4xx", -1),
        Deed.PROXIED: _any_bit(flows, "http_signs", Sign.VIA_PROXY | Sign.CONNECT),
    }


def _any_bit(flows: pa.Table, name: str, bits: int) -> np.ndarray:
    """False where the column is null. With -1: whether it is other than zero."""
    column = flows[name]
    if column.null_count == len(column):
        return np.zeros(len(column), bool)
    values = column.fill_null(0).to_numpy()
    return (values if bits == -1 else values & int(bits)) != 0


def _is(flows: pa.Table, name: str, values: pa.Array) -> np.ndarray:
    return np.asarray(pc.is_in(flows[name], values))
