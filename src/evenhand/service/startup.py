"""Claiming the state folder. Nothing slow is imported until that is done."""

import os

from evenhand.model.errors import InputError, ServiceError
from evenhand.model.files import writing
from evenhand.model.home import Home, open_private, try_lock
from evenhand.service.options import Options


def serve(options: Options | None) -> None:
    """Serve until stopped. With no options, take those that the last server was given."""
    home = Home.default(shared=options is not None and _is_shared(options))
    home.create()
    with writing(home.path):
        lock = open_private(home.server_lock, os.O_RDWR)
    # A client that checks for a server holds the lock for an instant.
    if not try_lock(lock, patience=0.2):
        if options is None:
            return
        raise ServiceError(f"A server already runs in {home.path}. Stop it with `evenhand stop`.")
    chosen = options or Options.load(home.last_serve)

    from evenhand.service.server import run_server

    run_server(home, chosen, lambda: chosen.save(home.last_serve))


def _is_shared(options: Options) -> bool:
    from evenhand.model.config import Config

    shared = options.config is not None and Config.read(options.config).shared
    if shared and os.geteuid() != 0:
        raise InputError(
            f"{options.config}, shared: only root can run jobs as other accounts. "
            "Start the server as root, or remove the key."
        )
    return shared
