import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from evenhand import simulate
from evenhand.engine.tasks import Demand, Migrate, Start
from tests.engine.lab import Lab


def lab_with(*loads, **consolidation):
    """Machines of 8 CPUs, each running tasks of the given sizes. Tasks count from 100."""
    lab = Lab("balanced", *[{"cpu": 8}] * len(loads), consolidation=consolidation)
    placed = [(f"m{n}", cpu) for n, load in enumerate(loads, 1) for cpu in load]
    for task, (machine, cpu) in enumerate(placed, 100):
        demand = Demand(lab.engine.resources.to_units({"cpu": cpu}))
        lab.engine.adopt(Start(task, (machine,)), "ana", demand, 0, 0, 0)
    return lab


def test_the_machine_with_fewest_tasks_is_emptied_and_only_if_all_can_go():
    assert lab_with([2, 2, 1], [3], []).engine.plan_moves(0) == [Migrate(103, "m2", "m1", "empty")]
    assert lab_with([6], [2, 3]).engine.plan_moves(0) == []
    assert lab_with([1, 1], [1, 1], max_moves=1).engine.plan_moves(0) == []


def test_one_move_makes_room_and_the_task_starts_only_when_it_has_ended():
    lab = lab_with([1, 2, 2], [5], every="1m")
    blocked = lab.submit("ben", cpu=5)
    (move,) = lab.engine.decide(0)
    assert (move.source, move.target, move.purpose) == ("m1", "m2", "room")
    assert lab.engine.decide(60) == []
    lab.engine.end_move(move.task, True, 70)
    assert lab.engine.decide(70) == [Start(blocked, ("m1",))]


def test_a_moving_task_holds_both_machines_but_counts_once_and_then_rests():
    lab = lab_with([4], [4], every="1m")
    (move,) = lab.engine.decide(0)
    assert lab.shares() == {"ana": 0.5}
    small = lab.submit("ben", cpu=1)
    assert lab.engine.decide(1) == [Start(small, (move.source,))]
    lab.engine.finish(small, 2)
    lab.engine.end_move(move.task, False, 2)
    assert [each.task for each in lab.engine.plan_moves(100)] == [201 - move.task]


def test_a_drained_machines_tasks_leave_before_new_ones_start():
    lab = lab_with([4], [4])
    lab.engine.set_machine_up("m1", False, 0)
    lab.engine.set_evacuating(["m1"], 0)
    lab.submit("ben", cpu=4)
    assert lab.engine.decide(0) == [Migrate(100, "m1", "m2", "drain")]
    lab.engine.end_move(100, False, 5)
    assert [type(each) for each in lab.engine.decide(5)] == [Start]


def replayed(rows, machines, policy="mdrf"):
    jobs = pl.DataFrame(rows, ["submit", "duration", "cpu"], orient="row").with_columns(
        user=pl.lit("a")
    )
    cluster = pl.DataFrame({"machine": ["m"], "count": [machines], "cpu": [4]})
    return simulate(jobs, cluster, policy=policy, consolidate=True)


def test_a_replay_reports_the_hours_saved():
    result = replayed([(0, 36000, 2), (0, 3500, 2), (1, 35999, 2)], 2)
    # The second machine is in use from 1 s until the round at 3600 s has had its minute.
    saved = result.consolidation
    assert (
        saved.moves,
        round(saved.host_hours * 3600),
        round(saved.host_hours_without * 3600),
    ) == (
        1,
        36000 + 3659,
        71999,
    )
    assert result.schedule["outcome"].to_list().count("moved") == 1
    assert result.summary.wait.max == 0


@given(
    st.lists(
        st.tuples(st.integers(0, 9000), st.integers(1, 20000), st.integers(1, 4)),
        min_size=1,
        max_size=25,
    ),
    st.sampled_from(["mdrf", "balanced", "easy"]),
)
def test_no_machine_is_overfull_during_a_move_and_no_task_moves_twice_in_an_hour(rows, policy):
    result = replayed(rows, 4, policy)
    assert result.summary.jobs.finished == len(rows)
    held, last_move = [], {}
    for job, machine, start, end, outcome in result.schedule[
        "job", "machine", "start", "end", "outcome"
    ].rows():
        arrived = last_move.get(job)
        held.append((machine, start - 60 * (arrived is not None), end, rows[int(job) - 1][2]))
        if outcome == "moved":
            assert arrived is None or end - arrived >= 3600
            last_move[job] = end
    for machine, moment, _, _ in held:
        assert (
            sum(cpu for m, start, end, cpu in held if m == machine and start <= moment < end) <= 4
        )
