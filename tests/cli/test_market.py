import json
from pathlib import Path

import pytest

from tests.browser import drawn_charts

EXAMPLE = Path(__file__).parents[2] / "examples" / "market.toml"


def test_json_has_its_public_keys(evenhand):
    result = json.loads(
        evenhand("market", "solve", EXAMPLE, "--what-if", "m1.speed=2000", "--json").stdout
    )
    assert (result["converged"], result["what_if"]["machines"][0]["speed"]) == (True, 2000)
    assert {"user", "bids", "shares", "time"} <= result["users"][0].keys()
    assert list(result["users"][0]["time"]) == ["planned", "with_release", "serial"]


def test_the_report_is_drawn_offline_and_names_stay_text(evenhand, write, tmp_path, open_page):
    write("s.toml", EXAMPLE.read_text().replace("ana", "<b>ana</b>"))
    result = evenhand(
        "market", "solve", "s.toml", "--what-if", "ben.budget=1", "--report", "r.html"
    )
    assert result.stdout.startswith("The bids settled after")
    page = open_page(tmp_path / "r.html")
    assert drawn_charts(page) == ["Planned time", "Change in any user's time", "m1", "m2"]
    assert "<b>ana</b>" in page.locator(".legendtext").all_text_contents()
    assert "<b>ana</b>" in page.locator("td").all_inner_texts()


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("anna.budget=2", "Did you mean 'ana'"),
        ("ana.budget=0", "must be greater than 0"),
        ("ana.weight=2", "write USER.budget=N"),
        ("ana", "write it like ana.budget=200"),
    ],
)
def test_a_bad_change_gets_one_line(evenhand, change, complaint):
    result = evenhand("market", "solve", EXAMPLE, "--what-if", change)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert complaint in result.stderr
