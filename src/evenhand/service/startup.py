"""Claiming the state folder. Nothing slow is imported until that is done."""

import json
import os
from pathlib import Path

from evenhand.model.errors import ServiceError
from evenhand.model.files import writing
from evenhand.model.home import Home, open_private, try_lock


def serve(home: Home, config: Path | None, cluster: Path | None, *, as_before: bool) -> None:
    """Serve until stopped. `as_before` takes the files that the last server was given."""
    home.create()
    with writing(home.path):
        lock = open_private(home.server_lock, os.O_RDWR)
    # A client that checks for a server holds the lock for an instant.
    if not try_lock(lock, patience=0.2):
        if as_before:
            return
        raise ServiceError(f"A server already runs in {home.path}. Stop it with `evenhand stop`.")
    if as_before and home.last_serve.exists():
        files = json.loads(home.last_serve.read_text())
        config, cluster = (files[key] and Path(files[key]) for key in ("config", "cluster"))

    from evenhand.service.server import load_settings, run_server

    settings = load_settings(config, cluster)
    if not as_before:
        given = {"config": config, "cluster": cluster}
        with writing(home.last_serve):
            home.last_serve.write_text(
                json.dumps({key: path and str(path.absolute()) for key, path in given.items()})
            )
    run_server(home, *settings)
