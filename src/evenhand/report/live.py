"""The live queue and shares for the terminal."""

import shlex
import time
from collections.abc import Mapping

from evenhand.model.amounts import describe_amounts
from evenhand.model.machines import MEMORY
from evenhand.model.units import format_duration
from evenhand.protocol.messages import Job, Shares, WhyReply
from evenhand.report.terminal import percent, print_table, say, shorten
from evenhand.report.why import Why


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


def print_why(reply: WhyReply) -> None:
    job = reply.job
    if reply.why:
        say(*Why(reply.why, {MEMORY}, _clock).lines())
    elif job.state == "waiting":
        say(f"Job {job.id} cannot start on this server. {job.detail}")
    else:
        say(f"Job {job.id} is not waiting: it is {outcome(job)}.")


def _clock(moment: float) -> str:
    # Up to the minute, since these are times by which something happens.
    local = time.localtime(moment + 59)
    return time.strftime("%H:%M" if local[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M", local)


def print_shares(shares: Shares) -> None:
    say(f"{_amounts(shares.capacity)}, shared by the policy {shares.policy}.")
    print_table(
        ("user", ">weight", ">running", ">waiting", ">share", "of", ">past", "team", "holds"),
        (
            (
                user.user,
                f"{user.weight:g}",
                f"{user.running:,}",
                f"{user.waiting:,}",
                percent(user.share),
                user.dominant_resource or "",
                "-" if user.past_share is None else percent(user.past_share),
                user.team or "-",
                _amounts(user.held),
            )
            for user in shares.users
        ),
    )


def _amounts(amounts: Mapping[str, float]) -> str:
    return describe_amounts(amounts, frozenset({MEMORY}))
