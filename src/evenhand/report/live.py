"""The live queue and shares for the terminal."""

import shlex
import time
from collections.abc import Mapping

from evenhand.model.amounts import describe_amounts
from evenhand.model.machines import MEMORY
from evenhand.model.units import format_duration
from evenhand.protocol.messages import Job, Shares
from evenhand.report.terminal import percent, print_table, say, shorten


def print_jobs(jobs: list[Job]) -> None:
    now = time.time()
    print_table(
        (">id", "user", "name", "state", "asks for", ">waited", ">ran", "machine", "command"),
        (
            (
                job.id,
                job.user,
                shorten(job.name, 24),
                outcome(job),
                _amounts(job.resources),
                format_duration((job.started or job.ended or now) - job.submitted),
                format_duration((job.ended or now) - job.started) if job.started else "",
                ",".join(job.machines),
                shorten(shlex.join(job.command), 48),
            )
            for job in jobs
        ),
    )


def outcome(job: Job) -> str:
    if job.reason:
        return f"{job.state} ({job.reason})"
    return f"failed (exit {job.exit_code})" if job.state == "failed" else job.state


def print_shares(shares: Shares) -> None:
    say(f"{_amounts(shares.capacity)}, shared by the policy {shares.policy}.")
    print_table(
        ("user", ">weight", ">running", ">waiting", ">share", "of", "holds"),
        (
            (
                user.user,
                f"{user.weight:g}",
                f"{user.running:,}",
                f"{user.waiting:,}",
                percent(user.share),
                user.dominant_resource or "",
                _amounts(user.held),
            )
            for user in shares.users
        ),
    )


def _amounts(amounts: Mapping[str, float]) -> str:
    return describe_amounts(amounts, frozenset({MEMORY}))
