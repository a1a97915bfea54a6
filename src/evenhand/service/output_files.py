"""The names of users' own output files, with Slurm's `%` patterns."""

import re
from pathlib import PurePosixPath

from evenhand.model.errors import InputError
from evenhand.service.store.records import Task

_FIELD = re.compile(r"%([0-9]?)(.?)", re.DOTALL)
_LETTERS = "jAaxuN%"


def anchored(pattern: str | None, folder: str) -> str | None:
    """The pattern as a full path, so that it can be read without the job's folder."""
    if not pattern:
        return None
    for match in _FIELD.finditer(pattern):
        if not match[2] or match[2] not in _LETTERS:
            known = ", ".join(f"%{letter}" for letter in _LETTERS)
            raise InputError(f"The file {pattern!r} has the unknown {match[0]!r}. Use {known}.")
    return str(PurePosixPath(folder.replace("%", "%%"), pattern))


def files_of(task: Task, first_machine: str) -> tuple[str | None, str | None]:
    """For stdout and for stderr."""
    values = {
        "j": task.job.id,
        "A": str(task.id.number),
        "a": str(task.id.position or 0),
        "x": task.job.name.replace("/", "_"),
        "u": task.job.account,
        "N": first_machine,
        "%": "%",
    }

    def value(match: re.Match[str]) -> str:
        text = values[match[2]]
        return text.zfill(int(match[1] or 0)) if text.isdigit() else text

    output, error = (pattern and _FIELD.sub(value, pattern) for pattern in task.files)
    return output, error
