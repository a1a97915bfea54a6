"""The `#SBATCH` lines of a script."""

import re
import shlex
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from evenhand.model.errors import InputError, located
from evenhand.model.notices import notice
from evenhand.slurm.getopt import Option, read, refusal_of
from evenhand.slurm.job_options import (
    NO_HETEROGENEOUS_JOBS,
    OPTIONS,
    REQUEUES,
    Options,
    overridden,
    parse_value,
)

_LOOSE = re.compile(r"\s*#SBATCH(?=\s|-|$)", re.IGNORECASE)
# `evenhand submit` refuses a bad value for these spellings, and ignores one for any other.
_FIRM = {
    *("-c", "--cpus-per-task", "--cpus-per-gpu", "-n", "--ntasks", "--ntasks-per-node"),
    *("-N", "--nodes", "-t", "--time", "-d", "--dependency", "--mem", "--mem-per-cpu"),
    *("--mem-per-gpu", "--gres", "-G", "--gpus", "--gpus-per-node", "--gpus-per-task"),
}
_ONLY_FOR_SBATCH = {"licenses", "wrap", "wait", "help", "usage", "version"}


class Directives(NamedTuple):
    options: Options
    firm: set[str]
    """The options that `evenhand submit` must honour, or else refuse the job."""


def read_directives(name: str, text: str, *, is_strict: bool) -> Directives | None:
    """The options in a script, or None if it has no `#SBATCH` line. A later line wins.

    `sbatch` is strict. `evenhand submit` passes over what it cannot honour, with a notice.
    """
    options: Options = {}
    firm, lines = set[str](), list(_directives(name, text, is_strict))
    for place, line in lines:
        # `#SBATCH-----` may be no more than a comment.
        is_spaced = not line.startswith("-")
        try:
            with located(place):
                for key, spelling, value in _read(line, place, is_strict):
                    options = overridden(options, {key: value}, REQUEUES)
                    if is_spaced and spelling in _FIRM:
                        firm.add(key)
        except InputError as error:
            if is_strict or is_spaced:
                raise
            notice(f"{error} The rest of the line is ignored.")
    return Directives(options, firm) if lines else None


def _directives(name: str, text: str, is_strict: bool) -> Iterator[tuple[str, str]]:
    commands_began = False
    for number, line in enumerate(text.split("\n"), start=1):
        place = f"{name}, line {number}"
        if not (match := _LOOSE.match(line)):
            commands_began |= bool(line.strip()) and not line.lstrip().startswith("#")
        elif commands_began:
            notice(f"{place}: ignored, as in Slurm, since it comes after the first command.")
        elif line.startswith("#SBATCH"):
            yield place, line[match.end() :]
        elif not is_strict:
            notice(f"{place}: obeyed, though sbatch takes it for a comment. Start it with #SBATCH.")
            yield place, line[match.end() :]


def _read(line: str, place: str, is_strict: bool) -> Iterator[tuple[str, str, object]]:
    """Each option's name, spelling and parsed value."""
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        raise InputError("a quote is not closed. Close it.") from None
    on_fault = None if is_strict else partial(_pass_over, place)
    for option, spelling, value in read(words, OPTIONS["sbatch"], on_fault):
        try:
            yield option.name, spelling, _parse(option, value, is_strict)
        except InputError as error:
            if is_strict or spelling in _FIRM:
                raise
            _pass_over(place, str(error))
    if words and words[0] in ("hetjob", "packjob"):
        raise InputError(NO_HETEROGENEOUS_JOBS)
    if words:
        raise InputError(f"{words[0]!r:.80} is not an option. Write it like --mem=8G.")


def _parse(option: Option, value: str, is_strict: bool) -> object:
    if option.support == "refused":
        raise InputError(refusal_of(option))
    if is_strict:
        return parse_value(option.name, value, is_strict=True)
    if option.name in _ONLY_FOR_SBATCH:
        raise InputError(f"--{option.name} is only for sbatch.")
    if option.value == "=" and not value:
        raise InputError(f"--{option.name}: there is no value. Add one.")
    # Of a range of nodes, `evenhand submit` takes the least.
    return parse_value(option.name, value.partition("-")[0] if option.name == "nodes" else value)


def _pass_over(place: str, fault: str) -> None:
    notice(f"{place}: {fault} It is ignored.")
