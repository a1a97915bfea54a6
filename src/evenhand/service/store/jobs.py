"""Adding jobs, and moving their tasks from phase to phase."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from evenhand.backends.contract import Exit
from evenhand.engine.tasks import Start
from evenhand.protocol.decoding import decode
from evenhand.protocol.messages import Submission
from evenhand.service.store.database import storable
from evenhand.service.store.records import Phase


class Jobs:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(
        self,
        submission: Submission,
        account: str,
        positions: Sequence[int | None],
        at_once: int | None,
        now: float,
    ) -> int:
        """The job's number. Its tasks start out held or blocked."""
        command = [storable(word) for word in submission.command]
        (number,) = self._db.execute(
            "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
            (
                submission.user,
                submission.team,
                storable(submission.name or PurePosixPath(command[0]).name),
                json.dumps(command),
                json.dumps(submission.resources, sort_keys=True),
                json.dumps(list(map(storable, submission.gpu_models))),
                submission.time_limit,
                submission.nodes,
                submission.retries,
                at_once,
                json.dumps([submission.output, submission.error]),
                now,
            ),
        ).fetchone()
        content = json.dumps(submission, default=vars)
        self._db.execute("INSERT INTO submissions VALUES (?, ?)", (number, content))
        phase = "held" if submission.hold else "blocked"
        self._db.executemany(
            "INSERT INTO tasks (number, position, account, phase) VALUES (?, ?, ?, ?)",
            ((number, position, account, phase) for position in positions),
        )
        return int(number)

    def submission(self, number: int) -> Submission:
        query = "SELECT content FROM submissions WHERE number = ?"
        return decode(Submission, json.loads(self._db.execute(query, (number,)).fetchone()[0]))

    def drop_submission(self, number: int) -> None:
        self._db.execute("DELETE FROM submissions WHERE number = ?", (number,))

    def unblock(self, number: int, now: float) -> list[int]:
        """Queue as many of the job's blocked tasks as its array allows, and return their keys."""
        of_job = "FROM tasks INDEXED BY unfinished_of_job WHERE number = :number AND ended IS NULL"
        rows = self._db.execute(
            f"""UPDATE tasks SET phase = 'queued', queued = :now WHERE key IN (
                SELECT key {of_job} AND phase = 'blocked' ORDER BY key LIMIT (
                    SELECT iif(at_once IS NULL, -1, max(0, at_once - (
                        SELECT count(*) {of_job} AND phase IN ('queued', 'running'))))
                    FROM jobs WHERE number = :number)
            ) RETURNING key""",
            {"number": number, "now": now},
        )
        return sorted(key for (key,) in rows)

    def set_phase(self, keys: Iterable[int], phase: Phase) -> None:
        query = "UPDATE tasks SET phase = ? WHERE key = ?"
        self._db.executemany(query, ((phase, key) for key in keys))

    def start(self, start: Start, now: float) -> None:
        self._db.execute(
            "UPDATE tasks SET phase = 'running', attempt = attempt + 1, machines = ?, devices = ?,"
            " started = ?, reason = NULL, detail = NULL WHERE key = ?",
            (json.dumps(start.machines), json.dumps(start.devices), now, start.task),
        )

    def set_reason(self, key: int, reason: str | None, detail: str | None = None) -> None:
        query = "UPDATE tasks SET reason = ?, detail = ? WHERE key = ?"
        self._db.execute(query, (reason, detail and storable(detail), key))

    def requeue(self, key: int, *, failed: bool) -> None:
        self._db.execute(
            "UPDATE tasks SET phase = 'queued', machines = '[]', devices = '[]', started = NULL,"
            " failures = failures + ? WHERE key = ?",
            (failed, key),
        )

    def end(self, keys: Iterable[int], phase: Phase, exit: Exit, now: float) -> None:
        detail = exit.detail and storable(exit.detail)
        outcome = (
            exit.ended,
            now,
            exit.code,
            exit.reason,
            detail,
            exit.cpu_seconds,
            exit.peak_memory,
        )
        self._db.executemany(
            "UPDATE tasks SET phase = ?, ended = ?, released = ?, exit_code = ?, reason = ?,"
            " detail = ?, cpu_seconds = ?, peak_memory = ? WHERE key = ?",
            ((phase, *outcome, key) for key in keys),
        )
