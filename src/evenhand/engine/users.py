"""Who shares the cluster: users, the tree of teams, their weights and what they hold."""

import numpy as np

from evenhand.engine.arrays import with_room
from evenhand.engine.tasks import Task
from evenhand.model import limits
from evenhand.model.arrays import Floats, Ints
from evenhand.model.config import Config
from evenhand.model.errors import InputError

ROOT = 0


class Teams:
    """A parent always comes before its children. Users with no team are children of the root."""

    def __init__(self, config: Config) -> None:
        self.names: list[str | None] = [None]
        self.parents: Ints = np.zeros(1, np.int64)
        self.weights: Floats = np.ones(1)
        self._config = config
        self._indices: dict[str | None, int] = {None: ROOT}

    def index(self, name: str | None) -> int:
        team = self._indices.get(name)
        if team is None:
            settings = self._config.teams.get(name or "")
            parent = self.index(settings.parent if settings else None)
            team = self._indices[name] = len(self.names)
            self.names.append(name)
            self.parents, self.weights = (
                with_room(self.parents, team),
                with_room(self.weights, team),
            )
            self.parents[team], self.weights[team] = parent, settings.weight if settings else 1.0
        return team

    def path(self, team: int) -> list[int]:
        """From below the root down to the team."""
        return [] if team == ROOT else [*self.path(self.parents.item(team)), team]


class Users:
    """A user who works for several teams has a row in each, as an association does in Slurm."""

    def __init__(self, config: Config, rows: int, shares_by_team: bool) -> None:
        self.teams = Teams(config)
        self.names: list[str] = []
        self.team_of: Ints = np.zeros(1, np.int64)
        self.weights: Floats = np.zeros(1)
        self.held: Ints = np.zeros((1, rows), np.int64)
        self.running: list[dict[int, Task]] = []
        """In order of starting. Kept only for reclaim."""
        self.boosts: dict[str, float] = {}
        self._config = config
        self._shares_by_team = shares_by_team
        self._weights = {name: user.weight for name, user in config.users.items()}
        self._home_team = config.home_teams()
        self._indices: dict[tuple[str, str | None], int] = {}
        self._rows_of: dict[str, dict[int, int]] = {}

    def index(self, name: str, team: str | None) -> int:
        user = self._indices.get((name, team))
        if user is None:
            user = self._indices[name, team] = self._row(name, team or self._home_team.get(name))
        return user

    def _row(self, name: str, team_name: str | None) -> int:
        teams = self._config.teams
        lineage = (teams[each] for each in self._config.lineage(team_name) if each in teams)
        # Under a policy with no tree, a team would only split its user's share in two.
        matters = self._shares_by_team or any(team.max_held or team.allowance for team in lineage)
        team = self.teams.index(team_name if matters else None)
        if name not in self._rows_of:
            limits.USERS.check(len(self._rows_of) + 1, f"User {name!r}")
        user = self._rows_of.setdefault(name, {}).setdefault(team, len(self.names))
        if user == len(self.names):
            self.names.append(name)
            self.running.append({})
            self.weights, self.held = with_room(self.weights, user), with_room(self.held, user)
            self.team_of = with_room(self.team_of, user)
            self.weights[user], self.team_of[user] = self._weight(name), team
        return user

    def team_name(self, user: int) -> str | None:
        return self.teams.names[self.team_of.item(user)]

    def set_weight(self, name: str, weight: float) -> None:
        if not limits.LEAST_WEIGHT <= weight <= limits.MOST_WEIGHT:
            raise InputError(
                f"A weight of {weight:g} is out of range. "
                f"Use {limits.LEAST_WEIGHT} to {limits.MOST_WEIGHT:,}."
            )
        self._weights[name] = weight
        self._apply_weight(name)

    def set_boosts(self, factors: dict[str, float]) -> None:
        affected, self.boosts = {*self.boosts, *factors}, factors
        for name in affected:
            self._apply_weight(name)

    def _weight(self, name: str) -> float:
        return self._weights.get(name, 1.0) * self.boosts.get(name, 1.0)

    def _apply_weight(self, name: str) -> None:
        self.weights[list(self._rows_of.get(name, {}).values())] = self._weight(name)
