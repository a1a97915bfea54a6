import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from evenhand import Policy, compare, simulate
from evenhand.engine.policy import POLICIES
from evenhand.replay import parallel

EXAMPLES = Path(__file__).parents[2] / "examples"
JOBS, MACHINES = EXAMPLES / "jobs.csv", EXAMPLES / "machines.csv"


@pytest.mark.parametrize("worth_a_worker", [0, 10**9], ids=["workers", "one process"])
def test_compare_gives_the_numbers_of_separate_runs(write, monkeypatch, worth_a_worker):
    monkeypatch.setattr(parallel, "_WORTH_A_WORKER", worth_a_worker)
    clusters = [MACHINES, write("lean.csv", "machine,count,cpu,gpu\nbig,3,48,4\n")]
    configs = [write("even.toml", ""), write("ana.toml", "[users.ana]\nweight = 4")]
    policies = ["slots", Policy("emptiest", placement=lambda demand, free, _: free.sum(axis=1))]
    options = {
        "load": 1.3,
        "until": "2h",
        "events": write("e.csv", "time,event,machine\n1h,down,big-1"),
    }

    runs = compare(JOBS, clusters, configs=configs, policies=policies, **options).runs

    assert [run.label for run in runs[:2]] == [
        "slots + even + machines",
        "emptiest + even + machines",
    ]
    for run, (cluster, config, policy) in zip(
        runs, product(clusters, configs, policies), strict=True
    ):
        alone = simulate(JOBS, cluster, config=config, policy=policy, **options)
        names = {"label": run.label, "cluster": str(cluster), "config": str(config)}
        assert run.to_dict() == alone.to_dict() | names
        assert run.schedule.equals(alone.schedule)


def test_with_nothing_to_vary_all_policies_are_compared():
    assert [run.label for run in compare(JOBS, MACHINES).runs] == list(POLICIES)


def test_a_weight_for_a_user_with_no_jobs_gets_a_notice(caplog):
    compare(JOBS, MACHINES, configs=[{}, {"users": {"anna": {"weight": 2}}}])
    assert "no job here: 'anna'" in caplog.text


def test_the_example_score_runs_beside_the_built_in_ones():
    output = subprocess.check_output([sys.executable, EXAMPLES / "custom_score.py"], text=True)
    assert [line.split()[0] for line in output.splitlines()] == ["mdrf", "drfh", "drf", "mine"]
