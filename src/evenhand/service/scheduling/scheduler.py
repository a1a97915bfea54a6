"""Every change to a task, made in the store and in the engine together."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from evenhand.backends.contract import Backend
from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.state.dump import Tables
from evenhand.engine.tasks import Evict, Start
from evenhand.model.config import Config
from evenhand.model.errors import InputError
from evenhand.model.house_rules import WindowConfig
from evenhand.model.machines import Cluster
from evenhand.protocol.messages import Submission
from evenhand.service.records import JobId, JobRecord, TaskRef
from evenhand.service.scheduling import recovery
from evenhand.service.scheduling.attempts import Attempts
from evenhand.service.scheduling.extension import Extension
from evenhand.service.scheduling.fleet import Fleet
from evenhand.service.scheduling.follow_up import JOB_COST, FollowUp
from evenhand.service.store import Store

_EVICTED = {
    "share": "was evicted, to give a user their share",
    "spare": "was evicted, since it is preemptible and its room is wanted",
    "window": "was evicted, since an admin has kept its machine for a window",
}


class Scheduler:
    """Keeps the store and the engine in step, and collects orders for the back end.

    Use it inside a transaction, and give its orders only after the commit. All that it holds comes
    from the store, so a new one takes its place after a failure.
    """

    def __init__(
        self,
        store: Store,
        backend: Backend,
        extensions: Sequence[Extension],
        fleet: Fleet,
        config: Config,
        now: float,
    ) -> None:
        self.store, self.backend, self.extensions = store, backend, extensions
        self.fleet, self.config = fleet, config
        self.attempts = Attempts(self, store)
        self.follow_up = FollowUp(self, store)
        self._orders: list[Callable[[], None]] = []
        self._to_repeat: set[str | None] = set()
        self._saved_memory: Tables = {}
        rules = self._with_windows(config, now)
        self._cluster = self._checked_cluster(fleet, rules, now)
        self.refused: dict[int, str]
        """Queued tasks that these machines and rules could never start, and why."""
        self.engine, self.refused = self._recover(self._cluster, fleet, rules, now)

    # Machines and rules

    def reconfigure(self, fleet: Fleet, config: Config, now: float) -> None:
        """Apply new machines or rules. If they conflict, it raises and changes nothing."""
        rules = self._with_windows(config, now)
        cluster = self._checked_cluster(fleet, rules, now)
        has_new_rules = rules.rules() != self.engine.config.rules()
        if has_new_rules or cluster != self._cluster:
            if self.refused:
                # They are not in the engine, and only the store knows their places.
                self.engine, self.refused = self._recover(cluster, fleet, rules, now)
            else:
                policy = Policy.named(config.policy)
                with _gc_paused():
                    self.refused = self.engine.reconfigure(
                        cluster, policy, rules, now, has_new_rules
                    )
                if has_new_rules:
                    # They may weigh the past differently, or charge it to other teams.
                    recovery.remember_past_use(self.engine, self.store, now)
        self.fleet, self.config, self._cluster = fleet, config, cluster
        self._sync_machines(self.engine, fleet, now)

    def set_drained(self, names: Sequence[str], reason: str | None, now: float) -> None:
        for name in names:
            self.store.machines.set_drained(name, reason)
        self._sync_machines(self.engine, self.fleet, now)

    def set_window(self, name: str, window: WindowConfig | None, now: float) -> None:
        self.store.machines.set_window(name, window, now)
        self.reconfigure(self.fleet, self.config, now)

    def _with_windows(self, config: Config, now: float) -> Config:
        """The configuration, plus the windows that admins have added by command."""
        added = self.store.machines.windows(now)
        return config.model_copy(update={"windows": added | config.windows}) if added else config

    def _checked_cluster(self, fleet: Fleet, config: Config, now: float) -> Cluster:
        for extension in self.extensions:
            extension.check(config, now)
        return fleet.cluster_without(each.set_aside(fleet, config) for each in self.extensions)

    def _recover(
        self, cluster: Cluster, fleet: Fleet, config: Config, now: float
    ) -> tuple[Engine, dict[int, str]]:
        engine, store = Engine(cluster, Policy.named(config.policy), config), self.store
        self._sync_machines(engine, fleet, now)
        recovery.remember_past_use(engine, store, now)
        with _gc_paused():
            refused = recovery.report_tasks(engine, store, fleet, now)
        for extension in self.extensions:
            extension.restore(engine, now)
        # Its timers would be useless if they were set by a clock that was far ahead.
        engine.recall(store.engine_memory.load() if store.journal.last_time() <= now else {}, now)
        return engine, refused

    def _sync_machines(self, engine: Engine, fleet: Fleet, now: float) -> None:
        fleet.sync(engine, self.store.machines.drained(), now)
        for extension in self.extensions:
            extension.machines_changed(engine, fleet, now)

    # Tasks

    def add(
        self,
        submission: Submission,
        account: str,
        size: tuple[int, int | None],
        needs: Mapping[JobId, int],
        now: float,
        placer: str | None = None,
    ) -> int:
        """Store a job and return its number. `size` is its task count, and its limit at once."""
        number = self.store.jobs.add(submission, account, size, placer, now)
        # A job is known by its tasks, so some are written at once. A placer needs them all.
        self.follow_up.write_tasks(number, size[0], size[0] if placer else JOB_COST, now)
        self.store.dependencies.add(number, needs)
        self.follow_up.add(number, *needs)
        return number

    def enqueue(self, job: JobRecord, tasks: Sequence[TaskRef], now: float) -> None:
        self.store.tasks.apply("queue", tasks, now, queued=now)
        for edited, alike in groupby(() if job.placer else tasks, lambda task: task.edited):
            self._submit_to_engine(self.store.listing.job(job.number, edited), list(alike), now)

    def _submit_to_engine(self, job: JobRecord, tasks: Sequence[TaskRef], now: float) -> None:
        try:
            demand = recovery.demand_of(self.engine, job)
            for task in tasks:
                self.engine.submit(task.key, job.user, demand, now, job.team, job.priority)
        except InputError as error:
            self.refused |= dict.fromkeys((task.key for task in tasks), str(error))

    def edit(self, tasks: Sequence[TaskRef], edited: str, now: float, by: str, note: str) -> None:
        """Give tasks of one job the columns `edited`, in place of the job's own."""
        self.store.tasks.note("update", tasks, now, by, note, edited=edited)
        job = self.store.listing.job(tasks[0].id.number, edited)
        for task in tasks:
            if self.engine.knows(task.key):
                self.engine.edit(task.key, recovery.demand_of(self.engine, job), job.priority, now)
            elif self.refused.pop(task.key, None):
                self._submit_to_engine(job, [task], now)
            if task.status.phase == "running":
                self.attempts.order_runs(running := self.store.listing.by_key(task.key))
                for extension in self.extensions:
                    extension.running_task_edited(self, running)

    def block(self, tasks: Sequence[TaskRef], now: float) -> None:
        self.store.tasks.apply("block", tasks, now)
        self._drop_from_engine(tasks, now)

    def requeue(self, tasks: Sequence[TaskRef], now: float, by: str) -> None:
        for task in tasks:
            self.attempts.ask("ask_requeue", task.key, now, by)

    def retry(self, tasks: Sequence[TaskRef], now: float, by: str) -> None:
        blank = ("ended", "released", "started", "exit_code", "cpu_seconds", "peak_memory")
        columns: dict[str, Any] = dict.fromkeys((*blank, "detail", "output_from"))
        columns |= {"cause": "retry", "failures": 0, "machines": [], "devices": []}
        self.store.tasks.apply("retry", tasks, now, by, **columns)
        self.follow_up.add(*{task.id.number for task in tasks})

    def cancel(self, tasks: Sequence[TaskRef], now: float, by: str) -> None:
        for task in tasks:
            if task.status.phase == "running":
                self.attempts.ask("cancel", task.key, now, by)
        waiting = [task for task in tasks if task.status.phase != "running"]
        self.store.tasks.apply("cancel", waiting, now, by, cause=None, detail=None)
        self.ended(waiting, now, succeeded=False)

    def abandon(self, tasks: Sequence[TaskRef], why: str, now: float) -> None:
        """Cancel waiting tasks whose dependency is broken."""
        self.store.tasks.apply("cancel", tasks, now, note=why, cause="dependency", detail=why)
        self.ended(tasks, now, succeeded=False)

    def hold(self, tasks: Sequence[TaskRef], now: float, by: str) -> None:
        self.store.tasks.apply("hold", tasks, now, by)
        self._drop_from_engine(tasks, now)

    def release(self, tasks: Sequence[TaskRef], now: float, by: str) -> None:
        self.store.tasks.apply("release", tasks, now, by)
        self._drop_from_engine(tasks, now)

    def ended(self, tasks: Sequence[TaskRef], now: float, *, succeeded: bool) -> None:
        """Tell the engine, dependent jobs and extensions of tasks that are stored as ended."""
        self._drop_from_engine(tasks, now)
        for number, group in groupby(sorted(tasks), lambda task: task.id.number):
            own = list(group)
            span = own[0].id.position, own[-1].id.position
            self.follow_up.add(*self.store.dependencies.awaited_in(number, *span))
            for extension in self.extensions:
                extension.tasks_ended(self, own, succeeded, now)

    def _drop_from_engine(self, tasks: Sequence[TaskRef], now: float) -> None:
        self.follow_up.add(*sorted({task.id.number for task in tasks}))
        for task in tasks:
            self.refused.pop(task.key, None)
            if self.engine.knows(task.key):
                self.engine.finish(task.key, now)

    # The end of a step

    def repeat_orders(self, machine: str | None) -> None:
        """Repeat a machine's orders, or all. They are made last in the step, so none is stale."""
        self._to_repeat.add(machine)

    def finish_step(self, now: float, *, may_start: bool, with_backlog: bool) -> None:
        self.follow_up.run(now, with_backlog=with_backlog)
        while self._to_repeat:
            for run in self.store.runs.open(self._to_repeat.pop()):
                for extension in self.extensions:
                    extension.repeat_orders(self, run)
                self.attempts.order_run(self.store.listing.by_key(run.key), run)
        if may_start:
            self._decide(now)
        memory = self.engine.memory()
        self.store.engine_memory.save(memory, self._saved_memory)
        self._saved_memory = memory

    def _decide(self, now: float) -> None:
        decisions = self.engine.decide(now)
        for decision in decisions:
            if isinstance(decision, Start):
                self.attempts.start(decision, now)
            elif isinstance(decision, Evict):
                self.attempts.ask("evict", decision.task, now, why=_EVICTED[decision.cause])
        for extension in self.extensions:
            extension.decide(self, decisions, now)

    def order(self, order: Callable[[], None]) -> None:
        self._orders.append(order)

    def give_orders(self) -> None:
        orders, self._orders = self._orders, []
        for order in orders:
            order()


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would double the time to build a long queue."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
