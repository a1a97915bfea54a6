"""Jobs as processes on this machine, through its runner."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evenhand.backends import gpus, this_machine
from evenhand.backends.contract import Launch, Listener, LogRequest, MachineReport
from evenhand.backends.runner.folder import RunnerFolder
from evenhand.backends.runner.link import RunnerLink
from evenhand.backends.user_files import read_as
from evenhand.model.machines import GPU, Machine

_GPU_POLL_SECONDS = 2.0


class LocalBackend:
    """`declared` machines are parts of this one, and take its GPUs in order."""

    def __init__(self, folder: Path, declared: Sequence[Machine], use_cgroups: bool) -> None:
        self.folder = RunnerFolder(folder)
        self.folder.create()
        self._link = RunnerLink(self.folder, use_cgroups)
        found = gpus.find_gpus()
        self._machines = []
        self._gpus: dict[str, list[gpus.Gpu]] = {}
        for machine in declared or [this_machine.detect(found)]:
            count = int(machine.capacity.get(GPU, 0))
            own = self._gpus[machine.name] = found[:count] if count <= len(found) else []
            found = found[len(own) :]
            model = machine.gpu_model or this_machine.model(own)
            self._machines.append(replace(machine, gpu_model=model))
        self._has_gpus = bool(found) or any(each.capacity.get(GPU) for each in self._machines)

    async def discover(self) -> list[MachineReport]:
        await self._link.connect()
        return await asyncio.to_thread(self._reports)

    async def watch(self, listener: Listener) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._link.listen(lambda: listener.connected(None), listener.exited))
            while any(self._gpus.values()):
                await asyncio.sleep(_GPU_POLL_SECONDS)
                listener.found(await asyncio.to_thread(self._reports))

    def start(self, launch: Launch) -> None:
        environment = launch.environment
        if self._has_gpus:
            own = self._gpus.get(launch.machine, [])
            names = (own[each].uuid if each < len(own) else str(each) for each in launch.devices)
            environment = environment | {"CUDA_VISIBLE_DEVICES": ",".join(names)}
        self._link.send({"start": vars(launch) | {"environment": environment}})

    def stop(self, machine: str, run: str, *, evicting: bool = False) -> None:
        self._link.send({"stop": run, "evicting": evicting})

    def weigh(self, machine: str, bids: dict[str, int]) -> None:
        self._link.send({"weigh": bids, "machine": machine})

    def forget(self, run: str) -> None:
        self._link.send({"forget": run})

    async def read_log(self, request: LogRequest) -> bytes:
        if request.file:
            return await read_as(request.account, request.file, request.offset, request.most)
        return self.folder.read_log(request.run, request.stderr, request.offset, request.most)

    async def prune_logs(self, age: float) -> None:
        await asyncio.to_thread(self.folder.prune_logs, age)

    def _reports(self) -> list[MachineReport]:
        keepers = set(filter(None, map(self.folder.keeper, self.folder.runs())))
        return [
            MachineReport(
                machine,
                limits=self._link.limits,
                outsiders=gpus.outsiders(self._gpus[machine.name], keepers),
                weighable_cpus=self._link.weighable_cpus,
            )
            for machine in self._machines
        ]
