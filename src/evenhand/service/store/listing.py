"""Finding tasks. Nothing that is asked often costs more for a long queue or a long history."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from evenhand.model.errors import InputError
from evenhand.protocol.messages import UNFINISHED, JobFilter
from evenhand.service.store.database import storable
from evenhand.service.store.records import TASK_COLUMNS, Brief, JobId, Task, task_of, unknown_job

# CROSS keeps SQLite from starting with the jobs, most of which ended long ago.
_JOIN = "CROSS JOIN jobs USING (number)"
_OF_JOB = "INDEXED BY unfinished_of_job"
_WAITING = "ended IS NULL AND phase != 'running'"


class Listing:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def by_key(self, key: int) -> Task:
        return next(self._tasks("", "key = ?", key))

    def first(self, id: JobId) -> Task:
        """The task of that id, or the first of that array."""
        where, values = _of(id)
        for task in self._tasks("", f"{where} ORDER BY position LIMIT 1", *values):
            return task
        raise unknown_job(id)

    def one(self, id: JobId) -> Task:
        task = self.first(id)
        if task.id != id:
            raise InputError(f"Job {id} is an array. Name one of its tasks, such as {task.id}.")
        return task

    def next_to_start(self, id: JobId) -> Task:
        """For an array, the task that tells most about why it waits."""
        for phase in ("queued", "blocked", "held", "running") if id.position is None else ():
            where = "number = ? AND phase = ? AND ended IS NULL ORDER BY key LIMIT 1"
            for task in self._tasks(_OF_JOB, where, id.number, phase):
                return task
        return self.first(id)

    def running(self) -> list[Task]:
        return list(self._tasks("", "phase = 'running' ORDER BY key"))

    def in_engine(self) -> Iterator[sqlite3.Row]:
        """Queued and running tasks, in the order in which the engine first heard of them."""
        return self._db.execute(
            "SELECT key, user, team, queued, resources, gpu_models, time_limit, nodes"
            f" FROM tasks {_JOIN} WHERE ended IS NULL AND phase IN ('queued', 'running')"
            " AND stage IS NULL ORDER BY queued, key"
        )

    def run_times(self, most: int) -> list[sqlite3.Row]:
        """Of the newest tasks that have run and ended, in order of ending."""
        return self._db.execute(
            "SELECT user, team, resources, nodes, ended - started"
            f" FROM tasks {_JOIN} WHERE key IN ("
            " SELECT key FROM tasks WHERE ended >= started ORDER BY key DESC LIMIT ?"
            ") AND stage IS NULL ORDER BY ended, key",
            (most,),
        ).fetchall()

    def unfinished(self, wanted: JobFilter, account: str) -> list[Brief]:
        index, where, values = _conditions(wanted, account)
        rows = self._db.execute(
            f"SELECT key, number, position, phase FROM tasks {index} {_JOIN}"
            f" WHERE {where} AND ended IS NULL ORDER BY key",
            values,
        )
        return [Brief(key, JobId(*id), phase) for key, *id, phase in rows]

    def is_unfinished(self, id: JobId) -> bool:
        where, values = _of(id)
        index = _OF_JOB if id.position is None else ""
        return self._exists(f"{index} WHERE {where} AND ended IS NULL", *values)

    def has_unfinished(self, account: str) -> bool:
        return self._exists("WHERE account = ? AND ended IS NULL", account)

    def has_failed(self, id: JobId) -> bool:
        where, values = _of(id)
        return self._exists(f"WHERE {where} AND phase IN ('failed', 'cancelled')", *values)

    def counts(self) -> dict[str, int]:
        """Of the unfinished tasks in each phase."""
        query = f"SELECT phase, count(*) FROM tasks {_OF_JOB} WHERE ended IS NULL GROUP BY phase"
        return dict(self._db.execute(query))

    def page(self, wanted: JobFilter, account: str, after: int, limit: int) -> list[Task]:
        index, where, values = _conditions(wanted, account)
        where += " AND key > ? ORDER BY key LIMIT ?"
        return list(self._tasks(index, where, *values, after, limit))

    def overview(self, wanted: JobFilter, account: str, limit: int) -> list[tuple[Task, int]]:
        """Running tasks, then the first of each job's waiting tasks in a phase, with its count."""
        _, where, values = _conditions(wanted, account)
        running = f"{where} AND phase = 'running' ORDER BY key LIMIT ?"
        found = [
            (task, 1) for task in self._tasks("INDEXED BY running_tasks", running, *values, limit)
        ]
        rows = self._db.execute(
            f"""SELECT {TASK_COLUMNS}, alike FROM (
                SELECT min(key) AS key, count(*) AS alike FROM tasks {_OF_JOB} {_JOIN}
                WHERE {where} AND {_WAITING} GROUP BY number, phase LIMIT ?
            ) CROSS JOIN tasks USING (key) {_JOIN} ORDER BY key""",
            (*values, limit - len(found)),
        )
        return found + [(task_of(row), row["alike"]) for row in rows]

    def _tasks(self, index: str, where: str, *values: Any) -> Iterator[Task]:
        query = f"SELECT {TASK_COLUMNS} FROM tasks {index} {_JOIN} WHERE {where}"
        return map(task_of, self._db.execute(query, values).fetchall())

    def _exists(self, clause: str, *values: Any) -> bool:
        return bool(self._db.execute(f"SELECT 1 FROM tasks {clause} LIMIT 1", values).fetchall())


def _of(id: JobId) -> tuple[str, list[Any]]:
    if id.position is None:
        return "number = ?", [id.number]
    return "number = ? AND position = ?", list(id)


def _conditions(wanted: JobFilter, account: str) -> tuple[str, str, list[Any]]:
    """The index to use, the condition and its values."""
    index, (where, values) = "", ("1", list[Any]())
    if wanted.id is not None:
        index, (where, values) = "INDEXED BY tasks_of_job", _of(JobId.parse(wanted.id))
    elif wanted.state == "running":
        index, where = "INDEXED BY running_tasks", "phase = 'running'"
    elif wanted.state in UNFINISHED or not (wanted.all or wanted.state):
        index, where = "INDEXED BY unfinished_tasks", "ended IS NULL"
    if wanted.state == "waiting":
        where += f" AND {_WAITING}"
    for condition, value in {
        "phase = ?": None if wanted.state == "waiting" else wanted.state,
        "user = ?": wanted.user,
        "team = ?": wanted.team,
        "name GLOB ?": wanted.name and wanted.name[:1000].replace("[", "[[]"),
        "? IN (SELECT value FROM json_each(machines))": wanted.machine,
        "account = ?": account if wanted.mine else None,
    }.items():
        if value is not None:
            where += f" AND {condition}"
            values.append(storable(value))
    return index, where, values
