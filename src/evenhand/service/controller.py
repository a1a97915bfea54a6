"""One step at a time: tell the engine what happened, store what it decides, and then act."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from evenhand.backends.contract import Backend, Exit, MachineReport
from evenhand.model.config import Config
from evenhand.model.errors import InputError, ServiceError
from evenhand.model.notices import notice
from evenhand.service import metrics
from evenhand.service.fleet import Fleet
from evenhand.service.lifecycle import Lifecycle
from evenhand.service.store import Store

_RETRY_SECONDS = 2.0
_BURST_SECONDS = 0.01


class Controller:
    """Runs on one event loop. The store is the truth, and the engine can be rebuilt from it."""

    def __init__(self, store: Store, backend: Backend, fleet: Fleet, config: Config) -> None:
        self.store = store
        self.backend = backend
        self._began = self._last_time = self._last_step = time.time()
        self._changed = asyncio.Event()
        self._closing = False
        self._wakeup: asyncio.TimerHandle | None = None
        self._unstored: list[Callable[[float], None]] = [self._save_machines]
        """What the back end has reported. It is kept until a step has stored it."""
        self.lifecycle: Lifecycle
        self._rebuild(fleet, config)

    @property
    def fleet(self) -> Fleet:
        return self.lifecycle.fleet

    @property
    def config(self) -> Config:
        return self.lifecycle.config

    def now(self) -> float:
        # The wall clock can step back, and no two steps may share an instant.
        self._last_time = max(time.time(), self._last_time + 1e-6)
        return self._last_time

    @contextmanager
    def step(self) -> Iterator[float]:
        """One instant: the body's events and the decisions that follow are stored together.

        Refuse a request before the step, since a failure within it costs a new engine.
        """
        now, lifecycle = self.now(), self.lifecycle
        may_start = self.store.has_room() and not self._closing
        try:
            if lifecycle.is_stale:
                raise ServiceError("The server is recovering from a fault. Try again.")
            with metrics.STEPS.time(), self.store.transaction():
                # The body comes first, since it acts on what it read before the step.
                yield now
                for event in self._unstored:
                    event(now)
                lifecycle.settle(now)
                if may_start:
                    lifecycle.decide(now)
                lifecycle.save_memory()
        except Exception as error:
            # In case the rebuild fails too: orders that were rolled back must never be given.
            lifecycle.is_stale = True
            self._wake_in(_RETRY_SECONDS)
            self._rebuild(self.fleet, self.config, delay=_RETRY_SECONDS)
            if isinstance(error, sqlite3.Error):
                raise ServiceError(f"The server cannot store its state: {error}.") from error
            raise
        self._unstored.clear()
        self._last_step = now
        self._cancel_wakeup()
        lifecycle.orders.give()
        if not may_start:
            self._wake_in(_RETRY_SECONDS)
        elif (wakeup := lifecycle.engine.next_wakeup()) is not None:
            self._wake_in(wakeup - now)
        if lifecycle.is_stale:
            self._rebuild(self.fleet, self.config)
        self._announce()

    def reconfigure(self, fleet: Fleet, config: Config) -> None:
        """Changes nothing if the two do not go together."""
        before = self.lifecycle
        self.lifecycle = Lifecycle(self.store, self.backend, fleet, config, self.now(), before)
        self._wake_in(0)

    def _rebuild(self, fleet: Fleet, config: Config, delay: float = 0.0) -> None:
        self.lifecycle = Lifecycle(self.store, self.backend, fleet, config, self.now())
        self._wake_in(delay)

    async def until(self, condition: Callable[[], bool], timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition() and not self._closing:
                    await self._changed.wait()
        return condition()

    def close(self) -> None:
        """Start nothing more, and answer those who wait."""
        self._closing = True
        self._announce()

    def found(self, reports: list[MachineReport]) -> None:
        fleet = self.fleet.updated(reports)
        if fleet == self.fleet:
            return
        if fleet.cluster == self.fleet.cluster:
            self.lifecycle.fleet = fleet
            fleet.tell(self.lifecycle.engine, self.store.machines.drained(), self.now())
        else:
            try:
                self.reconfigure(fleet, self.config)
            except InputError as error:
                notice(f"A new machine cannot be used. {error}")
                self.found(
                    [each for each in reports if each.machine in self.fleet.cluster.machines]
                )
        self._report(self._save_machines)

    def connected(self, machine: str | None) -> None:
        self._report(lambda _: self.lifecycle.repeat_orders(machine))

    def exited(self, exits: list[Exit]) -> None:
        self._report(*(partial(self._record_exit, exit) for exit in exits))

    def lost(self, machine: str, detail: str) -> None:
        now = self.now()
        runs = self.store.runs.open(machine)
        self.exited(
            [Exit(run.name, now, None, "lost", detail) for run in runs if run.machine == machine]
        )

    def moved(self, run: str, machine: str, failure: str | None) -> None:
        self._report(lambda now: self.lifecycle.end_move(run, machine, failure, now))

    def _record_exit(self, exit: Exit, now: float) -> None:
        self.lifecycle.exited(exit, now)
        # The engine has charged it for all the time that no server ran.
        self.lifecycle.is_stale |= exit.ended < self._began

    def _save_machines(self, _: float) -> None:
        self.store.machines.save(self.fleet.reports.values())

    def _report(self, *events: Callable[[float], None]) -> None:
        """Reports that come together share a step, and so one write to the disk."""
        self._unstored += events
        # With no task waiting for the room, they may go with the next of a burst of requests.
        is_urgent = self.lifecycle.engine.count_waiting() > 0
        self._wake_in(0 if is_urgent else _BURST_SECONDS - (self.now() - self._last_step))

    def _catch_up(self) -> None:
        self._wakeup = None
        try:
            with self.step():
                pass
        except ServiceError as error:
            notice(str(error))

    def _wake_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._wakeup and self._wakeup.when() <= loop.time() + seconds:
            return
        self._cancel_wakeup()
        self._wakeup = loop.call_later(seconds, self._catch_up)

    def _cancel_wakeup(self) -> None:
        if self._wakeup:
            self._wakeup.cancel()
        self._wakeup = None

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
