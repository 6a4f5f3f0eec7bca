"""What made-up flows say in their openings, written straight as the model's inputs."""

from typing import Any

import numpy as np

from flowguard.addresses import PRIVATE_NETWORKS, within
from flowguard.features.openings import INPUTS, OPENING_FEATURES, PLACES
from flowguard.protocols.exchange_inputs import UNKNOWN_INPUTS
from flowguard.protocols.http_inputs import HTTP_INPUTS
from flowguard.protocols.inputs import Inputs
from flowguard.protocols.internet import NameKind
from flowguard.protocols.ip import TCP
from flowguard.protocols.name_inputs import NAME_KINDS
from flowguard.protocols.tls_inputs import TLS_INPUTS
from flowguard.protocols.windows_inputs import LOGON_INPUTS, RPC_INPUTS, SMB_INPUTS
from flowguard.scales import MISSING
from flowguard.simulation.site import Site

BROWSER, OLD_BROWSER, SCRIPT, SYSTEM, TOOL, NO_AGENT, GARBLED, APPLICATION, OTHER_AGENT = OPENING_FEATURES[
    "http_agent"
].levels
TEXT, ENCODED, BINARY = OPENING_FEATURES["http_body"].levels
PAGE, CERTIFICATE, PICTURE, DOCUMENT, ARCHIVE, SCRIPT_FILE, PROGRAM, UNIX_PROGRAM, DATA = OPENING_FEATURES[
    "download"
].levels
SUCCESS, MOVED, REFUSAL, BROKEN = OPENING_FEATURES["http_answer"].levels
_USUAL_HEADERS = ("http_no_accept", "http_no_accept_language", "http_no_accept_encoding", "http_no_referer")
OTHER_PROTOCOL = OPENING_FEATURES["speaks"].levels[-1]


def places(*groups: Inputs) -> list[int]:
    return [PLACES[one.feature.name] for group in groups for one in group.inputs]


_FINDINGS = {
    id(group): [PLACES[one.feature.name] for one in group.inputs if one.feature.is_finding]
    for group in INPUTS
}


def put(rows: np.ndarray, **values: Any) -> np.ndarray:
    """Set inputs: a category by its level's name, any other by a number or an array. None is missing."""
    for name, value in values.items():
        feature = OPENING_FEATURES[name]
        value = feature.levels.index(value) if isinstance(value, str) else np.nan if value is None else value
        rows["opening"][:, PLACES[name]] = feature.scale.encode(np.atleast_1d(value))
    return rows


def payload(rows: np.ndarray, side: str) -> np.ndarray:
    header = np.where(rows["protocol"] == TCP, 56, 28)
    return np.maximum(np.nan_to_num(rows[f"{side}_bytes"] - header * rows[f"{side}_packets"]), 0)


def is_silent(rows: np.ndarray) -> np.ndarray:
    """Whether nothing has been said of a flow's content yet."""
    return (rows["opening"][:, [PLACES["turns"], PLACES["speaks"]]] == MISSING).all(axis=1)


def is_local(rows: np.ndarray) -> bool:
    return bool(len(rows) and within(rows["dst_ip"][:1], PRIVATE_NETWORKS)[0])


def named(
    site: Site, rows: np.ndarray, kind: NameKind, cloud: float = 0.3, throwaway: bool = False
) -> np.ndarray:
    """The server's name, and with that chance a place in a large cloud. An address for a name is no name."""
    has_name = kind not in (NameKind.NO_NAME, NameKind.ADDRESS)
    put(rows, unnamed=not has_name or site.chance(0.12), in_cloud=not is_local(rows) and site.chance(cloud))
    if kind != NameKind.NO_NAME:
        is_ranked = kind == NameKind.POPULAR or (kind >= NameKind.ADDRESS_ECHO and site.chance(0.8))
        popularity = site.pick((5, 5, 5, 5, 4, 4, 3, 2, 1)) * is_ranked
        put(rows, name_kind=NAME_KINDS[kind], name_popularity=popularity)
    if kind == NameKind.UNLISTED:
        is_random = throwaway and site.chance(0.3)
        put(
            rows,
            domain_label=site.count(8, 26) if is_random else site.count(4, 18),
            domain_digits=site.rng.uniform(0, 0.45) * site.chance(0.5 if is_random else 0.1),
            domain_vowels=site.rng.uniform(*(0.05, 0.3) if is_random else (0.2, 0.55)),
            domain_cheap=site.chance(0.35 if throwaway else 0.02),
        )
    return rows


def speaks(site: Site, rows: np.ndarray, protocol: str | None, **values: Any) -> np.ndarray:
    packets = np.fmin(rows["src_packets"], rows["dst_packets"])
    turns = np.rint(2 * (packets - 3 * (rows["protocol"] == TCP)) * site.wide(0.25, 1))
    turns = np.where(payload(rows, "dst") > 0, np.fmax(turns, 2), 1)
    return put(
        rows,
        **{
            "speaks": protocol,
            "sent_in_clear": 0 if protocol else None,
            "turns": turns,
            "unknown_protocol": protocol is None,
        }
        | values,
    )


def http(
    site: Site, rows: np.ndarray, agent: str, target: str, body: str | None = None, **values: Any
) -> np.ndarray:
    """A request with the headers that such a program sends, and a plain answer."""
    _shown(rows, HTTP_INPUTS)
    browses = agent in (BROWSER, OLD_BROWSER) and not values.pop("pretends", False)
    values.pop("pretends", None)
    is_careful = not browses and agent in (BROWSER, OLD_BROWSER) and site.chance(0.3)
    chances = (
        (0.02, 0.03, 0.02, 0.25)
        if browses
        else (0.05, 0.9, 0.2, 0.5)
        if is_careful
        else (0.55, 0.88, 0.6, 0.97)
    )
    lacks = dict(zip(_USUAL_HEADERS, map(site.chance, chances), strict=True))
    headers = 2 + (agent != NO_AGENT) + 2 * bool(body) + 4 - sum(lacks.values()) + site.count(1, 3) - 2
    requests = values.get("http_requests", site.pick((1, 1, 1, 1, site.count(1, 20))))
    usual = {
        "http_method": "POST" if body else "GET",
        "http_agent": agent,
        "http_imitation": agent in (BROWSER, OLD_BROWSER) and lacks["http_no_accept_language"],
        "http_header_count": headers,
        "http_cookie": site.chance(0.4 if browses or is_careful else 0.06),
        "http_uncached": site.chance(0.25),
        "http_deep": target != "http_root" and site.chance(0.15),
        "http_query_size": site.wide(5, 300) * site.chance(0.3),
        "http_body_size": np.maximum(payload(rows, "src") / requests - 250, site.wide(8, 200)) * bool(body),
        "http_body": body,
        "http_bare_host": rows["opening"][:, PLACES["name_kind"]] == NameKind.ADDRESS,
        "http_answer": site.pick((SUCCESS,) * 9 + (MOVED, REFUSAL)),
        "http_requests": requests,
        "http_refused_logins": 0,
        "download": site.pick((PAGE, PAGE, None)),
        "turns": 2 * requests,
    }
    values = usual | lacks | ({target: 1} if target else {}) | values
    failed = values["http_answer"] in (REFUSAL, BROKEN)
    values = {"http_failed": failed} | ({"download": None} if failed else {}) | values
    if not payload(rows, "dst").any():
        values |= {"http_answer": None, "http_failed": None, "download": None, "turns": 1}
    return speaks(site, rows, "HTTP", **values)


def tls(site: Site, rows: np.ndarray, browser: bool, certificate: str = "", **values: Any) -> np.ndarray:
    """`certificate` is public, private, self-made, or empty where TLS 1.3 or a resumption hides it."""
    has_name = rows["opening"][:, PLACES["name_kind"]] != MISSING
    hello = {
        "tls_no_name": ~has_name,
        "tls_no_alpn": site.chance(0.15 if browser else 0.7),
        "tls_grease": site.chance(0.55 if browser else 0.08),
        "tls_mutual": not browser and site.chance(0.05),
    }
    if certificate:
        _shown(rows, TLS_INPUTS)
        public, own = certificate == "public", certificate == "self-made"
        days = site.pick(
            (90, 90, 365, 397, 730, 1100) if public else (365, 365, 3650, 7300, site.wide(30, 30000))
        )
        hello |= {
            "tls_chain": site.pick((2, 2, 3)) if public else 1 if own else site.pick((1, 2, 3)),
            "tls_valid_days": days,
            "tls_age": days * site.rng.uniform(0.03, 0.8),
            "tls_self_signed": own,
            "tls_wrong_name": np.where(has_name, site.chance(0.02 if public else 0.5), 0),
            "tls_no_domain": not public and site.chance(0.6),
            "tls_default": own and site.chance((0.2 if browser else 0.02) * is_local(rows)),
        }
    return speaks(site, rows, "TLS", **hello | values)


def unknown(site: Site, rows: np.ndarray, **values: Any) -> np.ndarray:
    """A protocol of somebody's own making: text, structured bytes, or ciphertext."""
    _shown(rows, UNKNOWN_INPUTS)
    speaks(site, rows, None, server_first=site.chance(0.15), length_prefix=site.chance(0.25))
    turns = np.maximum(OPENING_FEATURES["turns"].scale.codebook()[rows["opening"][:, PLACES["turns"]]] / 2, 1)
    style = site.pick(("text", "fields", "fields", "cipher", "cipher"))
    for side in ("src", "dst"):
        size = payload(rows, side)
        first, second = (np.minimum(size / turns * site.wide(0.3, 2.5), size) for _ in range(2))
        first = np.where(turns > 1.2, first, size)
        entropy, text = {
            "text": (site.rng.uniform(0.6, 0.85), site.pick((1, 1, 0.95))),
            "fields": (site.rng.uniform(0.2, 0.85), site.rng.uniform(0.05, 0.7)),
            "cipher": (site.rng.uniform(0.85, 1), site.rng.uniform(0.3, 0.5)),
        }[style]
        own = {
            "first_turn": first,
            "second_turn": second * (turns > 1.2),
            "entropy": np.where(size >= 8, entropy, np.nan),
            "text_share": np.where(size > 0, text, np.nan),
        }
        put(rows, **{f"{side}_{name}": value for name, value in own.items()})
    return put(rows, **values)


def windows(site: Site, rows: np.ndarray, protocol: str, *signs: str, **values: Any) -> np.ndarray:
    """SMB, RPC or Kerberos, with the findings that are named. Those of a logon are given as `values`."""
    if protocol == "SMB":
        _shown(rows, SMB_INPUTS)
        put(rows, smb_old=site.chance(0.2))
    if protocol == "RPC" or any(name.startswith("rpc_") for name in signs) or site.chance(0.3):
        _shown(rows, RPC_INPUTS)
        put(rows, netlogon_attempts=0)
    if values or site.chance(0.3 if protocol == "RPC" else 0.7):
        _shown(rows, LOGON_INPUTS)
        put(rows, login_accepted=site.pick((1, 1, None)), logins_refused=site.pick((0, 0, 0, None, None, 1)))
    return speaks(site, rows, protocol, **dict.fromkeys(signs, 1) | values)


def _shown(rows: np.ndarray, group: Inputs) -> None:
    rows["opening"][:, _FINDINGS[id(group)]] = 0
