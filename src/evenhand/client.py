"""The typed Python client of the service."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from evenhand.model.errors import InputError, ServiceError
from evenhand.model.files import write_whole
from evenhand.model.guests import Guest
from evenhand.model.machines import CPU, MEMORY
from evenhand.protocol import market
from evenhand.protocol import messages as api
from evenhand.protocol.connection import Connection, NoServerError
from evenhand.protocol.decoding import decode
from evenhand.protocol.messages import Changed, Job, State, Stream
from evenhand.protocol.submissions import (
    absolute,
    batch_of,
    in_seconds,
    listed,
    own_umask,
    size_in_bytes,
    submission_of,
)

PipelineSource = str | Path | Mapping[str, Any]

_Reply = TypeVar("_Reply")
_FOLLOW_SECONDS = 0.1
_STOP_SECONDS = 30.0


class Client:
    """Talks to `server`, a socket or a URL, or to the server that the commands would use.

    A refused request raises `InputError`; a server that cannot be reached, `ServiceError`.
    A request that changes something is repeated across a restart, and carried out once.
    Sizes are bytes or text such as "8G"; durations are seconds or text such as "2h".
    """

    def __init__(self, server: str | Path | None = None, *, token: str | None = None) -> None:
        self._connection = Connection(server, token)

    def submit(
        self,
        command: Sequence[str | Path],
        *,
        cpu: float = 1,
        memory: str | float = 0,
        gpu: float = 0,
        gpu_model: str | None = None,
        resources: Mapping[str, float] | None = None,
        time_limit: str | float | None = None,
        nodes: int = 1,
        name: str | None = None,
        user: str | None = None,
        team: str | None = None,
        array: str | None = None,
        after: Sequence[str] = (),
        after_any: Sequence[str] = (),
        retries: int = 0,
        hold: bool = False,
        folder: str | Path | None = None,
        environment: Mapping[str, str] | None = None,
        script: str | None = None,
        output: str | Path | None = None,
        error: str | Path | None = None,
        separate_stderr: bool = False,
        slurm_variables: bool = False,
        key: str | None = None,
    ) -> str:
        """Queue a command and return its id. It runs in this folder and environment by default.

        With a `key` that was used in the last week, it returns that job's id and adds none.
        """
        request = {name: value for name, value in locals().items() if name not in ("self", "key")}
        return self._post(api.Accepted, "jobs", submission_of(**request), key).id

    def submit_many(
        self, jobs: Sequence[Mapping[str, Any]], *, key: str | None = None
    ) -> list[str]:
        """Queue up to 1,000 jobs, all or none. Each is a dict of the arguments of `submit`.

        In `after` and `after_any`, "#0" names the first of them.
        """
        return self._post(api.BatchAccepted, "batch", batch_of(jobs), key).ids

    def create_guest(
        self,
        *,
        lease: str | float,
        image: str | None = None,
        flavour: str | None = None,
        cpu: float = 0,
        memory: str | float = 0,
        disk: str | float = 0,
        ssh_keys: Sequence[str] = (),
        name: str | None = None,
        user: str | None = None,
        team: str | None = None,
    ) -> str:
        """Queue a virtual machine and return its id. `cancel` deletes it."""
        submission = api.Submission(
            command=[],
            folder="/",
            resources={CPU: cpu, MEMORY: size_in_bytes(memory)},
            time_limit=in_seconds(lease, "lease"),
            name=name,
            user=user,
            team=team,
            guest=Guest(image, flavour, size_in_bytes(disk), listed(ssh_keys)),
        )
        return self._post(api.Accepted, "jobs", submission).id

    def guest(self, id: str) -> api.GuestStatus:
        return self._get(api.GuestStatus, f"{_job_route(id)}/guest")

    def flavours(self) -> api.GuestOffer:
        return self._get(api.GuestOffer, "flavours")

    def consolidate(self, *, dry_run: bool = False) -> list[api.Move]:
        """Begin migrations that empty hosts or make room for a waiting guest."""
        return self._post(api.Moves, "consolidate", api.ConsolidationRequest(dry_run)).moves

    def job(self, id: str) -> Job:
        return self._get(Job, _job_route(id))

    def story(self, id: str) -> api.Story:
        """What `evenhand show` prints: the request, and every transition. An array is summed up."""
        return self._get(api.Story, f"{_job_route(id)}/story")

    def queue(
        self,
        *,
        all: bool = False,
        id: str | None = None,
        state: State | None = None,
        user: str | None = None,
        team: str | None = None,
        name: str | None = None,
        machine: str | None = None,
        mine: bool = False,
        limit: int | None = None,
    ) -> list[Job]:
        """The waiting and running jobs, or with `all` the finished ones too, oldest first."""
        wanted = asdict(api.JobFilter(all, id, state, user, team, name, machine, mine))
        jobs: list[Job] = []
        most = math.inf if limit is None else limit
        cursor: int | None = 0
        while cursor is not None and (left := most - len(jobs)) > 0:
            page = self._get(
                api.Page, "jobs", **wanted, cursor=cursor, limit=min(left, api.LONGEST_PAGE)
            )
            jobs += page.jobs
            cursor = page.next
        return jobs

    def overview(self, *, limit: int = api.LONGEST_PAGE, **filters: Any) -> api.Overview:
        """What `evenhand queue` shows. It takes the filters of `queue`."""
        return self._get(api.Overview, "overview", **asdict(api.JobFilter(**filters)), limit=limit)

    def wait(self, *ids: str, timeout: str | float | None = None) -> list[Job]:
        """Wait for the jobs and return their tasks. Raises `TimeoutError` after `timeout`."""
        self._wait(list(ids), timeout)
        return [job for id in ids for job in self.queue(id=id)]

    def wait_all(self, *, timeout: str | float | None = None) -> None:
        """Wait until none of the caller's jobs is waiting or running."""
        self._wait(None, timeout)

    def cancel(self, *ids: str) -> Changed:
        """A job that is running may take a few seconds to end."""
        return self._post(Changed, "cancel", api.Selection(list(ids)))

    def cancel_all(self, *, user: str | None = None) -> Changed:
        return self._post(Changed, "cancel", api.Selection(user=user))

    def hold(self, *ids: str) -> Changed:
        """Keep waiting jobs from starting until they are released."""
        return self._post(Changed, "hold", api.Selection(list(ids)))

    def hold_all(self, *, user: str | None = None) -> Changed:
        return self._post(Changed, "hold", api.Selection(user=user))

    def release(self, *ids: str) -> Changed:
        return self._post(Changed, "release", api.Selection(list(ids)))

    def release_all(self, *, user: str | None = None) -> Changed:
        return self._post(Changed, "release", api.Selection(user=user))

    def logs(
        self, id: str, *, follow: bool = False, attempt: int | None = None, node: int = 0
    ) -> Iterator[tuple[Stream, bytes]]:
        """An attempt's output so far, by default the latest's. `follow` goes on to the job's end.

        It all comes as "stdout", unless the job was submitted with `separate_stderr` or `error`.
        """
        self.job(id)
        route, poll = f"/v1/{_job_route(id)}/logs", self._connection.poll
        places: dict[Stream, tuple[int | None, int]] = {
            "stdout": (attempt, 0),
            "stderr": (attempt, 0),
        }
        while places:
            is_idle = True
            for stream, (number, offset) in list(places.items()):
                reply, data = poll(
                    "GET", route, stream=stream, attempt=number, node=node, offset=offset
                )
                number = int(reply.headers[api.LOG_ATTEMPT_HEADER])
                status = reply.headers[api.LOG_STATUS_HEADER]
                if data:
                    is_idle = False
                    yield stream, data
                if status == "superseded" and follow:
                    places[stream] = number + 1, 0
                elif status == "open" and (follow or data):
                    places[stream] = number, offset + len(data)
                else:
                    del places[stream]
            if places and is_idle:
                poll("POST", "/v1/wait", {"ids": [id], "timeout": _FOLLOW_SECONDS})

    def why(self, id: str) -> api.WhyReply:
        return self._get(api.WhyReply, f"{_job_route(id)}/why")

    def shares(self) -> api.Shares:
        return self._get(api.Shares, "shares")

    def machines(self) -> list[api.MachineStatus]:
        return self._get(api.Machines, "machines").machines

    def drain(self, *machines: str, reason: str | None = None) -> list[api.MachineStatus]:
        """Start nothing more on the machines. What runs there goes on."""
        return self._post(api.Machines, "drain", api.MachineChange(list(machines), reason)).machines

    def resume(self, *machines: str) -> list[api.MachineStatus]:
        return self._post(api.Machines, "resume", api.MachineChange(list(machines))).machines

    def forget(self, *machines: str) -> list[api.MachineStatus]:
        """Stop expecting machines that are down to come back."""
        return self._post(api.Machines, "forget", api.MachineChange(list(machines))).machines

    def usage(self, *, last: str | float = "30d", user: str | None = None) -> api.Usage:
        """What finished jobs asked for and used: the caller's, or for an admin everyone's."""
        return self._get(api.Usage, "usage", last=in_seconds(last, "last"), user=user)

    def export(self, *, last: str | float | None = None, machines: bool = False) -> Iterator[bytes]:
        """The pieces of a jobs.csv of the finished jobs, or of a machines.csv."""
        route = f"/v1/export/{'machines' if machines else 'jobs'}"
        seconds = None if last is None else in_seconds(last, "last")
        return self._connection.call("GET", route, last=seconds).chunks()

    def submit_pipeline(
        self,
        pipeline: PipelineSource,
        *,
        budget: int,
        user: str | None = None,
        folder: str | Path | None = None,
    ) -> str:
        """Run a pipeline file, or the same as a dict, in the market. Its stages are `ID_0` on."""
        name, stages = _read_pipeline(pipeline)
        submission = market.PipelineSubmission(
            stages, budget, absolute(folder or "."), dict(os.environ), name, user, own_umask()
        )
        return self._post(api.Accepted, "market/pipelines", submission).id

    def quote(
        self,
        pipeline: PipelineSource,
        *,
        budget: int | None = None,
        deadline: str | float | None = None,
    ) -> market.Quote:
        """The finish for a budget, or the budget for a deadline, if nobody else comes."""
        seconds = None if deadline is None else in_seconds(deadline, "deadline")
        request = market.QuoteRequest(_read_pipeline(pipeline)[1], budget, seconds)
        return self._post(market.Quote, "market/quote", request)

    def prices(self) -> list[market.Price]:
        return self._get(market.Prices, "market/prices").machines

    def credits(self, *, user: str | None = None, limit: int = 20) -> market.Statement:
        return self._get(market.Statement, "credits", user=user, limit=limit)

    def grant(self, user: str, credits: int) -> market.Statement:
        return self._post(market.Statement, "credits", market.Grant(user, credits))

    def boost(
        self,
        credits: int,
        duration: str | float,
        *,
        user: str | None = None,
        key: str | None = None,
    ) -> market.Boosted:
        """Pay for more weight in the ordinary queue, for a time."""
        request = market.BoostRequest(credits, in_seconds(duration, "duration"), user)
        return self._post(market.Boosted, "boost", request, key)

    def create_token(
        self,
        name: str,
        *,
        account: str | None = None,
        read_only: bool = False,
        expires: str | float | None = None,
    ) -> api.Token:
        """`expires` is how long it lasts. By default it does until it is revoked."""
        lasts = None if expires is None else in_seconds(expires, "expires")
        request = api.TokenRequest(name, account, read_only, lasts)
        # Sent once, since the server keeps no secret to answer a repeat with.
        return decode(api.Token, self._connection.call("POST", "/v1/tokens", request).json())

    def tokens(self) -> list[api.Token]:
        return self._get(api.Tokens, "tokens").tokens

    def revoke_token(self, id: str) -> api.Token:
        reply = self._connection.call("DELETE", f"/v1/tokens/{_segment(id)}")
        return decode(api.Token, reply.json())

    def backup(self, file: str | Path) -> None:
        """Copy the server's database to a file that only this account can read."""
        write_whole(Path(file), lambda: self._connection.call("GET", "/v1/backup").chunks())

    def reload(self) -> api.Reloaded:
        """Have the server read its configuration again."""
        return decode(api.Reloaded, self._connection.send("POST", "/v1/reload").json())

    def stop(self) -> api.Stopped | None:
        """Stop the server, or return None if none runs. Running jobs carry on."""
        stopped = None
        self._connection.refuse_if_elsewhere()
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            # A server that is still starting holds its lock but does not answer yet.
            with suppress(NoServerError):
                stopped = stopped or self._connection.send("POST", "/v1/stop").json()
            if not self._connection.server_is_alive():
                return stopped and decode(api.Stopped, stopped)
            time.sleep(0.02)
        raise ServiceError(f"The server at {self._connection.address} has not stopped.")

    def _get(self, kind: type[_Reply], route: str, **query: Any) -> _Reply:
        return decode(kind, self._connection.call("GET", f"/v1/{route}", **query).json())

    def _post(self, kind: type[_Reply], route: str, body: Any, key: str | None = None) -> _Reply:
        return decode(kind, self._connection.repeat(f"/v1/{route}", body, key))

    def _wait(self, ids: list[str] | None, timeout: str | float | None) -> None:
        deadline = (
            math.inf if timeout is None else time.monotonic() + in_seconds(timeout, "timeout")
        )
        finished = self._post(api.WaitReply, "wait", api.WaitRequest(ids, 0)).finished
        while not finished:
            if (seconds := min(deadline - time.monotonic(), api.LONGEST_POLL)) <= 0:
                raise TimeoutError("The jobs have not finished.")
            _, content = self._connection.poll("POST", "/v1/wait", {"ids": ids, "timeout": seconds})
            finished = json.loads(content)["finished"]


def _read_pipeline(source: PipelineSource) -> tuple[str | None, list[market.Stage]]:
    from evenhand.model.pipeline import Pipeline

    if isinstance(source, Mapping):
        pipeline, name = Pipeline.parse(source, "pipeline"), None
    else:
        pipeline, name = Pipeline.read(Path(source)), Path(source).stem
    return pipeline.name or name, [market.Stage(**vars(stage)) for stage in pipeline.stages]


def _job_route(id: str) -> str:
    return f"jobs/{_segment(id)}"


def _segment(id: str) -> str:
    if not id.strip(".") or "/" in id:
        raise InputError(f"{id!r} is not an id. `evenhand queue --all` lists those of the jobs.")
    return quote(id, errors="replace")
