import json

import pytest

from evenhand import InputError, compare, simulate
from evenhand.api.files import convert, inspect
from evenhand.traces.formats import read_recording
from evenhand.traces.layout import Layout
from tests.traces.samples import COLUMNS

G = 2**30
HEADER = "JobID|User|Account|State|Submit|Start|End|Elapsed|Timelimit|NodeList|AllocTRES|JobName"


def row(id="1", state="COMPLETED", start="00:10", end="01:10", tres="cpu=4,mem=8G,node=1", **more):
    start, end = (f"2024-03-01T{t}:00" if ":" in t else t for t in (start, end))
    cells = {"user": "ana", "hosts": "n1", "name": "train", "limit": "1-00:00:00"} | more
    return (
        f"{id}|{cells['user']}|vision|{state}|2024-03-01T00:00:00|{start}|{end}|01:00:00|"
        f"{cells['limit']}|{cells['hosts']}|{tres}|{cells['name']}"
    )


@pytest.fixture
def read(write):
    def read(*rows, header=HEADER):
        return read_recording(write("sacct.txt", "\n".join([header, *rows]) + "\n"))

    return read


def amounts(recording, *names):
    return recording.replayable().select(names).rows()


def test_a_job_has_its_times_limit_and_team(read):
    names = "job", "user", "team", "submit", "start", "duration", "time_limit", "cpu", "memory"
    assert amounts(read(row()), *names) == [("1", "ana", "vision", 0, 600, 3600, 86400, 4, 8 * G)]


def test_only_jobs_that_ran_and_ended_are_replayed(read):
    recording = read(
        row("1_0"),
        row("1_0.batch", user=""),
        row("1_0"),
        row("1_[1-9]", "PENDING", "Unknown", "Unknown", "", hosts="None assigned"),
        row("2", "RUNNING", end="Unknown"),
        row("3", "CANCELLED by 7", "None", tres="", hosts="None assigned"),
        row("4", "CANCELLED by 7"),
        row("5", "REQUEUED"),
        row("5", start="02:00", end="03:00"),
    )
    assert amounts(recording, "job") == [("1_0",), ("4",), ("5",), ("5",)]
    assert recording.skipped() == {
        "job steps": 1,
        "repeated rows": 1,
        "still waiting": 1,
        "still running": 1,
        "ended before it started": 1,
    }


@pytest.mark.parametrize(
    ("tres", "expected"),
    [
        ("cpu=1,gres/gpu:a100=1,gres/gpu=1,node=1", [(1, 1, 1)]),
        ("cpu=8,gres/gpu=4,gres/gpumem=80G,node=2", [(2, 4, 2)]),
        ("cpu=8,gres/gpu=3,node=2", [(1, 4, 1), (1, 4, 2)]),
    ],
)
def test_tres_are_totals_over_the_nodes(read, tres, expected):
    assert amounts(read(row(tres=tres)), "nodes", "cpu", "gpu") == expected


@pytest.mark.parametrize(
    ("asked", "each_node"), [("2Gc", 8 * G), ("2Gn", 2 * G), ("2147486648Mn", 4 * 3000 * 2**20)]
)
def test_memory_for_each_cpu_or_each_node(read, asked, each_node):
    header = "Elapsed|NNodes|NCPUS|ReqMem|Submit|User|JobID"
    recording = read(f"10:00|2|8|{asked}|2024-03-01T00:00:00|ana|1", header=header)
    assert amounts(recording, "memory", "duration") == [(each_node, 600)]


def test_a_closing_bar_and_a_bar_in_a_name_change_nothing(read):
    plain = read(row()).replayable()
    assert read(row() + "|", header=HEADER + "|").replayable().equals(plain)
    assert read(row(name='a|"b')).replayable().equals(plain)


def test_a_missing_column_is_named(read):
    with pytest.raises(InputError, match="lacks Submit"):
        read("1|ana|1:00:00|cpu=1", header="JobID|User|Elapsed|AllocTRES")


def test_an_export_replays_on_the_machines_that_it_names(write):
    rows = [row("1"), row("2"), row("3", hosts="n[1-2]", tres="cpu=4,node=2", start="01:10")]
    result = compare(write("sacct.txt", "\n".join([HEADER, *rows])), policies="fifo")
    assert [run.label for run in result.runs] == ["fifo", "recorded"]
    assert [run.summary.wait.mean for run in result.runs] == [1200, 1800]
    assert result.fidelity.distances[0].task_gap == 600
    assert "outages" in result.fidelity.not_modelled


def totals(traces, name):
    return inspect(traces / name, Layout.of(COLUMNS.get(name), None)).jobs


def test_the_totals_of_the_public_exports(traces):
    fox, xdmod = totals(traces, "slurm/fox-sacct.txt"), totals(traces, "slurm/xdmod-sacct.txt")
    assert (fox.jobs, fox.skipped["job steps"], fox.replayable) == (122, 179, 55)
    assert (fox.resource_seconds["cpu"], fox.resource_seconds["gpu"]) == (2_578_906, 110_363)
    assert (xdmod.jobs, xdmod.users) == (11_704, 18)
    assert xdmod.resource_seconds["cpu"] == pytest.approx(259_143_395, abs=0.01)


@pytest.mark.parametrize("version", ["21_8_8", "22_5_9", "23_2_6", "23_11_5"])
def test_each_schema_of_json(traces, version):
    path = traces / f"slurm/mila-sacct-{version}.json"
    (job,) = json.loads(path.read_text())["jobs"]
    found = read_recording(path).rows
    cpus = next(each["count"] for each in job["tres"]["allocated"] if each["type"] == "cpu")
    assert (found["cpu"] * found["nodes"]).sum() == cpus
    assert found.select("user", "team").row(0) == (job["user"], job["account"])


@pytest.mark.parametrize(
    "name",
    [
        *COLUMNS,
        "slurm/local-22.05-sacct.txt",
        "slurm/mila-sacct-22_5_9.json",
        "swf/KTH-SP2.swf",
    ],
)
def test_a_converted_sample_gives_the_same_schedule(traces, tmp_path, name):
    jobs, machines, columns = tmp_path / "jobs.csv", tmp_path / "machines.csv", COLUMNS.get(name)
    for out in (jobs, machines):
        convert(traces / name, Layout.of(columns, None), out, machines=out is machines)
    original = simulate(traces / name, columns=columns, policy="easy").schedule
    assert original.height
    assert simulate(jobs, machines, policy="easy").schedule.equals(original)
