"""The server's state, in one SQLite file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evenhand.service.store.access import Receipts, Tokens
from evenhand.service.store.database import Database
from evenhand.service.store.dependencies import Dependencies
from evenhand.service.store.history import EngineMemory, UsageHistory
from evenhand.service.store.holdings import Holdings
from evenhand.service.store.jobs import Jobs
from evenhand.service.store.journal import Journal
from evenhand.service.store.listing import Listing
from evenhand.service.store.machines import KnownMachines
from evenhand.service.store.runs import Runs
from evenhand.service.store.steps import Steps
from evenhand.service.store.tasks import Tasks


class Store:
    def __init__(self, path: Path) -> None:
        self.database = Database(path)
        db = self.database.connection
        self.listing = Listing(db)
        self.journal = Journal(db)
        self.jobs = Jobs(db)
        self.tasks = Tasks(db, self.jobs, self.journal)
        self.dependencies = Dependencies(db)
        self.holdings = Holdings(db)
        self.runs = Runs(db)
        self.steps = Steps(db)
        self.history = UsageHistory(db)
        self.machines = KnownMachines(db)
        self.engine_memory = EngineMemory(db)
        self.tokens = Tokens(db)
        self.receipts = Receipts(db)

    def close(self) -> None:
        self.database.close()

    def amend_job(self, number: int, **columns: Any) -> None:
        self.jobs.amend(number, **columns)
        self.listing.forget_cached()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.database.transaction():
                yield
        except BaseException:
            # The numbers of jobs that were rolled back will be given out again.
            self.listing.forget_cached()
            self.jobs.forget_cached()
            raise
