"""This machine's NVIDIA GPUs and the processes on them, through NVML."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
import pynvml

from evenhand.model.outsiders import Outsider

_NOT_THE_MODEL = re.compile(r"-.*|\b(nvidia|geforce|tesla|pcie|nvl|generation|\d+gb|hbm\w*)\b|\W")


class Gpu(NamedTuple):
    uuid: str
    model: str
    handle: Any


def find_gpus() -> list[Gpu]:
    """Those that this process's CUDA_VISIBLE_DEVICES names, or all. None without a driver."""
    try:
        pynvml.nvmlInit()
        gpus = [_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return gpus
    names = {name.strip() for name in visible.split(",")}
    prefixes = tuple(name for name in names if name.startswith("GPU-"))
    return [gpu for n, gpu in enumerate(gpus) if str(n) in names or gpu.uuid.startswith(prefixes)]


def _gpu(index: int) -> Gpu:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        model = short_model(pynvml.nvmlDeviceGetName(handle))
        return Gpu(pynvml.nvmlDeviceGetUUID(handle), model, handle)
    except pynvml.NVMLError:
        # It keeps its place, so that the numbers of the others stay the same.
        return Gpu("", "", None)


def short_model(name: str) -> str:
    """`a100` for "NVIDIA A100-SXM4-80GB", as a user would type it."""
    return _NOT_THE_MODEL.sub("", name.lower())


def outsiders(gpus: list[Gpu], keepers: Collection[int]) -> list[Outsider]:
    """The computing processes that descend from no keeper, and the GPUs that do not answer."""
    found: dict[str, list[int]] = {}
    for device, gpu in enumerate(gpus):
        pids = _processes(gpu)
        if pids is None:
            found.setdefault("a fault that NVML reports", []).append(device)
        for pid in pids or ():
            if name := _describe_if_outside(pid, keepers):
                found.setdefault(name, []).append(device)
    return [Outsider(name, devices=devices) for name, devices in found.items()]


def _processes(gpu: Gpu) -> list[int] | None:
    if gpu.handle is None:
        return None
    try:
        return [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle)]
    except pynvml.NVMLError as error:
        unknown = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION)
        return [] if error.value in unknown else None


def _describe_if_outside(pid: int, keepers: Collection[int]) -> str | None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if any(parent.pid in keepers for parent in process.parents()):
            return None
        return f"process {pid} ({process.name()}, {process.username()})"
    return f"process {pid}"
