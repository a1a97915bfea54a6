"""Keeping hold of a tree of processes, including those that try to leave it."""

import ctypes
import hashlib
import os
import resource
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

RUN_VARIABLE = "EVENHAND_RUN"
_PR_SET_CHILD_SUBREAPER = 36
_KERNEL_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()
_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, as a daemon does on purpose."""
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def file_in_memory() -> int:
    """`os.memfd_create`, which conda's Python lacks."""
    if (descriptor := int(_libc.memfd_create(b"script", 0))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def mark(run: str) -> None:
    """Give our descendants a mark that outlasts `setsid`, `env -i` and the closing of files.

    It is the limit on file locks, which the kernel passes on but has long ceased to enforce.
    """
    with suppress(ValueError, OSError):
        resource.setrlimit(psutil.RLIMIT_LOCKS, (_mark_of(run), resource.RLIM_INFINITY))


def of_run(run: str) -> list[psutil.Process]:
    """The run's processes, found by their mark or else by their environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE and (
                _is_marked(process.pid, run) or process.environ().get(RUN_VARIABLE) == run
            ):
                found.append(process)
    return found


def _is_marked(pid: int, run: str) -> bool:
    # Not with `prlimit`, which needs a capability for another account's process.
    return f" {_mark_of(run)} " in Path(f"/proc/{pid}/limits").read_text()


def _mark_of(run: str) -> int:
    return 1 << 60 | int.from_bytes(hashlib.sha256(run.encode()).digest()[:7])


def descendants() -> list[psutil.Process]:
    """All our descendants, parents first. Unlike psutil, it does not scan every process."""
    if not _KERNEL_LISTS_CHILDREN:
        return psutil.Process().children(recursive=True)
    tree = [psutil.Process()]
    for parent in tree:
        with suppress(OSError):
            for thread in Path(f"/proc/{parent.pid}/task").iterdir():
                with suppress(OSError):
                    tree += _living(map(int, (thread / "children").read_bytes().split()))
    return tree[1:]


def _living(pids: Iterable[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with suppress(psutil.Error):
            yield psutil.Process(pid)


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


class Reaper:
    """Collects the children that have ended, and what they and their own children used."""

    def __init__(self) -> None:
        self.codes: dict[int, int] = {}
        """Exit codes by process id, with 128 + N for the signal N."""
        self.cpu_seconds = 0.0
        self.largest_resident = 0

    def reap(self) -> bool:
        """Collect the children that have ended. Returns whether any is left."""
        while True:
            try:
                pid, status, used = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            code = os.waitstatus_to_exitcode(status)
            self.codes.setdefault(pid, code if code >= 0 else 128 - code)
            self.cpu_seconds += used.ru_utime + used.ru_stime
            self.largest_resident = max(self.largest_resident, used.ru_maxrss * 1024)
