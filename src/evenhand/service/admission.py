"""Checks on a submission that need no knowledge of the machines."""

from dataclasses import replace

from evenhand.model import limits
from evenhand.model.config import Config
from evenhand.model.errors import InputError, suggest
from evenhand.model.machines import CPU, MEMORY, parse_gpu_models
from evenhand.protocol.messages import Submission
from evenhand.service import output_files
from evenhand.service.guests import admitted_guest
from evenhand.service.identity import Caller
from evenhand.service.store.database import storable

_LONGEST_NAME = 256


def admitted(submission: Submission, caller: Caller, config: Config) -> Submission:
    """The submission as it is stored, with its names in one spelling."""
    if submission.guest:
        submission = admitted_guest(submission, submission.guest, config)
    check_submission(submission)
    user, team = submission.user or caller.account, submission.team
    if user != caller.account:
        caller.require_admin("charge another user")
    own_teams = [name for name, each in config.teams.items() if user in each.members]
    if team is not None and team not in own_teams:
        fix = suggest(team, own_teams) if own_teams else "Leave --team out."
        raise InputError(f"{user} is not a member of a team {team!r}. {fix}")
    resources = {name.lower(): amount for name, amount in submission.resources.items() if amount}
    if config.shared and not resources.get(CPU):
        raise InputError("On a shared server, a job needs some CPU. Ask for -c 0.1 or more.")
    if config.memory_per_cpu and not resources.get(MEMORY):
        resources[MEMORY] = config.memory_per_cpu * resources.get(CPU, 0)
    return replace(
        submission,
        user=storable(user),
        team=team or next(iter(own_teams), None),
        resources=resources,
        gpu_models=list(parse_gpu_models("|".join(submission.gpu_models))),
        output=output_files.anchored(submission.output, submission.folder),
        error=output_files.anchored(submission.error, submission.folder),
    )


def check_name(what: str, name: str | None) -> None:
    if name is not None and not (name.strip() and len(name) <= _LONGEST_NAME and "\0" not in name):
        raise InputError(f"The {what} is blank or too long. Use 1 to {_LONGEST_NAME} letters.")


def check_submission(submission: Submission) -> None:
    if not submission.command or not submission.command[0]:
        raise InputError("There is no command. Put one after --.")
    if not submission.folder.startswith("/"):
        raise InputError(f"The folder {submission.folder!r} is relative. Give its full path.")
    environment = submission.environment
    paths = (submission.folder, submission.output or "", submission.error or "")
    if any(
        "\0" in word for word in (*submission.command, *paths, *environment, *environment.values())
    ):
        raise InputError("The command, a path or the environment holds a NUL character. Remove it.")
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
