"""A cluster on loopback, of which one worker is killed: python -m benchmarks.speed.cluster CAPTURE"""

import filecmp
import sys
import tempfile
from concurrent.futures import wait
from pathlib import Path

import psutil
from distributed import Client, LocalCluster

from benchmarks.speed.measure import Command, measure, table
from benchmarks.speed.programs import scan
from flowguard.runtime.parallel import thread_pool

WORKERS = 2


def _with_a_worker_killed(command: Command, client: Client) -> float:
    """The first worker to be given a slice is killed as it works on it. Gives the scan's seconds."""
    workers = client.run(lambda: psutil.Process().pid)
    with thread_pool(1) as pool:
        running = pool.submit(measure, *command)
        while wait([running], 0.05).not_done:
            if busy := [worker for worker, tasks in client.processing().items() if tasks]:
                psutil.Process(workers[busy[0]]).kill()
                return running.result().seconds
        raise SystemExit(f"the scan ended before a worker could be killed: {running.result().output}")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=folder,
            silence_logs="CRITICAL",
        ) as cluster,
        Client(cluster) as client,
    ):
        alone, shared = Path(folder, "alone.csv"), Path(folder, "shared.csv")
        every_flow = Path(sys.argv[1]), "--all"
        seconds = measure(*scan(*every_flow, output=alone)).seconds
        command = scan(*every_flow, "--cluster", cluster.scheduler_address, output=shared)
        with_kill = _with_a_worker_killed(command, client)
        outcome = "yes (target: met)" if filecmp.cmp(alone, shared, shallow=False) else "no (**missed**)"
    rows = [
        ["one machine", f"{seconds:.2f}", ""],
        [f"{WORKERS} workers on the same cores, one of them killed at work", f"{with_kill:.2f}", outcome],
    ]
    print(table(["`scan --all` of the ordinary capture on", "Seconds", "The same output"], rows))


if __name__ == "__main__":
    main()
