"""HTTP's columns, and the meaning of their bits."""

from enum import IntFlag, auto

import pyarrow as pa

from flowguard.protocols.declaration import Column
from flowguard.protocols.files import FILE_TYPE
from flowguard.protocols.hostname import HOSTNAME


class Header(IntFlag):
    """`http_headers`: those of the first request. Each is named as its header is."""

    HOST = auto()
    USER_AGENT = auto()
    ACCEPT = auto()
    ACCEPT_ENCODING = auto()
    ACCEPT_LANGUAGE = auto()
    CONNECTION = auto()
    CONTENT_TYPE = auto()
    CONTENT_LENGTH = auto()
    REFERER = auto()
    COOKIE = auto()
    CACHE_CONTROL = auto()
    PRAGMA = auto()
    AUTHORIZATION = auto()
    PROXY_AUTHORIZATION = auto()
    ORIGIN = auto()
    RANGE = auto()
    IF_MODIFIED_SINCE = auto()
    IF_NONE_MATCH = auto()
    UPGRADE_INSECURE_REQUESTS = auto()
    X_REQUESTED_WITH = auto()
    X_FORWARDED_FOR = auto()
    SOAPACTION = auto()
    SEC_WEBSOCKET_KEY = auto()
    TRANSFER_ENCODING = auto()
    CONTENT_ENCODING = auto()
    CONTENT_RANGE = auto()
    OTHER = auto()


class Target(IntFlag):
    """`http_target_shape`: of the first request's path and query."""

    ROOT = auto()
    NO_EXTENSION = auto()
    SERVER_PAGE = auto()  # .php, .aspx and the like
    STATIC_FILE = auto()  # a page, style, picture or font
    PROGRAM = auto()  # by its name alone
    ARCHIVE = auto()
    HIDDEN_FILE = auto()  # a dot file, or a backup
    DEEP = auto()  # five levels or more
    ENCODED_PATH = auto()  # 32 letters and digits in a row
    ENCODED_QUERY = auto()
    UNNAMED_QUERY = auto()  # no name=value
    MANY_PARAMETERS = auto()  # five or more


class Sign(IntFlag):
    """`http_signs`: of the whole connection, unless they are of a Host, a proxy or WinRM."""

    HOST_IS_ADDRESS = auto()
    VIA_PROXY = auto()  # the target is a whole URL
    CONNECT = auto()
    WEBSOCKET = auto()
    WINRM = auto()
    OLD_VERSION = auto()  # HTTP/1.0
    MALFORMED = auto()  # no version, a space in the target, or a header without a colon
    RARE_METHOD = auto()
    UPLOAD = auto()  # a PUT, or a form with a file
    PROGRAM_UPLOAD = auto()
    LOGIN = auto()
    LOGIN_AFTER_REFUSAL = auto()  # an accepted one
    DISGUISED_PROGRAM = auto()  # an executable, declared as text, a picture, media or a document
    DISGUISED_DATA = auto()  # an archive or unknown binary, declared likewise


MAX_METHOD, MAX_PATH, MAX_AGENT = 20, 1024, 512
STATUS_COUNTS = {status_class: f"http_{status_class}xx" for status_class in (2, 3, 4, 5)}

COLUMNS = (
    HOSTNAME,
    Column("http_method", pa.string(), limit=MAX_METHOD, reported=True, since=2),
    Column("http_path", pa.string(), limit=MAX_PATH, reported=True, since=2),
    Column("http_user_agent", pa.string(), limit=MAX_AGENT, reported=True, since=2),
    Column("http_status", pa.uint16(), reported=True, since=2),
    FILE_TYPE,
    Column("http_agent_kind", pa.string(), limit=16, since=2),
    Column("http_headers", pa.uint32(), since=2),
    Column("http_header_count", pa.uint8(), since=2),
    Column("http_target_shape", pa.uint16(), since=2),
    Column("http_query_size", pa.uint16(), since=2),
    Column("http_body_size", pa.uint32(), since=2),  # of the first request that has a body
    Column("http_body_kind", pa.string(), limit=16, since=2),
    Column("http_signs", pa.uint16(), since=2),
    Column("http_injections", pa.uint8(), since=2),  # `Injection` bits
    Column("http_requests", pa.uint16(), since=2),
    *(Column(name, pa.uint16(), since=2) for name in STATUS_COUNTS.values()),
    Column("http_refused_logins", pa.uint16(), since=2),
)
