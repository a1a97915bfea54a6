"""One host and the life of its guests. Every call blocks, and is safe to repeat."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import libvirt

from evenhand.backends.contract import Exit, Launch, MachineReport
from evenhand.backends.libvirt import documents
from evenhand.backends.libvirt.cloud_init import seed_image
from evenhand.backends.libvirt.reboots import RebootWatch
from evenhand.backends.libvirt.records import is_overdue, note, record_of
from evenhand.backends.libvirt.volumes import OVERLAY, SEED, Volumes
from evenhand.model.config import LibvirtConfig
from evenhand.model.machines import Machine
from evenhand.model.outsiders import Outsider
from evenhand.model.resource_names import CPU, MEMORY

# A host that misses this many pings, this many seconds apart, counts as unreachable.
_KEEPALIVE = 5, 3


@dataclass(frozen=True)
class Survey:
    report: MachineReport
    needs_tending: dict[str, bool]
    """For each of our runs that has a domain here."""


class Host:
    def __init__(self, name: str, uri: str, server: str, config: LibvirtConfig) -> None:
        self.name, self.uri = name, uri
        self.prefix = f"evenhand-{server}-"
        self._server = server
        self._config = config
        self.connection = libvirt.open(uri)
        with suppress(libvirt.libvirtError):
            self.connection.setKeepAlive(*_KEEPALIVE)
        self.volumes = Volumes(self.connection, config.pool)
        self.hypervisor = documents.hypervisor_of(self.connection.getCapabilities())
        self.reboots = RebootWatch(self.connection, config.reboot_wait)

    def survey(self) -> Survey:
        _, megabytes, cpus, *_ = self.connection.getInfo()
        capacity = {
            CPU: math.floor(round(cpus * self._config.vcpus_per_cpu, 6)),
            MEMORY: max((megabytes << 20) - self._config.reserved_memory, 0),
        }
        outsiders, ours = [], {}
        for domain in self.connection.listAllDomains():
            try:
                record, (state, kilobytes, present, vcpus, _) = record_of(domain), domain.info()
                is_off = state == libvirt.VIR_DOMAIN_SHUTOFF
                self.reboots.observe(domain, state)
                if record.get("server") == self._server:
                    is_noted = "reason" in record or bool(record.get("stopped"))
                    ours[record["run"]] = is_off or is_noted or is_overdue(record)
                elif not is_off:
                    # Xen's own domain has every CPU, and may grow to all of the memory.
                    used = (
                        {CPU: vcpus, MEMORY: kilobytes << 10}
                        if domain.ID()
                        else {MEMORY: present << 10}
                    )
                    outsiders.append(Outsider(f"guest {domain.name()}", used))
            except libvirt.libvirtError as error:
                _unless_gone(error)
        outsiders.sort(key=lambda each: each.name)
        return Survey(
            MachineReport(Machine(self.name, capacity), self.uri, "libvirt", None, outsiders), ours
        )

    def find(self, run: str) -> Any:
        try:
            return self.connection.lookupByName(self.prefix + run)
        except libvirt.libvirtError as error:
            return _unless_gone(error)

    def start(self, launch: Launch) -> Exit | None:
        assert launch.guest
        run, name, volumes = launch.run, self.prefix + launch.run, self.volumes
        domain = self.find(run)
        if not domain and (launch.only_adopt or volumes.find(name + OVERLAY)):
            return self.tend(run)
        try:
            # The domain comes first: it claims the run, and has the record.
            domain = domain or self.connection.defineXML(self._domain_xml(launch))
            if not {"booted", "reason"} & record_of(domain).keys() and not domain.isActive():
                volumes.delete(name + OVERLAY, name + SEED)
                if launch.guest.ssh_keys:
                    volumes.write(name + SEED, seed_image(launch.guest, launch.account, name))
                volumes.create_overlay(name + OVERLAY, launch.guest.image or "", launch.guest.disk)
                note(domain, booted="yes")
                self.reboots.start(domain)
        except libvirt.libvirtError as error:
            if not self.connection.isAlive():
                raise
            return self.end(run, "start", f"Cannot start the guest on {self.name}: {error}")
        return None

    def tend(self, run: str) -> Exit | None:
        """Check a guest that should be running here, and restart or end it as needed."""
        if not (domain := self.find(run)):
            return Exit(run, time.time(), None, "lost", f"The guest is gone from {self.name}.")
        record, (state, cause) = record_of(domain), domain.state()
        if "reason" in record:
            return self.end(run, record["reason"])
        if state == libvirt.VIR_DOMAIN_SHUTOFF and "booted" in record:
            ending = self.reboots.tend_stopped(domain, record, cause)
            return self.end(run, ending.reason, ending.detail) if ending else None
        if is_overdue(record):
            return self.end(run, "timeout", grace=float(record["grace"]))
        if record.get("stopped"):
            note(domain, stopped="")
        return None

    def end(self, run: str, reason: str, detail: str = "", grace: float = 0) -> Exit:
        if not (domain := self.find(run)):
            return Exit(run, time.time(), None, reason, detail or None)
        if "reason" not in record_of(domain):
            note(domain, reason=reason, detail=detail)
        deadline = time.monotonic() + grace
        with suppress(libvirt.libvirtError):
            if grace:
                domain.shutdown()
            while domain.isActive() and time.monotonic() < deadline:
                time.sleep(0.2)
        if domain.isActive():
            domain.destroy()
        if "ended" not in record_of(domain):
            note(domain, ended=str(time.time()))
        record = record_of(domain)
        reason, detail = record["reason"], record["detail"]
        return Exit(
            run, float(record["ended"]), None if reason else 0, reason or None, detail or None
        )

    def forget(self, run: str) -> None:
        """Remove the domain. Unless its owner deleted the guest, its disk stays until pruned."""
        if domain := self.find(run):
            self.remove(run, with_disks=record_of(domain).get("reason") in ("stopped", "start"))

    def remove(self, run: str, *, with_disks: bool) -> None:
        if (domain := self.find(run)) and domain.isActive():
            domain.destroy()
        if with_disks:
            self.volumes.delete(self.prefix + run + OVERLAY, self.prefix + run + SEED)
        if domain := self.find(run):
            domain.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE)
        self.reboots.forget(self.prefix + run)

    def addresses(self, run: str) -> list[str]:
        sources = (
            libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE,
            libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP,
        )
        for source in sources if (domain := self.find(run)) else ():
            with suppress(libvirt.libvirtError):
                interfaces = domain.interfaceAddresses(source).values()
                if found := [each["addr"] for one in interfaces for each in one["addrs"] or ()]:
                    return found
        return []

    def _domain_xml(self, launch: Launch) -> str:
        name = self.prefix + launch.run
        expires = time.time() + (launch.time_limit or math.inf)
        record = {"server": self._server, "run": launch.run, "expires": str(expires)}
        record["grace"] = str(launch.eviction_grace)
        seed = self.volumes.path(name + SEED) if launch.guest and launch.guest.ssh_keys else None
        disks = self.volumes.path(name + OVERLAY), seed
        return documents.domain_xml(
            name, launch, self.hypervisor, disks, self._config.network, record
        )


def _unless_gone(error: Any) -> None:
    if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
        raise error
