"""Windows' RPC interfaces, and the operations of theirs that matter, from Microsoft's specifications."""

from enum import IntFlag, auto
from typing import NamedTuple


class Interface(IntFlag):
    OTHER = auto()
    ENDPOINT_MAPPER = auto()
    SERVICES = auto()
    TASKS = auto()
    DCOM = auto()  # activation, and the upkeep of objects
    AUTOMATION = auto()  # a DCOM object's scriptable methods
    WMI = auto()
    REGISTRY = auto()
    DIRECTORY = auto()
    ACCOUNTS = auto()
    SECURITY_POLICY = auto()
    NETLOGON = auto()
    SERVER = auto()
    WORKSTATION = auto()
    PRINTING = auto()
    ENCRYPTED_FILES = auto()
    FILE_SERVICES = auto()  # DFS namespaces and shadow copies
    EVENT_LOG = auto()
    CERTIFICATES = auto()
    BACKUP_KEY = auto()


class Operation(IntFlag):
    SERVICE_CREATED = auto()
    SERVICE_CHANGED = auto()
    SERVICE_STARTED = auto()
    SERVICE_STOPPED = auto()  # or sent another control, or deleted
    TASK_CREATED = auto()  # or changed
    TASK_RUN = auto()
    TASK_DELETED = auto()
    OBJECT_ACTIVATED = auto()
    OBJECT_INVOKED = auto()
    WMI_QUERY = auto()
    WMI_METHOD = auto()
    WMI_WRITE = auto()
    REGISTRY_READ = auto()
    REGISTRY_WRITE = auto()
    REGISTRY_SAVED = auto()  # a whole hive, to a file
    REPLICATION_PULLED = auto()
    REPLICATION_PUSHED = auto()
    NAME_LOOKUP = auto()  # part of every logon
    ACCOUNTS_LISTED = auto()
    ACCOUNT_CHANGED = auto()
    SESSIONS_LISTED = auto()
    SHARES_LISTED = auto()
    ENDPOINTS_LISTED = auto()
    SECRET_READ = auto()
    CALL_BACK = auto()  # makes the server log in to a host of the caller's choice
    PRINTED = auto()
    DRIVER_INSTALLED = auto()
    CHANNEL_ATTEMPT = auto()  # a computer authenticates to Netlogon
    MACHINE_PASSWORD_SET = auto()
    LOG_CLEARED = auto()
    SEALED = auto()  # the arguments are encrypted. The interface and operation never are.
    SERVICES_LISTED = auto()


class Endpoint(NamedTuple):
    name: str  # as Zeek logs it
    uuid: str
    interface: Interface
    operations: dict[Operation, dict[int, str]] = {}  # noqa: RUF012  # each one's numbers and names


_FILE_CALL_BACKS = {
    Operation.CALL_BACK: {
        0: "EfsRpcOpenFileRaw",
        4: "EfsRpcEncryptFileSrv",
        5: "EfsRpcDecryptFileSrv",
        6: "EfsRpcQueryUsersOnFile",
        7: "EfsRpcQueryRecoveryAgents",
        8: "EfsRpcRemoveUsersFromFile",
        9: "EfsRpcAddUsersToFile",
        12: "EfsRpcFileKeyInfo",
        13: "EfsRpcDuplicateEncryptionInfoFile",
        15: "EfsRpcAddUsersToFileEx",
    }
}

ENDPOINTS = (
    Endpoint("", "00000000-0000-0000-0000-000000000000", Interface.OTHER),  # any that is not listed
    Endpoint(  # C706
        "epmapper",
        "e1af8308-5d1f-11c9-91a4-08002b14a0fa",
        Interface.ENDPOINT_MAPPER,
        {Operation.ENDPOINTS_LISTED: {2: "ept_lookup"}},
    ),
    Endpoint(  # MS-SCMR
        "svcctl",
        "367abb81-9844-35f1-ad32-98f038001003",
        Interface.SERVICES,
        {
            Operation.SERVICE_CREATED: {
                12: "CreateServiceW",
                24: "CreateServiceA",
                44: "CreateServiceWOW64A",
                45: "CreateServiceWOW64W",
                60: "CreateWowService",
            },
            Operation.SERVICE_CHANGED: {
                11: "ChangeServiceConfigW",
                23: "ChangeServiceConfigA",
                36: "ChangeServiceConfig2A",
                37: "ChangeServiceConfig2W",
            },
            Operation.SERVICE_STARTED: {19: "StartServiceW", 31: "StartServiceA"},
            Operation.SERVICE_STOPPED: {1: "ControlService", 2: "DeleteService"},
            Operation.SERVICES_LISTED: {
                14: "EnumServicesStatusW",
                26: "EnumServicesStatusA",
                41: "EnumServicesStatusExA",
                42: "EnumServicesStatusExW",
            },
        },
    ),
    Endpoint(  # MS-TSCH
        "atsvc",
        "1ff70682-0a51-30e8-076d-740be8cee98b",
        Interface.TASKS,
        {Operation.TASK_CREATED: {0: "NetrJobAdd"}, Operation.TASK_DELETED: {1: "NetrJobDel"}},
    ),
    Endpoint(
        "ITaskSchedulerService",
        "86d35949-83c9-4044-b424-db363231fd0c",
        Interface.TASKS,
        {
            Operation.TASK_CREATED: {1: "SchRpcRegisterTask"},
            Operation.TASK_RUN: {12: "SchRpcRun"},
            Operation.TASK_DELETED: {13: "SchRpcDelete"},
        },
    ),
    Endpoint(  # MS-DCOM
        "IRemoteSCMActivator",
        "000001a0-0000-0000-c000-000000000046",
        Interface.DCOM,
        {Operation.OBJECT_ACTIVATED: {3: "RemoteGetClassObject", 4: "RemoteCreateInstance"}},
    ),
    Endpoint(
        "IActivation",
        "4d9f4ab8-7d1c-11cf-861e-0020af6e7c57",
        Interface.DCOM,
        {Operation.OBJECT_ACTIVATED: {0: "RemoteActivation"}},
    ),
    Endpoint("IObjectExporter", "99fcfec4-5260-101b-bbcb-00aa0021347a", Interface.DCOM),
    Endpoint("IRemUnknown", "00000131-0000-0000-c000-000000000046", Interface.DCOM),
    Endpoint("IRemUnknown2", "00000143-0000-0000-c000-000000000046", Interface.DCOM),
    Endpoint(  # MS-OAUT
        "IDispatch",
        "00020400-0000-0000-c000-000000000046",
        Interface.AUTOMATION,
        {Operation.OBJECT_INVOKED: {6: "Invoke"}},
    ),
    Endpoint("IWbemLevel1Login", "f309ad18-d86a-11d0-a075-00c04fb68820", Interface.WMI),  # MS-WMI
    Endpoint(
        "IWbemServices",
        "9556dc99-828c-11cf-a37e-00aa003240c7",
        Interface.WMI,
        {
            Operation.WMI_QUERY: {
                18: "CreateInstanceEnum",
                19: "CreateInstanceEnumAsync",
                20: "ExecQuery",
                21: "ExecQueryAsync",
            },
            Operation.WMI_METHOD: {24: "ExecMethod", 25: "ExecMethodAsync"},
            Operation.WMI_WRITE: {
                8: "PutClass",
                9: "PutClassAsync",
                14: "PutInstance",
                15: "PutInstanceAsync",
            },
        },
    ),
    Endpoint(  # MS-RRP
        "winreg",
        "338cd001-2244-31f1-aaaa-900038001003",
        Interface.REGISTRY,
        {
            Operation.REGISTRY_READ: {9: "BaseRegEnumKey", 10: "BaseRegEnumValue", 17: "BaseRegQueryValue"},
            Operation.REGISTRY_WRITE: {7: "BaseRegDeleteKey", 8: "BaseRegDeleteValue", 22: "BaseRegSetValue"},
            Operation.REGISTRY_SAVED: {20: "BaseRegSaveKey", 31: "BaseRegSaveKeyEx"},
        },
    ),
    Endpoint(  # MS-DRSR
        "drsuapi",
        "e3514235-4b06-11d1-ab04-00c04fc2dcd2",
        Interface.DIRECTORY,
        {
            Operation.REPLICATION_PULLED: {3: "DRSGetNCChanges"},
            Operation.REPLICATION_PUSHED: {5: "DRSReplicaAdd", 17: "DRSAddEntry"},
            Operation.NAME_LOOKUP: {12: "DRSCrackNames"},
        },
    ),
    Endpoint(  # MS-SAMR
        "samr",
        "12345778-1234-abcd-ef00-0123456789ac",
        Interface.ACCOUNTS,
        {
            Operation.ACCOUNTS_LISTED: {
                11: "SamrEnumerateGroupsInDomain",
                13: "SamrEnumerateUsersInDomain",
                15: "SamrEnumerateAliasesInDomain",
                25: "SamrGetMembersInGroup",
                33: "SamrGetMembersInAlias",
                40: "SamrQueryDisplayInformation",
                48: "SamrQueryDisplayInformation2",
                51: "SamrQueryDisplayInformation3",
            },
            Operation.ACCOUNT_CHANGED: {
                12: "SamrCreateUserInDomain",
                22: "SamrAddMemberToGroup",
                31: "SamrAddMemberToAlias",
                35: "SamrDeleteUser",
                37: "SamrSetInformationUser",
                50: "SamrCreateUser2InDomain",
                58: "SamrSetInformationUser2",
            },
            Operation.NAME_LOOKUP: {17: "SamrLookupNamesInDomain", 18: "SamrLookupIdsInDomain"},
        },
    ),
    Endpoint(  # MS-LSAD and MS-LSAT
        "lsarpc",
        "12345778-1234-abcd-ef00-0123456789ab",
        Interface.SECURITY_POLICY,
        {
            Operation.ACCOUNTS_LISTED: {
                11: "LsarEnumerateAccounts",
                35: "LsarEnumerateAccountsWithUserRight",
            },
            Operation.SECRET_READ: {30: "LsarQuerySecret", 43: "LsarRetrievePrivateData"},
            Operation.NAME_LOOKUP: {
                14: "LsarLookupNames",
                15: "LsarLookupSids",
                57: "LsarLookupSids2",
                58: "LsarLookupNames2",
                68: "LsarLookupNames3",
                76: "LsarLookupSids3",
                77: "LsarLookupNames4",
            },
        },
    ),
    Endpoint(  # MS-NRPC
        "netlogon",
        "12345678-1234-abcd-ef00-01234567cffb",
        Interface.NETLOGON,
        {
            Operation.CHANNEL_ATTEMPT: {
                5: "NetrServerAuthenticate",
                15: "NetrServerAuthenticate2",
                26: "NetrServerAuthenticate3",
            },
            Operation.MACHINE_PASSWORD_SET: {6: "NetrServerPasswordSet", 30: "NetrServerPasswordSet2"},
        },
    ),
    Endpoint(  # MS-SRVS
        "srvsvc",
        "4b324fc8-1670-01d3-1278-5a47bf6ee188",
        Interface.SERVER,
        {
            Operation.SESSIONS_LISTED: {8: "NetrConnectionEnum", 12: "NetrSessionEnum"},
            Operation.SHARES_LISTED: {15: "NetrShareEnum", 36: "NetrShareEnumSticky"},
        },
    ),
    Endpoint(  # MS-WKST
        "wkssvc",
        "6bffd098-a112-3610-9833-46c3f87e345a",
        Interface.WORKSTATION,
        {Operation.SESSIONS_LISTED: {2: "NetrWkstaUserEnum"}},
    ),
    Endpoint(  # MS-RPRN
        "spoolss",
        "12345678-1234-abcd-ef00-0123456789ab",
        Interface.PRINTING,
        {
            Operation.CALL_BACK: {
                62: "RpcRemoteFindFirstPrinterChangeNotification",
                65: "RpcRemoteFindFirstPrinterChangeNotificationEx",
            },
            Operation.PRINTED: {17: "RpcStartDocPrinter", 19: "RpcWritePrinter"},
            Operation.DRIVER_INSTALLED: {9: "RpcAddPrinterDriver", 89: "RpcAddPrinterDriverEx"},
        },
    ),
    Endpoint(  # MS-PAR
        "IRemoteWinspool",
        "76f03f96-cdfd-44fc-a22c-64950a001209",
        Interface.PRINTING,
        {
            Operation.PRINTED: {10: "RpcAsyncStartDocPrinter", 12: "RpcAsyncWritePrinter"},
            Operation.DRIVER_INSTALLED: {39: "RpcAsyncAddPrinterDriver"},
        },
    ),
    # MS-EFSR
    Endpoint("efsrpc", "df1941c5-fe89-4e79-bf10-463657acf44d", Interface.ENCRYPTED_FILES, _FILE_CALL_BACKS),
    Endpoint("efsrpc2", "c681d488-d850-11d0-8c52-00c04fd90f7e", Interface.ENCRYPTED_FILES, _FILE_CALL_BACKS),
    Endpoint(  # MS-DFSNM
        "netdfs",
        "4fc742e0-4a10-11cf-8273-00aa004ae673",
        Interface.FILE_SERVICES,
        {Operation.CALL_BACK: {12: "NetrDfsAddStdRoot", 13: "NetrDfsRemoveStdRoot"}},
    ),
    Endpoint(  # MS-FSRVP
        "FileServerVssAgent",
        "a8e0653c-2744-4389-a61d-7373df8b2292",
        Interface.FILE_SERVICES,
        {Operation.CALL_BACK: {8: "IsPathSupported", 9: "IsPathShadowCopied"}},
    ),
    Endpoint(  # MS-EVEN
        "eventlog",
        "82273fdc-e32a-18c3-3f78-827929dc23ea",
        Interface.EVENT_LOG,
        {Operation.LOG_CLEARED: {0: "ElfrClearELFW", 12: "ElfrClearELFA"}},
    ),
    Endpoint(  # MS-EVEN6
        "IEventService",
        "f6beaff7-1e19-4fbb-9f8f-b89e2018337c",
        Interface.EVENT_LOG,
        {Operation.LOG_CLEARED: {6: "EvtRpcClearLog"}},
    ),
    Endpoint("ICertPassage", "91ae6020-9e3c-11cf-8d7c-00aa00c091be", Interface.CERTIFICATES),  # MS-ICPR
    Endpoint("ICertRequestD", "d99e6e70-fc88-11d0-b498-00a0c90312f3", Interface.CERTIFICATES),  # MS-WCCE
    Endpoint("ICertRequestD2", "5422fd3a-d4b8-4cef-a12e-e87d4ca22e90", Interface.CERTIFICATES),
    Endpoint("BackupKey", "3dde7c30-165d-11d1-ab8f-00805f14db40", Interface.BACKUP_KEY),  # MS-BKRP
)
