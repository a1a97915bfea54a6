"""CSV whose text stays text in a spreadsheet, and reads back unchanged."""

import re
import sys
from pathlib import Path

import polars as pl

from evenhand.model.files import writing

# A spreadsheet may take a cell that starts with one of these as a formula, unless a quote leads.
_FORMULA = r"'*[=+\-@\s\uff1d\uff0b\uff0d\uff20]"


def write_csv(table: pl.DataFrame, path: Path | None) -> None:
    """With no path, to stdout."""
    if path is None:
        sys.stdout.buffer.write(csv_text(table).encode())
        return
    with writing(path), path.open("wb") as file:
        _guarded(table).write_csv(file, float_scientific=False)


def csv_text(table: pl.DataFrame, *, header: bool = True) -> str:
    return _guarded(table).write_csv(float_scientific=False, include_header=header)


def _guarded(table: pl.DataFrame) -> pl.DataFrame:
    safe = table.with_columns(pl.col(pl.String).str.replace(f"^({_FORMULA})", "'$1"))
    safe.columns = [re.sub(f"^(?={_FORMULA})", "'", name) for name in table.columns]
    return safe


def from_sheet_text(column: pl.Series) -> pl.Series:
    return column.str.replace(f"^'({_FORMULA})", "$1")
