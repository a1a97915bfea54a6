"""What the server does by the clock."""

import asyncio
import sqlite3
from itertools import count

from evenhand.model.errors import EvenhandError
from evenhand.model.notices import notice
from evenhand.service import views
from evenhand.service.controller import Controller

_SAMPLE_SECONDS = 60
_SAMPLES_PER_PRUNING = 60


async def keep_house(controller: Controller) -> None:
    store = controller.store
    for turn in count():
        try:
            if not turn % _SAMPLES_PER_PRUNING:
                await controller.backend.prune_logs(controller.config.keep_logs)
            if store.has_room():
                with store.transaction():
                    store.history.sample(views.share_of_each_user(controller), controller.now())
        except (OSError, sqlite3.Error, EvenhandError) as error:
            notice(f"Housekeeping failed, and will be tried again: {error}")
        await asyncio.sleep(_SAMPLE_SECONDS)
