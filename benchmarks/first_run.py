"""Time a first scan, which compiles everything, beside a later one and `import torch`.

python -m benchmarks.first_run
"""

import os
import sys
import tempfile

from benchmarks.speed.measure import FLOWGUARD, ROOT, machine, measure


def main() -> None:
    scan = (*FLOWGUARD, "scan", ROOT / "examples" / "office.pcap")
    torch = measure(sys.executable, "-c", "import torch", runs=3)
    with tempfile.TemporaryDirectory(prefix="flowguard-") as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        costs = {"import torch": torch, "First scan": measure(*scan), "Later scan": measure(*scan, runs=3)}
    print(machine())
    for name, cost in costs.items():
        print(f"{name}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU")
    compiling = costs["First scan"].seconds - costs["Later scan"].seconds
    print(f"Compiling: {compiling / torch.seconds:.1f} times `import torch` (the target is at most 10)")


if __name__ == "__main__":
    main()
