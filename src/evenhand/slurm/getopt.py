"""Options as Slurm's commands read them: a long one may be cut short wherever that is unique."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from evenhand.model.errors import InputError, suggest

SLURM_VERSION = "24.05.0"
"""The version of Slurm whose manuals these commands follow."""
VERSION_LINE = f"slurm-evenhand {SLURM_VERSION}"

Support = Literal["honoured", "no effect", "refused"]

_OWN_FLAGS = {
    "--preemptible": "Write --qos=preemptible.",
    **dict.fromkeys(
        ("--requeue-on", "--retries", "--kill-after"),
        "Give it to `evenhand submit`, on the command line.",
    ),
}


class RefusalError(InputError):
    """An error with Slurm's exit status. `without_prefix` leaves out `sbatch: error:`."""

    def __init__(self, message: str, status: int = 1, *, without_prefix: bool = False) -> None:
        super().__init__(message)
        self.status, self.without_prefix = status, without_prefix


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
    """The options that words such as `job-name,J=`, `hold,H` and `nice?` declare."""
    found = []
    for spec in specs.split():
        names = spec.rstrip("=?")
        name, *aliases = names.split(",")
        found.append(Option(name, tuple(aliases), spec[len(names) :], support, note))
    return found


def read(
    words: list[str], options: Iterable[Option], on_fault: Callable[[str], None] | None = None
) -> Iterator[tuple[Option, str, str]]:
    """Takes options from the front of `words`, and gives each with its spelling and its value.

    `on_fault` makes it lenient. An unknown option is reported there and passed over, a long one
    may be in capitals, and any without a value takes the next word unless that is an option.
    """
    known = {name: each for each in options for name in (each.name, *each.aliases)}
    while words and words[0].startswith("-") and (words[0] != "-" or on_fault):
        if (word := words.pop(0)) == "--" and not on_fault:
            return
        is_long = word.startswith("--")
        spelling, equals, value = word.partition("=") if is_long else (word[:2], "", word[2:])
        if on_fault and is_long:
            spelling = spelling.lower()
        if on_fault and not value and words and _is_a_value(words[0]):
            value, equals = words.pop(0), "="
        try:
            option = _find(spelling, known)
        except InputError as error:
            if not on_fault:
                raise
            on_fault(str(error))
            continue
        if option.value == "=" and not (value or equals or on_fault):
            if not words:
                raise InputError(f"{spelling}: there is no value. Add one.")
            value = words.pop(0)
        elif not option.value and value and not equals:
            # The rest of `-HQ` is more letters.
            words.insert(0, f"-{value}")
        elif not option.value and equals and not on_fault:
            raise InputError(f"{spelling} takes no value. Leave it out.")
        yield option, spelling, value if option.value else ""


def _is_a_value(word: str) -> bool:
    return not word.startswith("-") or word[1:].isdecimal()


def _find(spelling: str, known: dict[str, Option]) -> Option:
    long = {f"--{name}": option for name, option in known.items() if len(name) > 1}
    if spelling in long:
        return long[spelling]
    if not spelling.startswith("--") and spelling[1:] in known:
        return known[spelling[1:]]
    matches = {option for name, option in long.items() if name.startswith(spelling)}
    if len(matches) == 1:
        return matches.pop()
    if matches and spelling.strip("-"):
        choices = ", ".join(sorted(f"--{each.name}" for each in matches))
        raise InputError(f"option {spelling!r:.80} is ambiguous. Write one of {choices}.")
    hint = suggest(spelling, long)
    hint = hint if hint.endswith("?") else "--help lists those that there are."
    raise InputError(f"unrecognized option {spelling!r:.80}. {_OWN_FLAGS.get(spelling, hint)}")


def refusal_of(option: Option) -> str:
    return f"evenhand has no --{option.name}. {option.note or 'Leave it out.'}"


def read_line(
    command: str, words: list[str], options: list[Option], *, takes_a_command: bool = False
) -> tuple[dict[str, list[str]], list[str]]:
    """The values of each option that was given, and the other words."""
    given: dict[str, list[str]] = {}
    words, others = list(words), list[str]()
    while words:
        for option, _, value in read(words, options):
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


def last(given: dict[str, list[str]], name: str, default: str = "") -> str:
    """An option's last value, which is the one that counts."""
    return given[name][-1] if name in given else default


def listed(given: dict[str, list[str]], name: str) -> list[str]:
    """An option's values, whether it was repeated or they have commas between them."""
    return split_list(",".join(given.get(name, ())))


def split_list(text: str) -> list[str]:
    """Split at commas, except those in brackets, as in `7_[1,3]`."""
    parts: list[str] = []
    for piece in text.split(","):
        if parts and parts[-1].count("[") > parts[-1].count("]"):
            piece = f"{parts.pop()},{piece}"
        parts.append(piece)
    return [each.strip() for each in parts if each.strip()]


def _help(command: str, options: list[Option]) -> str:
    lines = [
        f"Usage: {command} [OPTIONS...]",
        f"evenhand's {command}, after Slurm {SLURM_VERSION}.",
    ]
    for support, heading in (("honoured", "Options:"), ("no effect", "Accepted, with no effect:")):
        own = [each for each in options if each.support == support]
        forms = {"": "", "=": "=VALUE", "?": "[=VALUE]"}
        rows = [f"  {each.spellings + forms[each.value]:38} {each.note}".rstrip() for each in own]
        lines += ["", heading, *rows] if rows else []
    return "\n".join([*lines, ""])
