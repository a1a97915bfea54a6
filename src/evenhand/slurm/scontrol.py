"""`scontrol`."""

import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

from evenhand.model.errors import InputError, UnknownError, located
from evenhand.model.hostlist import compress_hosts, expand_hosts
from evenhand.model.resource_names import CPU, GPU, MEMORY
from evenhand.model.text import printable
from evenhand.model.units import parse_slurm_time
from evenhand.protocol.connection import Connection
from evenhand.slurm import descriptions, listing
from evenhand.slurm.columns import naturally, write_lines
from evenhand.slurm.descriptions import Lines
from evenhand.slurm.getopt import VERSION_LINE, RefusalError, options_of, read_line, split_list
from evenhand.slurm.listing import JobRow
from evenhand.slurm.nodes import read_cluster

OPTIONS = [
    *options_of("oneliner,o version,V help,h usage"),
    *options_of("all,a clusters,cluster,M= details,d hide local quiet,Q verbose,v", "no effect"),
    *options_of("json? yaml?", "refused", "evenhand's own commands have --json."),
]
ACTIONS = "show", "update", "hold", "uhold", "release", "requeue", "ping", "version"
SHOWN = (
    "jobs",
    "nodes",
    "partitions",
    "hostnames",
    "hostlist",
    "hostlistsorted",
    "config",
    "reservations",
)
_INSTEAD = {
    **dict.fromkeys(("reconfigure", "reconfig"), "Use `evenhand reload`."),
    "create": "For a reservation, use `evenhand window add`. Partitions are in evenhand.toml.",
    "delete": "For a reservation, use `evenhand window remove`. Partitions are in evenhand.toml.",
}
_SHOWN_BY_KEY = {"jobid": "jobs", "nodename": "nodes", "partitionname": "partitions"}
JOB_KEYS = (
    *("TimeLimit", "JobName", "Name", "Partition", "Dependency", "Nice", "StartTime", "Features"),
    *("ArrayTaskThrottle", "NumNodes", "NumCPUs", "MinCPUsNode", "MinMemoryNode", "Gres"),
    *("ReqNodeList", "ExcNodeList"),
)


def scontrol(words: list[str]) -> int:
    given, (action, *rest) = _read(words)
    connection, action = Connection(), _keyword(action, ACTIONS)
    if action == "show":
        write_lines(_show(connection, rest, is_one_line="oneliner" in given))
    elif action == "version":
        print(VERSION_LINE)
    elif action == "ping":
        connection.call("GET", "/v1/partitions").read()
        print(f"Slurmctld(primary) at {connection.address} is UP")
    elif action == "update":
        _update(connection, rest)
    else:
        ids = [_value_of(each) for each in split_list(",".join(rest))]
        if not ids:
            raise InputError(f"too few arguments for keyword: {action}. Give a job's id.")
        return max(_change(connection, action.removeprefix("u"), id) for id in ids)
    return 0


def _read(words: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    given, others = read_line("scontrol", words, OPTIONS)
    if not others:
        raise InputError(f"There is no prompt. Give one of {', '.join(ACTIONS)}.")
    return given, others


def _keyword(word: str, known: Iterable[str]) -> str:
    names = [name for name in known if name.lower().startswith(word.lower())]
    if exact := [name for name in names if name.lower() == word.lower()]:
        return exact[0]
    if len(names) != 1:
        fix = _INSTEAD.get(word.lower(), f"evenhand has {', '.join(known)}.")
        raise RefusalError(f"invalid keyword: {word:.80}. {fix}", without_prefix=True)
    return names[0]


def _value_of(word: str) -> str:
    """`JobId=7` or `7`."""
    key, _, value = word.partition("=")
    return value if value and key.lower() in ("job", "jobid") else word


def _show(connection: Connection, words: list[str], *, is_one_line: bool) -> list[str]:
    entity, _, name = (words or [""])[0].partition("=")
    entity = _keyword(_SHOWN_BY_KEY.get(entity.lower(), entity or "?"), SHOWN)
    name = name or ",".join(words[1:])
    if entity == "config":
        return descriptions.configuration()
    if entity.startswith("host"):
        if not (hosts := expand_hosts(name or os.environ.get("SLURM_JOB_NODELIST", ""))):
            raise InputError("The list of hosts is empty. Give one, or run this inside a job.")
        ordered = sorted(hosts, key=naturally) if entity.endswith("sorted") else hosts
        return hosts if entity == "hostnames" else [compress_hosts(ordered)]
    if entity == "reservations":
        found = [
            descriptions.of_window(each)
            for each in connection.call("GET", "/v1/windows").json()["windows"]
        ]
    elif entity == "jobs":
        found = list(map(descriptions.of_job, _jobs(connection, name)))
    else:
        nodes, partitions = read_cluster(connection)
        every = {each.partition: descriptions.of_partition(each, nodes) for each in partitions}
        if entity == "nodes":
            every = {each: descriptions.of_node(node, partitions) for each, node in nodes.items()}
        for absent in {*expand_hosts(name)} - every.keys():
            raise RefusalError(f"{entity[:-1].title()} {absent} not found", without_prefix=True)
        found = [every[each] for each in expand_hosts(name) or every]
    lines = [line for each in found for line in _record(each, is_one_line)]
    return lines or [f"No {entity} in the system"]


def _jobs(connection: Connection, name: str) -> list[JobRow]:
    ids = [listing.job_id(each)[0] for each in split_list(name)]
    since = 0 if ids else time.time() - listing.RECENT_SECONDS
    found = listing.find(connection, ids=ids, since=since, with_forecasts=True)
    if ids and not found:
        raise RefusalError(f"slurm_load_jobs error: {listing.INVALID_ID}", without_prefix=True)
    return found


def _record(lines: Lines, is_one_line: bool) -> list[str]:
    pairs = (
        [f"{key}={value}" for key, value in line.items() if value is not None] for line in lines
    )
    first, *rest = (printable(" ".join(line)) for line in pairs if line)
    return (
        [" ".join([first, *rest])] if is_one_line else [first, *(f"   {line}" for line in rest), ""]
    )


def _change(connection: Connection, action: str, text: str) -> int:
    id = listing.job_id(text)[0]
    try:
        request: dict[str, Any] = {"ids": [id]}
        own = os.environ.get("EVENHAND_JOB_ID"), os.environ.get("EVENHAND_JOB_TASK_NUMBER")
        if action == "requeue" and id in own:
            # Every rank may ask, and one that is late must not end the next attempt.
            request["attempt"] = int(os.environ["EVENHAND_JOB_ATTEMPT"])
            # The requeue ends this process too, and its caller would take that for a failure.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if connection.repeat(f"/v1/{action}", request)["ids"] or listing.find(connection, ids=[id]):
            return 0
        if action == "requeue" and connection.repeat(f"/v1/jobs/{quote(id)}/retry", {})["ids"]:
            return 0
        cause = "Job has already finished"
    except UnknownError:
        cause = listing.INVALID_ID
    print(f"{cause} for job {text}", file=sys.stderr)
    return 1


def _update(connection: Connection, words: list[str]) -> None:
    if len(words) > 1 and "=" not in words[0]:
        words = [f"{words[0]}={words[1]}", *words[2:]]
    settings = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
    if hosts := settings.pop("nodename", None) or settings.pop("node", None):
        _update_nodes(connection, expand_hosts(hosts), settings)
        return
    if not (ids := settings.pop("jobid", None) or settings.pop("job", None)):
        raise InputError("There is nothing to update. Give JobId=ID or NodeName=NAME.")
    for id in (listing.job_id(each)[0] for each in split_list(ids)):
        if not (found := listing.find(connection, ids=[id], since=0)):
            raise RefusalError(f"{listing.INVALID_ID} for job {id}", without_prefix=True)
        edit: dict[str, Any] = {}
        for key, value in settings.items():
            with located(f"{key:.80}={value:.80}"):
                change = _edit(key, value, found[0])
            amounts = edit.get("resources", {}) | change.get("resources", {})
            edit |= change | ({"resources": amounts} if amounts else {})
        connection.repeat(f"/v1/jobs/{quote(id)}/update", edit)


def _update_nodes(connection: Connection, hosts: list[str], settings: dict[str, str]) -> None:
    routes = {"drain": "drain", "resume": "resume", "undrain": "resume", "idle": "resume"}
    route, reason = routes.get(settings.pop("state", "").lower()), settings.pop("reason", None)
    if settings or not route:
        raise InputError("A machine can only be given State=DRAIN with a Reason, or State=RESUME.")
    connection.repeat(f"/v1/{route}", {"machines": hosts, "reason": reason})


def _edit(key: str, value: str, row: JobRow) -> dict[str, Any]:
    from evenhand.protocol.job_request import moment
    from evenhand.slurm import job_options
    from evenhand.slurm.job_options import parse_value

    def limit() -> int:
        # `TimeLimit+=5` and `TimeLimit=+5` both add, and -1 is no limit.
        change = key[-1] + value if key.endswith(("+", "-")) else value
        sign = change[0] if change.startswith(("+", "-")) and value != "-1" else ""
        seconds = job_options.whole_minutes(parse_slurm_time(change.removeprefix(sign))) or 0
        if not sign:
            return seconds
        if not row.job.time_limit:
            raise InputError("the job has no limit to add to. Give the whole of one.")
        return max(int(row.job.time_limit) + (seconds if sign == "+" else -seconds), 1)

    def gres() -> dict[str, Any]:
        asked = parse_value("gres", value, is_strict=True)
        amounts = {GPU: 0} | {name: count for name, (_, count) in asked.items()}
        return {"resources": amounts, "gpu_models": split_list(asked.get(GPU, [""])[0])}

    def dependencies() -> dict[str, Any]:
        if "singleton" in (needs := job_options.parse_dependencies(value.removeprefix("0"))):
            raise InputError("singleton can only be given when a job is submitted.")
        return {"after": []} | needs

    edits: dict[str, Callable[[], dict[str, Any]]] = {
        "TimeLimit": lambda: {"time_limit": limit()},
        "JobName": lambda: {"name": value},
        "Name": lambda: {"name": value},
        "Partition": lambda: {"partitions": split_list(value)},
        "Dependency": dependencies,
        "Nice": lambda: {"priority": job_options.priority_of(job_options.parse_nice(value))},
        "StartTime": lambda: {"begin": moment(value, "the time")},
        "Features": lambda: {"constraint": value},
        "ArrayTaskThrottle": lambda: {"at_once": job_options.parse_count(value, 0)},
        "NumNodes": lambda: {"nodes": parse_value("nodes", value)[0]},
        "NumCPUs": lambda: {
            "resources": {CPU: math.ceil(job_options.parse_count(value) / row.job.nodes)}
        },
        "MinCPUsNode": lambda: {"resources": {CPU: job_options.parse_count(value)}},
        "MinMemoryNode": lambda: {"resources": {MEMORY: job_options.parse_memory(value)}},
        "Gres": gres,
        "ReqNodeList": lambda: {"only_on": value},
        "ExcNodeList": lambda: {"not_on": value},
    }
    return edits[_keyword(key.rstrip("+-") or "?", JOB_KEYS)]()
