"""From the arguments that a program gives to the JSON of a submission."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, get_args

from evenhand.model import rlimits
from evenhand.model.errors import InputError, located, suggest
from evenhand.model.machines import CPU, GPU, MEMORY, parse_gpu_models
from evenhand.model.moments import parse_moment
from evenhand.model.signals import parse_forewarning
from evenhand.model.units import parse_duration, parse_size
from evenhand.protocol import messages as api


class _Default(int):
    """Told apart from a 1 that was asked for."""


DEFAULT_CPU = _Default(1)


def submission_of(command: Sequence[str | Path], **options: Any) -> api.Submission:
    """The options are those of `Client.submit`."""
    if isinstance(command, str):
        raise InputError("Give the command as a list of words, such as ['sh', '-c', text].")
    take = options.pop
    amounts = {
        CPU: take("cpu", DEFAULT_CPU),
        MEMORY: size_in_bytes(take("memory", 0)),
        GPU: take("gpu", 0),
    }
    amounts |= take("resources", None) or {}
    environment, time_limit = take("environment", None), take("time_limit", None)
    output, error = take("output", None), take("error", None)
    warning, kill_after = take("signal", None), take("kill_after", None)
    if take("pty", False):
        options |= {"stdin": "terminal", "window": window()}
    with located("signal"):
        options["signal"] = parse_forewarning(warning) if warning else None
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
        rlimits=rlimits.own(),
        begin=moment(take("begin", None), "begin"),
        kill_after=None if kill_after is None else in_seconds(kill_after, "kill after"),
        requeue_on=_choices(take("requeue_on", ()), api.RequeueCause, "requeue on"),
        partitions=_names(take("partition", ())),
        constraint=take("constraint", None) or "",
        only_on=",".join(listed(take("only_on", ()))),
        not_on=",".join(listed(take("not_on", ()))),
        has_default_cpu=amounts[CPU] is DEFAULT_CPU,
        notify=_choices(take("notify", ()), api.Occasion, "notify"),
        **options,
    )


def edit_of(**options: Any) -> api.Edit:
    """The options are those of `Client.update`."""
    given = {name: value for name, value in options.items() if value is not None}
    amounts = {name: given.pop(name) for name in (CPU, MEMORY, GPU) if name in given}
    if MEMORY in amounts:
        amounts[MEMORY] = size_in_bytes(amounts[MEMORY])
    given["resources"] = amounts | dict(given.get("resources", {})) or None
    if "gpu_model" in given:
        given["gpu_models"] = list(parse_gpu_models(given.pop("gpu_model")))
    if "time_limit" in given:
        given["time_limit"] = in_seconds(given["time_limit"], "time limit")
    given |= {name: listed(given[name]) for name in ("after", "after_any") if name in given}
    given["begin"] = moment(given.get("begin"), "begin")
    if "partition" in given:
        given["partitions"] = _names(given.pop("partition"))
    given |= {
        name: ",".join(listed(given[name])) for name in ("only_on", "not_on") if name in given
    }
    return api.Edit(**given)


def window() -> list[int]:
    """The rows and columns of this process's terminal."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            return [rows or 24, columns or 80]
    return [24, 80]


def moment(time: str | float | datetime | None, place: str) -> float | None:
    if isinstance(time, datetime):
        return time.timestamp()
    with located(place):
        return parse_moment(time) if isinstance(time, str) else time


def _names(names: Sequence[str]) -> list[str]:
    return [name.strip() for name in ",".join(listed(names)).split(",") if name.strip()]


def _choices(given: Sequence[str], kind: Any, place: str) -> list[Any]:
    known, names = get_args(kind), [name.lower() for name in _names(given)]
    for name in set(names) - {*known, "all"}:
        raise InputError(f"{place}: there is no {name!r:.80}. {suggest(name, known)}")
    return list(known) if "all" in names else names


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
