"""The peers. Those from PyPI have an environment of their own, which `make bench` makes."""

import subprocess
import tempfile
from pathlib import Path

PYTHON = Path(__file__).parents[2] / ".peers" / "bin" / "python"


def run_peer(script, *arguments):
    """The seconds that the script prints last."""
    with tempfile.TemporaryDirectory() as folder:
        command = [PYTHON, Path(__file__).with_name(f"{script}.py"), *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])
