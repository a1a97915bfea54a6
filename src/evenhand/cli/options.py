"""Options and output that several commands share."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from evenhand.model.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="An evenhand.toml.")
]
Report = Annotated[
    Path | None, typer.Option(metavar="OUT.html", help="Write a report that works offline.")
]
Out = Annotated[
    Path | None, typer.Option("-o", "--out", metavar="OUT.csv", help="Default: standard output.")
]
Columns = Annotated[
    str | None,
    typer.Option(metavar="A,B,...", help="The columns of a jobs file that has no header."),
]
Map = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=COLUMN[:UNIT]", help="Read a table's COLUMN as evenhand's NAME. Repeatable."
    ),
]


def parse_map(options: list[str] | None) -> dict[str, str]:
    renames: dict[str, str] = {}
    for entry in (each for option in options or () for each in re.split(r",(?=[\w ]+=)", option)):
        name, _, column = map(str.strip, entry.partition("="))
        if not (name and column):
            raise InputError(f"--map {entry}: write NAME=COLUMN, such as user=owner.")
        if renames.setdefault(name, column) != column:
            raise InputError(f"--map gives {name} twice. Keep one.")
    return renames


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))
