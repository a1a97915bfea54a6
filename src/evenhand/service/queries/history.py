"""What jobs used and held, their export, and a copy of all the state.

A user gets their own jobs, and an admin everyone's.
"""

import json
import sqlite3
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import IO

from evenhand.engine.tasks import ANYWHERE
from evenhand.model.errors import ForbiddenError
from evenhand.model.limits import FIRST, MOST_SECONDS
from evenhand.model.machines import FLAG_COLUMNS, WHERE_COLUMNS
from evenhand.model.resource_names import CPU
from evenhand.model.spreadsheets import csv_text
from evenhand.model.text import printable
from evenhand.model.units import exact_amount
from evenhand.protocol.accounts import Accounts, Period
from evenhand.protocol.cluster import Usage
from evenhand.service.callers import Caller
from evenhand.service.queries import accounts as sums
from evenhand.service.queries.periods import When, period_of
from evenhand.service.queries.usage import read_usage
from evenhand.service.scheduling.controller import Controller
from evenhand.service.store import backups
from evenhand.service.store.database import storable
from evenhand.service.store.readers import Readers

_ROWS_AT_ONCE = 5000
_USUAL_SECONDS = 30 * 86400
_TEXT = ("job", "task", "user", "team", "submit", "start", "duration", "time_limit", "nodes")


class HistoryQueries:
    def __init__(self, controller: Controller, readers: Readers) -> None:
        self._controller, self._readers = controller, readers

    async def usage(self, caller: Caller, last: float, user: str | None) -> Usage:
        if user not in (None, caller.account):
            caller.require_admin("see another user's usage")
        since, account = self._controller.now() - last, caller.account_filter
        return await self._readers.run(
            caller.account, lambda db: read_usage(db, since, account, user)
        )

    async def accounts(self, caller: Caller, when: When, by: str, user: str | None) -> Accounts:
        if user not in (None, caller.account):
            caller.require_admin("see another user's usage")
        period, scope = self._scope(caller, when, _USUAL_SECONDS, user)
        names, in_bytes = sums.groupings(by), self._controller.fleet.in_bytes
        rows, total = await self._readers.run(
            caller.account, lambda db: sums.read_accounts(db, scope, names, in_bytes)
        )
        return Accounts(period, names, scope.account, scope.user, rows, total)

    def export_attempts(self, caller: Caller, when: When) -> AsyncIterator[str]:
        """The CSV of attempts. A bad period is refused here, before the reply begins."""
        _, scope = self._scope(caller, when, MOST_SECONDS, None)
        read, in_bytes = self._readers.run, self._controller.fleet.in_bytes

        async def pieces() -> AsyncIterator[str]:
            others = await read(
                caller.account, lambda db: sums.other_resources(db, scope, in_bytes)
            )
            yield sums.attempts_heading(others)
            after: sums.HoldingKey | None = sums.FIRST_KEY
            while after is not None:
                rows = partial(sums.read_attempts, scope, others, after)
                text, after = await read(caller.account, rows)
                yield text

        return pieces()

    def _scope(
        self, caller: Caller, when: When, default_last: float, user: str | None
    ) -> tuple[Period, sums.Scope]:
        now = self._controller.now()
        period = period_of(when, now, default_last)
        account = caller.account_filter
        until = min(period.until, now)
        return period, sums.Scope(period.since, until, account, user and storable(user))

    async def export(self, caller: Caller, last: float) -> AsyncIterator[str]:
        """A jobs.csv of each finished task's last attempt. `submit` is when it was queued."""
        now, in_bytes = self._controller.now(), self._controller.fleet.in_bytes
        resources = await self._readers.run(caller.account, _resources_used)
        # Only where some job has one, so that other servers' files stay as they were.
        rules = [*WHERE_COLUMNS, *FLAG_COLUMNS] * await self._readers.run(
            caller.account, _has_rules
        )
        wanted = {
            "since": now - last,
            "now": now,
            "account": caller.account_filter,
        }

        @lru_cache(1024)
        def request(amounts: str, gpu_models: str) -> list[str | None]:
            asked = json.loads(amounts)
            cells = [
                exact_amount(asked[n], n in in_bytes) if n in asked else None for n in resources
            ]
            return [*cells, printable("|".join(json.loads(gpu_models))) or None]

        def rows(after: int, db: sqlite3.Connection) -> tuple[str, int | None]:
            tasks = db.execute(
                """SELECT key, number, coalesce(position, 0), user, team, queued, started,
                    round(max(ended - started, 0), 6), time_limit, nodes, resources, gpu_models,
                    placement, is_spare, priority
                FROM requests
                WHERE key > :after AND ended >= :since AND coalesce(released, 0) <= :now
                    AND started NOTNULL AND placer IS NULL
                    AND (:account IS NULL OR account = :account)
                ORDER BY key LIMIT :most""",
                {**wanted, "after": after, "most": _ROWS_AT_ONCE},
            ).fetchall()
            text = csv_text(
                (
                    *t[1:3],
                    printable(t[3]),
                    t[4],
                    _date(t[5]),
                    _date(t[6]),
                    *t[7:10],
                    *request(*t[10:12]),
                    *(_rule_cells(*t[12:]) if rules else ()),
                )
                for t in tasks
            )
            return text, tasks[-1][0] if len(tasks) == _ROWS_AT_ONCE else None

        yield csv_text([[*_TEXT, *resources, "gpu_model", *rules]])
        after: int | None = 0
        while after is not None:
            text, after = await self._readers.run(caller.account, partial(rows, after))
            yield text

    async def backup(self, caller: Caller) -> IO[bytes]:
        if not caller.is_owner:
            raise ForbiddenError("Only the server's owner may back it up: it holds environments.")
        return await self._readers.run(caller.account, backups.copy_of)


def _has_rules(db: sqlite3.Connection) -> bool:
    query = "SELECT 1 FROM requests WHERE placement NOTNULL OR is_spare OR priority = ? LIMIT 1"
    return bool(db.execute(query, (FIRST,)).fetchall())


def _rule_cells(placement: str | None, is_spare: int, priority: int) -> list[str | None]:
    partitions, *texts, is_exclusive = json.loads(placement) if placement else ANYWHERE
    flags = is_exclusive, is_spare, priority == FIRST
    cells = [",".join(partitions), *texts, *("yes" * bool(flag) for flag in flags)]
    return [printable(cell) or None for cell in cells]


def _resources_used(db: sqlite3.Connection) -> list[str]:
    return sorted(
        {CPU, *(name for (name,) in db.execute("SELECT DISTINCT resource FROM past_use"))}
    )


def _date(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
