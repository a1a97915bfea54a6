"""Finding tasks. Methods whose cost depends on the request belong on a reader's connection."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from evenhand.engine.tasks import ANYWHERE, where_of
from evenhand.model.errors import InputError, UnknownError
from evenhand.protocol.messages import JobFilter
from evenhand.protocol.search import Search
from evenhand.protocol.terms import UNFINISHED
from evenhand.service.notation import parse_array
from evenhand.service.records import TASK_NUMBERS_FROM, JobId, JobRecord, Task, unknown_job
from evenhand.service.store.database import storable
from evenhand.service.transitions import Phase, Status

_COLUMNS = """tasks.*, phase = 'blocked' AND EXISTS
    (SELECT 1 FROM dependencies WHERE dependencies.number = tasks.number) AS depends"""
# CROSS keeps SQLite from starting with the jobs, most of which ended long ago.
_JOIN = "CROSS JOIN jobs USING (number)"
_YET_TO_START = "position NOTNULL AND attempt = 0 AND ended IS NULL"
_OF_JOB = "INDEXED BY unfinished_of_job"
_JSON_COLUMNS = "command", "resources", "gpu_models", "files", "requeue_on", "notify", "labels"
_WAITING: tuple[Phase, ...] = ("queued", "blocked", "held")


class Found(NamedTuple):
    """The columns of a task that are needed to select it for a change."""

    key: int
    number: int
    position: int | None
    attempt: int
    placer: str | None


class Listing:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.job = lru_cache(256)(self._read_job)

    def forget_cached(self) -> None:
        self.job.cache_clear()

    # One job or task

    def resolve(self, text: str) -> tuple[JobId, str]:
        """The job or task that a caller named, and its account."""
        id = JobId.parse(text)
        is_task_number = id.position is None and id.number > TASK_NUMBERS_FROM
        where, values = _of(id)
        if is_task_number:
            where, values = "key = ? AND position NOTNULL", [id.number - TASK_NUMBERS_FROM]
        query = f"SELECT number, position, account FROM tasks WHERE {where} LIMIT 1"
        if not (row := self._db.execute(query, values).fetchone()):
            raise unknown_job(id)
        return JobId(*row[:2]) if is_task_number else id, row["account"]

    def resolve_range(self, text: str) -> tuple[JobId, str, frozenset[int] | None]:
        """Like `resolve`, but `7_[2-5,9]` gives the array and those positions."""
        number, _, positions = text.partition("_")
        if not positions or positions.strip().isdigit():
            return *self.resolve(text), None
        return *self.resolve(number), frozenset(parse_array(positions)[0])

    def by_key(self, key: int) -> Task:
        return self._tasks("WHERE key = ?", key)[0]

    def first(self, id: JobId) -> Task:
        """The task of that id, or the first of that array."""
        where, values = _of(id)
        return self._tasks(f"WHERE {where} ORDER BY position LIMIT 1", *values)[0]

    def one(self, text: str) -> Task:
        id, _ = self.resolve(text)
        if (task := self.first(id)).id != id:
            raise InputError(f"Job {id} is an array. Name one of its tasks, such as {task.id}.")
        return task

    def representative(self, id: JobId) -> Task:
        """The task that stands for an array: the next to start, or a running or a failed one."""
        if id.position is not None:
            return self.first(id)
        for phase in (*_WAITING, "running"):
            if task := self._first_in(id.number, phase):
                return task
        clause = "INDEXED BY unsuccessful_tasks WHERE number = ? AND outcome != 'done' LIMIT 1"
        return next(iter(self._tasks(clause, id.number)), None) or self.first(id)

    def whole_command(self, number: int) -> list[str]:
        query = "SELECT command FROM long_commands WHERE number = ?"
        return list(json.loads(self._db.execute(query, (number,)).fetchone()[0]))

    def is_unfinished(self, id: JobId) -> bool:
        if id.position is None:
            return self._exists("open_jobs WHERE number = ?", id.number)
        return self._exists("tasks WHERE number = ? AND position = ? AND phase != 'ended'", *id)

    def is_waiting(self, id: JobId) -> bool:
        if id.position is None:
            return self._exists(
                "open_jobs WHERE number = ? AND new + blocked + held + queued", id.number
            )
        clause = "tasks WHERE number = ? AND position = ? AND phase NOT IN ('running', 'ended')"
        return self._exists(clause, *id)

    def has_failed(self, id: JobId) -> bool:
        where, values = _of(id)
        index = "unsuccessful_tasks" if id.position is None else "tasks_of_job"
        return self._exists(
            f"tasks INDEXED BY {index} WHERE {where} AND outcome != 'done'", *values
        )

    # What the engine is told

    def running(self) -> list[Task]:
        return self._tasks("WHERE phase = 'running' ORDER BY key")

    def in_engine(self) -> Iterator[sqlite3.Row]:
        """Queued and running tasks, in the order in which the engine first heard of them."""
        return self._db.execute(
            "SELECT key, user, team, queued, priority, resources, gpu_models, time_limit, nodes,"
            " kill_after, placement, is_spare FROM requests"
            " WHERE ended IS NULL AND phase IN ('queued', 'running')"
            " AND placer IS NULL ORDER BY queued, key"
        )

    def run_times(self, most: int) -> list[sqlite3.Row]:
        """The run times of the newest tasks that have ended, in order of ending."""
        return self._db.execute(
            "SELECT user, team, resources, nodes, ended - started"
            " FROM requests WHERE key IN ("
            " SELECT key FROM tasks WHERE ended >= started ORDER BY key DESC LIMIT ?"
            ") AND placer IS NULL AND NOT is_spare ORDER BY ended, key",
            (most,),
        ).fetchall()

    # Many tasks

    def page(self, wanted: JobFilter, account: str, after: int, limit: int) -> list[Task]:
        index, where, values = self._conditions(wanted, account)
        clause = f"{index} {_JOIN} WHERE {where} AND key > ? ORDER BY key LIMIT ?"
        return self._tasks(clause, *values, after, limit)

    def overview(self, wanted: JobFilter, account: str, limit: int) -> list[tuple[Task, int]]:
        """Running tasks, then the first of each job's waiting tasks in a phase, with its count."""
        _, where, values = self._conditions(wanted, account)
        clause = f"INDEXED BY running_tasks {_JOIN} WHERE {where} AND phase = 'running'"
        found = [
            (task, 1) for task in self._tasks(f"{clause} ORDER BY key LIMIT ?", *values, limit)
        ]
        if wanted.state not in (None, "waiting") or wanted.machine is not None:
            return found
        id = None if wanted.id is None else self.resolve(wanted.id)[0]
        if id and id.position is not None:
            tasks = self.page(wanted, account, 0, 1)
            return found + [(task, 1) for task in tasks if task.status.phase in _WAITING]
        where, values = _of_jobs(wanted, account, id)
        jobs = self._db.execute(
            f"SELECT number, queued, blocked, held FROM open_jobs {_JOIN}"
            f" WHERE {where} AND queued + blocked + held > 0 ORDER BY number LIMIT ?",
            (*values, limit - len(found)),
        )
        waiting = [
            (task, row[phase])
            for row in jobs.fetchall()
            for phase in _WAITING
            if row[phase] and (task := self._first_in(row["number"], phase))
        ]
        return (found + sorted(waiting, key=lambda each: each[0].key))[:limit]

    def search(self, wanted: Search, account: str, limit: int) -> list[Task]:
        """A page of matching tasks, without those that `unstarted_groups` gives."""
        index, where, values = self._search_conditions(wanted, account)
        where += "" if wanted.apart else f" AND NOT ({_YET_TO_START})"
        clause = f"{index} {_JOIN} WHERE {where} AND key > ? ORDER BY key LIMIT ?"
        return self._tasks(clause, *values, wanted.cursor, limit)

    def unstarted_groups(self, wanted: Search, account: str) -> list[tuple[Task, list[int]]]:
        """Arrays' unstarted tasks, grouped by hold and edits: each group's first and positions."""
        index, where, values = self._search_conditions(replace(wanted, since=None), account)
        groups = self._db.execute(
            f"SELECT min(key), json_group_array(position) FROM tasks {index} {_JOIN}"
            f" WHERE {where} AND {_YET_TO_START} GROUP BY number, phase = 'held', edited",
            values,
        )
        return [(self.by_key(key), sorted(json.loads(each))) for key, each in groups.fetchall()]

    def _search_conditions(self, wanted: Search, account: str) -> tuple[str, str, list[Any]]:
        """The index to use, the condition and its values."""
        index, among = "", "IN (SELECT value FROM json_each(?))"
        conditions: dict[str, Any] = {"ended IS NULL OR ended >= ?": wanted.since}
        if wanted.since is None:
            index, conditions = "INDEXED BY unfinished_tasks", {"ended IS NULL AND ?": True}
        if wanted.ids:
            index, conditions[f"key {among}"] = "NOT INDEXED", json.dumps(self._keys(wanted.ids))
        for column, texts in (("user", wanted.users), ("name", wanted.names)):
            if texts:
                conditions[f"{column} {among}"] = json.dumps(list(map(storable, texts)))
        if wanted.mine:
            conditions["account = ?"] = account
        return index, " AND ".join(f"({each})" for each in conditions), list(conditions.values())

    def _keys(self, ids: Collection[str]) -> list[int]:
        keys = set[int]()
        for text in set(ids):
            with suppress(UnknownError):
                id, _, positions = self.resolve_range(text)
                where, values = _of(id)
                rows = self._db.execute(f"SELECT key, position FROM tasks WHERE {where}", values)
                keys.update(key for key, each in rows if positions is None or each in positions)
        return list(keys)

    def unfinished(
        self, wanted: JobFilter, id: JobId | None, account: str, phases: Collection[Phase]
    ) -> list[Found]:
        if not phases:
            return []
        where, values = _of_jobs(wanted, account, id, table="open_jobs")
        index = _OF_JOB
        if id and id.position is not None:
            index, where, values = "", f"{where} AND position = ?", [*values, id.position]
        rows = self._db.execute(
            f"SELECT {', '.join(Found._fields)} FROM open_jobs {_JOIN} CROSS JOIN tasks {index}"
            f" USING (number) WHERE {where} AND ended IS NULL"
            f" AND phase IN ({', '.join('?' * len(phases))})",
            (*values, *phases),
        )
        return list(map(Found._make, rows))

    def failed(self, id: JobId) -> list[Found]:
        where, values = _of(id)
        query = f"SELECT {', '.join(Found._fields)} FROM tasks {_JOIN} WHERE {where}"
        return list(map(Found._make, self._db.execute(f"{query} AND outcome = 'failed'", values)))

    def edits(self, number: int) -> list[tuple[int, str | None]]:
        """The key and the edited columns of each of the job's tasks that has been edited."""
        query = "SELECT key, edited FROM tasks WHERE number = ? AND edited NOTNULL"
        return [(key, edited) for key, edited in self._db.execute(query, (number,))]

    def half_written(self) -> list[int]:
        """The arrays whose tasks are not all stored yet."""
        return [number for (number,) in self._db.execute("SELECT number FROM open_jobs WHERE new")]

    def task_groups(self, number: int) -> list[tuple[Task, int]]:
        """A job's tasks, grouped by state and reason: each group's first task and its size."""
        groups = self._db.execute(
            "SELECT min(key), count(*) FROM tasks WHERE number = ?"
            " GROUP BY phase, asked, outcome, cause,"
            " iif(outcome = 'failed' AND cause IS NULL, exit_code, 0) ORDER BY 1",
            (number,),
        )
        return [(self.by_key(key), count) for key, count in groups.fetchall()]

    def _conditions(self, wanted: JobFilter, account: str) -> tuple[str, str, list[Any]]:
        """The index to use, the condition and its values."""
        index, (where, values) = "", _of_jobs(wanted, account, None)
        if wanted.id is not None:
            of_id, more = _of(self.resolve(wanted.id)[0])
            index, where, values = "INDEXED BY tasks_of_job", f"{where} AND {of_id}", values + more
        elif wanted.state == "running":
            index = "INDEXED BY running_tasks"
        elif wanted.state in UNFINISHED or not (wanted.all or wanted.state):
            index, where = "INDEXED BY unfinished_tasks", f"{where} AND ended IS NULL"
        if wanted.state == "waiting":
            where += " AND phase NOT IN ('running', 'ended')"
        elif wanted.state == "running":
            where += " AND phase = 'running'"
        elif wanted.state:
            where, values = f"{where} AND outcome = ?", [*values, wanted.state]
        if wanted.machine is not None:
            where += " AND ? IN (SELECT value FROM json_each(machines))"
            values.append(storable(wanted.machine))
        return index, where, values

    def _first_in(self, number: int, phase: Phase) -> Task | None:
        clause = f"{_OF_JOB} WHERE number = ? AND phase = ? AND ended IS NULL ORDER BY key LIMIT 1"
        return next(iter(self._tasks(clause, number, phase)), None)

    def _tasks(self, clause: str, *values: Any) -> list[Task]:
        rows = self._db.execute(f"SELECT {_COLUMNS} FROM tasks {clause}", values).fetchall()
        return [_task(row, self.job(row["number"], row["edited"])) for row in rows]

    def _exists(self, clause: str, *values: Any) -> bool:
        return bool(self._db.execute(f"SELECT 1 FROM {clause} LIMIT 1", values).fetchall())

    def _read_job(self, number: int, edited: str | None) -> JobRecord:
        row = dict(self._db.execute("SELECT * FROM jobs WHERE number = ?", (number,)).fetchone())
        row |= json.loads(edited) if edited else {}
        for column in _JSON_COLUMNS:
            row[column] = json.loads(row[column])
        for column in ("command_is_cut", "first_node_only", "has_terminal", "is_spare"):
            row[column] = bool(row[column])
        row["placement"] = where_of(json.loads(row["placement"])) if row["placement"] else ANYWHERE
        return JobRecord(**row)


def _task(row: sqlite3.Row, job: JobRecord) -> Task:
    command, resources = row["own_command"], row["own_resources"]
    return Task(
        key=row["key"],
        id=JobId(job.number, row["position"]),
        status=Status(row["phase"], row["asked"], row["outcome"]),
        job=job,
        edited=row["edited"],
        account=row["account"],
        command=list(map(storable, json.loads(command))) if command else job.command,
        resources=json.loads(resources) if resources else job.resources,
        depends=bool(row["depends"] or job.placer),
        queued=row["queued"],
        attempt=row["attempt"],
        failures=row["failures"],
        machines=json.loads(row["machines"]),
        devices=json.loads(row["devices"]),
        started=row["started"],
        ended=row["ended"],
        exit_code=row["exit_code"],
        cause=row["cause"],
        detail=row["detail"],
        cpu_seconds=row["cpu_seconds"],
        peak_memory=row["peak_memory"],
        output_from=row["output_from"],
    )


def _of(id: JobId) -> tuple[str, list[Any]]:
    if id.position is None:
        return "number = ?", [id.number]
    return "number = ? AND position = ?", list(id)


def _of_jobs(
    wanted: JobFilter, account: str, id: JobId | None, table: str = ""
) -> tuple[str, list[Any]]:
    """The part of a filter that holds for all of a job's tasks or for none."""
    conditions = {
        "user = ?": wanted.user,
        "team = ?": wanted.team,
        "name GLOB ?": wanted.name and wanted.name[:1000].replace("[", "[[]"),
        f"{table}{'.' if table else ''}account = ?": account if wanted.mine else None,
    }
    given = {condition: storable(v) for condition, v in conditions.items() if v is not None}
    where, values = " AND ".join(["1", *given]), list[Any](given.values())
    return (f"{where} AND number = ?", [*values, id.number]) if id else (where, values)
