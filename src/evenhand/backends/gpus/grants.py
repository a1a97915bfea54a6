"""What a job is told about its GPUs, and which devices are hidden from it."""

import os
from collections.abc import Sequence

from evenhand.backends.gpus.nvml import Gpu, device_files

UUIDS_VARIABLE = "EVENHAND_JOB_GPU_UUIDS"


def variables(
    own: Sequence[Gpu], all_gpus: Sequence[Gpu], *, isolated: bool, by_uuid: bool
) -> dict[str, str]:
    """The environment that names a job's own GPUs.

    CUDA numbers only the GPUs that it can open, and by default puts the fastest first.
    """
    visible = sorted(own if isolated else all_gpus, key=lambda gpu: (gpu.bus, gpu.index_in_nvml))
    indices = {gpu.index_in_nvml: number for number, gpu in enumerate(visible)}
    own = sorted(own, key=lambda gpu: indices[gpu.index_in_nvml])
    uuids = ",".join(gpu.uuid for gpu in own)
    # CUDA does not count a broken or partitioned card as NVML does, so an index could be another's.
    if by_uuid or any(gpu.in_mig_mode or not gpu.uuid for gpu in visible):
        names = uuids
    else:
        names = ",".join(str(indices[gpu.index_in_nvml]) for gpu in own)
    return {"CUDA_VISIBLE_DEVICES": names, "CUDA_DEVICE_ORDER": "PCI_BUS_ID", UUIDS_VARIABLE: uuids}


def can_isolate(gpus: Sequence[Gpu]) -> bool:
    return all(gpu.minor is not None for gpu in gpus if gpu.uuid)


def devices_of_others(own: Sequence[Gpu], all_gpus: Sequence[Gpu]) -> list[tuple[int, int]]:
    """The major and minor numbers of the GPUs that a job must not open."""
    # The driver makes a GPU's device file only at its first use, so some may have none yet.
    devices = {f"nvidia{gpu.minor}": (195, gpu.minor) for gpu in all_gpus if gpu.minor is not None}
    for file in device_files():
        number = file.stat().st_rdev
        devices[file.name] = os.major(number), os.minor(number)
    for gpu in own:
        devices.pop(f"nvidia{gpu.minor}", None)
    return sorted(devices.values())
