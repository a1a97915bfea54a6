"""Turning a forked child into the job's first process."""

import os
import signal
from collections.abc import Callable
from typing import NoReturn

from evenhand.backends.contract import Launch
from evenhand.backends.runner import processes
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.model.accounts import credentials
from evenhand.model.home import open_private

_NOT_FOUND, _CANNOT_RUN = 127, 126
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
_SETTABLE_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}


def spawn(launch: Launch, folder: RunnerFolder, confine: Callable[[], None]) -> tuple[int, int]:
    """The job's process id, and a pipe that holds the cause if its command could not start."""
    failure, report = os.pipe()
    pid = os.fork()
    if not pid:
        _become_job(launch, folder, confine, report)
    os.close(report)
    return pid, failure


def _become_job(
    launch: Launch, folder: RunnerFolder, confine: Callable[[], None], report: int
) -> NoReturn:
    code, step = _CANNOT_RUN, "open the log"
    try:
        os.setsid()
        for descriptor, stderr in ((1, False), (2, launch.separate_stderr)):
            os.dup2(open_private(folder.log(launch.run, stderr), _APPEND), descriptor)
        step = "apply the limits"
        confine()
        step = f"become {launch.account!r} on {launch.machine}"
        _drop_privileges(launch.account)
        processes.die_with_parent()

        # Nothing that the user supplied is acted on above this line.
        step = f"enter the folder {launch.folder!r} on {launch.machine}"
        os.chdir(launch.folder)
        os.umask(launch.umask)
        for descriptor, file in ((1, launch.output), (2, launch.error)):
            step = f"write {file!r}"
            if file:
                os.dup2(
                    os.open(file, _APPEND | os.O_TRUNC * (not launch.append), 0o666), descriptor
                )
        if launch.output and not launch.error and not launch.separate_stderr:
            os.dup2(1, 2)
        # Ignored signals and the mask are inherited, from Python and from a shell's `nohup` or `&`.
        for number in _SETTABLE_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        step = f"run {launch.command[0]!r}"
        program = launch.command[0] if launch.script is None else _in_memory(launch.script)
        os.execvpe(program, launch.command, launch.environment)
    except (OSError, ValueError) as error:
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        message = f"Cannot {step:.500}: {getattr(error, 'strerror', error)}.".encode()
        os.write(report, message)
        os.write(2, b"evenhand: " + message + b"\n")
    finally:
        os._exit(code)


def _drop_privileges(account: str) -> None:
    if other := credentials(account):
        # As their owner, the job can open /dev/stdout and /dev/stderr again.
        for descriptor in (1, 2):
            os.fchown(descriptor, other.uid, other.gid)
        os.setgroups(other.groups)
        os.setgid(other.gid)
        os.setuid(other.uid)


def _in_memory(script: str) -> str:
    """A path to the script as it was when submitted, which the job's children can open too."""
    descriptor = os.memfd_create("script", flags=0)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(os.fsencode(script))
    return f"/proc/{os.getpid()}/fd/{descriptor}"
