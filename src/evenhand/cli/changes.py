"""Commands that change jobs."""

from contextlib import suppress
from typing import Annotated, Any

import typer

import evenhand
from evenhand.cli import requests
from evenhand.cli.flags import option
from evenhand.cli.jobs import Id, named_ids, report_changes
from evenhand.cli.options import JOB_IDS, Json, Label
from evenhand.model.errors import InputError, suggest
from evenhand.model.notices import notice

commands = typer.Typer()

Ids = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID...]", help="Jobs, ranges like 7_2-5, or `all` for yours.", **JOB_IDS
    ),
]
Whose = Annotated[
    str | None, option("-u", "--user", metavar="NAME", help="For admins: whose `all` is meant.")
]
Named = Annotated[
    str | None, option("-J", "--name", metavar="PATTERN", help="Only these. May hold * and ?.")
]
InState = Annotated[
    str | None, option("--state", metavar="STATE", help="waiting, held or running.")
]

_POLL_SECONDS = 3.0
_STATES = "waiting", "held", "running"


@commands.command()
def cancel(
    ids: Ids = None,
    user: Whose = None,
    name: Named = None,
    state: InState = None,
    json: Json = False,
) -> None:
    """Cancel jobs, and return when all their processes are gone."""
    client, (named, only) = evenhand.Client(), _selection(ids, user, name, state)
    changed = client.cancel(*named, **only) if named else client.cancel_all(user=user, **only)
    _await_ends(client, changed.ending)
    report_changes(
        changed,
        "has no such task"
        if name or state
        else "had already ended" + ", or has no such task" * any("-" in id for id in named),
        json,
    )


@commands.command()
def hold(
    ids: Ids = None,
    user: Whose = None,
    name: Named = None,
    state: InState = None,
    json: Json = False,
) -> None:
    """Keep waiting jobs from starting."""
    client, (named, only) = evenhand.Client(), _selection(ids, user, name, state)
    changed = client.hold(*named, **only) if named else client.hold_all(user=user, **only)
    report_changes(changed, "is not waiting in the queue", json)


@commands.command()
def release(
    ids: Ids = None,
    user: Whose = None,
    name: Named = None,
    state: InState = None,
    json: Json = False,
) -> None:
    """Let held jobs start."""
    client, (named, only) = evenhand.Client(), _selection(ids, user, name, state)
    changed = client.release(*named, **only) if named else client.release_all(user=user, **only)
    report_changes(changed, "is not held", json)


def _await_ends(client: "evenhand.Client", ids: list[str]) -> None:
    """Wait for the jobs to end, except those on unreachable machines, which may take days."""
    while ids:
        with suppress(TimeoutError):
            client.wait(*ids, timeout=_POLL_SECONDS)
            return
        away = {job.id for job in client.queue(state="running") if job.reason == "out_of_touch"}
        for id in away.intersection(ids):
            notice(f"Job {id} is out of touch. It is ended when its machine answers.")
        ids = [id for id in ids if id not in away]


def _selection(
    ids: list[str] | None, user: str | None, name: str | None, state: str | None
) -> tuple[list[str], dict[str, Any]]:
    """The ids that were named, or none for all jobs, and the filters."""
    if not (ids or name or state):
        raise InputError("No job is named. Give ids, `all`, --name or --state.")
    if state and state.lower() not in _STATES:
        raise InputError(f"--state: no unfinished job is {state!r}. {suggest(state, _STATES)}")
    named = named_ids(ids or [])
    if user and named:
        raise InputError("--user goes with `all`. Leave it out, or write `all` for the ids.")
    return named, {"name": name, "state": state and state.lower()}


@commands.command()
def requeue(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID...]", help="Inside a job, that job by default.", **JOB_IDS),
    ] = None,
    json: Json = False,
) -> None:
    """End running jobs, and put them back in line in their old places."""
    changed = evenhand.Client().requeue(*ids or ())
    report_changes(changed, "is not running. `evenhand retry` runs failed tasks again", json)
    raise typer.Exit(int(not changed.ids))


@commands.command()
def update(
    context: typer.Context,
    id: Id,
    cpus: requests.Cpus = None,
    mem: requests.Memory = None,
    gpus: requests.Gpus = None,
    resource: requests.Resources = None,
    gres: requests.Gres = None,
    time: requests.Time = None,
    nodes: requests.Nodes = None,
    priority: requests.Priority = None,
    name: Label = None,
    after: requests.After = None,
    after_any: requests.AfterAny = None,
    dependency: requests.Dependency = None,
    begin: requests.Begin = None,
    partition: requests.Partition = None,
    constraint: requests.Constraint = None,
    only_on: requests.OnlyOn = None,
    not_on: requests.NotOn = None,
    first: Annotated[
        bool | None, typer.Option("--first/--not-first", help="For admins: before everyone's jobs.")
    ] = None,
    array: Annotated[
        str | None, option("-a", "--array", metavar="%N", help="N tasks at a time. %0 for any.")
    ] = None,
    json: Json = False,
) -> None:
    """Change a waiting job, which keeps its place, or a running job's time limit."""
    changes = requests.request_arguments(context.params)
    if "singleton" in changes:
        raise InputError("--dependency: singleton can only be given when a job is submitted.")
    changes["first"] = first
    if array is not None:
        if not (array.startswith("%") and array[1:].isdecimal()):
            raise InputError(f"--array {array}: only its throttle can change. Write it like %4.")
        changes["at_once"] = int(array[1:])
    report_changes(evenhand.Client().update(id, **changes), "has started or ended meanwhile", json)


@commands.command()
def retry(
    context: typer.Context,
    id: Id,
    cpus: requests.Cpus = None,
    mem: requests.Memory = None,
    gpus: requests.Gpus = None,
    resource: requests.Resources = None,
    gres: requests.Gres = None,
    time: requests.Time = None,
    nodes: requests.Nodes = None,
    priority: requests.Priority = None,
    partition: requests.Partition = None,
    constraint: requests.Constraint = None,
    only_on: requests.OnlyOn = None,
    not_on: requests.NotOn = None,
    json: Json = False,
) -> None:
    """Run a job's failed tasks again, with the same ids and script, and more if they need it."""
    changed = evenhand.Client().retry(id, **requests.request_arguments(context.params))
    report_changes(changed, "has no failed task. A cancelled job must be submitted again", json)
    if changed.ids and not json:
        notice(f"Tasks of job {id} that run again: {len(changed.ids):,}.")
