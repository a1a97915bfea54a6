"""Jobs from the columns of sacct."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from evenhand.model import limits
from evenhand.model.errors import InputError
from evenhand.model.hostlist import count_hosts
from evenhand.model.resource_names import CPU, GPU, MEMORY
from evenhand.traces.frame_cells import FrameCells
from evenhand.traces.frame_table import FrameTable
from evenhand.traces.recording import RECORD, SKIP, Recording
from evenhand.traces.slurm.inferred import infer_machines
from evenhand.traces.slurm.parsable import CPU_HEADINGS, HEADINGS
from evenhand.traces.slurm.tres import request_of

_NOTHING = ("unknown", "none", "none assigned", "unlimited", "partition_limit", "invalid")
_MAY_BE_NOTHING = ("start", "end", "eligible", "nodelist", "time_limit", "timelimitraw")
_CLOCKS = ("elapsed", "suspended", "time_limit")
_AMOUNTS = (*CPU_HEADINGS, "nnodes", "allocnodes", "reqnodes", "reqmem", "allocgres", "reqgres")
_REQUEST: dict[str, pl.DataType] = {
    "nodes": pl.Int64(),
    CPU: pl.Float64(),
    MEMORY: pl.Float64(),
    GPU: pl.Float64(),
    "gpu_model": pl.String(),
    "given_model": pl.String(),
    "others": pl.List(pl.String),
}


def read_sacct(records: FrameTable, format: str = "sacct") -> Recording:
    """One job for each run, so a requeued job has several."""
    _require_columns(records)
    ids = _first_of(records, "jobid", "jobidraw")
    no_user = _first_of(records, "user", "uid").is_null()
    table = records.filter(~ids.str.contains(".", literal=True).fill_null(no_user))
    steps = len(records) - len(table)
    table = table.filter(_is_latest_copy(table))
    not_jobs = {"job steps": steps, "repeated rows": len(records) - steps - len(table)}
    skip = _reasons_to_skip(table)
    table = _in_plain_spellings(table)
    table.require("submit")
    table.refuse(
        _first_of(table, "user", "uid").is_null(), "user", "the cell is blank. Fill it in."
    )
    cells = FrameCells(
        table, [name for name in HEADINGS if name not in ("elapsedraw", "timelimitraw")]
    )
    (submit, eligible, start, end), _ = cells.times("submit", "eligible", "start", "end")
    duration = cells.durations("elapsedraw").fill_null(cells.durations("elapsed"))
    duration = duration.fill_null((end - start - cells.durations("suspended").fill_null(0)).clip(0))
    table.refuse(skip.is_null() & duration.is_null(), "elapsed", "the cell is blank. Fill it in.")
    limit = (cells.numbers("timelimitraw") * 60).fill_null(cells.durations("time_limit"))
    epoch = next(iter(pl.concat([submit.filter(skip.is_null()).sort(), submit.sort()])), None)
    jobs = _requests(table).with_columns(
        skip.alias(SKIP),
        job=_first_of(table, "jobid", "jobidraw").fill_null(table.lines.cast(pl.String)),
        user=cells.owners("user").fill_null(table.column("uid")),
        team=cells.owners("account"),
        submit=submit - (epoch or 0),
        # The clocks going back an hour can put a start before its submission.
        start=(start - submit).clip(0) + submit - (epoch or 0),
        duration=duration,
        time_limit=limit.replace(0, None),
        hosts=table.column("nodelist"),
    )
    rows = _for_each_node(jobs.with_row_index(RECORD))
    return Recording(
        format,
        table.source,
        rows.drop("hosts", "given_model", "others"),
        frozenset({MEMORY}),
        epoch,
        not_jobs,
        tuple(_unmodelled(table, jobs, eligible > submit)),
        partial(infer_machines, rows.filter(pl.col(SKIP).is_null()), table.source),
    )


def _require_columns(table: FrameTable) -> None:
    has_times = "start" in table and "end" in table
    needed = {
        "User": "user" in table or "uid" in table,
        "Submit": "submit" in table,
        "Elapsed": has_times or "elapsed" in table or "elapsedraw" in table,
        "AllocTRES": any(name in table for name in CPU_HEADINGS),
    }
    if missing := [name for name, found in needed.items() if not found]:
        raise InputError(
            f"{table.source}: this looks like sacct's output, but lacks {', '.join(missing)}. "
            "Add to its --format, or name another table's columns with --map."
        )


def _first_of(table: FrameTable, name: str, otherwise: str) -> pl.Series:
    return table.column(name).fill_null(table.column(otherwise))


def _is_latest_copy(table: FrameTable) -> pl.Series:
    """A job that spans two exports is in both, and may have ended only in the later."""
    ids = _first_of(table, "jobidraw", "jobid")
    key = pl.DataFrame([ids.alias("id"), *map(table.column, ("cluster", "submit", "start"))])
    ended = table.column("end").str.contains(r"\d").fill_null(False)
    order = ended.cast(pl.Int64) * len(table) + pl.int_range(len(table), eager=True)
    latest = pl.col("order") == pl.col("order").max().over(key.columns)
    return key.with_columns(order=order).select(latest).to_series() | ids.is_null()


def _reasons_to_skip(table: FrameTable) -> pl.Series:
    def is_nothing(name: str) -> pl.Series:
        words = table.column(name).str.to_lowercase()
        return words.is_in(_NOTHING).fill_null(name in table and name != "nodelist")

    state = table.column("state").str.to_uppercase().str.extract(r"^([A-Z_]+)").fill_null("")
    no_time = ~_first_of(table, "elapsedraw", "elapsed").str.contains("[1-9]").fill_null(
        table.column("start") != table.column("end")
    )
    unstarted = is_nothing("start") | is_nothing("nodelist")
    if "nodelist" not in table:
        unstarted |= state.is_in(["CANCELLED", "CA", "REVOKED", "DEADLINE"]) & no_time
    return pl.select(
        pl.when(state.is_in(["PENDING", "PD"]) | (unstarted & is_nothing("end") & (state == "")))
        .then(pl.lit("still waiting"))
        .when(unstarted)
        .then(pl.lit("ended before it started"))
        .when(state.is_in(["RUNNING", "R", "SUSPENDED", "S"]) | is_nothing("end"))
        .then(pl.lit("still running"))
    ).to_series()


def _in_plain_spellings(table: FrameTable) -> FrameTable:
    cells = table.cells.with_columns(
        pl.when(~pl.col(name).str.to_lowercase().is_in(_NOTHING)).then(name)
        for name in _MAY_BE_NOTHING
        if name in table
    )
    if table.separator == "|":
        # Straight from sacct, 12:30 is minutes and seconds. From a spreadsheet it could be hours.
        clocks = (pl.col(name) for name in _CLOCKS if name in table)
        cells = cells.with_columns(each.str.replace(r"^(\d+:\d\d)$", "0:$1") for each in clocks)
    return replace(table, cells=cells)


def _requests(table: FrameTable) -> pl.DataFrame:
    """Each distinct request is read once."""
    names = [name for name in _AMOUNTS if name in table]
    if "nodelist" in table and not {"alloctres", "nnodes", "allocnodes"} & {*names}:
        names.append("nodelist")
    first_rows = table.cells.with_row_index().select(pl.first("index").over(names)).to_series()
    distinct = first_rows.unique().sort()
    requests = []
    for row, cells in zip(
        distinct, table.cells[distinct, names].iter_rows(named=True), strict=True
    ):
        try:
            if hosts := cells.get("nodelist"):
                cells["nnodes"] = str(count_hosts(hosts))
            requests.append(request_of(cells))
            limits.MACHINES.check(requests[-1].nodes, "the job")
        except InputError as error:
            table.fail(row, " or ".join(names), str(error))
    return pl.DataFrame(requests, _REQUEST, orient="row")[distinct.search_sorted(first_rows)]


def _for_each_node(jobs: pl.DataFrame) -> pl.DataFrame:
    """sacct does not say how a job was spread, so it is spread evenly.

    GPUs are whole, so where they do not divide, the nodes that have one more are a second row.
    """
    nodes, gpus = pl.col("nodes"), pl.col(GPU)
    even = jobs.with_columns(
        pl.col(CPU, MEMORY) / nodes, gpus // nodes, fuller=(gpus % nodes).cast(pl.Int64)
    )
    fuller = even.filter(pl.col("fuller") > 0, pl.col(SKIP).is_null())
    parts = [
        even.with_columns(nodes - pl.col("fuller") * pl.col(SKIP).is_null()),
        fuller.with_columns(gpus + 1, nodes="fuller"),
    ]
    rows = pl.concat(parts).sort(RECORD, maintain_order=True).drop("fuller")
    return rows.with_columns(pl.when(gpus > 0).then(name) for name in ("gpu_model", "given_model"))


def _unmodelled(table: FrameTable, jobs: pl.DataFrame, held_back: pl.Series) -> Iterator[str]:
    kinds = {"cluster": "clusters", "partition": "partitions", "qos": "kinds of QOS"}
    ran = jobs[SKIP].is_null()
    for column, plural in kinds.items():
        if (count := table.column(column).filter(ran).drop_nulls().n_unique()) > 1:
            yield f"{count:,} {plural}"
    counts = {
        "dependencies, holds and start times": held_back & ran,
        "reservations": table.column("reservation").is_not_null() & ran,
        "the room held by jobs that were still running": jobs[SKIP] == "still running",
    }
    for what, affected in counts.items():
        if count := int(affected.sum()):
            yield f"{what} ({count:,} job{'s' * (count != 1)})"
    yield from jobs["others"].explode().drop_nulls().unique().sort()
