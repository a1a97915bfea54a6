"""The part of the configuration that says how each machine confines its jobs."""

from dataclasses import dataclass
from typing import Self

from evenhand.model.config import Config


@dataclass(frozen=True)
class HostRules:
    use_cgroups: bool = True
    max_threads: int | None = None
    tmp_parent: str | None = None
    isolate_gpus: bool = False
    gpus_by_uuid: bool = False
    exempt: tuple[str, ...] = ()
    """Programs that may compute on a GPU without taking it out of use."""

    @classmethod
    def of(cls, config: Config) -> Self:
        gpus = config.gpus
        return cls(
            config.cgroups,
            config.max_threads,
            config.job_tmp,
            config.shared and gpus.isolate,
            gpus.names == "uuid",
            tuple(gpus.exempt),
        )
