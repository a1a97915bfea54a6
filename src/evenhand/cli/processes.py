"""Commands that reach the processes of a running job."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import evenhand
from evenhand.cli.flags import option
from evenhand.cli.jobs import Id, report_changes
from evenhand.cli.options import JOB_IDS, TAKES_A_COMMAND, Json, Label
from evenhand.model.errors import InputError, suggest
from evenhand.model.notices import notice

commands = typer.Typer()


@commands.command()
def attach(
    id: Id,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND]", help="Default: your shell.")
    ] = None,
    node: Annotated[int, option(metavar="N", min=0, help="Of a gang, from 0.")] = 0,
    new: Annotated[bool, typer.Option("--new", help="Leave detached terminals alone.")] = False,
    step: Annotated[
        int | None, option(metavar="N", min=0, help="Take over this terminal. The job's own is 0.")
    ] = None,
) -> None:
    """Open a shell inside your running job, or take up its terminal again."""
    code = evenhand.Client().attach(id, command or (), node=node, step=step, new=new)
    raise typer.Exit(note_detached(id) if code is None else code)


def note_detached(id: str) -> int:
    with suppress(OSError):
        notice(f"Detached. `evenhand attach {id}` takes it up again, before it is hung up.")
    return 1


@commands.command(context_settings=TAKES_A_COMMAND)
def step(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND")],
    ranks: Annotated[
        int | None, option("-n", "--ranks", metavar="N", help="Default: one on each machine.")
    ] = None,
    nodes: Annotated[
        int | None, option("-N", "--nodes", metavar="N", help="On so many machines.")
    ] = None,
    node: Annotated[
        int | None, option(metavar="N", min=0, help="Only on this one, from 0.")
    ] = None,
    cpus: Annotated[
        int | None, option("-c", "--cpus-per-rank", metavar="N", help="Default: they share all.")
    ] = None,
    gpus_per_rank: Annotated[
        int | None, option(metavar="N", help="Default: each sees all.")
    ] = None,
    label: Annotated[
        bool, typer.Option("-l", "--label", help="Begin lines with the rank.")
    ] = False,
    output: Annotated[
        str | None,
        option("-o", "--output", metavar="FILE", help="%t is the rank, and %s the step."),
    ] = None,
    error: Annotated[
        str | None, option("-e", "--error", metavar="FILE", help="For stderr.")
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Keep what the files hold.")] = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="A rank that fails does not end the others.")
    ] = False,
    name: Label = None,
    job: Annotated[
        str | None, option(metavar="ID", help="From outside the job.", **JOB_IDS)
    ] = None,
) -> None:
    """Run ranks over the machines of the job that this is in, and exit with their code."""
    from evenhand.protocol.channel import HELPER_NAME

    with suppress(OSError):
        Path("/proc/self/comm").write_text(HELPER_NAME)
    options: dict[str, Any] = {"ranks": ranks, "nodes": nodes, "node": node, "name": name}
    options |= {"cpus_per_rank": cpus, "gpus_per_rank": gpus_per_rank, "keep_going": keep_going}
    options |= {"label": label, "output": output, "error": error, "append": append}
    raise typer.Exit(evenhand.Client().run_step(command, id=job, **options))


@commands.command()
def signal(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID...] SIGNAL", help="Inside a job, leave out its id.", **JOB_IDS),
    ] = None,
    named: Annotated[
        str | None, option("-s", "--signal", metavar="SIGNAL", help="It may be a number here.")
    ] = None,
    to: Annotated[
        str, typer.Option(metavar="handlers|first|steps|all", help="Which of its processes.")
    ] = "handlers",
    step: Annotated[int | None, option(metavar="N", min=0, help="Only in this step.")] = None,
    json: Json = False,
) -> None:
    """Send a signal, such as USR1, to your running jobs."""
    from evenhand.model.signals import Recipients
    from evenhand.protocol.messages import Changed

    ids: list[str | None] = [word for word in words or () if word[:1].isdigit()]
    names = [word for word in words or () if word not in ids] + ([named] if named else [])
    if len(names) != 1:
        raise InputError("Name one signal, as in `signal 7 USR1` or `signal 7 --signal 10`.")
    recipients: Any = to.lower()
    if recipients not in get_args(Recipients):
        raise InputError(f"--to {to}: {suggest(to, get_args(Recipients))}")
    client = evenhand.Client()
    replies = [client.signal(id, names[0], to=recipients, step=step) for id in ids or [None]]
    reached = [id for each in replies for id in each.ids]
    missed = [id for each in replies for id in each.unchanged]
    report_changes(Changed(reached, [], missed), "has no such process running", json)
    raise typer.Exit(int(bool(missed)))
