"""Every command, under Typer."""

import inspect
from typing import Annotated, Any, get_args, get_origin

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
    plan,
    processes,
    queue,
    replay,
    rules,
    server,
    slurm,
    submit,
)
from evenhand.cli.flags import Flag
from evenhand.cli.options import TAKES_A_COMMAND

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
commands = typer.Typer()
for command in (submit.submit, submit.run):
    commands.command(context_settings=TAKES_A_COMMAND)(command)
commands.command()(queue.queue)
app.add_typer(commands)
for group in (
    jobs,
    changes,
    processes,
    history,
    host,
    slurm,
    server,
    rules,
    access,
    guests,
    credits,
    demo,
    replay,
    plan,
    files,
    market,
):
    app.add_typer(group.commands)


def _translate_flags(group: typer.Typer) -> None:
    """Add the matching `typer.Option` or `typer.Argument` to each annotation with a `Flag`."""

    def translated(hint: Any) -> Any:
        if get_origin(hint) is not Annotated or not isinstance(flag := get_args(hint)[-1], Flag):
            return hint
        make = typer.Argument if flag.is_argument else typer.Option
        return Annotated[hint, make(*flag.names, **flag.settings)]

    for each in (*group.registered_commands, group.registered_callback):
        if each and each.callback:
            source = inspect.unwrap(each.callback)
            hints = {name: translated(hint) for name, hint in source.__annotations__.items()}
            source.__annotations__ = each.callback.__annotations__ = hints
    for inner in group.registered_groups:
        if inner.typer_instance:
            _translate_flags(inner.typer_instance)


_translate_flags(app)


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
