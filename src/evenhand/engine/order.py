"""Who is next."""

import numpy as np

from evenhand.engine import kernels, tree
from evenhand.engine.custom import call_rule
from evenhand.engine.ledger import Ledger
from evenhand.engine.tasks import Task
from evenhand.model.units import Seconds

# How much what a user holds now, and its decayed mean, each count.
_MIXES = {"history": (0.0, 1.0), "share_history": (1.0, 1.0)}


class Order:
    def __init__(self, ledger: Ledger) -> None:
        self._rule = rule = ledger.policy.order
        self._mix = None if callable(rule) else _MIXES.get(rule)
        self._ledger = ledger
        self._queue = ledger.queue
        self._users = ledger.users
        # The orders with no history differ only in what they count as held.
        self._measure = ledger.machines.per_unit
        if rule in ("submission", "slots"):
            self._measure = np.zeros(ledger.machines.counted)
            self._measure[-1] = rule == "slots"

    def choose(self, contenders: int, now: Seconds) -> Task:
        """The next task among the first `contenders` of the queue's heads."""
        queue, users = self._queue, self._users
        if contenders == 1:
            return queue.first(queue.heads.item(0))
        if callable(self._rule):
            return queue.first(self._by_custom_rule(contenders))
        if self._mix and len(users.teams.names) > 1:
            return queue.first(self._through_tree(contenders, self._mix, now))
        if self._mix:
            use = self._ledger.history.use(queue.head_users, contenders, *self._mix, now)
            index = tree.least_used(use, queue.head_users, users.weights, queue.head_turns)
            return queue.first(queue.heads.item(index))
        lane = kernels.least_served(
            queue.heads,
            contenders,
            queue.lanes,
            users.held,
            users.weights,
            self._measure,
            self._ledger.shapes.need,
            self._rule == "share_drw",
        )
        return queue.first(lane)

    def _through_tree(self, contenders: int, mix: tuple[float, float], now: Seconds) -> int:
        queue, users, ledger = self._queue, self._users, self._ledger
        teams, count = len(users.teams.names), len(users.names)
        heads, contending = queue.heads[:contenders], queue.head_users[:contenders]
        use = np.zeros((teams + count, len(ledger.machines.per_unit)))
        ledger.history.make_room(count)
        use[teams:] = ledger.history.use(np.arange(count), count, *mix, now)
        turns = np.full(teams + count, tree.IDLE)
        turns[teams + np.fromiter(queue.waiting_users, np.int64)] = tree.BLOCKED
        turns[teams + contending] = queue.head_turns[:contenders]
        rescale = self._rule == "share_history"
        if rescale:
            resources = use.shape[1]
            used_up = users.held[:, :resources].sum(axis=0) * ledger.machines.per_unit > 1 - 1e-9
            stuck = ledger.shapes.need[queue.lanes["shape"][heads], :resources][:, used_up].any(
                axis=1
            )
            if not stuck.all():
                use[:, used_up] = 0
                turns[teams + contending[stuck]] = tree.BLOCKED
        parents = np.concatenate((users.teams.parents[:teams], users.team_of[:count]))
        weights = np.concatenate((users.teams.weights[:teams], users.weights[:count]))
        user = tree.descend(use, turns, parents, weights, rescale) - teams
        return int(heads[contending == user][0])

    def _by_custom_rule(self, contenders: int) -> int:
        assert callable(self._rule)
        heads = self._queue.heads[:contenders]
        lanes = self._queue.lanes[heads]
        present = np.flatnonzero(self._ledger.machines.per_unit)
        per_unit = self._ledger.machines.per_unit[present]
        ranks = call_rule(
            self._rule,
            self._ledger.shapes.need[lanes["shape"]][:, present] * per_unit,
            self._users.held[lanes["user"]][:, present] * per_unit,
            self._users.weights[lanes["user"]],
        )
        return int(heads[np.lexsort((lanes["turn"], np.round(ranks, 9)))[0]])
