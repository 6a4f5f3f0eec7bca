"""The model's inputs from HTTP."""

import numpy as np
import pyarrow.compute as pc

from flowguard.protocols.http_columns import Header, Sign, Target
from flowguard.protocols.injections import Injection
from flowguard.protocols.inputs import Input, Inputs, Shown, amount, category, finding, sign
from flowguard.scales import COUNT, SHARE, WHOLE, Feature, floats

_METHODS = {"GET": "GET", "POST": "POST", "HEAD": "HEAD", "PUT": "PUT", "CONNECT": "CONNECT", "unusual": ""}
_AGENTS = {
    "a browser": "browser",
    "an obsolete browser": "old_browser",
    "a script or library": "script",
    "a system service": "system",
    "a scanning tool": "tool",
    "no program": "none",
    "a garbled browser": "malformed",
    "an application": "application crawler",
    "an unknown program": "",
}
_BODIES = {"text": "text", "encoded data": "encoded", "binary data": ""}
_ANSWERS = ("success", "a redirection", "a refusal", "a server error")


def _lacks(header: Header, name: str) -> Input:
    phrase = f"a request with no {name} header"
    return finding(f"http_no_{header.name}".lower(), lambda shown: _is_missing(shown, header), phrase)


def _is_missing(shown: Shown, header: Header) -> np.ndarray:
    """Even a browser leaves its usual headers out when it asks a proxy for a tunnel."""
    return (1 - shown.has("http_headers", header)) * floats(pc.not_equal(shown["http_method"], "CONNECT"))


def _answer(shown: Shown) -> np.ndarray:
    return np.clip(shown.numbers("http_status") // 100 - 2, 0, len(_ANSWERS) - 1)


def _failed(shown: Shown) -> np.ndarray:
    fine, moved, refused, broken = (shown.numbers(f"http_{kind}xx") for kind in range(2, 6))
    return (refused + broken) / np.maximum(fine + moved + refused + broken, 1)


def _imitates_browser(shown: Shown) -> np.ndarray:
    claims = floats(pc.ends_with(shown["http_agent_kind"], "browser"))
    return claims * _is_missing(shown, Header.ACCEPT_LANGUAGE)


def _is_asked_for_again(shown: Shown) -> np.ndarray:
    return shown.has("http_headers", Header.IF_MODIFIED_SINCE | Header.IF_NONE_MATCH | Header.RANGE)


HTTP_INPUTS = Inputs(
    ("http_method", "http_status"),
    (
        category("http_method", "http_method", _METHODS, "an HTTP {} request", "GET", "POST"),
        category(
            "http_agent",
            "http_agent_kind",
            _AGENTS,
            "a User-Agent that names {}",
            "a browser",
            "an application",
        ),
        amount("http_header_count", WHOLE, "a request with {:.0f} headers"),
        _lacks(Header.ACCEPT, "Accept"),
        _lacks(Header.ACCEPT_LANGUAGE, "Accept-Language"),
        _lacks(Header.ACCEPT_ENCODING, "Accept-Encoding"),
        _lacks(Header.REFERER, "Referer"),
        finding("http_imitation", _imitates_browser, "a browser's name on a request that no browser sends"),
        sign("http_cookie", "http_headers", Header.COOKIE, "a request with a cookie"),
        sign("http_uncached", "http_headers", Header.CACHE_CONTROL | Header.PRAGMA, ""),
        finding("http_again", _is_asked_for_again, "a request for a newer copy or a part of a file"),
        sign("http_root", "http_target_shape", Target.ROOT, ""),
        sign(
            "http_server_page", "http_target_shape", Target.SERVER_PAGE, "a request to a script on the server"
        ),
        sign("http_static", "http_target_shape", Target.STATIC_FILE, ""),
        sign("http_program", "http_target_shape", Target.PROGRAM, "a request for a program"),
        sign(
            "http_hidden", "http_target_shape", Target.HIDDEN_FILE, "a request for a hidden file or a backup"
        ),
        sign("http_deep", "http_target_shape", Target.DEEP, "a path five or more levels deep"),
        sign("http_encoded_path", "http_target_shape", Target.ENCODED_PATH, "encoded data in the path"),
        sign("http_encoded_query", "http_target_shape", Target.ENCODED_QUERY, "encoded data in the query"),
        sign("http_unnamed_query", "http_target_shape", Target.UNNAMED_QUERY, "a query that is no form's"),
        amount("http_query_size", COUNT, "a query of {:,.0f} bytes"),
        amount("http_body_size", COUNT, "a request that uploads {:,.0f} bytes"),
        category("http_body", "http_body_kind", _BODIES, "a request that uploads {}", "text"),
        sign("http_bare_host", "http_signs", Sign.HOST_IS_ADDRESS, "a request to an address, not a name"),
        sign(
            "http_crude", "http_signs", Sign.OLD_VERSION | Sign.MALFORMED, "a hand-made or HTTP/1.0 request"
        ),
        sign("http_proxied", "http_signs", Sign.VIA_PROXY, "a request written as if for a proxy"),
        sign("http_winrm", "http_signs", Sign.WINRM, "a remote Windows shell (WinRM)"),
        sign("http_websocket", "http_signs", Sign.WEBSOCKET, "a connection turned into a WebSocket"),
        sign("http_upload", "http_signs", Sign.UPLOAD, "a file uploaded"),
        sign("http_program_upload", "http_signs", Sign.PROGRAM_UPLOAD, "a program uploaded to the server"),
        sign(
            "http_disguised_program",
            "http_signs",
            Sign.DISGUISED_PROGRAM,
            "a program served as a page or picture",
        ),
        sign(
            "http_disguised_data",
            "http_signs",
            Sign.DISGUISED_DATA,
            "binary data served as text or a picture",
        ),
        sign("http_sql", "http_injections", Injection.SQL, "SQL syntax in a request"),
        sign("http_script", "http_injections", Injection.SCRIPT, "a browser script in a request"),
        sign("http_shell", "http_injections", Injection.SHELL, "a shell command in a request"),
        sign(
            "http_traversal", "http_injections", Injection.TRAVERSAL, "a request for files outside the site"
        ),
        sign(
            "http_code",
            "http_injections",
            Injection.TEMPLATE | Injection.JNDI | Injection.CODE | Injection.INCLUSION,
            "code for the server to run in a request",
        ),
        Input(Feature("http_answer", WHOLE, "answered with {}", _ANSWERS, untold=_ANSWERS[:2]), _answer),
        amount("http_requests", COUNT, "{:,.0f} requests in one connection"),
        Input(Feature("http_failed", SHARE, "{:.0%} of a connection's requests failing"), _failed),
        amount("http_refused_logins", COUNT, "{:,.0f} refused web logins in one connection"),
    ),
)
