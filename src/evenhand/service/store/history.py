"""The past as the engine needs it, and as the dashboard draws it."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from evenhand.engine.state.dump import Tables
from evenhand.service.records import JobRecord

_HOUR = 3600
_SAMPLES_KEPT_SECONDS = 7 * 86400


class PastUse(NamedTuple):
    user: str
    team: str
    gpu_model: str
    resource: str
    amount: float
    """The mean from `first` to `last`."""
    first: float
    last: float


class History:
    """What users have held: summed by the hour, and sampled."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, job: JobRecord, gpu_model: str, start: float, end: float) -> None:
        """Spare work costs no share."""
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
        self._db.execute("DELETE FROM share_samples WHERE time < ?", (now - _SAMPLES_KEPT_SECONDS,))
        self._db.executemany(
            "INSERT OR REPLACE INTO share_samples VALUES (?, ?, ?)",
            ((now, user, share) for user, share in shares.items()),
        )

    def samples(self, since: float, every: float) -> dict[float, dict[str, float]]:
        """The first sample in each interval of `every` seconds."""
        rows = self._db.execute(
            "SELECT * FROM share_samples WHERE time IN (SELECT min(time) FROM share_samples"
            " WHERE time >= ? GROUP BY CAST(time / ? AS INTEGER))",
            (since, every),
        )
        found: dict[float, dict[str, float]] = {}
        for time, user, share in rows:
            found.setdefault(time, {})[user] = share
        return found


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
