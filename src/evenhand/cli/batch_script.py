"""The `#SBATCH` lines of a script, as arguments for `Client.submit`."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from evenhand.model import limits
from evenhand.model.errors import InputError, located
from evenhand.model.files import read_text
from evenhand.model.network import is_address
from evenhand.model.notices import notice
from evenhand.model.units import parse_amount, parse_duration
from evenhand.protocol.submissions import DEFAULT_CPU

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"}
_DIRECTIVE = re.compile(r"\s*#SBATCH(?:\s+|$)(.*)", re.IGNORECASE)
_SHORT = {
    "J": "job-name",
    "c": "cpus-per-task",
    "n": "ntasks",
    "N": "nodes",
    "G": "gpus",
    "t": "time",
    "a": "array",
    "d": "dependency",
    "o": "output",
    "e": "error",
    "D": "chdir",
    "H": "hold",
    "A": "account",
    "b": "begin",
    "p": "partition",
    "C": "constraint",
    "w": "nodelist",
    "x": "exclude",
}
_HINTS = {
    "account": " Use --team to choose who pays.",
}
_AS_GIVEN = {
    "job-name": "name",
    "array": "array",
    "output": "output",
    "error": "error",
    "chdir": "folder",
    "begin": "begin",
    "signal": "signal",
    "partition": "partition",
    "constraint": "constraint",
    "nodelist": "only_on",
    "exclude": "not_on",
}
_SET_CPUS = {"cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node", "mem-per-cpu"}
_FLAGS = "hold", "requeue", "no-requeue", "exclusive"
_MAIL_TYPES = {
    "begin": ["start"],
    "end": ["end"],
    "fail": ["fail"],
    "all": ["start", "end", "fail"],
    **{f"time_limit{part}": ["limit"] for part in ("", "_90", "_80", "_50")},
}


def script_arguments(command: list[str]) -> dict[str, Any]:
    """Nothing, unless the command is a script, or a shell with a script."""
    by_shell = Path(command[0]).name in _SHELLS and len(command) > 1
    path = Path(command[by_shell])
    is_program = not by_shell and shutil.which(command[0]) is not None
    if (is_program and "/" not in command[0]) or not _is_script(path, is_program):
        return {}
    text = read_text(path)
    options = _read_options(path, text)
    arguments: dict[str, Any] = {}
    if options is not None:
        with located(str(path)):
            arguments = {"slurm_variables": True, **_arguments(options)}
        if re.search(r"^[^#\n]*\bsrun\b", text, re.MULTILINE):
            notice(f"{path} calls srun, which evenhand lacks. Use `evenhand step` in its place.")
        if arguments.get("nodes", 1) > 1:
            notice(f"{path} will run on each of its machines, and not only on the first.")
    if options is not None and by_shell:
        return arguments | {"name": arguments.get("name", path.name)}
    if by_shell or (options is None and is_program):
        return {}
    # As with sbatch, a later edit does not change the queued job.
    text = text.lstrip()
    return arguments | {"script": text if text.startswith("#!") else f"#!/bin/sh\n{text}"}


def slurm_arguments(dependency: str | None, gres: str | None) -> dict[str, Any]:
    """The two of Slurm's own options that the command line takes as well."""
    arguments: dict[str, Any] = {}
    if dependency is not None:
        arguments |= {"after": [], "after_any": []}
        if dependency.lower() != "none":
            arguments |= _parse("--dependency", "dependency", dependency)
    if gres is not None:
        asked = _arguments({"gres": _parse("--gres", "gres", gres)})
        arguments |= {key: asked[key] for key in ("gpu", "gpu_model", "resources")}
    return arguments


def _is_script(path: Path, is_program: bool) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(limits.REQUEST_BYTES.most)
    except (OSError, ValueError):
        return False
    return b"\0" not in head and (
        b"#sbatch" in head.lower() or (head.startswith(b"#!") and not is_program)
    )


def _read_options(path: Path, text: str) -> dict[str, Any] | None:
    """None if there is no directive. Of two that set one option, the later wins."""
    options: dict[str, Any] | None = None
    commands_began = False
    for number, line in enumerate(text.split("\n"), start=1):
        place = f"{path}, line {number}"
        if not (directive := _DIRECTIVE.fullmatch(line)):
            commands_began |= bool(line.strip()) and not line.lstrip().startswith("#")
        elif commands_began:
            notice(f"{place}: ignored, as in Slurm, since it comes after the first command.")
        else:
            options = {} if options is None else options
            with located(place):
                for spelling, name, value in _split(directive[1]):
                    if name in _PARSERS:
                        options.pop(
                            name.removeprefix("no-") if name[:3] == "no-" else f"no-{name}", None
                        )
                        options[name] = _parse(spelling, name, value)
                    else:
                        hint = _HINTS.get(name, "")
                        notice(f"{place}: evenhand has no {spelling}, so it is ignored.{hint}")
    return options


def _split(line: str) -> Iterator[tuple[str, str, str]]:
    """Each option as it was spelt, its long name and its value."""
    try:
        words = shlex.split(re.sub(r"(^|\s)#[^'\"]*$|\s# .*", "", line))
    except ValueError:
        raise InputError("a quote is not closed. Close it.") from None
    while words:
        word = words.pop(0)
        if word.startswith("--"):
            spelling, _, value = word.partition("=")
            name = spelling[2:].lower()
        elif word.startswith("-"):
            spelling, name, value = word[:2], _SHORT.get(word[1:2], ""), word[2:]
        else:
            raise InputError(f"{word!r} is not an option. Write it like --mem=8G.")
        if not value and words and not words[0].startswith("-"):
            value = words.pop(0)
        yield spelling, name, value


def _parse(spelling: str, name: str, value: str) -> Any:
    with located(spelling):
        if not value and name not in _FLAGS:
            raise InputError("there is no value. Add one.")
        return _PARSERS[name](value)


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not int(text):
        raise InputError(f"{text!r} is not a count. Write a whole number above 0.")
    return int(text)


def _memory(text: str) -> float:
    amount = parse_amount(text)
    if not amount.value:
        raise InputError("in Slurm, 0 means all of a machine's memory. Give a size, such as 8G.")
    return amount.value if amount.in_bytes else amount.value * 2**20


def _time(text: str) -> float | None:
    """A bare number is minutes, and `1:30` is minutes and seconds."""
    if text.lower() in ("unlimited", "infinite"):
        return None
    if not (clock := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+(?::[0-9]+){0,2})", text)):
        return parse_duration(text, bare_seconds=False)
    parts = clock[2].split(":")
    units = "hms" if clock[1] or len(parts) == 3 else "ms"
    spelt = "".join(part + unit for part, unit in zip(parts, units, strict=False))
    return parse_duration(f"{clock[1] or 0}d{spelt}") or None


def parse_gpus(text: str) -> tuple[str, float]:
    model, _, count = text.rpartition(":")
    return model, parse_amount(count).value


def _gres(text: str) -> dict[str, tuple[str, float]]:
    found = {}
    for entry in () if text.lower() == "none" else text.lower().split(","):
        name, _, rest = entry.removeprefix("gres/").partition(":")
        has_count = re.fullmatch(r"[0-9.]+[kmgtp]?", rest.rpartition(":")[2])
        found[name] = parse_gpus(rest) if has_count else (rest, 1.0)
    return found


def _dependencies(text: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in text.lower().split(","):
        kind, *ids = entry.split(":")
        argument = {"afterok": "after", "afterany": "after_any"}.get(kind)
        # Ignoring it would start the job too early.
        if not argument or not ids or "?" in entry:
            raise InputError(f"evenhand cannot wait for {entry!r}. Use afterok:ID or afterany:ID.")
        found.setdefault(argument, []).extend(ids)
    return found


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(_AS_GIVEN, str),
    **dict.fromkeys(("cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node"), _count),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), _memory),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), parse_gpus),
    "nodes": lambda text: _count(text.partition("-")[0]),
    "gres": _gres,
    "time": _time,
    "dependency": _dependencies,
    "mail-type": lambda text: [
        o for each in text.lower().split(",") for o in _MAIL_TYPES.get(each, ())
    ],
    "mail-user": str,
    **dict.fromkeys(_FLAGS, lambda _: True),
}


def _arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Slurm counts by task or by job; evenhand counts on each machine."""
    nodes = options.get("nodes", 1)
    tasks = options.get("ntasks-per-node") or math.ceil(options.get("ntasks", 1) / nodes)
    gres = options.get("gres", {})
    model, gpus = gres.pop("gpu", ("", 0))
    for name, times in (("gpus", 1 / nodes), ("gpus-per-task", tasks), ("gpus-per-node", 1)):
        if name in options:
            model, gpus = options[name][0] or model, options[name][1] * times
            gpus = math.ceil(round(gpus, 6)) if nodes > 1 else gpus
    cpus = options.get("cpus-per-gpu", 0) * gpus or options.get("cpus-per-task", 1) * tasks
    per = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}
    memories = {name: options[name] * times for name, times in per.items() if name in options}
    if len(memories) > 1:
        raise InputError(f"--{' and --'.join(memories)} cannot go together. Keep one.")
    return {
        **{argument: options[name] for name, argument in _AS_GIVEN.items() if name in options},
        **options.get("dependency", {}),
        "cpu": cpus if options.keys() & _SET_CPUS else DEFAULT_CPU,
        "exclusive": "exclusive" in options,
        "notify": options.get("mail-type", []),
        "mail_to": options.get("mail-user") if is_address(options.get("mail-user", "")) else None,
        "memory": sum(memories.values()),
        "gpu": gpus,
        "gpu_model": model,
        "resources": {name: count for name, (_, count) in gres.items()},
        "time_limit": options.get("time"),
        "nodes": nodes,
        "hold": "hold" in options,
        **({"requeue": False} if "no-requeue" in options else {}),
        **({"requeue_on": ["lost"]} if "requeue" in options else {}),
        "environment": os.environ | {"SLURM_NTASKS": str(tasks * nodes)},
    }
