"""The options that say what a job asks for, which `submit`, `run`, `update` and `retry` share."""

from typing import Annotated, Any

from evenhand.cli.flags import option
from evenhand.cli.options import JOB_IDS, duration
from evenhand.model.errors import InputError, located
from evenhand.model.units import parse_amount, parse_size

Cpus = Annotated[
    float | None, option("-c", "--cpus", "--cpus-per-task", metavar="N", help="At first, 1.")
]
Memory = Annotated[str | None, option("--mem", metavar="SIZE", help="Memory, such as 8G.")]
Gpus = Annotated[
    str | None, option("--gpus", metavar="[MODEL:]N", help="Whole GPUs, or below 1 a share of one.")
]
Resources = Annotated[
    list[str] | None, option("--resource", metavar="NAME=N", help="Any other resource. Repeatable.")
]
Gres = Annotated[str | None, option("--gres", metavar="NAME[:MODEL]:N", help="As in Slurm.")]
Time = Annotated[
    str | None, option("-t", "--time", metavar="DURATION", help="A limit, such as 2h, or `none`.")
]
Nodes = Annotated[
    int | None, option("-N", "--nodes", metavar="N", help="Run on N machines together.")
]
Priority = Annotated[
    int | None, option("--priority", metavar="N", help="Among your own jobs, highest first.")
]
After = Annotated[
    list[str] | None,
    option("--after", metavar="ID,...", help="Wait for these to succeed.", **JOB_IDS),
]
AfterAny = Annotated[
    list[str] | None,
    option("--after-any", metavar="ID,...", help="Wait for these to end.", **JOB_IDS),
]
Dependency = Annotated[
    str | None, option("-d", "--dependency", metavar="afterok:ID", help="As in Slurm.")
]
Begin = Annotated[
    str | None, option("-b", "--begin", metavar="TIME", help="No earlier than 18:00, or in 2h.")
]


Partition = Annotated[
    str | None, option("-p", "--partition", metavar="NAME,...", help="Run in any of these.")
]
Constraint = Annotated[
    str | None, option("-C", "--constraint", metavar="FEATURES", help="Such as 'nvlink&(a|b)'.")
]
OnlyOn = Annotated[
    str | None, option("-w", "--nodelist", metavar="MACHINES", help="Only on these: gpu[1-4],big.")
]
NotOn = Annotated[str | None, option("-x", "--exclude", metavar="MACHINES", help="Not on these.")]


def request_arguments(flags: dict[str, Any]) -> dict[str, Any]:
    """From a command's parameters to the client's arguments. Those not given are left out."""
    with located("--gpus"):
        gpu_model, _, count = (flags["gpus"] or "").rpartition(":")
        gpu = None if flags["gpus"] is None else parse_amount(count).value
    with located("--mem"):
        memory = None if flags["mem"] is None else parse_size(flags["mem"])
    has_no_limit = (flags["time"] or "").lower() in ("none", "unlimited")
    given = {
        "cpu": flags["cpus"],
        "memory": memory,
        "gpu": gpu,
        "gpu_model": None if gpu is None else gpu_model,
        "resources": dict(map(_named_amount, flags["resource"] or ())) or None,
        "time_limit": 0 if has_no_limit else duration("--time", flags["time"]),
        **{name: flags.get(name) for name in ("nodes", "priority", "name", "begin")},
        **{
            name: _unless_none(flags.get(name))
            for name in ("partition", "constraint", "only_on", "not_on")
        },
        **{name: _ids(flags[name]) for name in ("after", "after_any") if flags.get(name)},
    }
    arguments = _slurm_arguments(flags.get("dependency"), flags["gres"])
    return arguments | {key: value for key, value in given.items() if value is not None}


def _slurm_arguments(dependency: str | None, gres: str | None) -> dict[str, Any]:
    """The client's arguments for Slurm's `--dependency` and `--gres`."""
    if dependency is None and gres is None:
        return {}
    from evenhand.slurm.job_options import parse_value

    arguments: dict[str, Any] = {}
    if dependency is not None:
        arguments |= {"after": [], "after_any": [], "after_failure": []}
        arguments |= parse_value("dependency", _unless_none(dependency) or "")[1]
    if gres is not None:
        asked = parse_value("gres", gres)
        arguments["gpu_model"], arguments["gpu"] = asked.pop("gpu", ("", 0))
        arguments["resources"] = {name: count for name, (_, count) in asked.items()}
    return arguments


def _unless_none(text: str | None) -> str | None:
    return "" if text and text.lower() == "none" else text


def _ids(values: list[str]) -> list[str]:
    return [] if [each.lower() for each in values] == ["none"] else ",".join(values).split(",")


def _named_amount(text: str) -> tuple[str, float]:
    name, equals, amount = text.partition("=")
    with located(f"--resource {text}"):
        if not equals:
            raise InputError("there is no amount. Write NAME=N, such as licence=1.")
        return name.strip().lower(), parse_amount(amount).value
