"""What the engine has decided or learned: reservations, counts of evictions, ageing and sizes."""

import json
import sqlite3

from evenhand.engine.state.dump import Tables


class EngineMemory:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def load(self) -> Tables:
        rows = self._db.execute("SELECT name, rows FROM engine_memory")
        return {name: json.loads(text) for name, text in rows}

    def save(self, tables: Tables, saved: Tables) -> None:
        """Only the tables that differ from `saved` are written."""
        changed = [name for name, rows in tables.items() if rows != saved.get(name)]
        self._db.executemany(
            "INSERT OR REPLACE INTO engine_memory VALUES (?, ?)",
            ((name, json.dumps(tables[name])) for name in changed),
        )
