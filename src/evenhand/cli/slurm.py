"""`slurm`: putting Slurm's commands in a folder."""

from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli.options import Json, print_json
from evenhand.model.notices import notice

commands = typer.Typer()
slurm = typer.Typer(
    no_args_is_help=True, help="Slurm's commands, for scripts and tools that call them."
)
commands.add_typer(slurm, name="slurm")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Such as /usr/local/bin.")]


@slurm.command()
def install(folder: Folder, json: Json = False) -> None:
    """Put sbatch, srun, squeue and the rest in a folder. It never replaces Slurm's own."""
    from evenhand.slurm import install

    _report("Installed", install.install(folder := folder.absolute()), json)
    if doubt := install.doubt_about(folder):
        notice(doubt)


@slurm.command()
def uninstall(folder: Folder, json: Json = False) -> None:
    """Take them out of the folder again."""
    from evenhand.slurm import install

    _report("Removed", install.uninstall(folder.absolute()), json)


def _report(done: str, paths: list[Path], json: bool) -> None:
    if json:
        print_json({"files": list(map(str, paths))})
    else:
        print(f"{done} {', '.join(path.name for path in paths) or 'nothing'}.")
