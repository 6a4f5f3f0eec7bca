"""A server's certificate: who it names, for how long, and whether it looks home-made."""

import functools
import re
import warnings
from enum import IntFlag
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.distinct import map_distinct
from flowguard.protocols.logs import Arrays
from flowguard.protocols.spelling import printable

MAX_SUBJECT = 256
DAY = 86400


class CertificateSign(IntFlag):
    """The bits of `tls_certificate_signs`."""

    SELF_SIGNED = 1  # its issuer is its subject; no signature is checked
    NAME_MATCHES = 2  # it covers the name that the client asked for
    NAME_DIFFERS = 4
    NO_ALTERNATIVE_NAMES = 8  # browsers refuse such a certificate
    NAMES_NO_DOMAIN = 16  # its common name is missing, an address or a few words
    DEFAULT_SUBJECT = 32  # a placeholder, as left by someone who pressed Enter at each question
    RANDOM_SUBJECT = 64
    MALFORMED = 128


_PARSED = pa.struct(
    {
        "subject": pa.string(),
        "issuer": pa.string(),
        "alternative_names": pa.string(),  # joined by commas
        "valid_from": pa.float64(),  # seconds since 1970
        "valid_until": pa.float64(),
        "signs": pa.uint8(),
    }
)
_ATTRIBUTE = re.compile(r"([\w.]+)=((?:\\.|[^,\\])*)")
_DOMAIN = re.compile(r"(\*\.)?([\w-]+\.)+([a-z]{2,}|xn--[\w-]+)")
# What OpenSSL's and Java's tools suggest, and what people type to get past a question.
_PLACEHOLDER = re.compile(
    r"internet widgits.*|some-?(state|city|organi[sz]ation.*)|default (city|company.*)|my ?company.*|unknown"
    r"|localhost(\.localdomain)?|(.*\.)?example(\.\w+)?|test|none|x+|\*|-*"
)
# Words and host names seldom hold so many consonants in a row, or keep changing case or to digits.
_UNSPEAKABLE = re.compile(r"(?i:[b-df-hj-np-tv-xz]{7})|([a-z][A-Z]+[a-z]?){4}|([A-Za-z]+\d+){4}")


def parse_certificates(certificates: pa.Array) -> Arrays:
    """From DER to what `certificate_columns` takes."""
    parsed = map_distinct(_parse, [certificates], _PARSED)
    return dict(zip(_PARSED.names, parsed.flatten(), strict=True))


def certificate_columns(stated: Arrays, hostnames: pa.Array) -> Arrays:
    """`stated` has any of the fields of `_PARSED`, from packets or a log. Names are as in RFC 4514."""
    subject, issuer, others, start, end, known = (
        stated[field.name] if field.name in stated else pa.nulls(len(hostnames), field.type)
        for field in _PARSED
    )
    asked = pc.if_else(subject.is_valid(), hostnames, None)
    return {
        "tls_subject": pc.utf8_slice_codeunits(subject, 0, MAX_SUBJECT),
        "tls_issuer": pc.utf8_slice_codeunits(issuer, 0, MAX_SUBJECT),
        "tls_valid_from": _clipped(start, 2**32 - 1).cast(pa.uint32(), safe=False),
        "tls_valid_days": _clipped(pc.divide(pc.subtract(end, start), DAY), 1e7).cast(pa.float32()),
        "tls_certificate_signs": map_distinct(_signs, [subject, issuer, others, asked, known], pa.uint8()),
    }


def _clipped(values: pa.Array, most: float) -> pa.Array:
    return pc.min_element_wise(pc.max_element_wise(values, 0.0, skip_nulls=False), most, skip_nulls=False)


@functools.lru_cache(maxsize=4096)
def _parse(der: bytes | None) -> dict[str, Any] | None:
    if der is None:
        return None
    from cryptography import x509  # slow to import, and many inputs show no certificate

    warnings.filterwarnings("ignore", module=__name__)  # it warns of each rule that a certificate bends
    parsed: dict[str, Any] = {}
    try:
        certificate = x509.load_der_x509_certificate(der)
        parsed["valid_from"] = certificate.not_valid_before_utc.timestamp()
        parsed["valid_until"] = certificate.not_valid_after_utc.timestamp()
        labels = {x509.NameOID.EMAIL_ADDRESS: "emailAddress", x509.NameOID.SERIAL_NUMBER: "serialNumber"}
        parsed["subject"] = printable(certificate.subject.rfc4514_string(labels))
        parsed["issuer"] = printable(certificate.issuer.rfc4514_string(labels))
        parsed["alternative_names"] = ",".join(
            str(name.value)
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
            if isinstance(name, x509.DNSName | x509.IPAddress)
        )
    except Exception:  # its errors have no common base
        parsed["signs"] = CertificateSign.MALFORMED
    return parsed


@functools.lru_cache(maxsize=4096)
def _signs(
    subject: str | None, issuer: str | None, others: str | None, asked: str | None, known: int | None
) -> int | None:
    """`others` is empty if the certificate has no alternative names, and None if the source omits them."""
    if subject is None:
        return known
    attributes = _ATTRIBUTE.findall(subject[: 4 * MAX_SUBJECT])
    common_name = dict(attributes).get("CN", "").lower()
    worded = [value for key, value in attributes if key in ("CN", "O", "OU", "L", "ST")]
    names = (others or common_name).lower().split(",")
    matches = asked is not None and (asked in names or f"*.{asked.partition('.')[2]}" in names)
    shown = {
        CertificateSign.SELF_SIGNED: subject == issuer,
        CertificateSign.NAME_MATCHES: matches,
        CertificateSign.NAME_DIFFERS: asked and others is not None and not matches,
        CertificateSign.NO_ALTERNATIVE_NAMES: others == "",
        CertificateSign.NAMES_NO_DOMAIN: not _DOMAIN.fullmatch(common_name),
        CertificateSign.DEFAULT_SUBJECT: any(_PLACEHOLDER.fullmatch(value.lower()) for value in worded),
        CertificateSign.RANDOM_SUBJECT: any(_UNSPEAKABLE.search(value[:64]) for value in worded),
    }
    return sum(sign for sign, holds in shown.items() if holds) | (known or 0)
