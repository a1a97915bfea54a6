import json

import pytest

from tests.live import PATIENCE
from tests.public import states


def cut_to(found, expected):
    """A later release may add keys."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return {key: cut_to(found[key], expected[key]) for key in expected.keys() & found.keys()}
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(cut_to, found, expected))
    return found


@pytest.mark.parametrize("name", sorted(each.name for each in states.STATES.iterdir()))
def test_a_released_state_folder_opens_whole_and_its_jobs_run(site, name):
    states.unpack(name, site)
    expected = json.loads((site.folder / "shown.json").read_text())
    assert cut_to(states.shown(site), expected) == expected

    client = site.client
    ana = next(each for each in client.shares().users if each.user == "ana")
    assert ana.boost > 1
    assert [(each.state, each.reason) for each in client.machines()] == [
        ("drained", "new disk")
    ] * 2
    assert client.job("7").exit_code == 5, "it ended while no server ran"

    client.resume("box")
    client.release_all()
    # Job 9 would be over its allowance if job 7 were charged for the time until now.
    jobs = client.wait("8", "9", "10", "11", "12", timeout=PATIENCE)
    assert {job.state for job in jobs} == {"done"}
    assert (site.output("9"), site.output("10")) == (b"kept\n", b"10\n")
    before = client.credits(user="ana")
    client.cancel("13")
    assert (before.held, client.credits(user="ana").balance) == (20, before.balance + 20)
