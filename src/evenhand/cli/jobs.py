"""Commands that watch jobs."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import evenhand
from evenhand.cli.options import JOB_IDS, Json, duration, print_json
from evenhand.model.errors import ServiceError
from evenhand.model.notices import notice

if TYPE_CHECKING:
    from evenhand.protocol.messages import Changed, Job

commands = typer.Typer()

Id = Annotated[str, typer.Argument(metavar="ID", **JOB_IDS)]
Ids = Annotated[
    list[str], typer.Argument(metavar="ID...", help="Ids of jobs, or `all` for yours.", **JOB_IDS)
]

_FAILURES_SHOWN = 20


@commands.command()
def why(id: Id, json: Json = False) -> None:
    """Explain why a job waits, and what would start it now."""
    from evenhand.report.live import why_lines
    from evenhand.report.terminal import say

    reply = evenhand.Client().why(id)
    print_json(asdict(reply)) if json else say(*why_lines(reply))


@commands.command()
def show(id: Id, json: Json = False) -> None:
    """Show a job's request and all that has happened to it. An array is summed up."""
    from evenhand.report.story import print_story

    story = evenhand.Client().story(id)
    print_json(asdict(story)) if json else print_story(story)


@commands.command()
def logs(
    id: Id,
    follow: Annotated[bool, typer.Option("-f", "--follow", help="Go on until it ends.")] = False,
    attempt: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Default: all since the last crash.")
    ] = None,
    node: Annotated[int, typer.Option(metavar="N", min=0, help="Of a gang, from 0.")] = 0,
) -> None:
    """Print a job's output."""
    from evenhand.client.interactive import write_out

    client = evenhand.Client()
    pieces = client.logs(id, follow=follow, attempt=attempt, node=node)
    if not write_out(pieces) and (job := client.job(id)).reason == "start":
        report_failure(job)


def report_failure(job: "Job") -> None:
    from evenhand.model.text import printable
    from evenhand.report.queue import outcome

    notice(printable(f"Job {job.id}: {outcome(job)}. {job.detail or ''}".strip()))


@commands.command()
def wait(
    ids: Ids,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Give up after this long.")
    ] = None,
    json: Json = False,
) -> None:
    """Wait for jobs to end. Exits with 1 if a job named by its id failed or was cancelled."""
    seconds = duration("--timeout", timeout, bare_seconds=True)
    client = evenhand.Client()
    named = named_ids(ids)
    try:
        if not named:
            client.wait_all(timeout=seconds)
        jobs = client.wait(*named, timeout=seconds)
    except TimeoutError:
        raise ServiceError(f"Gave up after {timeout}. The jobs go on.") from None
    if json:
        print_json({"jobs": list(map(vars, jobs if named else client.queue(all=True, mine=True)))})
    failed = [job for job in jobs if job.state != "done"]
    for job in failed[:_FAILURES_SHOWN]:
        report_failure(job)
    if failed[_FAILURES_SHOWN:]:
        notice(f"{len(failed) - _FAILURES_SHOWN:,} more did not succeed.")
    raise typer.Exit(int(bool(failed)))


def named_ids(ids: list[str]) -> list[str]:
    """The ids that were given, or none for the word `all`."""
    return [] if [id.lower() for id in ids] == ["all"] else ids


def report_changes(changed: "Changed", why_not: str, json: bool) -> None:
    if not (changed.ids or changed.unchanged):
        notice("No job was changed. `all` means your own jobs, or with --user that user's.")
    for id in changed.unchanged:
        notice(f"Job {id} {why_not}.")
    if json:
        print_json({"ids": changed.ids, "unchanged": changed.unchanged})
