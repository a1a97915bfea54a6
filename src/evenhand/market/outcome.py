"""A solved game, with all that follows from its bids."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from evenhand.market import baselines
from evenhand.market.game import Game
from evenhand.market.release import times_with_release
from evenhand.market.rounds import bid_until_settled, gains, planned_times
from evenhand.market.serial import run_shared
from evenhand.model.arrays import Floats

TOLERANCE = 1e-9
MOST_ROUNDS = 1000


class Outcome:
    def __init__(
        self, game: Game, tolerance: float = TOLERANCE, most_rounds: int = MOST_ROUNDS
    ) -> None:
        self.game = game
        self.bidding = bid_until_settled(game, tolerance, most_rounds)
        bids = self.bidding.bids
        self.prices = game.by_machine(bids)
        # The serial run takes as long as all the rest, and its kernel releases the interpreter.
        with ThreadPoolExecutor(1) as thread:
            serial = thread.submit(run_shared, game, bids)
            self.gains = gains(game, bids)
            self.planned = planned_times(game, bids, self.prices)
            self.with_release = times_with_release(game, bids)
        self.serial = serial.result()

    def stage_bids(self) -> Floats:
        """A bid that covers several stages on one machine is divided among them by work."""
        return self.game.by_stage(self.bidding.bids / self.game.stakes.work) * self.game.stage_work

    def stage_shares(self) -> Floats:
        return self.game.by_stage(self.bidding.bids / self.prices[self.game.stakes.machines])

    @cached_property
    def serial_times(self) -> dict[str, Floats]:
        """Each user's time in the market and under each baseline; NaN if it goes unserved."""
        return {
            "market": self.serial.times,
            "shortest_job_first": baselines.shortest_job_first(self.game),
            "cost_constrained": baselines.cost_constrained(self.game, self.prices),
            "equal_split": baselines.equal_split(self.game),
        }

    def slowdowns(self, times: Floats) -> Floats:
        """Against having every machine to oneself."""
        alone = self.game.times_alone
        return np.divide(times, alone, out=np.ones_like(times), where=alone > 0)
