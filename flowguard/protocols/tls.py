"""TLS: what the client offers, what the server chooses, and its certificate, from packets or from logs."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols import tls_fingerprints
from flowguard.protocols.certificate_logs import CERTIFICATE_ID, X509_LOG, merge_certificates
from flowguard.protocols.certificates import (
    MAX_SUBJECT,
    CertificateSign,
    certificate_columns,
    parse_certificates,
)
from flowguard.protocols.declaration import Column, OpeningParser, Protocol
from flowguard.protocols.distinct import map_distinct
from flowguard.protocols.hostname import HOSTNAME
from flowguard.protocols.ip import TCP
from flowguard.protocols.logs import Arrays, Service, SideLog, first_items
from flowguard.protocols.opening import opening_kernel
from flowguard.protocols.patterns import bits_where
from flowguard.protocols.tls_handshake import SSL3, WORKING_FIELDS, HandshakeSign, read_handshake

_VERSIONS = pa.array([3, 10, 11, 12, 13], pa.uint8())  # SSL 3, then TLS 1.0 to 1.3
_VERSION_CODES = pa.array(range(SSL3, SSL3 + len(_VERSIONS)), pa.uint16())
_LOGGED_VERSIONS = pa.array(["3", "1", "11", "12", "13"])  # the digits of their names, zeros aside
_NEXT_ATTRIBUTE = re.compile(r", (?=[\w.]+=)")


def _from_packets(read: Arrays) -> Arrays:
    offer = tls_fingerprints.ja3_texts(read)
    return {
        "tls_ja3": tls_fingerprints.ja3(offer),
        "tls_ja4": tls_fingerprints.ja4(read),
        "tls_version": _VERSIONS.take(pc.index_in(read["chosen_version"], _VERSION_CODES)),
        **_offer_counts(read["ciphers"], read["extensions"], offer.is_valid()),
        **certificate_columns(parse_certificates(read["certificate"]), read["hostname"]),
    }


def _offer_counts(ciphers: pa.Array, extensions: pa.Array, whole: pa.Array) -> Arrays:
    return {
        "tls_ciphers": pc.if_else(whole, _item_count(ciphers, "-").fill_null(0), None),
        "tls_extensions": pc.if_else(whole, _item_count(extensions, "-").fill_null(0), None),
    }


def _item_count(lists: pa.Array, separator: str) -> pa.Array:
    counts = pc.if_else(pc.equal(lists, ""), 0, pc.add(pc.count_substring(lists, separator), 1))
    return pc.min_element_wise(counts, 255, skip_nulls=False).cast(pa.uint8())


def _from_log(row: Arrays, hello_seen: pa.Array) -> dict[str, pa.Array]:
    """What Zeek and Suricata both state."""
    digits = pc.replace_substring_regex(row["version"], "[^1-9]", "")
    version = _VERSIONS.take(pc.index_in(digits, _LOGGED_VERSIONS))
    signs = {
        HandshakeSign.NO_NAME: pc.and_(hello_seen, row["hostname"].is_null()),
        HandshakeSign.RESUMED: _starts_with(row["resumed"], "t"),
    }
    return {
        "hostname": row["hostname"],
        "tls_ja3": row["tls_ja3"],
        "tls_ja4": row["tls_ja4"],
        "tls_version": pc.if_else(_starts_with(row["version"], "d"), None, version),  # DTLS counts otherwise
        "tls_signs": pa.array(_bits(signs), pa.uint16()),
    }


def _starts_with(texts: pa.Array, start: str) -> pa.Array:
    return pc.starts_with(pc.ascii_lower(texts), start).fill_null(False)


def _bits(signs: dict) -> np.ndarray:
    return np.sum([bits_where(np.asarray(holds), sign) for sign, holds in signs.items()], axis=0)


def _from_zeek(row: Arrays) -> Arrays:
    status = pc.replace_substring(row["validation"], "-", " ")
    signs = _bits(
        {
            CertificateSign.NAME_MATCHES: _starts_with(row["name_matches"], "t"),
            CertificateSign.NAME_DIFFERS: _starts_with(row["name_matches"], "f"),
            CertificateSign.SELF_SIGNED: pc.equal(status, "self signed certificate").fill_null(False),
        }
    )
    stated = {name: row[name] for name in ("subject", "issuer")}
    stated["signs"] = pa.array(signs, pa.uint8(), mask=signs == 0)
    # It also logs a handshake whose first hello it missed. Old versions keep no history.
    hello_seen = pc.coalesce(pc.match_substring(row["history"], "C"), _starts_with(row["established"], "t"))
    return {
        **_from_log(row, hello_seen),
        **certificate_columns(stated, row["hostname"]),
        "tls_chain": _item_count(row["chain"], ","),
        CERTIFICATE_ID: first_items(row["chain"]),
    }


def _from_eve(event: Arrays) -> Arrays:
    stated = {name: map_distinct(_as_rfc_4514, [event[name]], pa.string()) for name in ("subject", "issuer")}
    for name in ("valid_from", "valid_until"):
        times = pc.strptime(event[name], "%Y-%m-%dT%H:%M:%S", "s", error_is_null=True)
        stated[name] = times.cast(pa.int64()).cast(pa.float64())
    offer = pc.extract_regex(event["offer"], r"^\d+,(?P<ciphers>[\d-]*),(?P<extensions>[\d-]*),")
    return {
        **_from_log(event, event["version"].is_valid()),
        **_offer_counts(offer.field("ciphers"), offer.field("extensions"), offer.is_valid()),
        **certificate_columns(stated, event["hostname"]),
    }


def _as_rfc_4514(name: str | None) -> str | None:
    """Suricata writes a name's parts in the other order, with spaces, and escapes nothing."""
    return name and ",".join(part.replace(",", "\\,") for part in reversed(_NEXT_ATTRIBUTE.split(name)))


TLS = Protocol(
    "tls",
    (
        HOSTNAME,
        Column("tls_ja3", pa.string(), limit=32, lower_case=True, reported=True, since=2),
        Column("tls_ja4", pa.string(), limit=36, reported=True, since=2),
        Column("tls_subject", pa.string(), limit=MAX_SUBJECT, reported=True, since=2),
        Column("tls_issuer", pa.string(), limit=MAX_SUBJECT, reported=True, since=2),
        Column("tls_version", pa.uint8(), since=2),
        Column("tls_ciphers", pa.uint8(), since=2),
        Column("tls_extensions", pa.uint8(), since=2),
        Column("tls_signs", pa.uint16(), since=2),
        Column("tls_chain", pa.uint8(), since=2),
        Column("tls_valid_from", pa.uint32(), since=2),  # seconds since 1970
        Column("tls_valid_days", pa.float32(), since=2),
        Column("tls_certificate_signs", pa.uint8(), since=2),
    ),
    openings=OpeningParser(opening_kernel(read_handshake), WORKING_FIELDS, _from_packets),
    logs=(
        SideLog(
            "zeek",
            "ssl",
            {
                "hostname": "server_name",
                "tls_ja3": "ja3",  # these two are added by packages
                "tls_ja4": "ja4",
                "version": "version",
                "resumed": "resumed",
                "established": "established",
                "history": "ssl_history",
                "chain": "cert_chain_fps, cert_chain_fuids",
                "subject": "subject",
                "issuer": "issuer",
                "name_matches": "sni_matches_cert",
                "validation": "validation_status",
            },
            _from_zeek,
            transport=TCP,
            signatures=("resumed, established",),
        ),
        SideLog(
            "eve",
            "tls",
            {
                "hostname": "tls.sni",
                "tls_ja3": "tls.ja3.hash",
                "tls_ja4": "tls.ja4",
                "offer": "tls.ja3.string",
                "version": "tls.version",
                "resumed": "tls.session_resumed",
                "subject": "tls.subject",
                "issuer": "tls.issuerdn",
                "valid_from": "tls.notbefore",
                "valid_until": "tls.notafter",
            },
            _from_eve,
        ),
        X509_LOG,
    ),
    merge=merge_certificates,
    services=(Service("tls", "tls ssl", transport=TCP),),  # Zeek also says "ssl" of the handshake in QUIC
)
