"""A slice that stays on disk gives the result of one in memory."""

from flowguard.pipeline import store


def test_a_slice_on_disk_gives_the_same_document(cli, examples, little_memory, monkeypatch):
    arguments = ("scan", examples / "office.pcap", "--all", "--format", "json")
    whole, chunks, real = cli(*arguments).json(), [], store.mapped_table

    def recording(parts, schema):
        table = real(parts, schema)
        chunks.append(table["start"].num_chunks)
        return table

    little_memory()
    monkeypatch.setattr(store, "LARGEST_BLOCK", 0)
    monkeypatch.setattr(store, "mapped_table", recording)
    assert cli(*arguments).json() == whole
    assert max(chunks) > 1


def test_conversations_merged_in_shares_tell_the_same_cases(cli, examples, monkeypatch):
    arguments = ("scan", examples / "office.pcap", "--format", "json")
    whole = cli(*arguments).json()
    monkeypatch.setattr("flowguard.incidents.conversations.MERGED_AT_ONCE", 200)
    shared = cli(*arguments).json()
    assert whole["cases"] and (shared["cases"], shared["leads"]) == (whole["cases"], whole["leads"])
