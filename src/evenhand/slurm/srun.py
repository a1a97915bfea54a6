"""`srun`: a step of the job that it runs in, or of one that it makes."""

import math
import os
import signal
import socket
import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from evenhand.client import Client
from evenhand.model.errors import InputError
from evenhand.model.hostlist import compress_hosts, expand_hosts
from evenhand.protocol import slurm_variables as variables
from evenhand.protocol.job_request import absolute, own_umask
from evenhand.protocol.search import Match
from evenhand.protocol.slurm_variables import count_in
from evenhand.protocol.steps import Rank, Step
from evenhand.slurm.file_names import NO_POSITION, filled_in
from evenhand.slurm.job_options import (
    Options,
    from_variables,
    overridden,
    parse_value,
    read_job_line,
)
from evenhand.slurm.request import check_distribution, exported, shape_on
from evenhand.slurm.salloc import allocated, say

_FROM_THE_JOB = {
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_NTASKS_PER_GPU": "ntasks-per-gpu",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
}


def srun(words: list[str]) -> int:
    given, command = read_job_line("srun", words)
    if given.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone")
        return 0
    if not command:
        raise InputError("No command given to execute.")
    if ":" in command[:1]:
        raise InputError("evenhand has no heterogeneous jobs. Start each part by itself.")
    if given.get("input", "0").lower() not in ("0", "none", os.devnull):
        raise InputError("--input: only rank 0 reads input. Write `srun COMMAND < FILE`.")
    client, name = Client(), given.get("job-name") or Path(command[0]).name
    if match := _enclosing_job(client, given):
        inherited = {
            option: parse_value(option, value)
            for variable, option in _FROM_THE_JOB.items()
            if (value := os.environ.get(variable))
        }
        return _Step(client, match, inherited | given, given, os.environ).run(command, name)
    defaults = from_variables("SLURM", ("ACCOUNT", "PARTITION", "TIMELIMIT", "CONSTRAINT", "GRES"))
    options = {"job-name": name} | overridden(defaults, given)
    with allocated("srun", client, command, options) as held:
        (match,) = client.search(ids=[held.id], since=0)
        # These have chosen the job's machines, and the step has all of those.
        own = {
            k: v for k, v in options.items() if k not in ("nodes", "nodelist", "exclude", "time")
        }
        held.exit_code = _Step(client, match, own, {}, match.labels).run(command, name)
        if (job := client.job(held.id)).reason:
            say("srun", {}, f"error: Job {job.id}: {job.detail or job.reason}")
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
    """`given` are the options of this line alone, and `job_variables` the job's request."""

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

    def run(self, command: list[str], name: str) -> int:
        options, job = self._options, self._job
        check_distribution(options, self._nodes)
        is_own = os.environ.get("EVENHAND_JOB_ID") == job.id
        if limit := options.get("time"):
            # The follower passes SIGTERM on to the ranks.
            signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGTERM))
            signal.alarm(60 * math.ceil(limit / 60))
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
            on_exit=self._codes.__setitem__,
        )
        self._report_failures()
        return max([*self._codes.values(), code])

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
        options, given = self._options, self._given
        least, most = options.get("nodes", (1, len(self._among)))
        nodes, per_node = min(most, len(self._among)), options.get("ntasks-per-node")
        if nodes < least:
            raise self._refusal("More nodes requested than permitted")
        ranks = options.get("ntasks")
        if (
            not ranks
            and "ntasks-per-node" not in given
            and not (per_node and nodes < self._job.nodes)
        ):
            ranks = job_tasks
        ranks = ranks or shape_on(nodes, options).tasks
        if ranks < least:
            text = (
                f"Warning: can't run {ranks} processes on {least} nodes, setting nnodes to {ranks}"
            )
            say("srun", options, text)
        return min(nodes, ranks), ranks

    def _cpus_per_rank(self) -> int | None:
        """A step keeps others off its CPUs, and has all of its machines' unless it is exact."""
        options, cpus = self._options, variables.cpus_on_each(self._job)
        here, each = math.ceil(self._ranks / self._nodes), options.get("cpus-per-task", 1)
        if "overcommit" in options:
            return None
        if here * each > cpus:
            raise self._refusal("More processors requested than permitted")
        is_unbound = {"no", "none"} & {*options.get("cpu-bind", ())}
        # Inside a step, it would wait for that step's end.
        if is_unbound or options.keys() & {"overlap", "pty"} or "EVENHAND_STEP_ID" in os.environ:
            return None
        is_exact = "cpus-per-task" in options or self._given.keys() & {"exact", "exclusive"}
        return int(each if is_exact else cpus // here)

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
        return None if asked == held else int(asked // here)

    def _environment(self, is_own: bool) -> dict[str, str]:
        environment = exported(self._options.get("export", "ALL"))
        is_another = not is_own and os.environ.get("SLURM_JOB_ID") != str(self._job.task_number)
        if is_another and "SLURM_JOB_ID" in environment:
            environment = {k: v for k, v in environment.items() if not k.startswith("SLURM")}
        return environment | variables.job_variables(self._job, self._match.labels)

    def _adapt(self, step: Step, ranks: list[Rank]) -> list[Rank]:
        job, options, on_node = self._job, self._options, defaultdict[int, list[int]](list)
        for rank in ranks:
            on_node[rank.node].append(rank.rank)
            self._machine_of[rank.rank] = job.machines[rank.node]
        tasks = variables.repeated(list(map(len, on_node.values())))
        values = {
            **dict.fromkeys(("STEP_ID", "STEPID"), step.step - 1),
            **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), len(ranks)),
            **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(on_node)),
            **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), tasks),
            "STEP_NODELIST": compress_hosts(job.machines[node] for node in on_node),
            "CPUS_PER_TASK": options.get("cpus-per-task"),
            "NTASKS_PER_NODE": options.get("ntasks-per-node"),
            "JOB_NAME": self._given.get("job-name"),
            "LABELIO": 1 if "label" in options else None,
            "SRUN_COMM_HOST": socket.gethostname(),
            "LAUNCH_NODE_IPADDR": ranks[0].variables.get("MASTER_ADDR"),
            "UMASK": f"{own_umask():04o}",
        }
        common, places = variables.named(values), {node: n for n, node in enumerate(on_node)}
        adapted = []
        for rank in ranks:
            here, node = on_node[rank.node], places[rank.node]
            own = variables.rank_variables(job, rank.node, node, rank.rank - here[0], here)
            if devices := job.devices and job.devices[rank.node]:
                used = devices if rank.gpus is None else [devices[each] for each in rank.gpus]
                own["SLURM_STEP_GPUS"] = ",".join(map(str, used))
            own["EVENHAND_STEP_ID"] = str(step.step)
            output, error = (self._file(each, step, rank, node) for each in ("output", "error"))
            adapted.append(replace(rank, variables=common | own, output=output, error=error))
        return adapted

    def _file(self, option: str, step: Step, rank: Rank, node: int) -> str | None:
        job, pattern = self._job, self._options.get(option, "all")
        if pattern.lower() in ("all", "none"):
            return os.devnull if pattern.lower() == "none" else None
        number, _, position = job.id.partition("_")
        values = {
            "j": job.task_number,
            "J": f"{job.task_number}.{step.step - 1}",
            "s": step.step - 1,
        }
        values |= {"A": number, "a": position or NO_POSITION, "t": rank.rank, "n": node}
        values |= {"N": job.machines[rank.node], "u": job.account, "x": job.name.replace("/", "_")}
        return absolute(Path(self._options.get("chdir", "."), filled_in(pattern, values)))

    def _report_failures(self) -> None:
        for rank, code in sorted(self._codes.items()):
            is_signal = code - 128 in signal.valid_signals()
            how = signal.strsignal(code - 128) if is_signal else f"Exited with exit code {code}"
            if code:
                print(f"srun: error: {self._machine_of[rank]}: task {rank}: {how}", file=sys.stderr)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"Unable to create step for job {self._job.task_number}: {cause}")
