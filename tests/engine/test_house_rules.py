import pytest

from evenhand import InputError
from evenhand.engine.explain.forecast import QueueForecast
from evenhand.engine.tasks import bought_boost
from evenhand.report.why import Why
from tests.engine.lab import Lab

HOUR, DAY = 3600, 86400
A100, T4 = {"cpu": 8, "gpu": 4, "model": "a100"}, {"cpu": 8, "gpu": 4, "model": "t4"}
PARTITIONS = {
    "short": {
        "machines": "m[1-2]",
        "default": True,
        "max_time_limit": "4h",
        "default_time_limit": "1h",
    },
    "long": {"machines": ["m2", "m3"], "teams": ["vision"]},
}
TEAMS = {"vision": {"members": ["ana"]}, "speech": {"members": ["ben"]}}


def told(lab, task):
    lab.decide()
    return "\n".join(Why(lab.why(task), (), lambda time: f"{time / HOUR:g}h").lines())


def test_partitions_overlap_and_have_their_own_limits_and_users():
    lab = Lab("balanced", *[{"cpu": 1}] * 3, partitions=PARTITIONS, teams=TEAMS)
    last = lab.submit("ben", 3, cpu=1)
    assert sorted(lab.decide().values()) == ["m1", "m2"]
    assert lab.demands[last].time_limit == HOUR
    assert "m3  in no partition of the job's" in told(lab, last)
    both = lab.submit("ana", cpu=1, limit=DAY, where={"partitions": ("short", "long")})
    assert (lab.decide(), lab.demands[both].where.partitions) == ({both: "m3"}, ("long",))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"limit": DAY}, "past the max_time_limit of the partition short, which is 4h"),
        ({"where": {"partitions": ("long",)}}, "ben may not use the partition 'long'"),
        ({"where": {"partitions": ("lnog",)}}, "Did you mean 'long'"),
        ({"where": {"constraint": "fats"}}, "Did you mean 'fast'"),
        ({"where": {"constraint": "fast&a100|t4"}}, "Add parentheses"),
        ({"where": {"constraint": "(fast"}}, "is not like"),
        ({"where": {"only": "m9"}}, "There is no machine 'm9'"),
        ({"where": {"only": "m3"}}, "No machine meets"),
        ({"gpu": 3, "model": "a100"}, "max_held of user ben is 2"),
    ],
)
def test_what_the_rules_forbid_is_refused_with_the_cause(asked, message):
    rules = {"features": {"fast": "m1"}, "everyone": {"max_held": {"gpu:a100": 2}}}
    lab = Lab("balanced", A100, T4, T4, partitions=PARTITIONS, teams=TEAMS, **rules)
    with pytest.raises(InputError, match=message):
        lab.submit("ben", cpu=1, **asked)


@pytest.mark.parametrize(
    ("where", "machines"),
    [
        ({"constraint": "FAST"}, "m1 m3"),
        ({"constraint": "fast&t4"}, "m3"),
        ({"constraint": "a100|(t4,!fast)"}, "m1 m2"),
        ({"only": "m[2-3]", "avoid": "m3"}, "m2"),
    ],
)
def test_constraints_and_lists_choose_machines(where, machines):
    lab = Lab("mdrf", A100, T4, T4, features={"fast": ["m1", "m3"]})
    lab.submit("ana", 3, cpu=8, where=where)
    assert sorted(lab.decide().values()) == machines.split()


def test_a_whole_machine_is_the_smallest_kind_and_is_charged_whole():
    lab = Lab("balanced", A100, {"cpu": 4}, {"cpu": 2}, {"cpu": 4})
    last = lab.submit("ana", 3, cpu=3, where={"exclusive": True})
    assert sorted(lab.decide().values()) == ["m2", "m4"]
    assert lab.standings()["ana"].held == {"cpu": 8}
    assert "m1  not of the size that it takes whole" in told(lab, last)


def test_everyones_caps_hold_for_each_user_and_a_named_user_overrides_them_by_resource():
    users = {"ana": {"max_held": {"gpu": 3}}, "ben": {"max_held": {"cpu": 8}}}
    lab = Lab(
        "balanced", A100, T4, everyone={"max_held": {"gpu": 1}, "max_running": 4}, users=users
    )
    for user in ("ana", "ben", "cy"):
        last = lab.submit(user, 5, gpu=1)
    assert lab.counts() == {"ana": 3, "ben": 1, "cy": 1}
    assert "max_held of user cy: 0 of 1 gpu left" in told(lab, last)
    last = lab.submit("dee", 5, cpu=1)
    assert lab.counts()["dee"] == 4
    assert "max_running of user dee, which is 4" in told(lab, last)


@pytest.mark.parametrize("policy", ["balanced", "fifo", "mdrf"])
def test_a_cap_on_a_model_holds_for_jobs_that_name_none(policy):
    lab = Lab(policy, A100, T4, everyone={"max_held": {"gpu:a100": 1}})
    last = lab.submit("ana", 7, gpu=1, lasts=HOUR)
    assert sorted(lab.decide().values()) == ["m1", "m2", "m2", "m2", "m2"]
    assert "m1  of a GPU model whose max_held is reached" in told(lab, last)
    named = lab.submit("ben", 2, gpu=1, model="a100")
    lab.run_until(HOUR)
    assert lab.started[last] == HOUR
    assert "max_held of user ben: 0 of 1 gpu:a100 left" in told(lab, named)


def test_defaults_for_each_gpu_fill_only_what_is_missing():
    lab = Lab("balanced", A100, cpu_per_gpu=2)
    lab.submit("ana", gpu=2), lab.submit("ben", gpu=1, cpu=1)
    lab.decide()
    assert [lab.standings()[user].held["cpu"] for user in ("ana", "ben")] == [4, 1]


def test_spare_work_passes_caps_costs_no_share_and_gives_way_after_its_minimum():
    lab = Lab("balanced", A100, everyone={"max_held": {"gpu": 2}}, min_run_time="10m", grace=30)
    waiting = lab.submit("ana", 5, gpu=1, spare=True)
    assert lab.counts() == {"ana": 4}
    assert (lab.standings()["ana"].share, lab.standings()["ana"].spare_running) == (0, 4)
    assert "is preemptible" in told(lab, waiting)
    lab.run_until(60)
    ordinary = lab.submit("ana", gpu=2, lasts=HOUR, limit=HOUR)
    assert "Spare work is leaving m1" in told(lab, ordinary)
    lab.run_until(2 * HOUR)
    assert (lab.started[ordinary], len(lab.evicted), lab.counts()) == (630, 2, {"ana": 4})


@pytest.mark.parametrize("is_set_first", [True, False])
def test_spare_work_is_shared_by_a_weight_that_an_event_set(is_set_first):
    lab = Lab("balanced", {"cpu": 8})
    steps = [
        lambda: lab.engine.set_weight("ana", 3, 0),
        lambda: [lab.submit(user, 8, cpu=1, spare=True) for user in ("ana", "ben")],
    ]
    for step in steps if is_set_first else reversed(steps):
        step()
    assert lab.counts() == {"ana": 6, "ben": 2}


def test_an_ordinary_task_takes_idle_room_before_it_evicts():
    lab = Lab("drf", A100, T4)
    lab.submit("ana", gpu=3, spare=True, model="a100")
    lab.decide()
    one, four = lab.submit("ben", gpu=1), lab.submit("ben", gpu=4)
    assert (lab.decide(), lab.evicted) == ({one: "m1", four: "m2"}, [])
    assert lab.running[one].devices == ((3,),)


def test_a_boost_gains_on_the_whole_lab_and_costs_team_mates_no_more_than_others():
    teams = {"vision": {"members": ["ana", "ben"]}, "speech": {"members": ["cy", "dee"]}}
    lab = Lab("balanced", {"cpu": 110}, teams=teams, half_life=0)
    for user in ("ana", "ben", "cy", "dee"):
        lab.submit(user, 110, cpu=1)
    lab.engine.boost(bought_boost("ana", 50, HOUR, 0), 0)
    assert lab.counts() == {"ana": 50, "ben": 20, "cy": 20, "dee": 20}


def test_a_boost_can_be_tried_on_the_forecast():
    lab = Lab("balanced", {"cpu": 4}, half_life=0)
    lab.submit("ben", 40, cpu=1, limit=HOUR)
    urgent = lab.submit("ana", 10, cpu=1, limit=HOUR)
    lab.decide()
    boosts = None, bought_boost("ana", 1000, DAY, 0)
    starts = [QueueForecast(lab.engine, 0, boost).play().of(urgent).likely for boost in boosts]
    assert starts == [4 * HOUR, 3 * HOUR]


@pytest.mark.parametrize("policy", ["balanced", "mdrf", "fifo", "easy"])
def test_a_task_that_is_put_first_drains_for_itself_and_passes_a_promise(policy):
    lab = Lab(policy, {"cpu": 4})
    lab.submit("ana", cpu=2, lasts=HOUR, limit=HOUR), lab.submit("ana", cpu=2, lasts=60, limit=60)
    lab.decide()
    lab.submit("ben", cpu=4, lasts=HOUR, limit=HOUR), lab.submit("cy", 9, cpu=1, lasts=DAY)
    first = lab.submit("ana", cpu=4, lasts=60, first=True)
    assert "An admin has put it before" in told(lab, first)
    lab.run_until(2 * HOUR)
    assert lab.started[first] == HOUR


@pytest.mark.parametrize("policy", ["balanced", "mdrf", "easy"])
def test_a_window_stops_overlapping_tasks_and_evicts_those_with_no_limit(policy):
    windows = {"disks": {"machines": "ALL", "start": "2d", "duration": "2h"}}
    lab = Lab(policy, {"cpu": 8}, windows=windows, grace=30)
    early, short = lab.submit("ana", cpu=1), lab.submit("ana", cpu=1, limit=2 * DAY, lasts=2 * DAY)
    long = lab.submit("ben", cpu=1, limit=3 * DAY, lasts=HOUR)
    assert lab.decide().keys() == {early, short}
    assert "overlap the window disks, which ends at 50h" in told(lab, long)
    assert "With -t 48h it would start now" in told(lab, long)
    assert lab.why(long).forecast.likely == 50 * HOUR
    lab.run_until(30 * HOUR)
    late = lab.submit("cy", cpu=1)
    lab.run_until(49 * HOUR)
    assert (lab.running, lab.evicted) == ({}, [early])
    lab.run_until(51 * HOUR)
    assert {lab.started[task] for task in (early, long, late)} == {50 * HOUR}


def test_a_teams_window_is_its_own_even_against_a_reservation_and_spare_work_fills_it():
    windows = {"paper": {"machines": "m1", "start": "1h", "duration": "5h", "team": "vision"}}
    lab = Lab("easy", {"cpu": 4}, windows=windows, teams=TEAMS, grace=0)
    outsider = lab.submit("ben", cpu=4, limit=2 * HOUR)
    lab.submit("ben", cpu=1, limit=60, lasts=60)
    lab.run_until(2 * HOUR)
    member, spare = lab.submit("ana", cpu=2, lasts=HOUR), lab.submit("ben", cpu=2, spare=True)
    lab.run_until(7 * HOUR)
    assert [lab.started[task] / HOUR for task in (member, spare, outsider)] == [2, 2, 6]
