"""Jobs in the database."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from evenhand.backends.contract import Exit
from evenhand.engine.tasks import Start
from evenhand.model.errors import InputError
from evenhand.protocol.messages import Job, State, Submission
from evenhand.service.database import connect

PastRun = tuple[str, str | None, dict[str, float], list[str], float, float]
"""User, team, resources, machines, start and end."""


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
            "INSERT INTO jobs"
            " (account, user, team, name, command, resources, gpu_models, time_limit, submitted)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                account,
                submission.user,
                submission.team,
                _printable(submission.name or Path(command[0]).name),
                json.dumps(command),
                json.dumps(submission.resources),
                json.dumps(list(map(_printable, submission.gpu_models))),
                submission.time_limit,
                now,
            ),
        )
        content = json.dumps(asdict(submission))
        self._db.execute("INSERT INTO submissions VALUES (?, ?)", (row.lastrowid, content))
        return self.job(str(row.lastrowid))

    def start(self, start: Start, now: float) -> Job:
        self._db.execute(
            "UPDATE jobs SET state = 'running', attempt = attempt + 1, machines = ?, devices = ?,"
            " started = ?, reason = NULL, detail = NULL WHERE id = ?",
            (json.dumps(start.machines), json.dumps(start.devices), now, start.task),
        )
        return self.job(str(start.task))

    def requeue(self, job: str, exit: Exit) -> None:
        self._close_run(job, exit)
        self._db.execute(
            "UPDATE jobs SET state = 'waiting', machines = '[]', devices = '[]', started = NULL,"
            " reason = 'evicted' WHERE id = ?",
            (job,),
        )

    def _close_run(self, job: str, exit: Exit) -> None:
        self._db.execute(
            "INSERT INTO runs SELECT id, attempt, machines, started, ? FROM jobs"
            " WHERE id = ? AND state = 'running'",
            (exit.ended, job),
        )

    def runs_since(self, time: float) -> Iterator[PastRun]:
        rows = self._db.execute(
            "SELECT user, team, resources, runs.machines, runs.started, runs.ended"
            " FROM runs JOIN jobs ON job = id WHERE runs.ended > ?",
            (time,),
        )
        for user, team, resources, machines, started, ended in rows:
            yield user, team, json.loads(resources), json.loads(machines), started, ended

    def set_reason(self, job: str, reason: str | None, detail: str | None = None) -> None:
        self._db.execute(
            "UPDATE jobs SET reason = ?, detail = ? WHERE id = ?", (reason, detail, job)
        )

    def end(self, job: str, state: State, exit: Exit, now: float) -> None:
        self._close_run(job, exit)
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


def _printable(text: str) -> str:
    """Bytes that are not UTF-8 can be run, but not shown."""
    return text.encode(errors="backslashreplace").decode()


def _job(row: sqlite3.Row) -> Job:
    return Job(
        id=str(row["id"]),
        name=row["name"],
        user=row["user"],
        team=row["team"],
        gpu_models=json.loads(row["gpu_models"]),
        devices=json.loads(row["devices"]),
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
