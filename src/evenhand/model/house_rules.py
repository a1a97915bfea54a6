"""The tables of evenhand.toml that say where and when jobs may run."""

import re
from datetime import date, datetime
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from evenhand.model.documents import Document, Duration
from evenhand.model.errors import InputError
from evenhand.model.hostlist import expand_hosts
from evenhand.model.units import parse_duration

ALL = "ALL"
_LIKE_A_LIST = re.compile(r"[\s,=\[\]]")


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _checked_hosts(lists: list[str]) -> list[str]:
    if not expand_hosts(",".join(lists)):
        raise InputError(f'it names no machine. Write it like ["gpu[1-4]", "big"], or "{ALL}".')
    return lists


Names = Annotated[list[str], BeforeValidator(_one_or_many)]
Hosts = Annotated[list[str], BeforeValidator(_one_or_many), AfterValidator(_checked_hosts)]
"""Names, or ranges such as `gpu[1-4]`."""


def _time_limit(value: object) -> float:
    is_none = str(value).lower() in ("none", "unlimited", "infinite")
    return 0.0 if is_none else parse_duration(str(value), bare_seconds=False)


TimeLimit = Annotated[float, BeforeValidator(_time_limit)]
"""Zero is none. It needs a unit, since Slurm would read a bare number as minutes."""


class PartitionConfig(Document):
    """A named set of machines, with its own time limits. With no users or teams, all may use it."""

    machines: Hosts
    default: bool = False
    default_time_limit: TimeLimit | None = None
    max_time_limit: TimeLimit | None = None
    users: Names = Field(default_factory=list)
    teams: Names = Field(default_factory=list)


class Moment(NamedTuple):
    seconds: float
    is_date: bool
    """Since 1970, and otherwise since the start of a trace."""


def _moment(value: object) -> Moment:
    if isinstance(value, Moment):
        return value
    if not isinstance(value, date) and str(value)[4:5] != "-":
        return Moment(parse_duration(str(value)), False)
    try:
        return Moment(datetime.fromisoformat(str(value).strip().upper()).timestamp(), True)
    except (ValueError, OverflowError):
        raise InputError(
            f"{value!r:.80} is not a time. Write it like 2027-03-01T09:00:00."
        ) from None


class WindowConfig(Document):
    """Machines that are kept for a team, or with no team for maintenance."""

    machines: Hosts
    start: Annotated[Moment, BeforeValidator(_moment)]
    end: Annotated[Moment, BeforeValidator(_moment)] | None = None
    duration: Duration | None = None
    team: str | None = None
    reason: str | None = None
    evict: bool = True

    @property
    def ends(self) -> float:
        return self.end.seconds if self.end else self.start.seconds + (self.duration or 0)

    @model_validator(mode="after")
    def _check_period(self) -> Self:
        if (self.end is None) == (self.duration is None):
            raise InputError("give either an end or a duration.")
        if self.end and self.end.is_date != self.start.is_date:
            raise InputError("only one of start and end is a date. Write both as dates.")
        if self.ends <= self.start.seconds:
            raise InputError("it ends before it starts. Give a later end.")
        return self


def names_in(hosts: list[str], all_machines: list[str]) -> list[str]:
    """Expand ranges and `ALL` to machines' names. A real name that looks like a range is kept."""
    odd = [each for each in hosts if _LIKE_A_LIST.search(each) and each in all_machines]
    names = odd + expand_hosts(",".join(each for each in hosts if each not in odd))
    return all_machines if ALL in names and ALL not in all_machines else names
