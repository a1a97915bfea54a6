"""Numba, as evenhand uses it."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event

from evenhand.model.notices import notice

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Cached beside the source, or in the user's cache folder if that is read-only."""
    return cast(_Function, njit(cache=True, error_model="numpy")(function))


def scan(function: _Function) -> _Function:
    """For a kernel that makes no array. Counting references would cost more than its work."""
    options: dict[str, Any] = {"_nrt": False}
    return cast(_Function, njit(cache=True, error_model="numpy", **options)(function))


def inlined(function: _Function) -> _Function:
    return cast(_Function, njit(inline="always")(function))


@cache
def _announce() -> None:
    notice("Compiling the kernels that this needs. It takes some seconds, and they are kept.")


class _Announcer(event.Listener):
    def on_start(self, happening: Any) -> None:
        if happening.data["dispatcher"].py_func.__module__.startswith("evenhand."):
            _announce()

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Announcer())  # type: ignore[no-untyped-call]
