"""Reading a file that a user named, with that user's rights and no more."""

import asyncio
import subprocess

from evenhand.model.accounts import popen_credentials
from evenhand.model.errors import InputError

_TIMEOUT_SECONDS = 10


async def read_as(account: str, file: str, offset: int | None, most: int) -> bytes:
    """Up to `most` bytes from `offset`, or with None the last. A missing file reads as empty."""
    try:
        done = await asyncio.to_thread(_read, account, file, offset, most)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise InputError(f"Cannot read {file!r} as {account}: {error}.") from None
    cause = done.stderr.decode(errors="replace").strip().rpartition(": ")[2]
    if done.returncode and cause != "No such file or directory":
        raise InputError(f"Cannot read {file!r} as {account}: {cause}.")
    return done.stdout


def _read(
    account: str, file: str, offset: int | None, most: int
) -> subprocess.CompletedProcess[bytes]:
    # A process of its own, since rights belong to a whole process and the file may hang it.
    if offset is None:
        # A pipe or a device has no end to wait for.
        command = ["sh", "-c", f'[ ! -f "$0" ] || exec tail -c {most} -- "$0"', file]
    else:
        command = ["dd", f"if={file}", f"skip={offset}", f"count={most}", "bs=64K", "status=none"]
        command.append("iflag=nonblock,skip_bytes,count_bytes")
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd="/",
        env={"LC_ALL": "C"},
        start_new_session=True,
        timeout=_TIMEOUT_SECONDS,
        **popen_credentials(account),
    )
