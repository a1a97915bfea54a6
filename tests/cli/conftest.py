import subprocess
import sys

import pytest

from evenhand.cli import main


@pytest.fixture
def evenhand(monkeypatch, capsys, tmp_path):
    """Runs an offline command in this process, so that its imports are made once."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["evenhand", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return subprocess.CompletedProcess(arguments, stopped.value.code, *capsys.readouterr())

    return run
