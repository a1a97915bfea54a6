"""Notifications to send. Each is stored with the step that causes it, so a restart loses none."""

import sqlite3
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenhand.backends.contract import Exit
from evenhand.protocol.terms import Occasion
from evenhand.service.records import JobId, JobRecord, Task, TaskRef
from evenhand.service.scheduling.extension import Extension
from evenhand.service.scheduling.scheduler import Scheduler

WARNING_FRACTION = 0.9
"""The part of its time limit after which a job's user is warned."""


class Message(NamedTuple):
    id: int
    number: int
    occasion: Occasion
    key: int | None
    due: float


class Outbox(Extension):
    def __init__(self, db: sqlite3.Connection, added: Callable[[], None]) -> None:
        self._db, self._added = db, added

    def attempt_started(self, scheduler: Scheduler, task: Task, now: float) -> None:
        if _is_wanted(scheduler, task.job, "start") and self._mark_sent(task.id.number, "start"):
            self._add(task.id.number, "start", None, now)
        self.running_task_edited(scheduler, task)

    def running_task_edited(self, scheduler: Scheduler, task: Task) -> None:
        if _is_wanted(scheduler, task.job, "limit"):
            self._db.execute("DELETE FROM outbox WHERE key = ?", (task.key,))
            if task.job.time_limit and task.started:
                due = task.started + WARNING_FRACTION * task.job.time_limit
                self._add(task.id.number, "limit", task.key, due)

    def attempt_ended(self, scheduler: Scheduler, task: Task, exit: Exit, now: float) -> None:
        if _is_wanted(scheduler, task.job, "limit"):
            self._db.execute("DELETE FROM outbox WHERE key = ? AND due > ?", (task.key, exit.ended))

    def tasks_ended(
        self, scheduler: Scheduler, tasks: Sequence[TaskRef], succeeded: bool, now: float
    ) -> None:
        store, number = scheduler.store, tasks[0].id.number
        job = store.listing.job(number, None)
        if (job.notify or scheduler.config.hooks.notify) and not store.jobs.tally(number):
            self._add(
                number, "fail" if store.listing.has_failed(JobId(number)) else "end", None, now
            )

    def _mark_sent(self, number: int, occasion: Occasion) -> bool:
        """Record a notification that goes once per job. False if it was recorded already."""
        query = "INSERT OR IGNORE INTO told VALUES (?, ?)"
        return bool(self._db.execute(query, (number, occasion)).rowcount)

    def is_repeat(self, message: Message) -> bool:
        """Whether this warns of a time limit, for a job that has had such a warning."""
        query = "SELECT 1 FROM told WHERE number = ? AND occasion = 'limit'"
        return message.occasion == "limit" and bool(
            self._db.execute(query, (message.number,)).fetchall()
        )

    def first(self, most: int) -> list[Message]:
        query = "SELECT * FROM outbox ORDER BY due, id LIMIT ?"
        return list(map(Message._make, self._db.execute(query, (most,))))

    def remove(self, message: Message) -> None:
        self._db.execute("DELETE FROM outbox WHERE id = ?", (message.id,))
        if message.occasion == "limit":
            self._mark_sent(message.number, "limit")
        elif message.occasion != "start":
            self._db.execute("DELETE FROM told WHERE number = ?", (message.number,))

    def _add(self, number: int, occasion: Occasion, key: int | None, due: float) -> None:
        self._db.execute(
            "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", (number, occasion, key, due)
        )
        self._added()


def _is_wanted(scheduler: Scheduler, job: JobRecord, occasion: Occasion) -> bool:
    return occasion in job.notify or bool(scheduler.config.hooks.notify)
