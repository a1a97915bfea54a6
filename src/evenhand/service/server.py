"""Puts the store, the back end, the controller and the routes together on one event loop."""

import asyncio
import os
import socket
from contextlib import closing
from pathlib import Path
from types import FrameType

import uvicorn

from evenhand.backends import this_machine
from evenhand.backends.local import LocalBackend
from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.warmup import warm_up
from evenhand.model.amounts import describe_amounts
from evenhand.model.config import Config
from evenhand.model.errors import InputError, located
from evenhand.model.home import Home, socket_address
from evenhand.model.machines import MEMORY, Cluster
from evenhand.model.notices import notice
from evenhand.service.controller import Controller
from evenhand.service.routes import create_app
from evenhand.service.store import Store
from evenhand.traces.formats import read_cluster


def load_settings(config_file: Path | None, cluster_file: Path | None) -> tuple[Config, Cluster]:
    config = Config.read(config_file) if config_file else Config()
    with located(f"{config_file}, policy"):
        Policy.named(config.policy)
    cluster = read_cluster(cluster_file) if cluster_file else this_machine.detect()
    if cluster.totals.get(MEMORY) and MEMORY not in cluster.in_bytes:
        raise InputError(f"{cluster.source}, column memory: real machines need a unit. Write 16G.")
    # Building an engine checks the limits against the machines, before anything is changed.
    Engine(cluster, Policy.named(config.policy), config)
    return config, cluster


def run_server(home: Home, config: Config, cluster: Cluster) -> None:
    warm_up(Policy.named(config.policy), cluster, config)
    with closing(Store(home.database)) as store:
        asyncio.run(_serve(home, store, config, cluster))


async def _serve(home: Home, store: Store, config: Config, cluster: Cluster) -> None:
    backend = LocalBackend(home.path / "runner")
    controller = Controller(store, backend, cluster, config)
    app = create_app(controller, backend, lambda: server.stop())
    server: _Server = _Server(uvicorn.Config(app, log_level="warning", lifespan="off"), controller)
    with _listen(home.socket) as listener:
        capacity = describe_amounts(cluster.totals, cluster.in_bytes)
        notice(f"Serving {capacity} with the policy {config.policy} at {home.socket}")
        try:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(backend.watch(controller))
                await server.serve([listener])
                watching.cancel()
        finally:
            home.socket.unlink(missing_ok=True)


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, controller: Controller) -> None:
        super().__init__(config)
        self._controller = controller
        self._loop = asyncio.get_running_loop()

    def stop(self) -> None:
        self._controller.close()
        self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._loop.call_soon_threadsafe(self.stop)


def _listen(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    # The mode is taken at bind, so there is no moment at which another account could connect.
    os.fchmod(listener.fileno(), 0o600)
    listener.bind(socket_address(path))
    listener.listen(socket.SOMAXCONN)
    return listener
