"""Tells the engine what happened, stores what it decides, and then acts on it."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from evenhand.backends.contract import Backend, Exit, Launch
from evenhand.engine.explain import explain
from evenhand.engine.standings import standings
from evenhand.engine.tasks import Decision, Start
from evenhand.model.config import Config
from evenhand.model.errors import ServiceError
from evenhand.model.machines import GPU, Cluster
from evenhand.model.notices import notice
from evenhand.protocol.messages import UNFINISHED, Job, Share, Shares, State, Submission, WhyReply
from evenhand.service.admission import admitted
from evenhand.service.recovery import demand_of, recover
from evenhand.service.store import Store

_RETRY_SECONDS = 1.0
_STOPPING = ("cancelling", "evicting")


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
        submission = admitted(submission, account, self._config)
        demand = demand_of(self._engine, submission)
        self._engine.admit(submission.user or account, demand, submission.team)
        with self._step() as now:
            job = self.store.add(submission, account, now)
            self._engine.submit(int(job.id), job.user, demand, now, job.team)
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
        users = [Share(**each._asdict()) for each in standings(self._engine, self._now())]
        users.sort(key=lambda share: (share.team or "", share.user))
        return Shares(self._engine.policy.name, self._cluster.totals, users)

    def why(self, id: str) -> WhyReply:
        job = self.store.job(id)
        if job.id in self._refused:
            return WhyReply(replace(job, detail=self._refused[job.id]), None)
        waiting = job.state == "waiting"
        return WhyReply(job, explain(self._engine, int(id), self._now(), str) if waiting else None)

    def close(self) -> None:
        """Start nothing more, and answer those who wait."""
        self._closing = True
        self._announce()

    def connected(self) -> None:
        for job in self.store.jobs(finished_too=False):
            if job.reason in _STOPPING:
                self._backend.stop(_run_name(job), evicting=job.reason == "evicting")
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
            stopped = exit.reason in ("stopped", "evicted")
            if stopped and job.reason == "cancelling":
                self._end(job, "cancelled", replace(exit, reason=None), now)
            elif stopped and job.reason == "evicting":
                self.store.requeue(job.id, exit)
                self._engine.requeue(int(job.id), now)
            else:
                self._end(job, "failed" if exit.code or exit.reason else "done", exit, now)
        self._actions.append(partial(self._backend.forget, exit.run))

    def _end(self, job: Job, state: State, exit: Exit, now: float) -> None:
        self.store.end(job.id, state, exit, now)
        if job.id not in self._refused:
            self._engine.finish(int(job.id), now)

    @contextmanager
    def _step(self) -> Iterator[float]:
        """One instant: the body's events and the decisions that follow are stored together."""
        now = self._now()
        try:
            with self.store.transaction():
                yield now
                for decision in [] if self._closing else self._engine.decide(now):
                    self._carry_out(decision, now)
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

    def _carry_out(self, decision: Decision, now: float) -> None:
        if isinstance(decision, Start):
            launch = self._launch(self.store.start(decision, now))
            self._actions.append(partial(self._backend.start, launch))
        elif (job := self.store.job(str(decision.task))).reason not in _STOPPING:
            self.store.set_reason(job.id, "evicting")
            self._actions.append(partial(self._backend.stop, _run_name(job), evicting=True))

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
        self._engine, self._refused = recover(self.store, self._cluster, self._config, self._now())
        for job, reason in self._refused.items():
            notice(f"Job {job} cannot start on this server. {reason}")

    def _launch(self, job: Job) -> Launch:
        submission = self.store.submission(job.id)
        given = {"EVENHAND_JOB_ID": job.id}
        if self._cluster.totals.get(GPU):
            given["CUDA_VISIBLE_DEVICES"] = ",".join(
                map(str, job.devices[0] if job.devices else ())
            )
        return Launch(
            run=_run_name(job),
            machine=job.machines[0],
            command=submission.command,
            folder=submission.folder,
            environment=submission.environment | given,
            umask=submission.umask,
            log=job.id,
            separate_stderr=submission.separate_stderr,
            time_limit=job.time_limit,
            eviction_grace=self._config.grace,
        )


def _run_name(job: Job) -> str:
    return f"{job.id}.{job.attempt}"
