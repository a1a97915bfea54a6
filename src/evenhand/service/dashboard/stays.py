"""What each machine has run, runs, keeps room for, and is expected to run."""

import json
import sqlite3
from collections.abc import Collection, Iterator

from evenhand.engine.core import Engine
from evenhand.engine.explain.forecast import QueueForecast, expected_end
from evenhand.report.dashboard.content import Stay
from evenhand.service.records import JobId, Task

_MOST_PAST, _MOST_EXPECTED = 1000, 300


def past_stays(
    db: sqlite3.Connection, machines: Collection[str], since: float, until: float
) -> tuple[list[Stay], float | None]:
    """The latest ended runs, and if there are more, the time before which they are missing."""
    rows = db.execute(
        """SELECT machine, holdings.number, position, name, holdings.user, holdings.started,
            holdings.ended, iif(tasks.attempt = holdings.attempt, outcome, 'requeued')
        FROM holdings INDEXED BY holdings_by_end CROSS JOIN tasks USING (key)
            CROSS JOIN jobs ON jobs.number = holdings.number
        WHERE holdings.ended > ? AND holdings.started < ?
            AND machine IN (SELECT value FROM json_each(?))
        ORDER BY holdings.ended DESC LIMIT ?""",
        (since, until, json.dumps(list(machines)), _MOST_PAST),
    ).fetchall()
    stays = [
        Stay("ran", machine, str(JobId(number, position)), name, user, start, end, outcome or "")
        for machine, number, position, name, user, start, end, outcome in rows
    ]
    return stays, stays[-1].end if len(stays) == _MOST_PAST else None


def present_stays(task: Task, engine: Engine, now: float) -> Iterator[Stay]:
    job, start, likely = task.job, task.started or now, expected_end(engine, task.key, now)
    end = max(start + job.time_limit, now) if job.time_limit else likely
    for machine in task.machines:
        yield Stay("running", machine, str(task.id), job.name, job.user, start, end, "", likely)


def expected_stays(db: sqlite3.Connection, line: QueueForecast, until: float) -> Iterator[Stay]:
    """The forecast's runs. It may be a little old, so tasks that left the queue are skipped."""
    stays = {each.task: each for each in line.stays[:_MOST_EXPECTED] if each.start < until}
    rows = db.execute(
        "SELECT key, number, position, name, user FROM tasks CROSS JOIN jobs USING (number)"
        " WHERE key IN (SELECT value FROM json_each(?)) AND phase = 'queued'",
        (json.dumps(list(stays)),),
    )
    for key, number, position, name, user in rows:
        stay, id = stays[key], str(JobId(number, position))
        if line.of(key).likely is not None:
            for machine in stay.machines:
                yield Stay("expected", machine, id, name, user, stay.start, stay.end)
