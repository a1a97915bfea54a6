"""Tells the engine what happened, stores what it decides, and then acts on it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from evenhand.backends.contract import Backend, Exit, Launch
from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.tasks import Demand
from evenhand.model.config import Config
from evenhand.model.errors import InputError, ServiceError
from evenhand.model.machines import Cluster
from evenhand.model.notices import notice
from evenhand.protocol.messages import UNFINISHED, Job, Share, Shares, State, Submission
from evenhand.service.admission import check_submission
from evenhand.service.store import Store

_RETRY_SECONDS = 1.0


class Controller:
    """Runs on one event loop. The store is the truth, and the engine can be rebuilt from it."""

    def __init__(self, store: Store, backend: Backend, cluster: Cluster, config: Config) -> None:
        self.store = store
        self._backend = backend
        self._cluster = cluster
        self._config = config
        self._last_time = 0.0
        self._changed = asyncio.Event()
        self._closing = False
        self._wakeup: asyncio.TimerHandle | None = None
        self._unstored_exits: list[Exit] = []
        self._actions: list[Callable[[], None]] = []
        self._rebuild()

    def submit(self, submission: Submission, account: str) -> Job:
        check_submission(submission)
        resources = {name.lower(): amount for name, amount in submission.resources.items()}
        demand = Demand(self._engine.resources.to_units(resources), submission.time_limit)
        self._engine.check(demand)
        with self._step() as now:
            job = self.store.add(replace(submission, resources=resources), account, now)
            self._engine.submit(int(job.id), job.user, demand, now)
        return job

    def cancel(self, ids: list[str] | None) -> list[Job]:
        """A running job stays running, with the reason `cancelling`, until it is gone."""
        jobs = self.store.jobs(finished_too=False) if ids is None else map(self.store.job, ids)
        chosen = {job.id: job for job in jobs}
        with self._step() as now:
            for job in chosen.values():
                if job.state == "waiting":
                    self._end(job, "cancelled", Exit(_run_name(job), now, None), now)
                elif job.state == "running":
                    self.store.set_reason(job.id, "cancelling")
                    self._actions.append(partial(self._backend.stop, _run_name(job)))
        return [self.store.job(job) for job in chosen]

    async def wait(self, ids: list[str] | None, timeout: float) -> bool:
        pending = [self.store.job(job).id for job in ids or ()]

        def finished() -> bool:
            while pending and self.store.job(pending[-1]).state not in UNFINISHED:
                pending.pop()
            return not (self.store.any_unfinished() if ids is None else pending)

        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not finished() and not self._closing:
                    await self._changed.wait()
        return finished()

    def shares(self) -> Shares:
        counts = self.store.unfinished_counts()
        users = [
            Share(
                running=counts.get((standing.user, "running"), 0),
                waiting=counts.get((standing.user, "waiting"), 0),
                **standing._asdict(),
            )
            for standing in sorted(self._engine.standings())
        ]
        return Shares(self._engine.policy.name, self._cluster.totals, users)

    def close(self) -> None:
        """Start nothing more, and answer those who wait."""
        self._closing = True
        self._announce()

    def connected(self) -> None:
        for job in self.store.jobs(finished_too=False):
            if job.reason == "cancelling":
                self._backend.stop(_run_name(job))
            elif job.state == "running":
                self._backend.start(self._launch(job))
        self._catch_up()

    def exited(self, exits: list[Exit]) -> None:
        self._unstored_exits += exits
        self._catch_up()

    def _catch_up(self) -> None:
        try:
            with self._step() as now:
                for exit in self._unstored_exits:
                    self._record_exit(exit, now)
        except ServiceError as error:
            notice(str(error))
        else:
            self._unstored_exits.clear()

    def _record_exit(self, exit: Exit, now: float) -> None:
        job = self.store.find(exit.run.partition(".")[0])
        if job and job.state == "running" and _run_name(job) == exit.run:
            if job.reason == "cancelling" and exit.reason == "stopped":
                self._end(job, "cancelled", replace(exit, reason=None), now)
            else:
                self._end(job, "failed" if exit.code or exit.reason else "done", exit, now)
        self._actions.append(partial(self._backend.forget, exit.run))

    def _end(self, job: Job, state: State, exit: Exit, now: float) -> None:
        self.store.end(job.id, state, exit, now)
        if job.id not in self._unplaceable:
            self._engine.finish(int(job.id), now)

    @contextmanager
    def _step(self) -> Iterator[float]:
        """One instant: the body's events and the decisions that follow are stored together."""
        now = self._now()
        try:
            with self.store.transaction():
                yield now
                for start in [] if self._closing else self._engine.decide(now):
                    launch = self._launch(self.store.start(start.task, start.machines, now))
                    self._actions.append(partial(self._backend.start, launch))
        except Exception as error:
            self._actions.clear()
            self._rebuild()
            self._wake_in(_RETRY_SECONDS)
            if isinstance(error, sqlite3.Error):
                raise ServiceError(f"The server cannot store its state: {error}.") from error
            raise
        actions, self._actions = self._actions, []
        for action in actions:
            action()
        if (wakeup := self._engine.next_wakeup()) is not None:
            self._wake_in(wakeup - now)
        self._announce()

    def _now(self) -> float:
        # The wall clock can step back, and no two steps may share an instant.
        self._last_time = max(time.time(), self._last_time + 1e-6)
        return self._last_time

    def _wake_in(self, seconds: float) -> None:
        if self._wakeup:
            self._wakeup.cancel()
        if not self._closing:
            self._wakeup = asyncio.get_running_loop().call_later(seconds, self._catch_up)

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _rebuild(self) -> None:
        self._engine = Engine(self._cluster, Policy.named(self._config.policy), self._config)
        self._unplaceable: set[str] = set()
        now = self._now()
        for job in self.store.jobs(finished_too=False):
            try:
                self._restore(job, now)
            except InputError as error:
                self._unplaceable.add(job.id)
                notice(f"Job {job.id} waits for a server with other machines. {error}")

    def _restore(self, job: Job, now: float) -> None:
        resources = self._engine.resources
        if job.state == "waiting":
            demand = Demand(resources.to_units(job.resources), job.time_limit)
            self._engine.submit(int(job.id), job.user, demand, now)
            return
        # The machines may have been declared anew. The job is on this computer all the same.
        names = [machine.name for machine in self._cluster.machines]
        machines = tuple(name if name in names else names[0] for name in job.machines)
        held = {name: job.resources.get(name, 0.0) for name in resources.names}
        demand = Demand(resources.to_units(held), job.time_limit)
        self._engine.adopt(int(job.id), job.user, demand, machines, now)

    def _launch(self, job: Job) -> Launch:
        submission = self.store.submission(job.id)
        return Launch(
            run=_run_name(job),
            machine=job.machines[0],
            command=submission.command,
            folder=submission.folder,
            environment={**submission.environment, "EVENHAND_JOB_ID": job.id},
            umask=submission.umask,
            log=job.id,
            separate_stderr=submission.separate_stderr,
            time_limit=job.time_limit,
        )


def _run_name(job: Job) -> str:
    return f"{job.id}.{job.attempt}"
