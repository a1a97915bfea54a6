"""What was submitted, and for each job that has not ended, how many tasks are in each phase."""

import json
import sqlite3
from collections import Counter
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from evenhand.backends.contract import GRACE_SECONDS
from evenhand.engine.tasks import ANYWHERE
from evenhand.model import limits
from evenhand.protocol.decoding import decode
from evenhand.protocol.messages import Submission
from evenhand.service.records import placement_of
from evenhand.service.store.database import storable
from evenhand.service.transitions import Phase

_LONGEST_LISTED_COMMAND = 4096
_SUBMISSIONS_KEPT = 32
_PRUNED_AT_ONCE = 50
_FAILED = """SELECT 1 FROM tasks INDEXED BY unsuccessful_tasks
    WHERE number = ?1 AND outcome != 'done' AND outcome = 'failed'"""
_MAY_BE_HELD_BACK = """(number IN (SELECT number FROM dependencies) OR EXISTS (SELECT 1 FROM jobs
    WHERE jobs.number = open_jobs.number AND (begin_at NOTNULL OR at_once NOTNULL)))"""
_UNFINISHED = "new + blocked + held + queued + running"
_OPEN = """INSERT INTO open_jobs (number, whose, account, bytes, new)
    SELECT number, user, ?, ?, ? FROM jobs WHERE number = ?"""


class Tally(NamedTuple):
    """Numbers of unfinished tasks, by phase."""

    new: int
    blocked: int
    held: int
    queued: int
    running: int


class Backlog(NamedTuple):
    """Each account's unfinished tasks, and the size of their stored submissions."""

    tasks: Counter[str]
    bytes: Counter[str]


class Jobs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._recent: dict[int, Submission] = {}

    def forget_cached(self) -> None:
        self._recent.clear()
        vars(self).pop("backlog", None)

    @cached_property
    def backlog(self) -> Backlog:
        backlog = Backlog(Counter(), Counter())
        query = f"SELECT account, sum({_UNFINISHED}), sum(bytes) FROM open_jobs GROUP BY account"
        for account, tasks, size in self._db.execute(query):
            backlog.tasks[account], backlog.bytes[account] = tasks, size
        return backlog

    def add(
        self,
        submission: Submission,
        account: str,
        size: tuple[int, int | None],
        placer: str | None,
        now: float,
    ) -> int:
        """Store a job and return its number. `size` is its task count, and its limit at once."""
        backlog, (tasks, at_once) = self.backlog, size
        placement = placement_of(submission)
        command = [storable(word) for word in submission.command]
        whole, listed = json.dumps(command), json.dumps(_start_of(command))
        name = storable(submission.name or PurePosixPath(command[0]).name)
        (number,) = self._db.execute(
            f"INSERT INTO jobs VALUES (NULL{', ?' * 27}) RETURNING number",
            (
                submission.user,
                submission.team,
                name if submission.name else name[: limits.NAME.most],
                listed,
                json.dumps(submission.resources, sort_keys=True),
                json.dumps(list(map(storable, submission.gpu_models))),
                submission.time_limit,
                submission.nodes,
                submission.retries,
                at_once,
                json.dumps([submission.output, submission.error]),
                now,
                placer,
                whole != listed,
                submission.priority,
                submission.begin,
                GRACE_SECONDS if submission.kill_after is None else submission.kill_after,
                json.dumps(submission.requeue_on if submission.requeue else None),
                submission.first_node_only,
                submission.stdin == "terminal",
                None if placement is ANYWHERE else json.dumps(placement),
                submission.preemptible,
                json.dumps(submission.notify),
                submission.mail_to,
                storable(submission.folder),
                submission.input and storable(submission.input),
                json.dumps({storable(k): storable(v) for k, v in submission.labels.items()}),
            ),
        ).fetchone()
        if whole != listed:
            self._db.execute("INSERT INTO long_commands VALUES (?, ?)", (number, whole))
        content = json.dumps(submission, default=vars)
        self._db.execute("INSERT INTO submissions VALUES (?, ?, NULL)", (number, content))
        self._db.execute(_OPEN, (account, len(content), tasks, number))
        self._keep(number, submission)
        backlog.tasks[account] += tasks
        backlog.bytes[account] += len(content)
        return int(number)

    def count_move(self, number: int, before: Phase, after: Phase, count: int, now: float) -> str:
        """Move `count` tasks between phases in the job's tally, and return the job's account.

        When the last task ends, the job's dependencies are deleted. So is its submission, unless a
        task has failed and may be retried.
        """
        backlog = self.backlog
        if before == "ended":
            self._reopen(number, count)
            before = "new"
        gain = "" if after == "ended" else f", {after} = {after} + :count"
        account, size, left = self._db.execute(
            f"UPDATE open_jobs SET {before} = {before} - :count{gain} WHERE number = :number"
            f" RETURNING account, bytes, {_UNFINISHED}",
            {"number": number, "count": count},
        ).fetchone()
        if after == "ended":
            backlog.tasks[account] -= count
        if not left:
            backlog.bytes[account] -= size
            for table in ("open_jobs", "dependencies"):
                self._db.execute(f"DELETE FROM {table} WHERE number = ?", (number,))
            query = f"DELETE FROM submissions WHERE number = ?1 AND NOT EXISTS ({_FAILED})"
            if not self._db.execute(query, (number,)).rowcount:
                self._db.execute("UPDATE submissions SET ended = ? WHERE number = ?", (now, number))
        return str(account)

    def _reopen(self, number: int, count: int) -> None:
        """Count `count` of the job's ended tasks as new again, for a retry."""
        query = "SELECT account FROM tasks WHERE number = ? LIMIT 1"
        (account,) = self._db.execute(query, (number,)).fetchone()
        query = "UPDATE submissions SET ended = NULL WHERE number = ? AND ended NOTNULL"
        for (size,) in self._db.execute(f"{query} RETURNING length(content)", (number,)).fetchall():
            self._db.execute(_OPEN, (account, size, 0, number))
            self.backlog.bytes[account] += size
        self._db.execute("UPDATE open_jobs SET new = new + ? WHERE number = ?", (count, number))
        self.backlog.tasks[account] += count

    def amend(self, number: int, **columns: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        query = f"UPDATE jobs SET {assignments} WHERE number = ?"
        self._db.execute(query, (*columns.values(), number))

    def has_submission(self, number: int) -> bool:
        query = "SELECT 1 FROM submissions WHERE number = ?"
        return bool(self._db.execute(query, (number,)).fetchall())

    def prune_submissions(self, before: float) -> bool:
        """Drop some submissions that were kept for a retry. Returns whether more may be left."""
        old = f"SELECT number FROM submissions WHERE ended < ? LIMIT {_PRUNED_AT_ONCE}"
        query = f"DELETE FROM submissions WHERE number IN ({old})"
        return self._db.execute(query, (before,)).rowcount == _PRUNED_AT_ONCE

    def tally(self, number: int) -> Tally | None:
        """The job's unfinished tasks by phase, or None once it has ended."""
        query = "SELECT new, blocked, held, queued, running FROM open_jobs WHERE number = ?"
        row = self._db.execute(query, (number,)).fetchone()
        return Tally(*row) if row else None

    def unfinished_named(self, account: str, name: str) -> list[int]:
        """The account's jobs of that name that have not ended."""
        query = (
            "SELECT number FROM open_jobs JOIN jobs USING (number) WHERE account = ? AND name = ?"
        )
        return [number for (number,) in self._db.execute(query, (account, storable(name)))]

    def account(self, number: int) -> str:
        query = "SELECT account FROM open_jobs WHERE number = ?"
        return str(self._db.execute(query, (number,)).fetchone()[0])

    def total(self) -> Tally:
        sums = ", ".join(f"coalesce(sum({phase}), 0)" for phase in Tally._fields)
        return Tally(*self._db.execute(f"SELECT {sums} FROM open_jobs").fetchone())

    def with_tasks_to_queue(self) -> list[int]:
        query = "SELECT number FROM open_jobs WHERE new OR blocked OR held"
        query += f" OR queued AND {_MAY_BE_HELD_BACK}"
        return [number for (number,) in self._db.execute(query)]

    def submission(self, number: int) -> Submission:
        if number not in self._recent:
            query = "SELECT content FROM submissions WHERE number = ?"
            (content,) = self._db.execute(query, (number,)).fetchone()
            self._keep(number, decode(Submission, json.loads(content)))
        return self._recent[number]

    def _keep(self, number: int, submission: Submission) -> None:
        if len(self._recent) >= _SUBMISSIONS_KEPT:
            del self._recent[next(iter(self._recent))]
        self._recent[number] = submission


def _start_of(command: list[str]) -> list[str]:
    words, left = [], _LONGEST_LISTED_COMMAND
    for word in command:
        if left <= 0:
            break
        words.append(word[:left])
        left -= len(word) + 4
    return words
