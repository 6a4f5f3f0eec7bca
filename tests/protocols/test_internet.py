import pyarrow as pa

from flowguard.addresses import from_text
from flowguard.protocols.internet import TABLE, NameKind, in_cloud, look_up_names

NAMES = {
    "Never-Seen.Google.com.": (NameKind.POPULAR, True, "google.com"),
    "www.bbc.co.uk": (NameKind.POPULAR, True, "bbc.co.uk"),
    "google.com.made-up-q7.co.uk": (NameKind.UNLISTED, False, "made-up-q7.co.uk"),
    "a." * 60 + "made-up-q7.com": (NameKind.UNLISTED, False, "made-up-q7.com"),
    "www.made-up-q7.github.io": (NameKind.HOSTING, False, "made-up-q7.github.io"),
    "made-up-q7.s3.amazonaws.com": (NameKind.HOSTING, False, "made-up-q7.s3.amazonaws.com"),
    "fonts.googleapis.com": (NameKind.POPULAR, True, "fonts.googleapis.com"),
    "made-up-q7.duckdns.org": (NameKind.DYNAMIC_DNS, False, "made-up-q7.duckdns.org"),
    "made-up-q7.eu.ngrok.io": (NameKind.TUNNEL, False, "made-up-q7.eu.ngrok.io"),
    "api.ipify.org": (NameKind.ADDRESS_ECHO, True, "ipify.org"),
    "bit.ly": (NameKind.SHORTENER, True, "bit.ly"),
    "www.dropbox.com": (NameKind.SHARING, True, "dropbox.com"),
    "tray.printer.lan": (NameKind.NOT_PUBLIC, False, "printer.lan"),
    "wpad": (NameKind.NOT_PUBLIC, False, "wpad"),
    "192.0.2.7": (NameKind.ADDRESS, False, "192.0.2.7"),
    "2001:db8::1": (NameKind.ADDRESS, False, "2001:db8::1"),
    ".": (NameKind.NO_NAME, False, None),
    None: (NameKind.NO_NAME, False, None),
}


def test_kinds_ranks_and_domains():
    kind, rank, domain = look_up_names(pa.chunked_array([list(NAMES), list(NAMES)]).slice(len(NAMES)))
    assert dict(zip(NAMES, zip(kind, rank > 0, domain.to_pylist(), strict=True), strict=True)) == NAMES
    assert rank[0] == 1000


def test_cloud_ranges_to_their_edges():
    inside = ["104.16.0.0", "151.101.255.255", "2606:4700::1111"]
    outside = ["151.102.0.0", "10.0.0.1", "255.255.255.255", "2001:db8::6810:1", None]
    assert in_cloud(from_text(pa.array(inside + outside))).tolist() == [True] * 3 + [False] * 5


def test_empty_columns():
    assert [len(part) for part in look_up_names(pa.array([], pa.string()))] == [0, 0, 0]
    assert len(in_cloud(pa.array([], pa.binary(16)))) == 0


def test_the_table_stays_small():
    assert TABLE.stat().st_size < 2**20


def test_an_unlisted_address_service_is_told_by_its_domain():
    names = ["api.tellmemyip.org", "geoipcheck.net", "ip-10-0-0-1.example-isp.org", "ship.org", "myiptv.net"]
    is_echo = look_up_names(pa.array(names)).kind == NameKind.ADDRESS_ECHO
    assert is_echo.tolist() == [True, True, False, False, False]
