"""Ids depend on the traffic alone."""

import random

import pytest

HEADER = "start,src_ip,src_port,dst_ip,dst_port,protocol,src_packets,src_bytes,dst_packets,dst_bytes\n"


def ids(cli, path, text):
    path.write_text(text)
    document = cli("scan", path, "--all", "--format", "json").json()
    flows = {
        flow["event_id"]: (flow["start"], flow["src_port"], flow["dst_port"]) for flow in document["flows"]
    }
    assert len(flows) == len(document["flows"])
    return flows, {(incident["id"], incident["event_id"]) for incident in document["incidents"]}


def scan_rows(packets=1):
    """A port scan, by a clock that counts whole seconds."""
    return [
        f"2025-03-04T09:00:0{port // 100}Z,10.0.0.66,{40000 + port},10.0.0.9,{port},tcp,"
        f"{packets},{44 * packets},1,40\n"
        for port in range(1, 400)
    ]


@pytest.mark.parametrize("seed", range(2))
def test_neither_rows_nor_later_bytes_nor_the_file_change_an_id(cli, tmp_path, seed):
    flows, incidents = ids(cli, tmp_path / "first.csv", HEADER + "".join(scan_rows()))
    rows = [*scan_rows(packets=2), "2025-03-04T08:00:00Z,10.0.0.5,50000,10.0.0.9,443,tcp,12,2100,11,9300\n"]
    random.Random(seed).shuffle(rows)
    later_flows, later_incidents = ids(cli, tmp_path / "later.csv", HEADER + "".join(rows))
    assert flows.items() < later_flows.items()
    assert len(incidents) == 1 and incidents == later_incidents


def test_flows_that_begin_alike_keep_their_own_ids(cli, tmp_path):
    """Without source ports, a coarse clock leaves only the counts to tell them apart."""
    rows = [f"2025-03-04T09:00:00Z,10.0.0.5,10.0.0.9,443,tcp,9,{size},9,5000\n" for size in (900, 800, 700)]
    seen = []
    for order in (rows, rows[::-1]):
        (tmp_path / "flows.csv").write_text(HEADER.replace("src_port,", "") + "".join(order))
        records = cli("scan", tmp_path / "flows.csv", "--all").records()
        seen.append({flow["event_id"]: flow["src_bytes"] for flow in records})
    assert len(seen[0]) == 3 and seen[0] == seen[1]
