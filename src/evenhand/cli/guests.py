"""Commands for virtual machines."""

from collections.abc import Callable
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import evenhand
from evenhand.cli import changes, jobs, queue
from evenhand.cli.options import Charged, Json, Label, Team, duration, print_id, print_json
from evenhand.model.errors import InputError, located
from evenhand.model.files import read_text
from evenhand.model.notices import notice
from evenhand.model.units import parse_size

commands = typer.Typer()
vm = typer.Typer(name="vm", help="Virtual machines, on a libvirt server.", no_args_is_help=True)
commands.add_typer(vm)

Size = Annotated[str, typer.Option(metavar="SIZE", help="At least this much.")]


@vm.command()
def create(
    lease: Annotated[str, typer.Option("-t", "--lease", metavar="DURATION", help="Such as 7d.")],
    image: Annotated[str | None, typer.Option(metavar="NAME", help="See `vm flavours`.")] = None,
    flavour: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the smallest that is enough.")
    ] = None,
    cpus: Annotated[float, typer.Option("-c", "--cpus", metavar="N", help="At least these.")] = 0,
    mem: Size = "0",
    disk: Size = "0",
    ssh_key: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Default: ~/.ssh/id_*.pub.")
    ] = None,
    name: Label = None,
    team: Team = None,
    user: Charged = None,
    json: Json = False,
) -> None:
    """Queue a guest and print its id."""
    with located("--mem"):
        memory = parse_size(mem)
    with located("--disk"):
        disk_size = parse_size(disk)
    keys = []
    for file in ssh_key or sorted(Path.home().glob(".ssh/id_*.pub")):
        keys.append(read_text(file))
        # Checked here as well as by the server, so that a private key is never sent.
        if "PRIVATE KEY" in keys[-1] or not keys[-1].strip():
            raise InputError(f"{file} is empty or a private key. Give the file that ends in .pub.")
    id = evenhand.Client().create_guest(
        lease=duration("--lease", lease) or 0,
        image=image,
        flavour=flavour,
        cpu=cpus,
        memory=memory,
        disk=disk_size,
        ssh_keys=keys,
        name=name,
        team=team,
        user=user,
    )
    if not keys:
        notice("No SSH key was found, so the guest has only the logins of its image.")
    print_id(id, json)


def _only_for_guests(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def checked(**arguments: Any) -> None:
        evenhand.Client().flavours()  # A server that runs commands refuses this.
        command(**arguments)

    return checked


vm.command("list", help="List the waiting and running guests.")(_only_for_guests(queue.queue))
vm.command("delete", help="Delete guests and their disks.")(_only_for_guests(changes.cancel))


@vm.command()
def show(id: jobs.Id, json: Json = False) -> None:
    """Show a guest, and how to connect to it."""
    from evenhand.report.guests import print_guest

    guest = evenhand.Client().guest(id)
    print_json(asdict(guest)) if json else print_guest(guest)


@vm.command()
def flavours(json: Json = False) -> None:
    """List the flavours and images on offer."""
    from evenhand.report.guests import print_offer

    offer = evenhand.Client().flavours()
    print_json(asdict(offer)) if json else print_offer(offer)


@commands.command()
def consolidate(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    json: Json = False,
) -> None:
    """Migrate guests, to empty hosts or to make room for one that waits."""
    from evenhand.report.guests import print_moves

    moves = evenhand.Client().consolidate(dry_run=dry_run)
    print_json({"moves": list(map(asdict, moves))}) if json else print_moves(moves)
