"""The history as jobs.csv, for a replay."""

import json
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from evenhand.model.machines import CPU
from evenhand.model.spreadsheets import csv_text
from evenhand.model.units import exact_amount
from evenhand.service.store.database import connect_to_read

_ROWS_AT_ONCE = 10_000
_TEXT = ("job", "task", "user", "team", "submit", "start", "duration", "time_limit", "nodes")


def export_jobs(
    database: Path, since: float, account: str | None, in_bytes: frozenset[str]
) -> Iterator[str]:
    """Each finished task's last attempt. It counts as submitted when it entered the line."""
    with closing(connect_to_read(database)) as db:
        db.execute("BEGIN")
        used = (name for (name,) in db.execute("SELECT DISTINCT resource FROM past_use"))
        resources = sorted({CPU, *used})

        @lru_cache(1024)
        def request(amounts: str, gpu_models: str) -> list[str | None]:
            asked = json.loads(amounts)
            cells = [
                exact_amount(asked[n], n in in_bytes) if n in asked else None for n in resources
            ]
            return [*cells, "|".join(json.loads(gpu_models)) or None]

        yield csv_text([[*_TEXT, *resources, "gpu_model"]])
        cursor = db.execute(
            """SELECT number, coalesce(position, 0), user, team, queued, started,
                round(max(ended - started, 0), 6), time_limit, nodes, resources, gpu_models
            FROM tasks CROSS JOIN jobs USING (number)
            WHERE ended >= :since AND started NOTNULL AND stage IS NULL
                AND (:account IS NULL OR account = :account)
            ORDER BY key""",
            {"since": since, "account": account},
        )
        while tasks := cursor.fetchmany(_ROWS_AT_ONCE):
            yield csv_text(
                (*row[:4], _date(row[4]), _date(row[5]), *row[6:9], *request(*row[9:]))
                for row in tasks
            )


def _date(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
