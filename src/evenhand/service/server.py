"""Puts the store, the back end, the controller and the routes together on one event loop."""

import asyncio
import gc
import signal
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from evenhand.backends.contract import GuestBackend
from evenhand.model import systemd
from evenhand.model.amounts import describe_amounts
from evenhand.model.config import Config
from evenhand.model.errors import EvenhandError, InputError
from evenhand.model.home import Home
from evenhand.model.machines import MEMORY, Cluster
from evenhand.model.notices import notice
from evenhand.service import settings
from evenhand.service.backends import create_backend
from evenhand.service.controller import Controller
from evenhand.service.fleet import Fleet
from evenhand.service.housekeeping import keep_house
from evenhand.service.identity import PeerProtocol
from evenhand.service.listeners import HttpServer, tcp_socket, unix_socket
from evenhand.service.options import Options
from evenhand.service.routes import create_app
from evenhand.service.store import Store
from evenhand.service.venues import Venues


def run_server(home: Home, options: Options, accepted: Callable[[], None]) -> None:
    """`accepted` is called once the options have proved good."""
    config = settings.read_config(options.config)
    declared = settings.read_declared(options.cluster) if options.cluster else Cluster(())
    if config.shared:
        home.share()

    async def run(store: Store) -> None:
        controller = await _take_control(home, store, options, config, declared)
        await _serve(home, controller, options.config, accepted)

    with closing(Store(home.database)) as store:
        try:
            asyncio.run(run(store))
        except* EvenhandError as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None


async def _take_control(
    home: Home, store: Store, options: Options, config: Config, declared: Cluster
) -> Controller:
    backend = create_backend(home, store, options, config, declared)
    reports = await backend.discover()
    if options.backend != store.machines.server()[1]:
        with store.transaction():
            store.machines.change_backend(options.backend)
    known = [] if options.backend == "local" else store.machines.all()
    # A host that never answered is known only while the configuration lists it.
    known = [each for each in known if each.machine.capacity]
    fleet = (
        Fleet({}, declared.in_bytes | {MEMORY}, isinstance(backend, GuestBackend))
        .updated(known)
        .updated(reports)
    )
    # What is loaded by now stays for good, and each full collection would walk all of it.
    gc.freeze()
    controller = Controller(store, backend, fleet, config)
    if refused := controller.lifecycle.refused:
        notice(f"{len(refused):,} waiting jobs cannot start. {next(iter(refused.values()))}")
    for warning in fleet.warnings():
        notice(warning)
    for name, fault in Venues(fleet, config).faults.items():
        notice(f"The market cannot use {name}. {fault}")
    return controller


async def _serve(
    home: Home, controller: Controller, config_file: Path | None, accepted: Callable[[], None]
) -> None:
    def stop() -> None:
        controller.close()
        for server in servers:
            server.should_exit = True

    def reload_on_signal() -> None:
        try:
            changed = settings.reload(controller, config_file).changed
            notice(f"Reloaded. Changed: {', '.join(changed) or 'nothing'}.")
        except InputError as error:
            notice(str(error))

    config, cluster = controller.config, controller.fleet.cluster
    app = create_app(controller, lambda: settings.reload(controller, config_file), stop)
    with ExitStack() as stack:
        servers = {}
        if config.listen and config_file:
            port, tls = tcp_socket(config, config_file)
            servers[HttpServer(app, **tls)] = stack.enter_context(port)
        accepted()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGTERM, stop)
        loop.add_signal_handler(signal.SIGHUP, reload_on_signal)
        capacity = describe_amounts(cluster.totals, cluster.in_bytes)
        notice(f"Serving {capacity} with the policy {config.policy} at {home.socket}")
        # Last, since the socket is how `serve --background` knows that all went well.
        own = stack.enter_context(unix_socket(home, config.shared))
        servers[HttpServer(app, http=PeerProtocol)] = own
        systemd.notify_ready()
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(controller.backend.watch(controller))
            keeping = tasks.create_task(keep_house(controller))
            await asyncio.gather(*(server.serve([each]) for server, each in servers.items()))
            watching.cancel()
            keeping.cancel()
