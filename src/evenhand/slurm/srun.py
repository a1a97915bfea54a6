"""`srun`: a step of the job that it runs in, or of one that it makes."""

import math
import os
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evenhand.client import Client
from evenhand.model.errors import InputError
from evenhand.model.hostlist import compress_hosts, expand_hosts
from evenhand.model.resource_names import GPU
from evenhand.protocol import slurm_variables as variables
from evenhand.protocol.job_request import absolute, own_umask
from evenhand.protocol.search import Match
from evenhand.protocol.slurm_variables import count_in
from evenhand.protocol.steps import Rank, Step
from evenhand.slurm.file_names import NO_POSITION, filled_in
from evenhand.slurm.job_options import MEMORIES, Options, from_variables, overridden, read_job_line
from evenhand.slurm.request import check_distribution, exported, shape_on
from evenhand.slurm.salloc import allocated, say
from evenhand.slurm.step_timers import StepTimers

# The variables that stand for options, after SLURM_.
_STEP_VARIABLES = (
    "NTASKS_PER_NODE NTASKS_PER_GPU GPUS_PER_TASK CPUS_PER_TASK EXPORT_ENV KILL_BAD_EXIT CPU_BIND "
    "GPU_BIND EXACT OVERLAP OVERCOMMIT LABELIO MPI_TYPE OPEN_MODE WAIT"
)
_JOB_VARIABLES = (
    "ACCOUNT PARTITION TIMELIMIT CONSTRAINT GRES GPUS GPUS_PER_NODE CPUS_PER_GPU NTASKS NNODES "
    "MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE DEPENDENCY JOB_NAME QOS RESERVATION SIGNAL"
)
_ONLY_OF_THE_JOB = "nodes", "nodelist", "exclude", "time", "immediate"
"""Where `srun` makes its own job, these options apply to the job and not again to the step."""


def srun(words: list[str]) -> int:
    given, command = read_job_line("srun", words)
    if given.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone")
        return 0
    if not command:
        raise InputError("No command given to execute.")
    if given.get("input", "0").lower() not in ("0", "none", os.devnull):
        raise InputError("--input: only rank 0 reads input. Write `srun COMMAND < FILE`.")
    client, name = Client(), given.get("job-name") or Path(command[0]).name
    inherited = from_variables("srun", "SLURM", _STEP_VARIABLES)
    inherited |= from_variables("srun", "SRUN", "CPUS_PER_TASK EXPORT_ENV")
    if match := _enclosing_job(client, given):
        return _Step(client, match, inherited | given, given, os.environ).run(command, name)
    inherited |= from_variables("srun", "SLURM", _JOB_VARIABLES)
    options = overridden({"job-name": name} | inherited, given, MEMORIES)
    with allocated("srun", client, command, options) as held:
        (match,) = client.search(ids=[held.id], since=0)
        own = {key: value for key, value in options.items() if key not in _ONLY_OF_THE_JOB}
        step = _Step(client, match, own, {}, match.labels)
        held.exit_code = step.run(command, name)
        if (job := client.job(held.id)).reason:
            say("srun", {}, f"error: Job {job.id}: {job.detail or job.reason}")
        elif "pty" in own and not step.has_ended:
            # The terminal may be gone.
            with suppress(OSError):
                say("srun", {}, f"Job {job.id} ends with srun. `evenhand run --pty` can detach.")
    return held.exit_code


def _enclosing_job(client: Client, given: Options) -> Match | None:
    named = given.get("jobid") or os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID")
    if not (id := named or os.environ.get("EVENHAND_JOB_ID")):
        return None
    matches = client.search(ids=[id], apart=True)
    # A script that has removed Slurm's variables wants a job of its own.
    if not named and (not matches or "SLURM_SUBMIT_DIR" in matches[0].labels):
        return None
    if len(matches) != 1 or matches[0].job.state != "running":
        raise InputError(f"Unable to confirm allocation for job {id}: it is not running.")
    return matches[0]


class _Step:
    """One step. `options` include the inherited ones, and `given` are only the command line's."""

    def __init__(
        self,
        client: Client,
        match: Match,
        options: Options,
        given: Options,
        job_variables: Mapping[str, str],
    ) -> None:
        self._client, self._match, self._job = client, match, match.job
        self._options, self._given = options, given
        self._among = self._machines()
        self._nodes, self._ranks = self._extent(count_in(job_variables, "SLURM_NTASKS"))
        self._machine_of: dict[int, str] = {}
        self._codes: dict[int, int] = {}
        self._timers = StepTimers(self._job.id, options)

    @property
    def has_ended(self) -> bool:
        return bool(self._codes)

    def run(self, command: list[str], name: str) -> int:
        options, job = self._options, self._job
        check_distribution(options, self._nodes)
        is_own = os.environ.get("EVENHAND_JOB_ID") == job.id
        for resource in self._given.get("gres", {}).keys() - {GPU, *job.resources}:
            raise self._refusal(f"it has no {resource:.80}")
        self._timers.on_request(self._refusal("Requested nodes are busy"))
        code = self._client.run_step(
            command,
            id=None if is_own else job.id,
            ranks=self._ranks,
            nodes=self._nodes,
            among=self._among,
            cpus_per_rank=self._cpus_per_rank(),
            gpus_per_rank=self._gpus_per_rank(),
            name=name,
            label="label" in options,
            append=options.get("open-mode") == "append",
            keep_going=not options.get("kill-on-bad-exit"),
            folder=options.get("chdir"),
            environment=self._environment(is_own),
            pty="pty" in options,
            piped=options.get("input", "0") == "0",
            adapt=self._adapt,
            on_exit=self._on_exit,
        )
        self._report_failures()
        return max([*self._codes.values(), code])

    def _on_exit(self, rank: int, code: int) -> None:
        self._codes[rank] = code
        self._timers.on_exit()

    def _machines(self) -> list[int]:
        machines, options = self._job.machines, self._options
        only, avoided = (expand_hosts(options.get(name, "")) for name in ("nodelist", "exclude"))
        if strangers := [name for name in only if name not in machines]:
            raise self._refusal(f"{compress_hosts(strangers)} is not among its machines")
        first = options.get("relative", 0)
        among = [n for n, name in enumerate(machines) if name in (only or machines) and n >= first]
        among = [node for node in among if machines[node] not in avoided]
        return among[: options.get("nodes", [None])[0]] if "relative" in options else among

    def _extent(self, job_tasks: int | None) -> tuple[int, int]:
        """The step's numbers of machines and of ranks."""
        options, given = self._options, self._given
        least, most = options.get("nodes", (1, len(self._among)))
        nodes, per_node = min(most, len(self._among)), options.get("ntasks-per-node")
        if nodes < least:
            raise self._refusal("More nodes requested than permitted")
        # --ntasks-per-node beats the job's task count if it is given here, or on fewer machines.
        is_by_node = "ntasks-per-node" in given or (per_node and nodes < self._job.nodes)
        ranks = options.get("ntasks") or (None if is_by_node else job_tasks)
        ranks = ranks or shape_on(nodes, options).tasks
        if ranks < least:
            text = (
                f"Warning: can't run {ranks} processes on {least} nodes, setting nnodes to {ranks}"
            )
            say("srun", options, text)
        return min(nodes, ranks), ranks

    def _cpus_per_rank(self) -> int | None:
        """The CPUs to reserve for each rank, or None to share. Unless exact, a step takes all."""
        options, cpus = self._options, variables.cpus_on_each(self._job)
        here, each = math.ceil(self._ranks / self._nodes), options.get("cpus-per-task", 1)
        if "overcommit" in options:
            return None
        if here * each > cpus:
            raise self._refusal("More processors requested than permitted")
        if self._overlaps() or {"no", "none"} & {*options.get("cpu-bind", ())}:
            return None
        is_exact = options.keys() & {"cpus-per-task", "exact"} or "exclusive" in self._given
        return int(each if is_exact else cpus // here)

    def _overlaps(self) -> bool:
        # Inside a step, it would wait for that step's end.
        return bool(self._options.keys() & {"overlap", "pty"}) or "EVENHAND_STEP_ID" in os.environ

    def _gpus_per_rank(self) -> int | None:
        options, here = self._options, math.ceil(self._ranks / self._nodes)
        held = len(self._job.devices[0]) if self._job.devices else 0
        if "gpus-per-task" in options:
            return math.ceil(float(options["gpus-per-task"][1]))
        if not self._given.keys() & {"gres", "gpus", "gpus-per-node"}:
            return None
        asked = math.ceil(shape_on(self._nodes, self._given).gpus)
        if asked > held:
            raise self._refusal(f"it has {held} GPUs on each machine")
        if asked < held and asked % here:
            raise self._refusal("a part of its GPUs cannot be shared. Use --gpus-per-task")
        if asked == held and (asked % here or self._overlaps()):
            return None
        return int(asked // here)

    def _bound(self, rank: Rank, neighbours: list[Rank]) -> list[int] | None:
        """The GPUs that a rank sees, of those that the step has on its machine."""
        options, devices = self._options, self._job.devices
        binding = options.get("gpu-bind")
        if not devices or (not binding and "gpus-per-task" in options):
            return rank.gpus
        if not binding and "ntasks-per-gpu" in options:
            binding = f"single:{options['ntasks-per-gpu']}"
        pool = list(range(len(devices[rank.node])))
        if rank.gpus is not None:
            pool = [gpu for each in neighbours for gpu in each.gpus or ()]
        kind, _, numbers = (binding or "none").partition(":")
        if kind == "none" or self._ranks == 1 or not pool:
            return None if rank.gpus is None else pool
        local, counts = neighbours.index(rank), list(map(int, numbers.split(",")))
        if kind == "single":
            places = [local // counts[0] % len(pool)]
        elif kind == "per_task":
            places = list(range(local * counts[0], (local + 1) * counts[0]))
        else:
            places = [counts[local % len(counts)]]
        if max(places) >= len(pool):
            raise self._refusal(f"--gpu-bind={binding} needs more than its {len(pool)} GPUs")
        return [pool[place] for place in places]

    def _environment(self, is_own: bool) -> dict[str, str]:
        environment = exported(self._options.get("export", "ALL"))
        is_another = not is_own and os.environ.get("SLURM_JOB_ID") != str(self._job.task_number)
        if is_another and "SLURM_JOB_ID" in environment:
            environment = {k: v for k, v in environment.items() if not k.startswith("SLURM")}
        return environment | variables.job_variables(self._job, self._match.labels)

    def _adapt(self, step: Step, ranks: list[Rank]) -> list[Rank]:
        self._timers.on_start(step.step)
        job, on_node = self._job, defaultdict[int, list[Rank]](list)
        for rank in ranks:
            on_node[rank.node].append(rank)
            self._machine_of[rank.rank] = job.machines[rank.node]
        common, adapted = self._step_variables(step, on_node), []
        for node, neighbours in enumerate(on_node.values()):
            numbers = [rank.rank for rank in neighbours]
            for local, rank in enumerate(neighbours):
                own = common | variables.rank_variables(job, rank.node, node, local, numbers)
                gpus = self._bound(rank, neighbours)
                if devices := job.devices and job.devices[rank.node]:
                    used = devices if gpus is None else [devices[each] for each in gpus]
                    own["SLURM_STEP_GPUS"] = ",".join(map(str, used))
                output, error = (self._file(each, step, rank, node) for each in ("output", "error"))
                adapted.append(replace(rank, gpus=gpus, variables=own, output=output, error=error))
        return adapted

    def _step_variables(self, step: Step, on_node: dict[int, list[Rank]]) -> dict[str, str]:
        job, options, first = self._job, self._options, next(iter(on_node.values()))[0]
        counts = list(map(len, on_node.values()))
        sizes = {"NTASKS": sum(counts), "NPROCS": sum(counts), "NNODES": len(counts)}
        if "preserve-env" in options:
            sizes = {}
        values = {
            **sizes,
            **dict.fromkeys(("STEP_ID", "STEPID"), step.step - 1),
            **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), variables.repeated(counts)),
            "STEP_NUM_TASKS": sum(counts),
            "STEP_NUM_NODES": len(counts),
            "STEP_NODELIST": compress_hosts(job.machines[node] for node in on_node),
            "CPUS_PER_TASK": options.get("cpus-per-task"),
            "NTASKS_PER_NODE": options.get("ntasks-per-node"),
            "JOB_NAME": self._given.get("job-name"),
            "LABELIO": 1 if "label" in options else None,
            "SRUN_COMM_HOST": socket.gethostname(),
            "LAUNCH_NODE_IPADDR": first.variables.get("MASTER_ADDR"),
            "UMASK": f"{own_umask():04o}",
        }
        return variables.named(values) | {"EVENHAND_STEP_ID": str(step.step)}

    def _file(self, option: str, step: Step, rank: Rank, node: int) -> str | None:
        job, pattern = self._job, self._options.get(option, "all")
        if pattern.lower() in ("all", "none"):
            return os.devnull if pattern.lower() == "none" else None
        if pattern.isdecimal():
            # Only the rank of that number is heard.
            return None if pattern == str(rank.rank) else os.devnull
        number, _, position = job.id.partition("_")
        values = {
            "j": job.task_number,
            "J": f"{job.task_number}.{step.step - 1}",
            "s": step.step - 1,
            "A": number,
            "a": position or NO_POSITION,
            "t": rank.rank,
            "n": node,
            "N": job.machines[rank.node],
            "u": job.account,
            "x": job.name.replace("/", "_"),
        }
        return absolute(Path(self._options.get("chdir", "."), filled_in(pattern, values)))

    def _report_failures(self) -> None:
        for rank, code in sorted(self._codes.items()):
            is_signal = code - 128 in signal.valid_signals()
            how = signal.strsignal(code - 128) if is_signal else f"Exited with exit code {code}"
            if code:
                print(f"srun: error: {self._machine_of[rank]}: task {rank}: {how}", file=sys.stderr)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"Unable to create step for job {self._job.task_number}: {cause}")
