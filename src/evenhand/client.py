"""The typed Python client of the service."""

import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Self
from urllib.parse import quote

from evenhand.model.errors import InputError, ServiceError, located
from evenhand.model.machines import CPU, GPU, MEMORY, parse_gpu_models
from evenhand.model.units import parse_duration, parse_size
from evenhand.protocol.connection import Connection, NoServerError
from evenhand.protocol.decoding import decode
from evenhand.protocol.messages import (
    LOG_COMPLETE_HEADER,
    LONGEST_POLL,
    Job,
    Shares,
    Stopped,
    Stream,
    Submission,
    WhyReply,
)

_FOLLOW_SECONDS = 0.1
_STOP_SECONDS = 30.0


class Client:
    """Talks to the socket `server`, or to the server that the commands would use.

    A refused request raises `InputError`; a server that cannot be reached, `ServiceError`.
    """

    def __init__(self, server: str | Path | None = None) -> None:
        self._connection = Connection(server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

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
        name: str | None = None,
        user: str | None = None,
        team: str | None = None,
        folder: str | Path | None = None,
        environment: Mapping[str, str] | None = None,
        separate_stderr: bool = False,
    ) -> str:
        """Queue a command and return its id. It runs in this folder and environment by default.

        `memory` is bytes or text such as "8G"; `time_limit` is seconds or text such as "2h".
        """
        if isinstance(command, str):
            raise InputError("Give the command as a list of words, such as ['sh', '-c', text].")
        if isinstance(memory, str):
            with located("memory"):
                memory = parse_size(memory)
        if isinstance(time_limit, str):
            with located("time limit"):
                time_limit = parse_duration(time_limit, bare_seconds=False)
        amounts = {CPU: cpu, MEMORY: memory, GPU: gpu, **(resources or {})}
        submission = Submission(
            command=[str(word) for word in command],
            folder=_absolute(folder or "."),
            environment=dict(os.environ if environment is None else environment),
            resources={resource: amount for resource, amount in amounts.items() if amount},
            time_limit=time_limit,
            name=name,
            user=user,
            team=team,
            gpu_models=list(parse_gpu_models(gpu_model)),
            umask=_umask(),
            separate_stderr=separate_stderr,
        )
        return str(self._connection.call("POST", "/jobs", asdict(submission)).json()["id"])

    def job(self, id: str) -> Job:
        return decode(Job, self._connection.call("GET", _job_route(id)).json())

    def queue(self, *, all: bool = False) -> list[Job]:
        """The waiting and running jobs, or with `all` the finished ones too."""
        reply = self._connection.call("GET", "/jobs", all=all).json()
        return [decode(Job, job) for job in reply["jobs"]]

    def wait(self, *ids: str, timeout: float | None = None) -> list[Job]:
        """Wait for the jobs and return them. Raises `TimeoutError` after `timeout` seconds."""
        self._wait(list(ids), timeout)
        return [self.job(id) for id in ids]

    def wait_all(self, *, timeout: float | None = None) -> None:
        """Wait until none of the caller's jobs is waiting or running."""
        self._wait(None, timeout)

    def cancel(self, *ids: str) -> list[Job]:
        """Cancel the jobs. One that is running may take a few seconds to end."""
        return self._cancel(list(ids))

    def cancel_all(self) -> list[Job]:
        return self._cancel(None)

    def logs(self, id: str, *, follow: bool = False) -> Iterator[tuple[Stream, bytes]]:
        """The output so far, or with `follow` until the job ends.

        It all comes as "stdout", unless the job was submitted with `separate_stderr`.
        """
        offsets: dict[Stream, int] = {"stdout": 0, "stderr": 0}
        request = self._connection.call
        while offsets:
            read_any = False
            for stream, offset in list(offsets.items()):
                reply = request("GET", f"{_job_route(id)}/log", stream=stream, offset=offset)
                request = self._connection.poll
                offsets[stream] += len(reply.content)
                if reply.content:
                    read_any = True
                    yield stream, reply.content
                if reply.headers[LOG_COMPLETE_HEADER] == "true" or not (follow or reply.content):
                    del offsets[stream]
            if offsets and not read_any:
                request("POST", "/wait", {"ids": [id], "timeout": _FOLLOW_SECONDS})

    def shares(self) -> Shares:
        return decode(Shares, self._connection.call("GET", "/shares").json())

    def why(self, id: str) -> WhyReply:
        return decode(WhyReply, self._connection.call("GET", f"{_job_route(id)}/why").json())

    def stop(self) -> Stopped | None:
        """Stop the server, or return None if none runs. Running jobs carry on."""
        stopped = None
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline:
            # A server that is still starting holds its lock but does not answer yet.
            with suppress(NoServerError):
                stopped = stopped or decode(Stopped, self._connection.send("POST", "/stop").json())
            if not self._connection.server_is_alive():
                return stopped
            time.sleep(0.02)
        raise ServiceError(f"The server at {self._connection.socket} has not stopped. See its log.")

    def _cancel(self, ids: list[str] | None) -> list[Job]:
        reply = self._connection.call("POST", "/cancel", {"ids": ids}).json()
        return [decode(Job, job) for job in reply["jobs"]]

    def _wait(self, ids: list[str] | None, timeout: float | None) -> None:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        request, seconds = self._connection.call, 0.0
        while not request("POST", "/wait", {"ids": ids, "timeout": seconds}).json()["finished"]:
            request, seconds = self._connection.poll, min(deadline - time.monotonic(), LONGEST_POLL)
            if seconds <= 0:
                raise TimeoutError("The jobs have not finished.")


def _job_route(id: str) -> str:
    if not id.strip(".") or "/" in id:
        raise InputError(f"{id!r} is not a job's id. `evenhand queue --all` lists the ids.")
    return f"/jobs/{quote(id, errors='replace')}"


def _absolute(folder: str | Path) -> str:
    try:
        return str(Path(folder).absolute())
    except FileNotFoundError:
        raise InputError("The current folder no longer exists. Change to another.") from None


def _umask() -> int:
    # os.umask can only read the mask by setting it, which would race with other threads.
    status = Path("/proc/self/status").read_bytes()
    return int(status.partition(b"\nUmask:")[2].split()[0], 8)
