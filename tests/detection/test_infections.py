"""Techniques that only a connection's opening shows, each beside the ordinary traffic that is like it."""

import pytest

from examples.conversations import CLIENT, Connection, Network
from examples.packets import client_hello, dns, ethernet, write_pcap
from tests.protocols import samples_windows
from tests.protocols.samples_web import BROWSER, PROGRAM, request, response

DESK, RESOLVER, FILES, OUTSIDE = "10.4.0.7", ("10.4.0.1", 53), "10.4.0.20", "198.51.100.77"
AS_A_BROWSER = (f"User-Agent: {BROWSER}", "Accept: */*", "Accept-Language: en", "Accept-Encoding: gzip")
SHELL = b"Microsoft Windows [Version 10.0.19045]\r\n(c) Microsoft Corporation.\r\n\r\nC:\\Users\\ann>"


def download(host, path, stated, *headers):
    body = PROGRAM.ljust(200_000, b"\0")
    return [request(f"GET {path}", *headers, host=host), response(200, f"Content-Type: {stated}", body=body)]


@pytest.fixture
def incidents(cli, tmp_path):
    def scan(server, messages, name=None):
        network, start = Network(seed=0), 1_700_000_000
        if name:
            asker = network.client(DESK)
            network.datagram(start, asker, RESOLVER, dns(name))
            network.datagram(start + 0.02, RESOLVER, asker, dns(name, 1, 0, server[0]))
        talk = Connection(network, start + 0.03, DESK, server, 0.0005 if server[0] == FILES else 0.05)
        for turn, message in enumerate(messages):
            talk.send(turn % 2, message, wait=0.01)
        talk.close(CLIENT, wait=1)
        path = write_pcap(tmp_path / "a.pcap", [(one.time, ethernet(one.data)) for one in network.packets])
        return cli("scan", path, "--format", "json").json()["incidents"]

    return scan


def test_a_program_posing_as_a_picture_is_an_infection_and_the_reason_says_so(incidents):
    (incident,) = incidents((OUTSIDE, 80), download(OUTSIDE, "/a/7.png", "image/png"))
    assert (incident["verdict"], incident["hosts"][0]["ip"]) == ("botnet", DESK)
    assert "program" in " ".join(incident["reasons"])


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


def test_a_copied_program_run_as_a_service_is_lateral_movement(incidents):
    (incident,) = incidents((FILES, 445), samples_windows.TALKS["remote service"])
    assert incident["verdict"] == "lateral"


def test_reading_group_policy_is_not(incidents):
    assert incidents((FILES, 445), samples_windows.TALKS["group policy"]) == []
