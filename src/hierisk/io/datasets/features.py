"""The feature columns of one or more files, stacked, as numbers or text."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl
from scipy import sparse

from hierisk.errors import HieriskError, listing
from hierisk.io.datasets.sheet import Sheet
from hierisk.io.source import Notes
from hierisk.io.tables import parse_numbers

_MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none")


@dataclass(frozen=True)
class FeatureReader:
    names: Sequence[str]
    note: Notes
    words: Collection[str] = ()
    """Columns that stay text even if they look like numbers."""
    numbers: Collection[str] = ()
    """Columns that must be numbers."""

    def read(self, sheets: Sequence[Sheet]) -> pl.DataFrame | sparse.csr_array:
        wanted = set(self.names)
        if not self.words and all(wanted <= set(sheet.sparse_names) for sheet in sheets):
            return sparse.vstack([self._sparse(sheet) for sheet in sheets], format="csr")
        return pl.DataFrame([self._column(sheets, name) for name in self.names])

    def _sparse(self, sheet: Sheet) -> sparse.csr_array:
        assert sheet.sparse is not None
        position = {name: at for at, name in enumerate(sheet.sparse_names)}
        return sheet.sparse[:, [position[name] for name in self.names]]

    def _column(self, sheets: Sequence[Sheet], name: str) -> pl.Series:
        parts = [(sheet, _plain(sheet, name)) for sheet in sheets]
        declared = any(sheet.typed and cells.dtype == pl.String for sheet, cells in parts)
        if name in self.numbers or not (name in self.words or declared):
            numbers = [self._as_numbers(sheet, cells) for sheet, cells in parts]
            if all(each is not None for each in numbers):
                return pl.concat(each for each in numbers if each is not None)
        return pl.concat(cells.cast(pl.String).replace("", None) for _, cells in parts)

    def _as_numbers(self, sheet: Sheet, cells: pl.Series) -> pl.Series | None:
        if cells.dtype != pl.String:
            return cells.cast(pl.Float64)
        numbers = pl.Series(cells.name, parse_numbers(cells))
        present = ~cells.str.strip_chars().str.to_lowercase().is_in(_MISSING)
        wrong = (numbers.is_nan() & present).arg_true()
        if wrong.is_empty():
            return numbers
        required = cells.name in self.numbers
        if required or len(wrong) < int(present.sum()) / 2:
            found = f"{sheet.place(wrong[0])}: {cells[wrong[0]][:60]!r} is not a number"
            if required:
                raise HieriskError(f"{found}, and column {cells.name!r} was fitted as numbers")
            self.note(f"{found}, so all of column {cells.name!r} is read as text")
        return None


def check_columns(sheet: Sheet, names: Collection[str], purpose: str) -> None:
    known = set(present := all_names(sheet))
    if absent := [name for name in names if name not in known]:
        raise HieriskError(
            f"{sheet.name} has no column {listing(absent)} {purpose}; it has {listing(present, 10)}"
        )


def all_names(sheet: Sheet) -> list[str]:
    return [*sheet.sparse_names, *sheet.columns.columns]


def column_of(sheet: Sheet, name: str) -> pl.Series:
    if sheet.sparse is None or name in sheet.columns:
        return sheet.columns[name]
    return pl.Series(name, sheet.sparse[:, [sheet.sparse_names.index(name)]].toarray().ravel())


def _plain(sheet: Sheet, name: str) -> pl.Series:
    """A column of numbers or of text. A list of strings is one text."""
    cells = column_of(sheet, name)
    if cells.dtype == pl.List(pl.String):
        return cells.list.join(" ")
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise HieriskError(
            f"{sheet.name}: column {name!r} holds {cells.dtype}, which is not a number, a "
            "category or text; give each value a column, or leave it out with --drop"
        )
    is_number = cells.dtype.is_numeric() or cells.dtype in (pl.Null, pl.Boolean)
    return cells if is_number else cells.cast(pl.String)
