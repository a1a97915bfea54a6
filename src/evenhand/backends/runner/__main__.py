import sys
from pathlib import Path

from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.loop import run_runner

run_runner(RunnerFolder(Path(sys.argv[1])), use_cgroups=sys.argv[2] == "cgroups")
