"""How much of the time runs leave their GPUs idle."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from evenhand.backends.contract import GpuUse, Launch

IDLE_BELOW_PERCENT = 5
# A sample says little about the time long before it, as when the machine slept or NVML hung.
_MOST_SECONDS_PER_SAMPLE = 10.0


class _Holder(NamedTuple):
    machine: str
    devices: list[int]
    sampled: float
    """When it was last sampled, or else when it started."""


class Meter:
    """Sums samples of GPU use by run. Each stands for the time since the one before."""

    def __init__(self) -> None:
        self._holders: dict[str, _Holder] = {}
        self._untaken: dict[str, GpuUse] = {}

    def watch(self, launch: Launch, now: float) -> None:
        """Start to meter a run. A new server repeats its orders, so older runs come here too."""
        if launch.devices:
            self._holders.setdefault(launch.run, _Holder(launch.machine, launch.devices, now))

    def drop(self, runs: Iterable[str]) -> list[GpuUse]:
        """Stop metering the runs. Returns their use since the last `take`."""
        watched = [run for run in runs if self._holders.pop(run, None)]
        return [self._untaken.pop(run) for run in watched if run in self._untaken]

    def add(self, percents: Mapping[tuple[str, int], int | None], now: float) -> None:
        """`percents` has the utilisation of each machine's devices, where NVML gives it."""
        for run, (machine, devices, sampled) in list(self._holders.items()):
            if now <= sampled:
                continue
            self._holders[run] = _Holder(machine, devices, now)
            known = [p for each in devices if (p := percents.get((machine, each))) is not None]
            if not known:
                continue
            first = max(sampled, now - _MOST_SECONDS_PER_SAMPLE)
            each_gpu = (now - first) / len(devices)
            use = self._untaken.get(run) or GpuUse(run, first, now, 0, 0)
            self._untaken[run] = replace(
                use,
                last=now,
                measured=use.measured + each_gpu * len(known),
                idle=use.idle + each_gpu * sum(each < IDLE_BELOW_PERCENT for each in known),
            )

    def take(self) -> list[GpuUse]:
        uses, self._untaken = self._untaken, {}
        return list(uses.values())
