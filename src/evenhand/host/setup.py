"""The changes that take a machine from an installed package to a running shared server."""

import json
import os
import re
import shlex
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import distribution
from pathlib import Path

import psutil

from evenhand.backends.gpus.nvml import device_files
from evenhand.host import system
from evenhand.model import systemd
from evenhand.model.accounts import credentials
from evenhand.model.config import Config
from evenhand.model.errors import InputError, ServiceError, located
from evenhand.model.files import read_text, writing

_EXAMPLE_COMMAND = "/opt/evenhand/bin/evenhand"
_CONFIG = """\
shared = true
admins = {admins}    # root is always one
memory_per_cpu = "{memory}M"    # for a job that gives no --mem
cpu_per_gpu = {cpus}    # for a GPU job that gives no -c
min_run_time = "10m"    # before a job can be evicted

# Take the # off those that you want, and run `evenhand reload`.
# everyone.max_held.gpu = {gpus}    # for each person; --preemptible jobs may use the rest
# default_time_limit = "1d"
# max_time_limit = "7d"
"""
_LOGIND = """\
# Otherwise a user's last logout deletes their running jobs' shared memory and semaphores.
[Login]
RemoveIPC=no
"""
_FOR_JOBS = ("KillMode", "OOMPolicy", "TasksMax", "LimitMEMLOCK")
_MIB = 1 << 20


@dataclass
class Plan:
    files: dict[str, str] = field(default_factory=dict)
    """Each path with its content."""
    links: dict[str, str] = field(default_factory=dict)
    commands: list[list[str]] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    """Files that exist, and stay as they are."""

    def lines(self) -> list[str]:
        lines = [f"Keep {path}" for path in self.kept]
        for path, content in self.files.items():
            lines += [f"Write {path}", *(f"    {line}".rstrip() for line in content.splitlines())]
        lines += [f"Link {path} to {target}" for path, target in self.links.items()]
        return lines + [f"Run {shlex.join(command)}" for command in self.commands]


def plan_setup(admins: Sequence[str]) -> Plan:
    """What an admin has written is never overwritten."""
    plan, command = Plan(), Path(sysconfig.get_path("scripts"), "evenhand")
    _plan_config(plan, admins)
    _plan_unit(plan, command)
    _plan_own_file(plan, system.LOGIND_DROP_IN, _LOGIND)
    if system.COMMAND.resolve() != command.resolve():
        if system.COMMAND.exists():
            raise InputError(f"{system.COMMAND} is another installation. Remove it, or run that.")
        plan.links[str(system.COMMAND)] = str(command)
    if system.unit_properties("systemd-logind", "ActiveState").get("ActiveState") == "active":
        # It reads its files again. A restart could end a desktop's session.
        plan.commands.append(["systemctl", "kill", "--signal=HUP", "systemd-logind"])
    plan.commands += [
        ["systemctl", "daemon-reload"],
        ["systemctl", "enable", "--quiet", "evenhand"],
        ["systemctl", "restart", "evenhand"],
    ]
    return plan


def obstacle() -> str | None:
    """Why a plan cannot be carried out here."""
    if os.geteuid() != 0:
        return "Only root can set up a shared server. Use sudo."
    if not systemd.is_running():
        return (
            "This machine does not run systemd. Put `shared = true` in a file, and start "
            "`evenhand serve --config FILE` as root."
        )
    flaw = system.flaw_in_installation()
    return flaw and f"{flaw} {system.REINSTALL}"


def carry_out(plan: Plan) -> None:
    os.umask(0o022)
    for name, content in plan.files.items():
        with writing(path := Path(name)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
    for name, target in plan.links.items():
        with writing(path := Path(name)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(target)
    for command in plan.commands:
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2).returncode:
            log = system.ask("journalctl", "--unit=evenhand", "--lines=8", "--output=cat")
            raise ServiceError(f"`{shlex.join(command)}` failed. The server's log ends:\n{log}")


def _plan_config(plan: Plan, admins: Sequence[str]) -> None:
    for name in admins:
        try:
            credentials(name)
        except ValueError as error:
            raise InputError(f"--admin {name}: {error}. Check its spelling.") from None
    if not system.CONFIG.exists():
        if not admins and os.environ.get("SUDO_USER", "root") != "root":
            admins = [os.environ["SUDO_USER"]]
        # A job on every CPU still leaves the system a tenth of the memory.
        memory = 0.9 * psutil.virtual_memory().total / len(os.sched_getaffinity(0))
        values = {"admins": json.dumps(list(admins)), "memory": max(int(memory) // _MIB, 1)}
        gpus = len(device_files())
        values["cpus"] = max(len(os.sched_getaffinity(0)) // gpus, 1) if gpus else 1
        values["gpus"] = max(gpus // 2, 1) if gpus else 4
        plan.files[str(system.CONFIG)] = _CONFIG.format(**values)
        return
    config = Config.read(system.CONFIG)
    with located(str(system.CONFIG)):
        if not config.shared:
            raise InputError("it is not a shared server's. Add `shared = true` at its top.")
        if missing := [name for name in admins if name not in config.admins]:
            raise InputError(f"it exists, and is never overwritten. Add {missing[0]!r} to admins.")
    plan.kept.append(str(system.CONFIG))


def _plan_unit(plan: Plan, command: Path) -> None:
    example = distribution("evenhand").locate_file("evenhand/examples/evenhand.service")
    unit = read_text(Path(str(example))).replace(_EXAMPLE_COMMAND, _unit_word(str(command)))
    if not system.UNIT.exists() or read_text(system.UNIT) == unit:
        _plan_own_file(plan, system.UNIT, unit)
        return
    plan.kept.append(str(system.UNIT))
    settings = [line for line in unit.splitlines() if line.startswith(_FOR_JOBS)]
    _plan_own_file(plan, system.UNIT_DROP_IN, "\n".join(["[Service]", *settings, ""]))


def _plan_own_file(plan: Plan, path: Path, content: str) -> None:
    if path.exists():
        plan.kept.append(str(path))
    else:
        plan.files[str(path)] = content


def _unit_word(path: str) -> str:
    if re.fullmatch(r"[\w/.+-]+", path, re.ASCII):
        return path
    return json.dumps(path, ensure_ascii=False).replace("%", "%%")
