"""Zeek's x509.log, whose certificates other logs name by a fingerprint or, in old versions, a file's id."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowguard.protocols.announcements import FOREVER, Announced, announcement_kind
from flowguard.protocols.certificates import certificate_columns
from flowguard.protocols.logs import Arrays, FlowRecords, SideLog
from flowguard.protocols.spelling import all_printable
from flowguard.runtime.hashing import text_keys

CERTIFICATE_ID = "certificate_id"  # in a flow's records: that of the server's own certificate
_TIMES = ("valid_from", "valid_until")
_KINDS = {  # each under the certificate's id
    name: announcement_kind(f"certificate's {name}")
    for name in ("subject", "issuer", "alternative_names", *_TIMES)
}


def _announce(row: Arrays) -> Iterator[Announced]:
    """A certificate is logged once for many connections, so it holds at any time."""
    others = pc.binary_join_element_wise(row["names"].fill_null(""), row["addresses"].fill_null(""), ",")
    stated = {**row, "alternative_names": pc.utf8_trim(others, ",")}
    keys = text_keys(row["id"])
    since, until = np.zeros(len(keys), np.int64), np.full(len(keys), FOREVER)
    for name, kind in _KINDS.items():
        yield Announced(kind, keys, since, until, all_printable(stated[name].cast(pa.string())))


def merge_certificates(records: FlowRecords) -> Arrays:
    if CERTIFICATE_ID not in records or _KINDS["subject"] not in records.announcements:
        return {}
    keys = text_keys(records.first_stated(CERTIFICATE_ID))
    times = np.zeros(len(keys), np.int64)
    stated = {name: records.announcements.find(kind, keys, times) for name, kind in _KINDS.items()}
    stated |= {name: stated[name].cast(pa.float64()) for name in _TIMES}
    found = certificate_columns(stated, records.first_stated("hostname").combine_chunks())
    return {name: pc.coalesce(values, records.first_stated(name)) for name, values in found.items()}


X509_LOG = SideLog(
    "zeek",
    "x509",
    {
        "id": "fingerprint, id",
        "subject": "certificate.subject",
        "issuer": "certificate.issuer",
        "valid_from": "certificate.not_valid_before",
        "valid_until": "certificate.not_valid_after",
        "names": "san.dns",
        "addresses": "san.ip",
    },
    None,
    times=_TIMES,
    needs="id",
    addressed=False,
    announce=_announce,
    signatures=("certificate.subject",),
)
