"""One job's request, and what has happened to it."""

import shlex
import time

from evenhand.model.resource_names import MEMORY
from evenhand.model.text import shorten
from evenhand.model.units import format_amount, format_duration
from evenhand.protocol.messages import Attempt, Event, Story, Transition
from evenhand.protocol.steps import Step
from evenhand.report.live import summary_of
from evenhand.report.queue import amounts, outcome
from evenhand.report.terminal import print_table, say

_EVENTS: dict[Event, str] = {
    "submit": "submitted",
    "submit_held": "submitted, held",
    "queue": "joined the line",
    "hold": "held",
    "release": "released",
    "start": "started",
    "move": "began to move",
    "settle": "stopped moving",
    "evict": "asked to give way",
    "abort": "asked to stop",
    "cancel": "cancelled",
    "stop": "stopped",
    "requeue": "back in line",
    "succeed": "done",
    "fail": "failed",
    "ask_requeue": "asked to requeue",
    "retry": "retried",
    "block": "left the line",
    "update": "changed",
    "signal": "signalled",
}


def print_story(story: Story) -> None:
    job = story.job
    say(
        f"Job {story.id}. {summary_of(story.groups)}"
        if story.groups
        else f"Job {story.id}: {outcome(job)}."
    )
    say(*(f"  {label:11} {value}" for label, value in facts(story).items() if value))
    if story.groups:
        say("")
        print_table(
            (">tasks", "state", "such as"),
            ((f"{g.tasks:,}", outcome(g), g.first) for g in story.groups),
        )
    say("")
    if story.transitions:
        _print_transitions(story)
    # An old job's journal may be pruned or missing, so show its attempts too.
    if story.attempts and not any(each.event.startswith("submit") for each in story.transitions):
        print_table(
            (">attempt", "started", "ended", "with", "machine"), map(_attempt_row, story.attempts)
        )

    if story.steps:
        say("")
        headings = ">attempt", ">step", "name", ">ranks", "started", "ended", "with"
        print_table(headings, map(_step_row, story.steps))


def _step_row(step: Step) -> tuple[str, ...]:
    name = shorten(step.name, 32) + " (terminal)" * step.has_terminal
    ending = "" if step.exit_code is None else f"exit {step.exit_code}"
    times = timestamp(step.started), timestamp(step.ended) if step.ended else ""
    return str(step.attempt), str(step.step), name, f"{step.ranks:,}", *times, ending


def facts(story: Story) -> dict[str, object]:
    job, is_array = story.job, bool(story.groups)
    request = [
        f"{job.nodes} x " * (job.nodes > 1) + amounts(job.resources),
        "|".join(job.gpu_models),
        f"up to {format_duration(job.time_limit)}" if job.time_limit else "no time limit",
        "a whole machine" * job.exclusive,
        "preemptible" * job.preemptible,
    ]
    used = [
        job.cpu_seconds is not None and f"{format_duration(job.cpu_seconds)} of CPU",
        job.peak_memory and f"at most {format_amount(job.peak_memory, True)} of {MEMORY}",
    ]
    return {
        "name": job.name,
        "task number": not is_array and str(job.task_number) != job.id and job.task_number,
        "user": job.user + f" (account {job.account})" * (job.account != job.user),
        "team": job.team,
        "command": shorten(shlex.join(job.command), 2000),
        "asks for": ", ".join(filter(None, request)),
        "partitions": ", ".join(job.partitions),
        "constraint": job.constraint,
        "only on": job.only_on,
        "not on": job.not_on,
        "priority": "first, by an admin" if job.is_first else job.priority,
        "begins": job.begin and timestamp(job.begin),
        "retries": job.retries,
        "after": ", ".join(story.waits_for),
        "submitted": timestamp(job.submitted),
        "used": not is_array and ", ".join(each for each in used if each),
        "detail": not is_array and job.detail,
    }


def _print_transitions(story: Story) -> None:
    counts = [">tasks"] if story.groups else []
    print_table(
        ("time", *counts, "what", "by", "note"),
        (
            (
                timestamp(each.time),
                *[f"{each.tasks:,}"] * len(counts),
                describe_transition(each),
                each.by or "evenhand",
                each.note or "",
            )
            for each in story.transitions
        ),
    )


def describe_transition(transition: Transition) -> str:
    has_reason = transition.reason not in (None, "held") and transition.state != "running"
    return _EVENTS.get(transition.event, transition.event) + f" ({transition.reason})" * has_reason


def _attempt_row(attempt: Attempt) -> tuple[str, ...]:
    ending = "" if attempt.ended is None else attempt.reason or f"exit {attempt.exit_code}"
    ended = timestamp(attempt.ended) if attempt.ended else ""
    return (
        str(attempt.attempt),
        timestamp(attempt.started),
        ended,
        ending,
        ",".join(attempt.machines),
    )


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
