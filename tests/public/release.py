"""The first release, run from the repository's history."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.live import PATIENCE, Site

COMMIT = "c9011fd"
# The release's kernels run without their compiler, if their records have fields as attributes.
_NJIT = """\
import numpy

def with_attributes(value):
    has_fields = isinstance(value, numpy.ndarray) and value.dtype.names
    return value.view((numpy.record, value.dtype)) if has_fields else value

def njit(function=None, **_):
    return (lambda *values: function(*map(with_attributes, values))) if function else njit
"""
_NUMBA = {
    "__init__.py": _NJIT,
    "core/event.py": "Listener = object\n\ndef register(*_):\n    pass\n",
}


@pytest.fixture(scope="session")
def release_sources(tmp_path_factory):
    if not shutil.which("git"):
        pytest.skip("git is absent")
    command = ["git", "-C", Path(__file__).parents[2], "archive", COMMIT, "src"]
    archive = subprocess.run(command, capture_output=True, timeout=PATIENCE)
    if archive.returncode:
        pytest.skip(f"the commit {COMMIT} is absent: {archive.stderr.decode().strip()}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True, timeout=PATIENCE)
    for name, text in _NUMBA.items():
        (file := folder / "src" / "numba" / name).parent.mkdir(parents=True)
        file.write_text(text)
    return folder / "src"


def as_released(site, sources):
    """The same state folder, with the release's commands and server."""
    released = Site(site.folder)
    released.environment["PYTHONPATH"] = str(sources)
    return released
