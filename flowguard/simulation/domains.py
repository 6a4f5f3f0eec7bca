"""DNS names: ordinary ones, generated domains, and names that carry data."""

import random
import string
from functools import cache

import numpy as np

from flowguard.protocols.name_shapes import NAME_PREFIX
from flowguard.simulation.rows import ROW
from flowguard.simulation.site import Site

HEX = "0123456789abcdef"
LETTERS = string.ascii_lowercase
ALPHANUMERIC = LETTERS + string.digits
ENCODINGS = (
    HEX,
    HEX,
    string.digits + "-",
    LETTERS + "234567",
    LETTERS * 2 + string.digits + "-_",
    ALPHANUMERIC,
)
SUFFIXES = ("com", "com", "com", "com", "net", "net", "org", "io", "de", "ru", "cn", "it", "co.uk", "info")
WORDS = (
    "www api cdn static mail img login update cloud media news shop data app edge play video click tag sync "
    "metrics content search account service secure online store web net soft book tube ads analytics events "
    "config client download portal telemetry connect check global push track stream photo map time pool s3"
)


@cache
def _ordinary_names() -> np.ndarray:
    dice = random.Random(0)
    words = WORDS.split()

    def word() -> str:
        if dice.random() < 0.15:
            return token(LETTERS, 2, 5)
        if dice.random() < 0.4:
            return dice.choice(words)
        return "".join(
            dice.choice("bcdfgghklllmmnnprrsssttvw")
            + dice.choice("aaeeiioouy")
            + dice.choice(("", "", "n", "r", "s"))
            for _ in range(dice.randint(1, 3))
        )

    def token(alphabet: str, low: int, high: int) -> str:
        return "".join(dice.choices(alphabet, k=dice.randint(low, high)))

    def label() -> str:
        kind = dice.random()
        if kind < 0.07:
            return token(dice.choice((HEX, ALPHANUMERIC)), 8, 36)
        if kind < 0.3:
            return "-".join(
                dice.choice((word(), word(), token(string.digits, 1, 3))) for _ in range(dice.randint(2, 4))
            )
        return dice.choice(words)

    names = []
    for _ in range(6000):
        domain = f"{word()}{word() * (dice.random() < 0.5)}.{dice.choice(SUFFIXES)}"
        for _ in range(dice.choice((1, 1, 1, 2, 3, 8))):
            names.append(".".join([*(label() for _ in range(dice.choice((0, 1, 1, 1, 1, 2, 2, 3)))), domain]))
    return np.array(names, ROW["hostname"])


def ordinary(site: Site, count: int, variety: int) -> np.ndarray:
    """Names drawn from `variety` different ones, some far more often than others."""
    names = _ordinary_names()
    first = site.rng.integers(len(names))
    return names[(first + site.among(np.arange(variety), count, site.wide(0.1, 3))) % len(names)]


def policies(site: Site, count: int, variety: int) -> np.ndarray:
    """Where senders publish their mail policies and keys. A few are a mail host's own name."""
    names = ordinary(site, count, variety)
    prefixes = site.among((b"", b"", b"_dmarc.", b"_spf.", b"mail._domainkey."), count)
    owners = [b".".join(name.split(b".")[-2:]) for name in names]
    is_host = site.rng.random(count) < site.wide(0.01, 0.3)
    return np.where(is_host, names, np.char.add(prefixes, owners)).astype(ROW["hostname"])


def reverse(site: Site, count: int) -> np.ndarray:
    """Addresses looked up in reverse, or in a block list."""
    if site.chance(0.3):  # IPv6, a digit to a label
        digits = site.rng.choice(list("0123456789abcdef" + "0" * site.count(1, 60)), (count, 32))
        return np.array([".".join(own) for own in digits], ROW["hostname"])
    zone = site.pick((b"in-addr.arpa", b"in-addr.arpa", ordinary(site, 1, 1)[0]))
    return np.array(
        [b"%d.%d.%d.%d.%s" % (a, b, c, d, zone) for a, b, c, d in site.rng.integers(256, size=(count, 4))],
        ROW["hostname"],
    )


def generated(site: Site, count: int) -> np.ndarray:
    length = site.count(8, 28)
    lengths = site.rng.integers(length, length + site.pick((1, 1, 4, 8)), count)
    labels = _random_text(site, site.pick((LETTERS, LETTERS, ALPHANUMERIC, HEX)), lengths)
    suffixes = [f".{site.pick(SUFFIXES)}".encode() for _ in range(site.count(1, 5))]
    return np.char.add(labels, site.among(suffixes, count)).astype(ROW["hostname"])


def encoded(site: Site, count: int, length: int) -> np.ndarray:
    """Names of one domain with `length` characters of data in front."""
    lengths = np.maximum(length - site.rng.integers(site.pick((1, 1, 3, 12)), size=count), 3)
    alphabet, label = site.pick(ENCODINGS), site.pick((63, 63, 63, 32, 16, 10, 6))
    data = _random_text(site, alphabet, np.minimum(lengths, NAME_PREFIX), label)
    prefix = site.pick((b"", b"", b"", b"0.", b"up.", b"1234-0."))
    return np.char.add(np.char.add(prefix, data), b"." + _domain(site)).astype(ROW["hostname"])


def numbered(site: Site, count: int) -> np.ndarray:
    """Names of one domain that differ by a counter."""
    tag = _random_text(site, ALPHANUMERIC, np.array([site.count(1, 8)]))[0]
    layout = site.pick((b"%d.", tag + b"%d.", tag + b".%d.", b"%d." + tag + b"."))
    layout += _domain(site)
    return np.array([layout % number for number in range(count)], ROW["hostname"])


def _domain(site: Site) -> bytes:
    return b".".join(ordinary(site, 1, 1)[0].split(b".")[-site.count(2, 3) :])


def _random_text(site: Site, alphabet: str, lengths: np.ndarray, label: int = 63) -> np.ndarray:
    letters = site.among(np.frombuffer(alphabet.encode(), np.uint8), len(lengths) * NAME_PREFIX)
    letters = letters.reshape(len(lengths), NAME_PREFIX)
    letters[:, label :: label + 1] = ord(".")
    letters[np.arange(NAME_PREFIX) >= lengths[:, None]] = 0
    return letters.view(ROW["hostname"]).ravel()
