"""Checks on a submission that need no knowledge of the machines."""

from dataclasses import replace

from evenhand.model.config import Config
from evenhand.model.errors import InputError, suggest
from evenhand.model.limits import MOST_SECONDS
from evenhand.model.machines import parse_gpu_models
from evenhand.protocol.messages import Submission

_LONGEST_NAME = 256


def admitted(submission: Submission, account: str, config: Config) -> Submission:
    """The submission as it is stored, with its names in one spelling."""
    _check(submission)
    user, team = submission.user or account, submission.team
    own_teams = [name for name, each in config.teams.items() if user in each.members]
    if team is not None and team not in own_teams:
        fix = suggest(team, own_teams) if own_teams else "Leave --team out."
        raise InputError(f"{user} is not a member of a team {team!r}. {fix}")
    return replace(
        submission,
        user=user.encode(errors="backslashreplace").decode(),
        resources={name.lower(): amount for name, amount in submission.resources.items()},
        gpu_models=list(parse_gpu_models("|".join(submission.gpu_models))),
    )


def _check(submission: Submission) -> None:
    if not submission.command or not submission.command[0]:
        raise InputError("There is no command. Put one after --.")
    if not submission.folder.startswith("/"):
        raise InputError(f"The folder {submission.folder!r} is relative. Give its full path.")
    environment = submission.environment
    words = (*submission.command, submission.folder, *environment, *environment.values())
    if any("\0" in word for word in words):
        raise InputError("The command, folder or environment holds a NUL character. Remove it.")
    if submission.time_limit is not None and not 0 < submission.time_limit <= MOST_SECONDS:
        raise InputError("The time limit is out of range. Give one above zero, or none.")
    if not 0 <= submission.umask <= 0o777:
        raise InputError("The umask is out of range. Give 0 to 0o777.")
    for what, name in (("name", submission.name), ("user", submission.user)):
        if name is not None and not (name.strip() and len(name) <= _LONGEST_NAME):
            raise InputError(f"The {what} is blank or too long. Use 1 to {_LONGEST_NAME} letters.")
