"""Orders for the back end. They are collected during a step, and given after its commit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from evenhand.backends.contract import Backend, GuestBackend
from evenhand.model.config import Config
from evenhand.service.fleet import Fleet
from evenhand.service.launches import launch_of
from evenhand.service.store import Store
from evenhand.service.store.records import Task
from evenhand.service.store.runs import Run
from evenhand.service.venues import Venues

ENDING = ("cancelling", "evicting", "stopping")


class Orders:
    def __init__(self, store: Store, backend: Backend, config: Config) -> None:
        self.guests = backend if isinstance(backend, GuestBackend) else None
        self._store = store
        self._backend = backend
        self._config = config
        self._waiting: list[Callable[[], None]] = []

    def give(self) -> None:
        orders, self._waiting = self._waiting, []
        for order in orders:
            order()

    def realise(self, task: Task, run: Run, fleet: Fleet) -> None:
        """Make the run what the store says that it should be."""
        if task.job.reason in ENDING:
            evicting = task.job.reason == "evicting"
            self._waiting.append(
                partial(self._backend.stop, run.machine, run.name, evicting=evicting)
            )
        elif not run.moving_to:
            first = fleet.reports.get(task.job.machines[0])
            submission = self._store.jobs.submission(task.id.number)
            master = first.address if first else "127.0.0.1"
            launch = launch_of(task, run, submission, master, self._config.grace)
            if task.stage:
                cpus = Venues(fleet, self._config).cpus.get(run.machine, [])
                launch = replace(launch, market_cpus=cpus)
            self._waiting.append(partial(self._backend.start, launch))

    def move(self, run: Run) -> None:
        if run.moving_to and self.guests:
            self._waiting.append(partial(self.guests.migrate, run.name, run.machine, run.moving_to))

    def weigh(self, machine: str, bids: dict[str, int]) -> None:
        self._waiting.append(partial(self._backend.weigh, machine, bids))

    def forget(self, run: str) -> None:
        self._waiting.append(partial(self._backend.forget, run))
