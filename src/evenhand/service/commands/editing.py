"""Changing what a job asks for, and running its failed tasks again."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from evenhand.model import limits
from evenhand.model.errors import ForbiddenError, InputError
from evenhand.model.units import describe_amounts, format_duration
from evenhand.protocol.messages import Changed, Edit, JobFilter
from evenhand.service import transitions
from evenhand.service.callers import Caller
from evenhand.service.commands import admission, keepers
from evenhand.service.commands.changing import managed, slices, within
from evenhand.service.commands.completing import complete
from evenhand.service.commands.submitting import check_dependency_count, check_room
from evenhand.service.notation import with_name
from evenhand.service.records import JobId, JobRecord, Task, TaskRef
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.recovery import demand_of, time_held
from evenhand.service.scheduling.scheduler import Scheduler
from evenhand.service.store.database import storable
from evenhand.service.store.dependencies import FAILURE, SUCCESS, Dependencies, needs_of
from evenhand.service.store.listing import Listing
from evenhand.service.store.readers import Readers

_OF_PLACEMENT = {
    "partitions": "partitions",
    "constraint": "constraint",
    "only_on": "only",
    "not_on": "avoid",
}
# The fields of an edit that each task has for itself. The others belong to the whole job.
_OF_A_TASK = {"resources", "gpu_models", "time_limit", "nodes", "priority", "first", *_OF_PLACEMENT}
_WHILE_RUNNING = {"time_limit", "priority", "name"}


class _Chosen(NamedTuple):
    id: JobId
    is_whole_job: bool
    waiting: list[int]
    """The keys of the waiting tasks, or for a retry of the failed ones."""
    running: list[int]
    edits: set[str | None]
    """The distinct edits that those tasks have already."""
    awaited: dict[JobId, int]


class Editing:
    def __init__(self, controller: Controller, readers: Readers) -> None:
        self._controller, self._readers, self._store = controller, readers, controller.store

    async def update(self, text: str, edit: Edit, caller: Caller) -> Changed:
        given = _given(edit)
        if not given:
            raise InputError("There is nothing to change. Give a new value, such as a time limit.")
        await self._controller.followed_up(self._store.listing.resolve_range(text)[0].number)
        chosen = await self._choose(text, edit, caller, is_retry=False)
        if not (chosen.waiting or chosen.running):
            raise InputError(
                f"Job {text} has ended. `evenhand retry` runs failed tasks again. "
                "A cancelled job must be submitted again."
            )
        if not chosen.waiting and given - _WHILE_RUNNING:
            raise InputError(
                f"Job {text} is running, so only its time limit, name and priority can change. "
                "To change the rest, cancel it and submit it again."
            )
        for key in chosen.running if edit.time_limit is not None else ():
            await self._check_running(self._store.listing.by_key(key), edit, caller)
        self._check_request(chosen, edit, caller)
        if given - _OF_A_TASK:
            # Again, since another request may have closed a loop meanwhile.
            _check_loop(self._store.dependencies, chosen.id, chosen.awaited)
            self._controller.step(partial(_edit_job, chosen, edit, caller.account))
        keys = chosen.waiting + chosen.running * bool(given & _WHILE_RUNNING)
        return await self._in_slices(chosen, keys, partial(self._edit_tasks, edit, caller))

    async def retry(self, text: str, edit: Edit, caller: Caller) -> Changed:
        """Run the failed tasks again, with the edit applied."""
        if _given(edit) - _OF_A_TASK:
            raise InputError("A retry can change only what a task asks for. Use `update` after it.")
        chosen = await self._choose(text, edit, caller, is_retry=True)
        if not chosen.waiting:
            return Changed([], [], [text])
        if not self._store.jobs.has_submission(chosen.id.number):
            kept = format_duration(self._controller.config.keep_failed)
            raise InputError(
                f"The environment of job {chosen.id.number} is gone: it is kept for {kept} after a "
                "failure. Submit the job again."
            )
        if self._store.jobs.submission(chosen.id.number).stdin:
            raise InputError(
                f"Job {chosen.id} had a terminal or piped input. Run it again by hand."
            )
        self._check_request(chosen, edit, caller)
        owner = self._store.listing.first(chosen.id).account
        check_room(self._controller, owner, len(chosen.waiting))

        def apply(keys: list[int], scheduler: Scheduler, now: float) -> list[TaskRef]:
            tasks = scheduler.store.tasks.with_keys(keys)
            if not scheduler.store.jobs.has_submission(chosen.id.number):
                return []
            tasks = [task for task in tasks if transitions.allows(task.status, "retry")]
            scheduler.retry(tasks, now, caller.account)
            self._edit_tasks(edit, caller, [task.key for task in tasks], scheduler, now)
            return tasks

        return await self._in_slices(chosen, chosen.waiting, apply)

    async def _in_slices(
        self,
        chosen: _Chosen,
        keys: list[int],
        apply: Callable[[list[int], Scheduler, float], list[TaskRef]],
    ) -> Changed:
        changed: list[str] = []
        for count, part in enumerate(slices([(key, chosen.id.number) for key in sorted(keys)])):
            if count:
                await self._controller.clock.pause()
            changed += [str(task.id) for task in self._controller.step(partial(apply, part))]
        await self._controller.followed_up(chosen.id.number)
        return Changed(changed, [], [] if changed else [str(chosen.id)])

    async def _choose(self, text: str, edit: Edit, caller: Caller, *, is_retry: bool) -> _Chosen:
        _check_values(edit)
        if edit.first is not None:
            caller.require_admin("put a job first")
        check_dependency_count(len(needs_of(edit)), self._controller)

        def choose(db: sqlite3.Connection) -> _Chosen:
            listing = Listing(db)
            id, positions = managed(listing, text, caller)
            if listing.job(id.number, None).placer:
                raise InputError(f"Job {id} is a pipeline, which cannot be changed or retried.")
            unfinished = partial(listing.unfinished, JobFilter(), id, caller.account)
            found = listing.failed(id) if is_retry else unfinished(("blocked", "held", "queued"))
            waiting, running = (
                [each.key for each in within(tasks, positions)]
                for tasks in (found, [] if is_retry else unfinished(["running"]))
            )
            awaited = {listing.resolve(other)[0]: need for other, need in needs_of(edit).items()}
            _check_loop(Dependencies(db), id, awaited)
            edits = set(map(dict(listing.edits(id.number)).get, waiting))
            is_whole_job = id.position is None and positions is None
            return _Chosen(id, is_whole_job, waiting, running, edits, awaited)

        chosen = await self._readers.run(caller.account, choose)
        if _given(edit) - _OF_A_TASK and not chosen.is_whole_job:
            raise InputError(
                "An array's tasks share their name, dependencies, throttle and time to begin. "
                f"Name the whole array, {chosen.id.number}."
            )
        return chosen

    def _check_request(self, chosen: _Chosen, edit: Edit, caller: Caller) -> None:
        controller, number = self._controller, chosen.id.number
        for extension in controller.extensions:
            extension.admit_edit(edit)
        for edited in chosen.edits:
            merged = self._completed(number, self._merged(number, edited, edit), edit, caller)
            job = self._store.listing.job(number, merged)
            if edit.first and job.is_spare:
                raise InputError(f"Job {number} is preemptible, so it goes before nobody's.")
            engine = controller.scheduler.engine
            engine.admit(job.user, demand_of(engine, job), job.team)

    async def _check_running(self, task: Task, edit: Edit, caller: Caller) -> None:
        if task.status.phase != "running" or task.status.is_being_stopped:
            return
        if edit.time_limit and edit.time_limit <= (
            ran := self._controller.now() - (task.started or 0)
        ):
            raise InputError(
                f"Job {task.id} has run for {format_duration(ran)} already. Give a longer limit, "
                "or cancel it."
            )
        if objection := self._objection(task.key, task.job, edit, caller):
            raise ForbiddenError(f"Only an admin may raise job {task.id}'s limit: {objection}.")
        # A keeper of the first release would go by the old limit.
        await keepers.ask_all(self._controller, task, {"ask": "steps"})

    def _objection(self, key: int, job: JobRecord, edit: Edit, caller: Caller) -> str | None:
        if caller.is_admin or edit.time_limit is None:
            return None
        limit, controller = time_held(edit.time_limit or None, job.kill_after), self._controller
        return controller.scheduler.engine.objection_to_limit(key, limit, controller.now())

    def _edit_tasks(
        self, edit: Edit, caller: Caller, keys: list[int], scheduler: Scheduler, now: float
    ) -> list[TaskRef]:
        tasks = [each for each in self._store.tasks.with_keys(keys) if each.status.phase != "ended"]
        alike: defaultdict[tuple[str | None, bool], list[TaskRef]] = defaultdict(list)
        for task in tasks:
            alike[task.edited, task.status.phase == "running"].append(task)
        left_out = set()
        for (edited, is_running), group in alike.items():
            number = group[0].id.number
            own = Edit(time_limit=edit.time_limit, priority=edit.priority) if is_running else edit
            if not (_given(own) & _OF_A_TASK and (merged := self._merged(number, edited, own))):
                continue
            if not is_running:
                merged = self._completed(number, merged, edit, caller) or merged
            job, note = self._store.listing.job(number, merged), _describe(own, merged)
            # Running tasks go one at a time, since raising one's limit may rule out the next's.
            for part in ([task] for task in group) if is_running else [group]:
                if is_running and self._objection(part[0].key, job, edit, caller):
                    left_out.add(part[0].key)
                else:
                    scheduler.edit(part, merged, now, caller.account, note)
        return [task for task in tasks if task.key not in left_out]

    def _merged(self, number: int, edited: str | None, edit: Edit) -> str | None:
        """A task's edited columns, with this edit on top."""
        columns: dict[str, Any] = json.loads(edited or "{}")
        if edit.resources is not None:
            asked = self._store.listing.job(number, edited).resources
            asked = asked | {name.lower(): amount for name, amount in edit.resources.items()}
            resources = admission.admitted_resources(asked, self._controller.config)
            columns["resources"] = json.dumps(resources, sort_keys=True)
        if edit.gpu_models is not None:
            columns["gpu_models"] = json.dumps(admission.admitted_gpu_models(edit.gpu_models))
        if edit.time_limit is not None:
            columns["time_limit"] = edit.time_limit or None
        columns |= {name: getattr(edit, name) for name in _given(edit) & {"nodes", "priority"}}
        if edit.first is not None:
            columns["priority"] = limits.FIRST if edit.first else edit.priority or 0
        if names := _given(edit) & _OF_PLACEMENT.keys():
            changes = {_OF_PLACEMENT[name]: getattr(edit, name) for name in names}
            placement = self._store.listing.job(number, edited).placement._replace(**changes)
            columns["placement"] = json.dumps(placement)
        return json.dumps(columns, sort_keys=True) if columns else None

    def _completed(self, number: int, edited: str | None, edit: Edit, caller: Caller) -> str | None:
        """The edited columns after the house rules. An admin may give any time limit."""
        if not _given(edit) & {"resources", "time_limit", "nodes", *_OF_PLACEMENT}:
            return edited
        job, columns = self._store.listing.job(number, edited), json.loads(edited or "{}")
        is_exempt = caller.is_admin and edit.time_limit is not None
        done = complete(
            self._controller.scheduler.engine, replace(job, time_limit=None) if is_exempt else job
        )
        columns |= {"resources": json.dumps(done.resources, sort_keys=True)}
        if done.placement != job.placement:
            columns["placement"] = json.dumps(done.placement)
        return json.dumps(
            columns | ({} if is_exempt else {"time_limit": done.time_limit}), sort_keys=True
        )


def _given(edit: Edit) -> set[str]:
    return {name for name, value in vars(edit).items() if value is not None}


def _check_values(edit: Edit) -> None:
    admission.check_name("name", edit.name)
    admission.check_priority_and_begin(edit.priority or 0, edit.begin)
    if not 0 <= (edit.time_limit or 0) <= limits.MOST_SECONDS:
        raise InputError("The time limit is out of range. Give one above zero, or 0 for none.")
    if edit.nodes is not None and not 1 <= edit.nodes <= limits.MACHINES.most:
        raise InputError(
            f"The number of nodes is out of range. Give 1 to {limits.MACHINES.most:,}."
        )
    if not 0 <= (edit.at_once or 0) <= limits.ARRAY_TASKS.most:
        raise InputError("The number of tasks at once is out of range. Give 0 for no limit.")


def _check_loop(dependencies: Dependencies, id: JobId, awaited: dict[JobId, int]) -> None:
    if awaited and dependencies.leads_to({each.number for each in awaited}, id.number):
        raise InputError(f"Job {id} would then wait for itself. Name other jobs.")


def _edit_job(chosen: _Chosen, edit: Edit, by: str, scheduler: Scheduler, now: float) -> None:
    store, number = scheduler.store, chosen.id.number
    job, notes = store.listing.job(number, None), []
    if not store.jobs.tally(number):
        return
    if edit.name is not None:
        files = json.dumps([with_name(pattern, job.name) for pattern in job.files])
        store.amend_job(number, name=storable(edit.name), files=files)
        notes.append(f"Its name is now {edit.name}.")
    if edit.at_once is not None:
        store.amend_job(number, at_once=edit.at_once or None)
        notes.append(f"It may run {edit.at_once or 'any number of'} tasks at once.")
    if edit.begin is not None:
        store.amend_job(number, begin_at=edit.begin or None)
        notes.append(f"It may begin in {format_duration(max(edit.begin - now, 0))}.")
    if (edit.after, edit.after_any, edit.after_failure) != (None, None, None):
        # Leave out those that are met already, or the job would lose its place in the queue.
        awaited = {
            id: need
            for id, need in chosen.awaited.items()
            if store.listing.is_unfinished(id)
            or need == (SUCCESS if store.listing.has_failed(id) else FAILURE)
        }
        store.dependencies.clear(number)
        store.dependencies.add(number, awaited)
        scheduler.follow_up.add(*awaited)
        notes.append(f"It now waits for {len(awaited):,} jobs.")
    first = store.tasks.with_keys([min(chosen.waiting or chosen.running)])
    store.tasks.note("update", first, now, by, " ".join(notes))
    scheduler.follow_up.add(number)


def _describe(edit: Edit, edited: str) -> str:
    columns, parts = json.loads(edited), []
    if edit.resources is not None:
        parts.append(describe_amounts(json.loads(columns["resources"]), frozenset({"memory"})))
    if edit.gpu_models is not None:
        parts.append("|".join(json.loads(columns["gpu_models"])) or "any GPU model")
    if edit.time_limit is not None:
        limit = edit.time_limit
        parts.append(f"up to {format_duration(limit)}" if limit else "no time limit")
    parts += [f"{name} {columns[name]}" for name in sorted(_given(edit) & {"nodes", "priority"})]
    for name in sorted(_given(edit) & _OF_PLACEMENT.keys()):
        value = getattr(edit, name)
        parts.append(f"{name} {(value if isinstance(value, str) else ','.join(value)) or 'none'}")
    if edit.first is not None:
        parts.append("before everyone's jobs" if edit.first else "in its own place")
    return f"Now: {', '.join(parts)}."
