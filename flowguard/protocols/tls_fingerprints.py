"""JA3 (Salesforce) and JA4 (FoxIO): two published hashes of what a TLS client offers."""

import functools
import hashlib

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.distinct import map_distinct
from flowguard.protocols.logs import Arrays
from flowguard.protocols.tls_handshake import ALPN, SERVER_NAME

_JA4_VERSIONS = {0x0304: "13", 0x0303: "12", 0x0302: "11", 0x0301: "10", 0x0300: "s3", 0x0002: "s2"}
_JA4_DIGITS, _JA4_MAX_COUNT = 12, 99


def ja3_texts(hello: Arrays) -> pa.Array:
    """What JA3 hashes. Null where the hello was cut."""
    lists = (hello[name].fill_null("") for name in ("ciphers", "extensions", "groups", "formats"))
    return pc.binary_join_element_wise(hello["hello_version"].cast(pa.string()), *lists, ",")


def ja3(texts: pa.Array) -> pa.Array:
    encoded = texts.cast(pa.binary()).dictionary_encode()
    digests = [
        hashlib.md5(text, usedforsecurity=False).hexdigest() for text in encoded.dictionary.to_pylist()
    ]
    return pa.array(digests, pa.string()).take(encoded.indices)


def ja4(hello: Arrays) -> pa.Array:
    version = pc.coalesce(hello["best_version"], hello["hello_version"])
    version = pc.if_else(hello["hello_version"].is_valid(), version, None)
    parts = [version, hello["alpn_ends"], hello["ciphers"], hello["signatures"]]
    return map_distinct(
        _ja4, [*parts, hello["extensions"]], pa.string(), keys=[*parts, hello["extension_set"]]
    )


@functools.lru_cache(maxsize=4096)
def _ja4(version: int | None, alpn_ends: int | None, *lists: str | None) -> str | None:
    if version is None:
        return None
    ciphers, signatures, extensions = (list(map(int, text.split("-"))) if text else [] for text in lists)
    named = "d" if SERVER_NAME in extensions else "i"
    counts = "".join(f"{min(len(values), _JA4_MAX_COUNT):02}" for values in (ciphers, extensions))
    others = sorted(kind for kind in extensions if kind not in (SERVER_NAME, ALPN))
    return (
        f"t{_JA4_VERSIONS.get(version, '00')}{named}{counts}{_alpn_mark(alpn_ends)}"
        f"_{_short_hash(sorted(ciphers))}_{_short_hash(others, signatures)}"
    )


def _alpn_mark(ends: int | None) -> str:
    pair = (ends or 0).to_bytes(2)
    return pair.decode() if pair.isalnum() else pair.hex()[0] + pair.hex()[-1]


def _short_hash(*lists: list[int]) -> str:
    if not lists[0]:
        return "0" * _JA4_DIGITS
    text = "_".join(",".join(f"{value:04x}" for value in values) for values in lists if values)
    return hashlib.sha256(text.encode()).hexdigest()[:_JA4_DIGITS]
