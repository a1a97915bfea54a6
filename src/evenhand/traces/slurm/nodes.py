"""Machines from slurm.conf, `scontrol show nodes` and `sinfo --json`."""

import re
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from evenhand.model.documents import validated
from evenhand.model.errors import InputError, located
from evenhand.model.files import read_text
from evenhand.model.hostlist import count_hosts, expand_hosts
from evenhand.model.machines import Cluster
from evenhand.model.notices import notice
from evenhand.traces.node_list import NodeList
from evenhand.traces.slurm.tres import (
    gpus_of_gres,
    gpus_of_tres,
    parse_count,
    parse_memory,
    parse_tres,
)

_NODE_LINE = re.compile(r"^[ \t]*NodeName[ \t]*=", re.IGNORECASE | re.MULTILINE)
_CONF_LINE = re.compile(r"^[ \t]*(?:ClusterName|SlurmctldHost)[ \t]*=", re.I | re.MULTILINE)
_PAIR = re.compile(r"""(?<!\S)(\w+)(?:=|[ \t]+=[ \t]*)(?:"([^"]*)"|(\S*))""")
_UNAVAILABLE = re.compile("down|drain|fail", re.IGNORECASE)

_Keys = Mapping[str, str]


def lists_nodes(text: str) -> bool:
    start = text[:1_000_000]
    return bool(_NODE_LINE.search(start) or _CONF_LINE.search(start))


def read_node_text(text: str, path: Path) -> Cluster:
    if re.search(r"\bCPUTot=", text):
        nodes = NodeList(str(path), "scontrol show nodes")
        records = _scontrol_records(text, path)
    else:
        nodes = NodeList(str(path), "slurm.conf")
        records = _conf_records(text, path, {path.resolve()})
    defaults: dict[str, str] = {}
    for place, keys in records:
        if keys["nodename"].upper() == "DEFAULT":
            defaults |= keys
        else:
            with located(place):
                _add(nodes, defaults | keys)
    return nodes.cluster()


def _scontrol_records(text: str, path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    starts = [match.start() for match in _NODE_LINE.finditer(text)]
    line = previous = 0
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        line, previous = line + text.count("\n", previous, start), start
        # Reason and Comment are free text near the end, so the first of a key is the real one.
        yield f"{path}, line {line + 1}", dict(reversed(_pairs(text[start:end])))


def _conf_records(text: str, path: Path, seen: set[Path]) -> Iterator[tuple[str, dict[str, str]]]:
    statement = ""
    for number, line in enumerate([*text.split("\n"), ""], start=1):
        statement += re.split(r"(?<!\\)#", line)[0].rstrip()
        if statement.endswith("\\"):
            statement = statement[:-1]
            continue
        if _NODE_LINE.match(statement):
            keys = {{"procs": "cpus"}.get(key, key): value for key, value in _pairs(statement)}
            yield f"{path}, line {number}", keys
        elif match := re.fullmatch(r"\s*include\s+(.+)", statement, re.IGNORECASE):
            yield from _included(match[1], path, number, seen)
        statement = ""


def _included(
    name: str, path: Path, line: int, seen: set[Path]
) -> Iterator[tuple[str, dict[str, str]]]:
    """A copied slurm.conf still names its files by their old folder, so look beside it too."""
    options = (path.parent / name, path.parent / Path(name).name)
    found = next((each for each in options if each.is_file()), None)
    if not found:
        notice(f"{path}, line {line}: {name} is missing. If it lists nodes, copy it beside {path}.")
    elif found.resolve() not in seen:
        seen.add(found.resolve())
        yield from _conf_records(read_text(found), found, seen)


def _pairs(text: str) -> list[tuple[str, str]]:
    return [(key.lower(), quoted or bare) for key, quoted, bare in _PAIR.findall(text)]


def _add(nodes: NodeList, keys: _Keys) -> None:
    def count(name: str, otherwise: float = 0) -> float:
        return parse_count(keys[name]) if keys.get(name) else otherwise

    if "future" in keys.get("state", "").lower():
        nodes.skipped["not yet installed"] += count_hosts(keys["nodename"])
        return
    sockets = count("sockets") or count("boards", 1) * count("socketsperboard", 1)
    threads = count("threadspercore", 1)
    cpus = count("cputot") or count("cpus", prod((sockets, count("corespersocket", 1), threads)))
    kept_back = count("corespeccount") * threads or count_hosts(
        f"[{keys['cpuspeclist']}]" if keys.get("cpuspeclist") else ""
    )
    memory = parse_memory(keys.get("realmemory", "0")) - parse_memory(keys.get("memspeclimit", "0"))
    nodes.add(
        expand_hosts(keys["nodename"]),
        count("cpuefctv") or max(cpus - kept_back, 0),
        max(memory, 0),
        gpus_of_gres(keys.get("gres")) or gpus_of_tres(parse_tres(keys.get("cfgtres"))),
        not _UNAVAILABLE.search(keys.get("state", "")),
    )


class _Node(BaseModel):
    """Of `scontrol show nodes --json`, and of `sinfo --json` before Slurm 23.02."""

    name: str
    cpus: int
    real_memory: int
    effective_cpus: int | None = None
    specialized_memory: int | None = None
    gres: str | None = None
    tres: str | None = None
    state: str | list[str] = ""
    state_flags: list[str] = []

    def keys(self) -> _Keys:
        found = {
            "nodename": self.name,
            "cputot": self.cpus,
            "cpuefctv": self.effective_cpus,
            "realmemory": self.real_memory,
            "memspeclimit": self.specialized_memory,
            "gres": self.gres,
            "cfgtres": self.tres,
            "state": (self.state, self.state_flags),
        }
        return {key: str(value) for key, value in found.items() if value}


class _Range(BaseModel):
    least: int = Field(validation_alias=AliasChoices("minimum", "maximum"))
    most: int = Field(validation_alias=AliasChoices("maximum", "minimum"))


class _Group(BaseModel):
    """Of later `sinfo --json`: the nodes of one partition that are alike."""

    names: list[str] = Field(validation_alias=AliasPath("nodes", "nodes"))
    cpus: _Range
    memory: _Range
    gres: str = Field("", validation_alias=AliasPath("gres", "total"))
    state: list[str] = Field([], validation_alias=AliasPath("node", "state"))

    def keys(self) -> _Keys:
        if (self.cpus.least, self.memory.least) != (self.cpus.most, self.memory.most):
            raise InputError("it groups nodes of different sizes. Export with sinfo --Node --json.")
        return {
            "nodename": ",".join(self.names),
            "cputot": str(self.cpus.most),
            "realmemory": str(self.memory.most),
            "gres": self.gres,
            "state": str(self.state),
        }


class _Export(BaseModel):
    nodes: list[_Node] = []
    sinfo: list[_Group] = []


def read_node_json(content: dict[str, Any], source: str) -> Cluster:
    export, nodes = validated(_Export, content, source), NodeList(source, "Slurm nodes in JSON")
    entries: list[_Node | _Group] = [*export.sinfo, *export.nodes]
    for number, entry in enumerate(entries, start=1):
        with located(f"{source}, entry {number}"):
            _add(nodes, entry.keys())
    return nodes.cluster()
