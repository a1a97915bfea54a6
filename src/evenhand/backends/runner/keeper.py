"""What a fork of the runner does to look after one run.

Every process of the job stays its descendant, so it knows when the last is gone. It records the
exit itself, so that nothing is lost if the runner dies first.
"""

import math
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import psutil

from evenhand.backends import hooks
from evenhand.backends.contract import Exit, Launch
from evenhand.backends.runner import processes, recipients, tmpdirs
from evenhand.backends.runner.control_socket import ControlSocket
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.limits import Limit
from evenhand.backends.runner.output import Log
from evenhand.backends.runner.scope import SHUTDOWN
from evenhand.backends.runner.spawn import Outlets, append_as, no_failure, spawn
from evenhand.backends.runner.steps.host import MainInput
from evenhand.backends.runner.steps.hosts import StepHosts
from evenhand.backends.runner.steps.ranks import open_terminal
from evenhand.backends.runner.wire import encode
from evenhand.model.signals import Recipients, signal_number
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
_MACHINE_OOM: Ending = (
    "lost",
    "The machine ran out of memory, and the kernel ended this job, which was within its request.",
)
_WARNED: Ending = "timeout", "It ended after the warning."
_THREADS = "It reached its limit on processes and threads. An admin can raise max_threads."


def prepare() -> None:
    """Make a new fork fit to be a keeper. `AWAITED` must be blocked since before the fork."""
    processes.adopt_orphans()
    # Jobs would inherit the signals that Python ignores, and those of a shell's `nohup` or `&`.
    # Resetting SHUTDOWN would drop one that is pending.
    kept = {signal.SIGKILL, signal.SIGSTOP, signal.SIGPIPE, SHUTDOWN}
    for number in signal.valid_signals() - kept:
        signal.signal(number, signal.SIG_DFL)


def not_started(run: str, error: OSError) -> Exit:
    return Exit(run, time.time(), None, "start", f"Cannot start a process: {error.strerror}.")


class Keeper:
    def __init__(
        self,
        launch: Launch,
        folder: RunnerFolder,
        record: int,
        limit: Limit,
        runner: int,
        control: ControlSocket,
    ) -> None:
        self._launch, self._folder, self._record = launch, folder, record
        self._limit, self._runner, self._control = limit, runner, control
        self._children = processes.Reaper()
        self._hosts = StepHosts(launch, limit, self._children)
        self._first: int | None = None
        self._time_limit = launch.time_limit or math.inf
        self._record_size = 0
        self._is_ending = False
        self._peak = 0
        self._logs: list[Log] = []
        self._drain_in: float | None = None
        self._tmp: str | None = None
        self._passed_prolog = False

    def keep(self) -> Exit:
        """Take the run from its prolog to its recorded exit."""
        exit = self._run()
        self._close_logs(exit)
        self._limit.release()
        if self._passed_prolog and (fault := self._run_hook("epilog", self._launch.epilog, exit)):
            exit = replace(exit, machine_fault=fault)
        if self._tmp:
            tmpdirs.remove(self._tmp)
        self._folder.note_exit(self._record, exit)
        return exit

    def _run(self) -> Exit:
        launch, children = self._launch, self._children
        if self._is_fenced():
            return Exit(launch.run, time.time(), None, *_FENCED)
        detail: str | None
        try:
            if launch.tmp_parent:
                self._tmp = launch.environment["TMPDIR"] = tmpdirs.create(launch)
            self._control.open()
            self._folder.note_keeper(self._record, self._tmp)
            if fault := self._run_hook("prolog", launch.prolog):
                self._end_tree(0)
                detail = "Its machine failed the admin's prolog."
                return Exit(launch.run, time.time(), None, "prolog", detail, machine_fault=fault)
            self._passed_prolog = True
            if launch.prolog and (ending := self._ending_during_prolog()):
                self._end_tree(0)
                return Exit(launch.run, time.time(), None, *ending)
            self._limit.prepare()
            for stderr in (False, True) if launch.separate_stderr else (False,):
                self._logs.append(Log(self._folder.log(launch.run, stderr), launch.most_log_bytes))
            launch.environment[processes.RUN_VARIABLE] = launch.run
            processes.mark(launch.run)
            read_failure = no_failure if launch.only_steps else self._start_command()
        except OSError as error:
            self._end_tree(0)
            return not_started(launch.run, error)
        reason, detail = self._await_end()
        grace = 0 if reason == "oom" else launch.kill_after
        if reason == "evicted":
            grace = self._warn_of_eviction()
        self._end_tree(grace)
        self._hosts.close()
        code = children.codes.get(self._first or 0)
        if failure := read_failure():
            reason, detail = "start", failure
        elif code and not reason and self._limit.reached_thread_limit():
            detail = _THREADS
        usage = children.cpu_seconds, max(self._peak, children.largest_resident)
        return Exit(launch.run, time.time(), code, reason, detail, *usage)

    def _ending_during_prolog(self) -> Ending | None:
        # A prolog can outlast the lease, and the job may be running elsewhere by now.
        if self._is_fenced():
            return _FENCED
        caught = signal.sigtimedwait(_ON_SIGNAL, 0)
        return _ON_SIGNAL[caught.si_signo] if caught else None

    def _run_hook(self, name: str, line: str | None, exit: Exit | None = None) -> str | None:
        """Run the prolog or the epilog, and return how it failed, if it did.

        It runs as the runner's account, and so gets none of the variables that the user chose.
        """
        if not line:
            return None
        launch = self._launch
        variables = launch.hook_variables | {
            "EVENHAND_MACHINE": launch.machine,
            "EVENHAND_JOB_GPUS": ",".join(map(str, launch.devices)),
        }
        if exit and exit.code is not None:
            variables["EVENHAND_JOB_EXIT_CODE"] = str(exit.code)
        failure = hooks.run(line, variables, launch.hook_timeout)
        if exit:
            # The next run of this keeper must not inherit what the epilog left.
            self._end_tree(0)
        return failure and f"The {name} {failure}"

    def _start_command(self) -> Callable[[], str]:
        launch = self._launch
        outlets: Outlets = {1: self._logs[0].inlet, 2: self._logs[-1].inlet}
        if not launch.stdin:
            self._first, read_failure = spawn(launch, outlets, self._limit)
            return read_failure
        has_terminal = launch.stdin == "terminal"
        ours, theirs = open_terminal(launch.window) if has_terminal else os.pipe()[::-1]
        outlets |= dict.fromkeys((0, 1, 2) if has_terminal else (0,), theirs)
        with ExitStack() as opened:
            opened.callback(os.close, ours)
            opened.callback(os.close, theirs)
            self._first, read_failure = spawn(launch, outlets, self._limit)
            self._hosts.start_main(MainInput(ours, self._first), self._logs[0].inlet)
        return read_failure

    def _close_logs(self, exit: Exit) -> None:
        """Close the output. If the job did not end by itself, a last line says why."""
        launch, line = self._launch, self._last_line(exit)
        file = launch.error or (None if launch.separate_stderr else launch.output)
        if line and file and self._logs:
            append_as(launch.account, file, line)
        for log in self._logs:
            log.close(line if log is self._logs[-1] and not file else None)
        # `_wait` drains these, and is called again for what an epilog leaves.
        self._logs.clear()

    def _last_line(self, exit: Exit) -> str | None:
        if exit.reason in (None, "start"):
            return None
        launch, what = self._launch, "was ended"
        if exit.reason == "timeout":
            what = f"reached its time limit of {format_duration(self._time_limit)}"
        elif exit.was_stopped:
            what = self._folder.stop_note(launch.run) or "was stopped"
        job = launch.environment.get("EVENHAND_JOB_ID", launch.run)
        return f"job {job} {what}, at {time.strftime('%F %T')}. {exit.detail or ''}".strip()

    def _wait(self, seconds: float) -> signal.struct_siginfo | None:
        """Wait for a signal, and then copy the job's output and answer any requests."""
        if self._drain_in is None:
            caught = signal.sigtimedwait(AWAITED, seconds)
        else:
            caught = signal.sigtimedwait(AWAITED - {signal.SIGIO}, min(seconds, self._drain_in))
        delays = [delay for log in self._logs if (delay := log.drain()) is not None]
        self._drain_in = min(delays, default=None)
        for request, caller in self._control.requests():
            with suppress(OSError):
                self._answer(request, caller)
        return caught

    def _answer(self, request: dict[str, Any], caller: socket.socket) -> None:
        reply: dict[str, Any] = {"refused": "it has ended"}
        if request["run"] != self._launch.run:
            pass
        elif request["ask"] == "steps":
            reply = self._hosts.steps()
        elif request["ask"] == "signal":
            reply = {"processes": self._signal(request["signal"], request["to"], request["step"])}
        elif request["ask"] == "connect":
            try:
                if self._hosts.connect(request, caller, may_start=not self._is_ending):
                    return
            except OSError as error:
                reply = {"refused": f"no process can be started: {error.strerror}"}
        caller.send(encode(reply))

    def _signal(self, name: str, to: Recipients, step: int | None = None) -> int:
        number, (hosts, spared) = signal_number(name), self._hosts.pids(step or None)
        if step:
            spared = [each.pid for each in psutil.Process().children() if each.pid not in hosts]
        elif step == 0:
            hosts, spared = [], hosts + spared
        chosen = recipients.choose(number, to, self._first, hosts, spared)
        processes.send(chosen, number)
        return len(chosen)

    def _await_end(self) -> Ending:
        """Wait until the job's first process exits or the job must be stopped, and say why."""
        launch, began = self._launch, time.monotonic()
        check_at, is_warned = _CHECK_SECONDS, False
        while (now := time.monotonic() - began) < self._time_limit or self._read_time_limit():
            warn_at = self._warning_time()
            if now < warn_at:
                is_warned = False
            elif launch.warning_signal and not is_warned:
                self._signal(launch.warning_signal, launch.warning_to)
                is_warned = True
            due = min(self._time_limit, check_at, math.inf if is_warned else warn_at)
            caught = self._wait(max(due - now, 0))
            self._children.reap()
            if self._first in self._children.codes:
                if _was_stopped_from_outside(caught, self._runner):
                    return _ON_SIGNAL[STOP]
                asks_for_requeue = is_warned and launch.requeues_at_limit
                return self._memory_ending(0) or (_WARNED if asks_for_requeue else _BY_ITSELF)
            if caught and caught.si_signo in _ON_SIGNAL:
                return _ON_SIGNAL[caught.si_signo]
            if (now := time.monotonic() - began) >= check_at:
                check_at = now + _CHECK_SECONDS
                self._read_time_limit()
                if ending := self._check():
                    return ending
        return "timeout", None

    def _warning_time(self) -> float:
        """When to send the warning. Not before half-time, or a short job would only checkpoint."""
        if not self._launch.warning_signal:
            return math.inf
        return max(self._time_limit - self._launch.warning_lead, self._time_limit / 2)

    def _read_time_limit(self) -> bool:
        """Take an edited time limit from the record. Returns whether it has changed."""
        before, size = self._time_limit, os.fstat(self._record).st_size
        if size != self._record_size:
            self._record_size = size
            self._time_limit = self._folder.time_limit(self._launch.run) or before
        return self._time_limit != before

    def _warn_of_eviction(self) -> float:
        """Send the warning and give the job time to act on it. Returns the grace that is left."""
        launch, began = self._launch, time.monotonic()
        grace = launch.eviction_grace
        if not (launch.warning_signal and grace):
            return grace
        self._signal(launch.warning_signal, launch.warning_to)
        until = began + min(launch.warning_lead, max(grace - launch.kill_after, grace / 2))
        while (left := until - time.monotonic()) > 0 and not self._is_fenced():
            caught = self._wait(min(left, _CHECK_SECONDS))
            if not self._children.reap() or self._first in self._children.codes:
                break
            if caught and caught.si_signo in (STOP, SHUTDOWN):
                return min(launch.kill_after, began + grace - time.monotonic())
        return began + grace - time.monotonic()

    def _is_fenced(self) -> bool:
        """Whether the lease has run out, so that the server may start the job elsewhere."""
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
        return _MACHINE_OOM if fault else None

    def _end_tree(self, grace: float) -> None:
        """End every descendant: SIGTERM, and SIGKILL after `grace` seconds."""
        self._is_ending, deadline = True, None
        while self._children.reap():
            if self._is_fenced():
                deadline = time.monotonic()
            if deadline is None and grace > 0:
                deadline = time.monotonic() + grace
                tree = processes.descendants()
                processes.send(tree, signal.SIGTERM)
                processes.send(tree, signal.SIGCONT)
            elif time.monotonic() >= (deadline or 0):
                processes.send(processes.descendants(), signal.SIGKILL)
            caught = self._wait(0.05)
            if deadline and caught and caught.si_signo in (STOP, SHUTDOWN):
                deadline = min(deadline, time.monotonic() + self._launch.kill_after)


def _was_stopped_from_outside(caught: signal.struct_siginfo | None, runner: int) -> bool:
    """Whether a SIGTERM came from anyone but the runner. It may have killed the job as well."""
    if not caught or caught.si_signo != STOP:
        caught = signal.sigtimedwait({STOP}, 0)
    return caught is not None and caught.si_pid != runner
