"""What jobs still wait for."""

import sqlite3
from typing import NamedTuple

from evenhand.service.store.records import JobId


class Dependency(NamedTuple):
    number: int
    on: JobId
    needs_success: bool


class Dependencies:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, dependency: Dependency) -> None:
        number, on, needs_success = dependency
        self._db.execute(
            "INSERT INTO dependencies VALUES (?, ?, ?, ?)", (number, *on, needs_success)
        )

    def of(self, number: int) -> list[Dependency]:
        return self._select("number", number)

    def on(self, number: int) -> list[Dependency]:
        return self._select("on_number", number)

    def has_any(self, number: int) -> bool:
        query = "SELECT 1 FROM dependencies WHERE number = ? LIMIT 1"
        return bool(self._db.execute(query, (number,)).fetchall())

    def remove(self, dependency: Dependency) -> None:
        self._db.execute(
            "DELETE FROM dependencies WHERE number = ? AND on_number = ? AND on_position IS ?",
            (dependency.number, *dependency.on),
        )

    def _select(self, column: str, value: int) -> list[Dependency]:
        rows = self._db.execute(f"SELECT * FROM dependencies WHERE {column} = ?", (value,))
        return [Dependency(number, JobId(*on), bool(success)) for number, *on, success in rows]
