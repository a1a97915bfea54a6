"""Options as Slurm's commands read them: a long one may be cut short wherever that is unique."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from evenhand.model.errors import InputError, suggest

FOLLOWS = "24.05.0"
"""The version of Slurm whose manuals these commands follow."""
VERSION_LINE = f"slurm-evenhand {FOLLOWS}"

Support = Literal["honoured", "no effect", "refused"]


class RefusalError(InputError):
    """`is_whole` if Slurm puts no `sbatch: error:` before it."""

    def __init__(self, message: str, status: int = 1, *, is_whole: bool = False) -> None:
        super().__init__(message)
        self.status, self.is_whole = status, is_whole


class FinishedError(Exception):
    """The help or the version was printed."""


class Option(NamedTuple):
    name: str
    aliases: tuple[str, ...]
    """Letters, and other long names."""
    value: str
    """Empty for a flag, `=` if it needs one, and `?` if `=VALUE` may follow."""
    support: Support
    note: str

    @property
    def spellings(self) -> str:
        names = sorted((self.name, *self.aliases), key=lambda name: len(name) > 1)
        return ", ".join(f"-{name}" if len(name) == 1 else f"--{name}" for name in names)


def options_of(specs: str, support: Support = "honoured", note: str = "") -> list[Option]:
    """From words such as `job-name,J=`, `hold,H` and `nice?`."""
    found = []
    for spec in specs.split():
        names = spec.rstrip("=?")
        name, *aliases = names.split(",")
        found.append(Option(name, tuple(aliases), spec[len(names) :], support, note))
    return found


def read(
    words: list[str], options: Iterable[Option], on_fault: Callable[[str], None] | None = None
) -> Iterator[tuple[Option, str]]:
    """Takes options from the front of `words`, up to the first word that is none.

    With `on_fault`, an unknown one is reported there and passed over.
    """
    known = {name: each for each in options for name in (each.name, *each.aliases)}
    while words and words[0].startswith("-") and words[0] != "-":
        if (word := words.pop(0)) == "--":
            return
        is_long = word.startswith("--")
        spelling, equals, value = word.partition("=") if is_long else (word[:2], "", word[2:])
        try:
            option = _find(spelling.lower() if on_fault and is_long else spelling, known)
        except InputError as error:
            if not on_fault:
                raise
            on_fault(str(error))
            del words[: not (value or words[:1] == [] or words[0].startswith("-"))]
            continue
        if option.value == "=" and not (value or equals):
            if not (words or on_fault):
                raise InputError(f"{spelling}: there is no value. Add one.")
            value = words.pop(0) if words else ""
        elif not option.value and value and not is_long:
            words.insert(0, f"-{value}")
        elif not option.value and equals and not on_fault:
            raise InputError(f"{spelling} takes no value. Leave it out.")
        yield option, value if option.value else ""


def _find(spelling: str, known: dict[str, Option]) -> Option:
    name, long = spelling.removeprefix("--"), [each for each in known if len(each) > 1]
    if name == spelling:
        matches = {known[name[1:]]} if name[1:] in known else set()
    else:
        matches = {
            known[each]
            for each in long
            if each == name or (name not in long and each.startswith(name))
        }
    if len(matches) == 1:
        return matches.pop()
    if matches:
        choices = ", ".join(sorted(f"--{each.name}" for each in matches))
        raise InputError(f"option {spelling!r:.80} is ambiguous. Write one of {choices}.")
    hint = suggest(spelling, (f"--{each}" for each in long))
    raise InputError(
        f"unrecognized option {spelling!r:.80}. "
        + (hint if hint.endswith("?") else "--help lists those that there are.")
    )


def refusal_of(option: Option) -> str:
    return f"evenhand has no --{option.name}. {option.note or 'Leave it out.'}"


def read_line(
    command: str, words: list[str], options: list[Option], *, takes_a_command: bool = False
) -> tuple[dict[str, list[str]], list[str]]:
    """The values of each option that was given, and the other words."""
    given: dict[str, list[str]] = {}
    words, others = list(words), list[str]()
    while words:
        for option, value in read(words, options):
            if option.support == "refused":
                raise InputError(refusal_of(option))
            given[option.name] = [*given.pop(option.name, ()), value]
        count = len(words) if takes_a_command else 1
        others, words = others + words[:count], words[count:]
    if "version" in given:
        print(VERSION_LINE)
        raise FinishedError
    if given.keys() & {"help", "usage"}:
        sys.stdout.write(_help(command, options))
        raise FinishedError
    return given, others


def listed(given: dict[str, list[str]], name: str) -> list[str]:
    """An option's values, whether it was repeated or they have commas between them."""
    return split_list(",".join(given.get(name, ())))


def split_list(text: str) -> list[str]:
    """A comma in brackets, as in `7_[1,3]`, parts nothing."""
    parts: list[str] = []
    for piece in text.split(","):
        if parts and parts[-1].count("[") > parts[-1].count("]"):
            piece = f"{parts.pop()},{piece}"
        parts.append(piece)
    return [each.strip() for each in parts if each.strip()]


def _help(command: str, options: list[Option]) -> str:
    lines = [f"Usage: {command} [OPTIONS...]", f"evenhand's {command}, after Slurm {FOLLOWS}."]
    for support, heading in (("honoured", "Options:"), ("no effect", "Accepted, with no effect:")):
        own = [each for each in options if each.support == support]
        forms = {"": "", "=": "=VALUE", "?": "[=VALUE]"}
        rows = [f"  {each.spellings + forms[each.value]:38} {each.note}".rstrip() for each in own]
        lines += ["", heading, *rows] if rows else []
    return "\n".join([*lines, ""])
