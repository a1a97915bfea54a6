"""Every change to a task, made in the store and in the engine together."""

import random
from collections.abc import Sequence
from dataclasses import replace

from evenhand.backends.contract import Backend, Exit
from evenhand.engine.core import Engine
from evenhand.engine.state.dump import Tables
from evenhand.engine.tasks import Migrate, Start
from evenhand.model.config import Config
from evenhand.model.errors import InputError
from evenhand.protocol.messages import JobFilter, Submission
from evenhand.service import metrics
from evenhand.service.desk import Desk
from evenhand.service.fleet import Fleet
from evenhand.service.orders import ENDING, Orders
from evenhand.service.outcomes import outcome_of
from evenhand.service.recovery import adapt, demand_of, recover
from evenhand.service.store import Store
from evenhand.service.store.dependencies import Dependency
from evenhand.service.store.records import Brief, JobId, Phase, Task
from evenhand.service.store.runs import Run
from evenhand.service.venues import Venues

# Below the range from which Linux gives out ports by itself.
_GANG_PORTS = range(20_000, 30_000)


class Lifecycle:
    """Use it inside a transaction, and give its `orders` only after the commit."""

    def __init__(
        self,
        store: Store,
        backend: Backend,
        fleet: Fleet,
        config: Config,
        now: float,
        before: "Lifecycle | None" = None,
    ) -> None:
        """It takes over the engine of the one `before`, or else makes one from the store."""
        self.orders = Orders(store, backend, config)
        self.guests = self.orders.guests
        if self.guests and config.reclaim:
            raise InputError("reclaim: an eviction would destroy a guest. Remove the key.")
        if config.consolidation.every and not self.guests:
            raise InputError("consolidation.every: only guests can migrate. Remove the key.")
        listed = config.market.machines if config.market else {}
        for _, task, entrant in Desk(store, None).positions(now):
            if gone := [step.machine for step in entrant.steps if step.machine not in listed]:
                raise InputError(f"market.machines: job {task.id.number} needs {gone[0]}. Keep it.")
        self.fleet = fleet
        self.config = config
        self.engine: Engine
        self.refused: dict[int, str]
        # Tasks that were refused are not in that engine, and only the store knows their places.
        if before and not before.is_stale and not before.refused:
            self.engine = before.engine
            self.refused = adapt(self.engine, store, fleet, config, now)
        else:
            self.engine, self.refused = recover(store, fleet, config, now)
        self.desk = Desk(store, config.market)
        self.is_stale: bool = False
        """The engine no longer agrees with the store, and must be made anew."""
        self._store = store
        self._saved_memory: Tables = {}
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
                self._stop(task.key, "cancelling")

    def hold(self, tasks: Sequence[Brief], now: float) -> None:
        self._store.jobs.set_phase((task.key for task in tasks), "held")
        self._let_go(tasks, now)

    def release(self, tasks: Sequence[Brief], now: float) -> None:
        self._store.jobs.set_phase((task.key for task in tasks), "blocked")
        self._let_go(tasks, now)

    def exited(self, exit: Exit, now: float) -> None:
        self.orders.forget(exit.run)
        store = self._store
        if not (run := store.runs.named(exit.run)):
            return
        store.runs.end(run, exit)
        task = store.listing.by_key(run.key)
        runs = store.runs.of(run.key, run.attempt)
        exits = [each.exit for each in runs if each.exit]
        if len(exits) == len(runs):
            self._conclude(task, exits, now)
        elif exit.failed and task.job.reason not in ENDING:
            self._stop(task.key, "stopping")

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
                    self.desk.close(number, now)
                elif failed and store.pipelines.find(number):
                    self._end_pipeline(number, min(position or 0 for position in failed), now)
                elif not store.dependencies.has_any(number):
                    self._enqueue(store.jobs.unblock(number, now), now)
        while self._to_repeat:
            for run in store.runs.open(self._to_repeat.pop()):
                self.orders.move(run)
                self.orders.realise(store.listing.by_key(run.key), run, self.fleet)

    def decide(self, now: float) -> None:
        for decision in self.engine.decide(now):
            if isinstance(decision, Start):
                self._start(decision, now)
            elif isinstance(decision, Migrate):
                self.begin_move(decision)
            elif (task := self._store.listing.by_key(decision.task)).job.reason not in ENDING:
                self._stop(task.key, "evicting")
        if self.config.market and self.config.market.machines:
            self._trade(now)

    def save_memory(self) -> None:
        memory = self.engine.memory()
        self._store.engine_memory.save(memory, self._saved_memory)
        self._saved_memory = memory

    def begin_move(self, move: Migrate) -> None:
        task = self._store.listing.by_key(move.task)
        run = replace(self._store.runs.of(task.key, task.job.attempt)[0], moving_to=move.target)
        self._store.runs.save_place(run)
        if task.job.reason not in ENDING:
            self._store.jobs.set_reason(task.key, "moving", f"It is moving to {move.target}.")
        self.orders.move(run)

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

    def _end_pipeline(self, number: int, failed: int, now: float) -> None:
        tasks = self._store.listing.unfinished(JobFilter(id=str(number)), "")
        later = [task for task in tasks if (task.id.position or 0) > failed]
        exit = Exit("", now, None, "dependency", f"Stage {JobId(number, failed)} did not succeed.")
        self._end(later, "cancelled", exit, now)
        self._unsettled.setdefault(number, set())

    def _enqueue(self, keys: list[int], now: float) -> None:
        if not keys or (first := self._store.listing.by_key(keys[0])).stage:
            return
        job = first.job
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
            self.orders.realise(task, run, self.fleet)

    def _stop(self, key: int, reason: str) -> None:
        self._store.jobs.set_reason(key, reason)
        task = self._store.listing.by_key(key)
        for run in self._store.runs.of(task.key, task.job.attempt):
            if not run.exit:
                self.orders.realise(task, run, self.fleet)

    def _trade(self, now: float) -> None:
        venues, positions = Venues(self.fleet, self.config), self.desk.positions(now)
        if not positions:
            return
        self.desk.trade(positions, self.fleet, venues, now)
        bids: dict[str, dict[str, int]] = {}
        for _, task, entrant in positions:
            if entrant.is_running:
                if task.phase != "running":
                    self._start(Start(task.key, (entrant.machine,)), now)
                (run,) = self._store.runs.of(task.key, 1)
                bids.setdefault(entrant.machine, {})[run.name] = entrant.bid
        for machine, weights in bids.items():
            self.orders.weigh(machine, weights)

    def _conclude(self, task: Task, exits: list[Exit], now: float) -> None:
        job, jobs = task.job, self._store.jobs
        outcome, exit = outcome_of(task, exits)
        metrics.ATTEMPTS.labels(outcome).inc()
        if task.stage and exit.reason in ("start", "lost"):
            self.desk.refund_bid(task, now)
        for name in () if task.stage else job.machines:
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
            self.refused.pop(task.key, None)
            if self.engine.knows(task.key):
                self.engine.finish(task.key, now)
