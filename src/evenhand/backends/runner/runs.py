"""The runs on one machine: which have a keeper, and which have ended."""

import os
import signal
import time
from contextlib import suppress

import psutil

from evenhand.backends.contract import Exit, Launch
from evenhand.backends.runner import keeper, processes
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.limits import Limits


class Runs:
    def __init__(self, folder: RunnerFolder, limits: Limits) -> None:
        self._folder = folder
        self.limits = limits
        self._keepers: dict[str, int] = {}
        self._inherited = set(folder.runs())
        """Runs of an earlier runner. Their keepers are not our children, so they are polled."""
        self.ended: dict[str, Exit] = {}
        self._unreported: list[Exit] = []

    @property
    def busy(self) -> bool:
        return bool(self._keepers or self._inherited)

    @property
    def needs_polling(self) -> bool:
        return bool(self._inherited)

    def start(self, launch: Launch) -> None:
        if launch.run in self.ended:
            return
        record = None
        # Blocked across the fork, or a stop that came at once would kill the keeper unprepared.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, keeper.AWAITED)
        try:
            record = self._folder.claim(launch.run)
            if record is not None:
                limit = self.limits.of(launch)
                pid = os.fork() or keeper.keep(launch, self._folder, record, limit)
                self._keepers[launch.run] = pid
        except OSError as error:
            self._end(keeper.not_started(launch.run, error))
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if record is not None:
                os.close(record)

    def stop(self, run: str, evicting: bool) -> None:
        pid = self._keepers.get(run)
        if run in self._inherited and self._folder.is_kept(run):
            pid = self._folder.keeper(run)
        if pid:
            with suppress(ProcessLookupError):
                os.kill(pid, keeper.EVICT if evicting else keeper.STOP)
        elif run not in self._inherited and run not in self.ended:
            # The order to start it never arrived. It must not start now.
            self._end(Exit(run, time.time(), None, "stopped"))

    def forget(self, run: str) -> None:
        if self.ended.pop(run, None):
            self._folder.forget(run)

    def collect(self) -> list[Exit]:
        """The runs that ended since the last call."""
        gone = processes.reap()[0]
        over = [run for run, pid in self._keepers.items() if pid in gone]
        over += [run for run in self._inherited if not self._folder.is_kept(run)]
        for run in over:
            self._keepers.pop(run, None)
            self._inherited.discard(run)
        for run in over:
            self._end(self._folder.exit(run) or self._lose(run))
        exits, self._unreported = self._unreported, []
        return exits

    def _end(self, exit: Exit) -> None:
        self.limits.ended(exit.run, lost=exit.reason == "lost")
        self.ended[exit.run] = exit
        self._unreported.append(exit)

    def _lose(self, run: str) -> Exit:
        """A keeper was killed or the machine restarted. Any process it left is now our child."""
        kept = set(self._keepers.values())
        while strays := [child for child in psutil.Process().children() if child.pid not in kept]:
            processes.send(strays, signal.SIGKILL)
            psutil.wait_procs(strays, timeout=1)
        detail = "The machine restarted, or the process that watched the job was killed."
        return Exit(run, time.time(), None, "lost", detail)
