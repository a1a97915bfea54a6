"""Work that evenhand did not start. It is counted, shown and left alone."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Outsider:
    name: str
    resources: dict[str, float] = field(default_factory=dict)
    devices: list[int] = field(default_factory=list)
    """The GPUs that it is on."""
