"""The syntax of injection and traversal, in what a client sent to a web server."""

from enum import IntFlag, auto

import numpy as np
import pyarrow as pa

from flowguard.protocols.patterns import matched_bits


class Injection(IntFlag):
    SQL = auto()
    SCRIPT = auto()  # for a browser: cross-site scripting
    SHELL = auto()
    TRAVERSAL = auto()  # or a system file by its full name
    TEMPLATE = auto()  # or an expression language
    JNDI = auto()
    CODE = auto()  # for the server's own interpreter, or a serialised object
    INCLUSION = auto()  # an external XML entity, or a stream wrapper


_GAP = r"(?:[\s+(]|/\*[^\n]{0,8}?\*/)+"  # what SQL takes for a space, and a form's plus sign
_SPACE = r"(?:[ +\t]|\$\{?ifs\}?)"
_PLAIN_COMMANDS = r"whoami|uname|ifconfig|ipconfig|netstat|systeminfo"
_COMMANDS = (
    r"wget|curl|tftp|nc|ncat|bash|sh|chmod|rm|cat|ls|cd|ping|echo|sleep|nslookup|busybox|python3?|perl"
)
_SEPARATOR = rf"(?:[;|`]|&&|\$\(){_SPACE}*"

_SYNTAX = {
    Injection.SQL: (
        rf"union{_GAP}(?:all{_GAP}|distinct{_GAP})?select\b",
        rf"(?:['\")]|\d[ +])[ +]*(?:or|and|having){_GAP}['\"]?\w+['\"]?[ +]*[=<>][ +]*['\"(\d]",
        r"'\)*[ +]*(?:--[ +-]*|#)(?:&|\n|$)",
        rf"['\d)][ +]+order{_GAP}by{_GAP}\d",
        r"\b(?:pg_sleep|benchmark|extractvalue|updatexml|load_file|group_concat)\(",
        rf"(?:and|or|select){_GAP}sleep\(\d|(?:and|or)[ +]*\(select\b|waitfor{_GAP}delay",
        rf"information_schema\.|xp_cmdshell|@@version|into{_GAP}(?:out|dump)file",
        rf"'\)*;[ +]*(?:drop|insert|update|delete|select|exec|declare){_GAP}",
        r"=\w*'(?:&|\n|$)",  # a lone quote, which tries whether the page breaks
    ),
    Injection.SCRIPT: (
        r"<script[ +]*>|<script[ +/]+src|javascript:[ +]*(?:alert|eval|prompt)",
        r"<(?:img|svg|body|iframe|input|video)[^>\n]*\bon(?:error|load|focus|mouseover)[ +]*=",
        r"[>=;'\"](?:alert|prompt|confirm)\((?:\d|['\"/]|document\.)",
    ),
    Injection.SHELL: (
        rf"(?:{_SEPARATOR}|=)(?:{_PLAIN_COMMANDS})(?:[ +;|`)&\n]|$)",
        rf"{_SEPARATOR}(?:{_COMMANDS}){_SPACE}+[-/\d$'\"h.]",
        rf"{_SEPARATOR}(?:id|ls|pwd|dir)(?:[;`)&\n]|$)",
        rf"\b(?:cmd|command|exec)=(?:id|ls|pwd|dir|net|{_COMMANDS})(?:[ +&\n]|$)",
        r"/bin/(?:ba|da|z)?sh\b|/dev/tcp/|\$\{ifs\}|\(\)[ +]*\{[ +]*[:_][ +]*;",
        r"\bcmd(?:\.exe)?[ +?]+/c\b|powershell(?:\.exe)?[ +]+-|\b(?:wget|curl)[ +]+(?:-\w+[ +]+)*https?://",
    ),
    Injection.TRAVERSAL: (
        r"(?:\.\.;?[/\\]+){2}\.\.|(?:^|\n)/(?:[^?\n]*/)?\.\.;?[/\\]|=(?:\.\.[/\\]+){2}",
        r"\xc0\xae\xc0\xae|\.\.(?:\xc0\xaf|\xc1\x9c|\xc1\x1c)",  # overlong UTF-8
        r"/etc/(?:passwd|shadow)|/proc/self/|[/\\](?:win|boot)\.ini",
    ),
    Injection.TEMPLATE: (
        r"(?:\{\{|[$#]\{|<%=)[ +]*\d+[ +]*\*[ +]*'?\d|[$%]\{[ +(]*[#@]",
        r"__(?:class|globals|subclasses|import)__|#_memberaccess|@java\.lang\.|\.classloader\.",
    ),
    Injection.JNDI: (r"\$\{jndi:|\$\{[^}\n]*\$\{(?:lower:|upper:|env:|[^}\n]*:-)",),
    Injection.CODE: (
        r"<\?php|\b(?:system|passthru|shell_exec|phpinfo|base64_decode|call_user_func_array)\(",
        r"\b(?:eval|assert)\((?:\$|request|base64)|allow_url_include|auto_prepend_file",
        r"getruntime\(\)|java\.lang\.(?:runtime|processbuilder)|child_process|\bro0ab[xq]|\n\xac\xed\n",
    ),
    Injection.INCLUSION: (r"<!entity[^>\n]*system|\b(?:php|expect|phar|gopher)://|=data://|=file:///etc",),
}
_PATTERNS = {sign: f"(?i:{'|'.join(forms)})" for sign, forms in _SYNTAX.items()}

_DIGIT_VALUES = np.full(256, -1, np.int16)
_DIGIT_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def _percent_decoded(texts: pa.Array) -> pa.Array:
    """Arrow has no function for this, and Python's would take one call for each flow."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1]
    raw = np.frombuffer(data or b"", np.uint8)[: bounds[-1]]
    marks = bounds[0] + np.flatnonzero(raw[bounds[0] :] == ord("%"))
    marks = marks[marks + 2 < bounds[np.searchsorted(bounds, marks, side="right")]]
    high, low = _DIGIT_VALUES[raw[marks + 1]], _DIGIT_VALUES[raw[marks + 2]]
    is_escape = (high >= 0) & (low >= 0)
    marks, decoded = marks[is_escape], raw.copy()
    decoded[marks] = (16 * high + low)[is_escape]
    decoded = np.delete(decoded, np.concatenate([marks + 1, marks + 2]))
    bounds = (bounds - 2 * np.searchsorted(marks, bounds)).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(texts), [None, pa.py_buffer(bounds), pa.py_buffer(decoded)])


def injections(sent: pa.Array) -> np.ndarray:
    """The `Injection` bits of each text, whose targets, headers and bodies each begin a line."""
    return matched_bits(_percent_decoded(_percent_decoded(sent.cast(pa.binary()))), _PATTERNS)
