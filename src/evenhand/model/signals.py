"""Signals by name, and which of a job's processes get one."""

import signal
from dataclasses import dataclass
from typing import Literal

from evenhand.model.errors import InputError, suggest
from evenhand.model.units import parse_duration

Recipients = Literal["handlers", "first", "steps", "all"]
"""`handlers` are the outermost programs that handle it, or else the shells that do, or else all."""


@dataclass(frozen=True)
class Forewarning:
    """A signal `lead` seconds before a job's time limit, and as an eviction begins."""

    signal: str
    lead: float = 60.0
    to: Recipients = "handlers"


def signal_name(text: str) -> str:
    """`USR1` from `usr1`, `SIGUSR1` or `10`."""
    names = {each.name.removeprefix("SIG"): str(each.value) for each in signal.Signals}
    wanted = text.strip().upper().removeprefix("SIG")
    for name, number in names.items():
        if wanted in (name, number):
            return name
    raise InputError(f"There is no signal {text!r:.80}. {suggest(wanted, map(str.lower, names))}")


def signal_number(name: str) -> signal.Signals:
    return signal.Signals[f"SIG{name}"]


def parse_forewarning(text: str) -> Forewarning:
    """`USR1@90s`. As in Slurm, a bare number is seconds, and `B:` means the first process alone."""
    prefix, rest = (text[0], text[2:]) if text[1:2] == ":" else ("", text)
    if prefix.upper() not in ("", "B"):
        raise InputError(f"{text!r:.80} is not like USR1@90s or B:USR1@90s.")
    name, at, lead = rest.partition("@")
    seconds = parse_duration(lead) if at else Forewarning.lead
    return Forewarning(signal_name(name), seconds, "first" if prefix else "handlers")
