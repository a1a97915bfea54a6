"""Commands that reach the server from a browser or from another machine."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer

import evenhand
from evenhand.cli.options import Json, duration, print_json
from evenhand.model.notices import notice

commands = typer.Typer()
tokens = typer.Typer(name="token", help="Tokens for calling over TCP.", no_args_is_help=True)
commands.add_typer(tokens)


@commands.command()
def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: any that is free.")] = 0,
    write: Annotated[
        bool, typer.Option("--write", help="Add buttons that cancel, hold and requeue your jobs.")
    ] = False,
) -> None:
    """Print a private address of the dashboard, and serve it until Ctrl-C."""
    from evenhand.client.dashboard import Relay

    with Relay(port, may_write=write) as relay, suppress(KeyboardInterrupt):
        print(relay.url, flush=True)
        relay.serve_forever()


@tokens.command()
def create(
    name: Annotated[str, typer.Argument(help="What it is for.")],
    account: Annotated[
        str | None, typer.Option(metavar="NAME", help="For root: whom it acts as.")
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Only the queue, the dashboard and the metrics.")
    ] = False,
    expires: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long it lasts. Default: for good.")
    ] = None,
    json: Json = False,
) -> None:
    """Make a token and print it. It cannot be shown again."""
    lasts = duration("--expires", expires)
    token = evenhand.Client().create_token(
        name, account=account, read_only=read_only, expires=lasts
    )
    print_json(asdict(token)) if json else print(token.secret)


@tokens.command("list")
def list_tokens(json: Json = False) -> None:
    """List your tokens, or for an admin all of them."""
    from evenhand.report.live import print_tokens

    found = evenhand.Client().tokens()
    print_json({"tokens": list(map(asdict, found))}) if json else print_tokens(found)


@tokens.command()
def revoke(id: str, json: Json = False) -> None:
    """End a token at once."""
    token = evenhand.Client().revoke_token(id)
    print_json(asdict(token)) if json else notice(f"Revoked token {token.id}.")
