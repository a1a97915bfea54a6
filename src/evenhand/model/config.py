"""evenhand.toml, which configures replay and the service alike."""

from typing import Annotated

from pydantic import Field

from evenhand.model.documents import Document, Duration
from evenhand.model.limits import LEAST_WEIGHT, MOST_WEIGHT

Weight = Annotated[float, Field(ge=LEAST_WEIGHT, le=MOST_WEIGHT)]


class UserConfig(Document):
    weight: Weight = 1.0


class Config(Document):
    policy: str = "mdrf"
    slot: Duration = 0.0
    slots_per_machine: Annotated[int, Field(ge=1, le=1_000_000)] = 14
    users: dict[str, UserConfig] = Field(default_factory=dict)
