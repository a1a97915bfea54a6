"""The policy `slurm`, on cases worked by hand from Slurm's manuals."""

import pytest

from evenhand import simulate


@pytest.fixture
def starts(write):
    def starts(jobs, slurm=None, machines="box,1,1", columns="", **config):
        header = f"job,user,submit,duration,cpu{columns}\n"
        cluster = write("machines.csv", f"machine,count,cpu\n{machines}\n")
        config["slurm"] = {"calc_period": 1, **(slurm or {})}
        ran = simulate(write("jobs.csv", header + jobs), cluster, policy="slurm", config=config)
        return dict(ran.schedule["job", "start"].rows())

    return starts


def test_a_short_job_is_backfilled_at_the_next_pass_and_a_long_one_is_not(starts):
    jobs = "runs,a,0,600,1,10m\nwide,a,1,10,2,1m\nlong,a,2,10,1,1h\nshort,a,3,10,1,1m\n"
    options = {"machines": "box,1,2", "columns": ",time_limit"}
    assert starts(jobs, **options) == {"runs": 0, "short": 30, "wide": 600, "long": 610}
    assert starts(jobs, {"backfill": False}, **options)["short"] == 610
    assert starts(jobs, {"bf_max_job_test": 2}, **options)["short"] == 610


def test_a_blocked_partition_does_not_block_another(starts):
    partitions = {"x": {"machines": "box-1"}, "y": {"machines": "box-2"}}
    jobs = "runs,a,0,100,1,x\nblocked,a,1,1,1,x\nother,a,2,1,1,y\n"
    assert starts(jobs, None, "box,2,1", ",partition", partitions=partitions)["other"] == 2


@pytest.mark.parametrize(("age", "first"), [(0, "high"), (999, "high"), (2000, "old")])
def test_weights_trade_age_against_qos(starts, age, first):
    slurm = {"weights": {"age": age, "qos": 1000}, "max_age": 100, "qos": {"high": {"priority": 5}}}
    found = starts("runs,a,0,100,1,\nold,a,0,1,1,\nhigh,a,99,1,1,High\n", slurm, columns=",qos")
    assert found[first] == 100


@pytest.mark.parametrize(("favor_small", "first"), [(False, "wide"), (True, "narrow")])
def test_size_counts_either_way(starts, favor_small, first):
    slurm = {"weights": {"job_size": 1000}, "favor_small": favor_small}
    jobs = "runs,a,0,100,4\nmiddle,a,1,1,3\nwide,a,2,1,4\nnarrow,a,3,1,2\n"
    assert starts(jobs, slurm, "box,1,4")[first] == 100


def test_a_tier_comes_before_any_priority(starts):
    slurm = {"weights": {"age": 10**9}, "max_age": 1, "partitions": {"y": {"tier": 2}}}
    partitions = {name: {"machines": "box"} for name in "xy"}
    jobs = "runs,a,0,100,1,x\nold,a,1,1,1,x\ntier,a,100,1,1,y\n"
    assert starts(jobs, slurm, columns=",partition", partitions=partitions)["tier"] == 100


@pytest.mark.parametrize(("fair_tree", "first"), [(True, "cy"), (False, "ben")])
def test_fair_tree_puts_a_whole_team_behind_another(starts, fair_tree, first):
    teams = {"x": {"members": ["ana", "ben"]}, "y": {"members": ["cy", "dee"]}}
    slurm = {"weights": {"fair_share": 1000}, "fair_tree": fair_tree}
    # The classic formula gives ben a use of 0.3 and cy one of 0.4, on equal shares.
    jobs = "one,ana,0,60,1\ntwo,cy,0,40,1\nben,ben,61,1,1\ncy,cy,62,1,1\n"
    found = starts(jobs, slurm, teams=teams)
    assert found[first] == 100


def test_a_qos_limit_holds_back_only_its_own_jobs(starts):
    slurm = {"qos": {"debug": {"per_user": {"max_running": 1}}}}
    jobs = "one,a,0,10,1,debug\ntwo,a,0,10,1,debug\nplain,a,0,10,1,\ntheirs,b,0,10,1,debug\n"
    found = starts(jobs, slurm, "box,1,9", ",qos")
    assert found == {"one": 0, "plain": 0, "theirs": 0, "two": 10}
