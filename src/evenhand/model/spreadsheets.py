"""CSV whose text stays text in a spreadsheet, and reads back unchanged."""

from pathlib import Path

import polars as pl

from evenhand.model.files import writing

# A spreadsheet takes a cell that starts with one of these as a formula, unless a quote leads.
_FORMULA = r"'*[=+\-@\t\r]"


def write_csv(table: pl.DataFrame, path: Path) -> None:
    safe = table.with_columns(pl.col(pl.String).str.replace(f"^({_FORMULA})", "'$1"))
    with writing(path), path.open("wb") as file:
        safe.write_csv(file, float_scientific=False)


def from_sheet_text(column: pl.Series) -> pl.Series:
    return column.str.replace(f"^'({_FORMULA})", "$1")
