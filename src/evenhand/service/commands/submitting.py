"""Adding jobs."""

import re
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from evenhand.model import limits
from evenhand.model.errors import InputError, ServiceError, located
from evenhand.model.resource_names import GPU
from evenhand.protocol.messages import Batch, BatchAccepted, Submission
from evenhand.service.callers import Caller
from evenhand.service.commands.admission import (
    admitted,
    admitted_resources,
    check_backlog,
    with_known_team,
)
from evenhand.service.commands.completing import with_house_rules
from evenhand.service.commands.receipts import Receipt
from evenhand.service.notation import parse_array
from evenhand.service.records import JobId
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.recovery import demand_of
from evenhand.service.scheduling.scheduler import Scheduler
from evenhand.service.store.database import DISK_FULL
from evenhand.service.store.dependencies import END, needs_of
from evenhand.service.store.listing import Listing
from evenhand.service.store.readers import Readers


class _Admitted(NamedTuple):
    submission: Submission
    size: tuple[int, int | None]
    needs: dict[JobId | int, int]
    """Its dependencies. An integer is the index of an earlier job in the same request."""
    notices: list[str]


class Submitting:
    def __init__(self, controller: Controller, readers: Readers) -> None:
        self._controller = controller
        self._readers = readers

    async def submit_batch(self, batch: Batch, caller: Caller) -> BatchAccepted:
        limits.BATCH.check(len(batch.jobs), "The request")
        # Each job is stored with its own copy.
        shared = sum(len(name) + len(value) + 8 for name, value in batch.environment.items())
        limits.BATCH_BYTES.check(shared * len(batch.jobs), "The jobs' environments")
        jobs = [replace(job, environment=batch.environment | job.environment) for job in batch.jobs]
        return await self.submit(jobs, caller)

    async def submit(self, jobs: Sequence[Submission], caller: Caller) -> BatchAccepted:
        """Store all the jobs or none. Returns once their tasks are written, and queued if ready."""
        controller = self._controller
        awaited = await self._resolve_dependencies(jobs, caller)
        receipt = Receipt(controller, caller, jobs, BatchAccepted)
        if not (accepted := receipt.earlier()):
            ready, tasks = list[_Admitted](), 0
            for place, job in enumerate(jobs):
                with located(f"Job #{place}") if len(jobs) > 1 else nullcontext():
                    ready.append(self._admit(job, place, awaited, caller))
                # After each, so that a request that is far too large is refused early.
                tasks += ready[-1].size[0]
                check_room(controller, caller.account, tasks)
            accepted = receipt.step(lambda scheduler, now: _add(scheduler, ready, caller, now))
        for id in accepted.ids:
            await controller.followed_up(int(id))
        return accepted

    async def _resolve_dependencies(
        self, jobs: Sequence[Submission], caller: Caller
    ) -> dict[str, JobId]:
        count = sum(len(needs_of(job)) for job in jobs)
        check_dependency_count(count, self._controller)

        def resolve(db: sqlite3.Connection) -> dict[str, JobId]:
            listing = Listing(db)
            named = {id for job in jobs for id in needs_of(job)}
            return {id: listing.resolve(id)[0] for id in sorted(named) if not id.startswith("#")}

        return await self._readers.run(caller.account, resolve) if count else {}

    def _admit(
        self, submission: Submission, place: int, awaited: dict[str, JobId], caller: Caller
    ) -> _Admitted:
        controller = self._controller
        for extension in controller.extensions:
            submission = extension.admit(submission, controller.config)
        submission, team_notices = with_known_team(submission, caller, controller.config)
        submission = admitted(submission, caller, controller.config)
        size: tuple[int, int | None] = 1, None
        if submission.array is not None:
            positions, at_once = parse_array(submission.array)
            size = len(positions), at_once
        needs = {
            awaited.get(id) or _earlier_place(id, place): need
            for id, need in needs_of(submission).items()
        }
        if not controller.fleet.reports:
            raise ServiceError(
                "The server has no machines yet. `evenhand machines` will list them."
            )
        engine = controller.scheduler.engine
        try:
            submission, notices = with_house_rules(engine, submission)
            resources = admitted_resources(submission.resources, controller.config)
            submission = replace(submission, resources=resources)
            engine.admit(submission.user or "", demand_of(engine, submission), submission.team)
        except InputError as error:
            causes = controller.fleet.warnings()[:3] if submission.resources.get(GPU) else []
            raise InputError(" ".join([str(error), *causes])) from None
        if submission.notify and not shutil.which(sendmail := controller.config.hooks.sendmail):
            notices.append(f"The server has no {sendmail}, so no mail will be sent.")
        submission = replace(submission, after=[], after_any=[], after_failure=[])
        return _Admitted(submission, size, needs, team_notices + notices)


def check_dependency_count(count: int, controller: Controller) -> None:
    if count > (most := controller.config.limits.dependencies):
        raise InputError(
            f"{count:,} dependencies is past the limit of {most:,}. Wait for a whole array, or "
            "ask an admin to raise limits.dependencies."
        )


def check_room(controller: Controller, account: str, tasks: int) -> None:
    store = controller.store
    check_backlog(store.jobs.backlog, account, tasks, controller.config.limits)
    if not store.database.has_room():
        raise ServiceError(store.database.fault() or DISK_FULL)


def _earlier_place(id: str, own: int) -> int:
    if not (re.fullmatch("#[0-9]{1,4}", id) and int(id[1:]) < own):
        raise InputError(f"{id!r:.80} names no earlier job of this request. The first is #0.")
    return int(id[1:])


def _add(scheduler: Scheduler, jobs: list[_Admitted], caller: Caller, now: float) -> BatchAccepted:
    numbers: list[int] = []
    for submission, size, needs, _ in jobs:
        name = submission.name or PurePosixPath(submission.command[0]).name
        earlier = (
            scheduler.store.jobs.unfinished_named(caller.account, name)
            if submission.singleton
            else []
        )
        awaited = dict.fromkeys(map(JobId, earlier), END) | {
            on if isinstance(on, JobId) else JobId(numbers[on]): need for on, need in needs.items()
        }
        numbers.append(scheduler.add(submission, caller.account, size, awaited, now))
    notices = dict.fromkeys(notice for job in jobs for notice in job.notices)
    return BatchAccepted(list(map(str, numbers)), list(notices))
