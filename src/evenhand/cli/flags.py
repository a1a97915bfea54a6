"""Options declared without Typer, so that `submit` and `queue` can run without importing it."""

from collections.abc import Callable
from typing import Any, get_args, get_origin


class Flag:
    """The arguments of `typer.Option`, or of `typer.Argument`."""

    def __init__(self, *names: str, is_argument: bool = False, **settings: Any) -> None:
        self.names, self.is_argument, self.settings = names, is_argument, settings


def option(*names: str, metavar: str, help: str, **settings: Any) -> Flag:
    return Flag(*names, metavar=metavar, help=help, show_default=False, **settings)


def parse_without_typer(
    command: Callable[..., None], words: list[str], *, takes_a_command: bool
) -> dict[str, Any] | None:
    """The command's arguments, or None to leave the line to Typer, as for --help or an error."""
    known, positional, given = dict[str, tuple[str, Any]](), "", dict[str, Any]()
    for name, hint in command.__annotations__.items():
        if name == "return" or not (parts := get_args(hint)):
            continue
        kind, flag = (get_args(parts[0]) or parts)[0], parts[1]
        if flag.is_argument:
            positional = name
        elif "min" not in flag.settings:
            known |= dict.fromkeys(flag.names or [f"--{name.replace('_', '-')}"], (name, kind))
    words, others = list(words), list[str]()
    while words:
        word = words.pop(0)
        if word == "--" or not word.startswith("-"):
            count = len(words) if takes_a_command or word == "--" else 0
            others, words = others + [word] * (word != "--") + words[:count], words[count:]
            continue
        spelling, equals, value = word.partition("=") if word[:2] == "--" else (word, "", "")
        name, kind = known.get(spelling, ("", None))
        if not kind or (equals if kind is bool else not (equals or words)):
            return None
        value = value if equals or kind is bool else words.pop(0)
        try:
            is_repeated = get_origin(kind) is list
            given[name] = (
                [*given.get(name, ()), value] if is_repeated else kind is bool or kind(value)
            )
        except ValueError:
            return None
    if len(others) > 1 and not takes_a_command:
        return None
    return given | ({positional: others if takes_a_command else others[0]} if others else {})
