"""--cluster, on a real scheduler and two workers, all on loopback."""

import json
import subprocess
import sys
import time

import pytest

from flowguard.pipeline import cluster

distributed = pytest.importorskip("distributed")
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def scheduler(tmp_path):
    """The scheduler's address, and a function that starts a worker."""
    processes = []

    def start(*arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes.append(subprocess.Popen([*DASK, *map(str, arguments), *LOOPBACK], cwd=tmp_path, **quiet))
        return processes[-1]

    def start_worker(name):
        return start(
            "worker", address, "--name", name, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path
        )

    try:
        announcement = tmp_path / "scheduler.json"
        start("scheduler", "--port", 0, "--scheduler-file", announcement)
        deadline = time.monotonic() + 120
        while not (announcement.exists() and announcement.read_text().endswith("}")):
            assert time.monotonic() < deadline and processes[0].poll() is None
            time.sleep(0.05)
        address = json.loads(announcement.read_text())["address"]
        yield address, start_worker, processes[0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_the_cluster_agrees_with_one_machine_though_a_worker_is_killed(
    cli, traffic, jumpy, little_memory, scheduler, monkeypatch
):
    address, start_worker, _ = scheduler
    workers = {name: start_worker(name) for name in ("first", "second")}
    arguments = ("scan", traffic(), "--model", jumpy, "--all", "--format", "json", "--device", "cpu")
    alone = cli(*arguments).json()
    little_memory(1)
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        names = {at: worker["name"] for at, worker in client.scheduler_info()["workers"].items()}
    assert cli(*arguments, "--cluster", address).json() == alone

    wait, waits = cluster._result, []

    def kill_a_holder_of_the_third_slice(client, future):
        waits.append(future)
        if len(waits) == 3:
            wait(client, future)
            workers[names[client.who_has([future])[future.key][0]]].kill()
        return wait(client, future)

    monkeypatch.setattr(cluster, "_result", kill_a_holder_of_the_third_slice)
    assert cli(*arguments, "--cluster", address).json() == alone
    assert len(waits) > 3
    assert sum(worker.poll() is not None for worker in workers.values()) == 1


def test_a_cluster_that_cannot_work_is_one_clear_line(cli, traffic, jumpy, scheduler, monkeypatch):
    address, _, process = scheduler
    monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 0)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 1)
    arguments = ("scan", traffic(), "--model", jumpy, "--cluster", address)
    idle = cli(*arguments)
    assert (idle.status, idle.stdout) == (3, "") and "no workers" in idle.stderr
    process.kill()
    process.wait()
    gone = cli(*arguments)
    assert (gone.status, gone.stderr) == (3, f"error: no Dask scheduler answers at {address}\n")
