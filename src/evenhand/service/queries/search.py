"""Finding tasks by several ids, users or names at once."""

import math
import sqlite3
from dataclasses import replace

from evenhand.model import limits
from evenhand.model.errors import InputError
from evenhand.protocol.search import Match, Matches, Search
from evenhand.protocol.terms import LONGEST_PAGE
from evenhand.service.callers import Caller
from evenhand.service.notation import expanded, files_of, format_positions
from evenhand.service.queries.forecasts import Forecasts
from evenhand.service.queries.jobs import MOST_DEPENDENCIES, MOST_STEPS, flag_unreachable
from evenhand.service.records import Task
from evenhand.service.scheduling.controller import Controller
from evenhand.service.store.database import storable
from evenhand.service.store.dependencies import END, FAILURE, SUCCESS, Dependencies
from evenhand.service.store.listing import Listing
from evenhand.service.store.readers import Readers
from evenhand.service.store.steps import Steps

_NEEDS = {SUCCESS: "success", FAILURE: "failure", END: "end"}


class SearchQueries:
    def __init__(self, controller: Controller, readers: Readers, forecasts: Forecasts) -> None:
        self._controller, self._readers, self._forecasts = controller, readers, forecasts

    async def search(self, wanted: Search, caller: Caller) -> Matches:
        limits.RANGES.check(sum("[" in id or "-" in id for id in wanted.ids), "The search")
        if not (0 <= wanted.cursor < 2**53 and math.isfinite(wanted.since or 0)):
            raise InputError("The cursor or the time is out of range. Leave it out.")

        def read(db: sqlite3.Connection) -> tuple[list[Task], list[Match], int | None]:
            listing = Listing(db)
            tasks = listing.search(wanted, caller.account, LONGEST_PAGE)
            following = tasks[-1].key if len(tasks) == LONGEST_PAGE else None
            found = [(task, list[int]()) for task in tasks]
            # With the first page, so that a task which starts meanwhile is not missed.
            if not (wanted.cursor or wanted.apart):
                found += listing.unstarted_groups(wanted, caller.account)
            matches = [_match(db, task, positions, wanted, caller) for task, positions in found]
            return [task for task, _ in found], matches, following

        tasks, matches, following = await self._readers.run(caller.account, read)
        forecasts = await self._forecasts.of(tasks) if wanted.with_forecasts else {}
        for place, (task, match) in enumerate(zip(tasks, matches, strict=True)):
            job = flag_unreachable(match.job, self._controller.fleet)
            if task.key in forecasts:
                job = replace(job, forecast=forecasts[task.key])
            if job is not match.job:
                matches[place] = replace(match, job=job)
        return Matches(matches, following)


def _match(
    db: sqlite3.Connection, task: Task, positions: list[int], wanted: Search, caller: Caller
) -> Match:
    job = task.job
    awaited = Dependencies(db).needs(job.number, MOST_DEPENDENCIES) if task.depends else {}
    match = Match(
        caller.view(task.public()),
        format_positions(positions) if positions else None,
        job.at_once,
        job.requeue_on is not None,
        {str(id): _NEEDS[need] for id, need in awaited.items()},
    )
    if not caller.manages(task.account):
        return match
    first = task.machines[0] if task.machines else "%N"
    steps = Steps(db).last(task.key, MOST_STEPS) if wanted.with_steps else []
    paths = expanded(job.input, task, first), *files_of(task, first)
    input, output, error = (path and storable(path) for path in paths)
    return replace(
        match,
        folder=job.folder and storable(job.folder),
        input=input,
        output=output,
        error=error,
        labels=job.labels,
        steps=[each.public() for each in steps if each.attempt == task.attempt],
    )
