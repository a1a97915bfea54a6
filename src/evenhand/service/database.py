"""The SQLite file, its schema and its version."""

import os
import sqlite3
from pathlib import Path

from evenhand.model.errors import InputError
from evenhand.model.home import open_private

# Each entry takes the schema up one version. Add to the end; never edit one that was released.
MIGRATIONS = (
    """
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        account TEXT NOT NULL,
        user TEXT NOT NULL,
        team TEXT,
        name TEXT NOT NULL,
        command TEXT NOT NULL,
        resources TEXT NOT NULL,
        gpu_models TEXT NOT NULL,
        time_limit REAL,
        submitted REAL NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting',
        attempt INTEGER NOT NULL DEFAULT 0,
        machines TEXT NOT NULL DEFAULT '[]',
        devices TEXT NOT NULL DEFAULT '[]',
        started REAL,
        ended REAL,
        released REAL,
        exit_code INTEGER,
        reason TEXT,
        detail TEXT
    );
    CREATE INDEX unfinished_jobs ON jobs (id) WHERE released IS NULL;
    CREATE TABLE runs (
        job INTEGER NOT NULL REFERENCES jobs,
        attempt INTEGER NOT NULL,
        machines TEXT NOT NULL,
        started REAL NOT NULL,
        ended REAL NOT NULL,
        PRIMARY KEY (job, attempt)
    );
    CREATE INDEX recent_runs ON runs (ended);
    CREATE TABLE submissions (job INTEGER PRIMARY KEY REFERENCES jobs, content TEXT NOT NULL);
    """,
)


def connect(path: Path) -> sqlite3.Connection:
    # It holds environments, and SQLite gives its side files the same mode.
    os.close(open_private(path, os.O_RDWR))
    try:
        connection = sqlite3.connect(path, isolation_level=None)
        connection.row_factory = sqlite3.Row
        _migrate(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"Cannot open {path}: {error}. Restore it from a backup, or move it away to start anew."
        ) from None
    return connection


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path} has schema {version}, and this evenhand knows up to {len(MIGRATIONS)}. "
            "Upgrade evenhand."
        )
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        connection.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
