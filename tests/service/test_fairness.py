import json
import random
import sqlite3
from contextlib import closing

from evenhand.engine.core import Engine
from evenhand.engine.policy import Policy
from evenhand.engine.tasks import Demand
from evenhand.model.config import Config
from evenhand.traces.formats import read_cluster
from tests.live import PATIENCE, gated


def test_a_second_user_takes_one_of_the_next_two_free_cpus(served, tmp_path):
    client = served.client
    ahead = [client.submit(gated(tmp_path / str(n)), user="ana") for n in range(8)]
    newcomer = client.submit(gated(tmp_path / "never"), user="ben")
    assert client.job(newcomer).state == "waiting"
    for n in range(2):
        (tmp_path / str(n)).touch()
        client.wait(ahead[n], timeout=PATIENCE)
    assert client.job(newcomer).state == "running"
    assert [client.job(job).state for job in ahead].count("waiting") == 5


def test_the_events_of_a_live_run_give_a_new_engine_the_same_decisions(site):
    site.serve("machine,cpu,memory\nwide,4,2G\ndeep,2,8G\n", "[users.ana]\nweight = 2\n")
    draw = random.Random(1)
    for _ in range(40):
        job = site.client.submit(
            ["sleep", str(draw.uniform(0.02, 0.2))],
            user=draw.choice(["ana", "ben", "cy"]),
            cpu=draw.choice([1, 1, 2]),
            memory=draw.choice(["512M", "1G", "3G"]),
        )
        if draw.random() < 0.1:
            site.client.cancel(job)
    site.client.wait_all(timeout=PATIENCE)

    with closing(sqlite3.connect(site.home / "evenhand.db")) as database:
        database.row_factory = sqlite3.Row
        jobs = database.execute(
            "SELECT *, key AS id FROM tasks JOIN jobs USING (number)"
        ).fetchall()
    config = Config.read(site.folder / "evenhand.toml")
    engine = Engine(read_cluster(site.folder / "machines.csv"), Policy.named(config.policy), config)
    decided = {}
    for now in sorted(
        {job[key] for job in jobs for key in ("submitted", "released", "started")} - {None}
    ):
        for job in jobs:
            if job["released"] == now:
                engine.finish(job["id"], now)
            elif job["submitted"] == now:
                demand = Demand(engine.resources.to_units(json.loads(job["resources"])))
                engine.submit(job["id"], job["user"], demand, now)
        decided |= {start.task: (now, list(start.machines)) for start in engine.decide(now)}

    live = {
        job["id"]: (job["started"], json.loads(job["machines"])) for job in jobs if job["started"]
    }
    assert decided == live
    assert sorted(live, key=live.get) != sorted(live), "the run should have had to choose"


def test_with_a_slot_jobs_start_at_its_boundaries(site):
    site.serve(config='slot = "0.5s"')
    job, _ = site.finish(["true"])
    assert job.state == "done"
    assert job.started // 0.5 > job.submitted // 0.5
