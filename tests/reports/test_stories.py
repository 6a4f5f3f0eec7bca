"""Four public intrusions whose course is known, as the shipped model and the real command tell them."""

import pytest

TRICKBOT = "traffic/mta/2018-11-09-one-week-of-a-Trickbot-infection"


@pytest.fixture
def scan(cli, shared_data):
    return lambda path, *options: cli(
        "scan", shared_data / path, "--format", "json", "--incidents", *options
    ).json()


def assert_in_order(case, *expected):
    """Each is a step's time of day, its client, and some of its words."""
    steps = iter(case["steps"])
    for time, client, words in expected:
        found = (
            step["start"][11:19] == time and step["src_ip"] == client and words in step["text"]
            for step in steps
        )
        assert any(found), (time, words)


def test_tomcat(scan):
    (case,) = scan("stories/tomcat.pcap.gz")["cases"]
    attacker, server = "14.0.0.120", "10.0.0.112"
    assert_in_order(
        case,
        ("18:18:52", attacker, "finding 22/tcp, 8009/tcp and 8080/tcp open"),
        ("18:19:33", attacker, "tried paths"),
        ("18:19:41", attacker, "one was accepted after refusals (5 in all)"),
        ("18:22:14", attacker, "uploaded a program"),
        ("18:22:23", server, f"connected back to {attacker} on 80/tcp"),
        ("18:25:00", server, f"connected back to {attacker} on 443/tcp"),
    )
    assert case["severity"] in ("high", "critical")
    assert (case["hosts"], case["indicators"]) == ([attacker, server], [attacker])


def test_the_false_update(scan):
    (case,) = scan("stories/xmas2011.pcap.gz")["cases"]
    attacker, desk = "192.168.1.10", "172.19.79.6"
    assert_in_order(
        case,
        ("12:52:21", attacker, "172.19.79.2 web requests with SQL"),
        ("12:57:44", desk, f"downloaded a program from {attacker}"),
        ("12:58:02", desk, f"connected back to {attacker} on 1225/tcp"),
        ("12:58:46", attacker, f"{desk} received a program from {attacker} by FTP"),
    )
    assert [host["ip"] for host in case["infected"]] == [desk]


def test_gh0st(scan):
    desk, server = "172.16.150.20", "58.64.132.141"
    (case,) = scan("stories/jack.pcap.gz")["cases"]
    assert_in_order(case, ("23:01:58", desk, server))
    assert any("held for 2.5 h" in step["text"] for step in case["steps"])
    assert (case["hosts"], case["indicators"]) == ([desk, server], [server])


def test_trickbot(scan):
    (case,) = scan(TRICKBOT)["cases"]
    desk, controller = "172.16.9.233", "172.16.9.5"
    assert_in_order(
        case,
        ("00:09:44", desk, "downloaded a program"),
        ("00:16:29", desk, f"copied a program to a share on {controller}"),
    )
    first, second = case["infected"]
    assert (first["name"], first["mac"], first["users"]) == (
        "Banshee157-PC",
        "00:08:02:1c:47:ae",
        ["horace.singleton"],
    )
    assert (second["ip"], second["since"][:16]) == (controller, "2018-11-02T00:17")
    assert not any(
        word in one.lower() for one in case["indicators"] for word in ("banshee", "ipify", "google")
    )
