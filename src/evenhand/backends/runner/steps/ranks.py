"""Starting a step's processes on one machine, once its host is the job's account."""

import os
import termios
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from evenhand.backends.contract import Launch
from evenhand.backends.gpus.grants import UUIDS_VARIABLE
from evenhand.backends.runner.spawn import fork_command
from evenhand.protocol.channel import Kind
from evenhand.protocol.steps import Rank, StepStart

_GPU_LISTS = "CUDA_VISIBLE_DEVICES", UUIDS_VARIABLE
# Variables that start so keep the job's values on this machine, whatever the caller has.
_OF_THE_MACHINE = (
    *("EVENHAND_JOB_", "EVENHAND_ARRAY_", "EVENHAND_RUN", "EVENHAND_SERVER"),
    *("CUDA_DEVICE_ORDER", *_GPU_LISTS, "NODE_RANK", "PET_NODE_RANK"),
)


@dataclass
class Started:
    """A step's running ranks, and the host's ends of their pipes or terminal."""

    ranks: dict[int, int] = field(default_factory=dict)
    """By process id."""
    outputs: dict[int, tuple[Kind, int]] = field(default_factory=dict)
    """By descriptor, the kind of frame and the rank."""
    input: int | None = None


def open_terminal(window: Sequence[int]) -> tuple[int, int]:
    """The master and the slave."""
    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    # So that Backspace takes a whole letter. Python names this flag only from 3.13.
    modes[0] |= 0o40000
    termios.tcsetattr(slave, termios.TCSANOW, modes)
    termios.tcsetwinsize(master, (window[0], window[1]))
    return master, slave


def start_ranks(start: StepStart, launch: Launch, cpus: Sequence[int]) -> Started:
    started = Started()
    for rank in start.ranks:
        outlets: dict[int, int] = {}
        if start.window and not rank.rank:
            master, slave = open_terminal(start.window)
            outlets, started.input = dict.fromkeys((0, 1, 2), slave), master
            started.outputs[master] = Kind.OUTPUT, 0
        else:
            if start.has_input and not rank.rank:
                outlets[0], started.input = os.pipe()
            for number, kind in ((1, Kind.OUTPUT), (2, Kind.ERRORS)):
                source, outlets[number] = os.pipe()
                started.outputs[source] = kind, rank.rank
        own = replace(
            launch,
            command=start.command or [_shell(launch.environment)],
            folder=start.folder or launch.folder,
            environment=_environment(start, rank, launch),
            script=None,
            input=None,
            output=rank.output,
            error=rank.error,
            append=start.append,
            separate_stderr=False,
        )
        cores = {cpus[each % len(cpus)] for each in rank.cpus} if cpus else set()
        pid, read_failure = fork_command(own, outlets, partial(_pin, cores))
        # Wait for the exec. A rank that fails says why on its own stderr.
        read_failure()
        for descriptor in set(outlets.values()):
            os.close(descriptor)
        started.ranks[pid] = rank.rank
    return started


def _pin(cores: set[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)


def _shell(environment: Mapping[str, str]) -> str:
    return environment.get("SHELL") or ("/bin/bash" if os.access("/bin/bash", os.X_OK) else "sh")


def _environment(start: StepStart, rank: Rank, launch: Launch) -> dict[str, str]:
    jobs = launch.environment
    variables = dict(jobs) | start.environment if start.inherits else dict(start.environment)
    forced = (*_OF_THE_MACHINE, *(["TMPDIR"] if launch.tmp_parent else []))
    variables |= {name: value for name, value in jobs.items() if name.startswith(forced)}
    for name, value in rank.variables.items():
        # A script's own choice of where the ranks meet stands.
        if not (name.startswith("MASTER_") and variables.get(name) not in (None, jobs.get(name))):
            variables[name] = value
    for name in _GPU_LISTS if rank.gpus is not None else ():
        if len(gpus := jobs.get(name, "").split(",")) > max(rank.gpus or [0]) and gpus[0]:
            variables[name] = ",".join(gpus[each] for each in rank.gpus or ())
    return variables
