"""Changing tasks. A change of status is checked, counted and put in the journal, all here."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from evenhand.protocol.messages import Event
from evenhand.service import transitions
from evenhand.service.records import JobId, TaskRef
from evenhand.service.store.database import storable
from evenhand.service.store.jobs import Jobs
from evenhand.service.store.journal import Journal, JournalEntry
from evenhand.service.transitions import Phase, Status

_REFS = "SELECT key, number, position, phase, asked, outcome, edited FROM tasks"
_OF_JOB = f"{_REFS} INDEXED BY unfinished_of_job WHERE number = ? AND ended IS NULL"


class Tasks:
    def __init__(self, db: sqlite3.Connection, jobs: Jobs, journal: Journal) -> None:
        self._db = db
        self._jobs = jobs
        self._journal = journal
        self.changed: set[int | str] = set()
        """The job numbers and accounts whose tasks changed phase, for waking those who wait."""

    def add(self, number: int, positions: Sequence[int | None], *, held: bool, now: float) -> None:
        event: Event = "submit_held" if held else "submit"
        status = transitions.after(transitions.NEW, event)
        account = self._jobs.count_move(number, "new", status.phase, len(positions), now)
        self._db.execute(
            "INSERT INTO tasks (number, position, account, phase)"
            " SELECT ?, value, ?, ? FROM json_each(?)",
            (number, account, status.phase, json.dumps(positions)),
        )
        span = positions[0], positions[-1], len(positions)
        self._journal.add(number, JournalEntry(now, *span, event, status, None, account, None))
        self.changed.add(number)

    def apply(
        self,
        event: Event,
        tasks: Iterable[TaskRef],
        now: float,
        by: str | None = None,
        note: str | None = None,
        **columns: Any,
    ) -> None:
        """Make a transition, and set `columns` too. `by` is the account that caused it, if any."""
        for batch in _batches(tasks):
            first, last = batch[0], batch[-1]
            number, before = first.id.number, first.status
            after = transitions.after(before, event)
            values = {**columns, **after._asdict()}
            if after.phase == "ended":
                values = {"ended": now, "released": now, **values}
            # Unary + hides the partial indexes, which would make SQLite re-plan for each phase.
            changed = self._db.execute(
                f"UPDATE tasks SET {_assignments(values)}"
                " WHERE key BETWEEN ? AND ? AND +phase = ? AND +asked IS ?",
                (*map(_stored, values.values()), first.key, last.key, *before[:2]),
            ).rowcount
            assert changed == len(batch), f"task {first.id} is no longer {before}"
            if after.phase != before.phase:
                account = self._jobs.count_move(number, before.phase, after.phase, len(batch), now)
                self.changed |= {number, account}
            if after != before:
                span, cause = (
                    (first.id.position, last.id.position, len(batch)),
                    columns.get("cause"),
                )
                self._journal.add(number, JournalEntry(now, *span, event, after, cause, by, note))

    def note(
        self, event: Event, tasks: Iterable[TaskRef], now: float, by: str, note: str, **columns: Any
    ) -> None:
        """Put something in the journal that changes no status."""
        for batch in _batches(tasks):
            first, last = batch[0], batch[-1]
            if columns:
                query = f"UPDATE tasks SET {_assignments(columns)} WHERE key BETWEEN ? AND ?"
                self._db.execute(query, (*map(_stored, columns.values()), first.key, last.key))
            span = first.id.position, last.id.position, len(batch)
            self._journal.add(
                first.id.number, JournalEntry(now, *span, event, first.status, None, by, note)
            )

    def amend(self, key: int, **columns: Any) -> None:
        """Set columns that are no part of the task's status, with no journal entry."""
        assert not columns.keys() & set(Status._fields)
        query = f"UPDATE tasks SET {_assignments(columns)} WHERE key = ?"
        self._db.execute(query, (*map(_stored, columns.values()), key))

    def with_keys(self, keys: Sequence[int]) -> list[TaskRef]:
        query = f"{_REFS} WHERE key IN (SELECT value FROM json_each(?)) ORDER BY key"
        return self._refs(query, json.dumps(keys))

    def first_in(self, number: int, phase: Phase, most: int) -> list[TaskRef]:
        return self._refs(f"{_OF_JOB} AND phase = '{phase}' ORDER BY key LIMIT ?", number, most)

    def last_in(self, number: int, phase: Phase, most: int) -> list[TaskRef]:
        query = f"{_OF_JOB} AND phase = '{phase}' ORDER BY key DESC LIMIT ?"
        return self._refs(query, number, most)

    def some_of(self, number: int, most: int, *, only_waiting: bool = False) -> list[TaskRef]:
        waiting = " AND phase != 'running'" * only_waiting
        return self._refs(f"{_OF_JOB}{waiting} LIMIT ?", number, most)

    def _refs(self, query: str, *values: Any) -> list[TaskRef]:
        return [
            TaskRef(key, JobId(number, position), Status(*status), edited)
            for key, number, position, *status, edited in self._db.execute(query, values).fetchall()
        ]


def _batches(tasks: Iterable[TaskRef]) -> Iterator[list[TaskRef]]:
    """Tasks of one job and status with consecutive keys, which share an UPDATE and an entry."""
    numbered = enumerate(sorted(tasks))
    for _, batch in groupby(numbered, lambda n: (n[1].key - n[0], n[1].id.number, n[1].status)):
        yield [task for _, task in batch]


def _assignments(columns: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = ?" for name in columns)


def _stored(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    return json.dumps(value) if isinstance(value, list | tuple | dict) else value
