"""What a request's target, Host and User-Agent look like. Packets and logs share this."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.http_columns import MAX_PATH, Sign, Target
from flowguard.protocols.patterns import bits_where, first_matched, known_where, matched_bits, matches

COMMON_METHODS = ("GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS", "CONNECT", "PATCH", "PROPFIND")
PROGRAM_EXTENSIONS = "exe|dll|scr|msi|ps1|bat|cmd|vbs|hta|sct|jar|war|sh|elf|apk"
SERVER_EXTENSIONS = r"php\d?|phtml|aspx?|ashx|asmx|jspx?|cgi|pl|cfm|do|action"

_SCHEME = r"^[A-Za-z]+://"
# A named secret, a chat bot's token, or a JSON web token. The group is what is kept of it.
_SECRET_IN_PATH = (
    r"((?i:pass(?:word|wd)?|pwd|token|secret|key|session(?:_?id)?|auth|hmac|signature)(?:=|%3[Dd])"
    r"|/bot\d+(?::|%3[Aa]))[^/&]+|eyJ[\w-]+\.[\w-]+\.[\w-]+"
)
_PATH_SHAPES = {
    Target.ROOT: r"^/$",
    Target.NO_EXTENSION: r"/[^./]+/?$",
    Target.SERVER_PAGE: rf"(?i:\.(?:{SERVER_EXTENSIONS})(?:/|$))",
    Target.STATIC_FILE: r"(?i:\.(?:html?|css|js|json|xml|txt|png|jpe?g|gif|ico|svg|webp|woff2?|ttf)$)",
    Target.PROGRAM: rf"(?i:\.(?:{PROGRAM_EXTENSIONS})$)",
    Target.ARCHIVE: r"(?i:\.(?:zip|rar|7z|gz|tgz|xz|tar|cab|iso)$)",
    Target.HIDDEN_FILE: r"/\.[a-vx-z]|(?:\.bak|\.old|\.swp|\.sql|~)$",  # /.well-known is meant to be found
    Target.DEEP: r"^(?:/+[^/]+){5}",
    Target.ENCODED_PATH: r"[A-Za-z0-9]{32}",
}
_QUERY_SHAPES = {
    Target.ENCODED_QUERY: r"[A-Za-z0-9]{32}",
    Target.UNNAMED_QUERY: r"^[^=]+=*$",
    Target.MANY_PARAMETERS: r"^(?:[^&]*&){4}",
}
_AGENT_KINDS = {
    "none": r"^$",
    "tool": r"(?i)nmap|nikto|sqlmap|masscan|zgrab|nuclei|buster|\bdirb\b|fuzz|hydra|wpscan|nessus|openvas"
    r"|acunetix|burp|whatweb|scanner",
    "script": r"(?i)^(?:curl|wget|python|go-http|java\b|libwww|lwp|ruby|php|node|axios|perl|guzzle|aiohttp"
    r"|apache-http|okhttp|libcurl|autoit|certutil)| java/|powershell|winhttp\.winhttprequest|indy library",
    "system": r"(?i)^(?:microsoft|windows-|msdw|debian apt|apt-|libdnf|urlgrabber|dalvik|captivenetwork"
    r"|com\.apple|trustd|ocspd|networkmanager)|cfnetwork|upnp/",
    "crawler": r"(?i)bot[/;)]|spider|crawler",
    "old_browser": r"^Mozilla/[45]\.0 \(compatible; MSIE \d+\.\d\w?; [^()]+(?:\([^()]*\)[^()]*)*\)",
    "browser": r"^(?:Mozilla/5\.0|Opera/9\.\d+) \(.+(?:Gecko|Presto)",
    "malformed": r"(?i)^mozil+a|^user-agent|\\x[0-9a-f]{2}|^[^a-z]*$|^\W|[<>$]",
    "application": r"^[A-Za-z][\w .-]*[/ ]v?\d",
    "other": r"",
}


def path_and_query(targets: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Only the path may be kept. The target of a CONNECT has neither."""
    distinct = targets.dictionary_encode()
    target = distinct.dictionary
    parts = pc.extract_regex(
        target, rf"(?s)(?:{_SCHEME}[^/?#]*|^[^/?#]*[:@][^/?#]*|^)(?P<path>[^?#;]*)[^?#]*\??(?P<query>[^#]*)"
    )
    path, query = pc.struct_field(parts, "path"), pc.struct_field(parts, "query")
    path = pc.replace_substring_regex(path, r"(://)[^/]*@|^(//)[^/:]*:[^/]*@", r"\1\2")  # another URL's user
    path = pc.replace_substring_regex(path, _SECRET_IN_PATH, r"\1*")
    path = pc.if_else(pc.equal(path, ""), pc.if_else(matches(target, _SCHEME), "/", None), path)
    return pc.utf8_slice_codeunits(path, 0, MAX_PATH).take(distinct.indices), query.take(distinct.indices)


def target_columns(path: pa.Array, query: pa.Array) -> dict[str, pa.Array]:
    return {
        "http_path": path,
        "http_target_shape": known_where(
            path, matched_bits(path, _PATH_SHAPES, are_rare=False) | matched_bits(query, _QUERY_SHAPES)
        ),
        "http_query_size": pc.min_element_wise(pc.binary_length(query), 0xFFFF, skip_nulls=False),
    }


def agent_kinds(agents: pa.Array) -> pa.Array:
    """An empty text stands for a request that is known to have no User-Agent."""
    return first_matched(agents, _AGENT_KINDS)


def request_signs(method: pa.Array, target: pa.Array, host: pa.Array) -> np.ndarray:
    is_rare = pc.and_(method.is_valid(), pc.invert(pc.is_in(method, pa.array(COMMON_METHODS))))
    in_target = {Sign.VIA_PROXY: _SCHEME, Sign.WINRM: r"(?i:^/(?:wsman|powershell)/?(?:\?|$))"}
    return (
        matched_bits(target, in_target)
        | bits_where(matches(host, r"^(?:\d+(?:\.\d+){3}|[0-9a-f]*:[0-9a-f:.]+)$"), Sign.HOST_IS_ADDRESS)
        | bits_where(matches(method, "^CONNECT$"), Sign.CONNECT)
        | bits_where(np.asarray(is_rare), Sign.RARE_METHOD)
    )
