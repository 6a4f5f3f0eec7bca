"""`train --dataset unsw` with no data, against a server on loopback that holds two small partitions."""

import hashlib
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from flowguard.errors import InputError
from flowguard.pipeline.watcher import Watcher
from flowguard.training import download
from flowguard.training.download import MIRROR_VARIABLE, Partition, fetch_unsw
from tests.training import tables

TRAINING, TESTING = (partition.name for partition in download.PARTITIONS)
FILES = {
    TRAINING: tables.unsw(["Normal", "DoS"] * 160).to_csv(index=False).encode(),
    TESTING: tables.unsw(["Normal", "DoS"] * 50, seed=1).to_csv(index=False).encode(),
}


class Copies(BaseHTTPRequestHandler):
    """Each folder is a mirror, with the fault that it is named for."""

    def do_GET(self):
        self.server.asked.append(self.path)
        _, fault, name = self.path.split("/")
        if fault == "gone":
            return self.send_error(404)
        content = FILES[{TRAINING: TESTING, TESTING: TRAINING}[name] if fault == "swapped" else name]
        content = {"altered": content.replace(b"DoS", b"Dos"), "huge": content * 9}.get(fault, content)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:1000] if fault == "cut" else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    partitions = [
        Partition(name, len(data), hashlib.sha256(data).hexdigest()) for name, data in FILES.items()
    ]
    monkeypatch.setattr(download, "PARTITIONS", partitions)
    monkeypatch.setattr(download, "user_cache", lambda: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("FLOWGUARD_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache" / "unsw-nb15"


@pytest.fixture
def mirrors(cache, monkeypatch):
    """Sets the mirrors, and gives the list of the paths that are then asked for."""
    with HTTPServer(("127.0.0.1", 0), Copies) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def use(*faults):
            urls = [f"http://127.0.0.1:{server.server_port}/{fault}" for fault in faults]
            monkeypatch.setenv(MIRROR_VARIABLE, " ".join(urls))
            return server.asked

        yield use
        server.shutdown()


def held(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def test_with_no_data_it_downloads_once_and_trains(cli, quick, cache, mirrors):
    asked = mirrors("sound")
    first, again = (cli("train", "--dataset", "unsw", "--config", quick) for _ in range(2))
    assert (first.status, again.status) == (0, 0), first.stderr
    assert "academic research" in first.stderr and "downloading" not in again.stderr
    assert held(cache) == FILES and len(asked) == 2
    assert first.json()["data"]["training_files"] == [TRAINING]
    assert cli("scan", cache / TESTING, "--model", "runs/unsw").status == 0


@pytest.mark.parametrize("faults", [["swapped"], ["gone", "cut", "altered", "huge", "sound"]])
def test_files_are_known_by_their_digests(cache, mirrors, faults):
    mirrors(*faults)
    assert held(fetch_unsw(Watcher())) == FILES


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("altered", "wrong SHA-256"), ("cut", "cut short"), ("gone", "status 404"), ("huge", "larger than")],
)
def test_a_bad_copy_leaves_nothing_and_gives_one_error(cli, cache, mirrors, fault, reason):
    mirrors(fault)
    outcome = cli("train", "--dataset", "unsw")
    assert outcome.status == 3 and reason in outcome.stderr.splitlines()[-1]
    assert held(cache) == {}


def test_a_damaged_file_in_the_cache_is_fetched_again_with_progress(cache, mirrors):
    asked = mirrors("sound")
    (fetch_unsw(Watcher()) / TESTING).write_bytes(FILES[TESTING][:500])
    watcher, amounts = Watcher(), []
    watcher.advance = amounts.append
    assert held(fetch_unsw(watcher)) == FILES
    assert asked[2:] == [f"/sound/{TESTING}"] and sum(amounts) == len(FILES[TESTING])


@pytest.mark.parametrize("silent", [False, True])
def test_with_no_network_it_says_where_the_data_is_to_be_had(cli, cache, monkeypatch, silent):
    monkeypatch.setattr(download, "ANSWER_SECONDS", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if silent:
            port.listen()
        monkeypatch.setenv(MIRROR_VARIABLE, f"http://me:secret@127.0.0.1:{port.getsockname()[1]}/")
        started = time.monotonic()
        outcome = cli("train", "--dataset", "unsw")
    assert outcome.status == 3 and time.monotonic() - started < download.STALL_SECONDS
    error = outcome.stderr.splitlines()[-1]
    assert all(text in error for text in ("no unsw data in data:", "unsw.edu.au", "--data", "no connection"))
    assert "secret" not in outcome.stderr


def test_local_data_and_a_named_folder_are_never_replaced_by_a_download(cli, quick, mirrors, tmp_path):
    asked = mirrors("sound")
    assert cli("train", "--dataset", "unsw", "--data", "misspelt").status == 3
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / TRAINING).write_bytes(FILES[TRAINING])
    assert cli("train", "--dataset", "unsw", "--config", quick).status == 0
    assert cli("scan", tmp_path / "data" / TRAINING).status == 0
    assert asked == []


@pytest.mark.parametrize(("setting", "reason"), [("", "is empty"), ("folder/copy", "not an http")])
def test_a_setting_that_names_no_server(cache, monkeypatch, setting, reason):
    monkeypatch.setenv(MIRROR_VARIABLE, setting)
    with pytest.raises(InputError, match=reason):
        fetch_unsw(Watcher())
