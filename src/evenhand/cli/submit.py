"""`submit` and `run`."""

import os
import shutil
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

import evenhand
from evenhand.cli.batch_script import parse_gpus, script_arguments, slurm_arguments
from evenhand.cli.jobs import print_logs, report_failure
from evenhand.cli.options import JOB_IDS, Charged, Json, Label, Team, duration, print_id
from evenhand.model.errors import InputError, located
from evenhand.model.notices import notice
from evenhand.model.units import parse_amount, parse_size

commands = typer.Typer()

_TAKES_A_COMMAND = {"allow_interspersed_args": False}


def _option(*names: str, metavar: str, help: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False, **settings)


@commands.command(
    "run",
    context_settings=_TAKES_A_COMMAND,
    help="Queue a job, show its output, and exit with its code. Ctrl-C cancels it.",
)
@commands.command(
    "submit",
    context_settings=_TAKES_A_COMMAND,
    help="Queue a command, or a script with #SBATCH lines, and print the job's id.",
)
def submit(
    context: typer.Context,
    command: Annotated[
        list[str], typer.Argument(metavar="COMMAND", help="A script, or after `--` a command.")
    ],
    cpus: Annotated[
        float | None, _option("-c", "--cpus", "--cpus-per-task", metavar="N", help="Default: 1.")
    ] = None,
    mem: Annotated[str | None, _option(metavar="SIZE", help="Memory, such as 8G.")] = None,
    gpus: Annotated[
        str | None, _option(metavar="[MODEL:]N", help="Whole GPUs, or below 1 a share of one.")
    ] = None,
    resource: Annotated[
        list[str] | None, _option(metavar="NAME=N", help="Any other resource. Repeatable.")
    ] = None,
    time: Annotated[
        str | None, _option("-t", "--time", metavar="DURATION", help="A limit, such as 2h.")
    ] = None,
    nodes: Annotated[
        int | None, _option("-N", "--nodes", metavar="N", help="Run on N machines together.")
    ] = None,
    name: Label = None,
    array: Annotated[
        str | None, _option("-a", "--array", metavar="0-99[%N]", help="Many tasks, N at a time.")
    ] = None,
    after: Annotated[
        list[str] | None, _option(metavar="ID,...", help="Wait for these to succeed.", **JOB_IDS)
    ] = None,
    after_any: Annotated[
        list[str] | None, _option(metavar="ID,...", help="Wait for these to end.", **JOB_IDS)
    ] = None,
    dependency: Annotated[
        str | None, _option("-d", "--dependency", metavar="afterok:ID", help="As in Slurm.")
    ] = None,
    gres: Annotated[str | None, _option(metavar="NAME[:MODEL]:N", help="As in Slurm.")] = None,
    parsable: Annotated[
        bool, typer.Option("--parsable", help="Changes nothing: only the id is printed anyway.")
    ] = False,
    retries: Annotated[int, _option(metavar="N", help="After a failure, try N more times.")] = 0,
    hold: Annotated[bool, typer.Option("--hold", help="Wait for `evenhand release`.")] = False,
    output: Annotated[
        str | None, _option("-o", "--output", metavar="FILE", help="In place of the log.")
    ] = None,
    error: Annotated[
        str | None, _option("-e", "--error", metavar="FILE", help="For stderr.")
    ] = None,
    idempotency_key: Annotated[
        str | None, _option(metavar="KEY", help="If it was used this week, give that job's id.")
    ] = None,
    team: Team = None,
    user: Charged = None,
    json: Json = False,
) -> None:
    with located("--gpus"):
        gpu_model, gpu = (None, None) if gpus is None else parse_gpus(gpus)
    with located("--mem"):
        memory = None if mem is None else parse_size(mem)
    given: dict[str, Any] = {
        "cpu": cpus,
        "memory": memory,
        "gpu": gpu,
        "gpu_model": gpu_model,
        "resources": resource and dict(map(_named_amount, resource)),
        "time_limit": duration("--time", time),
        "nodes": nodes,
        "name": name,
        "array": array,
        "after": after and ",".join(after).split(","),
        "after_any": after_any and ",".join(after_any).split(","),
        "hold": hold or None,
        "output": output,
        "error": error,
    }
    arguments = script_arguments(command) | slurm_arguments(dependency, gres)
    arguments |= {key: value for key, value in given.items() if value is not None}
    attached = context.info_name == "run"
    if attached and arguments.get("array"):
        raise InputError("`run` shows one task's output. Use `submit` for an array.")
    if attached and json:
        raise InputError("`run` prints the job's own output. Use `submit` for --json.")
    arguments["key"] = idempotency_key
    client = evenhand.Client()
    job = client.submit(
        command, retries=retries, user=user, team=team, separate_stderr=attached, **arguments
    )
    if attached:
        raise typer.Exit(_attach(client, job))
    _note_missing(job, command[0], arguments)
    print_id(job, json)


def _note_missing(job: str, program: str, arguments: dict[str, Any]) -> None:
    """Not refused: an earlier job may make it, or only the job's machine may have it."""
    folder = Path(arguments.get("folder", "."))
    parents = [Path(file).parent for key in ("output", "error") if (file := arguments.get(key))]
    missing = [each for each in parents if "%" not in str(each) and not _is_folder(folder / each)]
    if not ("script" in arguments or shutil.which(folder / program if "/" in program else program)):
        notice(f"There is no command {program!r} here. Job {job} will fail if it finds none.")
    if missing:
        notice(f"There is no folder {str(missing[0])!r}. Make it before job {job} starts.")


def _is_folder(path: Path) -> bool:
    return os.access(f"{path}/.", os.F_OK)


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
        print_logs(client.logs(job, follow=True, attempt=1))
    except (KeyboardInterrupt, BrokenPipeError):
        client.cancel(job)
        notice(f"Cancelled job {job}.")
        return 128 + signal.SIGINT
    ended = client.job(job)
    if ended.state == "cancelled" or ended.reason not in (None, "start"):
        report_failure(ended)
    return ended.exit_code or int(ended.state != "done")
