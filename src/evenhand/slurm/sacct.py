"""`sacct`."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from evenhand.model.errors import InputError
from evenhand.model.hostlist import compress_hosts
from evenhand.model.resource_names import MEMORY
from evenhand.model.units import parse_duration
from evenhand.protocol.connection import Connection
from evenhand.protocol.slurm_variables import CLUSTER, cpus_on_each
from evenhand.slurm import columns, listing
from evenhand.slurm.columns import Field, date, long_limit, long_span, size
from evenhand.slurm.getopt import last, listed, options_of, read_line
from evenhand.slurm.listing import JobRow

OPTIONS = [
    *options_of(
        "account,accounts,A= allocations,X allusers,a array brief,b delimiter= endtime,E= "
        "format,fields,o= helpformat,e jobs,j= long,l name= nodelist,N= noheader,n parsable,p "
        "parsable2,P partition,r= starttime,S= state,s= user,uid,u= units= version,V help,h usage"
    ),
    *options_of("allclusters,L clusters,cluster,M= local noconvert verbose,v", "no effect"),
    *options_of("duplicates,D", "refused", "`evenhand show ID` lists a job's attempts."),
    *options_of("truncate,T", "refused", "`evenhand usage` sums up a period."),
    *options_of("json? yaml?", "refused", "Use `evenhand queue --all --json`."),
    *options_of("batch-script,B completion,c gid,group,g= qos,q= wckeys,W=", "refused"),
]
_FORMATS = {
    "brief": "jobid,state,exitcode",
    "long": "jobid,jobidraw,jobname,partition,maxrss,ntasks,alloccpus,elapsed,state,exitcode,"
    "reqmem,reqtres,alloctres",
    "": "jobid,jobname,partition,account,alloccpus,state,exitcode",
}
_UNMEASURED = (
    "AveCPU AveDiskRead AveDiskWrite AveRSS AveVMSize ConsumedEnergy DerivedExitCode Group "
    "MaxDiskRead MaxDiskWrite MaxRSSNode MaxRSSTask MaxVMSize Priority SystemCPU TRESUsageInAve "
    "TRESUsageInMax TRESUsageInTot UserCPU"
)
"""Fields that are printed empty, since a report that asks for them is still of use."""
_TERMINATED = 143
_CLOCK = r"(?:[-t ]?(?P<H>\d\d?)(?::(?P<M>[0-5]\d)(?::(?P<S>[0-5]\d))?)?)?"
_DAYS = (
    r"(?P<Y>\d{4})-(?P<m>\d\d?)-(?P<d>\d\d?)",
    r"(?P<m>\d\d)[/.]?(?P<d>\d\d)(?:[/.]?(?P<y>\d\d))?",
    "",
)


class _Row(NamedTuple):
    """A job, its script or one of its steps."""

    of: JobRow
    step: str | None
    name: str
    state: str
    exit_code: str
    started: float | None
    ended: float | None
    machines: list[str]
    tasks: int | None

    @property
    def elapsed(self) -> int:
        return int(self.ended or time.time()) - int(self.started) if self.started else 0

    @property
    def submitted(self) -> float | None:
        return self.started if self.step else self.of.job.submitted

    @property
    def nodes(self) -> int:
        return len(self.machines) or self.of.job.nodes

    @property
    def cpus(self) -> int:
        return cpus_on_each(self.of.job) * self.nodes

    @property
    def is_measured(self) -> bool:
        """Whether this row shows the whole job's use: the script's, or else the first step's."""
        return self.step == ("batch" if self.of.is_batch else "0")

    def tres(self, *, is_billed: bool) -> str:
        totals = {name: amount * self.nodes for name, amount in self.of.job.resources.items()}
        parts = listing.tres_of(totals, node=self.nodes).split(",")
        return ",".join(sorted([*parts, f"billing={self.cpus}"] if is_billed else parts))


def _of_job(value: Callable[[JobRow], object]) -> Callable[[_Row], object]:
    return lambda row: "" if row.step else value(row.of)


def _cpu_time(row: _Row) -> str:
    seconds = row.of.job.cpu_seconds if row.is_measured or not row.step else 0
    if seconds and seconds < 3600:
        return f"{int(seconds) // 60:02}:{seconds % 60:06.3f}"
    return long_span(seconds or 0)


def _fields(unit: str | None) -> list[Field]:
    def memory(amount: float | None, usual: str) -> str:
        if not (unit and amount):
            return usual
        scale = 1024 ** ("KMGTP".index(unit) + 1)
        return f"{amount / scale:.2f}".removesuffix(".00") + unit

    def peak(row: _Row) -> str:
        amount = row.of.job.peak_memory if row.is_measured else None
        return memory(amount, f"{int(amount) >> 10}K" if amount else "")

    def asked(each: JobRow) -> str:
        amount = each.job.resources.get(MEMORY, 0) * each.job.nodes
        return memory(amount, size(amount))

    def limit_in_minutes(each: JobRow) -> object:
        return int(each.job.time_limit // 60) if each.job.time_limit else "UNLIMITED"

    def dotted(id: Callable[[JobRow], object]) -> Callable[[_Row], str]:
        return lambda row: f"{id(row.of)}.{row.step}" if row.step else str(id(row.of))

    rows: list[tuple[str, int, Callable[[Any], object]]] = [
        ("Account", 10, lambda row: row.of.job.team or ""),
        ("AllocCPUS", 10, lambda row: row.cpus),
        ("AllocNodes", 10, lambda row: row.nodes),
        ("AllocTRES", 10, lambda row: row.tres(is_billed=not row.step) if row.started else ""),
        ("Cluster", 10, lambda _: CLUSTER),
        ("Comment", 14, _of_job(lambda each: each.labels.get("comment", ""))),
        ("Constraints", 19, _of_job(lambda each: each.job.constraint)),
        ("CPUTime", 10, lambda row: long_span(row.elapsed * row.cpus)),
        ("CPUTimeRAW", 10, lambda row: row.elapsed * row.cpus),
        ("Elapsed", 10, lambda row: long_span(row.elapsed)),
        ("ElapsedRaw", 10, lambda row: row.elapsed),
        ("Eligible", 19, lambda row: date(row.submitted, "Unknown")),
        ("End", 19, lambda row: date(row.ended, "Unknown")),
        ("ExitCode", 8, lambda row: row.exit_code),
        ("JobID", -12, dotted(lambda each: each.id)),
        ("JobIDRaw", -12, dotted(lambda each: each.raw_id)),
        ("JobName", 10, lambda row: row.name),
        ("MaxRSS", 10, peak),
        ("NCPUS", 10, lambda row: row.cpus),
        ("NNodes", 8, lambda row: row.nodes),
        ("NodeList", 15, lambda row: compress_hosts(row.machines) or "None assigned"),
        ("NTasks", 8, lambda row: row.tasks or ""),
        ("Partition", 10, _of_job(lambda each: each.partition)),
        ("Planned", 10, _of_job(lambda each: long_span(each.seconds_waited))),
        ("QOS", 10, _of_job(lambda row: row.qos)),
        ("Reason", 22, _of_job(lambda each: each.reason if not each.started else "None")),
        ("ReqCPUS", 8, lambda row: row.cpus),
        ("ReqMem", 10, _of_job(asked)),
        ("ReqNodes", 8, lambda row: row.nodes),
        ("ReqTRES", 10, lambda row: "" if row.step else row.tres(is_billed=True)),
        ("Start", 19, lambda row: date(row.started, "None" if row.ended else "Unknown")),
        ("State", 10, lambda row: row.state),
        ("StdErr", 20, _of_job(lambda each: each.match.error or each.match.output or "")),
        ("StdOut", 20, _of_job(lambda each: each.match.output or "")),
        ("Submit", 19, lambda row: date(row.submitted, "Unknown")),
        ("Timelimit", 10, _of_job(lambda each: long_limit(each.job.time_limit))),
        ("TimelimitRaw", 10, _of_job(limit_in_minutes)),
        ("TotalCPU", 10, _cpu_time),
        ("UID", 6, _of_job(lambda each: listing.uid_of(each.job.account))),
        ("User", 9, _of_job(lambda each: each.job.user)),
        ("WCKey", 10, _of_job(lambda each: each.labels.get("wckey", ""))),
        ("WorkDir", 20, _of_job(lambda each: each.match.folder or "")),
    ]
    rows += [(title, 10, lambda _: "") for title in _UNMEASURED.split()]
    return [Field(title.lower(), title, value, width) for title, width, value in rows]


FIELDS = _fields(None)


def sacct(words: list[str]) -> None:
    given, _ = read_line("sacct", words, OPTIONS)
    if "helpformat" in given:
        columns.write_lines(sorted(field.title for field in FIELDS))
        return
    unit = last(given, "units").upper()
    if unit not in ("", *"KMGTP"):
        raise InputError(f"--units={unit:.80} is not a unit. Use K, M, G, T or P.")
    named = [listing.job_id(each) for each in listed(given, "jobs")]
    steps = {id: {step for other, step in named if other == id} for id, step in named if step}
    rows = (
        row
        for each in _jobs(given, [id for id, _ in named])
        for row in _rows(each, with_steps="allocations" not in given)
        if _is_named(row, steps)
    )
    columns.print_report(_format(given), _fields(unit) if unit else FIELDS, rows, given)


def _format(given: dict[str, list[str]]) -> list[str]:
    chosen = next((format for name, format in _FORMATS.items() if name in given), None)
    usual = chosen or os.environ.get("SACCT_FORMAT") or _FORMATS[""]
    names = listed(given, "format") or usual.split(",")
    return [field.title for field in FIELDS] if names[0].lower() == "all" else names


def _is_named(row: _Row, steps: dict[str, set[str | None]]) -> bool:
    """Whether `--jobs` asks for the row. `steps` has each job's named steps, with None for all."""
    named = steps.get(row.of.job.id) or steps.get(str(row.of.raw_id))
    return not named or None in named or row.step in named


def _jobs(given: dict[str, list[str]], ids: list[str]) -> list[JobRow]:
    now, states = time.time(), listing.states_named(listed(given, "state"))
    if "starttime" in given:
        start = past_moment(last(given, "starttime"))
    elif ids:
        start = 0
    else:
        start = now if states else past_moment("midnight")
    end = past_moment(last(given, "endtime")) + 1 if "endtime" in given else math.inf
    users = listing.users_named(listed(given, "user"))
    found = listing.find(
        Connection(),
        ids=ids,
        users=users,
        names=listed(given, "name"),
        mine=not (users or ids or "allusers" in given or os.getuid() == 0),
        since=start,
        apart="array" in given,
        with_steps="allocations" not in given,
    )

    def has_a_state(each: JobRow) -> bool:
        ran_then = "starttime" in given and each.started
        return not states or _state(each) in states or bool(ran_then and "RUNNING" in states)

    found = [
        each
        for each in listing.narrowed(found, given)
        if each.job.submitted <= end and has_a_state(each)
    ]
    return sorted(found, key=lambda each: (int(each.number), bool(each.match.positions)))


def _state(each: JobRow) -> str:
    return each.state.replace("COMPLETING", "RUNNING")


def _rows(each: JobRow, *, with_steps: bool) -> Iterator[_Row]:
    job, state = each.job, _state(each)
    machines = job.machines if each.started else []
    yield _Row(each, None, job.name, state, each.exit_code, each.started, job.ended, machines, None)
    if not (with_steps and each.started):
        return
    was_stopped = state in ("CANCELLED", "TIMEOUT", "PREEMPTED", "NODE_FAIL")
    if each.is_batch:
        facts = "CANCELLED" if was_stopped else state, listing.code_of(job.exit_code)
        yield _Row(each, "batch", "batch", *facts, each.started, job.ended, machines[:1], 1)
    for step in each.steps:
        code = _TERMINATED if step.ended and step.exit_code is None else step.exit_code
        facts = _ending(code or 0) if step.ended else "RUNNING", listing.code_of(code)
        own = [machines[node] for node in step.nodes]
        yield _Row(
            each, str(step.step - 1), step.name, *facts, step.started, step.ended, own, step.ranks
        )


def _ending(code: int) -> str:
    if code > 128:
        return "CANCELLED"
    return "FAILED" if code else "COMPLETED"


def past_moment(text: str) -> float:
    """A time, from `now-2days`, `midnight`, `9:30`, `2027-03-01T09:00`, `03/01` or `030127`."""
    plain, today = text.strip().lower(), time.localtime()
    if relative := re.fullmatch(r"now(?:([-+])(.+))?", plain):
        return time.time() + float(f"{relative[1] or ''}{parse_duration(relative[2] or '0')}")
    plain = {"today": "0:00", "midnight": "0:00", "noon": "12:00"}.get(plain, plain)
    for day in _DAYS:
        if plain and (match := re.fullmatch(day + _CLOCK, plain, re.ASCII)):
            parts = {name: int(value) for name, value in match.groupdict().items() if value}
            year = parts.get("Y") or (2000 + parts["y"] if "y" in parts else today.tm_year)
            when = year, parts.get("m", today.tm_mon), parts.get("d", today.tm_mday)
            hour, minute, second = (parts.get(name, 0) for name in "HMS")
            if year >= 1970 and 1 <= when[1] <= 12 and 1 <= when[2] <= 31 and hour <= 24:
                return time.mktime((*when, hour, minute, second, 0, 0, -1))
    raise InputError(
        f"Invalid time specification: {text:.80}. Write it like 2027-03-01T09:00 or now-2days."
    )
