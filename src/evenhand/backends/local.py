"""Jobs as processes on this machine, through its runner."""

import asyncio
import socket
import time
from dataclasses import replace
from pathlib import Path

from evenhand.backends import hooks
from evenhand.backends.contract import (
    Exit,
    GpuUse,
    Launch,
    LogRequest,
    MachineListener,
    MachineReport,
    Measured,
)
from evenhand.backends.gpus import grants
from evenhand.backends.gpus.meter import Meter
from evenhand.backends.gpus.nvml import utilisation
from evenhand.backends.gpus.outsiders import FAULT, outsiders
from evenhand.backends.host_rules import HostRules
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.link import RunnerLink
from evenhand.backends.this_machine import Part, ThisMachine
from evenhand.backends.user_files import read_as
from evenhand.model.errors import InputError, ServiceError
from evenhand.model.machines import Safeguard
from evenhand.model.outsiders import Outsider
from evenhand.model.process_files import socket_address
from evenhand.model.resource_names import GPU

_GPU_POLL_SECONDS = 2.0
# Each report of the GPUs' use costs the server a write.
_POLLS_PER_REPORT = 5


class LocalBackend:
    fences_runs = False

    def __init__(self, folder: Path, computer: ThisMachine, rules: HostRules, server: Path) -> None:
        """`server` is the socket on this machine that jobs call."""
        self._server = {"EVENHAND_SERVER": str(server)}
        self.folder = RunnerFolder(folder)
        self.folder.create()
        self._link = RunnerLink(self.folder, rules.use_cgroups)
        self._computer, self._rules = computer, rules
        self.offer = computer.offer()
        self._meter = Meter()
        self._measured: Measured = lambda _: None

    async def discover(self) -> list[MachineReport]:
        await self._link.connect()
        return await asyncio.to_thread(self._reports)

    async def watch(self, listener: MachineListener) -> None:
        def connected() -> None:
            # A new runner may have other safeguards than the last.
            listener.found(self._reports())
            listener.connected(None)

        def exited(exits: list[Exit]) -> None:
            self._report_use(self._meter.drop(exit.run for exit in exits))
            listener.exited(exits)

        polls = 0
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._link.listen(connected, exited))
            while self.offer.inventory.gpus or self.offer.inventory.fault:
                await asyncio.sleep(_GPU_POLL_SECONDS)
                self.offer = await asyncio.to_thread(self._computer.offer)
                listener.found(await asyncio.to_thread(self._reports))
                self._meter.add(await asyncio.to_thread(self._utilisation), time.time())
                if not (polls := polls + 1) % _POLLS_PER_REPORT:
                    self._report_use(self._meter.take())

    def report_gpu_use(self, measured: Measured) -> None:
        self._measured = measured

    def start(self, launch: Launch) -> None:
        self._meter.watch(launch, time.time())
        rules = {"max_threads": self._rules.max_threads, "tmp_parent": self._rules.tmp_parent}
        launch = self._with_gpus(launch)
        environment = {"environment": launch.environment | self._server}
        self._link.send({"start": vars(launch) | rules | environment})

    def stop(self, machine: str, run: str, *, evicting: bool = False, note: str = "") -> None:
        self._link.send({"stop": run, "evicting": evicting, "note": note})

    def weigh(self, machine: str, bids: dict[str, int]) -> None:
        self._link.send({"weigh": bids, "machine": machine})

    def forget(self, run: str) -> None:
        # An order to start it may have been repeated after its exit.
        self._meter.drop([run])
        self._link.send({"forget": run})

    async def read_log(self, request: LogRequest) -> bytes:
        if request.file:
            return await read_as(request.account, request.file, request.offset, request.most)
        return self.folder.read_log(request.run, request.stderr, request.offset, request.most)

    async def reach(self, machine: str, run: str) -> socket.socket:
        if not (self.folder.is_kept(run) and (pid := self.folder.keeper(run))):
            raise ServiceError(f"The job is starting or ending on {machine}. Try again.")
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            connection.connect(socket_address(self.folder.keeper_socket(pid)))
        except FileNotFoundError:
            connection.close()
            raise InputError(
                "The job was started by an older evenhand, or on a full disk, so it can only be "
                "cancelled or requeued."
            ) from None
        except OSError as error:
            connection.close()
            raise ServiceError(f"The job does not answer on {machine}: {error.strerror}.") from None
        return connection

    async def prune(self, age: float) -> None:
        await asyncio.to_thread(self.folder.prune_logs, age)

    async def check(self, machine: str, line: str, timeout: float) -> str | None:
        return await asyncio.to_thread(hooks.run, line, {"EVENHAND_MACHINE": machine}, timeout)

    def _report_use(self, uses: list[GpuUse]) -> None:
        if uses:
            self._measured(uses)

    def _utilisation(self) -> dict[tuple[str, int], int | None]:
        return {
            (name, device): utilisation(gpu)
            for name, part in self.offer.parts.items()
            for device, gpu in enumerate(part.gpus)
        }

    def _with_gpus(self, launch: Launch) -> Launch:
        parts, all_gpus = self.offer.parts, self.offer.inventory.gpus
        offered = parts[launch.machine].gpus if launch.machine in parts else []
        own = [offered[each] for each in launch.devices if each < len(offered)]
        isolated = self._isolates_gpus()
        if len(own) < len(launch.devices):
            variables = {"CUDA_VISIBLE_DEVICES": ",".join(map(str, launch.devices))}
        elif all_gpus or any(part.machine.capacity.get(GPU) for part in parts.values()):
            by_uuid = self._rules.gpus_by_uuid
            variables = grants.variables(own, all_gpus, isolated=isolated, by_uuid=by_uuid)
        else:
            return launch
        hidden = grants.devices_of_others(own, all_gpus) if isolated else []
        return replace(launch, environment=launch.environment | variables, hidden_devices=hidden)

    def _isolates_gpus(self) -> bool:
        """Whether jobs' GPUs are hidden from one another. NVML must know each declared GPU."""
        gpus, fault = self.offer.inventory
        parts = self.offer.parts.values()
        are_known = fault or all(part.gpus for part in parts if part.machine.capacity.get(GPU))
        is_able = "gpu_isolation" in self._link.safeguards and grants.can_isolate(gpus)
        return self._rules.isolate_gpus and is_able and bool(are_known and (gpus or fault))

    def _reports(self) -> list[MachineReport]:
        runs = self.folder.runs() if self.offer.inventory.gpus else []
        keepers = set(filter(None, map(self.folder.keeper, runs)))
        return [
            MachineReport(
                part.machine,
                limits=self._link.limits,
                outsiders=self._outsiders(part, keepers),
                weighable_cpus=self._link.weighable_cpus,
                safeguards=self._safeguards(),
                warnings=self.offer.warnings + self._tmp_warnings(),
            )
            for part in self.offer.parts.values()
        ]

    def _outsiders(self, part: Part, keepers: set[int]) -> list[Outsider]:
        if self.offer.inventory.fault and (count := int(part.machine.capacity.get(GPU, 0))):
            return [Outsider(FAULT, devices=list(range(count)))]
        return outsiders(part.gpus, keepers, self._rules.exempt)

    def _safeguards(self) -> list[Safeguard]:
        in_force: list[Safeguard] = [
            each for each in self._link.safeguards if each != "gpu_isolation"
        ]
        if self._isolates_gpus():
            in_force.append("gpu_isolation")
        if self._rules.tmp_parent:
            in_force.append("own_tmpdir")
        return in_force

    def _tmp_warnings(self) -> list[str]:
        if (parent := self._rules.tmp_parent) and not Path(parent).is_dir():
            return [f"job_tmp is {parent}, which is no folder, so jobs cannot start. Make it."]
        return []
