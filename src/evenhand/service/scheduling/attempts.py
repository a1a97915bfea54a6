"""An attempt's start and end: the orders for its runs, and what its exits make of the task."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from evenhand.backends.contract import Exit
from evenhand.engine.tasks import Start
from evenhand.service import metrics, transitions
from evenhand.service.records import Run, Task
from evenhand.service.scheduling.launches import launch_of
from evenhand.service.store import Store

if TYPE_CHECKING:
    from evenhand.service.scheduling.scheduler import Scheduler

# Below the range from which Linux gives out ports by itself.
_GANG_PORTS = range(20_000, 30_000)
_STOP_NOTES = {
    "cancel": "was cancelled",
    "evict": "was evicted",
    "abort": "was stopped, since another of its machines failed",
    "requeue": "was requeued",
}

_TOO_OFTEN: dict[str, Any] = {
    "reason": "requeued",
    "detail": "It was requeued too often. An admin can raise limits.requeues.",
}
_REFUSED: dict[str, Any] = {"reason": "evicted", "detail": "It had refused to be requeued."}

Verdict = Literal["done", "failed", "cancelled", "evicted", "retry", "requeued"]


class Attempts:
    def __init__(self, scheduler: "Scheduler", store: Store) -> None:
        self._scheduler = scheduler
        self._store = store

    def start(self, start: Start, now: float) -> None:
        store = self._store
        waiting = store.listing.by_key(start.task)
        columns: dict[str, Any] = {"attempt": waiting.attempt + 1, "started": now}
        columns |= {"machines": list(start.machines), "devices": list(map(list, start.devices))}
        note = f"Attempt {waiting.attempt + 1}, on {', '.join(start.machines)}."
        store.tasks.apply(
            "start", [waiting.ref], now, None, note, cause=None, detail=None, **columns
        )
        task, port = replace(waiting, status=transitions.RUNNING, **columns), None
        metrics.WAITS.observe(now - (task.queued or now))
        if task.job.nodes > 1:
            port = self.free_port(start.machines[0])
        for node, machine in enumerate(start.machines):
            run = Run(task.key, task.attempt, node, machine, port, now)
            store.runs.add(run)
            self.order_run(task, run)
        for extension in self._scheduler.extensions:
            extension.attempt_started(self._scheduler, task, now)

    def free_port(self, machine: str) -> int:
        taken = {run.port for run in self._store.runs.open(machine)} | self._store.steps.ports()
        start = random.randrange(len(_GANG_PORTS))
        ports = chain(_GANG_PORTS[start:], _GANG_PORTS[:start])
        return next((each for each in ports if each not in taken), _GANG_PORTS[start])

    def ask(
        self,
        event: Literal["cancel", "evict", "abort", "ask_requeue"],
        key: int,
        now: float,
        by: str | None = None,
        why: str | None = None,
    ) -> None:
        """Ask a running task to stop. It stays running until its processes are gone."""
        task = self._store.listing.by_key(key)
        if transitions.allows(task.status, event):
            note = None if by else f"It {why or _STOP_NOTES[event]}."
            self._store.tasks.apply(event, [task.ref], now, by, note, detail=None)
            self.order_runs(replace(task, status=transitions.after(task.status, event)), by, why)

    def order_runs(self, task: Task, by: str | None = None, why: str | None = None) -> None:
        for run in self._store.runs.of(task.key, task.attempt):
            if not run.exit:
                self.order_run(task, run, by, why)

    def order_run(
        self, task: Task, run: Run, by: str | None = None, why: str | None = None
    ) -> None:
        """Order the back end to start or stop the run, as the task's status requires."""
        scheduler, asked = self._scheduler, task.status.asked
        if asked and task.status.is_being_stopped:
            note = (why or _STOP_NOTES[asked]) + (f" by {by}" if by else "")
            stop = partial(scheduler.backend.stop, evicting=asked == "evict", note=note)
            scheduler.order(partial(stop, run.machine, run.name))
        elif run.node and task.job.first_node_only and self._command_has_ended(task):
            scheduler.order(partial(scheduler.backend.stop, run.machine, run.name))
        elif not run.moving_to:
            submission = self._store.jobs.submission(task.id.number)
            master = scheduler.fleet.address_of(task.machines[0])
            launch = launch_of(task, run, submission, master, scheduler.config)
            if scheduler.backend.fences_runs and task.may_run_elsewhere:
                launch = replace(launch, leased=True)
            for extension in scheduler.extensions:
                launch = extension.adapt_launch(scheduler, task, launch)
            scheduler.order(partial(scheduler.backend.start, launch))

    def _command_has_ended(self, task: Task) -> bool:
        return self._store.runs.of(task.key, task.attempt)[0].exit is not None

    def exited(self, exit: Exit, now: float) -> None:
        store, scheduler = self._store, self._scheduler
        scheduler.order(partial(scheduler.backend.forget, exit.run))
        if not (run := store.runs.named(exit.run)):
            return
        # The time is from the clock of the run's machine.
        exit = replace(exit, ended=max(run.started, min(exit.ended, max(now, run.started))))
        store.runs.end(run, exit)
        if exit.machine_fault and run.machine not in store.machines.drained():
            scheduler.set_drained([run.machine], exit.machine_fault, now)
        if exit.reason == "prolog":
            self.ask("ask_requeue", run.key, now, why="was put back, since a prolog failed")
        task = store.listing.by_key(run.key)
        exits = [exit]
        if task.job.nodes > 1:
            exits = [each.exit for each in store.runs.of(run.key, run.attempt) if each.exit]
        if len(exits) == task.job.nodes:
            self._conclude(task, exits, now)
        elif task.job.first_node_only and self._command_has_ended(task):
            self.order_runs(task)
        # The others have the same limit, and may be saving their work until then.
        elif exit.failed and exit.reason != "timeout":
            self.ask("abort", task.key, now)

    def _conclude(self, task: Task, exits: list[Exit], now: float) -> None:
        scheduler, store = self._scheduler, self._store
        verdict, exit = verdict_on(task, exits, scheduler.config.limits.requeues)
        store.steps.end_all(task.key, min(exit.ended, now))
        # A member's exit may have been stored before a restart that found the clock set back.
        exit = replace(exit, ended=min(exit.ended, max(now, task.started or now)))
        metrics.ATTEMPTS.labels(verdict).inc()
        store.holdings.end(task.key, task.attempt, exit.ended)
        for extension in scheduler.extensions:
            extension.attempt_ended(scheduler, task, exit, now)
        for name in () if task.job.placer else task.machines:
            report = scheduler.fleet.reports.get(name)
            model = (report and report.machine.gpu_model) or ""
            store.history.add(task.job, model.lower(), task.started or now, exit.ended)
        how = exit.reason or f"exit {exit.code}"
        code = None if exit.code is None else f"Its exit code was {exit.code}."
        if verdict in ("evicted", "retry", "requeued"):
            detail = f"Attempt {task.attempt} ended with {how}."
            if task.status.asked == "requeue" and exit.reason != "prolog":
                detail = f"Attempt {task.attempt} was asked to end."
            # The log on a lost machine may be out of reach.
            goes_on = verdict != "retry" and exit.reason != "lost"
            store.tasks.apply(
                "requeue",
                [task.ref],
                now,
                note=" ".join(filter(None, [detail, exit.detail, exit.reason and code])),
                cause=verdict,
                detail=detail,
                failures=task.failures + (verdict == "retry"),
                machines=[],
                devices=[],
                started=None,
                output_from=(task.output_from or task.attempt) if goes_on else None,
            )
            if not task.job.placer:
                scheduler.engine.requeue(task.key, now)
            return
        store.tasks.apply(
            "succeed" if verdict == "done" else "fail" if verdict == "failed" else "stop",
            [task.ref],
            now,
            note=exit.detail or code,
            ended=exit.ended,
            exit_code=exit.code,
            cause=exit.reason,
            detail=exit.detail,
            cpu_seconds=exit.cpu_seconds,
            peak_memory=exit.peak_memory,
        )
        scheduler.ended([task.ref], now, succeeded=verdict == "done")


def verdict_on(task: Task, exits: Sequence[Exit], most_requeues: int) -> tuple[Verdict, Exit]:
    """What becomes of the task, and the exit to record: in a gang, the first real failure's."""
    if task.job.first_node_only and not task.status.asked:
        # The machines that only held steps were stopped because the command had ended.
        exits = [
            exits[0],
            *(each for each in exits[1:] if each.reason not in ("stopped", "timeout")),
        ]
    cause = min(exits, key=lambda each: each.precedence)
    exit = replace(
        cause,
        ended=max(each.ended for each in exits),
        cpu_seconds=max((e.cpu_seconds for e in exits if e.cpu_seconds is not None), default=None),
        peak_memory=max((e.peak_memory for e in exits if e.peak_memory is not None), default=None),
    )
    asked, was_stopped = task.status.asked, any(each.was_stopped for each in exits)
    if asked == "cancel" and (was_stopped or exit.reason == "lost"):
        return "cancelled", replace(exit, reason=None)
    causes, may_requeue = task.job.requeue_on, task.attempt - task.failures <= most_requeues
    if asked == "requeue":
        return ("requeued", exit) if may_requeue else ("failed", replace(exit, **_TOO_OFTEN))
    if asked == "evict" and was_stopped:
        return ("failed", replace(exit, **_REFUSED)) if causes is None else ("evicted", exit)
    if exit.was_stopped:
        exit = replace(exit, reason="lost", detail="It was ended from outside, as in a shutdown.")
    if not exit.failed:
        return "done", exit
    if exit.reason in (causes or ()) and may_requeue and asked != "cancel":
        return "requeued", exit
    may_retry = task.failures < task.job.retries and asked != "cancel"
    return "retry" if may_retry else "failed", exit
