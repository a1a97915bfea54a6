"""Keeping hold of a tree of processes, including those that try to leave it."""

import ctypes
import os
import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None, use_errno=True)


def adopt_orphans() -> None:
    """Become the parent of any descendant that loses its own, as a daemon does on purpose."""
    if _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def file_in_memory() -> int:
    """Through the C library, since conda's Python has no `os.memfd_create`."""
    if (descriptor := int(_libc.memfd_create(b"script", 0))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def with_variable(name: str, value: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(name) == value:
                found.append(process)
    return found


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


class Reaper:
    """Collects the children that have ended, and what they and their own children used."""

    def __init__(self) -> None:
        self.codes: dict[int, int] = {}
        """As a shell gives them."""
        self.cpu_seconds = 0.0
        self.largest_resident = 0

    def reap(self) -> bool:
        """Whether any child is left."""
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
