"""A server with 100,000 waiting and a million finished jobs, against an empty one."""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.live import Site

WAITING, FINISHED, USERS = 100_000, 1_000_000, 12
MACHINE = "machine,cpu,memory\nbox,8,64G\n"
REPEATS = 9


def fill(database):
    """Rows written straight to the store: submitting and running them would take an hour."""
    now, total = time.time(), WAITING + FINISHED
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n LIMIT {total})"
    with closing(sqlite3.connect(database)) as db, db:
        db.executescript(f"""
            {numbers} INSERT INTO jobs SELECT i, 'user' || (i % {USERS}), team, name, command,
                json_object('cpu', 1 + i % 5, 'memory', (1 + i % 7) << 30), gpu_models, time_limit,
                nodes, retries, at_once, files, {now} - ({total} - i) * 5
                FROM n, jobs WHERE number = 2;
            INSERT INTO tasks (number, account, phase, queued, attempt, started, ended, released)
                SELECT number, user, 'done', submitted, 1, submitted, submitted + 4, submitted + 4
                FROM jobs WHERE number BETWEEN 3 AND {FINISHED + 2};
            INSERT INTO runs (key, attempt, node, machine, started, ended)
                SELECT key, 1, 0, 'box', started, ended FROM tasks WHERE phase = 'done';
            INSERT INTO past_use SELECT CAST(started / 3600 AS INTEGER) AS hour, account, '', '',
                value, count(*) * 4, min(started), max(ended)
                FROM tasks, json_each('["cpu", "memory"]') WHERE phase = 'done'
                GROUP BY hour, account, value;
            INSERT INTO tasks (number, account, phase, queued)
                SELECT number, user, 'queued', submitted FROM jobs WHERE number > {FINISHED + 2};
            INSERT INTO submissions SELECT jobs.number, content FROM jobs, submissions
                WHERE jobs.number > {FINISHED + 2} AND submissions.number = 2;
        """)


def prepare(folder, full):
    folder.mkdir()
    site = Site(folder).serve(MACHINE)
    site.client.submit(["sleep", "3600"], cpu=8)
    site.client.submit(["true"], environment={})
    site.kill_server()
    if full:
        fill(site.home / "evenhand.db")
    began = time.perf_counter()
    site.serve_again().client.machines()
    return site, time.perf_counter() - began


def timed(site, *arguments):
    began = time.perf_counter()
    assert site.cli(*arguments).returncode == 0
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as folder:
        sites, restarts = zip(*(prepare(Path(folder, str(n)), n) for n in (0, 1)), strict=True)
        try:
            print(f"restart: {restarts[0]:.1f} s empty, {restarts[1]:.1f} s full")
            last = [site.client.submit(["true"]) for site in sites]
            for command in ("submit true", "queue", "queue --json", "why {}"):
                times = [
                    [
                        timed(s, *command.format(id).split())
                        for s, id in zip(sites, last, strict=True)
                    ]
                    for _ in range(REPEATS)
                ]
                empty, full = map(statistics.median, zip(*times, strict=True))
                print(f"{command:13} {empty:.2f} s empty, {full:.2f} s full: {full / empty:.2f}x")
            for command in (("usage", "--last", "1000d"), ("export", "-o", "jobs.csv")):
                print(f"{command[0]:13} {timed(sites[1], *command):.1f} s full")
            status = Path(f"/proc/{sites[1].server.pid}/status").read_text()
            print(f"peak memory: {int(status.split('VmHWM:')[1].split()[0]) >> 10} MB")
        finally:
            for site in sites:
                site.client.drain("box")
                site.close()


if __name__ == "__main__":
    main()
