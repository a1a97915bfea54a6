"""A script with `#SBATCH` lines, as arguments for `Client.submit`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evenhand.model import limits
from evenhand.model.errors import InputError, located
from evenhand.model.files import is_program, read_text
from evenhand.model.notices import notice

if TYPE_CHECKING:
    from evenhand.slurm.job_options import Options

# A script from another cluster may ask for more than fits here. It then runs without these.
_DROPPABLE = {
    *("nodelist", "exclude", "mincpus", "nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu"),
    *("cpus-per-task", "cpus-per-gpu", "mem", "mem-per-cpu", "mem-per-gpu"),
}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"}


def script_arguments(command: list[str]) -> dict[str, Any]:
    """The arguments that a script sets. Empty unless the command is one, or a shell with one."""
    by_shell = Path(command[0]).name in _SHELLS and len(command) > 1
    path = Path(command[by_shell])
    is_runnable = not by_shell and is_program(command[0])
    if (is_runnable and "/" not in command[0]) or not _is_script(path, is_runnable):
        return {}
    text = read_text(path)
    arguments = _directive_arguments(path, text)
    if arguments and by_shell:
        return {"name": path.name} | arguments
    if by_shell or (is_runnable and not arguments):
        return {}
    # As with sbatch, a later edit does not change the queued job.
    text = text.lstrip()
    return arguments | {"script": text if text.startswith("#!") else f"#!/bin/sh\n{text}"}


def _directive_arguments(path: Path, text: str) -> dict[str, Any]:
    """The arguments from the `#SBATCH` lines.

    Unlike `sbatch`, this takes as many machines as `--nodes` says, and runs the script on each.
    """
    import re

    from evenhand.slurm.file_names import for_the_server
    from evenhand.slurm.script import read_directives

    if (directives := read_directives(str(path), text, is_strict=False)) is None:
        return {}
    if re.search(r"^[^#\n]*\bsrun\b", text, re.MULTILINE) and not is_program("srun"):
        notice(f"{path} calls srun, which is not on the PATH. See `evenhand slurm install`.")
    options = directives.options
    if "input" in options:
        options["input"] = for_the_server(options["input"], is_array="array" in options)
    if "partition" in options and _lacks_partition(options["partition"]):
        notice(f"{path}: there is no partition {options.pop('partition')!r:.80}, so it is ignored.")
    if droppable := (options.keys() & _DROPPABLE) - directives.firm:
        rest = {name: value for name, value in options.items() if name not in droppable}
        if not _fits(options) and _fits(rest):
            names = ", ".join(f"--{name}" for name in sorted(droppable))
            notice(f"{path}: the machines cannot hold it as it is, so it runs without {names}.")
            options = rest
    with located(str(path)):
        return _arguments(path, options)


def _lacks_partition(names: str) -> bool:
    """Whether any of these partitions is unknown. While none is configured, any name will do."""
    from evenhand.protocol.connection import Connection
    from evenhand.slurm.getopt import split_list

    partitions = Connection().call("GET", "/v1/partitions").json()["partitions"]
    known = {each["partition"] for each in partitions}
    return bool(known) and not known.issuperset(split_list(names))


def _fits(options: "Options") -> bool:
    from evenhand.protocol.connection import Connection
    from evenhand.slurm.request import fitting_shape

    nodes = options.get("nodes", (1,))[0]
    # `_arguments` handles a task count that is too high for the nodes.
    if (per_node := options.get("ntasks-per-node")) and "ntasks" in options:
        options = options | {"ntasks": min(options["ntasks"], per_node * nodes)}
    try:
        return bool(fitting_shape(options, range(nodes, nodes + 1), Connection()))
    except InputError:
        return False


def _arguments(path: Path, options: "Options") -> dict[str, Any]:
    from evenhand.protocol.connection import Connection
    from evenhand.slurm.request import arguments_of, choose_shape, fitting_shape, shape_on

    nodes, per_node = options.get("nodes", (1,))[0], options.get("ntasks-per-node")
    if nodes > 1:
        notice(f"{path} will run on each of its machines. sbatch runs it on the first alone.")
    shape = choose_shape(options, range(nodes, nodes + 1), Connection())
    if not per_node or (needed := math.ceil(shape.tasks / per_node)) <= nodes:
        return arguments_of(options, shape)
    if "nodes" not in options and (
        spread := fitting_shape(options, range(needed, needed + 1), Connection())
    ):
        return arguments_of(options, spread) | {"first_node_only": True}
    notice(f"{path}: its tasks need {needed} machines, so it gets only {per_node * nodes}.")
    return arguments_of(options, shape_on(nodes, options | {"ntasks": per_node * nodes}))


def _is_script(path: Path, is_runnable: bool) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(limits.REQUEST_BYTES.most)
    except (OSError, ValueError):
        return False
    return b"\0" not in head and (
        b"#sbatch" in head.lower() or (head.startswith(b"#!") and not is_runnable)
    )
