"""A table's columns as names, amounts, durations and times."""

import unicodedata
from collections.abc import Callable, Collection
from functools import cached_property

import polars as pl

from evenhand.model.errors import InputError
from evenhand.model.limits import MOST_SECONDS
from evenhand.model.machines import CPU, GPU
from evenhand.model.notices import notice
from evenhand.model.spreadsheets import from_sheet_text
from evenhand.model.units import parse_amount, parse_duration
from evenhand.traces.dates import LOOKS_LIKE_A_DATE, DateReader
from evenhand.traces.numbers import EITHER_WAY, decimal_marks, plain_number
from evenhand.traces.table import Table

_LOOKS_LIKE_AN_AMOUNT = r"(?i)^[-+]?[\d.,][\d.,'\s]*(?:e[-+]?\d+)?\s*(?:[kmgtp]i?b?|b)?$"
# The years 2000 to 2050, as a spreadsheet numbers its days.
_SERIAL_DAYS = (36_526, 54_789)
_ENDS_IN_A_UNIT = r"[a-zA-Z]$"
_THOUSANDTHS = ("m", "milli", "millicores", "millicpu")
_PLAIN_COUNTS = ("count", "n", "cores", "threads", "cpus", "vcpu", "vcpus", "gpus", "devices")


class Cells:
    """Blank cells stay null. A cell that cannot be read fails with its line and column."""

    def __init__(self, table: Table, text_columns: Collection[str]) -> None:
        self._table = table
        self._text_columns = text_columns

    def names(self, column: str) -> pl.Series:
        return from_sheet_text(self._table.column(column)).str.normalize("NFC")

    def owners(self, column: str) -> pl.Series:
        """Names that each get a share, so that a slip of the keyboard would make a new one."""
        names = self.names(column)
        seen: dict[str, str] = {}
        for name in names.drop_nulls().unique(maintain_order=True):
            first = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().strip("."), name)
            if first != name:
                notice(
                    f"{self._table.place((names == name).arg_true()[0], column)}: {name!r} and "
                    f"{first!r} count as two. If they are one, spell them alike."
                )
                break
        return names

    def holds_amounts(self, column: str) -> bool:
        """Mostly amounts, so that one mistyped cell is reported and does not hide the column."""
        filled = self._table.column(column).drop_nulls()
        return 0 < len(filled) <= 2 * filled.str.contains(_LOOKS_LIKE_AN_AMOUNT).sum()

    def amounts(self, column: str) -> tuple[pl.Series, bool]:
        """The amounts, with 0 where blank, and whether they are sizes in bytes."""
        table = self._table
        unit = table.units.get(column, "")
        in_thousandths = unit in _THOUSANDTHS and (unit != "m" or column in (CPU, GPU))
        if in_thousandths or unit in _PLAIN_COUNTS:
            unit = ""
        elif unit and column in (CPU, GPU):
            raise InputError(
                f"{table.source}, column {column}: {unit!r} is not a unit of a count. "
                "Leave it out, or write milli."
            )
        values = self._numbers(column, lambda text: parse_amount(text).value, unit).fill_null(0)
        values = (values / 1000).round(9) if in_thousandths else values
        sized = table.column(column).str.contains(_ENDS_IN_A_UNIT) & (values > 0)
        if column in (CPU, GPU):
            table.refuse(
                sized, column, f"{{}} has a unit, but {column} is a count. Write 2 or 0.5."
            )
        elif sized.any() and not unit:
            table.refuse(~sized & (values > 0), column, "{} has no unit, but others do. Add one.")
        return values, bool(sized.any() or (unit and values.sum()))

    def counts(self, column: str, blank: int | None = 1) -> pl.Series:
        """Whole numbers. They are floats, so that a limit is checked before a cast."""
        values = self._numbers(column, lambda text: parse_amount(text).value, "")
        wrong = (values != values.floor()) | self._table.column(column).str.contains(
            _ENDS_IN_A_UNIT
        )
        self._table.refuse(wrong, column, "{} is not a whole number. Write one, such as 3.")
        return values if blank is None else values.fill_null(blank)

    def numbers(self, column: str) -> pl.Series:
        wrong = self._table.column(column).str.contains(_ENDS_IN_A_UNIT)
        self._table.refuse(wrong, column, "{} is not a plain number. Write one, such as 2 or 0.5.")
        return self._numbers(column, lambda text: parse_amount(text).value, "")

    def durations(self, column: str) -> pl.Series:
        unit = self._table.units.get(column, "")
        return self._numbers(column, parse_duration, unit, MOST_SECONDS)

    def times(self, *columns: str) -> tuple[list[pl.Series], bool]:
        """Seconds in each column, and whether they were dates, which count from 1970."""
        table = self._table
        texts = [table.column(column) for column in columns]
        is_date = [each.str.contains(LOOKS_LIKE_A_DATE) for each in texts]
        if not any(each.any() for each in is_date):
            seconds = [self.durations(column) for column in columns]
            if seconds[0].is_between(*_SERIAL_DAYS).all() and (seconds[0] % 1).sum():
                notice(
                    f"{table.source}, column {columns[0]}: read as seconds, though these look "
                    "like a spreadsheet's day numbers. If they are, format them as dates."
                )
            return seconds, False
        reader = DateReader(pl.concat(texts).drop_nulls().unique())
        for column, dated in zip(columns, is_date, strict=True):
            table.refuse(~dated, column, "{} is not a date, but other times are. Use one kind.")
        return [self._each(text, reader.timestamp) for text in texts], True

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return decimal_marks(c for c in self._table.cells if c.name not in self._text_columns)

    def _numbers(
        self, column: str, parse: Callable[[str], float], unit: str, most: float = 1e300
    ) -> pl.Series:
        def read(text: str) -> float:
            if self._table.separator:
                text = plain_number(text, self._decimal_marks, self._table.separator)
            return parse(text + unit if text[-1].isdigit() and ":" not in text else text)

        texts = self._table.column(column)
        values = texts.cast(pl.Float64, strict=False)
        plain = values.is_between(0, most) & ~texts.str.contains(EITHER_WAY) & (not unit)
        return values.zip_with(plain.fill_null(False), self._each(texts.set(plain, None), read))

    def _each(self, texts: pl.Series, read: Callable[[str], float]) -> pl.Series:
        distinct = texts.drop_nulls().unique(maintain_order=True)
        values = []
        for text in distinct:
            try:
                values.append(read(text))
            except InputError as error:
                self._table.fail((texts == text).arg_true()[0], texts.name, str(error))
        return texts.replace_strict(
            distinct, pl.Series(values, dtype=pl.Float64), default=None, return_dtype=pl.Float64
        )
