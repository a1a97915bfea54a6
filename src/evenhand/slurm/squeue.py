"""`squeue`."""

import os
import re
import time
from typing import TYPE_CHECKING, NamedTuple

from evenhand.model.hostlist import compress_hosts
from evenhand.protocol.connection import Connection
from evenhand.protocol.slurm_variables import CLUSTER, cpus_on_each
from evenhand.slurm import columns, listing
from evenhand.slurm.columns import Column, Field, date, short_limit, short_span
from evenhand.slurm.getopt import RefusalError, last, listed, options_of, read_line
from evenhand.slurm.listing import STATES, JobRow

if TYPE_CHECKING:
    from evenhand.protocol.steps import Step

OPTIONS = [
    *options_of(
        "account,A= array,r format,o= Format,O= iterate,i= jobs,j? long,l me name,n= noheader,h "
        "nodelist,nodes,w= partition,p= qos,q= sort,S= start states,t= steps,s? user,users,u= "
        "version,V help usage"
    ),
    *options_of("all,a clusters,cluster,M= hide local noconvert verbose,v", "no effect"),
    *options_of("json? yaml?", "refused", "Use `evenhand queue --json`."),
    *options_of("federation licenses,L= priority,P reservation,R= sibling", "refused"),
]
_FORMATS = {
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
}
_FIRST_PRIORITY = 1_000_000
_FORECAST_TITLES = {"START_TIME", "END_TIME", "PRIORITY", "REASON", "NODELIST(REASON)"}
_ACTIVE = {"PENDING", "RUNNING", "COMPLETING"}


def _where(row: JobRow) -> str:
    return f"({row.reason})" if row.state in ("PENDING", "FAILED", "TIMEOUT") else row.nodes


def _time_left(row: JobRow) -> str:
    limit = row.job.time_limit
    return short_span(limit - int(row.elapsed)) if limit else "UNLIMITED"


def _priority(row: JobRow) -> int:
    """A number that is higher for a job that should start sooner, and means no more than that."""
    place = row.job.forecast.place if row.job.forecast else None
    if row.job.reason == "held":
        return 0
    return max(_FIRST_PRIORITY - place, 1) if place else 1


FIELDS = [
    Field("i jobarrayid", "JOBID", lambda row: row.id),
    Field("A jobid", "JOBID", lambda row: row.raw_id),
    Field("F arrayjobid", "ARRAY_JOB_ID", lambda row: row.number),
    Field("K arraytaskid", "ARRAY_TASK_ID", lambda row: row.position or "N/A"),
    Field("j name", "NAME", lambda row: row.job.name),
    Field("u username", "USER", lambda row: row.job.user),
    Field("U userid", "UID", lambda row: listing.uid_of(row.job.account)),
    Field("a account", "ACCOUNT", lambda row: row.job.team or "(null)"),
    Field("P partition", "PARTITION", lambda row: row.partition),
    Field("q qos", "QOS", lambda row: row.qos),
    Field("t statecompact", "ST", lambda row: STATES[row.state]),
    Field("T state", "STATE", lambda row: row.state),
    Field("r reason", "REASON", lambda row: row.reason),
    Field("R reasonlist", "NODELIST(REASON)", _where),
    Field("N nodelist", "NODELIST", lambda row: row.nodes),
    Field("B batchhost", "EXEC_HOST", lambda row: row.job.machines[0] if row.nodes else "n/a"),
    Field("n reqnodes", "REQ_NODES", lambda row: row.job.only_on),
    Field("x excnodes", "EXC_NODES", lambda row: row.job.not_on),
    Field("Y schednodes", "SCHEDNODES", lambda _: "(null)"),
    Field("D numnodes", "NODES", lambda row: row.job.nodes),
    Field("C numcpus", "CPUS", lambda row: row.cpus),
    Field("c mincpus", "MIN_CPUS", lambda row: cpus_on_each(row.job)),
    Field("numtasks", "TASKS", lambda row: row.tasks),
    Field("cpus-per-task", "CPUS_PER_TASK", lambda row: row.cpus_per_task),
    Field("m minmemory", "MIN_MEMORY", lambda row: row.memory),
    Field("d mintmpdisk", "MIN_TMP_DISK", lambda _: 0),
    Field("b tres-per-node gres", "TRES_PER_NODE", lambda row: row.gres or "N/A"),
    Field("tres-per-job", "TRES_PER_JOB", lambda _: "N/A"),
    Field("tres-alloc tres", "TRES_ALLOC", lambda row: row.tres),
    Field("f feature", "FEATURES", lambda row: row.job.constraint or "(null)"),
    Field("E dependency", "DEPENDENCY", lambda row: row.dependency or "(null)"),
    Field("M timeused", "TIME", lambda row: short_span(row.elapsed), may_be_cut=False),
    Field(
        "l timelimit", "TIME_LIMIT", lambda row: short_limit(row.job.time_limit), may_be_cut=False
    ),
    Field("pendingtime", "PENDING_TIME", lambda row: row.seconds_waited),
    Field("L timeleft", "TIME_LEFT", _time_left, may_be_cut=False),
    Field("V submittime", "SUBMIT_TIME", lambda row: date(row.job.submitted, "N/A")),
    Field("S starttime", "START_TIME", lambda row: date(row.expected_start, "N/A")),
    Field(
        "e endtime",
        "END_TIME",
        lambda row: date(row.expected_end, "NONE" if row.started else "N/A"),
    ),
    Field("Q prioritylong", "PRIORITY", _priority),
    Field("p priority", "PRIORITY", lambda row: f"{_priority(row) / 2**32:.14f}"),
    Field("y nice", "NICE", lambda row: -row.job.priority),
    Field("k comment", "COMMENT", lambda row: row.labels.get("comment", "(null)")),
    Field("w wckey", "WCKEY", lambda row: row.labels.get("wckey", "(null)")),
    Field("v reservation", "RESERVATION", lambda _: "(null)"),
    Field("W licenses", "LICENSES", lambda _: "(null)"),
    Field("h oversubscribe", "OVER_SUBSCRIBE", lambda row: "NO" if row.job.exclusive else "OK"),
    Field("o command", "COMMAND", lambda row: row.command),
    Field("Z workdir", "WORK_DIR", lambda row: row.match.folder or "(null)"),
    Field("stdout", "STDOUT", lambda row: row.match.output or ""),
    Field("stderr", "STDERR", lambda row: row.match.error or row.match.output or ""),
    Field("exit_code", "EXIT_CODE", lambda row: (row.job.exit_code or 0) << 8),
    Field("restartcnt", "RESTART_COUNT", lambda row: row.restarts),
    Field("requeue", "REQUEUE", lambda row: int(row.match.requeue)),
    Field("cluster", "CLUSTER", lambda _: CLUSTER),
]


class _Running(NamedTuple):
    job: JobRow
    step: "Step | None"
    """None for the script."""

    @property
    def id(self) -> str:
        return f"{self.job.id}.{self.step.step - 1 if self.step else 'batch'}"

    @property
    def started(self) -> float:
        return self.step.started if self.step else self.job.started or 0

    @property
    def nodes(self) -> str:
        return compress_hosts(
            self.job.job.machines[n] for n in (self.step.nodes if self.step else [0])
        )


_STEP_FIELDS = [
    Field("i stepid", "STEPID", lambda row: row.id),
    Field("j stepname", "NAME", lambda row: row.step.name if row.step else "batch"),
    Field("P partition", "PARTITION", lambda row: row.job.partition),
    Field("u username", "USER", lambda row: row.job.job.user),
    Field("M timeused", "TIME", lambda row: short_span(time.time() - row.started)),
    Field("S starttime", "START_TIME", lambda row: date(row.started, "N/A")),
    Field("A numtasks", "TASKS", lambda row: row.step.ranks if row.step else 1),
    Field("N nodes", "NODELIST", lambda row: row.nodes),
]


def squeue(words: list[str]) -> None:
    given, others = read_line("squeue", words, OPTIONS)
    # `-j` and `-s` may have their list as the next word.
    if others and not given.keys() & {"jobs", "steps"}:
        raise RefusalError(f"Unrecognized option: {others[0]:.80}. For a job, write -j ID.")
    given["jobs"] = [*given.get("jobs", ()), *given.get("steps", ()), *others]
    table, seconds = _columns(given), last(given, "iterate", "0")
    if not re.fullmatch("[0-9]{1,9}", seconds):
        raise RefusalError(f"--iterate={seconds:.80} is not a number of seconds. Write one.")
    while True:
        rows = _jobs(given, table)
        if ("long" in given or int(seconds)) and "noheader" not in given:
            columns.write_lines([time.ctime()])
        shown = _steps(rows) if "steps" in given else rows
        columns.print_columns(table, shown, has_header="noheader" not in given)
        if not int(seconds):
            return
        print(flush=True)
        time.sleep(int(seconds))


def _columns(given: dict[str, list[str]]) -> list[Column]:
    fields = _STEP_FIELDS if "steps" in given else FIELDS
    usual = next(format for name, format in _FORMATS.items() if name in given or not name)
    variables = os.environ if usual == _FORMATS[""] else {}
    names = last(given, "Format", variables.get("SQUEUE_FORMAT2", ""))
    if names and "format" not in given:
        return columns.named_columns(names, fields)
    format = last(given, "format", variables.get("SQUEUE_FORMAT") or usual)
    return columns.percent_columns(format, fields)


def _jobs(given: dict[str, list[str]], table: list[Column]) -> list[JobRow]:
    ids = [listing.job_id(each)[0] for each in listed(given, "jobs")]
    states = listing.states_named(listed(given, "states")) or (
        {"PENDING"} if "start" in given else _ACTIVE
    )
    connection, titles = Connection(), {each.field.title for each in table}
    recently = None if states <= _ACTIVE else time.time() - listing.RECENT_SECONDS
    rows = listing.find(
        connection,
        ids=ids,
        users=listing.users_named(listed(given, "user")),
        names=listed(given, "name"),
        mine="me" in given,
        since=0 if ids else recently,
        apart="array" in given,
        with_steps="steps" in given,
        with_forecasts=bool(titles & _FORECAST_TITLES),
    )
    if len(ids) == 1 and not rows and not listing.find(connection, ids=ids, since=0):
        raise RefusalError(f"slurm_load_jobs error: {listing.INVALID_ID}", without_prefix=True)
    rows = [row for row in rows if row.qos in (listed(given, "qos") or [row.qos])]
    rows = [row for row in listing.narrowed(rows, given) if row.state in states]
    order = list(STATES)
    rows.sort(key=lambda row: (row.partition, order.index(row.state), -_priority(row)))
    columns.sort_rows(rows, last(given, "sort", os.environ.get("SQUEUE_SORT", "")), FIELDS)
    return rows


def _steps(rows: list[JobRow]) -> list[_Running]:
    found = []
    for row in rows:
        if row.job.state == "running":
            found += [_Running(row, step) for step in row.steps if not step.ended]
            found += [_Running(row, None)] if row.is_batch else []
    return found
