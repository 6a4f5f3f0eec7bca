"""The model's inputs from what is known of a flow's server and its name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.inputs import Input, Inputs, Shown, finding
from flowguard.protocols.internet import RANKS, KnownNames, NameKind, in_cloud, look_up_names
from flowguard.protocols.name_shapes import NAME_PREFIX, measure_names
from flowguard.scales import COUNT, SHARE, WHOLE, Feature, Scale, floats

NAME_KINDS = {
    NameKind.NO_NAME: "no name",
    NameKind.ADDRESS: "a bare address in place of a name",
    NameKind.NOT_PUBLIC: "a local name",
    NameKind.UNLISTED: "a little-known name",
    NameKind.POPULAR: "a popular name",
    NameKind.HOSTING: "a name that anyone can rent",
    NameKind.DYNAMIC_DNS: "a dynamic-DNS name",
    NameKind.TUNNEL: "a tunnelling service's name",
    NameKind.ADDRESS_ECHO: "a what-is-my-address service's name",
    NameKind.SHORTENER: "a link shortener's name",
    NameKind.SHARING: "a file-sharing site's name",
}
_UNREMARKABLE = tuple(NAME_KINDS[kind] for kind in (NameKind.NO_NAME, NameKind.NOT_PUBLIC, NameKind.POPULAR))
# Top-level domains that are free or nearly so, and so are thrown away soonest.
_CHEAP_ENDING = (
    r"\.(tk|ml|ga|cf|gq|top|xyz|pw|icu|club|online|site|space|fun|shop|cyou|sbs|cfd|click|buzz|bit)$"
)
# A label with an underscore (RFC 8552), a part of a mail policy, or an address in a block list (RFC 5782).
_POLICY_LABELS = r"(^|\.)(_|spf\w?[.-])|^(\d+\.){4}|^(\w\.){8}"


def is_policy_name(names: pa.Array) -> np.ndarray:
    """Whether text records belong there: at a domain itself, or under such labels. Only its start counts."""
    names = pc.ascii_rtrim(pc.ascii_lower(names.fill_null("")), ".")
    is_domain = np.asarray(pc.equal(names, look_up_names(names).domain.fill_null("")))
    is_whole = np.asarray(pc.binary_length(names)) < NAME_PREFIX
    start = pc.binary_slice(names.cast(pa.binary()), 0, NAME_PREFIX)
    return is_domain & is_whole | np.asarray(pc.match_substring_regex(start, _POLICY_LABELS))


def _known(shown: Shown) -> KnownNames:
    return look_up_names(shown["hostname"])


def _question_size(shown: Shown) -> np.ndarray:
    return np.where(shown["dns_queries"].is_valid(), floats(pc.binary_length(shown["hostname"])), np.nan)


def _popularity(shown: Shown) -> np.ndarray:
    rank = shown.once(_known).rank
    return np.where(rank > 0, len(RANKS) - np.searchsorted(RANKS, rank), 0)


def _domain_shapes(shown: Shown) -> dict[str, np.ndarray]:
    """Of the little-known domains alone: a popular one's spelling says nothing."""
    known = shown.once(_known)
    unlisted = pc.if_else(known.kind == NameKind.UNLISTED, known.domain, None).dictionary_encode()
    shapes = measure_names(unlisted.dictionary) | {
        "cheap": floats(pc.match_substring_regex(unlisted.dictionary, _CHEAP_ENDING))
    }
    rows = unlisted.indices.fill_null(-1).to_numpy()
    return {name: np.append(values, np.nan)[rows] for name, values in shapes.items()}


def _shape(name: str, measure: str, scale: Scale, phrase: str) -> Input:
    return Input(Feature(name, scale, phrase), lambda shown: shown.once(_domain_shapes)[measure])


NAME_INPUTS = Inputs(
    ("hostname",),
    (
        Input(
            Feature("name_kind", WHOLE, "{}", tuple(NAME_KINDS.values()), untold=_UNREMARKABLE),
            lambda shown: shown.once(_known).kind,
        ),
        Input(Feature("name_popularity", WHOLE, ""), _popularity),
        Input(Feature("question_size", COUNT, "a DNS name of {:,.0f} characters"), _question_size),
        _shape("domain_label", "name_label", WHOLE, ""),
        _shape("domain_digits", "name_digits", SHARE, "a domain that is {:.0%} digits"),
        _shape("domain_vowels", "name_vowels", SHARE, ""),
        finding(
            "domain_cheap", lambda shown: shown.once(_domain_shapes)["cheap"], "a throwaway top-level domain"
        ),
    ),
)

SERVER_INPUTS = Inputs(
    ("dst_ip",),
    (
        finding("unnamed", lambda shown: 1 - shown.numbers("looked_up"), "a server that was never looked up"),
        finding("in_cloud", lambda shown: in_cloud(shown["dst_ip"]), ""),
    ),
)
