"""Each attempt, on each of its machines."""

import sqlite3
from dataclasses import replace
from typing import Any

from evenhand.backends.contract import Exit
from evenhand.service.records import Run
from evenhand.service.store.database import storable
from evenhand.service.store.holdings import Holdings

_ONE = "key = ? AND attempt = ? AND node = ?"


class Runs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._holdings = db, Holdings(db)

    def add(self, run: Run) -> None:
        self._db.execute(
            "INSERT INTO runs (key, attempt, node, machine, port, started)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (*_identity(run), run.machine, run.port, run.started),
        )
        self._holdings.begin(run, run.started)

    def of(self, key: int, attempt: int) -> list[Run]:
        return self._select("key = ? AND attempt = ? ORDER BY node", key, attempt)

    def of_task(self, key: int) -> list[Run]:
        return self._select("key = ? ORDER BY attempt, node", key)

    def open(self, machine: str | None = None) -> list[Run]:
        if machine is None:
            return self._select("ended IS NULL")
        return self._select("ended IS NULL AND ? IN (machine, moving_to)", machine)

    def named(self, name: str, *, even_ended: bool = False) -> Run | None:
        key, attempt, *_ = *name.split("."), None
        found = self._select(
            "key = ? AND attempt = ? AND (? OR +ended IS NULL)", key, attempt, even_ended
        )
        return next((run for run in found if run.name == name), None)

    def save_place(self, run: Run) -> None:
        self._db.execute(
            f"UPDATE runs SET machine = ?, moving_to = ?, moved = ? WHERE {_ONE}",
            (run.machine, run.moving_to, run.moved, *_identity(run)),
        )
        if run.moved:
            self._holdings.follow(run, run.moved)

    def end(self, run: Run, exit: Exit) -> None:
        outcome = exit.ended, exit.code, exit.reason, exit.detail and storable(exit.detail)
        self._db.execute(
            "UPDATE runs SET ended = ?, exit_code = ?, reason = ?, detail = ?, cpu_seconds = ?,"
            f" peak_memory = ? WHERE {_ONE}",
            (*outcome, exit.cpu_seconds, exit.peak_memory, *_identity(run)),
        )

    def _select(self, where: str, *values: Any) -> list[Run]:
        return list(map(_run, self._db.execute(f"SELECT * FROM runs WHERE {where}", values)))


def _identity(run: Run) -> tuple[int, int, int]:
    return run.key, run.attempt, run.node


def _run(row: sqlite3.Row) -> Run:
    run = Run(*row[:8])
    run.is_restored = bool(row["is_restored"])
    return run if row["ended"] is None else replace(run, exit=Exit(run.name, *row[8:14]))
