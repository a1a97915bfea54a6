"""Control groups, v2 and v1. They are made only beneath the one that the runner is in."""

import errno
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evenhand.backends.runner import device_filter

_PERIOD = 100_000
_LEAST_QUOTA = 1000
_MOST_WEIGHT = 10_000
_CONTROLLERS = ("cpu", "memory")
_OWN_LEAF = "evenhand-daemons"


@dataclass(frozen=True)
class Group:
    """v1 has a tree for each controller. v2 has one tree, so its folders are all the same."""

    cpu: Path
    memory: Path
    pids: Path | None = None
    devices: Path | None = None

    @property
    def version(self) -> int:
        return 2 if self.cpu == self.memory else 1

    @property
    def _folders(self) -> set[Path]:
        return {each for each in vars(self).values() if each}

    def child(self, name: str) -> "Group":
        return replace(self, **{key: each / name for key, each in vars(self).items() if each})

    def create(self, *, as_parent: bool = False) -> None:
        for folder in self._folders:
            folder.mkdir(exist_ok=True)
        if as_parent and self.version == 2:
            _hand_down(self.cpu)

    def limit_cpu(self, cpus: float) -> None:
        quota = max(round(cpus * _PERIOD), _LEAST_QUOTA)
        if self.version == 2:
            _write(self.cpu / "cpu.max", f"{quota} {_PERIOD}")
            return
        try:
            _write(self.cpu / "cpu.cfs_quota_us", quota)
        except OSError as error:
            # v1 refuses a quota above an ancestor's, which then holds anyway.
            if error.errno != errno.EINVAL:
                raise

    def weigh(self, fraction: float) -> None:
        """Against its siblings. 1 is the most that either version takes."""
        name = "cpu.weight" if self.version == 2 else "cpu.shares"
        _write(self.cpu / name, max(round(fraction * _MOST_WEIGHT), 3 - self.version))

    def find(self, pattern: str) -> list["Group"]:
        return [
            self.child(str(each.relative_to(self.cpu))) for each in self.cpu.glob(f"{pattern}/")
        ]

    def limit_memory(self, size: float) -> None:
        """Swap is not offered, or a job over its limit would only slow the machine down."""
        most = round(size)
        if self.version == 2:
            settings = {"max": most, "oom.group": 1, "swap.max": 0}
        else:
            settings = {"limit_in_bytes": most, "swappiness": 0, "memsw.limit_in_bytes": most}
        for name, value in settings.items():
            # The files for swap exist only if the kernel counts it.
            with suppress(FileNotFoundError):
                _write(self.memory / f"memory.{name}", value)

    def limit_threads(self, most: int) -> None:
        if self.pids:
            _write(self.pids / "pids.max", most)

    def hide_devices(self, devices: Sequence[tuple[int, int]]) -> None:
        if not self.devices:
            raise OSError(errno.ENOTSUP, "this machine cannot hide the other jobs' GPUs")
        if self.version == 2:
            device_filter.hide(self.devices, devices)
            return
        for major, minor in devices:
            _write(self.devices / "devices.deny", f"c {major}:{minor} rwm")

    def join(self) -> None:
        """Call with one thread. In v1, moving only that thread spares a wait in the kernel."""
        for folder in self._folders:
            _write(folder / ("cgroup.procs" if self.version == 2 else "tasks"), 0)

    def resident(self) -> int:
        """Without the page cache, which fills any limit."""
        counts = _counts(self.memory / "memory.stat")
        keys = ("anon", "shmem") if self.version == 2 else ("rss", "shmem")
        return sum(counts.get(key, 0) for key in keys)

    def reached_memory_limit(self) -> bool:
        """v1 does not count the times, so a page cache that filled the limit counts as well."""
        if self.version == 2:
            return bool(_counts(self.memory / "memory.events").get("oom"))
        peak, most = (
            int((self.memory / f"memory.{name}_in_bytes").read_text())
            for name in ("max_usage", "limit")
        )
        return peak >= 0.95 * most

    def reached_thread_limit(self) -> bool:
        return bool(self.pids and _counts(self.pids / "pids.events").get("max"))

    def had_oom_kill(self) -> bool:
        events = "memory.events" if self.version == 2 else "memory.oom_control"
        return bool(_counts(self.memory / events).get("oom_kill"))

    def remove(self) -> None:
        """Leaves a group that is still in use."""
        for folder in self._folders:
            with suppress(OSError):
                folder.rmdir()

    def kill(self) -> None:
        with suppress(FileNotFoundError):
            while pids := _members(self.memory):
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.01)


def create_parent(name: str) -> Group | None:
    """A group to hold the jobs' groups, or None if this process may not make one."""
    own = _own_folders()
    group = None
    try:
        if all(controller in own for controller in _CONTROLLERS):
            others = (own.get("pids"), own.get("devices"))
            writable = (each if each and os.access(each, os.W_OK) else None for each in others)
            group = Group(own["cpu"], own["memory"], *writable).child(name)
        elif "" in own and (base := _make_way(own[""])):
            group = Group(base, base, base if "pids" in _available(base) else None, base).child(
                name
            )
        if group:
            group.create(as_parent=True)
    except OSError:
        if group:
            group.remove()
        return None
    return group


def _make_way(own: Path) -> Path | None:
    """In v2, a group that hands controllers down may hold no process. We move only our own."""
    base = own.parent if own.name == _OWN_LEAF else own
    # systemd could not restart a service whose own group has handed controllers down.
    if own.name.endswith(".service") or not set(_CONTROLLERS) <= _available(base):
        return None
    is_root = not (base / "cgroup.type").exists()
    if not is_root and (members := _members(base)):
        if not members <= {os.getpid(), os.getppid()}:
            return None
        (base / _OWN_LEAF).mkdir(exist_ok=True)
        for pid in members:
            _write(base / _OWN_LEAF / "cgroup.procs", pid)
    _hand_down(base)
    return base


def _own_folders() -> dict[str, Path]:
    """This process's group for each v1 controller, and for v2 under the empty name."""
    paths: dict[str, Path] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    folders = {}
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, ()):
            if name in paths and paths[name].is_relative_to(root):
                folders[name] = Path(mount, paths[name].relative_to(root))
    return folders


def _hand_down(folder: Path) -> None:
    names = _available(folder) & {*_CONTROLLERS, "pids"}
    _write(folder / "cgroup.subtree_control", " ".join(f"+{name}" for name in names))


def _available(folder: Path) -> set[str]:
    return set((folder / "cgroup.controllers").read_text().split())


def _members(folder: Path) -> set[int]:
    return set(map(int, (folder / "cgroup.procs").read_text().split()))


def _counts(path: Path) -> dict[str, int]:
    return {key: int(count) for key, count in map(str.split, path.read_text().splitlines())}


def _write(path: Path, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
