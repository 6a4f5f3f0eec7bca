"""The model's inputs from any protocol's opening."""

import numpy as np

from flowguard.protocols.dns import DnsTypes
from flowguard.protocols.dns_answers import AnswerKinds
from flowguard.protocols.exchanges import Speech
from flowguard.protocols.inputs import Input, Inputs, Shown, Value, amount, category, finding, sign
from flowguard.scales import COUNT, SHARE, Feature, floats

SPOKEN = {
    "HTTP": "http",
    "TLS": "tls",
    "DNS": "dns",
    "SSH": "ssh",
    "SMB": "smb",
    "RPC": "dcerpc",
    "directory": "kerberos ldap",
    "FTP": "ftp",
    "FTP data": "ftp-data",
    "SMTP": "smtp",
    "mailbox": "pop3 imap",
    "remote desktop": "rdp vnc",
    "Telnet": "telnet",
    "IRC": "irc",
    "SOCKS": "socks",
    "another known protocol's": "",
}
_FILES = {
    "a page or text": "text html",
    "a certificate or its status": "certificate",
    "a picture or media": "image media",
    "a document": "document",
    "an archive": "archive",
    "a script": "script",
    "a Windows or Java program": "installer java_executable windows_executable",
    "a Linux or macOS program": "macos_executable linux_executable",
    "data of no known type": "",
}
_SSH_CLIENTS = {"a scanner": "scanner", "a library": "library", "a person's program": ""}
_SHELL = Speech.SHELL_BANNER | Speech.SHELL_PROMPT | Speech.SHELL_OUTPUT


def _either_side(bits: Speech) -> Value:
    return lambda shown: np.fmax(shown.has("src_speech", bits), shown.has("dst_speech", bits))


def _is_unknown(shown: Shown) -> np.ndarray:
    return floats(shown["app_protocol"].is_null())


def _sends_in_clear(shown: Shown) -> np.ndarray:
    return np.fmax(shown.numbers("smtp_messages"), shown.numbers("ftp_uploads")) > 0


def _age(shown: Shown) -> np.ndarray:
    """Missing for a new connection, as it is where the input cannot tell."""
    age = shown.numbers("connection_age")
    return np.where(age > 0, age, np.nan)


def _side(side: str, who: str) -> tuple[Input, ...]:
    return (
        amount(f"{side}_first_turn", COUNT, f"a first message of {{:,.0f}} bytes from the {who}"),
        amount(f"{side}_second_turn", COUNT, f"a second message of {{:,.0f}} bytes from the {who}"),
        amount(f"{side}_entropy", SHARE, f"the {who}'s first bytes {{:.0%}} as random as can be"),
        amount(f"{side}_text_share", SHARE, f"the {who}'s first bytes {{:.0%}} text"),
    )


EXCHANGE_INPUTS = Inputs(
    ("turns",),
    (
        amount("turns", COUNT, ""),
        finding("unknown_protocol", _is_unknown, "a protocol of no known kind"),
    ),
)

AGE_INPUTS = Inputs(
    ("connection_age",),
    (Input(Feature("connection_age", COUNT, "a connection that had been open for {:,.0f} s"), _age),),
)

# A known protocol's first bytes would only tell which system sent them.
UNKNOWN_INPUTS = Inputs(
    ("turns",),
    unless="app_protocol",
    inputs=(
        *_side("src", "client"),
        *_side("dst", "server"),
        sign("server_first", "dst_speech", Speech.SPOKE_FIRST, "the server speaking first"),
        finding("length_prefix", _either_side(Speech.LENGTH_PREFIX), "messages framed by their length"),
        finding("compressed", _either_side(Speech.COMPRESSED), "a compressed first message"),
        sign("reverse_shell", "src_speech", _SHELL, "a command shell offered by the caller"),
        sign("bound_shell", "dst_speech", _SHELL, "a command shell offered by the server"),
        finding("shell_command", _either_side(Speech.SHELL_COMMAND), "shell commands in the clear"),
        finding("mining", _either_side(Speech.MINING_LOGIN | Speech.MINING_WORK), "a mining pool's protocol"),
    ),
)

CONTENT_INPUTS = Inputs(
    ("app_protocol", "file_type"),
    (
        category(
            "speaks", "app_protocol", SPOKEN, "{} messages", "HTTP", "TLS", "DNS", "another known protocol's"
        ),
        category("download", "file_type", _FILES, "a transfer of {}", *list(_FILES)[:3]),
        category("ssh_client", "ssh_client", _SSH_CLIENTS, "an SSH client that is {}", "a person's program"),
        amount("logins_refused", COUNT, "{:,.0f} refused logins in one connection"),
        finding("login_accepted", lambda shown: shown.numbers("login_accepted"), "an accepted login"),
        finding("sent_in_clear", _sends_in_clear, "mail or a file sent out with no encryption"),
        sign("dns_data", "dns_types", DnsTypes.TXT | DnsTypes.NULL, "DNS questions for text or raw data"),
        sign("dns_raw", "dns_types", DnsTypes.NULL, "DNS questions for raw data (NULL records)"),
        sign(
            "dns_listed", "dns_answer_kinds", AnswerKinds.LOOPBACK, "DNS answers as a block list gives them"
        ),
    ),
)
