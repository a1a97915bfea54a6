"""The market's side of a step: who starts, who bids what, and the entries that pay for it."""

from dataclasses import replace
from typing import NamedTuple

from evenhand.market import auction
from evenhand.model.config import MarketConfig
from evenhand.model.machines import MEMORY
from evenhand.protocol.market import Entry, EntryKind, Stage
from evenhand.protocol.messages import JobFilter
from evenhand.service.fleet import Fleet
from evenhand.service.store import Store
from evenhand.service.store.pipelines import OpenPipeline
from evenhand.service.store.records import Task
from evenhand.service.venues import Venues

# A stage that overruns its estimate is taken to have this much of it left.
_LEAST_LEFT = 0.02


def step_of(stage: Stage) -> auction.Step:
    return auction.Step(stage.machine or "", stage.work, stage.cpu, stage.memory)


class Position(NamedTuple):
    pipeline: OpenPipeline
    task: Task
    entrant: auction.Entrant


class Desk:
    def __init__(self, store: Store, config: MarketConfig | None) -> None:
        self._store = store
        self._config = config

    def post(
        self,
        user: str,
        kind: EntryKind,
        changes: tuple[int, int],
        job: object,
        note: str,
        now: float,
    ) -> None:
        """`changes` are to the balance and to what is held."""
        entry = Entry(now, kind, *changes, None if job is None else str(job), note)
        self._store.credits.post(user, entry, self._config)

    def open(self, number: int, user: str, budget: int, now: float) -> None:
        self.post(user, "hold", (-budget, budget), number, "budget", now)
        self._store.pipelines.save(OpenPipeline(number, user, budget, {}))

    def close(self, number: int, now: float) -> None:
        if pipeline := self._store.pipelines.find(number):
            self._store.pipelines.remove(number)
            if left := pipeline.unspent:
                self.post(pipeline.user, "refund", (left, -left), number, "unspent", now)

    def refund_bid(self, task: Task, now: float) -> None:
        """For a stage that failed through no fault of its own."""
        pipeline, machine = self._store.pipelines.find(task.id.number), task.job.machines[0]
        if pipeline and (bid := pipeline.bids.pop(machine, 0)):
            self._store.pipelines.save(pipeline)
            self.post(pipeline.user, "refund", (bid, 0), task.id, f"bid on {machine}", now)

    def positions(self, now: float) -> list[Position]:
        found = []
        for pipeline in self._store.pipelines.all():
            everything = self._store.listing.page(JobFilter(id=str(pipeline.number)), "", 0, -1)
            tasks = [task for task in everything if task.job.ended is None]
            steps = [step_of(task.stage) for task in tasks if task.stage]
            if pipeline.stage_key == tasks[0].key:
                left = pipeline.work_left - pipeline.rate * (now - pipeline.updated)
                steps[0].work = max(left, steps[0].work * _LEAST_LEFT)
            is_running, since = tasks[0].phase == "running", tasks[0].queued or now
            entrant = auction.Entrant(
                steps, pipeline.unspent, dict(pipeline.bids), is_running, since
            )
            found.append(Position(pipeline, tasks[0], entrant))
        return found

    def trade(self, positions: list[Position], fleet: Fleet, venues: Venues, now: float) -> None:
        """Afterwards each entrant says whether it runs, and its bid is paid."""
        entrants = [position.entrant for position in positions]
        auction.admit(entrants, self._free_memory(fleet, venues))
        auction.rebid(entrants, venues.of)
        for (pipeline, task, entrant), rate in zip(
            positions, auction.rates(entrants, venues.of), strict=True
        ):
            if cost := pipeline.unspent - entrant.unspent:
                note = f"bid of {entrant.bid:,} on {entrant.machine}"
                self.post(pipeline.user, "charge", (0, -cost), task.id, note, now)
            self._store.pipelines.save(
                replace(
                    pipeline,
                    unspent=entrant.unspent,
                    bids=entrant.bids,
                    stage_key=task.key,
                    work_left=entrant.steps[0].work,
                    updated=now,
                    rate=rate,
                )
            )

    def _free_memory(self, fleet: Fleet, venues: Venues) -> dict[str, float]:
        """Jobs from before the market was configured may still be in its part of a machine."""
        closed = {*venues.faults, *self._store.machines.drained()}
        own = {name: venue.memory for name, venue in venues.of.items() if name not in closed}
        whole = {name: fleet.reports[name].machine.capacity.get(MEMORY, 0) for name in own}
        for task in self._store.listing.running():
            for name in own.keys() & task.job.machines:
                memory = task.job.resources.get(MEMORY, 0)
                own[name] -= memory if task.stage else 0
                whole[name] -= memory
        return {name: min(own[name], whole[name]) for name in own}
