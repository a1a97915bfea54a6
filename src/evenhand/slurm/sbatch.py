"""`sbatch`."""

import os
from pathlib import Path

from evenhand.model import limits
from evenhand.model.errors import InputError
from evenhand.protocol.connection import Connection
from evenhand.protocol.job_request import absolute, request_of, send_request
from evenhand.slurm.file_names import for_the_server
from evenhand.slurm.getopt import RefusalError
from evenhand.slurm.job_options import MEMORIES, REQUEUES, from_variables, overridden, read_job_line
from evenhand.slurm.request import strict_arguments
from evenhand.slurm.script import read_directives


def sbatch(words: list[str]) -> int:
    given, command = read_job_line("sbatch", words)
    if "wrap" in given and command:
        raise InputError("Script arguments not permitted with --wrap option")
    if "wrap" in given:
        name, script, command = "wrap", "", ["/bin/sh", "-c", given["wrap"]]
    else:
        name, script = Path(command[0]).name if command else "sbatch", _read_script(command)
    try:
        place = command[0] if command else "The script"
        directives = read_directives(place, script, is_strict=True)
        options = directives.options if directives else {}
        outside = overridden(from_variables("sbatch", "SBATCH"), given, MEMORIES, REQUEUES)
        options = overridden(options, outside, REQUEUES)
    except InputError as error:
        raise RefusalError(str(error), 255) from None

    connection, is_array = Connection(), bool(options.get("array"))
    options["output"] = options.get("output") or ("slurm-%A_%a.out" if is_array else "slurm-%j.out")
    for each in filter(options.get, ("input", "output", "error")):
        is_none = options[each].lower() == "none"
        options[each] = os.devnull if is_none else for_the_server(options[each], is_array=is_array)
    arguments = {"name": name} | strict_arguments(options, connection)
    if script:
        command = [absolute(command[0]), *command[1:]] if command else [name]
        arguments["script"] = script
    try:
        id = send_request(connection, request_of(command, **arguments))
    except InputError as error:
        raise InputError(f"Batch job submission failed: {error}") from None
    if "parsable" in options or "quiet" not in options:
        print(id if "parsable" in options else f"Submitted batch job {id}", flush=True)
    return _await(id) if "wait" in options else 0


def _read_script(command: list[str]) -> str:
    source = command[0] if command and command[0] != "/dev/stdin" else 0
    try:
        with open(
            source, encoding="utf-8-sig", errors="surrogateescape", closefd=source != 0
        ) as file:
            script = file.read(limits.REQUEST_BYTES.most + 1)
    except OSError as error:
        raise InputError(f"Unable to open file {source}: {error.strerror}.") from None
    if not script.strip():
        raise InputError("Batch script is empty!")
    if not script.startswith("#!") or "\0" in script:
        raise InputError(
            "This does not look like a batch script. Its first line must name an interpreter, "
            "such as #!/bin/bash."
        )
    return script


def _await(id: str) -> int:
    """Wait for the job. Returns the highest exit code of its tasks."""
    from evenhand.client import Client
    from evenhand.client.interactive import exit_status

    return max(map(exit_status, Client().wait(id)))
