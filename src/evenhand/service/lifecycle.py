"""Every change to a task, made in the store and in the engine together."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from evenhand.backends.contract import Backend, Exit, GuestBackend
from evenhand.engine.tasks import Migrate, Start
from evenhand.model.config import Config
from evenhand.model.errors import InputError
from evenhand.protocol.messages import JobFilter, Submission
from evenhand.service import metrics
from evenhand.service.fleet import Fleet
from evenhand.service.launches import launch_of
from evenhand.service.outcomes import outcome_of
from evenhand.service.recovery import demand_of, recover
from evenhand.service.store import Store
from evenhand.service.store.dependencies import Dependency
from evenhand.service.store.records import Brief, JobId, Phase, Task
from evenhand.service.store.runs import Run

_ENDING = ("cancelling", "evicting", "stopping")
# Below the range from which Linux gives out ports by itself.
_GANG_PORTS = range(20_000, 30_000)


class Lifecycle:
    """Use it inside a transaction, and carry out `orders` only after the commit."""

    def __init__(
        self, store: Store, backend: Backend, fleet: Fleet, config: Config, now: float
    ) -> None:
        self.guests = backend if isinstance(backend, GuestBackend) else None
        if self.guests and config.reclaim:
            raise InputError("reclaim: an eviction would destroy a guest. Remove the key.")
        if config.consolidation.every and not self.guests:
            raise InputError("consolidation.every: only guests can migrate. Remove the key.")
        self.fleet = fleet
        self.config = config
        self.engine, self.refused = recover(store, fleet, config, now)
        self.orders: list[Callable[[], None]] = []
        self._store = store
        self._backend = backend
        self._to_repeat: set[str | None] = set()
        self._unsettled: dict[int, set[int | None]] = {}
        """Jobs that changed, each with the positions that have just ended without success."""

    def add(
        self,
        submission: Submission,
        account: str,
        array: tuple[Sequence[int | None], int | None],
        waits_for: Sequence[tuple[JobId, bool]],
        now: float,
    ) -> int:
        number = self._store.jobs.add(submission, account, *array, now)
        self._unsettled[number] = set()
        for on, needs_success in waits_for:
            if needs_success and self._store.listing.has_failed(on):
                self._abandon(number, on, now)
            elif self._store.listing.is_unfinished(on):
                self._store.dependencies.add(Dependency(number, on, needs_success))
        return number

    def cancel(self, tasks: Sequence[Brief], now: float) -> None:
        """A running task stays running, with the reason `cancelling`, until it is gone."""
        waiting = [task for task in tasks if task.phase != "running"]
        self._end(waiting, "cancelled", Exit("", now, None), now)
        for task in tasks:
            if task.phase == "running":
                self._stop(self._store.listing.by_key(task.key), "cancelling")

    def hold(self, tasks: Sequence[Brief], now: float) -> None:
        self._store.jobs.set_phase((task.key for task in tasks), "held")
        self._let_go(tasks, now)

    def release(self, tasks: Sequence[Brief], now: float) -> None:
        self._store.jobs.set_phase((task.key for task in tasks), "blocked")
        self._let_go(tasks, now)

    def exited(self, exit: Exit, now: float) -> None:
        self.orders.append(partial(self._backend.forget, exit.run))
        store = self._store
        if not (run := store.runs.named(exit.run)):
            return
        store.runs.end(run, exit)
        task = store.listing.by_key(run.key)
        runs = store.runs.of(run.key, run.attempt)
        exits = [each.exit for each in runs if each.exit]
        if len(exits) == len(runs):
            self._conclude(task, exits, now)
        elif exit.failed and task.job.reason not in _ENDING:
            self._stop(task, "stopping")

    def settle(self, now: float) -> None:
        """Follow the changes through dependencies and arrays, until nothing more changes."""
        store = self._store
        while self._unsettled:
            changed, self._unsettled = self._unsettled, {}
            for number, failed in changed.items():
                for dependency in store.dependencies.on(number):
                    self._review(dependency, failed, now)
                if not store.listing.is_unfinished(JobId(number)):
                    store.jobs.drop_submission(number)
                elif not store.dependencies.has_any(number):
                    self._enqueue(store.jobs.unblock(number, now), now)
        while self._to_repeat:
            for run in store.runs.open(self._to_repeat.pop()):
                self._order_move(run)
                self._order(store.listing.by_key(run.key), run)

    def decide(self, now: float) -> None:
        for decision in self.engine.decide(now):
            if isinstance(decision, Start):
                self._start(decision, now)
            elif isinstance(decision, Migrate):
                self.begin_move(decision)
            elif (task := self._store.listing.by_key(decision.task)).job.reason not in _ENDING:
                self._stop(task, "evicting")

    def begin_move(self, move: Migrate) -> None:
        task = self._store.listing.by_key(move.task)
        run = replace(self._store.runs.of(task.key, task.job.attempt)[0], moving_to=move.target)
        self._store.runs.save_place(run)
        if task.job.reason not in _ENDING:
            self._store.jobs.set_reason(task.key, "moving", f"It is moving to {move.target}.")
        self._order_move(run)

    def end_move(self, name: str, machine: str, failure: str | None, now: float) -> None:
        if not (run := self._store.runs.named(name)) or not run.moving_to:
            return
        self.engine.end_move(run.key, machine == run.moving_to, now)
        self._store.runs.save_place(replace(run, machine=machine, moving_to=None, moved=now))
        if self._store.listing.by_key(run.key).job.reason == "moving":
            self._store.jobs.set_reason(run.key, None, failure)

    def repeat_orders(self, machine: str | None) -> None:
        """They are given once the step has settled, or one could be stale by the commit."""
        self._to_repeat.add(machine)

    def _review(self, dependency: Dependency, failed: set[int | None], now: float) -> None:
        on = dependency.on
        if dependency.needs_success and failed and on.position in (None, *failed):
            self._abandon(dependency.number, on, now)
        elif self._store.listing.is_unfinished(on):
            return
        self._store.dependencies.remove(dependency)
        self._unsettled.setdefault(dependency.number, set())

    def _abandon(self, number: int, on: JobId, now: float) -> None:
        tasks = self._store.listing.unfinished(JobFilter(id=str(number)), "")
        exit = Exit("", now, None, "dependency", f"Job {on} did not succeed.")
        self._end(tasks, "cancelled", exit, now)

    def _enqueue(self, keys: list[int], now: float) -> None:
        if not keys:
            return
        job = self._store.listing.by_key(keys[0]).job
        try:
            demand = demand_of(self.engine, job)
            for key in keys:
                self.engine.submit(key, job.user, demand, now, job.team)
        except InputError as error:
            self.refused |= dict.fromkeys(keys, str(error))

    def _start(self, start: Start, now: float) -> None:
        store = self._store
        store.jobs.start(start, now)
        task, port = store.listing.by_key(start.task), None
        metrics.WAITS.observe(now - (task.queued or now))
        if task.job.nodes > 1:
            taken = {run.port for run in store.runs.open(start.machines[0])}
            port = random.choice([each for each in _GANG_PORTS if each not in taken])
        for node, machine in enumerate(start.machines):
            run = Run(task.key, task.job.attempt, node, machine, port, now)
            store.runs.add(run)
            self._order(task, run)

    def _stop(self, task: Task, reason: str) -> None:
        self._store.jobs.set_reason(task.key, reason)
        task = self._store.listing.by_key(task.key)
        for run in self._store.runs.of(task.key, task.job.attempt):
            if not run.exit:
                self._order(task, run)

    def _order(self, task: Task, run: Run) -> None:
        """Ask the back end to make the run what the store says that it should be."""
        if task.job.reason in _ENDING:
            evicting = task.job.reason == "evicting"
            self.orders.append(
                partial(self._backend.stop, run.machine, run.name, evicting=evicting)
            )
        if run.moving_to or task.job.reason in _ENDING:
            return
        first = self.fleet.reports.get(task.job.machines[0])
        submission = self._store.jobs.submission(task.id.number)
        master = first.address if first else "127.0.0.1"
        launch = launch_of(task, run, submission, master, self.config.grace)
        self.orders.append(partial(self._backend.start, launch))

    def _order_move(self, run: Run) -> None:
        if run.moving_to and self.guests:
            self.orders.append(partial(self.guests.migrate, run.name, run.machine, run.moving_to))

    def _conclude(self, task: Task, exits: list[Exit], now: float) -> None:
        job, jobs = task.job, self._store.jobs
        outcome, exit = outcome_of(task, exits)
        metrics.ATTEMPTS.labels(outcome).inc()
        for name in job.machines:
            report = self.fleet.reports.get(name)
            model = (report and report.machine.gpu_model) or ""
            self._store.history.add(job, model.lower(), job.started or now, min(exit.ended, now))
        if outcome == "evicted" or outcome == "retry":
            how = exit.reason or f"exit {exit.code}"
            jobs.requeue(task.key, failed=outcome == "retry")
            jobs.set_reason(task.key, outcome, f"Attempt {job.attempt} ended with {how}.")
            self.engine.requeue(task.key, now)
        else:
            self._end([task.brief], outcome, exit, now)

    def _end(self, tasks: Sequence[Brief], phase: Phase, exit: Exit, now: float) -> None:
        self._store.jobs.end((task.key for task in tasks), phase, exit, now)
        self._let_go(tasks, now)
        for task in tasks if phase != "done" else ():
            self._unsettled[task.id.number].add(task.id.position)

    def _let_go(self, tasks: Sequence[Brief], now: float) -> None:
        for task in tasks:
            self._unsettled.setdefault(task.id.number, set())
            if task.phase in ("queued", "running") and not self.refused.pop(task.key, None):
                self.engine.finish(task.key, now)
