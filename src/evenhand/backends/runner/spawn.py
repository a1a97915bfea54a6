"""Turning a forked child into the job's first process."""

import os
import signal
from typing import NoReturn

from evenhand.backends.contract import Launch
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.model.home import open_private

_NOT_FOUND, _CANNOT_RUN = 127, 126


def spawn(launch: Launch, folder: RunnerFolder) -> tuple[int, int]:
    """The job's process id, and a pipe that holds the cause if its command could not start."""
    failure, report = os.pipe()
    pid = os.fork()
    if not pid:
        _become_job(launch, folder, report)
    os.close(report)
    return pid, failure


def _become_job(launch: Launch, folder: RunnerFolder, report: int) -> NoReturn:
    code, step = _CANNOT_RUN, "open the log"
    try:
        os.setsid()
        for descriptor, stderr in ((1, False), (2, launch.separate_stderr)):
            log = open_private(folder.log(launch.log, stderr), os.O_WRONLY | os.O_APPEND)
            os.dup2(log, descriptor)
        step = f"enter the folder {launch.folder!r}"
        os.chdir(launch.folder)
        os.umask(launch.umask)
        # Ignored signals and the mask are inherited, from Python and from a shell's `nohup` or `&`.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        step = f"run {launch.command[0]!r}"
        os.execvpe(launch.command[0], launch.command, launch.environment)
    except (OSError, ValueError) as error:
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        message = f"Cannot {step:.500}: {getattr(error, 'strerror', error)}.".encode()
        os.write(report, message)
        os.write(2, b"evenhand: " + message + b"\n")
    finally:
        os._exit(code)
