import shlex

import numpy as np
import polars as pl
import pytest

from evenhand import compare
from tests.browser import drawn_charts

SCRIPT = "<script>alert(1)</script>"
LINK = "<a href='x'>b"


def test_every_chart_is_drawn_offline_and_names_stay_text(write, tmp_path, open_page):
    rows = f"{SCRIPT},0,60,9,2,1\n{LINK},5,60,4,1,4\n"
    jobs = write("<i>my jobs.csv", "user,submit,duration,count,cpu,memory\n" + rows)
    machines = write("m.csv", "machine,cpu,memory\nbox,5,8\n")
    compare(jobs, machines, policies=["mdrf", "fifo"], load=2).write_report(tmp_path / "r.html")

    page = open_page(tmp_path / "r.html")
    assert drawn_charts(page) == [
        *("fifo against mdrf", "By user", "By job size"),
        *("cpu", "memory", "Queue length", "mdrf", "fifo"),
    ]
    assert SCRIPT in page.locator("td").all_inner_texts()
    assert {SCRIPT[:11] + "...", LINK} <= set(page.locator(".legendtext").all_text_contents())
    assert page.locator("svg text a, h1 i").count() == 0
    assert shlex.split(page.locator("pre").inner_text()) == [
        *("evenhand", "compare", str(jobs), "--cluster", str(machines)),
        *("--policy", "mdrf", "--policy", "fifo", "--load", "2", "--report", "report.html"),
    ]


@pytest.mark.slow
def test_a_report_of_many_users_stays_small(tmp_path):
    rng = np.random.default_rng(1)
    jobs = pl.DataFrame({"user": rng.integers(3000, size=9000), "submit": rng.uniform(0, 99, 9000)})
    machines = pl.DataFrame({"machine": ["box"], "cpu": [50]})
    result = compare(jobs.with_columns(duration=1, cpu=1), machines, policies=["mdrf", "fifo"])
    result.write_report(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 6e6
