"""What only a job's own account may do to its processes: start steps, reach them, signal them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from evenhand.model import limits
from evenhand.model.errors import ForbiddenError, InputError, UnknownError
from evenhand.model.signals import signal_name
from evenhand.protocol.messages import Changed, JobFilter, SignalRequest
from evenhand.protocol.splicing import Streams, splice
from evenhand.protocol.steps import MAIN_STEP, Step, StepEnd, StepGrant, StepRequest, Steps
from evenhand.service.callers import Caller
from evenhand.service.commands import keepers
from evenhand.service.commands.admission import check_name
from evenhand.service.commands.changing import within
from evenhand.service.commands.receipts import Receipt
from evenhand.service.notation import STEP_LETTERS, anchored, expanded
from evenhand.service.records import Place, StepRecord, Task
from evenhand.service.scheduling.controller import Controller
from evenhand.service.scheduling.scheduler import Scheduler
from evenhand.service.step_layout import lay_out, ranks_of
from evenhand.service.store.database import storable
from evenhand.service.store.listing import Listing
from evenhand.service.store.readers import Readers

# For a client to reach the machines, after which a step that never began counts as ended.
_START_SECONDS = 120.0
_MOST_OPEN = 1000


class Stepping:
    def __init__(self, controller: Controller, readers: Readers) -> None:
        self._controller, self._readers, self._store = controller, readers, controller.store
        self._attached = Counter[tuple[int, int]]()

    async def start(self, id: str, request: StepRequest, caller: Caller) -> StepGrant:
        """Allocate a step's ranks. The client then starts them, through the step's channels."""
        check_name("name", request.name)
        for pattern in (request.output, request.error):
            limits.PATH.check(len(pattern or ""), "An output file")
            if pattern and storable(pattern) != pattern:
                raise InputError(
                    f"The file {pattern!r:.200} is not named in UTF-8. Choose another."
                )
            anchored(pattern, "/", STEP_LETTERS)
        request = replace(request, name=storable(request.name))
        receipt = Receipt(self._controller, caller, [id, request], StepGrant)
        if not (receipt.earlier() or self._places(id, request, caller)):
            await self._find_ended(self._running(id, caller, request.attempt))
        if earlier := receipt.earlier():
            return earlier
        if not (places := self._places(id, request, caller)):
            return StepGrant(None)
        task = self._running(id, caller, request.attempt)
        limits.STEPS.check(self._store.steps.count(task.key, task.attempt) + 1, f"Job {task.id}")
        return receipt.step(partial(_grant, task, request, places))

    def _places(self, id: str, request: StepRequest, caller: Caller) -> list[Place] | None:
        task = self._running(id, caller, request.attempt)
        others = self._store.steps.open(task.key)
        return lay_out(request, task, others) if len(others) < _MOST_OPEN else None

    def end(self, id: str, number: int, end: StepEnd, caller: Caller) -> Step:
        task, steps = self._own(id, caller), self._store.steps
        if not 0 <= end.exit_code <= 255:
            raise InputError("The exit code is out of range. Give 0 to 255.")
        step = self._step(task, end.attempt, number)
        self._controller.step(lambda _, now: steps.end(step, end.exit_code, now))
        return self._step(task, end.attempt, number).public()

    def open_steps(self, id: str, caller: Caller) -> Steps:
        task = self._running(id, caller, None)
        steps = [each.public() for each in self._store.steps.open(task.key)]
        nodes = [0] if task.job.first_node_only else list(range(task.job.nodes))
        facts = task.attempt, task.job.name, len(nodes), nodes, task.job.has_terminal
        steps.insert(0, Step(MAIN_STEP, *facts, task.started or 0, None, None))
        return Steps(
            [replace(each, is_attached=(task.key, each.step) in self._attached) for each in steps]
        )

    async def connect(
        self,
        id: str,
        place: tuple[int, int, int],
        caller: Caller,
        take_over: Callable[[], Streams],
    ) -> None:
        """Join the caller to a step's host. `place` is the attempt, the step and the node."""
        task, (attempt, number, node) = self._own(id, caller), place
        runs = self._store.runs.of(task.key, attempt)
        request = {"ask": "connect", "step": number, "may_start": False}
        if number != MAIN_STEP:
            step = self._step(task, attempt, number)
            if all(each.node != node for each in step.places):
                raise UnknownError(f"Step {number} of job {task.id} is not running on that node.")
            request |= {"may_start": not step.ended, "has_terminal": step.has_terminal}
        if node >= len(runs):
            raise UnknownError(f"Job {task.id} has no such attempt or node.")
        async with keepers.calling(self._controller, runs[node], request) as (_, host):
            self._attached[task.key, number] += 1
            try:
                await splice(take_over(), host)
            finally:
                self._attached -= {(task.key, number): 1}

    async def signal(self, text: str, request: SignalRequest, caller: Caller) -> Changed:
        name, listing = signal_name(request.signal), self._store.listing
        id, account, positions = listing.resolve_range(text)
        _require_own(id, account, caller)
        found = await self._readers.run(
            caller.account, lambda db: Listing(db).unfinished(JobFilter(), id, account, ["running"])
        )
        asked, reached = {"ask": "signal", "signal": name, "to": request.to}, []
        for each in within(found, positions):
            task = listing.by_key(each.key)
            replies = await keepers.ask_all(self._controller, task, asked | {"step": request.step})
            if count := sum(reply["processes"] for reply in replies):
                reached.append(str(task.id))
                note = f"SIG{name} went to {count} process{'es' * (count > 1)}."
                self._controller.report(partial(_note_signal, task.key, caller.account, note))
        return Changed(reached, [], [] if reached else [text])

    async def _find_ended(self, task: Task) -> None:
        """End the steps that no keeper runs, as after their client was killed."""
        steps, asked_at = self._store.steps.open(task.key), self._controller.now()
        replies = await keepers.ask_all(self._controller, task, {"ask": "steps"})
        live, ended = ({n for reply in replies for n in reply[kind]} for kind in ("live", "ended"))
        over = [
            step
            for step in steps
            if step.number not in live
            and (step.number in ended or step.started < asked_at - _START_SECONDS)
        ]

        def record(scheduler: Scheduler, now: float) -> None:
            for step in over:
                scheduler.store.steps.end(step, None, now)

        if over:
            self._controller.step(record)

    def _own(self, id: str, caller: Caller) -> Task:
        task = self._store.listing.one(id)
        _require_own(task.id, task.account, caller)
        return task

    def _running(self, id: str, caller: Caller, attempt: int | None) -> Task:
        task = self._own(id, caller)
        if task.status.phase != "running" or attempt not in (None, task.attempt):
            hint = f" `evenhand why {task.id}` says why." * (task.status.state == "waiting")
            raise InputError(f"Job {task.id} is not running.{hint}")
        return task

    def _step(self, task: Task, attempt: int, number: int) -> StepRecord:
        is_storable = 0 < attempt <= task.attempt
        if not (is_storable and (step := self._store.steps.find(task.key, attempt, number))):
            raise UnknownError(f"Job {task.id} has no step {number}. `evenhand show` lists them.")
        return step


def _require_own(id: object, account: str, caller: Caller) -> None:
    if account != caller.account:
        raise ForbiddenError(f"Job {id} is {account}'s. Only they may reach its processes.")


def _grant(
    task: Task, request: StepRequest, places: list[Place], scheduler: Scheduler, now: float
) -> StepGrant:
    store, first = scheduler.store, task.machines[places[0].node]
    number = store.steps.count(task.key, task.attempt) + 1
    port = scheduler.attempts.free_port(first)
    facts = request.name, request.has_terminal, places, port, now
    store.steps.add(step := StepRecord(task.key, task.attempt, number, *facts))
    ranks = []
    for rank in ranks_of(step, request, scheduler.fleet.address_of(first)):
        output, error = (
            expanded(each, task, task.machines[rank.node], t=rank.rank, s=number, n=rank.node)
            for each in (rank.output, rank.error)
        )
        ranks.append(replace(rank, output=output, error=error))
    return StepGrant(step.public(), ranks)


def _note_signal(key: int, by: str, note: str, scheduler: Scheduler, now: float) -> None:
    scheduler.store.tasks.note("signal", scheduler.store.tasks.with_keys([key]), now, by, note)
