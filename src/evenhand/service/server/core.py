"""A controller with its extensions and its housekeeping: all of a server but its routes."""

import asyncio
import sqlite3
from contextlib import suppress
from functools import partial
from itertools import count

from evenhand.backends.contract import Backend, Gateways, GpuMeters
from evenhand.model.accounts import account_numbers
from evenhand.model.config import Config
from evenhand.model.errors import EvenhandError
from evenhand.model.notices import notice
from evenhand.service.commands import receipts
from evenhand.service.guests.hosting import Hosting
from evenhand.service.hooks.courier import Courier
from evenhand.service.hooks.health import keep_checking
from evenhand.service.hooks.outbox import Outbox
from evenhand.service.market.trading import Market
from evenhand.service.queries.cluster import ClusterQueries
from evenhand.service.scheduling.clock import Clock
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.fleet import Fleet
from evenhand.service.store import Store, backups
from evenhand.service.store.database import describe_damage
from evenhand.service.store.readers import Readers

_SAMPLE_SECONDS, _ACCOUNT_SECONDS = 60, 2
_SAMPLES_PER_PRUNING = 60
# No account has this name.
_SERVER = " "


class Core:
    def __init__(
        self,
        store: Store,
        readers: Readers,
        backend: Backend,
        clock: Clock,
        fleet: Fleet,
        config: Config,
    ) -> None:
        self.readers = readers
        self.market = Market(store)
        self.hosting = Hosting(store, backend, lambda event: self.controller.report(event))
        wakeup = asyncio.Event()
        outbox = Outbox(store.database.connection, wakeup.set)
        extensions = self.market, self.hosting, outbox
        self.controller: Controller = Controller(store, backend, clock, extensions, fleet, config)
        self._courier = Courier(self.controller, readers, outbox, wakeup)
        if isinstance(backend, GpuMeters):
            backend.report_gpu_use(self.controller.measured)

    def warnings(self) -> list[str]:
        controller = self.controller
        found = controller.fleet.warnings()
        if refused := controller.scheduler.refused:
            found.append(
                f"{len(refused):,} waiting jobs cannot start. {next(iter(refused.values()))}"
            )
        for extension in controller.extensions:
            found += extension.warnings(controller.fleet, controller.config)
        return found

    async def run_housekeeping(self) -> None:
        """The background work: pruning, sampling, notifications and health checks."""
        await asyncio.gather(
            self._tidy(),
            self._courier.run(),
            keep_checking(self.controller),
            self._publish_accounts(),
        )

    async def _publish_accounts(self) -> None:
        """Tell the back end of the accounts in the configuration, and of those that have jobs."""
        controller, names, told = self.controller, set[str](), set[str]()
        while isinstance(controller.backend, Gateways) and controller.config.shared:
            names.update(*controller.config.accounts_named().values())
            with suppress(sqlite3.Error):
                names.update(controller.store.jobs.backlog.tasks)
            if names != told:
                told = set(names)
                controller.backend.expect_accounts(await asyncio.to_thread(account_numbers, told))
            await asyncio.sleep(_ACCOUNT_SECONDS)

    async def _tidy(self) -> None:
        controller, store = self.controller, self.controller.store
        cluster = ClusterQueries(controller, self.readers)
        for turn in count():
            try:
                if not turn:
                    await self._check_database()
                if not turn % _SAMPLES_PER_PRUNING:
                    await controller.backend.prune(controller.config.keep_logs)
                    await self.prune_records()
                await self.prune_submissions()
                if self._may_write():
                    with store.transaction():
                        store.history.sample(cluster.share_of_each_user(), controller.now())
            except (OSError, sqlite3.Error, EvenhandError) as error:
                notice(f"Housekeeping failed, and will be tried again: {error}")
            await asyncio.sleep(_SAMPLE_SECONDS)

    async def prune_records(self) -> None:
        controller, store = self.controller, self.controller.store
        now = controller.now()
        prune_journal = partial(store.journal.prune, now - controller.config.keep_journal)
        after: int | None = 0
        has_more = True
        while (after is not None or has_more) and self._may_write():
            with store.transaction():
                after = None if after is None else prune_journal(after)
                has_more = store.receipts.prune(now - receipts.KEPT_SECONDS)
            await controller.clock.pause()

    async def prune_submissions(self) -> None:
        controller, store, has_more = self.controller, self.controller.store, True
        while has_more and self._may_write():
            with store.transaction():
                before = controller.now() - controller.config.keep_failed
                has_more = store.jobs.prune_submissions(before)
            await controller.clock.pause()

    async def _check_database(self) -> None:
        """Look for damage. That reads the whole file, so the server does not wait for it."""
        database = self.controller.store.database
        if damage := await self.readers.run(_SERVER, backups.damage_in):
            database.damage = describe_damage(database.path, damage)
            notice(database.damage)

    def _may_write(self) -> bool:
        database = self.controller.store.database
        return database.has_room() and not database.fault()
