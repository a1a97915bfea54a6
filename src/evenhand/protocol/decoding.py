"""Turning the JSON of a reply into its dataclass."""

from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin

_Reply = TypeVar("_Reply")


def decode(kind: type[_Reply], content: Any) -> _Reply:
    """Build the dataclass `kind` from JSON. Keys that a newer server adds are left out."""
    return cast(_Reply, _decode(kind, content))


def _decode(kind: Any, content: Any) -> Any:
    if not isinstance(content, dict | list):
        return content
    if get_origin(kind) is UnionType:
        return _decode(get_args(kind)[0], content)
    if get_origin(kind) is list:
        return [_decode(get_args(kind)[0], item) for item in content]
    if isinstance(content, dict) and isinstance(kind, type) and is_dataclass(kind):
        known = (each for each in fields(kind) if each.name in content)
        return kind(**{each.name: _decode(each.type, content[each.name]) for each in known})
    return content
