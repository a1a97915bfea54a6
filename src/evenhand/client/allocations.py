"""Jobs that run nothing of their own, and hold their machines for this process's steps."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from evenhand.client.interactive import InteractiveCalls, main_step
from evenhand.model.errors import EvenhandError, ServiceError
from evenhand.protocol.messages import Job
from evenhand.protocol.submissions import submission_of

# If this process dies, the job's input is closed once nobody has come back for it.
_HOLDER = "#!/bin/sh\nread code; exit ${code:-1}\n"
_AT_ONCE_SECONDS, _END_SECONDS = 0.5, 15.0


@dataclass
class HeldJob:
    id: str
    exit_code: int = 0
    """What the job ends with."""


class AllocationCalls(InteractiveCalls):
    @contextmanager
    def allocation(
        self,
        purpose: Sequence[str],
        *,
        on_wait: Callable[[str], None] | None = None,
        **options: Any,
    ) -> Iterator[HeldJob]:
        """Wait for a job with `submit`'s arguments, and hold it for `run_step` within the block.

        `purpose` is listed as its command. `on_wait` gets its id if it does not start at once.
        """
        from evenhand.client.follower import Follower
        from evenhand.client.outputs import Outputs
        from evenhand.client.stdin import Answer

        options |= {"script": _HOLDER, "first_node_only": True, "requeue": False}
        id = self._submit(replace(submission_of(purpose, **options), stdin="pipe"), None)
        first = await_allocation(self, id, on_wait).attempt
        held, answer = HeldJob(id), Answer()

        def hold() -> None:
            with suppress(EvenhandError):
                for attempt in self._attempts(id, first):
                    Follower(self._connection, id, main_step(attempt), Outputs(), answer).follow()
                    answer.rewind()

        (holding := threading.Thread(target=hold, daemon=True)).start()
        try:
            yield held
        except BaseException:
            held.exit_code = held.exit_code or 1
            raise
        finally:
            answer.give(str(held.exit_code))
            holding.join(_END_SECONDS)
            if not holding.is_alive():
                answer.close()


def await_allocation(
    client: InteractiveCalls, id: str, on_wait: Callable[[str], None] | None
) -> Job:
    """Wait for the job to start, and cancel it if the wait is interrupted."""
    try:
        try:
            client.wait_for_start(id, timeout=_AT_ONCE_SECONDS)
        except TimeoutError:
            if on_wait:
                on_wait(id)
            client.wait_for_start(id)
        if (job := client.job(id)).ended:
            raise ServiceError(f"Job {id} is {job.state}. {job.detail or ''}".strip())
    except BaseException:
        with suppress(EvenhandError):
            client.cancel(id)
        raise
    return job
