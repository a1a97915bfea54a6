"""A benchmark's result, and timing that interleaves what it compares."""

import statistics
import time
from typing import NamedTuple

ROUNDS = 3


class Figure(NamedTuple):
    work: str
    values: list[float]
    """One for each round."""
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    beside: str = ""

    def row(self):
        middle = statistics.median(self.values)
        spread = f" ({_short(min(self.values))} to {_short(max(self.values))})"
        target = ""
        if self.at_most is not None:
            target = f"≤ {self.at_most:g}" + ("" if middle <= self.at_most else ", **missed**")
        if self.at_least is not None:
            target = f"≥ {self.at_least:g}" + ("" if middle >= self.at_least else ", **missed**")
        value = _short(middle) + spread * (len(self.values) > 1)
        return [self.work, f"{value} {self.unit}", target, self.beside]


def _short(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def interleaved(rounds=ROUNDS, **measures):
    """Each measure's results. They take turns, so that a busy spell slows all of them."""
    found = [{name: measure() for name, measure in measures.items()} for _ in range(rounds)]
    return {name: [each[name] for each in found] for name in measures}


def ratios(these, those):
    return [this / that for this, that in zip(these, those, strict=True)]


def seconds(*series):
    return " against ".join(f"{_short(statistics.median(each))} s" for each in series)
