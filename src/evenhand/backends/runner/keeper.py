"""The fork of the runner that looks after one run.

Every process of the job stays its descendant, so it knows when the last is gone. It records the
exit itself, so that nothing is lost if the runner dies first.
"""

import math
import os
import resource
import signal
import time
import traceback
from typing import NoReturn

from evenhand.backends.contract import GRACE_SECONDS, Exit, Launch
from evenhand.backends.runner import processes
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.limits import Limit
from evenhand.backends.runner.spawn import spawn
from evenhand.model.units import format_amount

STOP, EVICT = signal.SIGTERM, signal.SIGUSR1
AWAITED = {STOP, EVICT, signal.SIGCHLD}
_CHECK_SECONDS = 0.5
_FENCED = "Its machine was out of touch with the cluster for the whole lease."


def keep(launch: Launch, folder: RunnerFolder, record: int, limit: Limit) -> NoReturn:
    """Call in a new fork, with `AWAITED` blocked since before it."""
    try:
        signal.set_wakeup_fd(-1)
        os.closerange(3, record)
        os.closerange(record + 1, os.sysconf("SC_OPEN_MAX"))
        exit = _Keeper(launch, folder, limit).run(record)
        limit.release()
        folder.note_exit(record, exit)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def not_started(run: str, error: OSError) -> Exit:
    return Exit(run, time.time(), None, "start", f"Cannot start a process: {error.strerror}.")


class _Keeper:
    def __init__(self, launch: Launch, folder: RunnerFolder, limit: Limit) -> None:
        self._launch = launch
        self._folder = folder
        self._limit = limit
        self._codes: dict[int, int] = {}
        self._peak = 0

    def run(self, record: int) -> Exit:
        launch = self._launch
        if self._is_fenced():
            return Exit(launch.run, time.time(), None, "lost", _FENCED)
        try:
            processes.adopt_orphans()
            self._folder.note_keeper(record)
            self._limit.prepare()
            job, failure = spawn(launch, self._folder, self._limit.enter)
        except OSError as error:
            return not_started(launch.run, error)
        reason = self._await_end(job)
        graces: dict[str | None, float] = {"evicted": launch.eviction_grace, "oom": 0}
        self._end_tree(graces.get(reason, GRACE_SECONDS))
        detail = os.read(failure, 4096).decode()
        if detail:
            reason = "start"
        elif reason == "lost":
            detail = _FENCED
        elif reason == "oom":
            asked = (
                f"its {format_amount(launch.memory, True)}" if launch.memory else "the machine's"
            )
            detail = f"It ran out of {asked} memory. Ask for more with --mem."
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        usage = used.ru_utime + used.ru_stime, max(self._peak, used.ru_maxrss * 1024)
        return Exit(launch.run, time.time(), self._codes[job], reason, detail or None, *usage)

    def _await_end(self, job: int) -> str | None:
        """Why the job must be stopped, or None once its first process has ended by itself."""
        deadline = time.monotonic() + (self._launch.time_limit or math.inf)
        check_at = time.monotonic() + _CHECK_SECONDS
        while (now := time.monotonic()) < deadline:
            caught = signal.sigtimedwait(AWAITED, max(min(deadline, check_at) - now, 0))
            self._codes |= processes.reap()[0]
            if job in self._codes:
                return "oom" if self._limit.is_over_memory(0) else None
            if caught and caught.si_signo != signal.SIGCHLD:
                return "stopped" if caught.si_signo == STOP else "evicted"
            if time.monotonic() >= check_at:
                check_at = time.monotonic() + _CHECK_SECONDS
                if reason := self._check():
                    return reason
        return "timeout"

    def _is_fenced(self) -> bool:
        return self._launch.leased and not self._folder.has_lease()

    def _check(self) -> str | None:
        if self._is_fenced():
            return "lost"
        in_use = self._limit.memory_in_use()
        self._peak = max(self._peak, in_use)
        return "oom" if self._limit.is_over_memory(in_use) else None

    def _end_tree(self, grace: float) -> None:
        deadline = None
        while True:
            ended, any_left = processes.reap()
            self._codes |= ended
            if not any_left:
                return
            if self._is_fenced():
                deadline = time.monotonic()
            if deadline is None and grace:
                deadline = time.monotonic() + grace
                tree = processes.descendants()
                processes.send(tree, signal.SIGTERM)
                processes.send(tree, signal.SIGCONT)
            elif time.monotonic() >= (deadline or 0):
                processes.send(processes.descendants(), signal.SIGKILL)
            caught = signal.sigtimedwait(AWAITED, 0.05)
            if deadline and caught and caught.si_signo == STOP:
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
