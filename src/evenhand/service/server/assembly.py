"""Puts the store, the back end, the controller and the routes together on one event loop."""

import asyncio
import gc
import os
import resource
import signal
import sqlite3
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from evenhand.backends.contract import Backend, Gateways
from evenhand.backends.host_rules import HostRules
from evenhand.backends.local import LocalBackend
from evenhand.backends.this_machine import ThisMachine
from evenhand.model import systemd
from evenhand.model.config import Config
from evenhand.model.errors import EvenhandError, InputError
from evenhand.model.home import Home
from evenhand.model.machines import Cluster
from evenhand.model.node import NODE_FILE, NodeConfig, ray_environment
from evenhand.model.notices import notice
from evenhand.model.process_files import allow_many_files, usual_file_limits
from evenhand.model.resource_names import MEMORY
from evenhand.model.units import describe_amounts
from evenhand.service.http.connections import Connections
from evenhand.service.http.listeners import HttpServer, tcp_socket, unix_socket
from evenhand.service.scheduling.clock import SystemClock
from evenhand.service.scheduling.fleet import Fleet
from evenhand.service.server import settings
from evenhand.service.server.app import create_app
from evenhand.service.server.core import Core
from evenhand.service.server.options import Options
from evenhand.service.store import Store
from evenhand.service.store.readers import Readers

# The loop releases the GIL on each call to SQLite, and a reader's thread may keep it this long.
_THREAD_TURN_SECONDS = 0.0002


def run_server(home: Home, options: Options, accepted: Callable[[], None]) -> None:
    """Serve until stopped. `accepted` is called once the options have proved good."""
    config = settings.read_config(options.config)
    declared = settings.read_declared(options.cluster) if options.cluster else Cluster(())
    if config.shared:
        home.share()
    if home.last_serve.exists() and not (home.database.exists() and home.database.stat().st_size):
        notice(
            f"{home.database} is gone, so this server starts with no jobs and no history. To have "
            "them back, stop it and run `evenhand restore` with a backup."
        )
    allow_many_files()
    sys.setswitchinterval(_THREAD_TURN_SECONDS)

    async def run() -> None:
        with closing(Readers(home.database)) as readers:
            backend = _create_backend(home, store, options, config, declared)
            fleet = await _discover(store, backend, options, declared)
            # What is loaded by now stays for good, and each full collection would walk all of it.
            gc.freeze()
            core = Core(store, readers, backend, SystemClock(), fleet, config)
            await _serve(home, core, options.config, accepted)

    with closing(Store(home.database)) as store:
        try:
            asyncio.run(run())
        except* (EvenhandError, sqlite3.DatabaseError) as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, sqlite3.DatabaseError):
                error = InputError(store.database.describe(error))
            raise error from None


def _create_backend(
    home: Home, store: Store, options: Options, config: Config, declared: Cluster
) -> Backend:
    name, (server, last_name) = options.backend, store.machines.server()
    homes = {run.name: run.machine for run in store.runs.open()}
    if name != last_name and homes:
        raise InputError(f"Jobs still run on the {last_name} back end. Use it until they end.")
    if name == "local":
        computer = ThisMachine(declared.machines, [each.machine for each in store.machines.all()])
        return LocalBackend(home.path / "runner", computer, HostRules.of(config), home.socket)
    if not find_spec(name):
        raise InputError(
            f"--backend {name} needs the extra evenhand[{name}]. "
            f"In a clone of evenhand, run `pip install '.[{name}]'`."
        )
    if name == "libvirt":
        from evenhand.backends.libvirt.backend import LibvirtBackend

        return LibvirtBackend(options.hosts or (), server, config, homes)
    return _on_ray(home, options, server, config, homes.values(), has_served=name == last_name)


def _on_ray(
    home: Home,
    options: Options,
    server: str,
    config: Config,
    expected: Iterable[str],
    *,
    has_served: bool,
) -> Backend:
    node = NodeConfig.read(NODE_FILE) if config.shared and NODE_FILE.exists() else None
    # Ray reads these when it is imported. By default, a wrong token takes a minute to be refused,
    # and a minute without the head ends this process.
    os.environ.update(ray_environment() if node else {})
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "3")
    os.environ.setdefault("RAY_gcs_rpc_server_reconnect_timeout_s", "1000000")
    from evenhand.backends.ray.backend import RayBackend, Rejoining

    address = options.address or (node.head_address if node else None)
    rejoining = Rejoining(
        partial(_exec_new_server, home), has_served or bool(node), node.address if node else None
    )
    return RayBackend(address, server, config, expected, rejoining)


def _exec_new_server(home: Home) -> None:
    """Replace this process with a new server. To jobs and clients, it is like a restart."""
    sys.stderr.flush()
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):
            os.set_inheritable(descriptor, descriptor < 3)
    resource.setrlimit(resource.RLIMIT_NOFILE, usual_file_limits())
    command = [sys.executable, "-P", "-m", "evenhand", "serve", "--as-before"]
    os.execve(sys.executable, command, os.environ | {"EVENHAND_HOME": str(home.path)})


async def _discover(store: Store, backend: Backend, options: Options, declared: Cluster) -> Fleet:
    reports = await backend.discover()
    if options.backend != store.machines.server()[1]:
        with store.transaction():
            store.machines.change_backend(options.backend)
    known = [] if options.backend == "local" else store.machines.all()
    # A host that never answered is known only while the configuration lists it.
    known = [each for each in known if each.machine.capacity]
    return Fleet({}, declared.in_bytes | {MEMORY}).updated(known).updated(reports)


async def _serve(
    home: Home, core: Core, config_file: Path | None, accepted: Callable[[], None]
) -> None:
    controller = core.controller

    def stop() -> None:
        controller.close()
        for server in servers:
            server.should_exit = True

    def reload_on_signal() -> None:
        try:
            changed = settings.reload(core, config_file).changed
            notice(f"Reloaded. Changed: {', '.join(changed) or 'nothing'}.")
        except InputError as error:
            notice(str(error))

    config, cluster = controller.config, controller.fleet.cluster
    app = create_app(core, lambda: settings.reload(core, config_file), stop)
    protocol = Connections(lambda: controller.config.limits).protocol
    for warning in settings.warnings(core, config_file):
        notice(warning)
    with ExitStack() as stack:
        servers = {}
        if config.listen and config_file:
            port, tls = tcp_socket(config, config_file)
            servers[HttpServer(app, http=protocol, **tls)] = stack.enter_context(port)
        accepted()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, stop)
        loop.add_signal_handler(signal.SIGTERM, stop)
        loop.add_signal_handler(signal.SIGHUP, reload_on_signal)
        capacity = describe_amounts(cluster.totals, cluster.in_bytes)
        notice(f"Serving {capacity} with the policy {config.policy} at {home.socket}")
        # Last, since the socket is how `serve --background` knows that all went well.
        own = stack.enter_context(unix_socket(home, config.shared))
        servers[local := HttpServer(app, http=protocol)] = own
        if isinstance(controller.backend, Gateways):
            controller.backend.take_calls(local.accept)
        systemd.notify_ready()
        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(controller.backend.watch(controller))
            keeping = tasks.create_task(core.run_housekeeping())
            await asyncio.gather(*(server.serve([each]) for server, each in servers.items()))
            watching.cancel()
            keeping.cancel()
