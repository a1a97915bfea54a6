"""The runs on one machine: which have a keeper, and which have ended."""

import math
import os
import signal
import time
from contextlib import suppress

import psutil

from evenhand.backends.contract import Exit, Launch
from evenhand.backends.runner import keeper, processes, tmpdirs
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.limits import Limits
from evenhand.backends.runner.pool import Pool

_SYNC_SECONDS = 0.2
_UNKNOWN = (
    "The server was restored from a backup or the machine was replaced, so its end is unknown."
)


class Runs:
    def __init__(self, folder: RunnerFolder, limits: Limits, pool: Pool) -> None:
        self._folder = folder
        self.limits = limits
        self._pool = pool
        self._inherited = set(folder.runs())
        """Runs of an earlier runner. Their keepers are not our children, so they are polled."""
        self.ended: dict[str, Exit] = {}
        self._unreported: list[Exit] = []
        self._unsynced: dict[str, float] = {}
        """When each ended. A server usually stores an exit first, which spares a sync here."""

    @property
    def busy(self) -> bool:
        return self._pool.is_busy or bool(self._inherited or self._unsynced)

    @property
    def needs_polling(self) -> bool:
        return self._pool.has_idle or bool(self._inherited or self._unsynced)

    def start(self, launch: Launch) -> None:
        # The record alone would not stop a second start, since someone may have removed it.
        if launch.run in self.ended or launch.run in self._inherited or self._pool.has(launch.run):
            if launch.limit_is_edited:
                self._folder.note_time_limit(launch.run, launch.time_limit or math.inf)
            return
        if launch.only_adopt:
            self._end(Exit(launch.run, time.time(), None, "lost", _UNKNOWN))
            return
        record = None
        try:
            record = self._folder.claim(launch.run)
            if record is not None:
                self._pool.assign(launch, self.limits.of(launch), record)
        except OSError as error:
            self._end(keeper.not_started(launch.run, error))
        finally:
            if record is not None:
                os.close(record)

    def stop(self, run: str, evicting: bool, note: str) -> None:
        self._folder.note_stop(run, note)
        number = keeper.EVICT if evicting else keeper.STOP
        if run in self._inherited:
            if self._folder.is_kept(run) and (pid := self._folder.keeper(run)):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        elif not self._pool.signal(run, number) and run not in self.ended:
            # The order to start it never arrived. It must not start now.
            self._end(Exit(run, time.time(), None, "stopped"))

    def forget(self, run: str) -> None:
        self._unsynced.pop(run, None)
        if self.ended.pop(run, None):
            self._folder.forget(run)

    def collect(self, ready: set[int]) -> list[Exit]:
        """The runs that ended since the last call."""
        over = self._pool.collect(ready)
        over += [(run, None) for run in self._inherited if not self._folder.is_kept(run)]
        for run, exit in over:
            self._inherited.discard(run)
            self._end(exit or self._folder.exit(run) or self._lose(run))
        due = time.monotonic() - _SYNC_SECONDS
        for run in [run for run, ended in self._unsynced.items() if ended < due]:
            self._folder.sync(run)
            del self._unsynced[run]
        exits, self._unreported = self._unreported, []
        return exits

    def _end(self, exit: Exit) -> None:
        self.limits.ended(exit.run, lost=exit.reason == "lost")
        self.ended[exit.run], self._unsynced[exit.run] = exit, time.monotonic()
        self._unreported.append(exit)

    def _lose(self, run: str) -> Exit:
        """A keeper was killed or the machine restarted, so end whatever is left of the run.

        Such processes are our children now. If their runner died too, they are found by their mark.
        """
        keepers, ourselves = self._pool.pids(), psutil.Process()
        while strays := [
            *(child for child in ourselves.children() if child.pid not in keepers),
            *processes.of_run(run),
        ]:
            processes.send(strays, signal.SIGKILL)
            psutil.wait_procs(strays, timeout=0.2)
        if (pid := self._folder.keeper(run)) and not psutil.pid_exists(pid):
            self._folder.keeper_socket(pid).unlink(missing_ok=True)
        if tmp := self._folder.tmp(run):
            tmpdirs.remove(tmp)
        detail = "The machine restarted, or the process that watched the job was killed."
        return Exit(run, time.time(), None, "lost", detail)
