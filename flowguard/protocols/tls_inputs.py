"""The model's inputs from TLS."""

import numpy as np
import pyarrow as pa

from flowguard.protocols.certificates import CertificateSign
from flowguard.protocols.inputs import Input, Inputs, Shown, amount, finding, sign
from flowguard.protocols.tls_handshake import HandshakeSign
from flowguard.scales import COUNT, WHOLE, Feature

_DAY = 86_400


def _no_alpn(shown: Shown) -> np.ndarray:
    is_whole = shown.has("tls_signs", HandshakeSign.WHOLE_HELLO) == 1
    return np.where(is_whole, 1 - shown.has("tls_signs", HandshakeSign.ALPN), np.nan)


def _certificate_age(shown: Shown) -> np.ndarray:
    start, issued = (
        shown[name].cast(pa.int64()).to_numpy(zero_copy_only=False) for name in ("start", "tls_valid_from")
    )
    return (start / 1e6 - issued) / _DAY


def _certificate(name: str, bits: CertificateSign, phrase: str) -> Input:
    return sign(name, "tls_certificate_signs", bits, phrase)


TLS_INPUTS = Inputs(
    ("tls_signs", "tls_certificate_signs"),
    (
        sign("tls_no_name", "tls_signs", HandshakeSign.NO_NAME, "a TLS client that names no server"),
        finding("tls_no_alpn", _no_alpn, "a TLS client that offers no web protocol, unlike a browser"),
        sign("tls_grease", "tls_signs", HandshakeSign.GREASE, "a TLS hello like a browser's"),
        sign(
            "tls_mutual", "tls_signs", HandshakeSign.ASKS_CERTIFICATE, "a server that asks for a certificate"
        ),
        amount("tls_chain", WHOLE, "a chain of {:.0f} certificates"),
        amount("tls_valid_days", COUNT, "a certificate valid for {:,.0f} days"),
        Input(Feature("tls_age", COUNT, "a certificate {:,.0f} days old"), _certificate_age),
        _certificate("tls_self_signed", CertificateSign.SELF_SIGNED, "a self-signed certificate"),
        _certificate("tls_wrong_name", CertificateSign.NAME_DIFFERS, "a certificate for another name"),
        _certificate("tls_no_domain", CertificateSign.NAMES_NO_DOMAIN, "a certificate that names no domain"),
        _certificate("tls_default", CertificateSign.DEFAULT_SUBJECT, "a certificate with placeholder names"),
        _certificate("tls_random", CertificateSign.RANDOM_SUBJECT, "a certificate with random names"),
    ),
)
