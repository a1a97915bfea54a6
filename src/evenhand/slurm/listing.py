"""Jobs as Slurm describes them."""

import math
import os
import re
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from evenhand.model.accounts import account_name, account_numbers
from evenhand.model.errors import InputError
from evenhand.model.hostlist import compress_hosts, expand_hosts
from evenhand.model.resource_names import CPU, GPU, MEMORY
from evenhand.protocol.connection import Connection
from evenhand.protocol.paging import search_pages
from evenhand.protocol.slurm_variables import count_in, cpus_on_each, partition_of, qos_of
from evenhand.protocol.terms import loosely
from evenhand.slurm.columns import size
from evenhand.slurm.getopt import listed

if TYPE_CHECKING:
    from evenhand.model.explanation import Forecast
    from evenhand.protocol.messages import Job
    from evenhand.protocol.search import Match
    from evenhand.protocol.steps import Step

NO_SCRIPT = {"batch": "no"}
"""The label of a job that `srun` or `salloc` holds."""
RECENT_SECONDS = 300
"""For how long `squeue` can list a job that has ended."""
INVALID_ID = "Invalid job id specified"
STATES = {
    "COMPLETING": "CG",
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETED": "CD",
    "CANCELLED": "CA",
    "FAILED": "F",
    "TIMEOUT": "TO",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    "OUT_OF_MEMORY": "OOM",
    # No job is ever in these.
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "REQUEUED": "RQ",
    "REQUEUE_HOLD": "RH",
    "RESIZING": "RS",
    "REVOKED": "RV",
    "SPECIAL_EXIT": "SE",
    "STOPPED": "ST",
}
_PLAIN = {"waiting": "PENDING", "running": "RUNNING", "done": "COMPLETED", "cancelled": "CANCELLED"}
_FAILURES = {
    "timeout": "TIMEOUT",
    "oom": "OUT_OF_MEMORY",
    "lost": "NODE_FAIL",
    "evicted": "PREEMPTED",
}
_REASONS = {
    "held": "JobHeldUser",
    "dependency": "Dependency",
    "array_limit": "JobArrayTaskLimit",
    "begin": "BeginTime",
    "timeout": "TimeLimit",
    "oom": "OutOfMemory",
    "lost": "NodeDown",
    "out_of_touch": "NodeDown",
    "start": "JobLaunchFailure",
}
# Slurm counts every resource but CPUs and memory as it does GPUs.
_QUOTAS = {
    "max_running": {GPU: "AssocMaxJobsLimit"},
    "max_held": {CPU: "AssocGrpCpuLimit", MEMORY: "AssocGrpMemLimit", GPU: "AssocGrpGRES"},
    "allowance": {
        CPU: "AssocGrpCPUMinutesLimit",
        MEMORY: "AssocGrpMemMinutes",
        GPU: "AssocGrpGRESMinutes",
    },
}
_JOB_AND_STEP = r"([0-9]{1,18}(?:_[0-9]{1,18}|_\[[-0-9,:%]+\])?)(?:_\*)?(?:\.([0-9]{1,9}|[a-z]+))?"
_DEPENDENCIES = {"success": "afterok", "failure": "afternotok", "end": "afterany"}


class JobRow:
    """A row of Slurm's listings: a task, or all the tasks of an array that have yet to start."""

    def __init__(self, content: dict[str, Any]) -> None:
        self.match: Match = loosely(content)
        self.job: Job = loosely(content["job"], "forecast")
        self.steps: list[Step] = list(map(loosely, content["steps"]))
        self.labels = self.match.labels
        self.number, _, self.position = self.job.id.partition("_")
        self.is_array_range = not (self.match.positions or "0").isdecimal()
        if self.is_array_range:
            throttle = f"%{self.match.at_once}" if self.match.at_once else ""
            self.position = f"{self.match.positions}{throttle}"

    @property
    def id(self) -> str:
        return f"{self.number}_[{self.position}]" if self.is_array_range else self.job.id

    @property
    def raw_id(self) -> int:
        return int(self.number) if self.is_array_range else self.job.task_number

    @property
    def state(self) -> str:
        job = self.job
        if job.state == "running" and job.reason not in (None, "moving", "out_of_touch"):
            return "COMPLETING"
        return _PLAIN.get(job.state) or _FAILURES.get(job.reason or "", "FAILED")

    @property
    def reason(self) -> str:
        job = self.job
        if job.state == "waiting":
            return _REASONS.get(job.reason or "") or _reason_in_line(job.forecast)
        if job.state == "cancelled" and job.reason == "dependency":
            return "DependencyNeverSatisfied"
        usual = "NonZeroExitCode" if job.state == "failed" else "None"
        return _REASONS.get(job.reason or "", usual)

    @property
    def restarts(self) -> int:
        """How often the job was requeued. `attempt` counts only those that have started."""
        return max(self.job.attempt - 1, 0) if self.started else self.job.attempt

    @property
    def started(self) -> float | None:
        """When the job started. None for one that was requeued and waits again."""
        return None if self.job.state == "waiting" else self.job.started

    @property
    def expected_start(self) -> float | None:
        job = self.job
        return self.started or (job.forecast.likely if job.forecast else job.begin)

    @property
    def expected_end(self) -> float | None:
        start, limit = self.expected_start, self.job.time_limit
        return self.job.ended or (start + limit if start and limit else None)

    @property
    def elapsed(self) -> float:
        return (self.job.ended or time.time()) - self.started if self.started else 0

    @property
    def seconds_waited(self) -> int:
        return int((self.started or self.job.ended or time.time()) - self.job.submitted)

    @property
    def nodes(self) -> str:
        return compress_hosts(self.job.machines) if self.started else ""

    @property
    def partition(self) -> str:
        names = partition_of(self.job, self.labels)
        return names.partition(",")[0] if self.started else names

    @property
    def qos(self) -> str:
        return qos_of(self.job)

    @property
    def cpus(self) -> int:
        return cpus_on_each(self.job) * self.job.nodes

    @property
    def tasks(self) -> int:
        return count_in(self.labels, "SLURM_NTASKS") or self.job.nodes

    @property
    def cpus_per_task(self) -> int:
        return count_in(self.labels, "SLURM_CPUS_PER_TASK") or 1

    @property
    def memory(self) -> str:
        """The memory for each machine, or for each CPU if it was asked for so."""
        per_cpu = count_in(self.labels, "SLURM_MEM_PER_CPU")
        return size(per_cpu << 20 if per_cpu else self.job.resources.get(MEMORY, 0))

    @property
    def gres(self) -> str:
        model = "".join(f":{each}" for each in self.job.gpu_models[:1])
        return ",".join(
            f"gres/{name}{model if name == GPU else ''}:{amount:g}"
            for name, amount in self.job.resources.items()
            if name not in (CPU, MEMORY)
        )

    @property
    def tres(self) -> str:
        totals = {name: amount * self.job.nodes for name, amount in self.job.resources.items()}
        return tres_of(totals, node=self.job.nodes)

    @property
    def dependency(self) -> str:
        needs = self.match.waits_for.items()
        return ",".join(f"{_DEPENDENCIES[need]}:{id}(unfulfilled)" for id, need in needs)

    @property
    def exit_code(self) -> str:
        """`CODE:SIGNAL`. A script's own exit with 128 + N cannot be told from the signal N."""
        return "0:0" if self.state in ("CANCELLED", "TIMEOUT") else code_of(self.job.exit_code)

    @property
    def is_batch(self) -> bool:
        return not NO_SCRIPT.items() <= self.labels.items()

    @property
    def command(self) -> str:
        is_wrapped = self.job.command[:2] == ["/bin/sh", "-c"]
        return "(null)" if is_wrapped or not self.job.command else " ".join(self.job.command)

    def is_in(self, partitions: Iterable[str]) -> bool:
        return bool({*partition_of(self.job, self.labels).split(",")}.intersection(partitions))


def _reason_in_line(forecast: "Forecast | None") -> str:
    if forecast and forecast.quota:
        quota: Any = forecast.quota
        return _QUOTAS[quota["kind"]].get(quota["resource"]) or _QUOTAS[quota["kind"]][GPU]
    return "Priority" if forecast and (forecast.place or 0) > 1 else "Resources"


def find(connection: Connection, **wanted: Any) -> list[JobRow]:
    """Ask the server for jobs. The arguments are those of a `Search`."""
    return list(map(JobRow, search_pages(connection, wanted)))


def narrowed(rows: list[JobRow], given: dict[str, list[str]]) -> list[JobRow]:
    """The rows that pass `--partition`, `--account` and `--nodelist`."""
    partitions, teams = listed(given, "partition"), listed(given, "account")
    hosts = {*expand_hosts(",".join(given.get("nodelist", ())))}
    return [
        row
        for row in rows
        if (not partitions or row.is_in(partitions))
        and (not teams or row.job.team in teams)
        and (not hosts or (row.started and hosts.intersection(row.job.machines)))
    ]


def job_id(text: str) -> tuple[str, str | None]:
    """The job, and the step that follows its dot."""
    if not (match := re.fullmatch(_JOB_AND_STEP, text)):
        raise InputError(f"Invalid job id {text:.80}")
    return match[1], match[2]


def states_named(names: Iterable[str]) -> set[str]:
    known = {code: name for name, code in STATES.items()} | {name: name for name in STATES}
    wanted = {name.upper() for name in names}
    for name in wanted - known.keys() - {"ALL"}:
        raise InputError(f"Invalid job state specified: {name:.80}. Use {', '.join(STATES)}.")
    return set(STATES) if "ALL" in wanted else {known[name] for name in wanted}


def users_named(names: Iterable[str]) -> list[str]:
    """The names, with each uid replaced by its account's."""
    return [
        account_name(int(name)) if re.fullmatch("[0-9]{1,10}", name) else name for name in names
    ]


def uid_of(account: str) -> int:
    return account_numbers([account]).get(account, os.getuid())


def code_of(code: int | None) -> str:
    return f"0:{code - 128}" if code and 128 < code < 160 else f"{code or 0}:0"


def tres_of(amounts: dict[str, float], **more: int) -> str:
    parts = {"cpu": math.ceil(amounts.get(CPU, 0)), "mem": size(amounts.get(MEMORY, 0)), **more}
    parts |= {f"gres/{name}": f"{n:g}" for name, n in amounts.items() if name not in (CPU, MEMORY)}
    return ",".join(f"{name}={value}" for name, value in parts.items() if value not in (0, "0"))
