import sqlite3
from contextlib import closing

import pytest

from evenhand import InputError
from evenhand.service.store import Store
from tests.live import PATIENCE, Site, eventually, is_alive, pids_in


def noted(name, code=0):
    """Appends its process id to a file, and then runs until `name.go` exists."""
    wait = f"until [ -e {name}.go ]; do sleep 0.02; done"
    return ["sh", "-c", f"echo $$ >> {name}; {wait}; exit {code}"]


def test_jobs_outlive_a_killed_server_and_run_once(site):
    site.serve()
    ids = [site.client.submit(noted(name, 3), folder=site.folder) for name in "abc"]
    (first,), _ = pids_in(site.folder / "a"), pids_in(site.folder / "b")
    site.kill_server()
    (site.folder / "a.go").touch()
    eventually(lambda: not is_alive(first))

    assert "2 cpu, 4G memory" in site.cli("shares").stdout, "the declared machine is remembered"
    eventually(lambda: list(site.states().values()) == ["failed", "running", "running"])
    for name in "bc":
        (site.folder / f"{name}.go").touch()
    assert [job.exit_code for job in site.client.wait(*ids, timeout=PATIENCE)] == [3, 3, 3]
    assert [len(pids_in(site.folder / name)) for name in "abc"] == [1, 1, 1]


def test_jobs_outlive_a_killed_runner_but_not_a_killed_keeper(site):
    site.serve()
    ids = [site.client.submit(noted(name, 3), folder=site.folder) for name in "ab"]
    pids_in(site.folder / "a"), pids_in(site.folder / "b")
    site.runner_processes()[0].kill()
    (site.folder / "a.go").touch()
    assert site.client.wait(ids[0], timeout=PATIENCE)[0].exit_code == 3
    site.client.cancel(ids[1])
    assert site.client.wait(ids[1], timeout=PATIENCE)[0].state == "cancelled"

    orphan = site.client.submit(noted("c"), folder=site.folder)
    (pid,) = pids_in(site.folder / "c")
    next(each for each in site.runner_processes() if pid in [c.pid for c in each.children()]).kill()
    assert site.client.wait(orphan, timeout=PATIENCE)[0].reason == "lost"
    assert not is_alive(pid)


def test_a_waiting_job_survives_a_server_whose_machine_is_too_small(site):
    site.serve()
    running = site.client.submit(noted("a"), folder=site.folder, resources={"licence": 1})
    waiting = site.client.submit(["true"], cpu=2)
    assert "1 running and 1 waiting" in site.cli("stop").stderr
    site.serve("machine,cpu\nsmall,1\n")
    (site.folder / "a.go").touch()
    assert site.client.wait(running, timeout=PATIENCE)[0].state == "done"
    assert site.client.job(waiting).state == "waiting"


def test_a_state_folder_may_be_deeper_than_a_socket_path(tmp_path):
    (folder := tmp_path / ("deep" * 30)).mkdir()
    site = Site(folder)
    try:
        assert site.cli("run", "echo", "hello").stdout == "hello\n"
    finally:
        site.close()


def test_a_newer_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("PRAGMA user_version = 999")
    with pytest.raises(InputError, match="Upgrade evenhand"):
        Store(tmp_path / "db")
