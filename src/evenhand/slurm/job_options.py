"""The options with which `sbatch`, `srun` and `salloc` ask for a job, and their values."""

import math
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

from evenhand.model import limits
from evenhand.model.errors import InputError, located
from evenhand.model.network import is_address
from evenhand.model.units import parse_amount, parse_slurm_time
from evenhand.protocol.slurm_variables import CLUSTER
from evenhand.slurm.getopt import Option, RefusalError, options_of, read_line, refusal_of

Options = dict[str, Any]
"""Parsed values, by the options' long names."""

_FOR_ALL = [
    *options_of(
        "job-name,J= cpus-per-task,c= cpus-per-gpu= ntasks,n= ntasks-per-node,tasks-per-node= "
        "ntasks-per-gpu= mem= mem-per-cpu= mem-per-gpu= gres= gpus,G= gpus-per-node= "
        "gpus-per-task= time,t= begin,b= chdir,D= constraint,C= nodelist,w= exclude,x= exclusive? "
        "hold,H signal= mail-type= mail-user= comment= wckey= mincpus= quiet,Q overcommit,O "
        "version,V help,h usage"
    ),
    *options_of("nodes,N=", note="Of a range, the fewest that can hold the job."),
    *options_of("partition,p=", note="Any name will do while none is configured."),
    *options_of("account,A=", note="A team. Any name will do while none is configured."),
    *options_of("dependency,d=", note="afterok, afternotok, afterany and singleton."),
    *options_of("nice?", note="Among your own jobs."),
    *options_of("licenses,L=", note="As a resource of the machine, for a job on one."),
    *options_of("distribution,m=", note="Only block, unless the job has one machine."),
    *options_of("clusters,cluster,M=", note=f"Only {CLUSTER}, or all."),
    *options_of("gpu-bind=", note="none, single:N, per_task:N or map_gpu:LIST."),
    *options_of("gres-flags=", note="Only disable-binding: no CPU is tied to a GPU."),
    *options_of("qos,q=", note="preemptible, or scavenger, is spare work. Others change nothing."),
    *options_of("time-min=", "no effect", "A job gets all of its time."),
    *options_of("oversubscribe,s", "no effect", "As in Slurm, unless a partition allows it."),
    *options_of("hint= threads-per-core= ntasks-per-core=", "no effect", "A CPU counts as a core."),
    *options_of("verbose,v wait-all-nodes= get-user-env?", "no effect"),
    *options_of("reservation=", "refused", "A team's window needs no option. Leave it out."),
    *options_of("deadline=", "refused", "Give --time, and cancel the job if it starts too late."),
    *options_of("nodefile,F=", "refused", "Give the names with --nodelist."),
    *options_of("priority=", "refused", "Use --nice, or `evenhand update --first`."),
    *options_of("prefer=", "refused", "Use --constraint."),
    *options_of("test-only", "refused", "Submit the job, and ask `evenhand why`."),
    *options_of(
        "acctg-freq= bb= bbf= cluster-constraint= container= contiguous core-spec,S= "
        "cores-per-socket= cpu-freq= delay-boot= extra= extra-node-info,B= gid= "
        "gpu-freq= gpus-per-socket= mcs-label= mem-bind= network= no-kill,k? "
        "ntasks-per-socket= power= profile= reboot segment= sockets-per-node= spread-job "
        "switches= thread-spec= tmp= tres-bind= tres-per-task= uid= use-min-nodes x11?",
        "refused",
    ),
]
_FILES = [
    *options_of("output,o= error,e= open-mode="),
    *options_of("export=", note="NONE keeps HOME, USER, LOGNAME, SHELL, PATH and LANG."),
    *options_of("propagate?", note="Only ALL."),
]
OPTIONS: dict[str, list[Option]] = {
    "sbatch": [
        *_FOR_ALL,
        *_FILES,
        *options_of("array,a= input,i= wrap= parsable wait,W no-requeue"),
        *options_of("requeue", note="Also when its machine is lost."),
        *options_of("kill-on-invalid-dep=", note="Only yes."),
        *options_of("ignore-pbs", "no effect", "#PBS lines are never read."),
        *options_of("batch= export-file=", "refused"),
    ],
    "srun": [
        *_FOR_ALL,
        *_FILES,
        *options_of(
            "label,l pty? jobid= exact overlap relative,r= kill-on-bad-exit,K? immediate,I? "
            "wait,W= preserve-env,E"
        ),
        *options_of("input,i=", note="Only none, or 0."),
        *options_of("mpi=", note="Only none: there is no PMI."),
        *options_of("cpu-bind,cpu_bind=", note="none, cores or threads. No maps or masks."),
        *options_of("unbuffered,u whole", "no effect"),
        *options_of("multi-prog", "refused", "Choose the program by $SLURM_PROCID."),
        *options_of(
            "accel-bind= bcast? epilog= het-group= prolog= resv-ports? task-epilog= task-prolog=",
            "refused",
        ),
    ],
    "salloc": [
        *_FOR_ALL,
        *options_of("no-shell immediate,I?"),
        *options_of("bell no-bell", "no effect"),
    ],
}

_VARIABLES = (
    "ACCOUNT ARRAY_INX CLUSTERS CONSTRAINT CONTAINER CORE_SPEC CPUS_PER_GPU DISTRIBUTION ERROR "
    "EXCLUSIVE EXPORT GPU_BIND GPU_FREQ GPUS GPUS_PER_NODE GPUS_PER_TASK GRES GRES_FLAGS INPUT "
    "JOB_NAME MEM_BIND MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE NETWORK NO_REQUEUE OPEN_MODE OUTPUT "
    "OVERCOMMIT PARTITION QOS REQUEUE RESERVATION SIGNAL SPREAD_JOB TIMELIMIT WAIT WCKEY"
)
"""The environment variables that stand for an option, without their SBATCH_ or SALLOC_."""
_NAMED_OTHERWISE = {
    "ARRAY_INX": "array",
    "EXPORT_ENV": "export",
    "KILL_BAD_EXIT": "kill-on-bad-exit",
    "LABELIO": "label",
    "MEM_PER_NODE": "mem",
    "MPI_TYPE": "mpi",
    "NNODES": "nodes",
    "TIMELIMIT": "time",
}
MEMORIES = "mem", "mem-per-cpu", "mem-per-gpu"
REQUEUES = "requeue", "no-requeue"
NO_HETEROGENEOUS_JOBS = "evenhand has no heterogeneous jobs. Ask for each part by itself."
_MAIL_TYPES = {
    "begin": ["start"],
    "end": ["end"],
    "fail": ["fail"],
    "all": ["start", "end", "fail"],
    **{f"time_limit{part}": ["limit"] for part in ("", "_90", "_80", "_50")},
    **{name: [] for name in ("none", "requeue", "array_tasks", "invalid_depend", "stage_out")},
}
_GPU_BINDING = r"none|(single|per_task):[1-9][0-9]{0,3}|map_gpu:[0-9]{1,4}(,[0-9]{1,4})*"
_NO_PMI = (
    "There is no PMI, so srun cannot start MPI's ranks. On one machine, run mpirun in the script."
)


def read_job_line(command: str, words: list[str]) -> tuple[Options, list[str]]:
    """The options, and the command after them. Slurm exits with 255 for any fault but a count's."""
    options: Options = {}
    name = ""
    try:
        given, rest = read_line(command, words, OPTIONS[command], takes_a_command=True)
        for name, values in given.items():
            value = parse_value(name, values[-1], is_strict=True)
            options = overridden(options, {name: value}, REQUEUES)
    except InputError as error:
        raise RefusalError(str(error), 1 if _PARSERS.get(name) is parse_count else 255) from None
    # A script's own arguments may have a colon.
    if ":" in (rest if command == "srun" else rest[:1]):
        raise InputError(NO_HETEROGENEOUS_JOBS)
    return options, rest


def from_variables(command: str, prefix: str, names: str = _VARIABLES) -> Options:
    """The options that variables such as SBATCH_PARTITION set."""
    known = {each.name: each for each in OPTIONS[command]}
    options: Options = {}
    for name in names.split():
        option = known.get(_NAMED_OTHERWISE.get(name) or name.lower().replace("_", "-"))
        value = os.environ.get(f"{prefix}_{name}")
        if not (option and value) or (not option.value and value.lower() in ("0", "no")):
            continue
        with located(f"{prefix}_{name}"):
            if option.support == "refused":
                raise InputError(refusal_of(option))
            options[option.name] = parse_value(option.name, value if option.value else "")
    return options


def overridden(earlier: Options, later: Options, *exclusive_groups: Iterable[str]) -> Options:
    """Merge options. One in `later` also removes the earlier ones of its exclusive group."""
    lost = {name for group in exclusive_groups if later.keys() & group for name in group}
    return {name: value for name, value in earlier.items() if name not in lost} | later


def parse_value(name: str, value: str, *, is_strict: bool = False) -> Any:
    with located(f"--{name}"):
        if is_strict and name == "gres":
            _check_distinct(value)
        return _PARSERS.get(name, str)(value)


def parse_count(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < least:
        raise InputError(f"{text!r:.80} is not a count. Write a whole number from {least} up.")
    return int(text)


def _nodes(text: str) -> tuple[int, int]:
    least, _, most = text.partition("-")
    return parse_count(least), parse_count(most or least, parse_count(least))


def parse_memory(text: str) -> float:
    amount = parse_amount(text)
    return amount.value if amount.in_bytes else amount.value * 2**20


def whole_minutes(seconds: float | None) -> int | None:
    """Round seconds up to whole minutes, as Slurm does. The result is in seconds."""
    return 60 * math.ceil(seconds / 60) if seconds else None


def parse_gpus(text: str) -> tuple[str, float]:
    model, _, count = text.rpartition(":")
    return model, parse_amount(count).value


def _gres(text: str) -> dict[str, tuple[str, float]]:
    found = {}
    for entry in () if text.lower() in ("none", "") else text.lower().split(","):
        name, _, rest = entry.removeprefix("gres/").removeprefix("gres:").partition(":")
        has_count = re.fullmatch(r"[0-9.]+[kmgtp]?", rest.rpartition(":")[2])
        found[name] = parse_gpus(rest) if has_count else (rest, 1.0)
    return found


def _check_distinct(gres: str) -> None:
    if len(_gres(gres)) < len(gres.split(",")) and "," in gres:
        raise InputError(f"{gres!r:.80} names a resource twice. Ask for one kind of each.")


def parse_dependencies(text: str) -> dict[str, Any]:
    """The value of `--dependency`, as arguments for `Client.submit`."""
    found: dict[str, Any] = {}
    lists = {"afterok": "after", "afterany": "after_any", "afternotok": "after_failure"}
    for entry in filter(None, text.lower().split(",")):
        kind, *ids = f"afterany:{entry}".split(":") if entry[0].isdigit() else entry.split(":")
        if entry == "singleton":
            found["singleton"] = True
        elif kind in lists and ids and "?" not in entry and "+" not in entry:
            found.setdefault(lists[kind], []).extend(id.removesuffix("_*") for id in ids)
        else:
            # Ignoring it would start the job too early.
            raise InputError(
                f"evenhand cannot wait for {entry!r:.80}. Use afterok:ID, afternotok:ID, "
                "afterany:ID or singleton."
            )
    return found


def parse_nice(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", text or "100"):
        raise InputError(f"{text!r:.80} is not a whole number. Write one, such as 100.")
    return int(text or 100)


def priority_of(nice: int) -> int:
    return -max(min(nice, limits.MOST_PRIORITY), -limits.MOST_PRIORITY)


def _mail_types(text: str) -> list[str]:
    choose = _only(*_MAIL_TYPES)
    return [each for name in text.split(",") for each in _MAIL_TYPES[choose(name.strip())]]


def _signal(text: str) -> str:
    from evenhand.model.signals import parse_forewarning

    parse_forewarning(text)
    return text


def _begin(text: str) -> float:
    from evenhand.model.moments import parse_moment

    return parse_moment(text)


def _only(*choices: str, why: str = "") -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text.lower() not in choices:
            fix = why or f"It has {', '.join(filter(None, choices))}."
            raise InputError(f"evenhand has no {text!r:.80}. {fix}")
        return text.lower()

    return choose


def _cpu_bind(text: str) -> list[str]:
    choose = _only("q", "quiet", "v", "verbose", "no", "none", "cores", "threads", "rank")
    return list(map(choose, text.split(",")))


def _gpu_bind(text: str) -> str:
    if not re.fullmatch(_GPU_BINDING, binding := text.lower().removeprefix("verbose,")):
        raise InputError(
            f"evenhand has no {text!r:.80}. Use none, single:N, per_task:N or map_gpu:LIST."
        )
    return binding


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(
        ("cpus-per-task", "cpus-per-gpu", "ntasks", "ntasks-per-node", "ntasks-per-gpu", "mincpus"),
        parse_count,
    ),
    **dict.fromkeys(MEMORIES, parse_memory),
    **dict.fromkeys(("gpus", "gpus-per-node", "gpus-per-task"), parse_gpus),
    **dict.fromkeys(("gres", "licenses"), _gres),
    **dict.fromkeys(("time", "time-min"), parse_slurm_time),
    "nodes": _nodes,
    "dependency": lambda text: (text, parse_dependencies(text)),
    "nice": parse_nice,
    "signal": _signal,
    "begin": _begin,
    "mail-type": _mail_types,
    "mail-user": lambda text: text if is_address(text) else None,
    "relative": lambda text: parse_count(text, 0),
    "immediate": lambda text: parse_count(text or "1", 0),
    "kill-on-bad-exit": lambda text: _only("", "0", "1")(text) != "0",
    # It is a flag of sbatch's, and seconds to srun.
    "wait": lambda text: parse_count(text or "0", 0),
    "gpu-bind": _gpu_bind,
    "gres-flags": _only("disable-binding", why="No CPU is tied to a GPU. Leave it out."),
    "cpu-bind": _cpu_bind,
    "open-mode": _only("append", "truncate"),
    "exclusive": _only("", "user", "mcs", "topo"),
    "clusters": _only(CLUSTER, "all"),
    "propagate": _only("", "all"),
    "kill-on-invalid-dep": _only("yes"),
    "mpi": _only("none", "list", why=_NO_PMI),
}
