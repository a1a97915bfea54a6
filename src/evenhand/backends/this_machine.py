"""What the machine that evenhand runs on has to offer."""

import os
import socket

import psutil

from evenhand.backends.gpus import Gpu
from evenhand.model.machines import CPU, GPU, MEMORY, Machine


def detect(gpus: list[Gpu]) -> Machine:
    capacity = {CPU: len(os.sched_getaffinity(0)), MEMORY: psutil.virtual_memory().total}
    return Machine(socket.gethostname(), capacity | ({GPU: len(gpus)} if gpus else {}), model(gpus))


def model(gpus: list[Gpu]) -> str | None:
    """A machine has one model. A mixed one gets a name of its own, so it passes for neither."""
    return "+".join(sorted({gpu.model for gpu in gpus} - {""})) or None
