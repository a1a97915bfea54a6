"""The folder where a server keeps its state, its socket and its jobs' logs."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evenhand.model.errors import InputError
from evenhand.model.files import writing

SHARED_HOME = Path("/var/lib/evenhand")
SHARED_SOCKET = Path("/run/evenhand/socket")


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def default(cls, *, is_shared: Callable[[], bool] = lambda: False) -> Self:
        """`is_shared` is slow, so it is asked only if it matters."""
        if sys.platform != "linux":
            raise InputError(
                "Running jobs needs Linux. Here, use simulate and the offline commands."
            )
        if chosen := os.environ.get("EVENHAND_HOME"):
            return cls(Path(chosen).expanduser().absolute())
        if is_shared():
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


def clients_use_shared_server() -> bool:
    """The link outlives its server. A personal one in its place would jump the queue."""
    return not os.environ.get("EVENHAND_HOME") and os.path.lexists(SHARED_SOCKET)
