"""The work that follows a change: writing and queueing arrays, and settling dependencies.

There may be any amount of it, so a step does only a slice. All of it can be found again from the
store, so a crash between slices loses nothing.
"""

import heapq
from collections import OrderedDict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from evenhand.service.notation import parse_array
from evenhand.service.records import JobId, JobRecord
from evenhand.service.store import Store
from evenhand.service.store.dependencies import FAILURE, SUCCESS

if TYPE_CHECKING:
    from evenhand.service.scheduling.scheduler import Scheduler

SLICE = 1000
"""The work of one step, in tasks."""
JOB_COST = 20
"""A job of its own costs as much as this many tasks of an array."""

Work = int | JobId
"""A job's number, to advance its tasks; or an id, to review the dependencies on it."""


class FollowUp:
    """The queue of that work. What the present step caused goes before the backlog."""

    def __init__(self, scheduler: "Scheduler", store: Store) -> None:
        self._scheduler = scheduler
        self._store = store
        self._fresh: OrderedDict[Work, None] = OrderedDict()
        awaited, jobs = store.dependencies.all_awaited(), store.jobs.with_tasks_to_queue()
        self._left: OrderedDict[Work, None] = OrderedDict.fromkeys([*awaited, *jobs])
        self._positions: dict[int, Sequence[int | None]] = {}
        self._beginnings: list[tuple[float, int]] = []
        self._known_beginnings: set[tuple[float, int]] = set()

    @property
    def has_backlog(self) -> bool:
        return bool(self._left)

    @property
    def next_beginning(self) -> float | None:
        return self._beginnings[0][0] if self._beginnings else None

    def is_pending(self, work: Work) -> bool:
        return work in self._left

    def add(self, *work: Work) -> None:
        self._fresh.update(dict.fromkeys(work))

    def run(self, now: float, *, with_backlog: bool) -> None:
        while self._beginnings and self._beginnings[0][0] <= now:
            self._known_beginnings.remove(due := heapq.heappop(self._beginnings))
            self.add(due[1])
        budget = 2 * SLICE + 2 * JOB_COST
        while budget > 0 and (queue := self._fresh or (with_backlog and self._left)):
            work, _ = queue.popitem(last=False)
            if work in self._left:
                del self._left[work]
            if isinstance(work, JobId):
                cost, is_done = self._review(work)
            else:
                cost, is_done = self._advance(work, now)
                self._store.tasks.changed.add(work)
            budget -= cost
            if not is_done:
                self._left[work] = None
        self._left.update(self._fresh)
        self._fresh.clear()

    def write_tasks(self, number: int, new: int, most: int, now: float) -> int:
        """Store up to `most` of the job's `new` unwritten tasks, and return how many."""
        submission = self._store.jobs.submission(number)
        if number not in self._positions:
            array = submission.array
            self._positions[number] = [None] if array is None else parse_array(array)[0]
        positions = self._positions[number] if new > most else self._positions.pop(number)
        start = len(positions) - new
        written = positions[start : start + most]
        self._store.tasks.add(number, written, held=submission.hold, now=now)
        return len(written)

    def _advance(self, number: int, now: float) -> tuple[int, bool]:
        """Write, queue, block or cancel a slice of a job's tasks. Returns (cost, is_done)."""
        store, cost = self._store, JOB_COST
        if (tally := store.jobs.tally(number)) and tally.new:
            cost += self.write_tasks(number, tally.new, SLICE, now)
            if tally.new > SLICE:
                return cost, False
            tally = store.jobs.tally(number)
        if not tally or not (tally.blocked or tally.held or tally.queued):
            return cost, True
        depends = bool(store.dependencies.of(number, 1))
        if depends and (failed := store.dependencies.broken(number)):
            tasks = store.tasks.some_of(number, SLICE, only_waiting=True)
            needed = "succeed" if store.listing.has_failed(failed) else "fail"
            self._scheduler.abandon(tasks, f"Job {failed} did not {needed}.", now)
            return cost + len(tasks), True
        job = store.listing.job(number, None)
        room = tally.blocked if job.at_once is None else job.at_once - tally.queued - tally.running
        if self._is_early(job, now) or depends:
            room = -tally.queued
        # Only an edit leaves too many in line.
        if (count := min(-room, tally.queued, SLICE)) > 0:
            self._scheduler.block(store.tasks.last_in(number, "queued", count), now)
        elif (count := min(room, tally.blocked, SLICE)) > 0:
            self._scheduler.enqueue(job, store.tasks.first_in(number, "blocked", count), now)
        return cost + max(count, 0), count < SLICE

    def _is_early(self, job: JobRecord, now: float) -> bool:
        """Whether the job's time to begin is still to come. If so, a wake-up is set for it."""
        if job.begin_at is None:
            return False
        if job.begin_at <= now:
            self._store.amend_job(job.number, begin_at=None)
        elif (beginning := (job.begin_at, job.number)) not in self._known_beginnings:
            self._known_beginnings.add(beginning)
            heapq.heappush(self._beginnings, beginning)
        return job.begin_at > now

    def _review(self, id: JobId) -> tuple[int, bool]:
        """Meet or break a slice of the dependencies on `id`. Returns (cost, is_done)."""
        listing, dependencies = self._store.listing, self._store.dependencies
        is_over, has_failed = not listing.is_unfinished(id), listing.has_failed(id)
        if not (is_over or has_failed):
            return JOB_COST // 4, True
        found = dependencies.on(id, SLICE, only_for_success=not is_over)
        for dependency in found:
            if dependency.need == (SUCCESS if has_failed else FAILURE):
                dependencies.mark_broken(dependency)
            else:
                dependencies.meet(dependency)
            self.add(dependency.number)
        return JOB_COST // 4 + len(found), len(found) < SLICE
