"""A pipeline file for the market."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from evenhand.model import limits
from evenhand.model.documents import Document, Duration, Size


def _words(command: Any) -> Any:
    return ["sh", "-c", command] if isinstance(command, str) else command


class StageEntry(Document):
    command: Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]
    work: Annotated[Duration, Field(gt=0)]
    machine: str | None = None
    cpu: Annotated[float, Field(gt=0)] = 1.0
    memory: Annotated[Size, Field(gt=0)] = float(1 << 30)


class Pipeline(Document):
    name: str | None = None
    stages: Annotated[list[StageEntry], Field(min_length=1, max_length=limits.STAGES.most)]
