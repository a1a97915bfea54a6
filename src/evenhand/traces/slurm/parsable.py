"""The lines of `sacct --parsable`, which has no quoting."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

from evenhand.model.errors import InputError
from evenhand.model.resource_names import CPU
from evenhand.traces.delimited import Header, lines_of
from evenhand.traces.table import Row

CPU_HEADINGS = ("alloctres", "reqtres", "alloccpus", "ncpus", "reqcpus")
_OWN_HEADINGS = (*CPU_HEADINGS, "jobid", "jobidraw", "elapsedraw", "timelimitraw", "nnodes")
HEADINGS = (
    *_OWN_HEADINGS,
    *("user", "uid", "account", "state", "cluster", "partition", "qos", "reservation"),
    *("submit", "eligible", "start", "end", "elapsed", "suspended", "time_limit"),
    *("allocnodes", "reqnodes", "nodelist", "reqmem", "allocgres", "reqgres"),
)
_FREE_TEXT = (
    *("jobname", "submitline", "constraints", "comment", "admincomment", "systemcomment"),
    *("workdir", "extra", "stdout", "stderr", "stdin"),
)
_ALIGNED = re.compile(r"\s*(?=.*\b(?:JobID|Submit)\b)[\w +]+\n-{3,} -[- ]+\n")


def is_sacct(columns: Collection[str]) -> bool:
    has_own = any(name in columns for name in _OWN_HEADINGS)
    return has_own and CPU not in columns and "duration" not in columns


def refuse_aligned_columns(text: str, source: str) -> None:
    if _ALIGNED.match(text):
        raise InputError(
            f"{source}: sacct cuts long values short in these aligned columns. "
            "Run it again with --parsable2."
        )


def unquoted_rows(text: str, header: Header, source: str) -> Iterator[Row]:
    """A job's name and the like may hold `|` or a line break. No such column is read."""
    names = [cell.strip().lower() for cell in header.cells]
    free = [index for index, name in enumerate(names) if name in _FREE_TEXT]
    between = names[free[0] : free[-1]] if free else []
    can_mend = bool(free) and not any(name in (*HEADINGS, "timelimit") for name in between)
    lines = islice(enumerate(lines_of(text), start=1), header.line, None)
    for number, line in lines:
        cells = line.rstrip("\n").split("|")
        if not line.strip("| \t\n") or cells == header.cells:
            continue
        while free and free[0] < len(cells) < header.width and (more := next(lines, None)):
            line += more[1]
            cells = line.rstrip("\n").split("|")
        extra = len(cells) - len(names)
        if extra > 0 and can_mend and line.count("\n") <= 1:
            del cells[free[0] : free[0] + extra]
        elif extra > 0 or len(cells) < header.width:
            raise InputError(
                f"{source}, line {number}: there are {len(cells)} cells, not {len(names)}. "
                "If the line is whole, export again without JobName and other free text."
            )
        yield number, cells
