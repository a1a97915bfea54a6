"""The SQLite file and its version."""

import os
import sqlite3
from importlib.resources import files
from pathlib import Path

from evenhand.model.errors import InputError
from evenhand.model.files import writing
from evenhand.model.process_files import open_private

# Each file takes the schema up one version. Add one; never edit one that was released.
MIGRATIONS = [
    file.read_text()
    for file in sorted((files("evenhand.service.store") / "schema").iterdir(), key=str)
    if file.name.endswith(".sql")
]


def connect(path: Path) -> sqlite3.Connection:
    # It holds environments, and SQLite gives its side files the same mode.
    with writing(path):
        os.close(open_private(path, os.O_RDWR))
    connection = sqlite3.connect(path, isolation_level=None)
    connection.row_factory = sqlite3.Row
    try:
        _migrate(connection, path)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        # An environment that was deleted must not stay in a free page.
        connection.execute("PRAGMA secure_delete = ON")
    except sqlite3.DatabaseError as error:
        connection.close()
        is_damaged = not isinstance(error, sqlite3.OperationalError)
        fix = (
            "Restore it from a backup."
            if is_damaged
            else "Check its disk, and that no other program has it open."
        )
        raise InputError(f"Cannot open {path}: {error}. {fix}") from None
    return connection


def connect_to_read(path: Path) -> sqlite3.Connection:
    """For long queries, which run on other threads."""
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    return connection


def storable(text: str) -> str:
    """Bytes that are not UTF-8 can be run, but neither stored as text nor shown."""
    return text.encode(errors="backslashreplace").decode()


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        connection.close()
        raise InputError(
            f"{path} has schema {version}, and this evenhand knows up to {len(MIGRATIONS)}. "
            "Upgrade evenhand."
        )
    for number, script in enumerate(MIGRATIONS[version:], start=version + 1):
        connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
