"""The fork of the runner that looks after one run.

Every process of the job stays its descendant, so it knows when the last is gone. It records the
exit itself, so that nothing is lost if the runner dies first.
"""

import math
import os
import signal
import time
import traceback
from typing import NoReturn

from evenhand.backends.contract import GRACE_SECONDS, Exit, Launch
from evenhand.backends.runner import processes
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.spawn import spawn

STOP, EVICT = signal.SIGTERM, signal.SIGUSR1
AWAITED = {STOP, EVICT, signal.SIGCHLD}
_LONGEST_SLEEP = 3600.0


def keep(launch: Launch, folder: RunnerFolder, record: int) -> NoReturn:
    """Call in a new fork, with `AWAITED` blocked since before it."""
    try:
        signal.set_wakeup_fd(-1)
        os.closerange(3, record)
        os.closerange(record + 1, os.sysconf("SC_OPEN_MAX"))
        folder.note_exit(record, _run(launch, folder, record))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _run(launch: Launch, folder: RunnerFolder, record: int) -> Exit:
    try:
        processes.adopt_orphans()
        folder.note_keeper(record)
        job, failure = spawn(launch, folder)
    except OSError as error:
        return not_started(launch.run, error)
    codes: dict[int, int] = {}
    reason = _await_end(job, codes, launch.time_limit or math.inf)
    _end_tree(codes, launch.eviction_grace if reason == "evicted" else GRACE_SECONDS)
    detail = os.read(failure, 4096).decode()
    return Exit(launch.run, time.time(), codes[job], "start" if detail else reason, detail or None)


def not_started(run: str, error: OSError) -> Exit:
    return Exit(run, time.time(), None, "start", f"Cannot start a process: {error.strerror}.")


def _await_end(job: int, codes: dict[int, int], time_limit: float) -> str | None:
    """Why the job must be stopped, or None once its first process has ended."""
    deadline = time.monotonic() + time_limit
    while (left := deadline - time.monotonic()) > 0:
        caught = signal.sigtimedwait(AWAITED, min(left, _LONGEST_SLEEP))
        codes |= processes.reap()[0]
        if job in codes:
            return None
        if caught and caught.si_signo != signal.SIGCHLD:
            return "stopped" if caught.si_signo == STOP else "evicted"
    return "timeout"


def _end_tree(codes: dict[int, int], grace: float) -> None:
    deadline = None
    while True:
        ended, any_left = processes.reap()
        codes |= ended
        if not any_left:
            return
        if deadline is None:
            deadline = time.monotonic() + grace
            tree = processes.descendants()
            processes.send(tree, signal.SIGTERM)
            processes.send(tree, signal.SIGCONT)
        elif time.monotonic() >= deadline:
            processes.send(processes.descendants(), signal.SIGKILL)
        caught = signal.sigtimedwait(AWAITED, 0.05)
        if caught and caught.si_signo == STOP:
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
