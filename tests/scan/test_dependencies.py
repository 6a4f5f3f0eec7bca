"""Whatever is imported is declared, and does not merely come along with another library."""

import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OUR_OWN = {"flowguard", "benchmarks", "examples", "tests"}
DISTRIBUTIONS = {"sklearn": "scikit-learn"}  # by module


def imported(folder):
    modules = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    outside = {module.split(".")[0] for module in modules} - sys.stdlib_module_names - OUR_OWN
    return {DISTRIBUTIONS.get(module, module.replace("_", "-")) for module in outside}


def declared(extras):
    optional = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return {re.match(r"[\w-]+", line)[0] for line in PROJECT["dependencies"] + optional}


@pytest.mark.parametrize(
    ("folder", "extras"),
    [
        ("flowguard", ["cluster"]),
        ("benchmarks", ["cluster", "benchmarks"]),
        ("tests", ["cluster", "benchmarks", "dev"]),
    ],
)
def test_every_import_is_declared(folder, extras):
    assert "numpy" in imported(folder)
    assert imported(folder) - declared(extras) == set()
