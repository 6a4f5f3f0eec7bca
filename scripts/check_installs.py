"""Install the last commit as users would, away from the clone, and try it in each environment.

    python scripts/check_installs.py [NAME...]

It needs `micromamba`, for the Pythons, and `uv`, which can choose the lowest versions. It downloads about
7 GB, most of it PyTorch's CUDA builds.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
QUICK_TESTS = ["runtime/test_kernels.py", "runtime/test_statuses.py", "training/test_download.py"]
VERSIONS = """
import importlib.metadata as installed, platform
names = "torch numba numpy pyarrow pandas typer nfstream".split()
print("Python", platform.python_version(), *(f"{name} {installed.version(name)}" for name in names))
"""


@dataclass(frozen=True)
class Environment:
    conda: tuple[str, ...]  # packages from conda-forge
    resolution: str = "highest"
    from_git: bool = False


ENVIRONMENTS = {
    "lowest": Environment(("python=3.11",), resolution="lowest-direct"),
    "newest": Environment(("python=3.14",)),
    "conda": Environment(("python=3.13", "pytorch-cpu")),
    "git": Environment(("python=3.12", "pytorch-cpu", "pip"), from_git=True),
}


def run(*command: str | Path, folder: Path = ROOT) -> "subprocess.CompletedProcess[str]":
    hidden = ("PYTHONPATH", "NUMBA_CACHE_DIR")
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    expect(done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise SystemExit(otherwise)


def install(environment: Environment, prefix: Path, clone: Path, wheel: Path) -> None:
    run(
        "micromamba",
        "create",
        "-y",
        "-p",
        prefix,
        "--override-channels",
        "-c",
        "conda-forge",
        *environment.conda,
    )
    python = prefix / "bin" / "python"
    add: list[str | Path] = ["uv", "pip", "install", "--python", python]
    if environment.from_git:
        run(python, "-m", "pip", "install", f"git+{clone.as_uri()}")
    else:  # only what is named in pyproject.toml counts as direct
        run(*add, "--resolution", environment.resolution, "-r", clone / "pyproject.toml", wheel)
    run(*add, "pytest")


def try_out(prefix: Path, folder: Path) -> list[str]:
    """Gives the ids of the example's incidents."""
    flowguard, python = prefix / "bin" / "flowguard", prefix / "bin" / "python"
    capture = "examples/office.pcap"
    first = run(flowguard, "scan", capture, "--format", "json", folder=folder)
    expect("Compiling" in first.stderr and "not named" not in first.stderr, first.stderr)
    later = [
        run(flowguard, "scan", "examples/office-netflow.csv", "-o", prefix / "report.html", folder=folder),
        run(flowguard, "convert", capture, "--meter", "nfstream", "-o", prefix / "a.parquet", folder=folder),
        run(flowguard, "scan", prefix / "a.parquet", folder=folder),
    ]
    expect(not any("Compiling" in done.stderr for done in later), "a later run compiled again")
    run(python, "-c", f"import flowguard; assert len(flowguard.scan({capture!r}).flows)", folder=folder)
    tests = [f"tests/{name}" for name in QUICK_TESTS]
    run(python, "-m", "pytest", "-q", "--import-mode=importlib", *tests, folder=folder)
    return [incident["id"] for incident in json.loads(first.stdout)["incidents"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ENVIRONMENTS))
    names = parser.parse_args().names or list(ENVIRONMENTS)
    expect(set(names) <= ENVIRONMENTS.keys(), f"the names are {', '.join(ENVIRONMENTS)}")
    expect(shutil.which("uv") and shutil.which("micromamba"), "uv and micromamba must be on PATH")
    with tempfile.TemporaryDirectory(prefix="flowguard-installs-") as scratch:
        clone, elsewhere = Path(scratch, "clone"), Path(scratch, "elsewhere")
        run("git", "clone", ROOT, clone)
        run("uv", "build", "--out-dir", scratch, clone)
        (wheel,) = Path(scratch).glob("*.whl")
        for name in ("tests", "examples"):
            shutil.copytree(clone / name, elsewhere / name)
        found = []
        for name in names:
            prefix = Path(scratch, name)
            install(ENVIRONMENTS[name], prefix, clone, wheel)
            found.append(try_out(prefix, elsewhere))
            expect(found[0] and found[-1] == found[0], f"{name} finds other incidents: {found}")
            print(f"{name} works:", run(prefix / "bin" / "python", "-c", VERSIONS).stdout.strip(), flush=True)
            shutil.rmtree(prefix)


if __name__ == "__main__":
    main()
