"""Reading a file that a user named, with that user's rights and no more."""

import asyncio
import subprocess
from typing import Any

from evenhand.model.accounts import credentials
from evenhand.model.errors import InputError

_PATIENCE_SECONDS = 10


async def read_as(account: str, file: str, offset: int | None, most: int) -> bytes:
    """A file that does not exist yet is empty."""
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
    rights: dict[str, Any] = {}
    if other := credentials(account):
        rights = {"user": other.uid, "group": other.gid, "extra_groups": other.groups}
    flags = "iflag=nonblock,skip_bytes,count_bytes"
    command = [
        "dd",
        f"if={file}",
        flags,
        f"skip={offset}",
        f"count={most}",
        "bs=64K",
        "status=none",
    ]
    if offset is None:
        # A pipe or a device has no end to wait for.
        command = ["sh", "-c", f'[ ! -f "$0" ] || exec tail -c {most} -- "$0"', file]
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd="/",
        env={"LC_ALL": "C"},
        start_new_session=True,
        timeout=_PATIENCE_SECONDS,
        **rights,
    )
