"""What each kind of input fails to show of an opening. An attack that it hides altogether loses its label."""

from collections.abc import Mapping

import numpy as np

from flowguard.features.openings import PLACES
from flowguard.protocols.exchange_inputs import AGE_INPUTS, EXCHANGE_INPUTS, UNKNOWN_INPUTS
from flowguard.protocols.http_inputs import HTTP_INPUTS
from flowguard.protocols.name_inputs import NAME_INPUTS, SERVER_INPUTS
from flowguard.protocols.tls_inputs import TLS_INPUTS
from flowguard.scales import MISSING
from flowguard.simulation.openings import places
from flowguard.simulation.rows import BENIGN, UNKNOWN
from flowguard.simulation.site import Site


def _named(names: str) -> list[int]:
    return [PLACES[name] for name in names.split()]


_CERTIFICATE = _named(
    "tls_chain tls_valid_days tls_age tls_self_signed tls_wrong_name tls_no_domain tls_default tls_random"
)
_FROM_SERVER = _CERTIFICATE + _named(
    "download http_answer http_failed login_accepted logins_refused dns_listed unnamed "
    "dst_entropy dst_text_share"
)
_FROM_CLIENT = sorted(set(places(NAME_INPUTS, HTTP_INPUTS, TLS_INPUTS)) - set(_FROM_SERVER))
_NOT_LOGGED = places(EXCHANGE_INPUTS, UNKNOWN_INPUTS, AGE_INPUTS) + _named(
    "http_header_count http_no_accept http_no_accept_language http_no_accept_encoding http_no_referer "
    "http_cookie http_uncached http_again http_body tls_no_alpn"
)
_DETAILS = sorted(set(PLACES.values()) - {*places(NAME_INPUTS, SERVER_INPUTS), PLACES["speaks"]})
_EVERYTHING = [place for name, place in PLACES.items() if name != "in_cloud"]


def as_some_capture(site: Site, rows: np.ndarray) -> np.ndarray:
    is_later_piece = rows["opening"][:, PLACES["connection_age"]] != MISSING  # its first piece has the hello
    _lose(rows, [*places(HTTP_INPUTS, TLS_INPUTS), PLACES["unnamed"]], is_later_piece)
    _unlabel(rows, is_later_piece & (rows["opening"][:, PLACES["speaks"]] != MISSING))
    if site.chance(0.3):  # it holds no DNS, so only a flow that names its server has a name
        spoken = rows["opening"][:, _named("http_method tls_no_name")] != MISSING
        _lose(rows, _named("unnamed"))
        _lose(rows, places(NAME_INPUTS), ~spoken.any(axis=1) & ~(rows["dns_queries"] > 0))
    if site.chance(0.07):  # it holds headers alone
        lose_openings(rows)
    return rows


def as_logs(site: Site, rows: np.ndarray) -> None:
    if site.chance(0.4):  # of connections and DNS alone: they name each protocol, and tell nothing of it
        is_dns = rows["dns_queries"] > 0
        _lose(rows, _DETAILS, ~is_dns)
        _unlabel(rows, ~is_dns)
    _unlabel(rows, rows["opening"][:, PLACES["unknown_protocol"]] == 1)
    _lose(rows, _NOT_LOGGED)


def lose_openings(rows: np.ndarray) -> None:
    _lose(rows, _EVERYTHING)
    _unlabel(rows)


def lose_sides(rows: np.ndarray, lost: Mapping[str, np.ndarray]) -> None:
    uploads = rows["opening"][:, PLACES["http_body"]] != MISSING  # which the request alone gives away
    _unlabel(rows, lost["src"] | lost["dst"] & ~uploads)
    _lose(rows, _FROM_CLIENT, lost["src"])
    _lose(rows, _FROM_SERVER, lost["dst"])


def _unlabel(rows: np.ndarray, blinded: np.ndarray | bool = True) -> None:
    """An ordinary flow keeps its label, or else only attacks would ever be seen without an opening."""
    rows["label"][blinded & rows["by_content"] & (rows["label"] > BENIGN)] = UNKNOWN


def _lose(rows: np.ndarray, inputs: list[int], chosen: np.ndarray | None = None) -> None:
    rows["opening"][np.ix_(np.arange(len(rows)) if chosen is None else chosen, np.array(inputs))] = MISSING
