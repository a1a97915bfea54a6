"""One step at a time: tell the engine what happened, store what it decides, and then act."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from evenhand.backends.contract import Backend, Exit, GpuUse, MachineReport
from evenhand.model.config import Config
from evenhand.model.errors import InputError
from evenhand.model.notices import notice
from evenhand.service import metrics
from evenhand.service.records import Run
from evenhand.service.scheduling.clock import Clock, SteadyTime, Timer
from evenhand.service.scheduling.extension import Extension
from evenhand.service.scheduling.fleet import Fleet
from evenhand.service.scheduling.scheduler import Scheduler
from evenhand.service.store import Store
from evenhand.service.store.database import StorageError, is_lack_of_space

_Result = TypeVar("_Result")
Change = Callable[[Scheduler, float], _Result]
"""The work of a step. It may be called again after a failure, so it must read all it acts on."""

_RETRY_SECONDS = 2.0
_BURST_SECONDS = 0.01
_BETWEEN_SLICES_SECONDS = 0.002


class Controller:
    """Runs steps on one event loop. After a failure, it rebuilds the scheduler from the store."""

    def __init__(
        self,
        store: Store,
        backend: Backend,
        clock: Clock,
        extensions: Sequence[Extension],
        fleet: Fleet,
        config: Config,
    ) -> None:
        self.store, self.backend, self.clock, self.extensions = store, backend, clock, extensions
        self._time = SteadyTime(clock, store.journal.last_time())
        self._began = self._last_step = self.now()
        self._closing = False
        self._wakeup: tuple[float, Timer] | None = None
        self._watchers: defaultdict[int | str, set[asyncio.Event]] = defaultdict(set)
        self._pending_reports: list[Change[None]] = [_save_machines]
        """What back ends have reported, kept until a step has stored it."""
        self.failure: str | None = None
        """Why the last step was not stored."""
        self._retry_at = 0.0
        self._is_stale = False
        self.scheduler = Scheduler(store, backend, extensions, fleet, config, self._began)
        self._wake_in(0)

    @property
    def fleet(self) -> Fleet:
        return self.scheduler.fleet

    @property
    def config(self) -> Config:
        return self.scheduler.config

    def now(self) -> float:
        return self._time.now()

    # Steps

    def step(self, change: Change[_Result], *, with_backlog: bool = False) -> _Result:
        """Apply a change and run a scheduling cycle, at one instant and in one transaction.

        Refuse a bad request before the step, since an exception within it rebuilds the engine.
        """
        database = self.store.database
        while not (failure := database.fault()):
            try:
                return self._try_step(change, with_backlog)
            except sqlite3.Error as error:
                failure = database.describe(error)
                if not (is_lack_of_space(error) and database.give_up_reserve()):
                    break
        if failure != self.failure:
            notice(failure)
        self.failure = failure
        self._wake_in(_RETRY_SECONDS)
        raise StorageError(failure)

    def _try_step(self, change: Change[_Result], with_backlog: bool) -> _Result:
        if self._is_stale:
            self._rebuild()
        now, scheduler = self.now(), self.scheduler
        may_start = self.store.database.has_room() and not self._closing
        try:
            with metrics.STEPS.time(), self.store.transaction():
                # The change comes first, since it was checked against the state before the step.
                result = change(scheduler, now)
                for event in self._pending_reports:
                    event(scheduler, now)
                scheduler.finish_step(now, may_start=may_start, with_backlog=with_backlog)
        except Exception:
            # In case the rebuild fails too: orders that were rolled back must never be given.
            self._is_stale = True
            self._wake_in(_RETRY_SECONDS)
            self._rebuild()
            self._retry_at = self.now() + max(_RETRY_SECONDS, 10 * (self.now() - now))
            raise
        self._pending_reports.clear()
        self.failure, self._retry_at, self._last_step = None, 0.0, now
        scheduler.give_orders()
        if self._is_stale:
            self._rebuild()
        self._set_timer(may_start)
        self._announce(self.store.tasks.changed)
        self.store.tasks.changed.clear()
        return result

    def _rebuild(self) -> None:
        parts = self.store, self.backend, self.extensions, self.fleet, self.config
        self.scheduler, self._is_stale = Scheduler(*parts, self.now()), False

    def reconfigure(self, fleet: Fleet, config: Config) -> None:
        """Apply new machines or rules. If they conflict, it raises and changes nothing."""
        self.scheduler.reconfigure(fleet, config, self.now())
        self._wake_in(0)

    def report(self, *events: Change[None]) -> None:
        """Queue events for the next step. Those that come together share one write to the disk."""
        self._pending_reports += events
        # If no task waits for the freed room, they can share the next request's step.
        is_urgent = self.scheduler.engine.count_waiting() > 0
        self._wake_in(0 if is_urgent else _BURST_SECONDS - (self.now() - self._last_step))

    def close(self) -> None:
        """Start nothing more, and answer those who wait."""
        self._closing = True
        self._announce(list(self._watchers))

    # What the back end reports

    def found(self, reports: list[MachineReport]) -> None:
        fleet = self.fleet.updated(reports)
        if fleet == self.fleet:
            return
        try:
            self.reconfigure(fleet, self.config)
        except InputError as error:
            notice(f"A new machine cannot be used. {error}")
            self.found([each for each in reports if each.machine in self.fleet.cluster.machines])
        self.report(_save_machines)

    def connected(self, machine: str | None) -> None:
        self.report(lambda scheduler, _: scheduler.repeat_orders(machine))

    def exited(self, exits: list[Exit]) -> None:
        self.now()
        shifted = (replace(exit, ended=exit.ended + self._time.lead) for exit in exits)
        self.report(*(partial(self._record_exit, exit) for exit in shifted))

    def measured(self, uses: list[GpuUse]) -> None:
        self.now()
        lead = self._time.lead
        shifted = [replace(use, first=use.first + lead, last=use.last + lead) for use in uses]
        self.report(partial(_record_gpu_use, shifted))

    def lost(self, machine: str, detail: str) -> None:
        self.give_up(machine, detail, only_leased=self.backend.fences_runs)

    def give_up(self, machine: str, detail: str, *, only_leased: bool = False) -> None:
        """Record the machine's runs as lost."""
        runs = self.leased_runs(machine) if only_leased else self.store.runs.open(machine)
        now = self.clock.wall()
        self.exited(
            [Exit(run.name, now, None, "lost", detail) for run in runs if run.machine == machine]
        )

    def leased_runs(self, machine: str) -> list[Run]:
        """The machine's runs that the back end ends by itself if it loses contact."""
        runs = self.store.runs.open(machine) if self.backend.fences_runs else []
        return [run for run in runs if self.store.listing.by_key(run.key).may_run_elsewhere]

    def still_running(self, machine: str, runs: list[str]) -> None:
        for name in runs:
            if (run := self.store.runs.named(name, even_ended=True)) and run.exit:
                self.backend.stop(machine, name, note="was given up while its machine was away")

    def _record_exit(self, exit: Exit, scheduler: Scheduler, now: float) -> None:
        # If it ended while no server ran, the engine has overcharged it, so rebuild that.
        self._is_stale |= exit.ended < self._began and bool(self.store.runs.named(exit.run))
        scheduler.attempts.exited(exit, now)

    # Waiting

    async def until(self, condition: Callable[[], bool], topic: int | str, timeout: float) -> bool:
        """Wait for a condition, which is checked when tasks of that job or account change."""
        changed = asyncio.Event()
        self._watchers[topic].add(changed)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not condition() and not self._closing:
                        await changed.wait()
                        changed.clear()
        finally:
            self._watchers[topic].discard(changed)
            if not self._watchers[topic]:
                del self._watchers[topic]
        return condition()

    async def followed_up(self, number: int) -> None:
        """Wait until no follow-up work is left for the job, or nothing can be stored."""
        while self.scheduler.follow_up.is_pending(number) and not (self.failure or self._closing):
            await self.clock.pause()

    def _announce(self, topics: Iterable[int | str]) -> None:
        for topic in topics if self._watchers else ():
            for watcher in self._watchers.get(topic, ()):
                watcher.set()

    def _set_timer(self, may_start: bool) -> None:
        if self._wakeup:
            self._wakeup[1].cancel()
        self._wakeup = None
        if self.scheduler.follow_up.has_backlog:
            self._wake_in(_BETWEEN_SLICES_SECONDS)
        if (beginning := self.scheduler.follow_up.next_beginning) is not None:
            self._wake_in(beginning - self.now())
        if not may_start:
            self._wake_in(_RETRY_SECONDS)
        elif (wakeup := self.scheduler.engine.next_wakeup()) is not None:
            self._wake_in(wakeup - self.now())

    def _wake_in(self, seconds: float) -> None:
        if self._retry_at:
            seconds = max(seconds, self._retry_at - self.now())
        due = self.clock.monotonic() + seconds
        if self._wakeup and self._wakeup[0] <= due:
            return
        if self._wakeup:
            self._wakeup[1].cancel()
        self._wakeup = due, self.clock.call_later(seconds, self._catch_up)

    def _catch_up(self) -> None:
        self._wakeup = None
        with suppress(StorageError):
            self.step(lambda *_: None, with_backlog=True)


def _record_gpu_use(uses: list[GpuUse], scheduler: Scheduler, _: float) -> None:
    for use in uses:
        if run := scheduler.store.runs.named(use.run, even_ended=True):
            scheduler.store.holdings.add_gpu_use(run, use)


def _save_machines(scheduler: Scheduler, _: float) -> None:
    scheduler.store.machines.save(scheduler.fleet.reports.values())
