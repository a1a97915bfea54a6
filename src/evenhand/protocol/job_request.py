"""From the arguments that a program gives to the JSON of a submission. It loads quickly."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from evenhand.model import rlimits
from evenhand.model.errors import InputError, located, suggest
from evenhand.model.notices import notice
from evenhand.model.resource_names import CPU, GPU, MEMORY, parse_gpu_models
from evenhand.model.units import parse_duration, parse_size
from evenhand.protocol.connection import Connection
from evenhand.protocol.terms import Occasion, RequeueCause

if TYPE_CHECKING:
    from datetime import datetime


class _Default(int):
    """Marks the default CPU count, to tell it from a 1 that was asked for."""


DEFAULT_CPU = _Default(1)


def request_of(command: Sequence[str | Path], **options: Any) -> dict[str, Any]:
    """The JSON of a `Submission`, from the arguments of `Client.submit`."""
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
    input, output, error = take("input", None), take("output", None), take("error", None)
    warning, kill_after = take("signal", None), take("kill_after", None)
    if take("pty", False):
        options |= {"stdin": "terminal", "window": window()}
    if warning:
        from evenhand.model.signals import parse_forewarning

        with located("signal"):
            options["signal"] = parse_forewarning(warning) if isinstance(warning, str) else warning
    return dict(
        command=[str(word) for word in command],
        folder=absolute(take("folder", None) or "."),
        environment=dict(os.environ if environment is None else environment),
        resources={resource: amount for resource, amount in amounts.items() if amount},
        gpu_models=list(parse_gpu_models(take("gpu_model", None))),
        time_limit=None if time_limit is None else in_seconds(time_limit, "time limit"),
        after=listed(take("after", ())),
        after_any=listed(take("after_any", ())),
        after_failure=listed(take("after_failure", ())),
        input=None if input is None else str(input),
        output=None if output is None else str(output),
        error=None if error is None else str(error),
        umask=own_umask(),
        rlimits=rlimits.own(),
        begin=moment(take("begin", None), "begin"),
        kill_after=None if kill_after is None else in_seconds(kill_after, "kill after"),
        requeue_on=_choices(take("requeue_on", ()), RequeueCause, "requeue on"),
        partitions=split_names(take("partition", ())),
        constraint=take("constraint", None) or "",
        only_on=",".join(listed(take("only_on", ()))),
        not_on=",".join(listed(take("not_on", ()))),
        labels=dict(take("labels", None) or {}),
        has_default_cpu=amounts[CPU] is DEFAULT_CPU,
        notify=_choices(take("notify", ()), Occasion, "notify"),
        **options,
    )


def send_request(connection: Connection, request: object, key: str | None = None) -> str:
    """Submit a job, print the server's notices, and return its id."""
    accepted = connection.repeat("/v1/jobs", request, key)
    for text in accepted.get("notices", ()):
        notice(text)
    return str(accepted["id"])


def window() -> list[int]:
    """The rows and columns of this process's terminal."""
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            return [rows or 24, columns or 80]
    return [24, 80]


def moment(time: "str | float | datetime | None", place: str) -> float | None:
    if not isinstance(time, str):
        return time if isinstance(time, float | int | None) else time.timestamp()
    from evenhand.model.moments import parse_moment

    with located(place):
        return parse_moment(time)


def split_names(names: Sequence[str]) -> list[str]:
    return [name.strip() for name in ",".join(listed(names)).split(",") if name.strip()]


def _choices(given: Sequence[str], kind: Any, place: str) -> list[Any]:
    known, names = get_args(kind), [name.lower() for name in split_names(given)]
    for name in set(names) - {*known, "all"}:
        raise InputError(f"{place}: there is no {name!r:.80}. {suggest(name, known)}")
    return list(known) if "all" in names else names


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
    return 0o022
