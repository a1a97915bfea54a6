"""A new or edited request, with the house rules' defaults."""

from dataclasses import replace
from typing import NamedTuple

from evenhand.engine.core import Engine
from evenhand.engine.house_rules import has_defaults
from evenhand.engine.tasks import ANYWHERE, Where
from evenhand.model import limits
from evenhand.model.errors import InputError
from evenhand.model.resource_names import CPU, GPU
from evenhand.model.units import format_duration
from evenhand.protocol.messages import Submission
from evenhand.protocol.slurm_variables import ONLY_PARTITION
from evenhand.service.records import JobRecord
from evenhand.service.scheduling.recovery import requested_demand


class Completed(NamedTuple):
    resources: dict[str, float]
    time_limit: float | None
    placement: Where


def complete(engine: Engine, job: JobRecord | Submission) -> Completed:
    """Apply the house rules' defaults to a request, or refuse it."""
    asked = requested_demand(engine, job)
    for text in (*asked.where[1:4], ",".join(asked.where.partitions)):
        limits.PATH.check(len(str(text)), "A list of partitions, features or machines")
    if not (has_defaults(engine.config) or asked.is_spare or asked.where is not ANYWHERE):
        return Completed(job.resources, job.time_limit, ANYWHERE)
    demand = engine.complete(job.user or "", asked, job.team)
    before, after = map(engine.resources.from_units, (asked.amounts, demand.amounts))
    raised = {name: amount for name, amount in after.items() if amount != before.get(name)}
    return Completed(job.resources | raised, demand.time_limit, demand.where)


def with_house_rules(engine: Engine, submission: Submission) -> tuple[Submission, list[str]]:
    """The submission with the defaults applied, and the notices for its user."""
    config, notices, resources = engine.config, [], submission.resources
    if {*submission.partitions} - {ONLY_PARTITION} and not config.partitions:
        notices.append("No partitions are configured, so --partition is ignored.")
    if submission.has_default_cpu and config.cpu_per_gpu and resources.get(GPU):
        submission = replace(submission, resources=resources | {CPU: 0})
    try:
        done = complete(engine, submission)
    except InputError as error:
        # A script may have been written for another cluster.
        if submission.as_slurm or not submission.slurm_variables:
            raise
        submission = replace(submission, constraint="", only_on="", not_on="")
        done = complete(engine, submission)
        notices.append(f"{error} The script's --constraint, --nodelist and --exclude are ignored.")
    if done.time_limit and not submission.time_limit:
        notices.append(f"Its time limit is the default, {format_duration(done.time_limit)}.")
    if submission.signal and not (done.time_limit or submission.preemptible or config.reclaim):
        notices.append("It has no time limit, so --signal warns only of an eviction.")
    partitions = list(done.placement.partitions)
    return replace(
        submission, resources=done.resources, time_limit=done.time_limit, partitions=partitions
    ), notices
