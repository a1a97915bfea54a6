"""Running a command of the admin's, which may fail or hang."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from evenhand.model.accounts import credentials
from evenhand.model.text import printable
from evenhand.model.units import format_duration

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LAST_BYTES = 200


def run(line: str, variables: Mapping[str, str], timeout: float) -> str | None:
    """How it failed, if it did, as the rest of a sentence."""
    return run_program(["/bin/sh", "-c", line], variables, timeout)


def run_program(
    command: Sequence[str],
    variables: Mapping[str, str],
    timeout: float,
    *,
    input: bytes = b"",
    account: str | None = None,
) -> str | None:
    try:
        rights: dict[str, Any] = {}
        if other := account and credentials(account):
            rights = {"user": other.uid, "group": other.gid, "extra_groups": other.groups}
        # Not a pipe, which a daemon that it starts would hold open.
        with tempfile.TemporaryFile() as output:
            process = _start(command, {"PATH": _PATH, **variables}, output, rights)
            try:
                process.communicate(input, timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                # One that is stuck in a driver does not even die.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                return f"took longer than {format_duration(timeout)}."
            output.seek(max(output.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
            last = output.read(_LAST_BYTES).decode(errors="replace").strip().rpartition("\n")[2]
    except (OSError, ValueError) as error:
        return f"could not be run: {error}."
    said = f": {printable(last)}" if last else "."
    return f"exited with {process.returncode}{said}" if process.returncode else None


def _start(
    command: Sequence[str], environment: dict[str, str], output: Any, rights: dict[str, Any]
) -> subprocess.Popen[bytes]:
    # A keeper blocks signals, and a child inherits that.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    return subprocess.Popen(
        command,
        env=environment,
        cwd="/",
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=(lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ())) if mask else None,
        **rights,
    )
