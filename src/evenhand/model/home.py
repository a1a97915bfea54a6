"""The folder where a server keeps its state, its socket and its jobs' logs."""

import os
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from evenhand.model.errors import InputError
from evenhand.model.files import writing

SHARED_HOME = Path("/var/lib/evenhand")
SHARED_SOCKET = Path("/run/evenhand/socket")
_LONGEST_SOCKET_PATH = 107


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def default(cls, *, shared: bool = False) -> Self:
        if sys.platform != "linux":
            raise InputError(
                "Running jobs needs Linux. Here, use simulate and the offline commands."
            )
        if chosen := os.environ.get("EVENHAND_HOME"):
            return cls(Path(chosen).expanduser().absolute())
        if shared:
            return cls(SHARED_HOME)
        import platformdirs

        return cls(platformdirs.user_state_path("evenhand"))

    def create(self) -> None:
        with writing(self.path):
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def share(self) -> None:
        """Others may reach a shared server's socket, but can neither list nor change its folder."""
        if self.path.stat().st_uid != os.geteuid():
            raise InputError(
                f"{self.path} belongs to another account, which could then act as anyone. "
                "Give a shared server a state folder that root owns."
            )
        self.path.chmod(0o711)

    @property
    def socket(self) -> Path:
        return self.path / "socket"

    @property
    def server_lock(self) -> Path:
        return self.path / "server.lock"

    @property
    def server_log(self) -> Path:
        return self.path / "server.log"

    @property
    def database(self) -> Path:
        return self.path / "evenhand.db"

    @property
    def last_serve(self) -> Path:
        return self.path / "last-serve.json"


def socket_address(path: Path) -> str:
    """A name for the socket that is short enough for the kernel, however deep its folder is."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        return str(path)
    return f"/proc/self/fd/{_open_folder(path.parent)}/{path.name}"


@cache
def _open_folder(folder: Path) -> int:
    return os.open(folder, os.O_PATH)


def open_private(path: Path | str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


def try_lock(descriptor: int, patience: float = 0.0, *, shared: bool = False) -> bool:
    """Lock an open file until it is closed, or until the processes that hold it end."""
    import fcntl

    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        else:
            return True


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not try_lock(file.fileno(), shared=True)
    except (FileNotFoundError, PermissionError):
        return False
