"""Checks on a submission that need no knowledge of the machines."""

from dataclasses import replace

from evenhand.model import limits, rlimits
from evenhand.model.config import Config, LimitsConfig
from evenhand.model.errors import InputError, suggest
from evenhand.model.network import is_address
from evenhand.model.resource_names import CPU, MEMORY, parse_gpu_models
from evenhand.model.signals import signal_name
from evenhand.model.units import format_amount, format_duration
from evenhand.protocol.messages import Submission
from evenhand.service.callers import Caller
from evenhand.service.notation import anchored
from evenhand.service.store.database import storable
from evenhand.service.store.jobs import Backlog

# So that a few accounts at their own limits cannot shut everyone else out.
_ALWAYS_ALLOWED_TASKS = 1000


def with_known_team(
    submission: Submission, caller: Caller, config: Config
) -> tuple[Submission, list[str]]:
    """Drop a Slurm script's `--account` if it is not one of the user's teams, with a notice."""
    team, user = submission.team, submission.user or caller.account
    if not (submission.slurm_variables and team) or (submission.as_slurm and config.teams):
        return submission, []
    if team in config.teams and user in config.teams[team].members:
        return submission, []
    if not submission.as_slurm and submission.labels.get("account") != team:
        return submission, []
    return replace(submission, team=None), [
        f"{user} is in no team {team!r:.80}, so --account is ignored."
    ]


def admitted(submission: Submission, caller: Caller, config: Config) -> Submission:
    """The submission as it is stored, with its names in one spelling."""
    check_submission(submission)
    limits.RESOURCES.check(len(submission.resources), "The job")
    user, team = submission.user or caller.account, submission.team
    if user != caller.account:
        caller.require_admin("charge another user")
    own_teams = [name for name, each in config.teams.items() if user in each.members]
    if team is not None and team not in own_teams:
        fix = suggest(team, own_teams) if own_teams else "Leave --team out."
        raise InputError(f"{user} is not a member of a team {team!r:.80}. {fix}")
    has_terminal = submission.stdin == "terminal"
    return replace(
        submission,
        user=storable(user),
        team=team or next(iter(own_teams), None),
        resources={name.lower(): n for name, n in submission.resources.items() if n},
        gpu_models=admitted_gpu_models(submission.gpu_models),
        input=anchored(submission.input, submission.folder),
        output=anchored(submission.output, submission.folder),
        error=anchored(submission.error, submission.folder),
        signal=submission.signal
        and replace(submission.signal, signal=signal_name(submission.signal.signal)),
        kill_after=_kill_after(submission, config),
        requeue=submission.requeue and not has_terminal,
        requeue_on=sorted(set(submission.requeue_on)),
        first_node_only=submission.first_node_only or has_terminal,
    )


def _kill_after(submission: Submission, config: Config) -> float:
    if submission.kill_after is None:
        return config.kill_after
    if (
        not 0
        <= submission.kill_after
        <= (most := max(config.limits.max_kill_after, config.kill_after))
    ):
        raise InputError(
            f"The time between SIGTERM and SIGKILL is out of range. Give up to "
            f"{format_duration(most)}, or ask an admin to raise limits.max_kill_after."
        )
    return submission.kill_after


def admitted_resources(asked: dict[str, float], config: Config) -> dict[str, float]:
    resources = {name.lower(): amount for name, amount in asked.items() if amount}
    limits.RESOURCES.check(len(resources), "The job")
    if config.shared and not resources.get(CPU):
        raise InputError("On a shared server, a job needs some CPU. Ask for -c 0.1 or more.")
    # This bounds how many tasks run at once.
    if 0 < resources.get(CPU, 0) < config.limits.min_cpu:
        resources[CPU] = config.limits.min_cpu
    if config.memory_per_cpu and not resources.get(MEMORY):
        resources[MEMORY] = config.memory_per_cpu * resources.get(CPU, 0)
    return resources


def admitted_gpu_models(asked: list[str]) -> list[str]:
    models = list(parse_gpu_models("|".join(asked)))
    limits.GPU_MODELS.check(len(models), "The job")
    for model in models:
        check_name("GPU model", model)
        if not model.isprintable():
            raise InputError(f"The GPU model {model!r} has a control character. Remove it.")
    return models


def check_name(what: str, name: str | None) -> None:
    most = limits.NAME.most
    if name is not None and not (name.strip() and len(name) <= most and "\0" not in name):
        raise InputError(f"The {what} is blank or too long. Use 1 to {most} letters.")


def check_submission(submission: Submission) -> None:
    if not submission.command or not submission.command[0]:
        raise InputError("There is no command. Put one after --.")
    if not submission.folder.startswith("/"):
        raise InputError(f"The folder {submission.folder!r:.200} is relative. Give its full path.")
    environment = submission.environment
    paths = (
        submission.folder,
        submission.output or "",
        submission.error or "",
        submission.input or "",
    )
    labels = "".join([*submission.labels, *submission.labels.values()])
    limits.LABELS.check(len(submission.labels), "The job")
    limits.LABEL_LETTERS.check(len(labels), "The job")
    if "\0" in "".join((*submission.command, *paths, *environment, *environment.values(), labels)):
        raise InputError("The command, a path or the environment holds a NUL character. Remove it.")
    limits.PATH.check(max(map(len, paths)), "The folder or an output file")
    if submission.time_limit is not None and not 0 < submission.time_limit <= limits.MOST_SECONDS:
        raise InputError("The time limit is out of range. Give one above zero, or none.")
    for what, number, least, most in (
        ("umask", submission.umask, 0, 0o777),
        ("number of nodes", submission.nodes, 1, limits.MACHINES.most),
        ("number of retries", submission.retries, 0, limits.RETRIES.most),
    ):
        if not least <= number <= most:
            raise InputError(f"The {what} is out of range. Give {least} to {most:,}.")
    check_name("name", submission.name)
    check_name("user", submission.user)
    check_priority_and_begin(submission.priority, submission.begin)
    _check_handling(submission)
    if submission.mail_to is not None and not is_address(submission.mail_to):
        raise InputError(
            f"{submission.mail_to!r:.80} is not one address. Write it like ana@lab.org."
        )


def check_priority_and_begin(priority: int, begin: float | None) -> None:
    if abs(priority) > (most := limits.MOST_PRIORITY):
        raise InputError(f"The priority is out of range. Give -{most} to {most}.")
    if not 0 <= (begin or 0) <= limits.MOST_SECONDS:
        raise InputError("The time to begin is out of range. Give seconds since 1970.")


def _check_handling(submission: Submission) -> None:
    if submission.requeue_on and not submission.requeue:
        raise InputError("The job both asks for requeues and refuses them. Keep one.")
    if submission.signal and not 0 <= submission.signal.lead <= limits.MOST_SECONDS:
        raise InputError("The signal's time is out of range. Give zero or more seconds.")
    if submission.stdin and submission.array is not None:
        raise InputError("An array can have neither input nor a terminal. Leave one out.")
    if submission.stdin and submission.input:
        raise InputError("The job has both piped input and a file for it. Leave one out.")
    unattended = submission.retries, submission.requeue_on, submission.output, submission.error
    if submission.stdin == "terminal" and any(unattended):
        raise InputError(
            "A job with a terminal runs once, and writes to that terminal. Leave out retries, "
            "requeues and output files."
        )
    if len(submission.window) != 2 or not all(0 <= each < 1 << 16 for each in submission.window):
        raise InputError("The window is not a terminal's size. Give its rows and columns.")
    for name, pair in submission.rlimits.items():
        if name not in rlimits.NAMES or len(pair) != 2 or not all(-1 <= n < 1 << 63 for n in pair):
            raise InputError(
                f"The limit {name!r:.80} cannot be set. Give a soft and a hard value for any of "
                f"{', '.join(rlimits.NAMES)}."
            )


def check_backlog(backlog: Backlog, account: str, more: int, most: LimitsConfig) -> None:
    """Whether the account may add so many tasks to those that have not ended."""
    own, fix = backlog.tasks[account] + more, "Wait for some to end, or ask an admin to raise"
    if own > most.tasks_per_account:
        raise InputError(
            f"{account} would have {own:,} unfinished tasks, past the limit of "
            f"{most.tasks_per_account:,}. {fix} limits.tasks_per_account."
        )
    if own > _ALWAYS_ALLOWED_TASKS and backlog.tasks.total() + more > most.tasks:
        raise InputError(
            f"The server would have more than its limit of {most.tasks:,} unfinished tasks. "
            f"{fix} limits.tasks."
        )
    if backlog.bytes[account] >= most.stored_per_account:
        raise InputError(
            f"The scripts and environments of {account}'s unfinished jobs have reached the limit "
            f"of {format_amount(most.stored_per_account, True)}. {fix} limits.stored_per_account."
        )
