"""What each entry of a list of indicators is: an address, a range, a domain, a URL or a fingerprint.

A list can hold a million, so they are sorted by patterns on the whole column, the commonest kinds first.
"""

import ipaddress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard import addresses
from flowguard.protocols.internet import NameKind, look_up_names

IPV4 = r"\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}"
IPV6 = r"[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*"
DOMAIN = r"([a-z0-9_-]+\.)+([a-z][a-z0-9-]*[a-z0-9])"
FINGERPRINT = r"[0-9a-f]{32}|[tqd][0-9a-z]{9}_[0-9a-f]{12}_[0-9a-f]{12}"  # JA3, JA4
UNSEEN = r"[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128}|[^\s@/]+@[^\s@/]+\.[a-z]+|cve-\d+-\d+"  # flows show none
DEFANGED = r"[\[({]|hxxp|\\\."
_REFANG = (
    (r"\s*[\[({]\s*(\.|dot)\s*[\])}]\s*|\\\.", "."),
    (r"[\[({](:|://|/|@)[\])}]", r"\1"),
    (r"\[at\]", "@"),
)
_IPV4_BITS, _BITS = 32, 128
_RENTED = (NameKind.HOSTING, NameKind.DYNAMIC_DNS, NameKind.TUNNEL)


@dataclass
class Sorted:
    """Each list holds parts of one column."""

    firsts: list[pa.Array] = field(
        default_factory=list
    )  # an address in each range; a lone one is a range too
    free_bits: list[np.ndarray] = field(default_factory=list)  # the last bits that vary in each range
    domains: list[pa.Array] = field(default_factory=list)
    pages: list[pa.Array] = field(default_factory=list)  # `host/path`, on a site that is not bad as a whole
    fingerprints: list[pa.Array] = field(default_factory=list)
    unseen: int = 0
    bad: list[int] = field(default_factory=list)  # places of entries that are none of these


class _Unsorted:
    def __init__(self, texts: pa.Array) -> None:
        self.texts, self.places = texts, np.arange(len(texts))

    def take(self, pattern: str) -> tuple[pa.Array, np.ndarray]:
        """Remove those that fit, and give them with their places."""
        fits = np.asarray(pc.match_substring_regex(self.texts, f"^(?:{pattern})$"))
        taken = self.texts.filter(fits), self.places[fits]
        self.texts, self.places = self.texts.filter(~fits), self.places[~fits]
        return taken


def are_open_to_all(names: pa.Array) -> np.ndarray:
    """Whether each is popular or a service for anyone. A landlord's own name is, and a tenant's is not."""
    known = look_up_names(names)
    is_open = (known.rank > 0) | (known.kind >= NameKind.POPULAR)
    rented = np.isin(known.kind, _RENTED) & (known.rank == 0)
    if rented.any():
        own = pc.replace_substring_regex(pc.ascii_lower(names.filter(rented)), r"^www\.|\.$", "")
        below = pc.binary_join_element_wise("tenant", own, ".")
        is_open[rented] = pc.equal(look_up_names(below).domain, below)
    return is_open


def is_entry(texts: pa.Array) -> np.ndarray:
    fits = np.array(pc.not_equal(texts, ""))
    fits[sort_entries(texts).bad] = False
    return fits


def sort_entries(texts: pa.Array) -> Sorted:
    found, rest = Sorted(), _Unsorted(_refanged(pc.utf8_lower(pc.utf8_trim(texts, "\"', "))))
    _sort_hosts(rest, found)
    rest.take("")
    _add_networks(*rest.take(rf"({IPV4}|{IPV6})/\d{{1,3}}"), found)
    found.fingerprints.append(rest.take(FINGERPRINT)[0])
    found.unseen = len(rest.take(UNSEEN)[0])
    _add_spans(*rest.take(rf"{IPV4} ?- ?{IPV4}"), found)
    # What has a number after an address is a range with a slip in it, not a path.
    found.bad += rest.take(rf"({IPV4}|{IPV6})/[\d.]+")[1].tolist()
    if len(rest.texts):
        _sort_urls(rest, found)
    found.bad += rest.places.tolist()
    return found


def _refanged(texts: pa.Array) -> pa.Array:
    if not pc.match_substring_regex(texts, DEFANGED).true_count:
        return texts
    texts = pc.replace_substring(texts, "[.]", ".")  # nearly all, and much quicker than a pattern
    for pattern, replacement in _REFANG:
        if (fits := pc.match_substring_regex(texts, pattern)).true_count:
            mended = pc.replace_substring_regex(texts.filter(fits), pattern, replacement)
            texts = pc.replace_with_mask(texts, fits, mended)
    return texts


def _sort_hosts(rest: _Unsorted, found: Sorted) -> None:
    texts, places = rest.take(f"{IPV4}|{IPV6}")
    _add_ranges(texts, np.zeros(len(texts), np.int64), places, found)
    found.domains.append(pc.ascii_trim(rest.take(rf"(\*?\.)?{DOMAIN}\.?")[0], "*."))


def _add_ranges(texts: pa.Array, free_bits: np.ndarray, places: np.ndarray, found: Sorted) -> None:
    if not len(texts):
        return
    firsts = addresses.from_text(texts)
    valid = np.asarray(firsts.is_valid()) & (free_bits >= 0)
    found.firsts.append(firsts.filter(valid))
    found.free_bits.append(free_bits[valid])
    found.bad += places[~valid].tolist()


def _add_networks(texts: pa.Array, places: np.ndarray, found: Sorted) -> None:
    parts = pc.split_pattern(texts, "/").flatten()
    firsts, lengths = parts[0::2], parts[1::2].cast(pa.int64()).to_numpy()
    _add_ranges(firsts, np.where(pc.match_substring(firsts, ":"), _BITS, _IPV4_BITS) - lengths, places, found)


def _add_spans(texts: pa.Array, places: np.ndarray, found: Sorted) -> None:
    """`192.0.2.10-192.0.2.20`"""
    networks: list[str] = []
    for text, place in zip(texts.to_pylist(), places.tolist(), strict=True):
        try:
            first, last = (ipaddress.IPv4Address(end.strip()) for end in text.split("-"))
            networks += map(str, ipaddress.summarize_address_range(first, last))
        except ValueError:
            found.bad.append(place)
    _add_networks(pa.array(networks, pa.string()), np.zeros(len(networks), np.intp), found)


def _sort_urls(rest: _Unsorted, found: Sorted) -> None:
    """A URL, or a host with a port, stands for its host. On a popular site it stands for its page alone."""
    texts, places = rest.take(r"([a-z][a-z0-9+]*://)?[^\s/]+(/.*)?")
    if not len(texts):
        return
    after_scheme = pc.split_pattern(texts, "://", max_splits=1)
    has_scheme = np.asarray(pc.match_substring_regex(texts, r"^[a-z0-9+]+://"))
    texts = pc.if_else(has_scheme, after_scheme.values.take(after_scheme.offsets.to_numpy()[1:] - 1), texts)
    hosts = pc.list_element(pc.split_pattern(texts, "/", max_splits=1), 0)
    if (odd := pc.match_substring_regex(hosts, r"[:@?#|]")).true_count:
        bare = pc.replace_substring_regex(hosts.filter(odd), r"^[^@]*@|^\[|\]?([:|]\d{1,5})?([?#].*)?$", "")
        hosts = pc.replace_with_mask(hosts, odd, bare)
    has_page = np.asarray(pc.match_substring_regex(texts, "/[^#]"))
    is_page = has_page.copy()
    if has_page.any():
        is_page[has_page] = are_open_to_all(hosts.filter(has_page))
    paths = pc.replace_substring_regex(texts.filter(is_page), r"^[^/]*|[?#;].*", "")
    found.pages.append(pc.binary_join_element_wise(hosts.filter(is_page), paths, ""))
    whole = _Unsorted(hosts.filter(~is_page))
    whole.places = places[~is_page]
    _sort_hosts(whole, found)
    _add_international(whole, found)


def _add_international(rest: _Unsorted, found: Sorted) -> None:
    """Traffic spells such a name in Punycode."""
    spelled = []
    for text in rest.texts.to_pylist():
        try:
            spelled.append("" if text.isascii() else text.encode("idna").decode())
        except UnicodeError:
            spelled.append("")
    rest.texts = pa.array(spelled, pa.string())
    found.domains.append(rest.take(DOMAIN)[0])
    found.bad += rest.places.tolist()
