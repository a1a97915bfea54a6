"""Every transition of every task, with its time and who caused it."""

import sqlite3
from typing import Any, NamedTuple

from evenhand.protocol.messages import Event
from evenhand.service.records import JobId
from evenhand.service.store.database import storable
from evenhand.service.transitions import Cause, Status

_PRUNED_AT_ONCE = 1000


class JournalEntry(NamedTuple):
    """One transition of a job's tasks, from the position `first` to `last`."""

    time: float
    first: int | None
    last: int | None
    tasks: int
    event: Event
    status: Status
    cause: Cause | None
    by: str | None
    note: str | None


class Journal:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, number: int, entry: JournalEntry) -> None:
        note = entry.note and storable(entry.note)
        self._db.execute(
            "INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (entry.time, number, *entry[1:5], *entry.status, entry.cause, entry.by, note),
        )

    def of_task(self, id: JobId) -> list[JournalEntry]:
        return self._select("number = ?1 AND (?2 IS NULL OR ?2 BETWEEN first AND last)", *id)

    def of_array(self, number: int, most: int) -> list[JournalEntry]:
        """An array's entries that a person caused, or a broken dependency did."""
        where = "number = ? AND (by NOTNULL OR cause = 'dependency')"
        return self._select(where, number, most=most)

    def last_time(self) -> float:
        row = self._db.execute("SELECT time FROM journal ORDER BY id DESC LIMIT 1").fetchone()
        return float(row[0]) if row else 0.0

    def prune(self, before: float, after_id: int) -> int | None:
        """Drop some old entries of jobs that have ended. Returns where to go on, if anywhere."""
        query = "SELECT id, time FROM journal WHERE id > ? ORDER BY id LIMIT ?"
        rows = self._db.execute(query, (after_id, _PRUNED_AT_ONCE)).fetchall()
        if not rows or rows[0]["time"] >= before:
            return None
        self._db.execute(
            "DELETE FROM journal WHERE id BETWEEN ? AND ? AND time < ?"
            " AND NOT EXISTS (SELECT 1 FROM open_jobs WHERE number = journal.number)",
            (after_id + 1, rows[-1]["id"], before),
        )
        return int(rows[-1]["id"])

    def _select(self, where: str, *values: Any, most: int = -1) -> list[JournalEntry]:
        rows = self._db.execute(
            "SELECT time, first, last, count, event, phase, asked, outcome, cause, by, note"
            f" FROM journal WHERE {where} ORDER BY id LIMIT {most}",
            values,
        )
        return [JournalEntry._make((*row[:5], Status(*row[5:8]), *row[8:])) for row in rows]
