"""A run's own folder for temporary files."""

import os
import subprocess
import tempfile

from evenhand.backends.contract import Launch
from evenhand.model.accounts import credentials


def create(launch: Launch) -> str:
    try:
        owner = credentials(launch.account)
        path = tempfile.mkdtemp(prefix=f"evenhand-{launch.run}-", dir=launch.tmp_parent)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise OSError(0, f"no TMPDIR can be made in {launch.tmp_parent}: {cause}") from None
    if owner:
        os.chown(path, owner.uid, owner.gid, follow_symlinks=False)
    return path


def remove(path: str) -> None:
    # Not `rmtree`: `rm` enters no mount, and takes any depth.
    if os.geteuid() != 0:
        subprocess.run(["chmod", "-Rf", "u+rwX", path], stdin=subprocess.DEVNULL)
    subprocess.run(["rm", "-rf", "--one-file-system", path], stdin=subprocess.DEVNULL)
