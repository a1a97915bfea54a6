"""Listing jobs, telling one's story, and waiting for them."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TypeVar

from evenhand.model.errors import InputError
from evenhand.protocol import messages as api
from evenhand.protocol.terms import LONGEST_POLL
from evenhand.service.callers import Caller
from evenhand.service.queries.forecasts import Forecasts
from evenhand.service.records import JobId, Run, Task
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.fleet import Fleet
from evenhand.service.store.dependencies import Dependencies
from evenhand.service.store.journal import Journal, JournalEntry
from evenhand.service.store.listing import Listing
from evenhand.service.store.readers import Readers
from evenhand.service.store.runs import Runs
from evenhand.service.store.steps import Steps

_Result = TypeVar("_Result")
_MOST_COMMAND_CHARACTERS = 1 << 20
_MOST_ARRAY_TRANSITIONS = 1000
MOST_DEPENDENCIES, MOST_STEPS = 100, 1000


class JobQueries:
    def __init__(self, controller: Controller, readers: Readers, forecasts: Forecasts) -> None:
        self._controller, self._readers, self._forecasts = controller, readers, forecasts

    async def page(
        self, wanted: api.JobFilter, caller: Caller, cursor: int, limit: int
    ) -> api.Page:
        def read(listing: Listing) -> tuple[list[Task], list[api.Job]]:
            tasks = listing.page(wanted, caller.account, cursor, limit + 1)
            return tasks, _shown(listing, tasks[:limit], caller, has_next_page=True)

        tasks, jobs = await self._read(caller, read)
        following = tasks[len(jobs) - 1].key if len(tasks) > len(jobs) else None
        return api.Page(await self.with_forecasts(tasks[: len(jobs)], jobs), following)

    async def overview(self, wanted: api.JobFilter, caller: Caller, limit: int) -> api.Overview:
        def read(listing: Listing) -> tuple[list[tuple[Task, int]], list[api.Job]]:
            found = listing.overview(wanted, caller.account, limit + 1)
            return found, _shown(listing, [task for task, _ in found[:limit]], caller)

        found, jobs = await self._read(caller, read)
        return api.Overview(
            await self.with_forecasts([task for task, _ in found[:limit]], jobs),
            {str(task.id): count for task, count in found[:limit] if count > 1},
            len(found) > limit,
        )

    async def job(self, id: str, caller: Caller) -> api.Job:
        listing = self._controller.store.listing
        tasks = [listing.one(id)]
        return (await self.with_forecasts(tasks, _shown(listing, tasks, caller)))[0]

    async def story(self, text: str, caller: Caller) -> api.Story:
        def read(db: sqlite3.Connection) -> tuple[Task, api.Story]:
            listing = Listing(db)
            id, account = listing.resolve(text)
            task, groups, attempts = listing.representative(id), [], []
            if task.id == id:
                entries, attempts = Journal(db).of_task(id), _attempts(Runs(db).of_task(task.key))
                entries = [entry._replace(tasks=1) for entry in entries]
            else:
                entries = Journal(db).of_array(id.number, _MOST_ARRAY_TRANSITIONS)
                groups = groups_of(listing, id.number)
            waits_for = list(map(str, Dependencies(db).of(id.number, MOST_DEPENDENCIES)))
            (job,) = _shown(listing, [task], caller)
            transitions = _transitions(entries, with_notes=caller.manages(account))
            steps = Steps(db).last(task.key, MOST_STEPS) if caller.manages(account) else []
            told = [each.public() for each in steps if not groups]
            return task, api.Story(str(id), job, groups, waits_for, attempts, transitions, told)

        task, story = await self._readers.run(caller.account, read)
        return replace(story, job=(await self.with_forecasts([task], [story.job]))[0])

    async def wait(self, request: api.WaitRequest, caller: Caller) -> api.WaitReply:
        if not request.timeout >= 0:
            raise InputError("The timeout is negative or not a number. Give zero or more seconds.")
        controller, store = self._controller, self._controller.store
        timeout = min(request.timeout, LONGEST_POLL)
        if request.ids is None:
            account = caller.account
            return api.WaitReply(
                await controller.until(
                    lambda: not store.jobs.backlog.tasks[account], account, timeout
                )
            )
        is_pending = Listing.is_unfinished if request.until == "ended" else Listing.is_waiting

        def unfinished(listing: Listing) -> list[JobId]:
            ids = dict.fromkeys(listing.resolve(id)[0] for id in dict.fromkeys(request.ids or ()))
            return [id for id in ids if is_pending(listing, id)]

        def is_over(id: JobId) -> bool:
            return not is_pending(store.listing, id)

        is_quick = len(request.ids) <= 10
        pending = unfinished(store.listing) if is_quick else await self._read(caller, unfinished)
        deadline = controller.clock.monotonic() + timeout
        for count, id in enumerate(pending, 1):
            left = deadline - controller.clock.monotonic()
            if not await controller.until(partial(is_over, id), id.number, left):
                return api.WaitReply(False, list(map(str, pending[count - 1 :])))
            if not count % 500:
                await controller.clock.pause()
        return api.WaitReply(True)

    async def _read(self, caller: Caller, query: Callable[[Listing], _Result]) -> _Result:
        return await self._readers.run(caller.account, lambda db: query(Listing(db)))

    async def with_forecasts(self, tasks: Sequence[Task], jobs: list[api.Job]) -> list[api.Job]:
        found, fleet = await self._forecasts.of(tasks), self._controller.fleet
        return [
            replace(job, forecast=found[task.key])
            if task.key in found
            else flag_unreachable(job, fleet)
            for task, job in zip(tasks, jobs, strict=True)
        ]


def flag_unreachable(job: api.Job, fleet: Fleet) -> api.Job:
    """The job, with the reason `out_of_touch` if it runs on a machine that is down."""
    if job.state != "running" or not (away := fleet.unreachable(job.machines)):
        return job
    then = " It is ended when that answers." * bool(job.reason)
    detail = f"Nothing is heard from {', '.join(away)}, where it may still run.{then}"
    return replace(job, reason="out_of_touch", detail=detail)


def groups_of(listing: Listing, number: int) -> list[api.TaskGroup]:
    shown = ((task.public(), count) for task, count in listing.task_groups(number))
    return [
        api.TaskGroup(count, job.id, job.state, job.reason, None if job.reason else job.exit_code)
        for job, count in shown
    ]


def _shown(
    listing: Listing, tasks: Sequence[Task], caller: Caller, *, has_next_page: bool = False
) -> list[api.Job]:
    """The tasks as the caller sees them, with whole commands up to a budget.

    Past that, the page ends at the caller's own next long command, and other long ones stay cut.
    """
    jobs, letters = [], 0
    for task in tasks:
        job = caller.view(task.public())
        if job.command_is_cut and letters < _MOST_COMMAND_CHARACTERS:
            job = replace(job, command=listing.whole_command(task.id.number), command_is_cut=False)
            letters += sum(len(word) + 4 for word in job.command)
        elif job.command_is_cut and has_next_page and job.user == caller.account:
            break
        jobs.append(job)
    return jobs


def _attempts(runs: list[Run]) -> list[api.Attempt]:
    attempts = []
    for number, group in groupby(runs, lambda run: run.attempt):
        members = list(group)
        exits = [run.exit for run in members if run.exit]
        ending: tuple[float | None, int | None, str | None] = None, None, None
        if len(exits) == len(members):
            cause = min(exits, key=lambda exit: exit.precedence)
            ending = max(exit.ended for exit in exits), cause.code, cause.reason
        machines = [run.machine for run in members]
        attempts.append(api.Attempt(number, machines, members[0].started, *ending))
    return attempts


def _transitions(entries: list[JournalEntry], *, with_notes: bool) -> list[api.Transition]:
    """Journal entries as transitions. Those that one request wrote are merged."""
    told: list[api.Transition] = []
    for before, entry in zip([None, *entries], entries, strict=False):
        status = entry.status
        if before and _is_same_request(before, entry):
            told[-1] = replace(told[-1], tasks=told[-1].tasks + entry.tasks)
        else:
            # Why a task was blocked is not recorded.
            reason = None if status.phase == "blocked" else status.reason(entry.cause)
            note = entry.note if with_notes else None
            told.append(
                api.Transition(
                    entry.time, entry.event, entry.tasks, status.state, reason, entry.by, note
                )
            )
    return told


def _is_same_request(before: JournalEntry, entry: JournalEntry) -> bool:
    is_alike = (before.event, before.status, before.by) == (entry.event, entry.status, entry.by)
    return is_alike and entry.first != before.first and entry.time - before.time < 1
