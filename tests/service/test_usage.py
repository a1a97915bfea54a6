"""The accounts: every attempt, cut at the ends of a period."""

import csv
import io
import json
import random
import sqlite3
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime

import pytest

from evenhand.backends.contract import GpuUse, Launch, MachineReport
from evenhand.backends.gpus.meter import Meter
from evenhand.model.errors import ForbiddenError, InputError
from evenhand.model.machines import Machine
from evenhand.protocol import market
from evenhand.protocol.messages import Edit
from evenhand.service.callers import Caller
from evenhand.service.commands.editing import Editing
from evenhand.service.queries import accounts as sums
from evenhand.service.queries.history import HistoryQueries
from evenhand.service.queries.periods import When
from evenhand.service.store.database import MIGRATIONS
from tests.public import states
from tests.service.simulated import Server, now

HOUR, GIB = 3600, 1 << 30
ADMIN = Caller("root", is_admin=True)


@pytest.fixture(autouse=True)
def berlin():
    """Its clocks go forward on 28 March 2027."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def near(hours):
    """The fake server takes tenths of a second to settle."""
    return pytest.approx(hours, abs=0.002)


class Lab(Server):
    """The machines a and b have GPUs."""

    def __init__(self, folder, begins="2027-03-10T12:00+01:00", **config):
        super().__init__(folder, **config)
        self.clock.offset = datetime.fromisoformat(begins).timestamp()
        self.equip(a="A100", b="t4")

    def equip(self, **models):
        capacity = {"cpu": 4, "memory": 8 * GIB, "gpu": 2, "licence": 1}
        reports = dict(self.controller.fleet.reports)
        reports |= {n: MachineReport(Machine(n, capacity, model)) for n, model in models.items()}
        self.controller.found(list(reports.values()))
        self.settle()

    def run_for(self, hours):
        self.settle()
        self.clock.advance(hours * HOUR)

    def accounts(self, by="user", caller=ADMIN, user=None, **when):
        queries = HistoryQueries(self.controller, self.core.readers)
        return now(queries.accounts(caller, When(**when), by, user))

    def gpu_hours(self, by="user", **when):
        return {
            ",".join(map(str, r.group.values())): r.gpu_hours
            for r in self.accounts(by, **when).rows
        }

    def attempts(self, caller=ADMIN, **when):
        queries = HistoryQueries(self.controller, self.core.readers)

        async def read():
            return [piece async for piece in queries.export_attempts(caller, When(**when))]

        return list(csv.DictReader(io.StringIO("".join(now(read())))))


def journals_gpu_hours(lab, asked, since, until):
    """Each task holds its request from a `start` to the next entry that is not `running`."""
    hours, started = Counter(), {}

    def charge(task, end):
        user, gpus = asked[str(task[0])]
        hours[user] += gpus * max(min(end, until) - max(started.pop(task), since), 0) / HOUR

    for at, *task, phase in lab.db.execute("SELECT time, number, first, phase FROM journal"):
        if phase == "running":
            started.setdefault(tuple(task), at)
        elif tuple(task) in started:
            charge(tuple(task), at)
    for task in list(started):
        charge(task, lab.controller.now())
    return {user: each for user, each in hours.items() if each}


@pytest.mark.parametrize("seed", range(3))
def test_usage_equals_the_journals_sum_in_each_month_even_once_it_is_pruned(tmp_path, seed):
    lab = Lab(tmp_path, "2027-03-31T10:00+02:00", reclaim=True, keep_journal="1h")
    dice, asked = random.Random(seed), {}
    editing = Editing(lab.controller, lab.core.readers)
    for _ in range(150):
        live = list(lab.runner.live.values())
        if len(live) < 3 or dice.random() < 0.3:
            user, gpus, nodes = (
                dice.choice("xyz"),
                dice.choice([1, 1, 2]),
                dice.choice([1, 1, 1, 2]),
            )
            request = {"resources": {"cpu": 1, "gpu": gpus}, "nodes": nodes}
            array = dice.choice([None, None, "1-3"])
            id = lab.submit(user, **request, array=array, retries=dice.randrange(2))
            asked[id] = user, gpus * nodes
        if live:
            run, action = dice.choice(live), dice.choice(["cancel", "ask_requeue", "lose", 0, 0, 1])
            id = run.environment["EVENHAND_JOB_ID"]
            if action in ("cancel", "ask_requeue"):
                lab.change(action, id)
            elif action == "lose":
                lab.runner.end(run.run, None, "lost")
            else:
                lab.runner.end(run.run, action)
            if action == 1:
                lab.settle()
                now(editing.retry(id, Edit(), ADMIN))
        lab.run_for(dice.uniform(0, 0.4))
    lab.settle()
    events = {event for (event,) in lab.db.execute("SELECT event FROM journal")}
    assert events >= {"evict", "stop", "ask_requeue", "requeue", "retry", "fail", "succeed"}
    assert lab.runner.live

    ends = "03-01T00:00+01", "04-01T00:00+02", "05-01T00:00+02"
    ends = [datetime.fromisoformat(f"2027-{each}:00").timestamp() for each in ends]
    expected = {
        f"2027-0{n + 3}": journals_gpu_hours(lab, asked, *ends[n : n + 2]) for n in range(2)
    }
    (entries,) = lab.db.execute("SELECT count(*) FROM journal").fetchone()
    now(lab.core.prune_records())
    assert lab.db.execute("SELECT count(*) FROM journal").fetchone()[0] < entries
    for month, hours in expected.items():
        assert hours
        assert lab.gpu_hours(month=month) == near(hours)
        total = near(sum(hours.values()))
        assert lab.accounts("machine,gpu-model,team", month=month).total.gpu_hours == total
        assert sum(float(row["gpu_hours"]) for row in lab.attempts(month=month)) == total


def test_a_month_is_the_servers_own_and_a_running_job_is_cut_at_its_ends(tmp_path):
    lab = Lab(tmp_path, "2027-02-28T22:00+01:00")
    lab.submit(resources={"cpu": 2, "gpu": 1, "memory": 4 * GIB, "licence": 1})
    lab.run_for(2 + 743 + 5)
    march = lab.accounts(month="last")
    assert (march.period.start, march.period.end, march.period.time_zone) == (
        "2027-03-01T00:00:00+01:00", "2027-04-01T00:00:00+02:00", "CET/CEST"
    )  # fmt: skip
    row = march.total
    assert (row.gpu_hours, row.cpu_hours, row.memory_gib_hours) == (743, 2 * 743, 4 * 743)
    assert (row.other_hours, row.jobs, row.attempts) == ({"licence": 743}, 1, 1)
    assert (march.period.is_unfinished, lab.accounts(month="this").period.is_unfinished) == (
        False,
        True,
    )
    for when, hours in (
        ({"month": "2027-02"}, 2),
        ({"month": "this"}, 5),
        ({"since": "2027-03-28", "until": "2027-03-28"}, 23),
        ({"since": "2027-03-31T23:00"}, 6),
        ({"until": "2027-02-28T22:00Z"}, 1),
        ({"last": 1800}, 0.5),
        ({}, 720),
    ):
        assert lab.gpu_hours(**when) == near({"ana": hours}), when
    assert lab.gpu_hours(month="2027-01") == lab.gpu_hours(month="2027-12") == {}


def test_an_attempt_keeps_the_request_and_the_model_that_it_ran_with(tmp_path):
    lab = Lab(tmp_path)
    id = lab.submit(resources={"cpu": 1, "gpu": 1}, gpu_models=["a100"])
    lab.run_for(1)
    lab.finish(id, 1)
    lab.equip(a="h100")
    edit = Edit(resources={"gpu": 2}, gpu_models=["h100"])
    now(Editing(lab.controller, lab.core.readers).retry(id, edit, ADMIN))
    lab.submit(resources={"cpu": 1})
    lab.run_for(3)
    lab.finish(id)
    lab.store.machines.remove("a")
    assert lab.gpu_hours("gpu-model") == near({"None": 0, "a100": 1, "h100": 6})
    total = lab.accounts("gpu-model").total
    assert (total.jobs, total.attempts) == (2, 3)


def test_a_gang_holds_each_machine_until_its_last_member_ends(tmp_path):
    lab = Lab(tmp_path)
    lab.submit(resources={"cpu": 1, "gpu": 2}, nodes=2)
    for _ in range(2):
        lab.run_for(1)
        lab.runner.end(next(iter(lab.runner.live)))
    lab.run_for(1)
    assert lab.gpu_hours("machine") == near({"a": 4, "b": 4})
    assert [lab.accounts(by).total.attempts for by in ("machine", "user")] == [1, 1]


def test_a_run_that_moves_is_charged_to_each_machine_in_turn(tmp_path):
    lab = Lab(tmp_path)
    id = lab.submit(resources={"cpu": 1, "gpu": 1}, gpu_models=["t4"])
    for hours, machine in ((1, "b"), (1, "a")):
        lab.run_for(hours)
        (run,) = lab.store.runs.open()
        lab.store.runs.save_place(replace(run, machine=machine, moved=lab.controller.now()))
    lab.run_for(3)
    lab.finish(id)
    assert lab.gpu_hours("machine") == near({"b": 2, "a": 3})
    assert [row["machine"] for row in lab.attempts()] == ["b", "a"]


def test_a_stage_of_a_pipeline_holds_its_memory(tmp_path):
    lab = Lab(tmp_path, market={"machines": {"m": {}}, "grant": 100})
    stages = [market.Stage(["true"], 5, memory=2 * GIB)]
    lab.market.submit(market.PipelineSubmission(stages, 9, "/"), Caller("ana"))
    lab.run_for(2)
    assert lab.accounts().total.memory_gib_hours == near(4)


def test_users_get_their_own_and_an_admin_everyones(tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "_ROWS_AT_ONCE", 2)
    lab = Lab(tmp_path, teams={"vision": {"members": ["ana", "ben"]}})
    for user in ("ana", "ben", "cy"):
        lab.submit(user, resources={"cpu": 1, "gpu": 1})
    lab.run_for(1)
    assert lab.gpu_hours("team") == near({"None": 1, "vision": 2})
    assert lab.gpu_hours("team", caller=Caller("ben")) == near({"vision": 1})
    assert lab.gpu_hours("team,user", user="cy") == near({"None,cy": 1})
    assert lab.gpu_hours(caller=Caller("")) == {}
    assert [row["user"] for row in lab.attempts()] == ["ana", "ben", "cy"]
    assert [(row["user"], row["reason"]) for row in lab.attempts(Caller("cy"))] == [
        ("cy", "running")
    ]
    with pytest.raises(ForbiddenError):
        lab.accounts(caller=Caller("ben"), user="ana")


def test_idle_hours_are_cut_at_a_months_end_and_unmeasured_ones_are_not_guessed(tmp_path):
    lab = Lab(tmp_path, "2027-03-31T21:00+02:00")
    lab.submit(resources={"cpu": 1, "gpu": 2})
    lab.run_for(5)
    (run,), midnight = lab.runner.live, lab.accounts(month="this").period.since
    lab.controller.measured(
        [
            GpuUse(run, midnight - HOUR, midnight, HOUR, HOUR),
            GpuUse(run, midnight, midnight + HOUR, HOUR / 2, 0),
            GpuUse(f"{run}0", midnight, midnight + HOUR, HOUR, HOUR),
        ]
    )
    lab.settle()

    def gpus(**when):
        total = lab.accounts(**when).total
        return [total.gpu_hours, total.measured_gpu_hours, total.idle_gpu_hours]

    assert gpus(month="2027-03") == near([6, 2, 2])
    assert gpus(month="2027-04") == near([4, 1, 0])
    assert gpus(until="2027-03-31T23:30") == near([5, 1, 1])
    assert gpus(until="2027-03-31T23:00")[1:] == [0, None]
    assert [float(row["idle_gpu_hours"]) for row in lab.attempts(month="2027-03")] == near([2])


def test_a_sample_covers_only_its_run_and_no_long_gap():
    meter, launch = Meter(), Launch("1.1.0", "a", "ana", [], "/", devices=[0, 1])
    meter.watch(launch, 99)
    meter.add({("a", 0): 0, ("a", 1): None, ("b", 1): 0}, 100)
    meter.watch(launch, 101)
    meter.add({("a", 0): 4, ("a", 1): 5}, 102)
    assert meter.take() == [GpuUse("1.1.0", 99, 102, 2.5, 1.5)]
    meter.add({("a", 0): 0, ("a", 1): 0}, 1000)
    assert meter.drop(["1.1.0"]) == [GpuUse("1.1.0", 990, 1000, 10, 10)]
    meter.add({("a", 0): 0}, 1002)
    assert meter.take() == []


@pytest.mark.parametrize(
    ("asked", "complaint"),
    [
        ({"month": "2027-13"}, "not a month"),
        ({"month": "0000-01"}, "not a month"),
        ({"since": "March"}, "not a date"),
        ({"until": "9999-12-31"}, "not a date"),
        ({"since": "2027-03-02", "until": "2027-03-01"}, "empty"),
        ({"month": "this", "last": 60}, "given twice"),
        ({"by": "user,account"}, "Cannot group"),
    ],
)
def test_a_bad_request_is_refused(tmp_path, asked, complaint):
    with pytest.raises(InputError, match=complaint):
        Lab(tmp_path).accounts(**asked)


def test_the_attempts_of_the_first_release_count(tmp_path):
    path = tmp_path / "evenhand.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript((states.STATES / "1" / "evenhand.sql").read_text())
        assert db.execute("PRAGMA user_version").fetchone()[0] < len(MIGRATIONS)
        # Job 2 becomes one that held two GPUs for an hour, was evicted, and held them for two more.
        db.executescript(
            """UPDATE jobs SET resources = '{"cpu": 1, "gpu": 2, "licence": 1}' WHERE number = 2;
            UPDATE machines SET gpu_model = 'V100' WHERE name = 'box';
            UPDATE tasks SET attempt = 2 WHERE key = 2;
            UPDATE runs SET attempt = 2, started = ended - 7200 WHERE key = 2;
            INSERT INTO runs (key, attempt, node, machine, started, ended, reason)
            SELECT 2, 1, 0, 'gone', started - 3600, started, 'evicted' FROM runs WHERE key = 2;"""
        )
    lab = Lab(tmp_path, market={"machines": {"old": {}}})
    assert lab.gpu_hours("gpu-model", since="2026-01-01") == near(
        {"None": 0, "unknown": 2, "v100": 4}
    )
    total = lab.accounts(since="2026-01-01").total
    (runs,) = lab.db.execute("SELECT count(*) FROM runs").fetchone()
    assert (total.attempts, total.other_hours) == (runs, near({"licence": 3}))
    assert [row["job"] for row in lab.attempts() if row["reason"] == "running"][:2] == ["7", "8"]


def test_the_commands_agree_and_keep_users_text_as_text(site):
    user = "=<b>ana,1"
    site.serve("machine,cpu,memory,gpu,scratch\nbox,2,4G,2,8G\n")
    request = {"user": user, "gpu": 2, "resources": {"scratch": 2 * GIB}}
    site.finish(["sh", "-c", "sleep 0.1; exit 1"], retries=1, **request)
    found = json.loads(site.cli("usage", "--by", "team", "--by", "user", "--json").stdout)
    (row,) = found["rows"]
    assert (row["group"], row["jobs"], row["attempts"]) == ({"team": None, "user": user}, 1, 2)
    assert row["other_hours"] == pytest.approx({"scratch_gib": row["gpu_hours"]})
    assert site.client.accounts(since=date(2020, 1, 1)).total.gpu_hours == row["gpu_hours"] > 0

    result = site.cli("usage", "--from", "2020-01-01", "--csv", "--report", "usage.html")
    own, total = csv.DictReader(io.StringIO(result.stdout))
    assert (own["user"], total["user"], total["idle_gpu_hours"]) == (f"'{user}", "total", "")
    assert (total["from"], result.stderr) == ("2020-01-01T00:00:00+01:00", "")
    assert float(total["gpu_hours"]) == pytest.approx(row["gpu_hours"], abs=1e-6)
    page = (site.folder / "usage.html").read_text()
    assert ("=&lt;b&gt;ana" in page, user in page, len(page) < 20_000) == (True, False, True)

    attempts = list(csv.DictReader(io.StringIO(site.cli("export", "--attempts").stdout)))
    assert [(each["attempt"], each["user"]) for each in attempts] == [(n, f"'{user}") for n in "12"]
    assert sum(float(e["gpu_hours"]) for e in attempts) == pytest.approx(row["gpu_hours"], abs=1e-8)

    plain = site.cli("usage", "--json")
    assert (json.loads(plain.stdout)["rows"], "--by user" in plain.stderr) == ([], True)
    plain = site.cli("export")
    assert (plain.stdout.count("\n"), "--attempts" in plain.stderr) == (2, True)
    for line, complaint in (
        ("usage --month this --last 30d", "given twice"),
        ("export --attempts --month March", "not a month"),
        ("export --month this", "go with --attempts"),
    ):
        result = site.cli(*line.split())
        assert (result.returncode, complaint in result.stderr) == (2, True)
