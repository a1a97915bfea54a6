"""A file or a frame that the user gave, and the table in it."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import polars as pl

from evenhand.model import limits
from evenhand.model.errors import InputError
from evenhand.model.files import count_lines, read_text, reading
from evenhand.traces.delimited import find_header, quoted_rows
from evenhand.traces.layout import Layout
from evenhand.traces.slurm import parsable
from evenhand.traces.table import Table, table_of_frame, table_of_rows
from evenhand.traces.workbook import read_sheet

TableSource = str | Path | pl.DataFrame

_PARQUET, _WORKBOOK = (".parquet", ".pq"), (".xlsx", ".xlsm")


class Source:
    """It may be a pipe, whose text is read only once."""

    def __init__(self, given: TableSource, holds: str, layout: Layout | None = None) -> None:
        self.layout = layout or Layout()
        self._given = given
        self.holds = holds
        self.path = None if isinstance(given, pl.DataFrame) else Path(given)
        self.name = str(self.path or f"the {holds} table")
        self.is_folder = False
        self.suffix = Path(self.name.lower().removesuffix(".gz")).suffix
        if self.path:
            with reading(self.path):
                self.path.stat()
            self.is_folder = self.path.is_dir()
        if self.suffix in (".xls", ".ods", ".numbers"):
            raise InputError(
                f"{self.name} is in a format that is not read. Save it as xlsx or CSV."
            )

    @cached_property
    def text(self) -> str:
        """Empty unless it is a text file."""
        if not self.path or self.is_folder or self.suffix in (*_PARQUET, *_WORKBOOK):
            return ""
        if self.path.is_file():
            limit = limits.MACHINE_LINES if self.holds == "machines" else limits.LINES
            limit.check(count_lines(self.path, limit.most + 1) - 1, self.name)
        return read_text(self.path)

    def table(self, known: Collection[str]) -> Table:
        """`known` names columns that the table may have, which is how its header is found."""
        layout, name = self.layout, self.name
        is_last = self.holds != "machines"
        if self.path and self.suffix in _WORKBOOK:
            cells, rows = read_sheet(self.path, known, layout)
            layout.settle(cells, name, is_last)
            return table_of_rows(rows, layout.headings(cells, known), name, None)
        if not self.path or self.suffix in _PARQUET:
            frame = self._frame()
            layout.settle(frame.columns, name, is_last)
            return table_of_frame(frame, layout.headings(frame.columns, known), name)
        parsable.refuse_aligned_columns(self.text, name)
        header = find_header(self.text, name, known, layout)
        layout.settle(header.cells, name, is_last)
        headings, split = layout.headings(header.cells, known), quoted_rows
        if parsable.is_sacct({each.name for each in headings}):
            headings = [each for each in headings if each.name in parsable.HEADINGS]
            if header.separator == "|" and not self.text.startswith('"'):
                split = parsable.unquoted_rows
        return table_of_rows(split(self.text, header, name), headings, name, header.separator)

    def _frame(self) -> pl.DataFrame:
        if isinstance(self._given, pl.DataFrame):
            return self._given
        path = Path(self._given)
        with reading(path), path.open("rb") as file:
            try:
                return pl.read_parquet(file)
            except pl.exceptions.PolarsError:
                raise InputError(f"{path} is not a whole Parquet file. Export it again.") from None
