"""Holding a run to its request: by a control group, or else by affinity and a watchdog."""

import math
import os
import zlib
from collections import Counter
from contextlib import suppress
from typing import Protocol

import psutil

from evenhand.backends.contract import Launch
from evenhand.backends.runner import cgroups, processes
from evenhand.backends.runner.folder import RunnerFolder

_KEEPERS = "keepers"


class Limit(Protocol):
    """The job's first process enters it, or else the keeper does while it starts the job."""

    def prepare(self) -> None: ...

    def enter(self) -> None: ...

    def leave(self) -> None: ...

    def memory_in_use(self) -> int: ...

    def is_over_memory(self, in_use: int) -> bool: ...

    def release(self) -> None: ...


class Limits:
    def __init__(self, folder: RunnerFolder, use_cgroups: bool) -> None:
        name = f"evenhand-{zlib.crc32(os.fsencode(folder.path)):08x}"
        self._parent = cgroups.create_parent(name) if use_cgroups else None
        if self._parent:
            self._parent.child(_KEEPERS).create()
        self._pinned: dict[str, list[int]] = {}

    @property
    def kind(self) -> str:
        return f"cgroup v{self._parent.version}" if self._parent else "affinity and watchdog"

    def of(self, launch: Launch) -> Limit:
        if self._parent:
            return _InGroup(launch, self._parent.child(launch.run), self._parent.child(_KEEPERS))
        load = Counter(cpu for cpus in self._pinned.values() for cpu in cpus)
        idlest = sorted(os.sched_getaffinity(0), key=lambda cpu: (load[cpu], cpu))
        cpus = self._pinned[launch.run] = idlest[: math.ceil(launch.cpu)]
        return _Watched(launch, cpus)

    def ended(self, run: str, *, lost: bool) -> None:
        self._pinned.pop(run, None)
        if lost and self._parent:
            self._parent.child(run).kill()
            self._parent.child(run).remove()

    def close(self) -> None:
        if self._parent:
            self._parent.child(_KEEPERS).remove()
            self._parent.remove()


class _InGroup:
    def __init__(self, launch: Launch, group: cgroups.Group, outside: cgroups.Group) -> None:
        self._launch = launch
        self._group = group
        self._outside = outside

    def prepare(self) -> None:
        self._group.create()
        if self._launch.cpu:
            self._group.limit_cpu(self._launch.cpu)
        if self._launch.memory:
            self._group.limit_memory(self._launch.memory)

    def enter(self) -> None:
        self._group.join()

    def leave(self) -> None:
        self._outside.join()

    def memory_in_use(self) -> int:
        return self._group.resident()

    def is_over_memory(self, in_use: int) -> bool:
        return self._group.ran_out_of_memory()

    def release(self) -> None:
        self._group.remove()


class _Watched:
    def __init__(self, launch: Launch, cpus: list[int]) -> None:
        self._memory = launch.memory or math.inf
        self._cpus = cpus
        self._all_cpus = os.sched_getaffinity(0)

    def prepare(self) -> None:
        pass

    def enter(self) -> None:
        if self._cpus:
            os.sched_setaffinity(0, self._cpus)

    def leave(self) -> None:
        os.sched_setaffinity(0, self._all_cpus)

    def memory_in_use(self) -> int:
        """Pages that forks share are counted once if it matters, since that is slow to read."""
        tree = processes.descendants()
        resident = _total(tree, "memory_info", "rss")
        return _total(tree, "memory_full_info", "pss") if resident > self._memory else resident

    def is_over_memory(self, in_use: int) -> bool:
        return in_use > self._memory

    def release(self) -> None:
        pass


def _total(tree: list[psutil.Process], reading: str, field: str) -> int:
    total = 0
    for process in tree:
        with suppress(psutil.Error):
            total += getattr(getattr(process, reading)(), field)
    return total
