"""Where each user stands, for showing."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from evenhand.engine.core import Engine
from evenhand.model.units import Seconds


class Standing(NamedTuple):
    user: str
    team: str | None
    weight: float
    running: int
    waiting: int
    held: dict[str, float]
    counted: dict[str, float]
    """`held`, with GPUs weighted by model if the policy does that."""
    dominant_resource: str | None
    share: float
    """The fraction of the dominant resource that is counted, before dividing by the weight."""
    past_share: float | None
    """The same of the decayed mean, if the policy keeps one."""
    boost: float = 1.0
    """The factor, already in `weight`, that the user has bought."""


def standings(engine: Engine, now: Seconds) -> list[Standing]:
    ledger, resources = engine.ledger, engine.resources
    ledger.refresh(now)
    users, history, count = ledger.users, ledger.history, len(ledger.users.names)
    history.make_room(count)
    held = users.held[:count, : len(resources.names)]
    counted, per_unit = held, ledger.machines.per_unit
    if ledger.keeps_history:
        counted, per_unit = history.holding[:count].astype(np.int64), history.per_unit
    past = history.use(np.arange(count), count, 0.0, 1.0, now)
    waiting = ledger.queue.counts()
    running = Counter(task.user for task in ledger.running().values())
    return [
        Standing(
            users.names[user],
            users.team_name(user),
            users.weights.item(user),
            running[user],
            waiting[user],
            resources.from_units(held[user].tolist()),
            resources.from_units(counted[user].tolist()),
            resources.names[shares.argmax()] if shares.any() else None,
            round(float(shares.max()), 9),
            round(float(past[user].max()), 9) if ledger.keeps_history else None,
            users.boosts.get(users.names[user], 1.0),
        )
        for user, shares in enumerate(counted * per_unit)
    ]
