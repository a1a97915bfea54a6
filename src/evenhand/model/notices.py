"""Things that the user should know but that stop nothing. They go to stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_wanted: ContextVar[Callable[[str], bool]] = ContextVar("is_wanted", default=lambda text: True)


def notice(text: str) -> None:
    # Importing this takes as long as starting Python, and most commands have nothing to say.
    import logging

    if _is_wanted.get()(text):
        logging.getLogger("evenhand").warning(text)


@contextmanager
def notices_once(*, muted: bool = False) -> Iterator[None]:
    """For work on many runs, which would each raise the same notice."""
    said = set[str]()

    def is_new(text: str) -> bool:
        new = text not in said
        said.add(text)
        return new and not muted

    token = _is_wanted.set(is_new)
    try:
        yield
    finally:
        _is_wanted.reset(token)
