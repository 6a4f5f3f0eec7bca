"""The model's inputs from SMB, DCE-RPC and Windows logons."""

from flowguard.protocols.inputs import Input, Inputs, amount, sign
from flowguard.protocols.logons import LogonSign
from flowguard.protocols.rpc_tables import Interface, Operation
from flowguard.protocols.smb_messages import SmbSign
from flowguard.scales import COUNT


def _smb(name: str, bits: SmbSign, phrase: str) -> Input:
    return sign(name, "smb_signs", bits, phrase)


def _rpc(name: str, bits: Operation, phrase: str) -> Input:
    return sign(name, "rpc_operations", bits, phrase)


SMB_INPUTS = Inputs(
    ("smb_signs",),
    (
        _smb("smb_admin_share", SmbSign.ADMIN_SHARE, "an administrative share opened"),
        _smb("smb_admin_written", SmbSign.ADMIN_SHARE_WRITTEN, "a file written to an administrative share"),
        _smb("smb_program_written", SmbSign.PROGRAM_WRITTEN, "a program copied to a share"),
        _smb("smb_file_share", SmbSign.SYSVOL_SHARE | SmbSign.OTHER_SHARE, "an ordinary share opened"),
        _smb("smb_odd_pipe", SmbSign.UNLISTED_PIPE, "a named pipe that is not one of Windows' own"),
        _smb("smb_old", SmbSign.VERSION_1, "the obsolete SMB 1"),
        _smb(
            "smb_malformed",
            SmbSign.MALFORMED_TRANSACTION | SmbSign.OVERSIZED_TRANSACTION,
            "a malformed or oversized SMB transaction",
        ),
    ),
)

RPC_INPUTS = Inputs(
    ("rpc_interfaces", "rpc_operations"),
    (
        sign("rpc_services", "rpc_interfaces", Interface.SERVICES, "remote control of services"),
        sign("rpc_tasks", "rpc_interfaces", Interface.TASKS, "remote control of scheduled tasks"),
        sign("rpc_wmi", "rpc_interfaces", Interface.WMI, "remote management by WMI"),
        sign("rpc_automation", "rpc_interfaces", Interface.AUTOMATION, "remote scripting of a DCOM object"),
        _rpc(
            "rpc_service_made",
            Operation.SERVICE_CREATED | Operation.SERVICE_CHANGED,
            "a service created or changed",
        ),
        _rpc("rpc_service_started", Operation.SERVICE_STARTED, "a service started from afar"),
        _rpc("rpc_task_made", Operation.TASK_CREATED | Operation.TASK_RUN, "a scheduled task created or run"),
        _rpc("rpc_activated", Operation.OBJECT_ACTIVATED, "a DCOM object started from afar"),
        _rpc(
            "rpc_executed",
            Operation.WMI_METHOD | Operation.WMI_WRITE | Operation.OBJECT_INVOKED,
            "a method run by WMI or DCOM",
        ),
        _rpc(
            "rpc_registry_changed",
            Operation.REGISTRY_WRITE | Operation.REGISTRY_SAVED,
            "the registry changed or copied",
        ),
        _rpc(
            "rpc_replicated",
            Operation.REPLICATION_PULLED | Operation.REPLICATION_PUSHED,
            "the directory's secrets replicated",
        ),
        _rpc(
            "rpc_listed",
            Operation.ACCOUNTS_LISTED | Operation.SESSIONS_LISTED | Operation.ENDPOINTS_LISTED,
            "accounts, sessions or services listed",
        ),
        _rpc(
            "rpc_coerced",
            Operation.CALL_BACK | Operation.DRIVER_INSTALLED,
            "a server made to call back or load a driver",
        ),
        _rpc(
            "rpc_secret",
            Operation.SECRET_READ | Operation.ACCOUNT_CHANGED,
            "a secret read or an account changed",
        ),
        amount("netlogon_attempts", COUNT, "{:,.0f} Netlogon attempts in one connection"),
    ),
)

LOGON_INPUTS = Inputs(
    ("logon_signs",),
    (
        sign("logon_machine", "logon_signs", LogonSign.MACHINE, "a logon by a computer's own account"),
        sign("logon_ntlm", "logon_signs", LogonSign.NTLM, "a logon by NTLM, not Kerberos"),
        sign("logon_unknown", "logon_signs", LogonSign.UNKNOWN_USER, "a logon as a user who does not exist"),
        sign("logon_weak", "logon_signs", LogonSign.WEAK_REQUEST, "a ticket asked for under a weak cipher"),
        sign(
            "logon_unproved",
            "logon_signs",
            LogonSign.NO_PREAUTHENTICATION,
            "a ticket issued without a password",
        ),
    ),
)
