"""The accounts' side of a step. A holding begins with its run, in the store."""

from evenhand.backends.contract import Exit, GpuUse
from evenhand.service.records import Task
from evenhand.service.scheduling.extension import Extension
from evenhand.service.scheduling.scheduler import Scheduler


class Accounting(Extension):
    def attempt_ended(self, scheduler: Scheduler, task: Task, exit: Exit, now: float) -> None:
        scheduler.store.holdings.end(task.key, task.attempt, exit.ended)


def record_gpu_use(uses: list[GpuUse], scheduler: Scheduler, _: float) -> None:
    for use in uses:
        if run := scheduler.store.runs.named(use.run, even_ended=True):
            scheduler.store.holdings.add_gpu_use(run, use)
