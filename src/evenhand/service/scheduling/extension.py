"""How the market, guests and hooks take part in scheduling, unknown to the rest."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from evenhand.backends.contract import Exit, Launch
from evenhand.engine.core import Engine
from evenhand.engine.tasks import Decision
from evenhand.model.config import Config
from evenhand.model.outsiders import Outsider
from evenhand.protocol.messages import Edit, Submission
from evenhand.service.records import Run, Task, TaskRef
from evenhand.service.scheduling.fleet import Fleet

if TYPE_CHECKING:
    from evenhand.service.scheduling.scheduler import Scheduler


class Extension:
    """The scheduler's hooks, which do nothing by default. Those given a scheduler run in a step."""

    def check(self, config: Config, now: float) -> None:
        """Raise `InputError` for a configuration that it cannot work with."""

    def set_aside(self, fleet: Fleet, config: Config) -> dict[str, Outsider]:
        """The parts of machines that it takes from the queue."""
        return {}

    def warnings(self, fleet: Fleet, config: Config) -> list[str]:
        return []

    def restore(self, engine: Engine, now: float) -> None:
        """Load its stored state into a new engine."""

    def machines_changed(self, engine: Engine, fleet: Fleet, now: float) -> None:
        """The machines have changed, or been drained or resumed."""

    def admit(self, submission: Submission, config: Config) -> Submission:
        return submission

    def admit_edit(self, edit: Edit) -> None:
        """Raise `InputError` for a change that it cannot carry out."""

    def decide(self, scheduler: "Scheduler", decisions: Sequence[Decision], now: float) -> None:
        """Called after the engine's cycle, once its starts and evictions are applied."""

    def adapt_launch(self, scheduler: "Scheduler", task: Task, launch: Launch) -> Launch:
        return launch

    def repeat_orders(self, scheduler: "Scheduler", run: Run) -> None:
        """Give its orders for this run again, since the back end may have lost them."""

    def attempt_started(self, scheduler: "Scheduler", task: Task, now: float) -> None: ...

    def running_task_edited(self, scheduler: "Scheduler", task: Task) -> None: ...

    def attempt_ended(self, scheduler: "Scheduler", task: Task, exit: Exit, now: float) -> None:
        """Called before the task's status changes."""

    def tasks_ended(
        self, scheduler: "Scheduler", tasks: Sequence[TaskRef], succeeded: bool, now: float
    ) -> None:
        """Called when tasks of one job have ended."""

    def obstacle(self, task: Task, fleet: Fleet, config: Config) -> str | None:
        """Why a task that it places still waits."""
        return None
