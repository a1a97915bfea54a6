"""The pipelines that have not ended, with their bids."""

import json
import sqlite3
from dataclasses import astuple, dataclass, replace

from evenhand.protocol.market import Stage


@dataclass(frozen=True)
class OpenPipeline:
    number: int
    user: str
    unspent: int
    bids: dict[str, int]
    stage_key: int | None = None
    work_left: float = 0.0
    updated: float = 0.0
    rate: float = 0.0


class Pipelines:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def set_stage(self, key: int, stage: Stage) -> None:
        self._db.execute("INSERT INTO stages VALUES (?, ?)", (key, json.dumps(vars(stage))))

    def stage(self, key: int) -> Stage:
        (content,) = self._db.execute("SELECT content FROM stages WHERE key = ?", (key,)).fetchone()
        return Stage(**json.loads(content))

    def save(self, pipeline: OpenPipeline) -> None:
        number, user, unspent, bids, *progress = astuple(pipeline)
        self._db.execute(
            "INSERT OR REPLACE INTO pipelines VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (number, user, unspent, json.dumps(bids), *progress),
        )

    def all(self) -> list[OpenPipeline]:
        return list(map(_pipeline, self._db.execute("SELECT * FROM pipelines ORDER BY number")))

    def find(self, number: int) -> OpenPipeline | None:
        row = self._db.execute("SELECT * FROM pipelines WHERE number = ?", (number,)).fetchone()
        return _pipeline(row) if row else None

    def remove(self, number: int) -> None:
        self._db.execute("DELETE FROM pipelines WHERE number = ?", (number,))


def _pipeline(row: sqlite3.Row) -> OpenPipeline:
    return replace(OpenPipeline(*row), bids=json.loads(row["bids"]))
