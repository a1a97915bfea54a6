"""Calls the first release's client. `test_release.py` runs it on that release's sources."""

import pytest

from evenhand import Client, InputError

PATIENCE = 60
PIPELINE = {"stages": [{"command": ["echo", "stage"], "work": 1}]}


def jobs(client):
    command = ["sh", "-c", "echo out; echo err >&2; exit 3"]
    id = client.submit(command, name="first", memory="64M", retries=1, separate_stderr=True)
    (job,) = client.wait(id, timeout=PATIENCE)
    assert (job.state, job.exit_code, job.attempt, job.command) == ("failed", 3, 2, command)
    assert [client.job(id)] == client.queue(state="failed", name="first", mine=True) == [job]
    assert dict(client.logs(id, attempt=1)) == {"stdout": b"out\n", "stderr": b"err\n"}

    array = client.submit(["true"], array="1-3%1", hold=True)
    last = client.submit(["echo", "last"], after=[array], after_any=[id], time_limit="1h")
    assert [job.id for job in client.queue(limit=2)] == [f"{array}_1", f"{array}_2"]
    assert client.overview().alike == {f"{array}_1": 3}
    assert client.why(last).job.reason == "dependency"
    with pytest.raises(TimeoutError):
        client.wait(last, timeout=0)
    client.release(array)
    assert list(client.logs(last, follow=True)) == [("stdout", b"last\n")]
    client.wait_all(timeout=PATIENCE)
    assert ("true", 3) in [(row.name, row.jobs) for row in client.usage().rows]
    assert b"".join(client.export()).count(b"\n") == 6
    with pytest.raises(InputError, match="no job"):
        client.job("999")


def machines(client):
    assert {each.reason for each in client.drain("a", "b", reason="disk")} >= {"disk"}
    id = client.submit(["true"], nodes=2)
    for change, status in (
        (lambda: client.hold(id), ("waiting", "held")),
        (client.release_all, ("waiting", None)),
        (client.hold_all, ("waiting", "held")),
        (lambda: client.cancel(id), ("cancelled", None)),
    ):
        change()
        job = client.job(id)
        assert (job.state, job.reason) == status
    id = client.submit(["true"])
    assert [each.user for each in client.shares().users] == [client.job(id).user]
    client.cancel_all()
    assert client.queue() == []
    client.resume("a", "b")
    assert {each.state for each in client.machines()} == {"up"}
    assert b"\na," in b"".join(client.export(machines=True))
    with pytest.raises(InputError, match="is up"):
        client.forget("a")


def market(client):
    before = client.credits().balance
    assert client.grant(client.credits().user, 50).balance == before + 50
    assert [each.machine for each in client.prices()] == ["stall"]
    assert client.quote(PIPELINE, budget=10).budget == 10
    (stage,) = client.wait(client.submit_pipeline(PIPELINE, budget=10), timeout=PATIENCE)
    assert list(client.logs(stage.id)) == [("stdout", b"stage\n")]
    before = client.credits().balance
    client.boost(5, "1h")
    assert client.credits().balance == before - 5


def guests(client):
    """This server has none. `test_guest_states.py` has one that does."""
    with pytest.raises(InputError, match="libvirt"):
        client.create_guest(lease="1h")


def server(client):
    token = client.create_token("laptop", read_only=True)
    assert [(each.id, each.read_only) for each in client.tokens()] == [(token.id, True)]
    assert client.revoke_token(token.id).name == "laptop"
    assert client.tokens() == []
    client.reload()
    assert client.stop()


if __name__ == "__main__":
    for part in jobs, machines, market, guests, server:
        part(Client())
