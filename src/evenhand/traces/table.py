"""A user's table as text cells, each of which knows its place in the file."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NoReturn, Self

import polars as pl

from evenhand.model.errors import InputError, suggest
from evenhand.traces.layout import Heading

Row = tuple[int, Sequence[str]]
"""A line's number, and its cells."""

MOST_TITLE_LINES = 100
_ROWS_AT_ONCE = 20_000


@dataclass
class Table:
    source: str
    cells: pl.DataFrame
    """Strings without surrounding space, and null where blank. No row is all blank."""
    lines: pl.Series
    separator: str | None = None
    """None where the table was not text."""
    units: dict[str, str] = field(default_factory=dict)
    """The units that headings such as `memory (GB)` give."""

    def __contains__(self, column: str) -> bool:
        return column in self.cells.columns

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, name: str) -> pl.Series:
        if name in self:
            return self.cells[name]
        return pl.repeat(None, len(self), dtype=pl.String, eager=True).alias(name)

    def filter(self, wanted: pl.Series) -> Self:
        return replace(self, cells=self.cells.filter(wanted), lines=self.lines.filter(wanted))

    def require(self, *columns: str) -> None:
        """Each of the columns must be there, with no blank cell."""
        for name in columns:
            if name not in self:
                raise InputError(
                    f"{self.source}: there is no column {name!r}. Add it, or give "
                    f"--map {name}=COLUMN with one of: {', '.join(self.cells.columns)}."
                )
        for name in columns:
            self.refuse(self.cells[name].is_null(), name, "the cell is blank. Fill it in.")

    def place(self, row: int, column: str) -> str:
        word = "line" if self.separator else "row"
        return f"{self.source}, {word} {self.lines[row]}, column {column}"

    def fail(self, row: int, column: str, message: str) -> NoReturn:
        raise InputError(f"{self.place(row, column)}: {message}") from None

    def refuse_sums(self, column: str) -> None:
        sums = self.column(column).str.contains(r"(?i)^(grand |sub)?(totals?|sum):?$")
        self.refuse(sums, column, "{} looks like a sum of other rows. Remove it.")

    def refuse(self, wrong: pl.Series, column: str, message: str) -> None:
        """Fail at the first wrong row. `{}` in the message stands for its cell."""
        if wrong.any():
            row = wrong.arg_true()[0]
            self.fail(row, column, message.replace("{}", repr(self.column(column)[row])))

    def choices(self, name: str, known: Collection[str]) -> pl.Series:
        """A column of words from `known`, in any letter case."""
        words = self.column(name).str.to_lowercase()
        for row in (~words.is_in(list(known))).arg_true().head(1):
            self.fail(row, name, f"{words[row]!r} is unknown. {suggest(words[row], known)}")
        return words


def table_of_rows(
    rows: Iterable[Row], headings: Sequence[Heading], source: str, separator: str | None
) -> Table:
    """Every row must reach the last of the headings."""
    _check_distinct(headings, source)
    parts, lines = [], [pl.Series(dtype=pl.Int64)]
    parts.append(pl.DataFrame(schema={each.name: pl.String for each in headings}))
    remaining = iter(rows)
    while chunk := list(islice(remaining, _ROWS_AT_ONCE)):
        lines.append(pl.Series([line for line, _ in chunk]))
        parts.append(
            pl.DataFrame(
                pl.Series(name, [cells[position] for _, cells in chunk], pl.String)
                for position, name, _ in headings
            )
        )
    return _tidy(Table(source, pl.concat(parts), pl.concat(lines), separator), headings)


def table_of_frame(frame: pl.DataFrame, headings: Sequence[Heading], source: str) -> Table:
    _check_distinct(headings, source)
    cells = pl.DataFrame(_as_text(frame[:, each.position]).alias(each.name) for each in headings)
    return _tidy(Table(source, cells, pl.int_range(1, frame.height + 1, eager=True)), headings)


def count_known(headings: Iterable[Heading], known: Collection[str]) -> int:
    """The row with most of these is the header."""
    return len({each.name for each in headings if each.name in known})


def _as_text(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Duration):
        column = column.dt.total_microseconds() / 1e6
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return pl.Series(column.name, map(str, column.to_list()), pl.String)
    return column.cast(pl.String)


def _check_distinct(headings: Iterable[Heading], source: str) -> None:
    for name, times in Counter(each.name for each in headings).items():
        if times > 1:
            raise InputError(f"{source}: there are {times} columns {name!r}. Keep one.")


def _tidy(table: Table, headings: Iterable[Heading]) -> Table:
    table.cells = pl.DataFrame(
        column.str.strip_chars().replace("", None).rechunk() for column in table.cells
    )
    table.units = {each.name: each.unit for each in headings if each.unit}
    filled = pl.repeat(False, len(table), eager=True)
    for column in table.cells:
        filled |= column.is_not_null()
    return table.filter(filled)
