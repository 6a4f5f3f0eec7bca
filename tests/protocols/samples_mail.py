"""FTP, SMTP, POP3 and IMAP conversations."""

from base64 import b64encode

from tests.capture.framing import CLIENT, SERVER
from tests.capture.talking import connection

PASSWORD, BODY = b"pass-word-secret", b"message-body-secret"
USER = b"ann@example.org"
PLAIN = b64encode(b"\0" + USER + b"\0" + PASSWORD)
SECRETS = [PASSWORD, BODY, b64encode(PASSWORD), PLAIN]


def dialogue(*turns, port=2121):
    """The server speaks first."""
    return connection(
        b"", *(turn and turn + b"\r\n" for turn in turns), client=CLIENT, server=(SERVER[0], port)
    )


FTP = [
    *(b"220-Welcome\r\n220 ready", b"USER root", b"331 Password", b"PASS " + PASSWORD, b"530 No"),
    *(b"user " + USER, b"331 Password", b"PASS " + PASSWORD, b"230 In"),
    *(b"PASV", b"227 Entering Passive Mode (192,168,7,2,19,137).", b"STOR loot 1.zip", b"150 Go\r\n226 Done"),
    *(b"RETR missing", b"550 No such file", b"RETR a", b"150 Go"),
]
_MESSAGE = (
    b'Subject: a\r\n\r\nRCPT TO:<x>\r\nAUTH LOGIN %s\r\nContent-Disposition: attachment; name="a"\r\n%s\r\n.'
)
SMTP = [
    *(b"220 mail.example.org", b"EHLO desk", b"250-mail\r\n250 AUTH LOGIN PLAIN"),
    *(
        b"AUTH LOGIN",
        b"334 VXNlcm5hbWU6",
        b64encode(USER),
        b"334 UGFzc3dvcmQ6",
        b64encode(PASSWORD),
        b"235 In",
    ),
    *(b"MAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nRCPT TO:<e@f>\r\nDATA", b"250 a\r\n250 b\r\n250 c\r\n354 Go"),
    *(_MESSAGE % (b64encode(PASSWORD), BODY), b"250 Queued"),
]
SAMPLES = {
    "ftp": dialogue(*FTP),
    "smtp": dialogue(*SMTP),
    "smtp-plain": dialogue(b"220 a", b"EHLO b", b"250 c", b"AUTH PLAIN " + PLAIN, b"535 No"),
    "pop3": dialogue(
        b"+OK", b"USER " + USER, b"+OK", b"PASS " + PASSWORD, b"-ERR", b"AUTH PLAIN", b"+ ", PLAIN, b"+OK"
    ),
    "imap": dialogue(b"* OK ready", b'a1 LOGIN "%s" %s' % (USER, PASSWORD), b"* OK note\r\na1 NO wrong"),
}
