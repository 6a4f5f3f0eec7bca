"""SMB: which shares, pipes and files a connection uses, from its packets or from logs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.dcerpc import RPC_COLUMNS, calls_from_eve, rpc_of
from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.files import FILE_TYPE, FIRST_RUNNABLE, file_types
from flowguard.protocols.ip import TCP
from flowguard.protocols.journal import Step, Steps, latest
from flowguard.protocols.logons import LOGON_COLUMNS
from flowguard.protocols.logs import Arrays, FlowRecords, SideLog
from flowguard.protocols.ntlm import logged_logons, ntlm_logons
from flowguard.protocols.nulls import at_rows
from flowguard.protocols.opening import opening_kernel
from flowguard.protocols.smb_messages import ACCESS_DENIED, LOGIN_REFUSALS, SMB_FIELDS, SmbSign, read_smb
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

SHARE = Column("smb_share", pa.string(), limit=80, reported=True, since=2)
PIPE = Column("smb_pipe", pa.string(), limit=128, since=2)
FILE = Column("smb_file", pa.string(), limit=255, reported=True, since=2)
SIGNS = Column("smb_signs", pa.uint16(), since=2)
FILES_READ = Column("smb_files_read", pa.uint16(), since=2)
FILES_WRITTEN = Column("smb_files_written", pa.uint16(), since=2)
_OWN_COLUMNS = (SHARE, PIPE, FILE, SIGNS, FILES_READ, FILES_WRITTEN)

# Of several shares, pipes or files, a flow shows the one whose use has the earliest of these.
_MOST_TELLING = (
    SmbSign.PROGRAM_WRITTEN,
    SmbSign.FILE_WRITTEN,
    SmbSign.PROGRAM_OPENED,
    SmbSign.ADMIN_SHARE,
    SmbSign.OTHER_SHARE,
    SmbSign.SYSVOL_SHARE,
    SmbSign.UNLISTED_PIPE,
)
_PROGRAM = r"\.(exe|dll|sys|scr|com|cpl|ocx|xll|msi|bat|cmd|ps1|psm1|vbs|vbe|jse|wsf|hta|sct|mof|aspx?|jsp)$"
_WINDOWS_PIPES = """atsvc browser cert dnsserver efsrpc epmapper eventlog fssagentrpc initshutdown lanman
    llsrpc lsarpc lsass lsm_api_service ctx_winstation_api_service msftewds netdfs netlogon ntsvcs
    protected_storage samr spoolss srvsvc svcctl trkwks w32time w32time_alt winreg wkssvc sql/query"""
_WINDOWS_PIPE = f"^({'|'.join(_WINDOWS_PIPES.split())})$"


def _use_records(
    path: pa.Array, name: pa.Array, for_writing: np.ndarray, read: np.ndarray, written: np.ndarray
) -> dict[str, pa.Array]:
    """The columns of single uses of the share at `path`. `read` and `written` mark a file's transfer."""
    share = pc.replace_substring_regex(path, "^.*/", "")
    name = pc.utf8_ltrim(name, "/")
    pipe = pc.replace_substring_regex(name, "(?i)^pipe/", "")
    is_ipc, is_listed = is_like(share, r"^ipc\$$"), is_like(pipe, _WINDOWS_PIPE)
    is_admin, is_sysvol = is_like(share, r"^(admin|[a-z])\$$"), is_like(share, "^(sysvol|netlogon)$")
    is_pipe = is_ipc | (is_listed & ~stated(share))
    is_program, writes = is_like(name, _PROGRAM) & ~is_pipe, (for_writing | written) & ~is_pipe
    signs = bit_set(
        {
            SmbSign.IPC_SHARE: is_ipc,
            SmbSign.ADMIN_SHARE: is_admin,
            SmbSign.SYSVOL_SHARE: is_sysvol,
            SmbSign.OTHER_SHARE: stated(share) & ~(is_ipc | is_admin | is_sysvol),
            SmbSign.UNLISTED_PIPE: is_pipe & is_like(pipe, ".") & ~is_listed,
            SmbSign.FILE_WRITTEN: writes,
            SmbSign.ADMIN_SHARE_WRITTEN: writes & is_admin,
            SmbSign.PROGRAM_OPENED: is_program,
            SmbSign.PROGRAM_WRITTEN: is_program & writes,
        }
    )
    return {
        SHARE.name: fitting(share, SHARE),
        PIPE.name: fitting(pc.if_else(is_pipe, pipe, None), PIPE),
        FILE.name: fitting(pc.if_else(writes | is_program, name, None), FILE),
        SIGNS.name: pa.array(signs, SIGNS.type),
        FILES_READ.name: pa.array(read & ~is_pipe).cast(FILES_READ.type),
        FILES_WRITTEN.name: pa.array(written & ~is_pipe).cast(FILES_WRITTEN.type),
    }


def _with_signs(records: dict[str, pa.Array], signs: np.ndarray) -> dict[str, pa.Array]:
    return records | {SIGNS.name: pa.array(whole_numbers(records[SIGNS.name]) | signs, SIGNS.type)}


def _merge(records: FlowRecords) -> Arrays:
    if not all(column.name in records for column in _OWN_COLUMNS):
        return {}
    signs = whole_numbers(records.column(SIGNS.name))
    rank = np.zeros(len(signs), np.int64)
    for sign in _MOST_TELLING:
        rank = 2 * rank + (signs & sign.value != 0)
    return {
        **{column.name: most_telling(records, column, rank) for column in (SHARE, PIPE, FILE)},
        **{column.name: total(records, column) for column in (FILES_READ, FILES_WRITTEN)},
        SIGNS.name: all_bits(records, SIGNS),
    }


def _share_rows(steps: Steps) -> np.ndarray:
    """The step that names each one's share. Without the server's answers, that is the last one asked for."""
    asks, connects = steps.step == Step.SHARE, steps.step == Step.CONNECTED
    answered = latest(asks, steps.flow, np.where(connects, steps.value, steps.key))
    connected = latest(connects, steps.flow, steps.key)
    rows = np.where(connected >= 0, answered[connected], -1)
    unanswered = latest(connects, steps.flow) < 0
    return np.where(asks | unanswered, latest(asks, steps.flow), rows)


def _derive(read: Arrays) -> Arrays:
    steps = Steps.of(read["journal"])
    records = _use_records(
        at_rows(steps.name, _share_rows(steps)),
        steps.names(Step.OPEN),
        for_writing=(steps.step == Step.OPEN) & (steps.value > 0),
        read=steps.step == Step.READ,
        written=steps.step == Step.WRITE,
    )
    is_read, is_written = (whole_numbers(records[column.name]) > 0 for column in (FILES_READ, FILES_WRITTEN))
    kinds = np.where(is_read | is_written, steps.value, 0)
    is_program = kinds >= FIRST_RUNNABLE
    by_content = bit_set(
        {SmbSign.PROGRAM_OPENED: is_program, SmbSign.PROGRAM_WRITTEN: is_program & is_written}
    )
    uses = steps.as_records(_with_signs(records, by_content | whole_numbers(read[SIGNS.name])[steps.flow]))
    return {
        **_merge(uses),
        **rpc_of(steps, read),
        **ntlm_logons(steps, read),
        FILE_TYPE.name: file_types(np.maximum.reduceat(kinds, uses.firsts)),
    }


def _slashed(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths, r"\\+", "/")


def _from_zeek(fields: Arrays) -> Arrays:
    """Zeek logs reads and writes only if it is told to, so a count of none says nothing."""
    absent = pa.nulls(len(fields["path"]), pa.string())
    action, name = fields.get("action", absent), _slashed(fields.get("name", absent))
    read, written = is_like(action, "FILE_READ"), is_like(action, "FILE_WRITE")
    records = _use_records(_slashed(fields["path"]), name, written, read, written)
    for column, rows in ((FILES_READ, read), (FILES_WRITTEN, written)):
        records[column.name] = pc.if_else(rows, records[column.name], None)
    return {**records, "smb_action": action}  # or a file's row could pass for a copy of its share's


def _has_status(fields: Arrays, *codes: int) -> np.ndarray:
    return holds(pc.is_in(fields["status"], pa.array([hex(code) for code in codes])))


def _from_eve(fields: Arrays) -> Arrays:
    command, name = fields["command"], _slashed(fields["name"])
    is_file = stated(name)
    records = _use_records(
        _slashed(pc.coalesce(fields["share"], fields["pipe_share"])),
        name,
        for_writing=is_file & is_like(fields["disposition"], "SUPERSEDE|CREATE|OVERWRITE"),
        read=is_file & is_like(command, "_READ"),
        written=is_file & is_like(command, "_WRITE"),
    )
    signs = {
        SmbSign.VERSION_1: is_like(command, "^SMB1") & ~is_like(command, "NEGOTIATE"),
        SmbSign.SHARE_REFUSED: is_like(command, "TREE_CONNECT") & _has_status(fields, ACCESS_DENIED),
    }
    is_login = is_like(command, "SESSION_SETUP")
    logons = logged_logons(
        stated(fields["account"]) | stated(fields["workstation"]),
        fields["account"],
        fields["workstation"],
        accepted=is_login & _has_status(fields, 0),
        refused=is_login & _has_status(fields, *LOGIN_REFUSALS),
    )
    return {**_with_signs(records, bit_set(signs)), **logons, **calls_from_eve(fields)}


SMB = Protocol(
    "smb",
    (*_OWN_COLUMNS, FILE_TYPE, *RPC_COLUMNS, *LOGON_COLUMNS),
    openings=OpeningParser(opening_kernel(read_smb), SMB_FIELDS, _derive),
    logs=(
        SideLog(
            "zeek", "smb_mapping", {"path": "path"}, _from_zeek, transport=TCP, signatures=("share_type",)
        ),
        SideLog(
            "zeek",
            "smb_files",
            {"path": "path", "name": "name", "action": "action"},
            _from_zeek,
            transport=TCP,
            signatures=("times.modified", "action, name, size"),
        ),
        SideLog(
            "eve",
            "smb",
            {
                "command": "smb.command",
                "status": "smb.status_code",
                "share": "smb.share",
                "pipe_share": "smb.named_pipe",
                "name": "smb.filename",
                "disposition": "smb.disposition",
                "account": "smb.ntlmssp.user",
                "workstation": "smb.ntlmssp.host",
                "uuid": "smb.dcerpc.interfaces.0.uuid",
                "opnum": "smb.dcerpc.opnum",
            },
            _from_eve,
            numbers=("opnum",),
        ),
    ),
    merge=_merge,
)
