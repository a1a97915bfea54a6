"""What a fork of the runner does to look after one run.

Every process of the job stays its descendant, so it knows when the last is gone. It records the
exit itself, so that nothing is lost if the runner dies first.
"""

import math
import signal
import time

from evenhand.backends.contract import GRACE_SECONDS, Exit, Launch
from evenhand.backends.runner import processes, tmpdirs
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.limits import Limit
from evenhand.backends.runner.output import Log
from evenhand.backends.runner.scope import SHUTDOWN
from evenhand.backends.runner.spawn import append_as, spawn
from evenhand.model.units import format_amount, format_duration

# A keeper may be older than its runner, so these can never change.
STOP, EVICT = signal.SIGTERM, signal.SIGUSR1
AWAITED = {STOP, EVICT, SHUTDOWN, signal.SIGCHLD, signal.SIGIO}
_CHECK_SECONDS = 0.5

Ending = tuple[str | None, str | None]
"""An exit's reason and detail."""

_BY_ITSELF: Ending = None, None
_FENCED: Ending = "lost", "Its machine was out of touch with the cluster for the whole lease."
_ON_SIGNAL: dict[int, Ending] = {
    STOP: ("stopped", None),
    EVICT: ("evicted", None),
    SHUTDOWN: ("lost", "Its machine was shut down, or the scope that holds the jobs was stopped."),
}
_VICTIM: Ending = (
    "lost",
    "The machine ran out of memory, and the kernel ended this job, which was within its request.",
)
_THREADS = "It reached its limit on processes and threads. An admin can raise max_threads."


def prepare() -> None:
    """Call once in a new fork, with `AWAITED` blocked since before it."""
    processes.adopt_orphans()
    # Jobs would inherit the signals that Python ignores, and those of a shell's `nohup` or `&`.
    # Resetting SHUTDOWN would drop one that is pending.
    kept = {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, SHUTDOWN}
    for number in signal.valid_signals() - kept:
        signal.signal(number, signal.SIG_DFL)


def keep(launch: Launch, folder: RunnerFolder, record: int, limit: Limit, runner: int) -> Exit:
    keeper = _Keeper(launch, folder, limit, runner)
    exit = keeper.run(record)
    keeper.close_logs(exit)
    limit.release()
    if keeper.tmp:
        tmpdirs.remove(keeper.tmp)
    folder.note_exit(record, exit)
    return exit


def not_started(run: str, error: OSError) -> Exit:
    return Exit(run, time.time(), None, "start", f"Cannot start a process: {error.strerror}.")


class _Keeper:
    def __init__(self, launch: Launch, folder: RunnerFolder, limit: Limit, runner: int) -> None:
        self._launch = launch
        self._runner = runner
        self._folder = folder
        self._limit = limit
        self._children = processes.Reaper()
        self._peak = 0
        self._logs: list[Log] = []
        self._drain_in: float | None = None
        self.tmp: str | None = None

    def run(self, record: int) -> Exit:
        launch = self._launch
        if self._is_fenced():
            return Exit(launch.run, time.time(), None, *_FENCED)
        try:
            if launch.tmp_parent:
                self.tmp = launch.environment["TMPDIR"] = tmpdirs.create(launch)
            self._folder.note_keeper(record, self.tmp)
            self._limit.prepare()
            for stderr in (False, True) if launch.separate_stderr else (False,):
                self._logs.append(Log(self._folder.log(launch.run, stderr), launch.most_log_bytes))
            outlets = {1: self._logs[0].inlet, 2: self._logs[-1].inlet}
            job, read_failure = spawn(launch, outlets, self._limit)
        except OSError as error:
            return not_started(launch.run, error)
        reason, detail = self._await_end(job)
        graces: dict[str | None, float] = {"evicted": launch.eviction_grace, "oom": 0}
        self._end_tree(graces.get(reason, GRACE_SECONDS))
        children = self._children
        if failure := read_failure():
            reason, detail = "start", failure
        elif children.codes[job] and not reason and self._limit.reached_thread_limit():
            detail = _THREADS
        usage = children.cpu_seconds, max(self._peak, children.largest_resident)
        return Exit(launch.run, time.time(), children.codes[job], reason, detail, *usage)

    def close_logs(self, exit: Exit) -> None:
        """If the job did not end by itself, its output's last line says why."""
        launch, line = self._launch, self._last_line(exit)
        file = launch.error or (None if launch.separate_stderr else launch.output)
        if line and file and self._logs:
            append_as(launch.account, file, line)
        for log in self._logs:
            log.close(line if log is self._logs[-1] and not file else None)

    def _last_line(self, exit: Exit) -> str | None:
        if exit.reason in (None, "start"):
            return None
        launch, what = self._launch, "was ended"
        if exit.reason == "timeout":
            what = f"reached its time limit of {format_duration(launch.time_limit or 0)}"
        elif exit.was_stopped:
            what = self._folder.stop_note(launch.run) or "was stopped"
        job = launch.environment.get("EVENHAND_JOB_ID", launch.run)
        return f"job {job} {what}, at {time.strftime('%F %T')}. {exit.detail or ''}".strip()

    def _wait(self, seconds: float) -> signal.struct_siginfo | None:
        """For a signal, passing the job's output on meanwhile."""
        if self._drain_in is None:
            caught = signal.sigtimedwait(AWAITED, seconds)
        else:
            caught = signal.sigtimedwait(AWAITED - {signal.SIGIO}, min(seconds, self._drain_in))
        delays = [delay for log in self._logs if (delay := log.drain()) is not None]
        self._drain_in = min(delays, default=None)
        return caught

    def _await_end(self, job: int) -> Ending:
        """Why the job must be stopped, unless its first process has ended by itself."""
        deadline = time.monotonic() + (self._launch.time_limit or math.inf)
        check_at = time.monotonic() + _CHECK_SECONDS
        while (now := time.monotonic()) < deadline:
            caught = self._wait(max(min(deadline, check_at) - now, 0))
            self._children.reap()
            if job in self._children.codes:
                if _was_stopped_from_outside(caught, self._runner):
                    return _ON_SIGNAL[STOP]
                return self._memory_ending(0) or _BY_ITSELF
            if caught and caught.si_signo in _ON_SIGNAL:
                return _ON_SIGNAL[caught.si_signo]
            if time.monotonic() >= check_at:
                check_at = time.monotonic() + _CHECK_SECONDS
                if ending := self._check():
                    return ending
        return "timeout", None

    def _is_fenced(self) -> bool:
        return self._launch.leased and not self._folder.has_lease()

    def _check(self) -> Ending | None:
        if self._is_fenced():
            return _FENCED
        in_use = self._limit.memory_in_use()
        self._peak = max(self._peak, in_use)
        return self._memory_ending(in_use)

    def _memory_ending(self, in_use: int) -> Ending | None:
        fault, asked = self._limit.memory_fault(in_use), self._launch.memory
        if fault == "own":
            size = format_amount(asked, True)
            return "oom", f"It ran out of its {size} memory. Ask for more with --mem."
        if fault and not asked:
            return "oom", "The machine ran out of memory, and it had asked for none. Give --mem."
        return _VICTIM if fault else None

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
            caught = self._wait(0.05)
            if deadline and caught and caught.si_signo in (STOP, SHUTDOWN):
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)


def _was_stopped_from_outside(caught: signal.struct_siginfo | None, runner: int) -> bool:
    """A SIGTERM for every process may reach the job too, whose exit code then says nothing."""
    if not caught or caught.si_signo != STOP:
        caught = signal.sigtimedwait({STOP}, 0)
    return caught is not None and caught.si_pid != runner
