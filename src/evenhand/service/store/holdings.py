"""What each run held and for how long, and how much of that time its GPUs were idle."""

import sqlite3

from evenhand.backends.contract import GpuUse
from evenhand.service.records import Run

_HOUR = 3600
_OF_RUN = "key = :key AND attempt = :attempt AND node = :node"


class Holdings:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def begin(self, run: Run, now: float) -> None:
        """Open a holding. The request and the GPU model are copied, since both can change later."""
        self._db.execute(
            """INSERT OR REPLACE INTO holdings
            SELECT key, :attempt, :node, :now, NULL, number, account, user, team, :machine,
                iif(json_extract(held, '$.gpu'), coalesce(lower(gpu_model), 'unknown'), NULL),
                coalesce(json_extract(held, '$.gpu'), 0),
                coalesce(json_extract(held, '$.cpu'), 0),
                coalesce(json_extract(held, '$.memory'), 0),
                nullif(json_remove(held, '$.gpu', '$.cpu', '$.memory'), '{}')
            FROM (
                SELECT key, number, account, user, team,
                    coalesce(own_resources, json_extract(edited, '$.resources'), resources) AS held
                FROM tasks CROSS JOIN jobs USING (number) WHERE key = :key
            ) LEFT JOIN machines ON name = :machine""",
            _names(run) | {"now": now},
        )

    def follow(self, run: Run, now: float) -> None:
        """If the run has migrated, close its holding and open one on the new machine."""
        if self._db.execute(
            "UPDATE holdings SET ended = max(started, :now)"
            f" WHERE {_OF_RUN} AND ended IS NULL AND machine != :machine",
            _names(run) | {"now": now},
        ).rowcount:
            self.begin(run, now)

    def end(self, key: int, attempt: int, time: float) -> None:
        self._db.execute(
            "UPDATE holdings SET ended = max(started, ?) WHERE key = ? AND attempt = ?"
            " AND ended IS NULL",
            (time, key, attempt),
        )

    def add_gpu_use(self, run: Run, use: GpuUse) -> None:
        """Record a measurement, split at each full hour, where months end in most time zones."""
        for hour in range(int(use.first // _HOUR), int(use.last // _HOUR) + 1):
            first, last = max(use.first, hour * _HOUR), min(use.last, (hour + 1) * _HOUR)
            if first < last:
                part = (last - first) / (use.last - use.first)
                seconds = use.measured * part, use.idle * part
                self._db.execute(
                    "INSERT INTO gpu_use VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
                    " first = min(first, excluded.first), last = max(last, excluded.last),"
                    " measured = measured + excluded.measured, idle = idle + excluded.idle",
                    (run.key, run.attempt, run.node, hour, first, last, *seconds),
                )


def _names(run: Run) -> dict[str, object]:
    return {"key": run.key, "attempt": run.attempt, "node": run.node, "machine": run.machine}
