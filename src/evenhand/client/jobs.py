"""Submitting, watching and changing jobs."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from evenhand.client.calls import Calls, enclosing_job, job_route
from evenhand.model.signals import Recipients, signal_name
from evenhand.protocol import messages as api
from evenhand.protocol.decoding import decode
from evenhand.protocol.job_request import DEFAULT_CPU, in_seconds, send_request
from evenhand.protocol.messages import Changed, Job, Stream
from evenhand.protocol.paging import job_pages, search_pages
from evenhand.protocol.search import Match, Search
from evenhand.protocol.submissions import batch_of, edit_of, submission_of
from evenhand.protocol.terms import LONGEST_PAGE, LONGEST_POLL, State

Unfinished = Literal["waiting", "held", "running"]

_FOLLOW_SECONDS = 0.1


class JobCalls(Calls):
    def submit(
        self,
        command: Sequence[str | Path],
        *,
        cpu: float = DEFAULT_CPU,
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
        begin: str | float | datetime | None = None,
        priority: int = 0,
        signal: str | None = None,
        kill_after: str | float | None = None,
        requeue: bool = True,
        requeue_on: Sequence[str] = (),
        first_node_only: bool = False,
        pty: bool = False,
        partition: Sequence[str] = (),
        constraint: str | None = None,
        only_on: Sequence[str] = (),
        not_on: Sequence[str] = (),
        exclusive: bool = False,
        preemptible: bool = False,
        notify: Sequence[str] = (),
        mail_to: str | None = None,
        after_failure: Sequence[str] = (),
        singleton: bool = False,
        input: str | Path | None = None,
        append: bool = False,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Queue a command and return its id. It runs in this folder and environment by default.

        With a `key` that was used in the last week, it returns that job's id and adds none.
        `begin` is a time such as "18:00", and `signal` is like "USR1@90s". With `pty`, the job has
        a terminal for `attach`. A `singleton` waits for its account's earlier jobs of its name.
        """
        request = {name: value for name, value in locals().items() if name not in ("self", "key")}
        return self._submit(submission_of(**request), key)

    def _submit(self, submission: api.Submission, key: str | None) -> str:
        return send_request(self._connection, submission, key)

    def submit_many(
        self, jobs: Sequence[Mapping[str, Any]], *, key: str | None = None
    ) -> list[str]:
        """Queue up to 1,000 jobs, all or none. Each is a dict of the arguments of `submit`.

        In `after` and `after_any`, "#0" names the first of them.
        """
        return self._post(api.BatchAccepted, "batch", batch_of(jobs), key).ids

    def job(self, id: str) -> Job:
        return self._get(Job, job_route(id))

    def story(self, id: str) -> api.Story:
        """What `evenhand show` prints: the request, and every transition. An array is summed up."""
        return self._get(api.Story, f"{job_route(id)}/story")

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
        return [decode(Job, each) for each in job_pages(self._connection, wanted, limit)]

    def search(self, **wanted: Any) -> list[Match]:
        """Tasks by `ids`, `users` or `names`, with their files and labels: `POST /v1/search`."""
        found = search_pages(self._connection, asdict(Search(**wanted)))
        return [decode(Match, each) for each in found]

    def overview(self, *, limit: int = LONGEST_PAGE, **filters: Any) -> api.Overview:
        """What `evenhand queue` shows. It takes the filters of `queue`."""
        return self._get(api.Overview, "overview", **asdict(api.JobFilter(**filters)), limit=limit)

    def wait(self, *ids: str, timeout: str | float | None = None) -> list[Job]:
        """Wait for the jobs and return their tasks. Raises `TimeoutError` after `timeout`."""
        self._wait(list(ids), timeout)
        return [job for id in ids for job in self.queue(id=id)]

    def wait_for_start(self, id: str, *, timeout: str | float | None = None) -> None:
        """Wait until the job no longer does. Raises `TimeoutError` after `timeout`."""
        self._wait([id], timeout, "started")

    def wait_all(self, *, timeout: str | float | None = None) -> None:
        """Wait until none of the caller's jobs is waiting or running."""
        self._wait(None, timeout)

    def cancel(
        self, *ids: str, name: str | None = None, state: Unfinished | None = None
    ) -> Changed:
        """A job that is running may take a few seconds to end. "7_[2-5]" is a range of tasks."""
        return self._post(Changed, "cancel", api.Selection(list(ids), None, name, state))

    def cancel_all(
        self, *, user: str | None = None, name: str | None = None, state: Unfinished | None = None
    ) -> Changed:
        return self._post(Changed, "cancel", api.Selection(None, user, name, state))

    def hold(self, *ids: str, name: str | None = None, state: Unfinished | None = None) -> Changed:
        """Keep waiting jobs from starting until they are released."""
        return self._post(Changed, "hold", api.Selection(list(ids), None, name, state))

    def hold_all(
        self, *, user: str | None = None, name: str | None = None, state: Unfinished | None = None
    ) -> Changed:
        return self._post(Changed, "hold", api.Selection(None, user, name, state))

    def release(
        self, *ids: str, name: str | None = None, state: Unfinished | None = None
    ) -> Changed:
        return self._post(Changed, "release", api.Selection(list(ids), None, name, state))

    def release_all(
        self, *, user: str | None = None, name: str | None = None, state: Unfinished | None = None
    ) -> Changed:
        return self._post(Changed, "release", api.Selection(None, user, name, state))

    def requeue(self, *ids: str) -> Changed:
        """End running jobs, and put them back in line. With no id, the job that this runs in."""
        id, attempt = (None, None) if ids else enclosing_job()
        return self._post(
            Changed, "requeue", api.Selection([id] if id else list(ids), attempt=attempt)
        )

    def signal(
        self,
        id: str | None,
        signal: str | int,
        *,
        to: Recipients = "handlers",
        step: int | None = None,
    ) -> Changed:
        """Signal one's own running job, or with no id the job that this runs in."""
        request = api.SignalRequest(signal_name(str(getattr(signal, "name", signal))), to, step)
        route = f"/v1/{job_route(id or enclosing_job()[0])}/signal"
        return decode(Changed, self._connection.call("POST", route, request).json())

    def update(
        self,
        id: str,
        *,
        cpu: float | None = None,
        memory: str | float | None = None,
        gpu: float | None = None,
        gpu_model: str | None = None,
        resources: Mapping[str, float] | None = None,
        time_limit: str | float | None = None,
        nodes: int | None = None,
        priority: int | None = None,
        name: str | None = None,
        after: Sequence[str] | None = None,
        after_any: Sequence[str] | None = None,
        at_once: int | None = None,
        begin: str | float | datetime | None = None,
        partition: Sequence[str] | None = None,
        constraint: str | None = None,
        only_on: Sequence[str] | None = None,
        not_on: Sequence[str] | None = None,
        first: bool | None = None,
        after_failure: Sequence[str] | None = None,
    ) -> Changed:
        """Change a job, which keeps its place. Zero removes a resource, a limit or a time."""
        changes = {name: value for name, value in locals().items() if name not in ("self", "id")}
        return self._post(Changed, f"{job_route(id)}/update", edit_of(**changes))

    def retry(self, id: str, **changes: Any) -> Changed:
        """Run a job's failed tasks again. `update`'s arguments can change what they ask for."""
        return self._post(Changed, f"{job_route(id)}/retry", edit_of(**changes))

    def logs(
        self, id: str, *, follow: bool = False, attempt: int | None = None, node: int = 0
    ) -> Iterator[tuple[Stream, bytes]]:
        """The output so far, through any requeues, or one attempt's. `follow` goes on to the end.

        It all comes as "stdout", unless the job was submitted with `separate_stderr` or `error`.
        """
        job = self.job(id)
        first = attempt or job.output_from or None
        yield from self._logs(id, (first, 0), math.inf if follow else attempt or job.attempt, node)

    def _logs(
        self, id: str, start: tuple[int | None, int], last: float, node: int = 0
    ) -> Iterator[tuple[Stream, bytes]]:
        """The log from `start`, an attempt and an offset, to the attempt `last`. `inf` follows."""
        follow = last == math.inf
        route, poll = f"/v1/{job_route(id)}/logs", self._connection.poll
        places: dict[Stream, tuple[int | None, int]] = {"stdout": start, "stderr": start}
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
                if status == "superseded" and number < last:
                    places[stream] = number + 1, 0
                elif status == "open" and (follow or data):
                    places[stream] = number, offset + len(data)
                else:
                    del places[stream]
            if places and is_idle:
                poll("POST", "/v1/wait", {"ids": [id], "timeout": _FOLLOW_SECONDS})

    def why(self, id: str) -> api.WhyReply:
        return self._get(api.WhyReply, f"{job_route(id)}/why")

    def _wait(
        self,
        ids: list[str] | None,
        timeout: str | float | None,
        until: Literal["ended", "started"] = "ended",
    ) -> None:
        deadline = (
            math.inf if timeout is None else time.monotonic() + in_seconds(timeout, "timeout")
        )
        finished = self._post(api.WaitReply, "wait", api.WaitRequest(ids, 0, until)).finished
        while not finished:
            if (seconds := min(deadline - time.monotonic(), LONGEST_POLL)) <= 0:
                raise TimeoutError("The jobs have not finished.")
            _, content = self._connection.poll(
                "POST", "/v1/wait", api.WaitRequest(ids, seconds, until)
            )
            finished = json.loads(content)["finished"]
