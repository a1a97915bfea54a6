"""Who is next."""

import numpy as np

from evenhand.engine import kernels
from evenhand.engine.custom import call_rule
from evenhand.engine.machines import Machines
from evenhand.engine.policy import Policy
from evenhand.engine.queue import Queue
from evenhand.engine.shapes import Shapes
from evenhand.engine.tasks import Task
from evenhand.engine.users import Users


class Order:
    def __init__(
        self, policy: Policy, queue: Queue, users: Users, machines: Machines, shapes: Shapes
    ) -> None:
        self._rule = policy.order
        self._queue = queue
        self._users = users
        self._machines = machines
        self._shapes = shapes
        # The built-in orders differ only in what they count as held.
        self._measure = machines.per_unit
        if policy.order in ("submission", "slots"):
            self._measure = np.zeros(len(machines.free))
            self._measure[-1] = policy.order == "slots"

    def choose(self, contenders: int) -> Task:
        """The next task among the first `contenders` of the queue's heads."""
        queue = self._queue
        if contenders == 1:
            return queue.first(queue.heads.item(0))
        if callable(self._rule):
            return queue.first(self._by_custom_rule(contenders))
        lane = kernels.least_served(
            queue.heads,
            contenders,
            queue.lanes,
            self._users.held,
            self._users.weights,
            self._measure,
            self._shapes.need,
            self._rule == "share_drw",
        )
        return queue.first(lane)

    def _by_custom_rule(self, contenders: int) -> int:
        assert callable(self._rule)
        heads = self._queue.heads[:contenders]
        lanes = self._queue.lanes[heads]
        present = np.flatnonzero(self._machines.per_unit)
        per_unit = self._machines.per_unit[present]
        ranks = call_rule(
            self._rule,
            self._shapes.need[lanes["shape"]][:, present] * per_unit,
            self._users.held[lanes["user"]][:, present] * per_unit,
            self._users.weights[lanes["user"]],
        )
        return int(heads[np.lexsort((lanes["turn"], np.round(ranks, 9)))[0]])
