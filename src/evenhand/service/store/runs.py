"""Each attempt of a task on each of its machines."""

import sqlite3
from dataclasses import dataclass
from typing import Any

from evenhand.backends.contract import Exit
from evenhand.service.store.database import storable


@dataclass(frozen=True, slots=True)
class Run:
    key: int
    attempt: int
    node: int
    machine: str
    port: int | None
    """Where the members of a gang meet."""
    started: float
    moving_to: str | None = None
    moved: float | None = None
    exit: Exit | None = None

    @property
    def name(self) -> str:
        return _name(self.key, self.attempt, self.node, self.started)


def _name(key: int, attempt: int, node: int, started: float) -> str:
    # With the time in it, a database that was restored or replaced reuses no name.
    # Logs, control groups and guests' disks are found by it, so it can never change.
    return f"{key}.{attempt}.{node}.{int(started * 1000):x}"


class Runs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, run: Run) -> None:
        self._db.execute(
            "INSERT INTO runs (key, attempt, node, machine, port, started)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (run.key, run.attempt, run.node, run.machine, run.port, run.started),
        )

    def of(self, key: int, attempt: int) -> list[Run]:
        return self._select("key = ? AND attempt = ? ORDER BY node", key, attempt)

    def open(self, machine: str | None = None) -> list[Run]:
        if machine is None:
            return self._select("ended IS NULL")
        return self._select("ended IS NULL AND ? IN (machine, moving_to)", machine)

    def named(self, name: str) -> Run | None:
        """Only while it is open."""
        where = "key = ? AND attempt = ? AND node = ? AND ended IS NULL"
        found = self._select(where, *name.split(".")[:3]) if name.count(".") == 3 else []
        return next((run for run in found if run.name == name), None)

    def save_place(self, run: Run) -> None:
        self._db.execute(
            "UPDATE runs SET machine = ?, moving_to = ?, moved = ?"
            " WHERE key = ? AND attempt = ? AND node = ?",
            (run.machine, run.moving_to, run.moved, run.key, run.attempt, run.node),
        )
        self._db.execute(
            "UPDATE tasks SET machines = json_array(?) WHERE key = ?", (run.machine, run.key)
        )

    def end(self, run: Run, exit: Exit) -> None:
        outcome = exit.ended, exit.code, exit.reason, exit.detail and storable(exit.detail)
        self._db.execute(
            "UPDATE runs SET ended = ?, exit_code = ?, reason = ?, detail = ?, cpu_seconds = ?,"
            " peak_memory = ? WHERE key = ? AND attempt = ? AND node = ?",
            (*outcome, exit.cpu_seconds, exit.peak_memory, run.key, run.attempt, run.node),
        )

    def _select(self, where: str, *values: Any) -> list[Run]:
        return list(map(_run, self._db.execute(f"SELECT * FROM runs WHERE {where}", values)))


def _run(row: sqlite3.Row) -> Run:
    key, attempt, node, machine, port, started, moving_to, moved, ended, *outcome = row
    exit = None if ended is None else Exit(_name(key, attempt, node, started), ended, *outcome)
    return Run(key, attempt, node, machine, port, started, moving_to, moved, exit)
