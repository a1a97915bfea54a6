"""Making the back end that `serve` was asked for."""

import os
from importlib.util import find_spec

from evenhand.backends.contract import Backend
from evenhand.backends.host_rules import HostRules
from evenhand.backends.local import LocalBackend
from evenhand.backends.this_machine import ThisMachine
from evenhand.model.config import Config
from evenhand.model.errors import InputError
from evenhand.model.home import Home
from evenhand.model.machines import Cluster
from evenhand.service.options import Options
from evenhand.service.store import Store


def create_backend(
    home: Home, store: Store, options: Options, config: Config, declared: Cluster
) -> Backend:
    name, (server, last_name) = options.backend, store.machines.server()
    homes = {run.name: run.machine for run in store.runs.open()}
    if name != last_name and homes:
        raise InputError(f"Jobs still run on the {last_name} back end. Use it until they end.")
    if name == "local":
        computer = ThisMachine(declared.machines, [each.machine for each in store.machines.all()])
        return LocalBackend(home.path / "runner", computer, HostRules.of(config))
    if not find_spec(name):
        raise InputError(
            f"--backend {name} needs the extra evenhand[{name}]. "
            f"In a clone of evenhand, run `pip install '.[{name}]'`."
        )
    if name == "libvirt":
        from evenhand.backends.libvirt.backend import LibvirtBackend

        return LibvirtBackend(options.hosts or (), server, config, homes)
    # Ray reads this when it is imported. By default, a wrong token takes a minute to be refused.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "3")
    from evenhand.backends.ray.backend import RayBackend

    return RayBackend(options.address, server, config, homes.values())
