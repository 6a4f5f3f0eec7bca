"""Lists of indicators as people keep them, and the STIX that a scan writes."""

import json
import re

import pytest

from flowguard.errors import UsageError
from flowguard.incidents.indicator_list import load_indicators
from tests.reports.scored import flows, rendered, result_of, together

JA3, JA4 = "0a" * 16, "t13d1516h2_8daaf6152771_b186095e22b6"
TRAFFIC = together(
    *(
        flows(1, "benign", "10.0.0.5", server, 443, at=at, **columns)
        for at, (server, columns) in enumerate(
            [
                ("203.0.113.9", {}),
                ("198.51.100.77", {}),
                ("192.0.2.1", {"hostname": "WWW.Bad-4711.com."}),
                ("192.0.2.2", {"hostname": "notbad-4711.com"}),
                ("2001:db8::5", {}),
                ("192.0.2.3", {"tls_ja3": JA3}),
                ("192.0.2.4", {"tls_ja4": JA4}),
                ("192.0.2.5", {"hostname": "github.com", "http_path": "/a/b.exe"}),
                ("192.0.2.6", {"hostname": "github.com", "http_path": "/other"}),
                ("192.0.2.7", {"hostname": "xn--bcher-kva.test"}),
            ]
        )
    )
)
USUAL = {0: "203.0.113.9", 1: "198.51.100.0/24", 2: "bad-4711.com"}


def matches(tmp_path, content):
    path = tmp_path / "list"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return {at: entry for at, entry in enumerate(load_indicators([path]).match(TRAFFIC).to_pylist()) if entry}


def bundle(*patterns, **members):
    objects = [{"type": "indicator", "id": "indicator--1", "pattern": one, **members} for one in patterns]
    return json.dumps({"type": "bundle", "objects": objects})


@pytest.mark.parametrize(
    "content",
    [
        "203.0.113.9\n198.51.100.0/24\nbad-4711.com",
        "# ours, all of them\r\n\r\n 203.0.113.9  # a, b\r\n198.51.100.0/24 ; SBL1\r\nBAD-4711.COM.\r\n",
        "Indicator\n203.0.113.9\n198.51.100.1/24\n*.bad-4711.com\n".encode("utf-16"),
        "203.0.113[.]9\n198[.]51(.)100{.}0/24\nhxxps[://]bad-4711[dot]com/a?b=c,d\n",
        "203.0.113.9:8080\n198.51.100.0 - 198.51.100.255\n0.0.0.0 bad-4711.com\n",
        "203.0.113.9, 198.51.100.0/24, bad-4711.com\n",
        "203.0.113.9, 198.51.100.0/24,\nbad-4711.com\n192.0.2.200, 192.0.2.201\n",
        "feed.test,203.0.113.9,bad-4711.com,https://notbad-4711.com/1\nfeed.test,198.51.100.0/24,,https://a.test/\n",
        "127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n255.255.255.255 broadcasthost\n"
        "0.0.0.0 bad-4711.com\n203.0.113.9\n198.51.100.0/24\n",
        "ioc,type\n203.0.113.9,c2\n198.51.100.0/24,scanner\nbad-4711.com,phishing domain\n",
        "type,value\nfilename|md5,a.exe|0a\ndomain|ip,bad-4711.com|203.0.113.9\nuri,/gate\nmutex,a b\n"
        "BitcoinAddress,1abc\nip-dst,198.51.100.0/24\n",
        "203.0.113.9,a note\n198.51.100.0/24\nbad-4711.com,another,\n",
        "\ufeffReport of May;;\n\nseen;IOC;reference\n"
        '1;203.0.113.9;https://github.com/other\n;;\n2;"198.51.100.0/24";\n'
        '3;bad-4711.com;"two\nlines"\n',
        "IP Address\tDomain\tComment\n203.0.113.9\t\tx\n198.51.100.0/24\tbad-4711.com\tnotbad-4711.com\n",
        "type,value\nip-dst,203.0.113.9\nfilename,notbad-4711.com\ncidr,198.51.100.0/24\ndomain,bad-4711.com\n",
        '# "first_seen","ioc"\n"2024-01-01 10:00:00", "203.0.113.9:443"\n'
        '"2024", "198.51.100.0/24"\n"", "bad-4711.com"\n',
        bundle(
            "[ipv4-addr:value = '203.0.113.9' OR ipv4-addr:value ISSUBSET '198.51.100.0/24']",
            "[domain-name:value='bad-4711.com' AND domain-name:value != 'notbad-4711.com']",
            "[file:name = 'notbad-4711.com']",
        ),
    ],
)
def test_every_spelling_of_a_list_matches_the_same_flows(tmp_path, content):
    assert matches(tmp_path, content) == USUAL


def test_a_feeds_links_to_its_own_reports_are_no_entries(tmp_path):
    rows = [
        f'"{url}","https://notbad-4711.com/{at}"'
        for at, url in enumerate(["a@b.test", "http://bad-4711.com/"])
    ]
    assert matches(tmp_path, "\n".join(rows)) == {2: "bad-4711.com"}


@pytest.mark.parametrize(
    ("url", "name", "is_whole"),
    [
        ("https://drive.google.com/?id=1", "drive.google.com", False),
        ("https://www.duckdns.org/a", "www.duckdns.org", False),
        ("https://kq-4711.duckdns.org/a", "kq-4711.duckdns.org", True),
    ],
)
def test_a_url_does_not_stand_for_a_site_that_is_open_to_all(tmp_path, url, name, is_whole):
    (tmp_path / "list").write_text(url)
    visit = flows(1, "benign", "10.0.0.5", "192.0.2.1", 443, hostname=name)
    assert load_indicators([tmp_path / "list"]).match(visit).to_pylist() == [name if is_whole else None]


def test_the_other_kinds(tmp_path):
    content = f"2001:DB8::/32\n{JA3.upper()}\n{JA4}\nhttps://github.com/a/b.exe?x\nbücher.test\n"
    found = {4: "2001:db8::/32", 5: JA3, 6: JA4, 7: "github.com/a/b.exe", 9: "xn--bcher-kva.test"}
    assert matches(tmp_path, content) == found
    assert matches(tmp_path, "[2001:db8::5]:443") == {4: "2001:db8::5"}


@pytest.mark.parametrize(
    "bad", ["203.0.113.999", "10.0.0.0/33", "10.0.0.0/255.0.0.0", "two words", "word", "1.2.3"]
)
@pytest.mark.parametrize("layout", ["# a\n203.0.113.9\n\n{}\n", 'ip,note\n203.0.113.9,"a\nb"\n{},c\n'])
def test_a_bad_line_is_named(tmp_path, bad, layout):
    with pytest.raises(UsageError, match=re.escape(f"list line 4: '{bad}' is no address")):
        matches(tmp_path, layout.format(bad))


@pytest.mark.parametrize(
    "content",
    [
        "",
        "# none\n",
        "ip,note\n",
        ",,\n",
        "{",
        '{"a": 1}',
        "a" * 64,
        bundle("[url:value = 'a.com']", revoked=True),
    ],
)
def test_a_list_that_could_match_nothing_is_refused(tmp_path, content):
    with pytest.raises(UsageError, match="list"):
        matches(tmp_path, content)


def test_a_match_is_not_outvoted_and_a_model_s_verdict_stays(tmp_path):
    (tmp_path / "list").write_text("203.0.113.9\n")
    table = together(
        flows(1, "benign", "10.0.0.5", "203.0.113.9", 443),
        flows(30, "web", "10.0.0.5", "192.0.2.1", 443),
        flows(1, "botnet", "10.0.0.6", "203.0.113.9", 443),
    )
    incidents = result_of(table, indicators=load_indicators([tmp_path / "list"])).incidents
    listed = {one.verdict: one.reasons[0] == "on the indicator list: 203.0.113.9" for one in incidents}
    assert listed == {"indicator": True, "botnet": True, "web": False}


def test_a_bundle_is_well_formed_and_reads_back(tmp_path):
    shown = {"hostname": "bad-4711.com", "app_protocol": "http", "http_path": "/it's", "tls_ja3": JA3}
    result = result_of(flows(3, "botnet", "10.0.0.5", "203.0.113.9", 80, **shown))
    text = rendered(result, "stix")
    author, *indicators, report = json.loads(text)["objects"]
    assert [one["pattern"] for one in indicators] == [
        "[ipv4-addr:value = '203.0.113.9']",
        "[domain-name:value = 'bad-4711.com']",
        r"[url:value = 'http://bad-4711.com/it\'s']",
        f"[network-traffic:x_ja3 = '{JA3}']",
    ]
    assert (report["name"], report["object_refs"]) == (result.cases[0].id, [one["id"] for one in indicators])
    assert report["created_by_ref"] == author["id"] and "10.0.0.5" not in text
    assert matches(tmp_path, text) == {0: "203.0.113.9", 2: "bad-4711.com", 5: JA3}


def test_the_command_flags_what_is_listed_and_keeps_the_list(cli, examples, tmp_path):
    export, listed = examples / "office-netflow.csv", tmp_path / "list.csv"
    ordinary = next(one for one in cli("scan", export, "--all").records() if one["verdict"] == "benign")
    listed.write_text(f"{ordinary['dst_ip']}\n{'f' * 64}\n")
    outcome = cli("scan", export, "--indicators", listed)
    assert {one["event_id"]: one["verdict"] for one in outcome.records()}[ordinary["event_id"]] == "indicator"
    assert "1 indicator left out" in outcome.stderr
    assert cli("scan", export, "--indicators", listed, "-o", listed).status == 2
    assert cli("scan", export, "--indicators", tmp_path / "absent").status == 2
