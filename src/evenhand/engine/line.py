"""One decision pass: which task starts next, and what is kept for those that cannot."""

import math
from collections.abc import Generator, Iterator

from evenhand.engine.ledger import Ledger
from evenhand.engine.order import Order
from evenhand.engine.placement import Placement
from evenhand.engine.reservations import Reservation
from evenhand.engine.tasks import Spot, Task
from evenhand.model.units import Seconds

Starts = Iterator[tuple[Task, Spot]]

# Enough that a wait for the GPU machines does not leave large CPU jobs unprotected, and few enough
# that a large cluster does not notice the room that stands idle.
_MOST_PROMISES = 4


class Line:
    """Each generator expects a task that it yields to be started before it goes on."""

    def __init__(self, ledger: Ledger) -> None:
        self.order = Order(ledger)
        self.placement = Placement(ledger)
        self._ledger = ledger
        self._when_blocked = ledger.policy.when_blocked
        self._must_fit = self._when_blocked != "wait"
        self._always_looks = not self._must_fit or ledger.reclaims
        self.most_reservations = {"reserve": 1, "promise": _MOST_PROMISES}.get(
            self._when_blocked, 0
        )

    def has_news(self) -> bool:
        """Without new room or a new shape, a pass would find what the last one did."""
        ledger = self._ledger
        if ledger.machines.freed_count or ledger.queue.any_untried or self._always_looks:
            return True
        return bool(ledger.quotas.all or ledger.reservations.changed)

    def starts(self, now: Seconds) -> Starts:
        ledger = self._ledger
        if ledger.reservations.by_task:
            yield from self._reserved_tasks(now)
        else:
            ledger.queue.begin_pass()
        if self.most_reservations and not (yield from self._front_of_line(now)):
            return
        must_fit = self._must_fit
        while ledger.queue.size and (users := ledger.queue.contenders(now, must_fit)):
            task = self.order.choose(users, now)
            spot = self.placement.choose(task.shape, now, must_fit)
            if (
                spot
                and self._when_blocked == "promise"
                and spot[0][0] in ledger.reservations.by_machine
            ):
                # The gap before a reservation is short, so the shortest tasks make most of it.
                task = self.order.choose(ledger.queue.shortest_contenders(), now)
                spot = self.placement.choose(task.shape, now)
            if ledger.quotas.all and ledger.pause_if_over_quota(task, now):
                continue
            if not spot:
                return
            yield task, spot

    def end_pass(self, now: Seconds) -> None:
        reservations = self._ledger.reservations
        self._ledger.machines.forget_freed()
        while reservations.changed:
            reservation, _ = reservations.changed.popitem()
            if not reservation.firm:
                reservations.drop(reservation)
            elif self._when_blocked == "promise":
                reservation.count_idle(now)
                reservation.idle_rate = reservations.idle_fraction(reservation)

    def first(self, now: Seconds, passed: set[int]) -> tuple[Task | None, bool]:
        """The first in line, whether or not it fits, and whether it is overdue."""
        ledger = self._ledger
        users = ledger.queue.everyone(passed)
        if not users:
            return None, False
        task = self.order.choose(users, now)
        overdue = ledger.ageing and ledger.ageing.overdue(task, now, passed, ledger.queue.is_paused)
        return overdue or task, bool(overdue)

    def _reserved_tasks(self, now: Seconds) -> Starts:
        ledger = self._ledger
        waiting = self._reservations_to_try(now)
        while waiting:
            reservation = waiting.pop(0)
            over = ledger.quotas.all and ledger.pause_if_over_quota(reservation.task, now)
            if not over:
                spot = self._spot_for_reserved(reservation, now)
                if not spot:
                    continue
                yield reservation.task, spot
                self._hand_on(reservation, spot[0], now)
            # The machines that it held may suit one that was tried before.
            waiting = self._reservations_to_try(now)

    def _reservations_to_try(self, now: Seconds) -> list[Reservation]:
        """One scan of the waiting shapes rules most of them out."""
        ledger = self._ledger
        queue, freed = ledger.queue, ledger.machines.freed_set
        queue.begin_pass()
        queue.any_fits(now)
        return [
            each
            for each in ledger.reservations.by_task.values()
            if each.machines[0] in freed
            or not queue.is_blocked(each.task.shape)
            or len(each.machines) > 1
            or ledger.quotas.all
        ]

    def _hand_on(self, served: Reservation, machines: tuple[int, ...], now: Seconds) -> None:
        """Room that was costly to clear goes on to a like task, if clearing it again costs more."""
        ledger, reservations = self._ledger, self._ledger.reservations
        served.count_idle(now)
        credit = served.idle - (now - served.made) * served.handed_on
        if not (
            ledger.ageing and credit > 0 and reservations.by_machine.keys().isdisjoint(machines)
        ):
            return
        holders = {each.task.user for each in reservations.by_task.values()}
        for task in ledger.ageing.oldest_like(served.task, credit):
            if task.user not in holders and not ledger.queue.is_paused(task):
                heir = reservations.keep(task, machines, now)
                heir.firm = heir.handed_on = True
                heir.idle = credit
                return

    def _spot_for_reserved(self, reservation: Reservation, now: Seconds) -> Spot | None:
        machines = self._ledger.machines
        if not machines.freed_count:
            return None
        if len(reservation.machines) == 1 and reservation.machines[0] not in machines.freed_set:
            return self.placement.choose(reservation.task.shape, now)
        until = machines.sites["until"]
        held = until.item(reservation.machines[0])
        for machine in reservation.machines:
            until[machine] = math.inf
        spot = self.placement.choose(reservation.task.shape, now)
        for machine in reservation.machines:
            until[machine] = held
        return spot

    def _front_of_line(self, now: Seconds) -> Generator[tuple[Task, Spot], None, bool]:
        """Start or reserve in strict order. Returns whether a task that fits may be left to pass.

        A reservation is made only when something could pass, since until then it changes nothing.
        """
        ledger, reservations = self._ledger, self._ledger.reservations
        passed = {each.task.user for each in reservations.by_task.values()}
        while (
            len(passed) < self.most_reservations
            and len(reservations.by_machine) < ledger.machines.up_count
        ):
            if not (ledger.queue.size and ledger.queue.any_fits(now)):
                return False
            task, overdue = self.first(now, passed)
            if not task:
                break
            if ledger.quotas.all and ledger.pause_if_over_quota(task, now):
                continue
            if spot := self.placement.choose(task.shape, now):
                yield task, spot
                continue
            passed.add(task.user)
            if reservation := reservations.reserve(task, now):
                reservation.protected = overdue
                reservation.firm = overdue or self._is_firm(reservation)
            elif overdue and ledger.reservations.by_task:
                # It needs machines that are reserved. New reservations would keep it from them.
                break
        return True

    def _is_firm(self, reservation: Reservation) -> bool:
        if self._when_blocked == "promise":
            return self._ledger.reservations.idle_fraction(reservation) > 0
        return self._ledger.policy.order == "submission"
