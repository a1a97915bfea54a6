"""The command line. A command imports what it needs when it runs, so that each starts quickly."""

import atexit
import gc
import io
import logging
import sys
from typing import Annotated

import typer

from evenhand.cli import (
    access,
    changes,
    credits,
    demo,
    files,
    guests,
    history,
    host,
    jobs,
    market,
    processes,
    replay,
    rules,
    server,
    submit,
)
from evenhand.model.errors import EvenhandError, InputError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for group in (
    submit,
    jobs,
    changes,
    processes,
    history,
    host,
    server,
    rules,
    access,
    guests,
    credits,
    demo,
    replay,
    files,
    market,
):
    app.add_typer(group.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        from evenhand.model.build import describe_build

        print(f"evenhand {version('evenhand')}")
        print(describe_build())
        raise typer.Exit


@app.callback()
def _evenhand(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Share unequal machines fairly: run real jobs, or replay recorded ones."""


def main() -> None:
    # The collections at exit would be a tenth of a client command's time.
    atexit.register(gc.freeze)
    logging.basicConfig(format="%(message)s", stream=_Stderr())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="evenhand")
    except EvenhandError as error:
        print(f"evenhand: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


class _Stderr(io.TextIOBase):
    """Follows `sys.stderr`, which a progress bar replaces so that notices appear above it."""

    def write(self, text: str) -> int:
        return sys.stderr.write(text)
