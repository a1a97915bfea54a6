"""Options and output that several commands share."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from evenhand.cli.flags import Flag
from evenhand.model.errors import EvenhandError, located
from evenhand.model.units import parse_duration

TAKES_A_COMMAND = {"allow_interspersed_args": False}

Json = Annotated[bool, Flag("--json", help="Print JSON.")]
ConfigFile = Annotated[Path | None, Flag("--config", metavar="FILE", help="An evenhand.toml.")]
Report = Annotated[Path | None, Flag(metavar="OUT.html", help="Write a report that works offline.")]
Out = Annotated[
    Path | None, Flag("-o", "--output", metavar="OUT.csv", help="Default: standard output.")
]
OnlyUser = Annotated[str | None, Flag("-u", "--user", metavar="NAME", help="Only this user's.")]
Charged = Annotated[
    str | None, Flag("-u", "--user", metavar="NAME", help="For admins: whose share pays.")
]
Team = Annotated[str | None, Flag(metavar="NAME", help="Which of your teams pays.")]
Label = Annotated[str | None, Flag("-J", "--name", "--job-name", metavar="NAME", help="A label.")]
Payer = Annotated[
    str | None, Flag("-u", "--user", metavar="NAME", help="On a personal server: who pays.")
]
Columns = Annotated[
    str | None,
    Flag(metavar="A,B,...", help="The columns of a jobs file that has no header."),
]
Map = Annotated[
    list[str] | None,
    Flag(
        metavar="NAME=COLUMN[:UNIT]", help="Read a table's COLUMN as evenhand's NAME. Repeatable."
    ),
]


def parse_map(options: list[str] | None) -> dict[str, str]:
    from evenhand.api.pairs import parse_pairs

    entries = (each for option in options or () for each in re.split(r",(?=[\w ]+=)", option))
    return parse_pairs(entries, "--map", "NAME=COLUMN, such as user=owner")


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_id(id: str, as_json: bool) -> None:
    print_json({"id": id}) if as_json else print(id)


def duration(option: str, text: str | None, *, bare_seconds: bool = False) -> float | None:
    with located(option):
        return None if text is None else parse_duration(text, bare_seconds=bare_seconds)


def _completion(route: str, items: str, key: str, **query: Any) -> dict[str, Any]:
    def complete(incomplete: str) -> list[str]:
        from evenhand.protocol.connection import Connection

        try:
            # `send` starts no server: a Tab should not.
            found = Connection().send("GET", route, **query).json()[items]
        except EvenhandError:
            return []
        return [each[key] for each in found if each[key].startswith(incomplete)]

    return {"autocompletion": complete}


JOB_IDS = _completion("/v1/jobs", "jobs", "id", mine=True)
MACHINE_NAMES = _completion("/v1/machines", "machines", "machine")
