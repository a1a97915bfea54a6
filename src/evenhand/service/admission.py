"""Checks on a submission that need no knowledge of the machines."""

from evenhand.model.errors import InputError
from evenhand.model.limits import MOST_SECONDS
from evenhand.protocol.messages import Submission

_LONGEST_NAME = 256


def check_submission(submission: Submission) -> None:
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
