"""Holding a run to its request: by a control group, or else by affinity and a watchdog."""

import errno
import math
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, Protocol

import psutil

from evenhand.backends.contract import Launch
from evenhand.backends.runner import cgroups, processes
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.model.machines import Safeguard

_KEEPERS = "keepers"
# Of the machine's threads, as systemd gives each service.
_PART_OF_THREADS = 0.15

MemoryFault = Literal["own", "machine"]
"""Whose memory ran out."""


class Limit(Protocol):
    """What confines one run. Its first process enters it, or the keeper does to spawn that."""

    cpus: Sequence[int]
    """The cores that the ranks of its steps are pinned to."""

    def prepare(self) -> None: ...

    def enter(self) -> None: ...

    def leave(self) -> None: ...

    def memory_in_use(self) -> int: ...

    def memory_fault(self, in_use: int) -> MemoryFault | None: ...

    def reached_thread_limit(self) -> bool: ...

    def release(self) -> None: ...


class Limits:
    """Makes each run's `Limit`, and counts the runs on each core to pick the idlest."""

    def __init__(self, folder: RunnerFolder, use_cgroups: bool) -> None:
        name = f"evenhand-{zlib.crc32(os.fsencode(folder.path)):08x}"
        self._parent = cgroups.create_parent(name) if use_cgroups else None
        if self._parent:
            self._parent.child(_KEEPERS).create()
        self._pinned: dict[str, list[int]] = {}
        self._load = Counter[int]()

    @property
    def kind(self) -> str:
        return f"cgroup v{self._parent.version}" if self._parent else "affinity and watchdog"

    @property
    def weighable_cpus(self) -> int:
        return len(os.sched_getaffinity(0)) if self._parent else 0

    def safeguards(self) -> list[Safeguard]:
        if not self._parent:
            return []
        able: list[Safeguard] = ["thread_limit"] if self._parent.pids else []
        trial = self._parent.child("trial")
        with suppress(OSError):
            trial.create()
            trial.hide_devices([(1, 3)])
            able.append("gpu_isolation")
        trial.remove()
        return able

    def of(self, launch: Launch) -> Limit:
        if launch.market_cpus:
            return self._in_market(launch)
        if launch.hidden_devices and not self._parent:
            raise OSError(errno.ENOTSUP, "this machine cannot hide the other jobs' GPUs")
        idlest = sorted(sorted(os.sched_getaffinity(0)), key=self._load.__getitem__)
        cpus = self._pinned[launch.run] = idlest[: math.ceil(launch.cpu)]
        self._load.update(cpus)
        if not self._parent:
            return _Watched(launch, cpus)
        return _InGroup(launch, self._parent.child(launch.run), self._parent.child(_KEEPERS), cpus)

    def weigh(self, machine: str, bids: dict[str, int]) -> None:
        for run, bid in bids.items() if self._parent else ():
            # The run may have ended.
            with suppress(OSError):
                self._market(machine).child(run).weigh(bid / max(bids.values()))

    def ended(self, run: str, *, lost: bool) -> None:
        self._load.subtract(self._pinned.pop(run, ()))
        if lost and self._parent:
            for group in (self._parent.child(run), *self._parent.find(f"market-*/{run}")):
                group.kill()
                group.remove()

    def close(self) -> None:
        if self._parent:
            for group in (
                *self._parent.find("market-*"),
                self._parent.child(_KEEPERS),
                self._parent,
            ):
                group.remove()

    def _in_market(self, launch: Launch) -> Limit:
        """A market run's limit. It is pinned, since weights only act among tasks on one CPU."""
        if not self._parent or max(launch.market_cpus) >= self.weighable_cpus:
            raise OSError(errno.ENOTSUP, "this machine cannot enforce the market's weights")
        market, last_first = self._market(launch.machine), sorted(os.sched_getaffinity(0))[::-1]
        market.create(as_parent=True)
        market.weigh(1)
        # The quota is for a task that unpins itself, and is loose enough never to slow the rest.
        market.limit_cpu(len(launch.market_cpus) + 0.1)
        group = market.child(launch.run)
        group._replace(devices=None).create()
        cpus = [last_first[each] for each in launch.market_cpus]
        return _InGroup(launch, group, self._parent.child(_KEEPERS), cpus)

    def _market(self, machine: str) -> cgroups.Group:
        assert self._parent
        return self._parent.child(f"market-{zlib.crc32(os.fsencode(machine)):08x}")


class _InGroup:
    def __init__(
        self, launch: Launch, group: cgroups.Group, outside: cgroups.Group, cpus: Sequence[int]
    ) -> None:
        self.cpus = cpus
        self._pinning = _Pinning(cpus if launch.market_cpus else ())
        self._launch = launch
        if not launch.hidden_devices:
            # In v1, each tree that a job joins slows its start.
            group, outside = group._replace(devices=None), outside._replace(devices=None)
        self._group = group
        self._outside = outside

    def prepare(self) -> None:
        self._group.create()
        if self._launch.cpu:
            self._group.limit_cpu(self._launch.cpu)
        if self._launch.memory:
            self._group.limit_memory(self._launch.memory)
        self._group.limit_threads(self._launch.max_threads or _default_threads())
        if self._launch.hidden_devices:
            self._group.hide_devices(self._launch.hidden_devices)

    def enter(self) -> None:
        self._group.join()
        self._pinning.enter()

    def leave(self) -> None:
        self._outside.join()
        self._pinning.leave()

    def memory_in_use(self) -> int:
        return self._group.resident()

    def memory_fault(self, in_use: int) -> MemoryFault | None:
        if not self._group.had_oom_kill():
            return None
        return "own" if self._launch.memory and self._group.reached_memory_limit() else "machine"

    def reached_thread_limit(self) -> bool:
        return self._group.reached_thread_limit()

    def release(self) -> None:
        self._group.remove()


class _Pinning:
    def __init__(self, cpus: Sequence[int]) -> None:
        self.cpus = cpus
        self._all_cpus = os.sched_getaffinity(0) if cpus else set()

    def enter(self) -> None:
        if self.cpus:
            os.sched_setaffinity(0, self.cpus)

    def leave(self) -> None:
        if self.cpus:
            os.sched_setaffinity(0, self._all_cpus)


class _Watched(_Pinning):
    """A limit without cgroups: the run is pinned to cores, and the keeper polls its memory."""

    def __init__(self, launch: Launch, cpus: list[int]) -> None:
        super().__init__(cpus)
        self._memory = launch.memory or math.inf

    def prepare(self) -> None:
        pass

    def memory_in_use(self) -> int:
        """RSS, or over the limit PSS, which counts shared pages once but is slow to read."""
        tree = processes.descendants()
        resident = _total(tree, "memory_info", "rss")
        return _total(tree, "memory_full_info", "pss") if resident > self._memory else resident

    def memory_fault(self, in_use: int) -> MemoryFault | None:
        return "own" if in_use > self._memory else None

    def reached_thread_limit(self) -> bool:
        return False

    def release(self) -> None:
        pass


@cache
def _default_threads() -> int:
    most = (int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))
    return int(_PART_OF_THREADS * min(most))


def _total(tree: list[psutil.Process], reading: str, field: str) -> int:
    total = 0
    for process in tree:
        with suppress(psutil.Error):
            total += getattr(getattr(process, reading)(), field)
    return total
