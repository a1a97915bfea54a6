"""Why a job waits."""

import sqlite3
from dataclasses import replace

from evenhand.engine.explain.why import Question
from evenhand.model.explanation import Explanation
from evenhand.model.resource_names import GPU
from evenhand.model.units import format_duration
from evenhand.protocol.messages import WhyReply
from evenhand.service.callers import Caller
from evenhand.service.queries.forecasts import Forecasts
from evenhand.service.queries.jobs import flag_unreachable, groups_of
from evenhand.service.records import Task
from evenhand.service.scheduling.controller import Controller
from evenhand.service.store.database import DISK_FULL
from evenhand.service.store.listing import Listing
from evenhand.service.store.readers import Readers

_MOST_NAMED = 10


class WhyQueries:
    def __init__(self, controller: Controller, readers: Readers, forecasts: Forecasts) -> None:
        self._controller, self._readers, self._forecasts = controller, readers, forecasts

    async def why(self, text: str, caller: Caller) -> WhyReply:
        controller, listing = self._controller, self._controller.store.listing
        id, _ = listing.resolve(text)
        # First, since the job may change while this is awaited.
        line = await self._forecasts.line()
        task = listing.representative(id)
        job = flag_unreachable(caller.view(task.public()), controller.fleet)
        if job.command_is_cut:
            job = replace(job, command=listing.whole_command(id.number), command_is_cut=False)
        if job.state != "waiting":
            if task.id == id:
                return WhyReply(job, None)
            groups = await self._readers.run(
                caller.account, lambda db: groups_of(Listing(db), id.number)
            )
            return WhyReply(job, None, groups)
        if obstacle := self._obstacle(task):
            return WhyReply(replace(job, detail=obstacle), None)
        question = Question(controller.scheduler.engine, task.key, controller.now(), line)
        fleet, drained = controller.fleet, controller.store.machines.drained()

        def answer(db: sqlite3.Connection) -> Explanation:
            return question.answer(lambda key: str(Listing(db).by_key(key).id))

        explanation, notes = await self._readers.run(caller.account, answer), [job.detail]
        for name in (each.machine for each in explanation.blockers if each.cause == "down"):
            fault = fleet.report(name).fault
            notes.append(
                f"{name} is down. {fault}" if fault else f"{name} is drained. {drained[name]}"
            )
        if job.resources.get(GPU):
            notes += fleet.warnings()
        detail = " ".join(filter(None, notes)).strip() or None
        return WhyReply(replace(job, detail=detail, forecast=explanation.forecast), explanation)

    def _obstacle(self, task: Task) -> str | None:
        """Why a waiting task is not up for scheduling at all, if it is not."""
        controller, store = self._controller, self._controller.store
        for extension in controller.extensions:
            if obstacle := extension.obstacle(task, controller.fleet, controller.config):
                return obstacle
        if task.status.phase == "held":
            return f"It is held. `evenhand release {task.id}` lets it start."
        if task.depends:
            ids = list(map(str, store.dependencies.of(task.id.number, _MOST_NAMED + 1)))
            others = " and others" * (len(ids) > _MOST_NAMED)
            return f"It comes after job {', '.join(ids[:_MOST_NAMED])}{others}."
        if task.status.phase == "blocked":
            if task.job.begin_at is not None:
                left = format_duration(max(task.job.begin_at - controller.now(), 0))
                return f"It asked not to begin for another {left}."
            if task.job.at_once is None:
                return "It is about to join the line."
            return "Its array has as many tasks in line or running as its % allows."
        if refusal := controller.scheduler.refused.get(task.key):
            return f"It cannot start on this server. {refusal}"
        return controller.failure if store.database.has_room() else DISK_FULL
