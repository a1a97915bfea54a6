"""The GPUs and the processes on them, as NVML reports them."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pynvml

from evenhand.model.gpu_models import short_model

_RECHECK_SECONDS = 30.0
_DRIVER_FIXES = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "The driver was upgraded. Reboot the machine.",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "Load the NVIDIA driver, or remove its libraries.",
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "Install the driver's libnvidia-ml.",
}
_FRESH_START = """import pynvml
try: pynvml.nvmlInit()
except pynvml.NVMLError as error: print(error.value)"""


class Gpu(NamedTuple):
    """A card. One that does not answer has only its index, so that the others keep theirs."""

    index_in_nvml: int
    uuid: str = ""
    model: str = ""
    bus: tuple[int, ...] = ()
    minor: int | None = None
    """It is /dev/nvidia followed by this number, which need not be its index."""
    in_mig_mode: bool = False
    handle: Any = None


class Inventory(NamedTuple):
    gpus: list[Gpu]
    fault: str | None = None
    """Why none can be used."""


def device_files() -> list[Path]:
    return sorted(Path("/dev").glob("nvidia[0-9]*"))


class Nvml:
    def __init__(self) -> None:
        self._is_open = False
        self._checked = -_RECHECK_SECONDS, 0

    def inventory(self) -> Inventory:
        try:
            if not self._is_open:
                pynvml.nvmlInit()
                self._is_open = True
            gpus = [_gpu(index) for index in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not device_files():
                return Inventory([])
            return Inventory([], _describe(error.value))
        code = self._error_for_new_processes()
        return Inventory(gpus, _describe(code) if code else None)

    def _error_for_new_processes(self) -> int:
        """The error that NVML gives a new process, or 0.

        After a driver upgrade our old copy of the library still works, while jobs load the new one.
        """
        if time.monotonic() > self._checked[0] + _RECHECK_SECONDS and _library_was_replaced():
            probe = [sys.executable, "-P", "-c", _FRESH_START]
            try:
                code = int(subprocess.run(probe, capture_output=True, timeout=60).stdout or 0)
            except subprocess.TimeoutExpired:
                code = pynvml.NVML_ERROR_TIMEOUT
            self._checked = time.monotonic(), code
        return self._checked[1]


def processes_on(gpu: Gpu) -> list[int] | None:
    """The ids of the processes that compute on it. None if the GPU does not answer."""
    if gpu.handle is None:
        return None
    try:
        found = _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses, gpu.handle)
    except pynvml.NVMLError:
        return None
    return [each.pid for each in found or ()]


def utilisation(gpu: Gpu) -> int | None:
    """The percent of the last second or less in which a kernel ran. None if it is not known."""
    if gpu.handle is None:
        return None
    try:
        return int(pynvml.nvmlDeviceGetUtilizationRates(gpu.handle).gpu)
    except pynvml.NVMLError:
        return None


def _gpu(index: int) -> Gpu:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        pci = _if_supported(pynvml.nvmlDeviceGetPciInfo, handle)
        mig_modes = _if_supported(pynvml.nvmlDeviceGetMigMode, handle)
        return Gpu(
            index,
            pynvml.nvmlDeviceGetUUID(handle),
            short_model(pynvml.nvmlDeviceGetName(handle)),
            (pci.domain, pci.bus, pci.device) if pci else (),
            _if_supported(pynvml.nvmlDeviceGetMinorNumber, handle),
            bool(mig_modes and mig_modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE),
            handle,
        )
    except pynvml.NVMLError:
        return Gpu(index)


def _if_supported(query: Callable[[Any], Any], handle: Any) -> Any:
    try:
        return query(handle)
    except pynvml.NVMLError as error:
        if error.value in (
            pynvml.NVML_ERROR_NOT_SUPPORTED,
            pynvml.NVML_ERROR_NO_PERMISSION,
            pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
        ):
            return None
        raise


def _library_was_replaced() -> bool:
    mapped = Path("/proc/self/maps").read_bytes().splitlines()
    return any(b"libnvidia-ml" in line and line.endswith(b"(deleted)") for line in mapped)


def _describe(code: int) -> str:
    mismatch = code == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    cause = "driver/library version mismatch" if mismatch else pynvml.NVMLError(code)
    fix = _DRIVER_FIXES.get(code, "See what nvidia-smi says.")
    return f"NVML fails ({cause}), so no GPU is given out. {fix}"
