"""Jobs in the database."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from evenhand.backends.contract import Exit
from evenhand.model.errors import InputError
from evenhand.protocol.messages import Job, State, Submission
from evenhand.service.database import connect


class UnknownJobError(InputError):
    pass


class Store:
    """A job is unfinished until it is `released`: the time at which the engine let go of it."""

    def __init__(self, path: Path) -> None:
        self._db = connect(path)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def add(self, submission: Submission, account: str, now: float) -> Job:
        command = [_printable(word) for word in submission.command]
        row = self._db.execute(
            "INSERT INTO jobs (account, user, name, command, resources, time_limit, submitted)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                account,
                _printable(submission.user or account),
                _printable(submission.name or Path(command[0]).name),
                json.dumps(command),
                json.dumps(submission.resources),
                submission.time_limit,
                now,
            ),
        )
        content = json.dumps(asdict(submission))
        self._db.execute("INSERT INTO submissions VALUES (?, ?)", (row.lastrowid, content))
        return self.job(str(row.lastrowid))

    def start(self, job: int, machines: tuple[str, ...], now: float) -> Job:
        self._db.execute(
            "UPDATE jobs SET state = 'running', attempt = attempt + 1, machines = ?, started = ?,"
            " reason = NULL, detail = NULL WHERE id = ?",
            (json.dumps(machines), now, job),
        )
        return self.job(str(job))

    def set_reason(self, job: str, reason: str | None, detail: str | None = None) -> None:
        self._db.execute(
            "UPDATE jobs SET reason = ?, detail = ? WHERE id = ?", (reason, detail, job)
        )

    def end(self, job: str, state: State, exit: Exit, now: float) -> None:
        self._db.execute(
            "UPDATE jobs SET state = ?, ended = ?, released = ?, exit_code = ?, reason = ?,"
            " detail = ? WHERE id = ?",
            (state, exit.ended, now, exit.code, exit.reason, exit.detail, job),
        )
        # An environment may hold secrets, and is of no more use.
        self._db.execute("DELETE FROM submissions WHERE job = ?", (job,))

    def submission(self, job: str) -> Submission:
        row = self._db.execute("SELECT content FROM submissions WHERE job = ?", (job,)).fetchone()
        return Submission(**json.loads(row["content"]))

    def find(self, job: str) -> Job | None:
        if not re.fullmatch(r"[0-9]{1,18}", job):
            return None
        row = self._db.execute("SELECT * FROM jobs WHERE id = ?", (int(job),)).fetchone()
        return _job(row) if row else None

    def job(self, job: str) -> Job:
        if found := self.find(job):
            return found
        raise UnknownJobError(f"There is no job {job!r}. `evenhand queue --all` lists the ids.")

    def jobs(self, *, finished_too: bool) -> list[Job]:
        where = "" if finished_too else "WHERE released IS NULL"
        return [_job(row) for row in self._db.execute(f"SELECT * FROM jobs {where} ORDER BY id")]

    def any_unfinished(self) -> bool:
        return bool(self._db.execute("SELECT 1 FROM jobs WHERE released IS NULL").fetchone())

    def unfinished_counts(self) -> dict[tuple[str, State], int]:
        rows = self._db.execute(
            "SELECT user, state, count(*) FROM jobs WHERE released IS NULL GROUP BY user, state"
        )
        return {(user, state): count for user, state, count in rows}


def _printable(text: str) -> str:
    """Bytes that are not UTF-8 can be run, but not shown."""
    return text.encode(errors="backslashreplace").decode()


def _job(row: sqlite3.Row) -> Job:
    return Job(
        id=str(row["id"]),
        name=row["name"],
        user=row["user"],
        state=row["state"],
        command=json.loads(row["command"]),
        resources=json.loads(row["resources"]),
        time_limit=row["time_limit"],
        machines=json.loads(row["machines"]),
        attempt=row["attempt"],
        submitted=row["submitted"],
        started=row["started"],
        ended=row["ended"],
        exit_code=row["exit_code"],
        reason=row["reason"],
        detail=row["detail"],
    )
