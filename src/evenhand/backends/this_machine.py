"""What the computer that evenhand runs on has to offer."""

import os
import socket
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import psutil

from evenhand.backends.gpus.nvml import Gpu, Inventory, Nvml, device_files
from evenhand.model.machines import Machine
from evenhand.model.resource_names import CPU, GPU, MEMORY


class Part(NamedTuple):
    """One machine on this computer, which may be divided into several."""

    machine: Machine
    gpus: list[Gpu]
    """Empty if the machine declares more GPUs than there are, as in a trial set-up."""


class Offer(NamedTuple):
    parts: dict[str, Part]
    inventory: Inventory
    warnings: list[str]


class ThisMachine:
    """This computer as one machine, or as the `declared` ones, which take its GPUs in order.

    While NVML fails, a machine keeps the GPUs that it had when `last_seen`, and jobs wait.
    """

    def __init__(self, declared: Sequence[Machine], last_seen: Sequence[Machine] = ()) -> None:
        self._declared = declared
        self._last_seen = {machine.name: machine for machine in last_seen}
        self._name = socket.gethostname()
        self._nvml = Nvml()
        self._left_out: set[int] | None = None

    def offer(self) -> Offer:
        inventory = self._nvml.inventory()
        found = _visible(inventory.gpus)
        warnings = [inventory.fault] if inventory.fault else []
        if partitioned := [gpu.index_in_nvml for gpu in found if gpu.in_mig_mode]:
            cards = ",".join(map(str, partitioned))
            warnings.append(
                f"GPU {cards} is in MIG mode, and evenhand offers neither it nor its instances. "
                f"To use it whole, run `nvidia-smi -i {cards} -mig 0` and restart the server."
            )
        if self._left_out is None and found:
            # Only at first, since running jobs' GPUs must keep their numbers.
            self._left_out = set() if self._declared else set(partitioned)
        found = [gpu for gpu in found if gpu.index_in_nvml not in (self._left_out or ())]
        parts = {}
        for machine in self._declared or [self._detect(found, inventory)]:
            count = int(machine.capacity.get(GPU, 0))
            own = found[:count] if count <= len(found) else []
            found = found[len(own) :]
            model = machine.gpu_model or model_of(own)
            if inventory.fault and machine.name in self._last_seen:
                model = model or self._last_seen[machine.name].gpu_model
            parts[machine.name] = Part(replace(machine, gpu_model=model), own)
        self._last_seen = {name: part.machine for name, part in parts.items()}
        return Offer(parts, inventory, warnings)

    def _detect(self, gpus: list[Gpu], inventory: Inventory) -> Machine:
        count: float = len(gpus)
        if inventory.fault and not gpus:
            before = self._last_seen.get(self._name)
            count = (before and before.capacity.get(GPU)) or len(device_files())
        capacity = {CPU: len(os.sched_getaffinity(0)), MEMORY: psutil.virtual_memory().total}
        return Machine(self._name, {**capacity, **({GPU: count} if count else {})})


def model_of(gpus: Sequence[Gpu]) -> str | None:
    """The machine's GPU model. Mixed GPUs get a name such as `a100+t4`, which matches neither."""
    return "+".join(sorted({gpu.model for gpu in gpus} - {""})) or None


def _visible(gpus: list[Gpu]) -> list[Gpu]:
    """Those that this process's CUDA_VISIBLE_DEVICES names, or all."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    names = {name.strip() for name in visible.split(",")}
    prefixes = tuple(name for name in names if name.startswith("GPU-"))
    names_instances = any(name.startswith("MIG-") for name in names)
    return [
        gpu
        for gpu in gpus
        if str(gpu.index_in_nvml) in names
        or gpu.uuid.startswith(prefixes)
        or (gpu.in_mig_mode and names_instances)
    ]
