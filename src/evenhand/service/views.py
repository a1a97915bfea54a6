"""What the server shows of its present state."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Literal

from evenhand.engine.explain.standings import standings
from evenhand.engine.explain.why import explain
from evenhand.model.machines import CPU, GPU, MEMORY
from evenhand.model.outsiders import Outsider
from evenhand.protocol.market import Price, Prices
from evenhand.protocol.messages import (
    JobFilter,
    Machines,
    MachineStatus,
    Overview,
    Share,
    Shares,
    Team,
    WhyReply,
)
from evenhand.service.controller import Controller
from evenhand.service.forecasts import Forecasts
from evenhand.service.identity import Caller
from evenhand.service.store.records import JobId, Task
from evenhand.service.venues import Venues

DISK_FULL = "The server's disk is nearly full, so it takes and starts no jobs. Free some space."


async def overview(
    controller: Controller, forecasts: Forecasts, caller: Caller, wanted: JobFilter, limit: int
) -> Overview:
    found = controller.store.listing.overview(wanted, caller.account, limit + 1)
    return Overview(
        await forecasts.shown([task for task, _ in found[:limit]], caller),
        {task.job.id: count for task, count in found[:limit] if count > 1},
        len(found) > limit,
    )


async def why(controller: Controller, forecasts: Forecasts, caller: Caller, id: str) -> WhyReply:
    listing = controller.store.listing
    # First, since the job may change while this is awaited.
    line = await forecasts.line()
    task = listing.next_to_start(JobId.parse(id))
    job = caller.view(task.job)
    if job.state != "waiting":
        return WhyReply(job, None)
    if obstacle := _obstacle(controller, task):
        return WhyReply(replace(job, detail=obstacle), None)
    engine, now = controller.lifecycle.engine, controller.now()
    explanation = explain(engine, task.key, now, lambda key: listing.by_key(key).job.id, line)
    drained, notes = controller.store.machines.drained(), [job.detail]
    for name in (each.machine for each in explanation.blockers if each.cause == "down"):
        fault = controller.fleet.report(name).fault
        notes.append(f"{name} is down. {fault}" if fault else f"{name} is drained. {drained[name]}")
    if job.resources.get(GPU):
        notes += controller.fleet.warnings()
    detail = " ".join(filter(None, notes)).strip() or None
    return WhyReply(replace(job, detail=detail, forecast=explanation.forecast), explanation)


def _obstacle(controller: Controller, task: Task) -> str | None:
    """What keeps a waiting task out of the line."""
    if task.stage and task.phase == "blocked":
        return "It comes after the stage before it."
    if task.stage:
        fault = Venues(controller.fleet, controller.config).faults.get(task.stage.machine or "")
        cause = fault or "It is drained, or its memory is in use."
        return f"It waits for {task.stage.machine}. {cause}"
    if task.phase == "held":
        return f"It is held. `evenhand release {task.id}` lets it start."
    if task.job.reason == "dependency":
        ids = [str(each.on) for each in controller.store.dependencies.of(task.id.number)]
        return f"It comes after job {', '.join(ids[:10])}{' and others' * (len(ids) > 10)}."
    if task.phase == "blocked":
        return "Its array has as many tasks in line or running as its % allows."
    if refusal := controller.lifecycle.refused.get(task.key):
        return f"It cannot start on this server. {refusal}"
    return None if controller.store.has_room() else DISK_FULL


def shares(controller: Controller) -> Shares:
    engine = controller.lifecycle.engine
    users = [Share(**each._asdict()) for each in standings(engine, controller.now())]
    users.sort(key=lambda share: (share.team or "", share.user))
    teams = [Team(n, t.parent, t.weight, t.members) for n, t in controller.config.teams.items()]
    return Shares(engine.policy.name, engine.capacity(), users, teams)


def share_of_each_user(controller: Controller) -> dict[str, float]:
    """A user's parts in several teams are added up."""
    totals: defaultdict[str, float] = defaultdict(float)
    for each in shares(controller).users:
        totals[each.user] += each.share
    return totals


def machines(controller: Controller) -> Machines:
    held: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    running = Counter[str]()
    for task in controller.store.listing.running():
        running.update(task.job.machines)
        for name in task.job.machines:
            for resource, amount in task.job.resources.items():
                held[name][resource] = round(held[name][resource] + amount, 9)
    in_market = {
        name: [Outsider("the market", {CPU: venue.cpus, MEMORY: venue.memory})]
        for name, venue in Venues(controller.fleet, controller.config).of.items()
    }
    drained, statuses = controller.store.machines.drained(), []
    for name, report in controller.fleet.reports.items():
        state: Literal["up", "draining", "drained", "down"] = "down" if report.fault else "up"
        if name in drained and not report.fault:
            state = "draining" if running[name] else "drained"
        statuses.append(
            MachineStatus(
                machine=name,
                state=state,
                reason=report.fault or drained.get(name) or None,
                capacity=dict(report.machine.capacity),
                held=dict(held[name]),
                gpu_model=report.machine.gpu_model,
                running=running[name],
                limits=report.limits,
                outsiders=report.outsiders + in_market.get(name, []),
                safeguards=report.safeguards,
                warnings=report.warnings,
            )
        )
    return Machines(statuses)


def prices(controller: Controller) -> Prices:
    venues, found = Venues(controller.fleet, controller.config), []
    entrants = [each.entrant for each in controller.lifecycle.desk.positions(controller.now())]
    for name, venue in venues.of.items():
        here = [entrant for entrant in entrants if entrant.machine == name]
        bids = [entrant.bid for entrant in here if entrant.is_running]
        counts = len(bids), len(here) - len(bids)
        found.append(
            Price(name, sum(bids), venue.cpus, venue.memory, *counts, venues.faults.get(name))
        )
    return Prices(found)
