"""From the arguments that a program gives to the JSON of a submission."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from evenhand.model.errors import InputError, located
from evenhand.model.machines import CPU, GPU, MEMORY, parse_gpu_models
from evenhand.model.units import parse_duration, parse_size
from evenhand.protocol import messages as api


def submission_of(command: Sequence[str | Path], **options: Any) -> api.Submission:
    """The options are those of `Client.submit`."""
    if isinstance(command, str):
        raise InputError("Give the command as a list of words, such as ['sh', '-c', text].")
    take = options.pop
    amounts = {CPU: take("cpu", 1), MEMORY: size_in_bytes(take("memory", 0)), GPU: take("gpu", 0)}
    amounts |= take("resources", None) or {}
    environment, time_limit = take("environment", None), take("time_limit", None)
    output, error = take("output", None), take("error", None)
    return api.Submission(
        command=[str(word) for word in command],
        folder=absolute(take("folder", None) or "."),
        environment=dict(os.environ if environment is None else environment),
        resources={resource: amount for resource, amount in amounts.items() if amount},
        gpu_models=list(parse_gpu_models(take("gpu_model", None))),
        time_limit=None if time_limit is None else in_seconds(time_limit, "time limit"),
        after=listed(take("after", ())),
        after_any=listed(take("after_any", ())),
        output=None if output is None else str(output),
        error=None if error is None else str(error),
        umask=own_umask(),
        **options,
    )


def batch_of(jobs: Sequence[Mapping[str, Any]]) -> api.Batch:
    """The variables that all the jobs have in common are sent once."""
    submissions = [submission_of(**job) for job in jobs]
    shared = dict(submissions[0].environment) if submissions else {}
    for each in submissions:
        shared = dict(shared.items() & each.environment.items())
    own = (dict(each.environment.items() - shared.items()) for each in submissions)
    return api.Batch([replace(each, environment=next(own)) for each in submissions], shared)


def listed(ids: Sequence[str]) -> list[str]:
    return [ids] if isinstance(ids, str) else list(ids)


def size_in_bytes(size: str | float) -> float:
    with located("memory"):
        return parse_size(size) if isinstance(size, str) else size


def in_seconds(duration: str | float, place: str) -> float:
    with located(place):
        return (
            parse_duration(duration, bare_seconds=False) if isinstance(duration, str) else duration
        )


def absolute(folder: str | Path) -> str:
    try:
        return str(Path(folder).absolute())
    except FileNotFoundError:
        raise InputError("The current folder no longer exists. Change to another.") from None


def own_umask() -> int:
    # os.umask can only read the mask by setting it, which would race with other threads.
    with suppress(FileNotFoundError):
        status = Path("/proc/self/status").read_bytes()
        return int(status.partition(b"\nUmask:")[2].split()[0], 8)
    return api.Submission.umask
