"""Pages of jobs, with an array as one row. The default lists do not slow down as history grows."""

import json
import re
import sqlite3
from collections.abc import Sequence
from typing import Any

from evenhand.report.dashboard.content import JobRow, JobsAsked, Total
from evenhand.service.callers import Caller
from evenhand.service.records import JobId, Task
from evenhand.service.store.database import storable
from evenhand.service.store.listing import Listing

_MOST_COUNTED = 2000
_MOST_FAILURES_COUNTED = 1000

_WAITS = "new + blocked + held + queued > 0"
_OPEN = "open_jobs CROSS JOIN jobs USING (number)"
_RUNS = "number IN (SELECT number FROM tasks INDEXED BY running_tasks WHERE phase = 'running')"
_ENDED = "NOT EXISTS (SELECT 1 FROM open_jobs AS o WHERE o.number = jobs.number)"
_FAILED = """EXISTS (
    SELECT 1 FROM tasks INDEXED BY unsuccessful_tasks
    WHERE tasks.number = jobs.number AND outcome != 'done' AND outcome = 'failed'
)"""
# For each state: whether only open jobs have it, and the parts of its list in their usual order.
_PARTS: dict[str, tuple[bool, tuple[str, ...]]] = {
    "active": (True, (_RUNS, "running = 0")),
    "running": (True, (_RUNS,)),
    "waiting": (True, (_WAITS,)),
    "ended": (False, (_ENDED,)),
    "failed": (False, (_FAILED,)),
    "all": (False, ("1",)),
}
_SORTED_BY = {
    "id": "number",
    "name": "name COLLATE NOCASE",
    "user": "user COLLATE NOCASE",
    "size": "coalesce(json_extract(resources, '$.gpu'), 0) * nodes {0},"
    " json_extract(resources, '$.cpu') * nodes",
    "start": "coalesce(place, 1e9)",
}
_PLACES = """LEFT JOIN (
    SELECT number, min(line.key) AS place FROM json_each(:line) AS line
    CROSS JOIN tasks ON tasks.key = line.value GROUP BY number
) USING (number)"""


class JobList:
    """The jobs that match a page's filters."""

    def __init__(self, db: sqlite3.Connection, asked: JobsAsked, inner: Sequence[str] = ()) -> None:
        """`inner` has the sub-teams of the team that is asked for."""
        self._db, self._asked = db, asked
        self._is_open, self._parts = _PARTS[asked.state]
        text = asked.search.strip()
        pattern = text and "%" + re.sub(r"[%_\\]", r"\\\g<0>", text) + "%"
        given = {"user": asked.user, "team": asked.team, "machine": asked.machine, "text": pattern}
        self._values: dict[str, Any] = {name: storable(v) for name, v in given.items() if v}
        if asked.team:
            self._values["team"] = json.dumps([self._values["team"], *inner])
        id = int(text) if re.fullmatch("[0-9]{1,18}", text) else 0
        conditions = {
            "user": "whose = :user" if self._is_open else "user = :user",
            "team": "team IN (SELECT value FROM json_each(:team))",
            "machine": "EXISTS (SELECT 1 FROM tasks, json_each(machines) AS used"
            " WHERE tasks.number = jobs.number AND used.value = :machine)",
            "text": r"(name LIKE :text ESCAPE '\' OR user LIKE :text ESCAPE '\'"
            f" OR +number = {id})",
        }
        self._where = " AND ".join(["1", *(conditions[name] for name in self._values)])

    def total(self) -> Total:
        if not self._values and self._asked.state in ("active", "ended", "all"):
            active = self._one("SELECT count(*) FROM open_jobs")
            every = self._one("SELECT coalesce(max(number), 0) FROM jobs")
            return Total({"active": active, "ended": every - active}.get(self._asked.state, every))
        count = sum(
            self._one(f"SELECT count(*) FROM ({self._in_order(part, _MOST_COUNTED + 1)})")
            for part in self._parts
        )
        return Total(min(count, _MOST_COUNTED), count > _MOST_COUNTED)

    def numbers(self, skipped: int, most: int, line: Sequence[int] = ()) -> list[int]:
        """One page of job numbers. `line` has the waiting tasks' keys, by expected start."""
        sort, direction = self._asked.sort, "DESC" if self._asked.descending else "ASC"
        if sort:
            every = " OR ".join(f"({part})" for part in self._parts)
            select = self._select(every, _PLACES if sort == "start" else "")
            order = f"{_SORTED_BY[sort].format(direction)} {direction}, number"
            if sort == "start" and self._is_open:
                order = f"running = 0 {direction}, {order}"
            query = f"{select} ORDER BY {order} LIMIT {most} OFFSET {skipped}"
            return self._column(query, line=json.dumps(line))
        parts = (f"SELECT * FROM ({self._in_order(part, skipped + most)})" for part in self._parts)
        return self._column(f"{' UNION ALL '.join(parts)} LIMIT {most} OFFSET {skipped}")

    def _in_order(self, part: str, most: int) -> str:
        return f"{self._select(part)} ORDER BY number {'DESC' * (not self._is_open)} LIMIT {most}"

    def _select(self, part: str, join: str = "") -> str:
        tables, where = _OPEN if self._is_open else "jobs", f"({part}) AND {self._where}"
        if part == _ENDED and not join:
            # One merging pass is quicker than to look each job up.
            return (
                f"SELECT number FROM jobs WHERE {self._where} EXCEPT SELECT number FROM open_jobs"
            )
        return f"SELECT number FROM {tables} {join} WHERE {where}"

    def _column(self, query: str, **values: Any) -> list[int]:
        return [row[0] for row in self._db.execute(query, self._values | values)]

    def _one(self, query: str) -> int:
        return self._column(query)[0]


def job_rows(
    db: sqlite3.Connection, numbers: Sequence[int], caller: Caller
) -> list[tuple[Task, JobRow]]:
    listing = Listing(db)
    return [_job_row(db, listing, number, caller) for number in numbers]


def _job_row(
    db: sqlite3.Connection, listing: Listing, number: int, caller: Caller
) -> tuple[Task, JobRow]:
    task = listing.first(JobId(number))
    if task.id.position is None:
        return task, JobRow(str(number), caller.view(task.public()), task.ended)
    first, task = task.id.position, listing.representative(JobId(number))
    last, ended = db.execute(
        "SELECT position, ended FROM tasks WHERE number = ? ORDER BY position DESC LIMIT 1",
        (number,),
    ).fetchone()
    counts = db.execute(
        f"""SELECT outcome, count(*) FROM (
            SELECT outcome FROM tasks INDEXED BY unsuccessful_tasks
            WHERE number = :number AND outcome != 'done' LIMIT {_MOST_FAILURES_COUNTED}
        ) GROUP BY outcome""",
        {"number": number},
    )
    query = "SELECT running, new + blocked + held + queued FROM open_jobs WHERE number = ?"
    running, waiting = db.execute(query, (number,)).fetchone() or (0, 0)
    tasks = {"running": Total(running), "waiting": Total(waiting)}
    found = dict(counts.fetchall())
    is_cut = sum(found.values()) == _MOST_FAILURES_COUNTED
    tasks |= {outcome: Total(count, is_cut) for outcome, count in found.items()}
    ended = None if running or waiting else max(ended or 0, task.ended or 0)
    job = caller.view(task.public())
    tasks = {state: total for state, total in tasks.items() if total.number}
    return task, JobRow(str(number), job, ended, f"{first}-{last}", tasks)


def recently_ended(db: sqlite3.Connection, user: str, most: int) -> list[int]:
    """The jobs with the latest ends of runs, and for a user also their newest that have ended."""
    numbers = db.execute(
        f"""SELECT number FROM jobs WHERE number IN (
            SELECT number FROM (
                SELECT number, user, ended FROM holdings WHERE ended NOTNULL
                ORDER BY ended DESC LIMIT 500
            ) WHERE :user IN ('', user) GROUP BY number ORDER BY max(ended) DESC LIMIT :most
        ) AND {_ENDED}""",
        {"user": user, "most": most},
    )
    if user:
        newest = """SELECT number FROM jobs INDEXED BY jobs_of_user WHERE user = :user
            ORDER BY number DESC LIMIT 200"""
    else:
        newest = "SELECT number FROM jobs ORDER BY number DESC LIMIT 200"
    query = f"SELECT number FROM ({newest}) AS jobs WHERE {_ENDED} LIMIT :most"
    own = db.execute(query, {"user": user, "most": most})
    return list({number for (number,) in [*numbers, *own]})


def users_by_arrival(db: sqlite3.Connection) -> list[str]:
    """All users, in the order of their first jobs, which never changes."""
    rows = db.execute(
        """WITH RECURSIVE users (who) AS (
            SELECT min(user) FROM jobs
            UNION ALL SELECT (SELECT min(user) FROM jobs WHERE user > who) FROM users
            WHERE who NOTNULL
        ) SELECT who FROM users WHERE who NOTNULL
        ORDER BY (SELECT min(number) FROM jobs WHERE user = who)"""
    )
    return [name for (name,) in rows]
