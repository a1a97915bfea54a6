"""What the machine that evenhand runs on has to offer."""

import os
import socket

import psutil

from evenhand.model.machines import CPU, MEMORY, Cluster, Machine


def detect() -> Cluster:
    capacity = {CPU: len(os.sched_getaffinity(0)), MEMORY: psutil.virtual_memory().total}
    machine = Machine(socket.gethostname(), capacity)
    return Cluster((machine,), "this machine", frozenset({MEMORY}))
