"""Starting the job's first process."""

import fcntl
import os
import shutil
import signal
import termios
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from evenhand.backends.contract import Launch
from evenhand.backends.runner import processes
from evenhand.backends.runner.limits import Limit
from evenhand.backends.runner.output import line_of
from evenhand.backends.runner.scope import SHUTDOWN
from evenhand.model import rlimits
from evenhand.model.accounts import account_name, credentials

_NOT_FOUND, _CANNOT_RUN = 127, 126
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND
# The keeper is briefly inside the job's limit, where it must not be taken for the job.
_LEAST_SAFE_MEMORY = 64 << 20
_APPEND_SECONDS = 10

Outlets = dict[int, int]
"""The descriptors that become the process's 1 and 2, and its 0 if it has input."""


def spawn(launch: Launch, outlets: Outlets, limit: Limit) -> tuple[int, Callable[[], str]]:
    """The process id, and a call for after its end that gives the cause if it could not start."""
    if pid := _spawn_plain(launch, outlets, limit):
        return pid, no_failure
    return fork_command(launch, outlets, limit.enter)


def no_failure() -> str:
    return ""


def fork_command(
    launch: Launch, outlets: Outlets, confine: Callable[[], None]
) -> tuple[int, Callable[[], str]]:
    failure, report = os.pipe()
    pid = os.fork()
    if not pid:
        _become_job(launch, outlets, confine, report)
    os.close(report)

    def read_failure() -> str:
        with os.fdopen(failure, "rb") as pipe:
            return pipe.read().decode()

    return pid, read_failure


def _spawn_plain(launch: Launch, outlets: Outlets, limit: Limit) -> int | None:
    """Use `posix_spawn`, at a quarter of a fork's cost, if the job needs no other account or files.

    None if it does, or if this fails. The fork then fails too, and says why.
    """
    is_own = launch.account == account_name(os.geteuid())
    has_files = launch.input or launch.output or launch.error or launch.script is not None
    if not is_own or has_files or 0 < launch.memory < _LEAST_SAFE_MEMORY:
        return None
    if launch.stdin == "terminal" or rlimits.changes(launch.rlimits):
        return None
    # conda's Python is built for a C library that has no `setsid` here.
    with ExitStack() as undo, suppress(OSError, ValueError, NotImplementedError):
        redirections = [(os.POSIX_SPAWN_DUP2, log, number) for number, log in outlets.items()]
        undo.callback(os.umask, os.umask(launch.umask))
        undo.callback(os.chdir, "/")
        os.chdir(launch.folder)
        if program := shutil.which(
            launch.command[0], path=launch.environment.get("PATH", os.defpath)
        ):
            undo.callback(limit.leave)
            limit.enter()
            return os.posix_spawn(
                program,
                launch.command,
                launch.environment,
                file_actions=redirections,
                setsid=True,
                setsigmask=(),
                setsigdef=(signal.SIGPIPE,),
            )
    return None


def _become_job(
    launch: Launch, outlets: Outlets, confine: Callable[[], None], report: int
) -> NoReturn:
    code, step = _CANNOT_RUN, "open the log"
    try:
        os.setsid()
        # Python's own handlers would swallow a signal that comes before the program starts.
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGPIPE, signal.SIGTERM, SHUTDOWN):
            signal.signal(number, signal.SIG_DFL)
        for descriptor, log in outlets.items():
            os.dup2(log, descriptor)
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        step = "apply the limits"
        confine()
        step = f"become {launch.account!r} on {launch.machine}"
        drop_privileges(launch.account, outlets)

        # Nothing that the user supplied is acted on above this line.
        step = f"enter the folder {launch.folder!r} on {launch.machine}"
        os.chdir(launch.folder)
        os.umask(launch.umask)
        for descriptor, file in ((1, launch.output), (2, launch.error)):
            step = f"write {file!r}"
            if file:
                Path(file).parent.mkdir(parents=True, exist_ok=True)
                os.dup2(
                    os.open(file, _APPEND | os.O_TRUNC * (not launch.append), 0o666), descriptor
                )
        if launch.output and not launch.error and not launch.separate_stderr:
            os.dup2(1, 2)
        if launch.input:
            step = f"read {launch.input!r}"
            os.dup2(os.open(launch.input, os.O_RDONLY), 0)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        step = f"run {launch.command[0]!r}"
        program = launch.command[0] if launch.script is None else _in_memory(launch.script)
        rlimits.apply(launch.rlimits)
        os.execvpe(program, launch.command, launch.environment)
    except (OSError, ValueError) as error:
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        message = f"Cannot {step:.500}: {getattr(error, 'strerror', error)}.".encode()
        os.write(report, message)
        os.write(2, b"evenhand: " + message + b"\n")
    finally:
        os._exit(code)


def append_as(account: str, file: str, text: str) -> None:
    """Add a line to a user's own file, with their rights, if that can be done."""
    with suppress(OSError):
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            signal.alarm(_APPEND_SECONDS)
            drop_privileges(account, {})
            target, last = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK), b"\n"
            with suppress(OSError):
                if size := os.fstat(target).st_size:
                    last = os.pread(os.open(file, os.O_RDONLY), 1, size - 1)
            os.write(target, line_of(text, follows_a_line=last == b"\n"))
        finally:
            os._exit(0)


def drop_privileges(account: str, outlets: Outlets) -> None:
    if other := credentials(account):
        # As their owner, the job can open /dev/stdout and /dev/stderr again.
        for descriptor in outlets:
            os.fchown(descriptor, other.uid, other.gid)
        os.setgroups(other.groups)
        os.setgid(other.gid)
        os.setuid(other.uid)


def _in_memory(script: str) -> str:
    """A path to the script as it was when submitted, which the job's children can open too."""
    descriptor = processes.file_in_memory()
    with open(descriptor, "wb", closefd=False) as file:
        file.write(os.fsencode(script))
    return f"/proc/{os.getpid()}/fd/{descriptor}"
