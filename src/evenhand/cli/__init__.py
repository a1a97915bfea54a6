"""The command line. A command imports what it needs when it runs, so that each starts quickly."""

import atexit
import gc
import io
import sys
from importlib import import_module

from evenhand.cli.flags import parse_without_typer
from evenhand.model.errors import EvenhandError, InputError

# Scripts call these in loops, and importing Typer takes five times as long as starting Python.
_QUICK = "submit", "queue"


def main() -> None:
    # The collections at exit would be a tenth of a client command's time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if sys.argv[1:] and (name := sys.argv[1]) in _QUICK:
            _try_without_typer(name, sys.argv[2:])
        _run_with_typer()
    except EvenhandError as error:
        print(f"evenhand: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)


def _try_without_typer(name: str, words: list[str]) -> None:
    command = getattr(import_module(f"evenhand.cli.{name}"), name)
    if (arguments := parse_without_typer(command, words, takes_a_command=name == "submit")) is None:
        return
    try:
        command(**arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        sys.stdout = None
        sys.exit(1)
    sys.exit(0)


def _run_with_typer() -> None:
    import logging

    from evenhand.cli.app import app

    logging.basicConfig(format="%(message)s", stream=_Stderr())
    app(prog_name="evenhand")


class _Stderr(io.TextIOBase):
    """Follows `sys.stderr`, which a progress bar replaces so that notices appear above it."""

    def write(self, text: str) -> int:
        return sys.stderr.write(text)
