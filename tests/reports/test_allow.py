import ipaddress
import json

import numpy as np
import pytest

from flowguard.errors import UsageError
from flowguard.incidents.allow import load_allow_list
from tests.reports import scored
from tests.reports.scored import flows, hosts, together

CLASSES = ("benign", "scan", "dos", "botnet", "tunnel", "DoS attacks-Hulk")
TRAFFIC = together(
    flows(1, "scan", "10.0.0.5", "10.0.0.9", 22, at=0, hostname=""),
    flows(1, "botnet", "10.0.0.9", "198.51.100.1", 443, at=1, hostname="Update.Example.com:443"),
    flows(1, "tunnel", "2001:db8::5", "2001:db8:1::53", 53, at=2, protocol=17, hostname="notexample.com"),
    flows(1, "DoS attacks-Hulk", "10.1.0.1", "10.0.0.9", 0, at=3, protocol=1, hostname=""),
)


def load(tmp_path, text):
    path = tmp_path / "allow.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_allow_list(path, CLASSES)


@pytest.mark.parametrize(
    "rule, allowed",
    [
        ("10.0.0.9", [0, 1, 3]),
        ("from 10.0.0.9", [1]),
        ("to 10.0.0.0/24", [0, 3]),
        ("10.0.0.5 10.0.0.9", [0]),
        ("10.0.0.0/24 10.0.0.0/24", [0]),
        ("0.0.0.0/0", [0, 1, 3]),
        ("2001:DB8::/48", [2]),
        ("22", [0]),
        ("port 53/tcp", []),
        ("PORT 53/UDP", [2]),
        ("port 0-100", [0, 2]),
        ("update.example.com.", [1]),
        ("host *.example.com", [1]),
        ("example.com", []),
        ("scan", [0]),
        ('class "dos attacks-hulk"', [3]),
        ("from 10.0.0.5 class dos", []),
        ("\ufeff  from 10.0.0.5\tport 22 scan  # Bob's scanner\r\n\r\n", [0]),
    ],
)
def test_a_rule_allows_what_it_names_and_nothing_else(tmp_path, rule, allowed):
    assert [row for row, found in enumerate(load(tmp_path, rule).match(TRAFFIC)) if found == 0] == allowed


@pytest.mark.parametrize(
    "line",
    [
        *(
            "10.0.0.300",
            "10.0.0",
            "10.0.0.0/33",
            "10.0.0.*",
            "10.0.0.1-10.0.0.9",
            "10.0.0.1:80",
            "10.0.0.1,10.0.0.2",
        ),
        *(
            "port 70000",
            "port 9-1",
            "port",
            "port ssh",
            "80 443",
            "scna",
            "class scna",
            "host a*.com",
            "'open",
        ),
    ],
)
def test_a_wrong_line_is_an_error_with_its_number(tmp_path, line):
    with pytest.raises(UsageError, match=r"allow\.txt line 3: "):
        load(tmp_path, f"# ours\n10.0.0.5\n{line}\n")


def test_a_list_saved_as_utf_16_is_read(tmp_path):
    assert len(load(tmp_path, "scan\r\n22\r\n".encode("utf-16")).rules) == 2


def test_a_missing_or_huge_list_is_refused(tmp_path):
    with pytest.raises(UsageError, match="cannot read"):
        load_allow_list(tmp_path / "absent", CLASSES)
    with pytest.raises(UsageError, match="larger than"):
        load(tmp_path, "#" * 2**21)


def test_the_report_counts_each_rules_hits(tmp_path):
    allow = load(tmp_path, "# ours\nfrom 10.0.0.9  # updates\n10.0.0.9\nport 9\n")
    result = scored.result_of(TRAFFIC, allow=allow, keep_all=True)
    document = json.loads(scored.rendered(result, "json"))
    assert [(rule["line"], rule["hits"]) for rule in document["allowed"]] == [(2, 1), (3, 2), (4, 0)]
    assert [flow["allowed_by"] for flow in document["flows"]] == [3, 2, None, 3]
    assert [flow["verdict"] for flow in document["flows"]] == ["benign", "benign", "tunnel", "benign"]
    assert (document["inputs"][0]["alerts"], len(document["incidents"])) == (1, 1)
    assert "2 flows by line 3: 10.0.0.9" in scored.rendered(result, "table")


@pytest.mark.parametrize("seed", range(3))
def test_each_flow_gets_the_first_of_many_rules_that_it_fits(tmp_path, seed):
    random = np.random.default_rng(seed)
    ports, domains = random.integers(1000, size=256), random.integers(9, size=256)
    names = [f"a.b.d{domain}.example" for domain in domains]
    traffic = flows(256, "scan", hosts("10.0.0.0", 256), "192.0.2.1", ports, hostname=names)
    lines, expected = [], np.full(256, -1)
    for rule in range(200):
        network = ipaddress.ip_network(f"10.0.0.{random.integers(256)}/{random.integers(25, 33)}", False)
        (low, high), domain = sorted(random.integers(1000, size=2)), random.integers(9)
        lines.append(f"{network} port {low}-{high} *.{'b.' * (rule % 2)}d{domain}.example")
        inside = np.isin(np.arange(256), [address.packed[3] for address in network])
        expected[(expected < 0) & inside & (low <= ports) & (ports <= high) & (domains == domain)] = rule
    assert (expected >= 0).sum() > 20
    assert load(tmp_path, "\n".join(lines)).match(traffic).tolist() == expected.tolist()
