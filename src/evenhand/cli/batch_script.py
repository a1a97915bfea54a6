"""A script with `#SBATCH` lines, as arguments for `Client.submit`."""

from pathlib import Path
from typing import Any

from evenhand.model import limits
from evenhand.model.errors import located
from evenhand.model.files import is_program, read_text
from evenhand.model.notices import notice

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"}


def script_arguments(command: list[str]) -> dict[str, Any]:
    """Nothing, unless the command is a script, or a shell with a script."""
    by_shell = Path(command[0]).name in _SHELLS and len(command) > 1
    path = Path(command[by_shell])
    is_runnable = not by_shell and is_program(command[0])
    if (is_runnable and "/" not in command[0]) or not _is_script(path, is_runnable):
        return {}
    text = read_text(path)
    arguments = _directed(path, text)
    if arguments and by_shell:
        return {"name": path.name} | arguments
    if by_shell or (is_runnable and not arguments):
        return {}
    # As with sbatch, a later edit does not change the queued job.
    text = text.lstrip()
    return arguments | {"script": text if text.startswith("#!") else f"#!/bin/sh\n{text}"}


def _directed(path: Path, text: str) -> dict[str, Any]:
    """Unlike `sbatch`, it takes as many machines as `--nodes` says, and runs the script on each."""
    import re

    from evenhand.protocol.connection import Connection
    from evenhand.slurm.request import arguments_of, choose_shape, fitting_shape, shape_on
    from evenhand.slurm.script import read_directives

    if (options := read_directives(str(path), text, is_strict=False)) is None:
        return {}
    if re.search(r"^[^#\n]*\bsrun\b", text, re.MULTILINE) and not is_program("srun"):
        notice(f"{path} calls srun, which is not on the PATH. See `evenhand slurm install`.")
    nodes, per_node = options.get("nodes", (1,))[0], options.get("ntasks-per-node")
    if nodes > 1:
        notice(f"{path} will run on each of its machines. sbatch runs it on the first alone.")
    with located(str(path)):
        shape, more = choose_shape(options, range(nodes, nodes + 1), Connection()), {}
        if per_node and (needed := -(-shape.tasks // per_node)) > nodes:
            spread = (
                None
                if "nodes" in options
                else fitting_shape(options, range(needed, needed + 1), Connection())
            )
            if spread:
                shape, more = spread, {"first_node_only": True}
            else:
                notice(
                    f"{path}: its tasks need {needed} machines, so it gets only {per_node * nodes}."
                )
                shape = shape_on(nodes, options | {"ntasks": per_node * nodes})
        return arguments_of(options, shape) | more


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
