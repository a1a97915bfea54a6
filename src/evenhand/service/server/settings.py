"""The server's configuration: reading it, and reading it again while the server runs."""

import os
from pathlib import Path

from evenhand.engine.policy import checked
from evenhand.model.config import Config
from evenhand.model.errors import InputError, located
from evenhand.model.machines import Cluster
from evenhand.model.notices import notice
from evenhand.model.resource_names import MEMORY
from evenhand.protocol.cluster import Reloaded
from evenhand.service.queries.rules import config_warnings
from evenhand.service.server.core import Core
from evenhand.traces.formats import read_cluster

_NEED_A_RESTART = (
    "shared",
    "listen",
    "tls_certificate",
    "tls_key",
    "cgroups",
    "max_threads",
    "job_tmp",
    "gpus",
    "ray",
    "libvirt",
)


def read_config(file: Path | None) -> Config:
    config = checked(Config.read(file) if file else Config(), str(file))
    if config.shared and os.geteuid() != 0:
        raise InputError(
            f"{file}, shared: only root can run jobs as other accounts. "
            "Start the server as root, or remove the key."
        )
    return config


def read_declared(file: Path) -> Cluster:
    cluster = read_cluster(file)
    if cluster.totals.get(MEMORY) and MEMORY not in cluster.in_bytes:
        raise InputError(f"{cluster.source}, column memory: real machines need a unit. Write 16G.")
    return cluster


def warnings(core: Core, file: Path | None) -> list[str]:
    found = config_warnings(core.controller.config, core.controller.fleet.cluster)
    return [*(f"{file}, {warning}" for warning in found), *core.warnings()]


def reload(core: Core, file: Path | None) -> Reloaded:
    controller = core.controller
    if file is None:
        raise InputError("The server was started without --config. Restart it with one.")
    try:
        old, new = controller.config, read_config(file)
        changed = [key for key in Config.model_fields if getattr(old, key) != getattr(new, key)]
        if fixed := [key for key in changed if key in _NEED_A_RESTART]:
            raise InputError(f"{file}: a change to {', '.join(fixed)} needs a restart.")
        with located(str(file)):
            controller.reconfigure(controller.fleet, new)
    except InputError as error:
        raise InputError(f"{error} The old configuration stays in force.") from None
    found = warnings(core, file)
    for warning in found:
        notice(warning)
    return Reloaded(changed, found)
