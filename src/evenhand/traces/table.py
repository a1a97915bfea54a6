"""A user's table as text cells, each of which knows its place in the file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NoReturn

import polars as pl

from evenhand.model.errors import InputError, suggest
from evenhand.model.files import read_text, reading

TableSource = str | Path | pl.DataFrame

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 100
_ROWS_AT_ONCE = 50_000
_HEADING_WITH_UNIT = re.compile(r"(.+?)\s*[(\[]\s*(\w+)\s*[)\]]")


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

    def require(self, *columns: str) -> None:
        """Each of the columns must be there, with no blank cell."""
        for name in columns:
            if name not in self:
                raise InputError(
                    f"{self.source}: there is no column {name!r}. Add it or rename one of: "
                    f"{', '.join(self.cells.columns)}."
                )
        for name in columns:
            self.refuse(self.cells[name].is_null(), name, "the cell is blank. Fill it in.")

    def place(self, row: int, column: str) -> str:
        word = "line" if self.separator else "row"
        return f"{self.source}, {word} {self.lines[row]}, column {column}"

    def fail(self, row: int, column: str, message: str) -> NoReturn:
        raise InputError(f"{self.place(row, column)}: {message}") from None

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


def read_table(source: TableSource, known: Collection[str], what: str) -> Table:
    """`known` names columns that the table may have, which is how its header is found."""
    if isinstance(source, pl.DataFrame):
        return _from_frame(source, f"the {what} table", known)
    path = Path(source)
    if path.suffix.lower() in (".parquet", ".pq"):
        return _from_frame(_read_parquet(path), str(path), known)
    return _from_text(io.StringIO(read_text(path)), str(path), known)


def _read_parquet(path: Path) -> pl.DataFrame:
    with reading(path), path.open("rb") as file:
        try:
            return pl.read_parquet(file)
        except pl.exceptions.PolarsError:
            raise InputError(f"{path} is not a whole Parquet file. Export it again.") from None


def _from_frame(frame: pl.DataFrame, source: str, known: Collection[str]) -> Table:
    cells = pl.DataFrame([_as_text(column) for column in frame])
    lines = pl.int_range(1, frame.height + 1, eager=True)
    return _tidy(Table(source, cells, lines), frame.columns, known)


def _as_text(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.Duration):
        column = column.dt.total_microseconds() / 1e6
    if column.dtype.is_float():
        column = column.fill_nan(None)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return pl.Series(column.name, map(str, column.to_list()), pl.String)
    return column.cast(pl.String)


def _from_text(text: Iterator[str], source: str, known: Collection[str]) -> Table:
    top = list(islice(text, _MOST_TITLE_LINES))
    start, separator, header = _find_header(top, source, known)
    rows = _rows(chain(top[start + 1 :], text), start + 1, separator, header, source)
    schema = {"line": pl.Int64} | {str(index): pl.String for index in range(len(header))}
    parts = [pl.DataFrame(schema=schema)]
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        parts.append(pl.DataFrame(list(zip(*chunk, strict=True)), schema, orient="col"))
    frame = pl.concat(parts, rechunk=True)
    return _tidy(Table(source, frame.drop("line"), frame["line"], separator), header, known)


def _find_header(top: list[str], source: str, known: Collection[str]) -> tuple[int, str, list[str]]:
    """The line and the separator that give the most known columns."""
    best: tuple[int, str, list[str]] | None = None
    most = 0
    for index, line in enumerate(top):
        for separator in _SEPARATORS:
            start = line[: csv.field_size_limit()].rstrip("\r\n")
            header = next(csv.reader([start], delimiter=separator, skipinitialspace=True))
            matches = len({_name_and_unit(cell, known)[0] for cell in header} & set(known))
            if matches > most:
                best, most = (index, separator, header), matches
    if best is None:
        raise InputError(
            f"{source}: found no header. Start the file with a line that names its columns, "
            f"separated by commas, such as {','.join(islice(known, 4))}."
        )
    return best


def _rows(
    text: Iterable[str], lines_above: int, separator: str, header: list[str], source: str
) -> Iterator[list[int | str]]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)
    line, width = lines_above + 1, len(header)
    named = max(index for index, heading in enumerate(header) if heading.strip()) + 1
    try:
        for row in reader:
            if len(row) > named and "".join(row[named:]).strip():
                raise InputError(
                    f"{source}, line {line}: there are more cells than the header's {named}. "
                    f"Put quotes round a cell that contains {separator!r}, or name the column."
                )
            # Files that were joined end to end repeat their header.
            if row != header:
                yield [line, *row[:width], *[""] * (width - len(row))]
            line = lines_above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{source}, line {line}: {error}. Check the row's quotes.") from None


def _name_and_unit(heading: str, known: Collection[str]) -> tuple[str, str | None]:
    name, unit = heading.strip().lower(), None
    if match := _HEADING_WITH_UNIT.fullmatch(name):
        name, unit = match.groups()
    joined = re.sub(r"[\s_-]+", "", name)
    return next((each for each in known if each.replace("_", "") == joined), name), unit


def _tidy(table: Table, header: Sequence[str], known: Collection[str]) -> Table:
    headings = [_name_and_unit(heading, known) for heading in header]
    for name, times in Counter(name for name, _ in headings).items():
        if name and times > 1:
            raise InputError(f"{table.source}: there are {times} columns {name!r}. Keep one.")
    cells = pl.DataFrame(
        column.str.strip_chars().replace("", None).alias(name)
        for column, (name, _) in zip(table.cells, headings, strict=True)
        if name
    )
    filled = pl.repeat(False, cells.height, eager=True)
    for column in cells:
        filled |= column.is_not_null()
    table.cells, table.lines = cells.filter(filled), table.lines.filter(filled)
    table.units = {name: unit for name, unit in headings if unit}
    return table
