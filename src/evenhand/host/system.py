"""Where a shared server's files go, and what the system says of them."""

import os
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import evenhand

CONFIG = Path("/etc/evenhand/evenhand.toml")
UNIT = Path("/etc/systemd/system/evenhand.service")
UNIT_DROP_IN = Path("/etc/systemd/system/evenhand.service.d/50-jobs.conf")
NODE_UNIT = Path("/etc/systemd/system/evenhand-node.service")
RAY_DROP_IN = Path("/etc/systemd/system/evenhand.service.d/60-ray.conf")
LOGIND_DROP_IN = Path("/etc/systemd/logind.conf.d/50-evenhand.conf")
COMMAND = Path("/usr/local/bin/evenhand")

REINSTALL = (
    "As root, in a clone, run `umask 022; /usr/bin/python3 -m venv /opt/evenhand; "
    "/opt/evenhand/bin/pip install .`."
)


def ask(*command: str) -> str:
    """What the command prints, or nothing if it fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.strip()


def unit_properties(unit: str, *names: str) -> dict[str, str]:
    lines = ask("systemctl", "show", f"--property={','.join(names)}", unit).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def logind_says(name: str) -> bool:
    """Whether a setting of logind is on now, which its files need not show."""
    service = "org.freedesktop.login1"
    place = service, "/org/freedesktop/login1", f"{service}.Manager"
    return ask("busctl", "get-property", *place, name) == "b true"


def flaw_in_installation() -> str | None:
    """Why this installation is unfit to share: all must be able to read it, and only root write."""
    files = Path(sys.executable), Path(os.__file__), Path(evenhand.__file__)
    for file in files:
        if flaw := next(_flaws(file, must_be_public=True), None):
            return flaw
    return None


def flaw_in_config(file: Path) -> str | None:
    return next(_flaws(file, must_be_public=False), None)


def _flaws(file: Path, must_be_public: bool) -> Iterator[str]:
    for path in (*file.parents, *file.resolve().parents, file.resolve()):
        status = path.stat()
        mode, needed = status.st_mode, stat.S_IXOTH if path.is_dir() else stat.S_IROTH
        is_open = mode & stat.S_IWOTH or (mode & stat.S_IWGRP and status.st_gid)
        if status.st_uid or (is_open and not mode & stat.S_ISVTX):
            yield f"An account other than root can change {path}, and so act as anyone."
        if must_be_public and not mode & needed:
            yield f"Other accounts cannot read {path}."
