"""Time and memory of a large market: python -m benchmarks.market"""

import time
import tracemalloc
from dataclasses import replace

import numpy as np

from evenhand.market.outcome import Outcome
from experiments.market_setting import draw_game


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - start


def peak_megabytes(game):
    tracemalloc.start()
    Outcome(game)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    rng = np.random.default_rng(1)
    timed(lambda: Outcome(draw_game(rng, 3)).serial_times)
    for _ in range(3):
        game = draw_game(rng, 10_000, 1000)
        _, yardstick = timed(np.argsort, game.stage_work)
        outcome, seconds = timed(Outcome, game)
        _, extra = timed(getattr, outcome, "serial_times")
        print(
            f"10,000 users on 1,000 machines: {seconds:.1f} s, {seconds / yardstick:.1f} times a "
            f"sort of the stages; {outcome.bidding.rounds} rounds, converged "
            f"{outcome.bidding.converged}; baselines {extra:.1f} s more"
        )
    for machines in (10, 100_000):
        game = replace(
            draw_game(rng, 100_000),
            machines=tuple(map(str, range(machines))),
            speeds=rng.uniform(1000, 5000, machines),
            stage_machines=rng.integers(machines, size=1_000_000),
        )
        print(f"1,000,000 stages on {machines:,} machines: {peak_megabytes(game):.0f} MB")


if __name__ == "__main__":
    main()
