"""The first run and the cache, in a small package that has flowguard's runtime and three kernels."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import flowguard

LOOPS = """
from flowguard import step
from flowguard.runtime.compiling import checked_part, kernel

@checked_part
def stride(): return step.STEP
@kernel
def up(x): return x + stride()
@kernel
def down(x): return x - 1
@kernel
def unlisted(x): return x * 3
"""
PROGRAM = """
import json, sys
from flowguard import loops
from flowguard.runtime import compile_ahead

told = {"notices": [], "progress": None}
class Observer(compile_ahead.Observer):
    def notice(self, message): told["notices"].append(message)
    def compiled(self, done, total): told["progress"] = [done, total]

kernels = {name: getattr(loops, name) for name in sys.argv[1:]}
with compile_ahead.observing_compiler(Observer()):
    told["results"] = [kernel(10) for kernel in kernels.values()]
told["compiled_here"] = [name for name, kernel in kernels.items() if kernel.dispatcher.stats.cache_misses]
print(json.dumps(told))
"""


class Install:
    def __init__(self, folder):
        self.folder, self.package = folder, folder / "flowguard"
        self.cache = self.package / "__pycache__" / "kernels"

    def start(self, *kernels, setup="", **variables):
        kept = {name: os.environ[name] for name in ("PATH", "OMP_NUM_THREADS") if name in os.environ}
        environment = kept | {"HOME": str(self.folder / "home")} | variables
        command = [sys.executable, "-B", "-c", setup + PROGRAM, *kernels]
        return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=subprocess.PIPE)

    def run(self, *kernels, **options):
        return json.loads(self.start(*kernels, **options).communicate()[0])


def new_install(folder):
    install, source = Install(folder), Path(flowguard.__file__).parent
    shutil.copytree(source / "runtime", install.package / "runtime")
    for name in ("__init__.py", "errors.py", "version.py"):
        shutil.copy(source / name, install.package)
    (install.package / "step.py").write_text("STEP = 1\n")
    (install.package / "loops.py").write_text(LOOPS)
    calls = [json.dumps([f"flowguard.loops.{name}", ["int64"]]) for name in ("up", "gone", "down")]
    (install.package / "runtime" / "kernels.jsonl").write_text("".join(f"{call}\n" for call in calls))
    return install


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    install = new_install(tmp_path_factory.mktemp("install"))
    both = [install.start("up"), install.start("up")]
    return install, [json.loads(run.communicate()[0]) for run in both]


@pytest.fixture
def warm(first_runs, tmp_path):
    shutil.copytree(first_runs[0].package, tmp_path / "flowguard")
    return Install(tmp_path)


def test_of_two_first_runs_at_once_one_compiles_for_both(first_runs):
    _, runs = first_runs
    assert [(run["results"], run["compiled_here"]) for run in runs] == [([11], [])] * 2
    ((progress, notices),) = [(run["progress"], run["notices"]) for run in runs if run["progress"]]
    assert progress == [3, 3] and len(notices) == 1


def test_a_read_only_install_uses_kernels_that_the_first_run_did_not_need(warm):
    """The superuser ignores permissions, so writing is refused in another way."""
    refusing = (
        "import os, sys\n"
        "def refuse(event, arguments):\n"
        "    if event == 'os.mkdir' or event == 'open' and arguments[2] & os.O_CREAT: raise PermissionError\n"
        "sys.addaudithook(refuse)\n"
    )
    told = warm.run("down", "up", setup=refusing)
    assert told == {"results": [9, 11], "notices": [], "progress": None, "compiled_here": []}


def test_an_edit_recompiles_only_the_kernels_that_it_reaches(warm):
    (warm.package / "step.py").write_text("STEP = 5\n")
    (warm.package / "loops.py").write_text("# a comment, which moves every line\n" + LOOPS)
    told = warm.run("up", "down", "unlisted")
    assert (told["results"], told["compiled_here"]) == ([15, 9, 30], ["up", "unlisted"])
    assert told["progress"] is None and len(told["notices"]) == 1


def test_empty_and_cut_files_are_compiled_again(warm):
    (up,), (down,) = warm.cache.glob("*.up-*"), warm.cache.glob("*.down-*")
    up.write_bytes(b"")
    down.write_bytes(down.read_bytes()[:-100])
    told = warm.run("up", "down")
    assert (told["results"], told["compiled_here"]) == ([11, 9], ["up", "down"])
    assert warm.run("up", "down")["notices"] == []


def test_where_the_package_cannot_be_written_the_user_s_cache_is_or_nothing(tmp_path):
    install = new_install(tmp_path)
    (install.package / "__pycache__").touch()  # a file, where a folder is needed
    told = install.run("up", HOME=str(install.package / "step.py"))
    assert told["results"] == [11] and "set NUMBA_CACHE_DIR" in told["notices"][0]
    no_workers = "import sys; sys.executable = 'missing'\n"
    assert install.run("up", setup=no_workers)["compiled_here"] == ["up"]
    assert install.run("up")["notices"] == []
    assert list((tmp_path / "home").rglob("*.up-*"))
