"""The `#SBATCH` lines of a script."""

import re
import shlex
from collections.abc import Iterator
from functools import partial

from evenhand.model.errors import InputError, located
from evenhand.model.notices import notice
from evenhand.slurm.getopt import read, refusal_of
from evenhand.slurm.job_options import OPTIONS, REQUEUES, Options, overridden, parse_value

_LOOSE = re.compile(r"\s*#SBATCH(?=\s|-|$)", re.IGNORECASE)
# A bad value of these has always stopped `evenhand submit`. It passes over any other.
_NEVER_PASSED_OVER = {
    *("cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node", "nodes", "time", "dependency"),
    *("mem", "mem-per-cpu", "mem-per-gpu", "gres", "gpus", "gpus-per-node", "gpus-per-task"),
}
_ONLY_FOR_SBATCH = {"licenses", "wrap", "wait", "help", "usage", "version"}


def read_directives(name: str, text: str, *, is_strict: bool) -> Options | None:
    """None if there is none. Of two that set one option, the later wins.

    `sbatch` is strict. `evenhand submit` passes over what it cannot honour, with a notice.
    """
    options: Options | None = None
    for place, line in _directives(name, text, is_strict):
        options = {} if options is None else options
        with located(place):
            for key, value in _read(line, place, is_strict):
                options = overridden(options, {key: value}, REQUEUES)
    return options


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


def _read(line: str, place: str, is_strict: bool) -> Iterator[tuple[str, object]]:
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        raise InputError("a quote is not closed. Close it.") from None
    pass_over = partial(_pass_over, place)
    while words:
        for option, value in read(words, OPTIONS["sbatch"], None if is_strict else pass_over):
            if not is_strict and option.value != "=" and words and not words[0].startswith("-"):
                value = words.pop(0) * bool(option.value)
            try:
                if option.support == "refused":
                    raise InputError(refusal_of(option))
                if option.name in _ONLY_FOR_SBATCH and not is_strict:
                    raise InputError(f"--{option.name} is only for sbatch.")
                if option.value == "=" and not (value or is_strict):
                    raise InputError(f"--{option.name}: there is no value. Add one.")
                yield option.name, parse_value(option.name, value)
            except InputError as error:
                if is_strict or option.name in _NEVER_PASSED_OVER:
                    raise
                pass_over(str(error))
        if words and words[0] in ("hetjob", "packjob"):
            raise InputError("evenhand has no heterogeneous jobs. Submit each part by itself.")
        if words and (words[0] == "-" or not words[0].startswith("-")):
            raise InputError(f"{words[0]!r:.80} is not an option. Write it like --mem=8G.")


def _pass_over(place: str, fault: str) -> None:
    notice(f"{place}: {fault} It is ignored.")
