"""Flows with equal start times are judged in an order that does not depend on how they arrived."""

import random
import re

from flowguard.pipeline import store
from flowguard.readers.exports import conversations


def test_a_shuffled_and_spilled_export_gets_the_same_scores(cli, examples, tmp_path, monkeypatch):
    text = (examples / "office-netflow.csv").read_text()
    header, *rows = re.sub(r"(:\d\d)\.\d+", r"\1", text).splitlines(keepends=True)

    def scores(*files):
        paths = [tmp_path / f"{number}.csv" for number in range(len(files))]
        for path, own in zip(paths, files, strict=True):
            path.write_text("".join([header, *own]))
        flows = cli("scan", *paths, "--all", "--format", "jsonl").records()
        return [
            (flow["start"], flow["src_ip"], flow["src_port"], flow["dst_port"], flow["score"])
            for flow in flows
        ]

    expected = scores(rows)
    random.Random(0).shuffle(rows)
    monkeypatch.setattr(conversations, "IN_MEMORY", 500)
    monkeypatch.setattr(conversations, "RUN", 200)
    monkeypatch.setattr(store, "MEMORY_LIMIT", 20_000)
    monkeypatch.setattr(store, "is_memory_short", lambda: True)
    assert scores(rows[:1000], rows[1000:]) == expected
    assert len(expected) == 1232
