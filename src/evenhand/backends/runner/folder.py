"""The runner's files.

Each run has a record in `runs/`. Creating it claims the run, so that it starts once. Its keeper
holds a lock on it for as long as it lives, and writes two lines: its process id with the run's
TMPDIR, and the exit. The runner may add why it is stopped, and a new time limit. Each keeper has a
socket in `keepers/`.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenhand.backends.contract import Exit
from evenhand.backends.runner.wire import Decoder, encode
from evenhand.model.process_files import is_locked, open_private, try_lock


def lease_clock() -> float:
    """A monotonic clock that all processes share, and that counts while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass(frozen=True)
class RunnerFolder:
    path: Path

    @property
    def socket(self) -> Path:
        return self.path / "socket"

    @property
    def lock(self) -> Path:
        return self.path / "lock"

    @property
    def own_log(self) -> Path:
        return self.path / "runner.log"

    def keeper_socket(self, pid: int) -> Path:
        return self.path / "keepers" / str(pid)

    def create(self) -> None:
        for folder in (self.path, self.path / "runs", self.path / "logs", self.path / "keepers"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def identity(self) -> str:
        """A random id of this folder, which tells if it was replaced or is another computer's."""
        file = self.path / "identity"
        with suppress(OSError):
            if not file.exists():
                file.write_text(os.urandom(8).hex())
            return file.read_text()
        return ""

    def extend_lease(self, until: float) -> None:
        """Store the lease's end as a file's time, which can be set even on a full disk."""
        lease = self.path / "lease"
        os.close(open_private(lease, os.O_RDONLY))
        os.utime(lease, (until, until))

    def has_lease(self) -> bool:
        try:
            return lease_clock() < (self.path / "lease").stat().st_mtime
        except OSError:
            return False

    def runs(self) -> list[str]:
        self.create()
        return [record.name for record in (self.path / "runs").iterdir()]

    def claim(self, run: str) -> int | None:
        """The run's new, locked record, or None if it was claimed before."""
        try:
            record = open_private(self._record(run), os.O_WRONLY | os.O_APPEND | os.O_EXCL)
        except FileExistsError:
            return None
        except FileNotFoundError:
            self.create()
            return self.claim(run)
        try_lock(record)
        return record

    def note_keeper(self, record: int, tmp: str | None) -> None:
        """Make the claim survive a power cut, before anything is started."""
        os.write(record, encode({"keeper": os.getpid(), "tmp": tmp}))
        folder = os.open(self.path / "runs", os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    def note_exit(self, record: int, exit: Exit) -> None:
        """Write the exit to the record, retrying for as long as the disk is full."""
        unwritten = encode({"exit": vars(exit)})
        while unwritten:
            try:
                unwritten = unwritten[os.write(record, unwritten) :]
            except OSError:
                time.sleep(1)

    def sync(self, run: str) -> None:
        with suppress(OSError), self._record(run).open("rb") as record:
            os.fsync(record)

    def note_stop(self, run: str, note: str) -> None:
        """Record why the run is stopped, which the signal to its keeper cannot say."""
        if note and not self.stop_note(run):
            self._append(run, {"stop": note})

    def note_time_limit(self, run: str, seconds: float) -> None:
        if self.time_limit(run) != seconds:
            self._append(run, {"time_limit": seconds})

    def time_limit(self, run: str) -> float | None:
        """The run's new time limit, if it was edited."""
        return self._read(run).get("time_limit")

    def stop_note(self, run: str) -> str | None:
        return self._read(run).get("stop")

    def is_kept(self, run: str) -> bool:
        """Whether the run's keeper is still at work on it."""
        return is_locked(self._record(run))

    def keeper(self, run: str) -> int | None:
        return self._read(run).get("keeper")

    def tmp(self, run: str) -> str | None:
        return self._read(run).get("tmp")

    def exit(self, run: str) -> Exit | None:
        fields = self._read(run).get("exit")
        return Exit(**fields) if fields else None

    def forget(self, run: str) -> None:
        self._record(run).unlink(missing_ok=True)

    def log(self, run: str, stderr: bool) -> Path:
        return self.path / "logs" / f"{run}.{'err' if stderr else 'log'}"

    def read_log(self, run: str, stderr: bool, offset: int | None, most: int) -> bytes:
        try:
            with self.log(run, stderr).open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - most, 0) if offset is None else offset)
                return file.read(most)
        except FileNotFoundError:
            return b""

    def prune_logs(self, age: float) -> None:
        self.create()
        before = time.time() - age
        for log in os.scandir(self.path / "logs"):
            run = log.name.rpartition(".")[0]
            with suppress(FileNotFoundError):
                if log.stat().st_mtime < before and not self._record(run).exists():
                    Path(log).unlink()

    def _record(self, run: str) -> Path:
        return self.path / "runs" / run

    def _append(self, run: str, line: dict[str, Any]) -> None:
        """Add a line to the record, whose block has room for it even on a full disk."""
        with suppress(OSError):
            record = os.open(self._record(run), os.O_WRONLY | os.O_APPEND)
            with os.fdopen(record, "wb") as file:
                file.write(encode(line))

    def _read(self, run: str) -> dict[str, Any]:
        try:
            lines = Decoder().feed(self._record(run).read_bytes())
        except (FileNotFoundError, ValueError):
            # A power cut can leave a record unreadable, which makes the run lost.
            return {}
        return {key: value for line in lines for key, value in line.items()}
