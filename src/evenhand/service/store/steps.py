"""The steps that were started inside attempts. Only their keepers know which still run."""

import json
import sqlite3
from typing import Any

from evenhand.service.records import Place, StepRecord
from evenhand.service.store.database import storable


class Steps:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, step: StepRecord) -> None:
        facts = storable(step.name), step.has_terminal, json.dumps(step.places), step.port
        self._db.execute(
            "INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)",
            (step.key, step.attempt, step.number, *facts, step.started),
        )

    def count(self, key: int, attempt: int) -> int:
        query = "SELECT coalesce(max(step), 0) FROM steps WHERE key = ? AND attempt = ?"
        return int(self._db.execute(query, (key, attempt)).fetchone()[0])

    def find(self, key: int, attempt: int, number: int) -> StepRecord | None:
        found = self._select("WHERE key = ? AND attempt = ? AND step = ?", key, attempt, number)
        return next(iter(found), None)

    def open(self, key: int) -> list[StepRecord]:
        return self._select("INDEXED BY open_steps WHERE key = ? AND ended IS NULL", key)

    def last(self, key: int, most: int) -> list[StepRecord]:
        clause = "WHERE key = ? ORDER BY attempt DESC, step DESC LIMIT ?"
        return self._select(clause, key, most)[::-1]

    def ports(self) -> set[int]:
        return {port for (port,) in self._db.execute("SELECT port FROM steps WHERE ended IS NULL")}

    def end(self, step: StepRecord, code: int | None, now: float) -> None:
        self._db.execute(
            "UPDATE steps SET ended = coalesce(ended, ?), exit_code = coalesce(exit_code, ?)"
            " WHERE key = ? AND attempt = ? AND step = ?",
            (now, code, step.key, step.attempt, step.number),
        )

    def end_all(self, key: int, now: float) -> None:
        query = "UPDATE steps INDEXED BY open_steps SET ended = max(started, ?)"
        self._db.execute(f"{query} WHERE key = ? AND ended IS NULL", (now, key))

    def _select(self, clause: str, *values: Any) -> list[StepRecord]:
        rows = self._db.execute(f"SELECT * FROM steps {clause}", values)
        return [
            StepRecord(key, attempt, number, name, bool(has_terminal), _places(places), *rest)
            for key, attempt, number, name, has_terminal, places, *rest in rows
        ]


def _places(text: str) -> list[Place]:
    return list(map(Place._make, json.loads(text)))
