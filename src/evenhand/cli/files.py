"""Commands that look into a file of jobs or machines."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli.options import Columns, Json, Map, Out, parse_map, print_json
from evenhand.model.files import check_writable

commands = typer.Typer()

File = Annotated[Path, typer.Argument(metavar="FILE", help="Jobs or machines, in any format.")]


@commands.command()
def inspect(file: File, columns: Columns = None, map: Map = None, json: Json = False) -> None:
    """Show a file's format, its totals, and what a replay would skip."""
    from evenhand.api.files import inspect
    from evenhand.report.inspection import print_inspection
    from evenhand.traces.layout import Layout

    inspection = inspect(file, Layout.of(columns, parse_map(map)))
    print_json(asdict(inspection)) if json else print_inspection(inspection)


@commands.command()
def convert(
    file: File,
    out: Out = None,
    machines: Annotated[
        bool, typer.Option("--machines", help="Write a trace's machines, and not its jobs.")
    ] = False,
    columns: Columns = None,
    map: Map = None,
) -> None:
    """Write a file of any format as jobs.csv or machines.csv."""
    from evenhand.api.files import convert
    from evenhand.traces.layout import Layout

    check_writable(out, inputs=[file])
    convert(file, Layout.of(columns, parse_map(map)), out, machines)
