"""From Slurm's options, which count by task or by job, to a request for each machine."""

import math
import os
import re
import socket
from collections.abc import Iterator
from typing import Any, NamedTuple

from evenhand.model.errors import InputError
from evenhand.model.hostlist import count_hosts, expand_hosts
from evenhand.model.notices import notice
from evenhand.model.resource_names import CPU, GPU, MEMORY
from evenhand.protocol.connection import Connection
from evenhand.protocol.job_request import DEFAULT_CPU, absolute
from evenhand.protocol.slurm_variables import SPARE_QOS, USUAL_QOS, named
from evenhand.slurm.getopt import split_list
from evenhand.slurm.job_options import MEMORIES, Options, priority_of, whole_minutes

_AS_GIVEN = {
    "job-name": "name",
    "array": "array",
    "chdir": "folder",
    "begin": "begin",
    "signal": "signal",
    "partition": "partition",
    "constraint": "constraint",
    "nodelist": "only_on",
    "exclude": "not_on",
    "account": "team",
    "mail-type": "notify",
    "mail-user": "mail_to",
    "input": "input",
    "output": "output",
    "error": "error",
}
_SPARE_NAMES = SPARE_QOS, "scavenger"
_COUNT_TASKS = {"ntasks", "ntasks-per-node", "ntasks-per-gpu"}
_SET_CPUS = {*_COUNT_TASKS, "cpus-per-task", "cpus-per-gpu", "mem-per-cpu", "mincpus"}
# An entry of --export ends at a comma that is not in quotes.
_EXPORTED = r"""(?:"[^"]*"|'[^']*'|[^,])+"""
_OF_A_LOGIN = "HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG"


class Shape(NamedTuple):
    """What a job asks for. All but `nodes` and `tasks` are for each machine."""

    nodes: int
    tasks: int
    cpus: float
    gpus: float
    gpu_model: str
    memory: float


def shape_on(nodes: int, options: Options) -> Shape:
    model, gpus = _gpus_on_each(nodes, options)
    own_model, per_task = options.get("gpus-per-task", ("", 0))
    tasks = options.get("ntasks") or nodes * _tasks_on_each(options, gpus)
    here = math.ceil(tasks / nodes)
    gpus = max(gpus, per_task * here)
    if not gpus and "ntasks-per-gpu" in options:
        gpus = math.ceil(here / options["ntasks-per-gpu"])
    cpus = options.get("cpus-per-task", 1) * (1 if "overcommit" in options else here)
    cpus = max(options.get("cpus-per-gpu", 0) * gpus or cpus, options.get("mincpus", 0))
    times = dict(zip(MEMORIES, (1, cpus, gpus), strict=True))
    if len(memories := [name for name in MEMORIES if name in options]) > 1:
        raise InputError(f"--{' and --'.join(memories)} cannot go together. Keep one.")
    memory = sum(options[name] * times[name] for name in memories)
    return Shape(nodes, tasks, cpus, gpus, own_model or model, memory)


def _gpus_on_each(nodes: int, options: Options) -> tuple[str, float]:
    model, gpus = options.get("gres", {}).get(GPU, ("", 0))
    for name, part in (("gpus", 1 / nodes), ("gpus-per-node", 1)):
        if name in options:
            model, gpus = options[name][0] or model, options[name][1] * part
            gpus = math.ceil(round(gpus, 6)) if nodes > 1 else gpus
    return model, gpus


def _tasks_on_each(options: Options, gpus: float) -> int:
    """The tasks on each machine, where --ntasks is not given."""
    if "ntasks-per-node" in options:
        return int(options["ntasks-per-node"])
    if gpus and "ntasks-per-gpu" in options:
        return math.ceil(gpus * float(options["ntasks-per-gpu"]))
    _, per_task = options.get("gpus-per-task", ("", 0))
    return max(int(gpus / per_task), 1) if per_task else 1


def node_counts(options: Options) -> range:
    """How many machines the job may have, from the fewest."""
    tasks, per_node = options.get("ntasks"), options.get("ntasks-per-node")
    needed = math.ceil(tasks / per_node) if tasks and per_node else 1
    named_nodes = count_hosts(options.get("nodelist", ""))
    if "nodes" not in options:
        least = max(needed, min(named_nodes, tasks or named_nodes))
        most = tasks or int(options.get("gpus", ("", 0))[1])
        return range(least, max(least, min(most, named_nodes or most)) + 1)
    least, most = options["nodes"]
    if tasks and tasks < least:
        notice(f"Warning: can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}")
        least = tasks
    if needed > most:
        raise InputError(
            f"{tasks} tasks need {needed} machines, at {per_node} each. Raise --nodes."
        )
    if 0 < named_nodes < least:
        raise InputError("--nodelist names fewer machines than --nodes. Name all that it may use.")
    return range(max(least, needed), min(most, tasks or most) + 1)


def fitting_shape(options: Options, counts: range, connection: Connection) -> Shape | None:
    """The job's shape on the fewest of the server's machines that could hold it, if any could."""
    machines = list(_candidates(options, connection))
    for nodes in range(counts.start, min(counts.stop, len(machines) + 1)):
        shape = shape_on(nodes, options)
        asked = {CPU: shape.cpus, GPU: shape.gpus, MEMORY: shape.memory}
        able = [each for each in machines if all(each.get(k, 0) >= n for k, n in asked.items())]
        if len(able) >= nodes:
            least = min(each.get(MEMORY, 0) for each in able)
            return shape._replace(memory=least) if _takes_all_memory(options) else shape
    return None


def choose_shape(options: Options, counts: range, connection: Connection) -> Shape:
    """The shape to submit, even if none fits: the server's refusal then says why."""
    has_choice = len(counts) > 1 or _takes_all_memory(options)
    shape = fitting_shape(options, counts, connection) if has_choice else None
    return shape or shape_on(counts.start, options)


def _takes_all_memory(options: Options) -> bool:
    return any(options.get(name) == 0 for name in MEMORIES)


def _candidates(options: Options, connection: Connection) -> Iterator[dict[str, float]]:
    only, avoided = (expand_hosts(options.get(name, "")) for name in ("nodelist", "exclude"))
    asked = split_list(options.get("partition", ""))
    known = connection.call("GET", "/v1/partitions").json()["partitions"]
    chosen = [
        each for each in known if (each["partition"] in asked if asked else each["is_default"])
    ]
    allowed = {name for each in chosen for name in each["machines"]}
    for machine in connection.call("GET", "/v1/machines").json()["machines"]:
        name = machine["machine"]
        if name not in avoided and name in (only or [name]) and name in (allowed or [name]):
            yield machine["capacity"]


def arguments_of(options: Options, shape: Shape) -> dict[str, Any]:
    """The arguments for `Client.submit` on which `sbatch` and `evenhand submit` agree."""
    resources = options.get("gres", {}) | options.get("licenses", {})
    return {
        **{argument: options[name] for name, argument in _AS_GIVEN.items() if options.get(name)},
        **options.get("dependency", ("", {}))[1],
        "cpu": shape.cpus if options.keys() & _SET_CPUS else DEFAULT_CPU,
        "memory": shape.memory,
        "gpu": shape.gpus,
        "gpu_model": shape.gpu_model,
        "resources": {name: count for name, (_, count) in resources.items() if name != GPU},
        "nodes": shape.nodes,
        "time_limit": options.get("time"),
        "exclusive": "exclusive" in options,
        "preemptible": options.get("qos") in _SPARE_NAMES,
        "hold": "hold" in options,
        "priority": priority_of(options.get("nice", 0)),
        "append": options.get("open-mode") == "append",
        "requeue": "no-requeue" not in options,
        "requeue_on": ["lost"] if "requeue" in options else [],
        "environment": exported(options.get("export", "ALL")),
        "labels": _labels(options, shape),
        "slurm_variables": True,
    }


def strict_arguments(options: Options, connection: Connection) -> dict[str, Any]:
    """The arguments for `Client.submit`, for a job of `sbatch`, `srun` or `salloc`."""
    shape = choose_shape(options, node_counts(options), connection)
    check_distribution(options, shape.nodes)
    if shape.nodes > 1 and options.get("licenses"):
        raise InputError("--licenses are a machine's own here. Use --gres for so many on each.")
    if options.get("mail-user", "") is None:
        notice("--mail-user is not one address, so any mail goes to your account.")
    if options.get("qos", "") not in (USUAL_QOS, *_SPARE_NAMES, "") and "quiet" not in options:
        notice(f"evenhand has the QOS {USUAL_QOS} and {SPARE_QOS}, so this --qos changes nothing.")
    arguments = arguments_of(options, shape) | {"as_slurm": True, "first_node_only": True}
    arguments["time_limit"] = whole_minutes(options.get("time"))
    if "signal" in options:
        from dataclasses import replace

        from evenhand.model.signals import parse_forewarning

        warning = parse_forewarning(options["signal"])
        arguments["signal"] = warning if warning.to == "first" else replace(warning, to="steps")
    return arguments


def check_distribution(options: Options, nodes: int) -> None:
    over_nodes = options.get("distribution", "*").lower().replace(",", ":").partition(":")[0]
    if nodes > 1 and over_nodes not in ("*", "block"):
        raise InputError("--distribution: ranks are numbered machine by machine. Use block.")


def exported(export: str) -> dict[str, str]:
    """The environment that `--export` leaves."""
    entries = re.findall(_EXPORTED, export)
    words = {each.upper() for each in entries} & {"ALL", "NONE", "NIL"}
    kept = {*(() if "NIL" in words else _OF_A_LOGIN), *entries}
    environment = {
        name: value
        for name, value in os.environ.items()
        if "ALL" in words or name in kept or name.startswith(("SLURM_", "EVENHAND_"))
    }
    return environment | dict(each.split("=", 1) for each in entries if each.find("=") > 0)


def _labels(options: Options, shape: Shape) -> dict[str, str]:
    values: dict[str, object] = {"SUBMIT_DIR": absolute("."), "SUBMIT_HOST": socket.gethostname()}
    values |= {"JOB_UID": os.getuid(), "JOB_GID": os.getgid()}
    if options.keys() & _COUNT_TASKS or shape.tasks > shape.nodes:
        values["NTASKS"] = shape.tasks
    values["OVERCOMMIT"] = 1 if "overcommit" in options else None
    values["GPU_BIND"] = options.get("gpu-bind")
    for name, value in options.items():
        variable = name.upper().replace("-", "_")
        if name in ("cpus-per-task", "cpus-per-gpu", "ntasks-per-node", "ntasks-per-gpu"):
            values[variable] = value
        elif name in ("mem-per-cpu", "mem-per-gpu"):
            values[variable] = int(value) >> 20
        elif name in ("gpus", "gpus-per-node", "gpus-per-task"):
            values[variable] = f"{value[0]}:{value[1]:g}".removeprefix(":")
    values["JOB_DEPENDENCY"] = options.get("dependency", [None])[0] or None
    entries = re.findall(_EXPORTED, options.get("export", "ALL"))
    if "ALL" not in map(str.upper, entries):
        # Names alone: a value may be a secret, and labels outlast the job.
        values["EXPORT_ENV"] = ",".join(each.partition("=")[0] for each in entries)
    kept = "comment", "wckey", "partition", "account"
    return named(values) | {name: options[name] for name in kept if options.get(name)}
