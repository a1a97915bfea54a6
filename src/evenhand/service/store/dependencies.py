"""What jobs still wait for. A dependency that is met is deleted."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from evenhand.model.errors import InputError
from evenhand.protocol.messages import Edit, Submission
from evenhand.service.records import JobId

FAILURE, END, SUCCESS = -1, 0, 1
"""What a job may need of another, as the column `needs_success` has it."""


def needs_of(request: Submission | Edit) -> dict[str, int]:
    lists = (request.after_any, END), (request.after_failure, FAILURE), (request.after, SUCCESS)
    if both := {*(request.after or ())} & {*(request.after_failure or ())}:
        raise InputError(
            f"Job {min(both):.80} cannot both succeed and fail. Wait for one of those."
        )
    return {id: need for ids, need in lists for id in ids or ()}


class Dependency(NamedTuple):
    row: int
    number: int
    need: int


class Dependencies:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, number: int, needs: Mapping[JobId, int]) -> None:
        self._db.executemany(
            "INSERT INTO dependencies VALUES (?, ?, ?, ?, 0)",
            ((number, *on, need) for on, need in needs.items()),
        )

    def clear(self, number: int) -> None:
        self._db.execute("DELETE FROM dependencies WHERE number = ?", (number,))

    def leads_to(self, numbers: Iterable[int], number: int) -> bool:
        """Whether any of these jobs is that one, or waits for it, however indirectly."""
        query = """WITH RECURSIVE reached(number) AS (SELECT value FROM json_each(?)
            UNION SELECT on_number FROM dependencies JOIN reached USING (number))
            SELECT 1 FROM reached WHERE number = ? LIMIT 1"""
        return bool(self._db.execute(query, (json.dumps(list(numbers)), number)).fetchall())

    def of(self, number: int, most: int) -> list[JobId]:
        return list(self.needs(number, most))

    def needs(self, number: int, most: int) -> dict[JobId, int]:
        query = "SELECT on_number, on_position, needs_success FROM dependencies WHERE number = ?"
        rows = self._db.execute(f"{query} LIMIT ?", (number, most))
        return {JobId(on, position): need for on, position, need in rows}

    def broken(self, number: int) -> JobId | None:
        """A job or task that this one waits for, and that has ended with the wrong outcome."""
        query = "SELECT on_number, on_position FROM dependencies WHERE number = ? AND is_broken = 1"
        row = self._db.execute(f"{query} LIMIT 1", (number,)).fetchone()
        return JobId(*row) if row else None

    def on(self, id: JobId, most: int, *, only_for_success: bool) -> list[Dependency]:
        """The unbroken dependencies of other jobs on this job or task."""
        rows = self._db.execute(
            "SELECT rowid, number, needs_success FROM dependencies WHERE on_number = ?"
            " AND on_position IS ? AND is_broken = 0 AND needs_success >= ? LIMIT ?",
            (*id, SUCCESS if only_for_success else FAILURE, most),
        )
        return [Dependency(*row) for row in rows]

    def awaited_in(self, number: int, first: int | None, last: int | None) -> list[JobId]:
        """Of the job and its tasks between those positions, the ones that other jobs wait for."""
        awaited = "SELECT DISTINCT on_position FROM dependencies WHERE on_number = ?1"
        rows = self._db.execute(
            f"SELECT * FROM ({awaited} AND on_position IS NULL LIMIT 1)"
            f" UNION ALL {awaited} AND on_position BETWEEN ?2 AND ?3",
            (number, first, last),
        )
        return [JobId(number, position) for (position,) in rows]

    def all_awaited(self) -> list[JobId]:
        query = "SELECT DISTINCT on_number, on_position FROM dependencies"
        return [JobId(*row) for row in self._db.execute(query)]

    def meet(self, dependency: Dependency) -> None:
        self._db.execute("DELETE FROM dependencies WHERE rowid = ?", (dependency.row,))

    def mark_broken(self, dependency: Dependency) -> None:
        self._db.execute("UPDATE dependencies SET is_broken = 1 WHERE rowid = ?", (dependency.row,))
