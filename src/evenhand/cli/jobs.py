"""Commands that submit, watch and cancel jobs."""

import signal
import sys
from dataclasses import asdict
from typing import Annotated

import typer

import evenhand
from evenhand.cli.options import Json, print_json
from evenhand.model.errors import InputError, ServiceError, located
from evenhand.model.notices import notice
from evenhand.model.units import parse_amount, parse_duration, parse_size
from evenhand.protocol.messages import Job

commands = typer.Typer()

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Ids of jobs, or `all`.")]
_TAKES_A_COMMAND = {"allow_interspersed_args": False}


@commands.command("submit", context_settings=_TAKES_A_COMMAND, help="Queue a job and print its id.")
@commands.command(
    "run",
    context_settings=_TAKES_A_COMMAND,
    help="Queue a job, show its output, and exit with its code. Ctrl-C cancels it.",
)
def submit(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    cpus: Annotated[float, typer.Option("-c", "--cpus", metavar="N", help="CPUs.")] = 1,
    mem: Annotated[str, typer.Option(metavar="SIZE", help="Memory, such as 8G.")] = "0",
    gpus: Annotated[
        str, typer.Option(metavar="[MODEL:]N", help="Whole GPUs, or below 1 a share of one.")
    ] = "0",
    resource: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="Any other resource. Repeatable.")
    ] = None,
    time: Annotated[
        str | None, typer.Option("-t", "--time", metavar="DURATION", help="A limit, such as 2h.")
    ] = None,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="A label.")] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose share pays. Default: yours.")
    ] = None,
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of your teams it is for.")
    ] = None,
) -> None:
    gpu_model, _, gpu_count = gpus.rpartition(":")
    with located("--gpus"):
        gpu = parse_amount(gpu_count).value
    with located("--mem"):
        memory = parse_size(mem)
    with located("--time"):
        time_limit = None if time is None else parse_duration(time, bare_seconds=False)
    attached = context.info_name == "run"
    client = evenhand.Client()
    job = client.submit(
        command,
        cpu=cpus,
        memory=memory,
        gpu=gpu,
        gpu_model=gpu_model,
        resources=dict(map(_named_amount, resource or ())),
        time_limit=time_limit,
        name=name,
        user=user,
        team=team,
        separate_stderr=attached,
    )
    if attached:
        raise typer.Exit(_attach(client, job))
    print(job)


def _named_amount(text: str) -> tuple[str, float]:
    name, equals, amount = text.partition("=")
    with located(f"--resource {text}"):
        if not equals:
            raise InputError("there is no amount. Write NAME=N, such as licence=1.")
        return name.strip().lower(), parse_amount(amount).value


def _attach(client: "evenhand.Client", job: str) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if client.job(job).state == "waiting":
            notice(f"Job {job} is waiting. `evenhand why {job}` says for what.")
        _print_logs(client, job, follow=True)
    except (KeyboardInterrupt, BrokenPipeError):
        client.cancel(job)
        notice(f"Cancelled job {job}.")
        return 128 + signal.SIGINT
    ended = client.job(job)
    if ended.state == "cancelled" or ended.reason not in (None, "start"):
        _report_failure(ended)
    return ended.exit_code or int(ended.state != "done")


def _print_logs(client: "evenhand.Client", job: str, follow: bool) -> None:
    for stream, data in client.logs(job, follow=follow):
        target = sys.stderr if stream == "stderr" else sys.stdout
        target.buffer.write(data)
        target.buffer.flush()


def _report_failure(job: Job) -> None:
    from evenhand.report.live import outcome

    notice(f"Job {job.id}: {outcome(job)}. {job.detail or ''}".strip())


@commands.command()
def queue(
    all: Annotated[bool, typer.Option("--all", "-a", help="Finished jobs too.")] = False,
    json: Json = False,
) -> None:
    """List the waiting and running jobs."""
    from evenhand.report.live import print_jobs

    jobs = evenhand.Client().queue(all=all)
    print_json({"jobs": [asdict(job) for job in jobs]}) if json else print_jobs(jobs)


@commands.command()
def why(id: Annotated[str, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Explain why a job waits, and what would start it now."""
    from evenhand.report.live import print_why

    reply = evenhand.Client().why(id)
    print_json(asdict(reply)) if json else print_why(reply)


@commands.command()
def logs(
    id: Annotated[str, typer.Argument(metavar="ID")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
) -> None:
    """Print a job's output."""
    _print_logs(evenhand.Client(), id, follow)


@commands.command()
def wait(
    ids: Ids,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Give up after this long.")
    ] = None,
    json: Json = False,
) -> None:
    """Wait for jobs to end. Exits with 1 if a job named by its id failed or was cancelled."""
    with located("--timeout"):
        seconds = None if timeout is None else parse_duration(timeout)
    client = evenhand.Client()
    named = [] if _means_all(ids) else ids
    try:
        if not named:
            client.wait_all(timeout=seconds)
        jobs = client.wait(*named, timeout=seconds)
    except TimeoutError:
        raise ServiceError(f"Gave up after {timeout}. The jobs go on.") from None
    if json:
        print_json({"jobs": [asdict(job) for job in (jobs if named else client.queue(all=True))]})
    failed = [job for job in jobs if job.state != "done"]
    for job in failed:
        _report_failure(job)
    raise typer.Exit(int(bool(failed)))


@commands.command()
def cancel(ids: Ids, json: Json = False) -> None:
    """Cancel jobs, and return when all their processes are gone."""
    client = evenhand.Client()
    jobs = client.cancel_all() if _means_all(ids) else client.cancel(*ids)
    ended = {job.id: job for job in jobs}
    ended |= {job.id: job for job in client.wait(*(j.id for j in jobs if j.state == "running"))}
    for job in ended.values():
        if job.state != "cancelled":
            notice(f"Job {job.id} had already ended: {job.state}.")
    if json:
        print_json({"jobs": [asdict(job) for job in ended.values()]})


def _means_all(ids: list[str]) -> bool:
    return [id.lower() for id in ids] == ["all"]
