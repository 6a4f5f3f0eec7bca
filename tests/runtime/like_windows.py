"""Run as sitecustomize, this takes from a process, and from its children, what Windows does not have.

It is a stand-in: it shows that flowguard does without these, and not that it runs on Windows.
"""

import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MISSING = {
    os: "fork killpg setsid setpgid getpgid register_at_fork pread preadv pwrite readv writev sendfile "
    "mkfifo getuid geteuid fchmod fdatasync statvfs posix_fadvise sched_getaffinity WNOHANG O_NONBLOCK",
    signal: "SIGKILL SIGCHLD SIGPIPE SIGHUP SIGALRM alarm setitimer pthread_kill pthread_sigmask",
    mmap: "MADV_DONTNEED MADV_SEQUENTIAL MADV_WILLNEED MAP_SHARED MAP_PRIVATE PROT_READ PROT_WRITE",
    time: "tzset",
}
POSIX_MODULES = {"fcntl", "resource", "pwd", "grp", "termios", "pty"}
POSIX_ARGUMENTS = {"pass_fds", "start_new_session", "preexec_fn", "process_group"}


def called_by_flowguard():
    """The libraries here are built for this system, so they keep what they need."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_filename.startswith(PACKAGE)


def take_away(module, names):
    class Poorer(type(module)):
        def __getattribute__(self, name):
            if name in names and called_by_flowguard():
                raise AttributeError(f"Windows has no {module.__name__}.{name}")
            return super().__getattribute__(name)

    module.__class__ = Poorer


def is_open(path):
    links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return os.path.realpath(path) in links


def audit(event, arguments):
    if event in ("os.fork", "os.killpg"):
        raise OSError(f"Windows has no {event}")
    if event == "open" and str(arguments[0]).startswith("/dev/fd"):
        raise FileNotFoundError(arguments[0])
    if event in ("os.rename", "os.remove"):
        paths = arguments[:2] if event == "os.rename" else arguments[:1]
        if any("flowguard" in Path(os.fsdecode(path)).name or event == "os.rename" for path in paths):
            nameless = sys._getframe(1).f_code.co_filename == tempfile.__file__  # Windows has its own way
            if not nameless and any(map(is_open, paths)):
                raise PermissionError(13, f"Windows cannot move or remove an open file: {paths}")


def refusing(function, is_refused):
    def checked(*arguments, **keywords):
        if called_by_flowguard() and is_refused(*arguments, **keywords):
            raise ImportError(f"this would fail on Windows: {function.__qualname__}")
        return function(*arguments, **keywords)

    return checked


PACKAGE = os.environ["PACKAGE_FOLDER"]
for module, names in MISSING.items():
    take_away(module, set(names.split()))
sys.addaudithook(audit)
__builtins__["__import__"] = refusing(__import__, lambda name, *_, **__: name in POSIX_MODULES)
subprocess.Popen.__init__ = refusing(subprocess.Popen.__init__, lambda *_, **by: POSIX_ARGUMENTS & {*by})
tempfile.NamedTemporaryFile = refusing(tempfile.NamedTemporaryFile, lambda *_, delete=True, **__: delete)
