"""The server's state, in one SQLite file."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evenhand.service.store.credits import Credits
from evenhand.service.store.database import connect
from evenhand.service.store.dependencies import Dependencies
from evenhand.service.store.history import History
from evenhand.service.store.jobs import Jobs
from evenhand.service.store.listing import Listing
from evenhand.service.store.machines import Machines
from evenhand.service.store.memory import EngineMemory
from evenhand.service.store.pipelines import Pipelines
from evenhand.service.store.runs import Runs
from evenhand.service.store.tokens import Tokens

_RESERVE_BYTES = 16 << 20


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = db = connect(path)
        self.jobs = Jobs(db)
        self.listing = Listing(db)
        self.dependencies = Dependencies(db)
        self.runs = Runs(db)
        self.history = History(db)
        self.machines = Machines(db)
        self.engine_memory = EngineMemory(db)
        self.credits = Credits(db)
        self.pipelines = Pipelines(db)
        self.tokens = Tokens(db)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def has_room(self) -> bool:
        """The last of the disk is kept for recording the work that was already accepted."""
        disk = shutil.disk_usage(self.path.parent)
        return disk.free > min(_RESERVE_BYTES, disk.total / 20)
