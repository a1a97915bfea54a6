"""Copying the database of a running server, checking one, and putting a copy back."""

import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import IO

from evenhand.model.errors import InputError, ServiceError
from evenhand.model.files import reading, writing
from evenhand.service.store.database import schema_of


def copy_of(db: sqlite3.Connection) -> IO[bytes]:
    """A backup of the database, as an open temporary file that has no name."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "backup.db")
        try:
            with closing(sqlite3.connect(path, isolation_level=None)) as copy:
                db.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
                copy.execute("UPDATE runs SET is_restored = 1 WHERE ended IS NULL")
        except sqlite3.OperationalError as error:
            raise ServiceError(
                f"Cannot make a copy in {Path(folder).parent}: {error}. Free some space there, or "
                "give the server another TMPDIR."
            ) from None
        return path.open("rb")


def damage_in(db: sqlite3.Connection) -> str | None:
    try:
        (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        return str(error)
    return None if verdict == "ok" else " ".join(verdict.split())[:200]


def restore(backup: Path, database: Path) -> Path | None:
    """Replace the database, and return where the old one went. Call with the server's lock."""
    draft = database.with_name("restoring.db")
    with reading(backup), backup.open("rb") as source, writing(draft):
        draft.touch(mode=0o600)
        with draft.open("wb") as target:
            shutil.copyfileobj(source, target)
    try:
        _check(draft, backup)
        kept = database.with_name(f"before-restore-{time.strftime('%Y%m%d-%H%M%S')}.db")
        if kept.exists():
            raise InputError(f"{kept} was made a moment ago. Try again.")
        with writing(database):
            for suffix in ("-wal", "-shm", ""):
                if (file := Path(f"{database}{suffix}")).exists():
                    file.rename(f"{kept}{suffix}")
            draft.rename(database)
    finally:
        draft.unlink(missing_ok=True)
    return kept if kept.exists() else None


def _check(copy: Path, backup: Path) -> None:
    with closing(sqlite3.connect(copy)) as db:
        try:
            fault = damage_in(db) or (None if schema_of(db, backup) else "it has no schema")
            db.execute("SELECT id, backend FROM server")
        except sqlite3.DatabaseError as error:
            fault = str(error)
    if fault:
        raise InputError(f"{backup} is no whole backup: {fault}. Nothing was changed. Use another.")
