"""`submit` and `run`."""

import os
import sys
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import evenhand
from evenhand.cli import requests
from evenhand.cli.batch_script import script_arguments
from evenhand.cli.flags import Flag, option
from evenhand.cli.options import Charged, Json, Label, Team, duration, print_id
from evenhand.model.errors import InputError
from evenhand.model.files import is_program
from evenhand.model.notices import notice
from evenhand.protocol.connection import Connection
from evenhand.protocol.job_request import request_of, send_request

if TYPE_CHECKING:
    from evenhand.protocol.messages import WhyReply

_PROMPTS = {"sh", "bash", "zsh", "fish", "python", "python3", "ipython", "R", "julia"}


def _job_from_flags(
    command: Annotated[
        list[str] | None,
        Flag(is_argument=True, metavar="COMMAND", help="A script, or after `--` a command."),
    ] = None,
    wrap: Annotated[
        str | None, option(metavar="LINE", help="A line for sh, in place of a command.")
    ] = None,
    pty: Annotated[
        bool, Flag("--pty", help="Give it a terminal. With no command, run your shell.")
    ] = False,
    cpus: requests.Cpus = None,
    mem: requests.Memory = None,
    gpus: requests.Gpus = None,
    resource: requests.Resources = None,
    time: requests.Time = None,
    nodes: requests.Nodes = None,
    partition: requests.Partition = None,
    constraint: requests.Constraint = None,
    only_on: requests.OnlyOn = None,
    not_on: requests.NotOn = None,
    exclusive: Annotated[bool, Flag("--exclusive", help="Take a whole machine.")] = False,
    preemptible: Annotated[
        bool, Flag("--preemptible", help="Use what is idle, for free, and give way.")
    ] = False,
    first_node_only: Annotated[
        bool, Flag("--first-node-only", help="Run it once, and reach the rest by `step`.")
    ] = False,
    name: Label = None,
    array: Annotated[
        str | None, option("-a", "--array", metavar="0-99[%N]", help="Many tasks, N at a time.")
    ] = None,
    after: requests.After = None,
    after_any: requests.AfterAny = None,
    dependency: requests.Dependency = None,
    begin: requests.Begin = None,
    priority: requests.Priority = None,
    gres: requests.Gres = None,
    parsable: Annotated[
        bool, Flag("--parsable", help="Changes nothing: only the id is printed anyway.")
    ] = False,
    retries: Annotated[int, option(metavar="N", help="After a failure, try N more times.")] = 0,
    warning: Annotated[
        str | None,
        option("--signal", metavar="USR1@90s", help="A warning before the limit, or an eviction."),
    ] = None,
    requeue_on: Annotated[
        str | None, option(metavar="timeout,lost", help="Wait again after these, and carry on.")
    ] = None,
    no_requeue: Annotated[
        bool, Flag("--no-requeue", help="Never requeue it. An eviction then ends it.")
    ] = False,
    kill_after: Annotated[
        str | None, option(metavar="DURATION", help="From SIGTERM to SIGKILL. Usually 5s.")
    ] = None,
    hold: Annotated[bool, Flag("--hold", help="Wait for `evenhand release`.")] = False,
    output: Annotated[
        str | None, option("-o", "--output", metavar="FILE", help="In place of the log.")
    ] = None,
    error: Annotated[
        str | None, option("-e", "--error", metavar="FILE", help="For stderr.")
    ] = None,
    input: Annotated[str | None, option("-i", "--input", metavar="FILE", help="For stdin.")] = None,
    append: Annotated[bool, Flag("--append", help="Keep what the output files hold.")] = False,
    notify: Annotated[
        str | None, option(metavar="start,end,fail,limit", help="Send mail then, or for `all`.")
    ] = None,
    mail_to: Annotated[str | None, option(metavar="ADDRESS", help="Default: your account.")] = None,
    idempotency_key: Annotated[
        str | None, option(metavar="KEY", help="If it was used this week, give that job's id.")
    ] = None,
    team: Team = None,
    user: Charged = None,
    json: Json = False,
) -> tuple[list[str], dict[str, Any]]:
    """The command, and the other arguments for `Client.submit`."""
    flags = dict(locals())
    given: dict[str, Any] = {
        "team": team,
        "first_node_only": first_node_only or None,
        "input": input,
        "append": append or None,
        "array": array,
        "hold": hold or None,
        "output": output,
        "error": error,
        "signal": warning,
        "exclusive": exclusive or None,
        "preemptible": preemptible or None,
        "notify": notify,
        "mail_to": mail_to,
        "requeue_on": requeue_on,
        "requeue": False if no_requeue else None,
        "kill_after": duration("--kill-after", kill_after, bare_seconds=True),
    }
    command, arguments = _command_of(command, wrap, pty)
    arguments |= requests.request_arguments(flags)
    arguments |= {key: value for key, value in given.items() if value is not None}
    arguments |= {"key": idempotency_key, "retries": retries, "user": user}
    arguments |= {"pty": pty}
    if time and time.isalpha():
        arguments["time_limit"] = None
    if team:
        arguments.get("labels", {}).pop("account", None)
    return command, arguments


@wraps(_job_from_flags, ["__annotations__"])
def submit(**flags: Any) -> None:
    """Queue a command, or a script with #SBATCH lines, and print the job's id."""
    command, arguments = _job_from_flags(**flags)
    key = arguments.pop("key")
    job = send_request(Connection(), request_of(command, **arguments), key)
    _note_missing(job, command[0], arguments)
    print_id(job, flags.get("json", False))


@wraps(_job_from_flags, ["__annotations__"])
def run(**flags: Any) -> None:
    """Queue a job, show its output, and exit with its code. Ctrl-C cancels it."""
    if flags["json"]:
        raise InputError("`run` prints the job's own output. Use `submit` for --json.")
    sys.exit(_run(*_job_from_flags(**flags)))


def _command_of(
    command: list[str] | None, wrap: str | None, pty: bool
) -> tuple[list[str], dict[str, Any]]:
    """The command, and the arguments that come with it."""
    if wrap is not None and command:
        raise InputError("There is both --wrap and a command. Put all of the line in quotes.")
    if wrap is not None and wrap.strip():
        return ["/bin/sh", "-c", wrap], {"name": "wrap"}
    if command:
        return command, script_arguments(command)
    if pty:
        return [os.environ.get("SHELL") or "/bin/sh"], {}
    raise InputError("There is no command. Give a script, a command after --, or --wrap LINE.")


def _note_missing(job: str, program: str, arguments: dict[str, Any]) -> None:
    """Warn if the program is not found. An earlier job may make it, or another machine have it."""
    folder = Path(arguments.get("folder", "."))
    if "script" in arguments:
        return
    if is_program(str((folder / program).absolute()) if "/" in program else program):
        return
    if (folder / program).is_file():
        fix = "Write its interpreter before it, or make it executable and give its path."
        notice(f"{program!r} is a file, but no command, so job {job} will fail. {fix}")
    else:
        notice(f"There is no command {program!r} here. Job {job} will fail if it finds none.")


def _run(command: list[str], arguments: dict[str, Any]) -> int:
    import signal

    from evenhand.cli.jobs import report_failure
    from evenhand.cli.processes import note_detached
    from evenhand.client.interactive import exit_status

    is_prompt = len(command) == 1 and Path(command[0]).name in _PROMPTS
    if is_prompt and not arguments["pty"] and os.isatty(0):
        notice("The job gets no terminal, so nothing that you type reaches it. Add --pty.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        job = evenhand.Client().run(command, on_wait=_say_why, **arguments)
    except (KeyboardInterrupt, BrokenPipeError):
        return 128 + signal.SIGINT
    if not job.ended:
        return note_detached(job.id)
    if job.state == "cancelled" or job.reason not in (None, "start"):
        report_failure(job)
    return exit_status(job)


def _say_why(reply: "WhyReply") -> None:
    from evenhand.model.text import printable
    from evenhand.report.live import why_lines

    notice(f"Job {reply.job.id} is waiting.")
    for line in why_lines(reply):
        notice(printable(line))
