"""What a fork of the runner does to look after one run.

Every process of the job stays its descendant, so it knows when the last is gone. It records the
exit itself, so that nothing is lost if the runner dies first.
"""

import math
import signal
import time

from evenhand.backends.contract import GRACE_SECONDS, Exit, Launch
from evenhand.backends.runner import processes
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.limits import Limit
from evenhand.backends.runner.spawn import spawn
from evenhand.model.units import format_amount

# A keeper may be older than its runner, so these can never change.
STOP, EVICT = signal.SIGTERM, signal.SIGUSR1
AWAITED = {STOP, EVICT, signal.SIGCHLD}
_CHECK_SECONDS = 0.5
_FENCED = "Its machine was out of touch with the cluster for the whole lease."


def prepare() -> None:
    """Call once in a new fork, with `AWAITED` blocked since before it."""
    processes.adopt_orphans()
    # Jobs would inherit the signals that Python ignores, and those of a shell's `nohup` or `&`.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE}:
        signal.signal(number, signal.SIG_DFL)


def keep(launch: Launch, folder: RunnerFolder, record: int, limit: Limit) -> Exit:
    exit = _Keeper(launch, folder, limit).run(record)
    limit.release()
    folder.note_exit(record, exit)
    return exit


def not_started(run: str, error: OSError) -> Exit:
    return Exit(run, time.time(), None, "start", f"Cannot start a process: {error.strerror}.")


class _Keeper:
    def __init__(self, launch: Launch, folder: RunnerFolder, limit: Limit) -> None:
        self._launch = launch
        self._folder = folder
        self._limit = limit
        self._children = processes.Reaper()
        self._peak = 0

    def run(self, record: int) -> Exit:
        launch = self._launch
        if self._is_fenced():
            return Exit(launch.run, time.time(), None, "lost", _FENCED)
        try:
            self._folder.note_keeper(record)
            self._limit.prepare()
            job, read_failure = spawn(launch, self._folder, self._limit)
        except OSError as error:
            return not_started(launch.run, error)
        reason = self._await_end(job)
        graces: dict[str | None, float] = {"evicted": launch.eviction_grace, "oom": 0}
        self._end_tree(graces.get(reason, GRACE_SECONDS))
        detail = read_failure()
        if detail:
            reason = "start"
        elif reason == "lost":
            detail = _FENCED
        elif reason == "oom":
            asked = (
                f"its {format_amount(launch.memory, True)}" if launch.memory else "the machine's"
            )
            detail = f"It ran out of {asked} memory. Ask for more with --mem."
        children = self._children
        usage = children.cpu_seconds, max(self._peak, children.largest_resident)
        return Exit(launch.run, time.time(), children.codes[job], reason, detail or None, *usage)

    def _await_end(self, job: int) -> str | None:
        """Why the job must be stopped, or None once its first process has ended by itself."""
        deadline = time.monotonic() + (self._launch.time_limit or math.inf)
        check_at = time.monotonic() + _CHECK_SECONDS
        while (now := time.monotonic()) < deadline:
            caught = signal.sigtimedwait(AWAITED, max(min(deadline, check_at) - now, 0))
            self._children.reap()
            if job in self._children.codes:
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
        while self._children.reap():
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
