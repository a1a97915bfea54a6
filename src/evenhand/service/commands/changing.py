"""Cancelling, holding, releasing and requeueing jobs, a slice at a time."""

import sqlite3
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from evenhand.model import limits
from evenhand.model.errors import ForbiddenError, InputError
from evenhand.protocol.messages import Changed, JobFilter, Selection
from evenhand.service import transitions
from evenhand.service.callers import Caller
from evenhand.service.records import JobId, TaskRef
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.follow_up import JOB_COST, SLICE
from evenhand.service.scheduling.scheduler import Scheduler
from evenhand.service.store.database import StorageError
from evenhand.service.store.listing import Found, Listing
from evenhand.service.store.readers import Readers

Action = Literal["cancel", "hold", "release", "ask_requeue"]
_ACTIONS = {
    "cancel": Scheduler.cancel,
    "hold": Scheduler.hold,
    "release": Scheduler.release,
    "ask_requeue": Scheduler.requeue,
}
_PHASES = {"waiting": {"blocked", "held", "queued"}, "held": {"held"}, "running": {"running"}}


class _Chosen(NamedTuple):
    tasks: list[tuple[int, int]]
    """Each one's key and job, in order of submission."""
    unchanged: list[str]
    half_written: list[int]
    """Arrays whose submission is still being stored."""


class Changing:
    def __init__(self, controller: Controller, readers: Readers) -> None:
        self._controller = controller
        self._readers = readers

    async def change(self, action: Action, selection: Selection, caller: Caller) -> Changed:
        """Apply the action to the selected tasks. An unknown or forbidden id refuses them all."""
        controller = self._controller
        if selection.user not in (None, caller.account):
            caller.require_admin("change another user's jobs")
        limits.RANGES.check(
            sum(not _is_plain(id) for id in set(selection.ids or ())), "The request"
        )
        choose = partial(_choose, action, selection, caller)
        chosen = await self._readers.run(caller.account, choose)
        if awaited := set(chosen.half_written):
            for number in awaited:
                await controller.followed_up(number)
            chosen = await self._readers.run(caller.account, choose)
        # Newest first, or a later task could start once an earlier one is out of its way.
        is_backwards = action != "release"
        tasks = chosen.tasks[::-1] if is_backwards else chosen.tasks
        changed, ending = [], []
        for count, keys in enumerate(slices(tasks)):
            if count:
                await controller.clock.pause()
            try:
                done = controller.step(partial(_apply, action, keys, caller.account))
            except StorageError as error:
                raise (
                    self._stop_unrecorded(tasks, caller, error) if action == "cancel" else error
                ) from None
            changed.append([str(task.id) for task in done])
            ending.append([str(task.id) for task in done if task.status.phase == "running"])
        for number in {number for _, number in tasks} if action == "release" else ():
            await controller.followed_up(number)
        if unfinished := awaited.intersection(chosen.half_written):
            raise StorageError(f"Job {min(unfinished)} is not wholly stored yet. Try again.")
        order = -1 if is_backwards else 1
        ids, running = (
            [id for part in parts[::order] for id in part] for parts in (changed, ending)
        )
        return Changed(ids, running, chosen.unchanged)

    def _stop_unrecorded(
        self, tasks: list[tuple[int, int]], caller: Caller, error: StorageError
    ) -> StorageError:
        """Stop runs whose cancellation cannot be stored, since they may be filling the disk."""
        controller, keys = self._controller, {key for key, _ in tasks}
        if not (runs := [run for run in controller.store.runs.open() if run.key in keys]):
            return error
        for run in runs:
            controller.backend.stop(
                run.machine, run.name, note=f"was cancelled by {caller.account}"
            )
        running = sorted({run.key for run in runs})

        def record(scheduler: Scheduler, now: float) -> None:
            _apply("cancel", running, caller.account, scheduler, now)

        controller.report(record)
        return StorageError(
            f"The running jobs were stopped, but that is not stored yet, and any waiting ones "
            f"are not cancelled. {error}"
        )


def _choose(
    action: Action, selection: Selection, caller: Caller, db: sqlite3.Connection
) -> _Chosen:
    listing, found, unchanged = Listing(db), dict[int, int](), []
    phases = {status.phase for status, event in transitions.TRANSITIONS if event == action}
    if selection.state:
        phases &= _PHASES[selection.state]
    is_all = selection.ids is None
    wanted = JobFilter(
        user=selection.user,
        name=selection.name,
        mine=is_all and not (selection.user and caller.is_admin),
    )
    half_written, seen, is_changed = listing.half_written(), {}, {}
    for text in [None] if selection.ids is None else dict.fromkeys(selection.ids):
        id, positions = (None, None) if text is None else managed(listing, text, caller)
        if id not in seen:
            seen[id] = [
                each
                for each in listing.unfinished(wanted, id, caller.account, phases)
                # A held task of a placer's job would let the next one overtake it.
                if not (each.placer and action == "hold")
                and selection.attempt in (None, each.attempt)
            ]
            if action == "ask_requeue":
                _check_requeue(listing, {each.number for each in seen[id]})
        if (id, positions) not in is_changed:
            own = within(seen[id], positions)
            found |= {each.key: each.number for each in own}
            is_changed[id, positions] = bool(own)
        if text is not None and not is_changed[id, positions]:
            unchanged.append(text)
    concerned = set(found.values()) if half_written else ()
    return _Chosen(sorted(found.items()), unchanged, [n for n in half_written if n in concerned])


def managed(listing: Listing, text: str, caller: Caller) -> tuple[JobId, frozenset[int] | None]:
    """The job, task or range of tasks that the caller names, and may change."""
    id, owner, positions = listing.resolve_range(text)
    if not caller.manages(owner):
        raise ForbiddenError(f"Job {id} is {owner}'s. Only they or an admin may.")
    return id, positions


def within(tasks: list[Found], positions: frozenset[int] | None) -> list[Found]:
    return tasks if positions is None else [each for each in tasks if each.position in positions]


def _is_plain(id: str) -> bool:
    return id.replace("_", "").strip().isdigit()


def _check_requeue(listing: Listing, numbers: set[int]) -> None:
    for job in (listing.job(number, None) for number in numbers):
        if job.requeue_on is None or job.placer:
            raise InputError(
                f"Job {job.number} cannot be requeued. Cancel it, and submit it again."
            )


def slices(tasks: list[tuple[int, int]]) -> Iterator[list[int]]:
    """The keys of (key, job number) pairs, in groups that each fit one step."""
    keys, cost, last = list[int](), 0, None
    for key, number in tasks:
        if cost >= SLICE:
            yield keys
            keys, cost = [], 0
        keys.append(key)
        cost, last = cost + (1 if number == last else JOB_COST // 2), number
    if keys:
        yield keys


def _apply(
    action: Action, keys: list[int], by: str, scheduler: Scheduler, now: float
) -> list[TaskRef]:
    found = scheduler.store.tasks.with_keys(keys)
    tasks = [task for task in found if transitions.allows(task.status, action)]
    _ACTIONS[action](scheduler, tasks, now, by)
    return tasks
