"""Time flowguard beside its peers, and write the tables.

    python -m benchmarks.speed CAPTURES [--only SECTION ...] [--work DIR] [--out FILE] [--scale X]
                               [--baseline DIR]

CAPTURES is a folder of real captures, from which the large inputs are built. Each section replaces its own
part of the file as soon as it is measured. One that fails is left out, and stops no other.
"""

import argparse
import re
import time
from pathlib import Path

from benchmarks.speed.material import Material
from benchmarks.speed.measure import machine
from benchmarks.speed.programs import compile_kernels
from benchmarks.speed.sections import ON_REQUEST, SECTIONS

HEADING = (
    "# Measured speed\n\nWritten by `python -m benchmarks.speed`. [speed.md](speed.md) gives the method.\n"
)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("captures", type=Path)
    usual = [name for name in SECTIONS if name not in ON_REQUEST]
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, default=usual, help=f"default: all but {ON_REQUEST[0]}"
    )
    parser.add_argument("--work", type=Path, default=Path(".cache/speed"), help="keeps the built inputs")
    parser.add_argument("--out", type=Path, default=Path("docs/speed-results.md"))
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the large inputs, for a trial run")
    parser.add_argument("--baseline", type=Path, help="an earlier release's checkout, to compare with")
    arguments = parser.parse_args()

    baseline = arguments.baseline and arguments.baseline.resolve()
    material = Material(arguments.captures.resolve(), arguments.work.resolve(), arguments.scale, baseline)
    compile_kernels(material)
    failed = []
    for name in arguments.only:
        began, text = time.monotonic(), ""
        try:
            text = f"## {name.capitalize()}\n\n{machine()}\n\n{SECTIONS[name](material)}\n"
        except SystemExit as failure:
            print(failure)
            failed.append(name)
        print(f"{text}\n({name}: {time.monotonic() - began:.0f} s)\n", flush=True)
        _save(arguments.out, name, text)
    if failed:
        raise SystemExit(f"not measured: {' '.join(failed)}")


def _save(path: Path, name: str, text: str) -> None:
    kept = re.split(r"(?m)^(?=## )", path.read_text())[1:] if path.exists() else []
    sections = {part.split()[1].lower(): part.rstrip() + "\n" for part in kept} | {name: text}
    path.write_text("\n".join([HEADING, *(sections[name] for name in SECTIONS if sections.get(name))]))


if __name__ == "__main__":
    main()
