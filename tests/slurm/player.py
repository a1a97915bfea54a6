"""Runs the cases with whichever commands are on the PATH: `player.py FOLDER`."""

import json
import os
import subprocess
import sys
from pathlib import Path

CASES = [
    line
    for line in Path(__file__).with_name("cases.txt").read_text().splitlines()
    if line and not line.startswith("#") and os.environ.get("CASES", "") in line
]
PROGRAMS = {
    "vars": "env | grep ^SLURM | sort",
    "terminal": f"exec {sys.executable} -c 'import os, pty, sys; "
    'sys.exit(os.waitstatus_to_exitcode(pty.spawn(["sh", "-c", sys.argv[1]])))\' "$1"',
}


def play(folder, numbers):
    (folder / "bin").mkdir()
    for name, line in PROGRAMS.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / "bin" / name).chmod(0o755)
    os.environ["PATH"] += f":{folder / 'bin'}"
    functions, results = (folder / "functions.sh").read_text(), {}
    for number in numbers:
        case = CASES[number]
        (work := folder / f"case{number}").mkdir()
        for line in (case, "scancel --me; while squeue -h | grep -q .; do sleep 0.1; done"):
            result = subprocess.run(
                ["timeout", "60", "bash", "-c", functions + line],
                cwd=work,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            output = result.stdout.replace(str(folder), "")
            results.setdefault(case, [result.returncode, output, result.stderr])
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    play(Path(sys.argv[1]), [*map(int, sys.argv[2:])] or range(len(CASES)))
