"""The past as the engine needs it, and as the dashboard draws it."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from evenhand.engine.state.dump import Tables
from evenhand.service.records import JobRecord

_HOUR = 3600
_SAMPLES_KEPT_SECONDS = 31 * 86400


class PastUse(NamedTuple):
    user: str
    team: str
    gpu_model: str
    resource: str
    amount: float
    """The mean from `first` to `last`."""
    first: float
    last: float


class UsageHistory:
    """What users have held: summed by the hour, and sampled."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, job: JobRecord, gpu_model: str, start: float, end: float) -> None:
        """Record an attempt's use of one machine. A preemptible job counts as using nothing."""
        end = max(end, start + 1e-6)
        rows, weight = [], not job.is_spare
        for hour in range(int(start // _HOUR), int(end // _HOUR) + 1):
            first, last = max(start, hour * _HOUR), min(end, (hour + 1) * _HOUR)
            seconds = weight * (last - first)
            rows += [
                (hour, job.user, job.team or "", gpu_model, name, n * seconds, first, last)
                for name, n in job.resources.items()
            ]
        self._db.executemany(
            "INSERT INTO past_use VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
            " amount_seconds = amount_seconds + excluded.amount_seconds,"
            " first = min(first, excluded.first), last = max(last, excluded.last)",
            rows,
        )

    def since(self, time: float) -> Iterator[PastUse]:
        rows = self._db.execute(
            "SELECT user, team, gpu_model, resource, amount_seconds / (last - first), first, last"
            " FROM past_use WHERE hour >= ? AND last > first",
            (time // _HOUR,),
        )
        return map(PastUse._make, rows)

    def sample(self, shares: Mapping[str, float], now: float) -> None:
        """Record the users' shares. A row with no user tells an idle server from a stopped one."""
        self._db.execute("DELETE FROM share_samples WHERE time < ?", (now - _SAMPLES_KEPT_SECONDS,))
        self._db.executemany(
            "INSERT OR REPLACE INTO share_samples VALUES (?, ?, ?)",
            [(now, user, share) for user, share in shares.items() if share] or [(now, "", 0)],
        )

    def samples(self, since: float, every: float) -> dict[float, dict[str, float]]:
        """The first sample in each interval of `every` seconds."""
        rows = self._db.execute(
            """WITH RECURSIVE chosen (at) AS (
                SELECT min(time) FROM share_samples WHERE time >= :since
                UNION ALL SELECT (
                    SELECT min(time) FROM share_samples
                    WHERE time >= (CAST(at / :every AS INTEGER) + 1) * :every AND time > at
                ) FROM chosen WHERE at NOTNULL
            ) SELECT time, user, share FROM chosen CROSS JOIN share_samples ON time = at""",
            {"since": since, "every": every},
        )
        found: dict[float, dict[str, float]] = {}
        for time, user, share in rows:
            found.setdefault(time, {}).update({user: share} if share else {})
        return found

    def held_since(self, time: float, resource: str) -> list[tuple[str, str, float]]:
        """Each user's and team's resource-seconds, in attempts that have ended."""
        rows = self._db.execute(
            "SELECT user, team, total(amount_seconds) FROM past_use"
            " WHERE hour >= ? AND resource = ? GROUP BY user, team",
            (time // _HOUR, resource),
        )
        return list(map(tuple, rows))


class EngineMemory:
    """What the engine has decided or learned: reservations, evictions, ageing and sizes."""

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
