"""Techniques that only a connection's opening shows, each beside the ordinary traffic that is like it."""

import base64

import numpy as np
import pytest

from examples.conversations import CLIENT, Connection, Network
from examples.packets import client_hello, dns, ethernet, write_pcap
from tests.protocols import samples_windows
from tests.protocols.samples_web import BROWSER, PROGRAM, request, response

DESK, RESOLVER, FILES, OUTSIDE = "10.4.0.7", ("10.4.0.1", 53), "10.4.0.20", "198.51.100.77"
AS_A_BROWSER = (f"User-Agent: {BROWSER}", "Accept: */*", "Accept-Language: en", "Accept-Encoding: gzip")
SECRET = [
    b"\x17\x03\x03" + size.to_bytes(2) + np.random.default_rng(size).bytes(size) for size in (2900, 310, 240)
]
SHELL = b"Microsoft Windows [Version 10.0.19045]\r\n(c) Microsoft Corporation.\r\n\r\nC:\\Users\\ann>"


def download(host, path, stated, *headers):
    body = PROGRAM.ljust(200_000, b"\0")
    return [request(f"GET {path}", *headers, host=host), response(200, f"Content-Type: {stated}", body=body)]


def call(network, start, server, messages, name=None, wait=0.01, client=DESK):
    start += 1_700_000_000
    if name:
        asker = network.client(client)
        network.datagram(start, asker, RESOLVER, dns(name))
        network.datagram(start + 0.02, RESOLVER, asker, dns(name, 1, 0, server[0]))
    talk = Connection(network, start + 0.03, client, server, 0.0005 if server[0] == FILES else 0.05)
    for turn, message in enumerate(messages):
        talk.send(turn % 2, message, wait=0.01 if turn % 2 else wait)
    talk.close(CLIENT, wait=1)


@pytest.fixture
def scan_of(cli, tmp_path):
    def scan(network):
        path = write_pcap(tmp_path / "a.pcap", [(one.time, ethernet(one.data)) for one in network.packets])
        return cli("scan", path, "--format", "json").json()

    return scan


@pytest.fixture
def scanned(scan_of):
    def scan(server, messages, name=None, calls=(0,), wait=0.01):
        network = Network(seed=0)
        for start in calls:
            call(network, float(start), server, messages, name, wait)
        return scan_of(network)

    return scan


@pytest.fixture
def incidents(scanned):
    return lambda *arguments, **options: scanned(*arguments, **options)["incidents"]


def test_a_program_posing_as_a_picture_is_an_infection_and_the_reason_says_so(incidents):
    (incident,) = incidents((OUTSIDE, 80), download(OUTSIDE, "/a/7.png", "image/png"))
    assert (incident["verdict"], incident["hosts"][0]["ip"]) == ("botnet", DESK)
    assert "executable" in " ".join(incident["reasons"])


def test_a_browser_may_fetch_an_installer(incidents):
    name, referer = "download.mozilla.org", "Referer: http://www.mozilla.org/"
    talk = download(name, "/pub/setup.exe", "application/octet-stream", *AS_A_BROWSER, referer)
    assert incidents((OUTSIDE, 80), talk, name) == []


def test_a_browser_may_ask_a_proxy_for_a_tunnel(incidents):
    ask = request("CONNECT shop.example:443", f"User-Agent: {BROWSER}", host="shop.example:443")
    assert incidents((FILES, 3128), [ask, response(200), client_hello("shop.example"), bytes(4000)]) == []


def test_a_shell_offered_to_an_outside_host_is_flagged(incidents):
    (incident,) = incidents((OUTSIDE, 5813), [SHELL, b"whoami\n", b"corp\\ann\r\n\r\nC:\\Users\\ann>"])
    assert incident["verdict"] in ("botnet", "exploit")
    assert "shell" in " ".join(incident["reasons"])


def timer(minutes):
    return np.cumsum(np.random.default_rng(minutes).uniform(0.85, 1.15, 24)) * minutes * 60


@pytest.mark.parametrize("minutes", [10, 30, 60])
def test_a_slow_beacon_is_found(incidents, minutes):
    name = "sync.quillmarrow.net"
    # With an empty answer, one request in a browser's name but without its headers is enough.
    script = response(200, "Content-Type: text/javascript", body=b"var news = [];\n" * 40)
    talk = [request("GET /news.js", f"User-Agent: {BROWSER}", "Accept: */*", host=name), script]
    assert incidents((OUTSIDE, 80), talk, name, timer(minutes)[:1]) == []
    (incident,) = incidents((OUTSIDE, 80), talk, name, timer(minutes))
    assert incident["verdict"] == "botnet"


@pytest.mark.parametrize("minutes", [10, 30, 60])
def test_one_inside_tls_to_an_ordinary_name_is_at_least_a_lead(scanned, minutes):
    name = "sync.quillmarrow.net"
    document = scanned((OUTSIDE, 443), [client_hello(name), *SECRET], name, timer(minutes))
    assert document["incidents"] or [lead["hostname"] for lead in document["leads"]] == [name]


@pytest.mark.parametrize("minutes", [10, 30, 60])
def test_a_few_calls_with_all_of_a_browsers_headers_pass(incidents, minutes):
    name = "sync.quillmarrow.net"
    talk = [request("GET /news.js", *AS_A_BROWSER, host=name), response(200)]
    assert incidents((OUTSIDE, 80), talk, name, timer(minutes)[:3]) == []


def test_a_day_of_them_is_at_least_a_lead(scanned):
    name = "sync.quillmarrow.net"
    talk = [request("GET /news.js", *AS_A_BROWSER, host=name), response(200)]
    brief, day = (scanned((OUTSIDE, 80), talk, name, calls) for calls in (timer(30)[:2], timer(30)))
    assert brief["incidents"] == brief["leads"] == []
    assert day["incidents"] or [lead["hostname"] for lead in day["leads"]] == [name]


def test_an_updater_may_call_a_popular_name_on_a_timer(incidents):
    name = "update.googleapis.com"
    assert incidents((OUTSIDE, 443), [client_hello(name), *SECRET[:3]], name, timer(30)) == []


def test_one_connection_held_for_hours_to_a_dynamic_name_is_found(incidents):
    murmurs = [np.random.default_rng(turn).bytes(40) for turn in range(400)]
    (incident,) = incidents((OUTSIDE, 7302), murmurs, "kestrel-home.duckdns.org", wait=60)
    assert incident["verdict"] in ("botnet", "tunnel")


def test_an_unknown_protocol_is_flagged_with_a_stranger_but_not_with_a_makers_cloud(incidents):
    murmurs = [np.random.default_rng(turn).bytes(60 + turn * 37 % 200) for turn in range(40)]
    calls = (0, 700, 1500)
    (incident,) = incidents((OUTSIDE, 7302), murmurs, None, calls, wait=20)
    assert incident["verdict"] in ("botnet", "tunnel", "suspicious")
    assert incidents(("52.95.110.1", 7302), murmurs, "relay.quillmarrow.net", calls, wait=20) == []


def test_an_injection_in_one_connection_is_found(incidents):
    ask = request(
        "GET /item.php?id=1'%20UNION%20SELECT%20name,pass%20FROM%20users--", *AS_A_BROWSER, host=FILES
    )
    (incident,) = incidents((FILES, 80), [ask, response(200, body=b"<html>" + b"row " * 300)])
    assert incident["verdict"] == "web"


def test_a_copied_program_run_as_a_service_is_lateral_movement(incidents):
    (incident,) = incidents((FILES, 445), samples_windows.TALKS["remote service"])
    assert incident["verdict"] == "lateral"


def test_reading_group_policy_is_not(incidents):
    assert incidents((FILES, 445), samples_windows.TALKS["group policy"]) == []


def test_one_request_from_thousands_of_addresses_is_a_flood(scan_of):
    network = Network(seed=0)
    talk = [request("GET /", *AS_A_BROWSER, host="www.wikipedia.org"), response(200, body=b"<html>")]
    for number in range(3000):
        stranger = f"{11 + number % 89}.{number % 251}.{number % 241}.9"
        call(network, number / 2000, (FILES, 80), talk, client=stranger)
    assert [incident["verdict"] for incident in scan_of(network)["incidents"]] == ["dos"]


def test_a_post_to_a_chat_service_is_theft_only_after_asking_for_ones_own_address(scan_of):
    network = Network(seed=0)
    upload = b"\x17\x03\x03\x3e\x80" + np.random.default_rng(0).bytes(16_000)
    talk = [client_hello("api.telegram.org"), SECRET[0], upload, SECRET[1]]
    call(network, 5, (OUTSIDE, 443), talk, "api.telegram.org")
    assert scan_of(network)["incidents"] == []
    check = [request("GET /", host="api.ipify.org"), response(200, body=b"203.0.113.5")]
    call(network, 0, ("198.51.100.9", 80), check, "api.ipify.org")
    assert {incident["verdict"] for incident in scan_of(network)["incidents"]} == {"botnet"}


def test_a_player_may_fetch_a_film_from_a_caches_bare_address(incidents):
    token = base64.urlsafe_b64encode(np.random.default_rng(0).bytes(150)).decode()
    ask = request(f"GET /range/0-199999?t={token}", "User-Agent: FilmPlayer/4.2", "Accept: */*", host=OUTSIDE)
    film = response(200, "Content-Type: video/mp4", body=b"\0\0\0\x18ftypmp42".ljust(200_000, b"\1"))
    assert incidents((OUTSIDE, 80), [ask, film], calls=range(0, 60, 4)) == []


def test_a_script_that_fetches_an_archive_from_a_bare_address_is_an_infection(incidents):
    ask = request("GET /kit.zip", "User-Agent: Mozilla/5.0 (Windows NT) WindowsPowerShell/5.1", host=OUTSIDE)
    archive = response(200, "Content-Type: application/zip", body=b"PK\3\4".ljust(200_000, b"\1"))
    assert [incident["verdict"] for incident in incidents((OUTSIDE, 80), [ask, archive])] == ["botnet"]
