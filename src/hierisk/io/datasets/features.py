"""The features of a data set, as numbers or text."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl
from scipy.sparse import csr_array, vstack

from hierisk.errors import HieriskError, Option, Part, listing, note
from hierisk.io.datasets.table import DataFile
from hierisk.io.numbers import MISSING_CELLS, Decimal, decimal_marks, in_doubt, parse_amounts
from hierisk.io.tables import Block

_ROWS_STUDIED = 200


@dataclass(frozen=True)
class FileRows:
    """Some rows of one file, or all of them."""

    file: DataFile
    block: Block

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.file.names)}

    def column(self, name: str) -> pl.Series:
        at = self._positions[name] - len(self.file.sparse_names)
        if at < 0:
            return pl.Series(name, self.sparse([name]).toarray().ravel())
        cells = self.block.cells.to_series(at).alias(name)
        return cells if self.file.table.is_typed else cells.str.strip_chars()

    def sparse(self, names: Sequence[str]) -> csr_array:
        return csr_array(self.block.sparse)[:, [self._positions[name] for name in names]]

    @cached_property
    def decimal_marks(self) -> set[Decimal]:
        first = self.block.cells.head(_ROWS_STUDIED)
        return decimal_marks(pl.concat(cells for cells in first if cells.dtype == pl.String))


def empty_lists(parts: Sequence[FileRows], others: Collection[str]) -> list[str]:
    """The columns that have an empty list, or nothing, in every row of every file."""

    def is_empty(cells: pl.Series | None) -> bool:
        if cells is None or cells.dtype == pl.Null:
            return True
        return isinstance(cells.dtype, pl.List) and not cells.list.len().sum()

    lists = (c.name for rows in parts for c in rows.block.cells if isinstance(c.dtype, pl.List))
    return [
        name
        for name in dict.fromkeys(lists)
        if name not in others
        and all(is_empty(rows.block.cells.get_column(name, default=None)) for rows in parts)
    ]


def find_features(files: Sequence[DataFile], others: Collection[str]) -> list[str]:
    """All but the `others`, which must be the same columns in every file."""
    names = dict.fromkeys(name for file in files for name in file.names if name not in others)
    if not names:
        raise HieriskError(f"{files[0].table.name} has no column left for the features")
    for file in files:
        check_columns(file, names, "as another file has (", Option("drop"), " leaves a column out)")
    return list(names)


@dataclass(frozen=True)
class FeatureReader:
    names: Sequence[str]
    decimal: Decimal | None = None
    words: Collection[str] = ()
    """Columns that stay text even if they look like numbers."""
    numbers: Collection[str] = ()
    """Columns that must be numbers."""

    def read(self, given: Sequence[FileRows]) -> pl.DataFrame | csr_array:
        wanted = set(self.names)
        if not self.words and all(wanted <= set(rows.file.sparse_names) for rows in given):
            return vstack([rows.sparse(self.names) for rows in given], format="csr")
        return pl.DataFrame([self._column(given, name) for name in self.names])

    def _column(self, given: Sequence[FileRows], name: str) -> pl.Series:
        parts = [(rows, _plain(rows, name)) for rows in given]
        declared = any(
            rows.file.table.is_typed and cells.dtype == pl.String for rows, cells in parts
        )
        if name in self.numbers or not (name in self.words or declared):
            numbers = [self._as_numbers(rows, cells) for rows, cells in parts]
            if all(each is not None for each in numbers):
                return pl.concat(each for each in numbers if each is not None)
        return pl.concat(cells.cast(pl.String).replace("", None) for _, cells in parts)

    def _as_numbers(self, rows: FileRows, cells: pl.Series) -> pl.Series | None:
        if cells.dtype != pl.String:
            return cells.cast(pl.Float64)
        numbers = pl.Series(cells.name, parse_amounts(cells, "."))
        present = ~cells.str.strip_chars().str.to_lowercase().is_in(MISSING_CELLS)
        wrong = (numbers.is_nan() & present).arg_true()
        if wrong.is_empty():
            is_plain = self._decimal_mark(rows, cells) == "."
            return numbers if is_plain else pl.Series(cells.name, parse_amounts(cells, ","))
        required = cells.name in self.numbers
        if required or len(wrong) < int(present.sum()) / 2 or _have_units(cells.gather(wrong)):
            found = rows.block.place(wrong[0]), f": {cells[wrong[0]][:60]!r} is not a number"
            if required:
                raise HieriskError(*found, f", and column {cells.name!r} was fitted as numbers")
            note(*found, f", so all of column {cells.name!r} is read as text")
        return None

    def _decimal_mark(self, rows: FileRows, cells: pl.Series) -> Decimal:
        """For numbers such as 1,250: by the rest of their column, or else of their file."""
        if self.decimal is not None:
            return self.decimal
        european = rows.file.table.delimiter == ";"
        if not (
            european or "," in rows.decimal_marks or cells.str.contains(",", literal=True).any()
        ):
            return "."
        commas = in_doubt(cells, ",")
        if not len(doubts := (commas if commas.any() else in_doubt(cells, ".")).arg_true()):
            return "."
        own = decimal_marks(cells)
        marks = own or rows.decimal_marks
        if len(own) == 1:
            return own.pop()
        if not commas.any() and ("." in marks or not marks):
            return "."
        place, cell = rows.block.place(doubts[0]), cells[doubts[0]]
        options = Option("decimal", "."), " or ", Option("decimal", ",")
        # A semicolon stands between cells because the comma stands within numbers.
        mark = next(iter(marks)) if len(marks) == 1 else "," if european and not marks else None
        if mark is None or (mark == "," and not european and not commas.any()):
            cause = f": {cell!r} in column {cells.name!r} may have decimals or thousands; give "
            raise HieriskError(place, cause, *options)
        number = parse_amounts(pl.Series([cell]), mark)[0]
        note(place, f": read {cell!r} as {number:g}; see ", Option("decimal"))
        return mark


def _have_units(cells: pl.Series) -> bool:
    amount = r"^(?:-?\p{Sc} ?[\d.,]+|-?[\d.,]+(?: ?\p{Sc}| [\pL°/]{1,4}))$"
    return cells.head(_ROWS_STUDIED).str.contains(amount).all()


def check_columns(file: DataFile, names: Collection[str], *purpose: Part) -> None:
    known = set(file.names)
    if absent := [name for name in names if name not in known]:
        raise HieriskError(
            f"{file.table.name} has no column {listing(absent)} ",
            *purpose,
            f"; it has {listing(file.names, 10)}",
        )


def _plain(rows: FileRows, name: str) -> pl.Series:
    """A column of numbers or of text. A list of strings is one text."""
    cells = rows.column(name)
    if cells.dtype in (pl.List(pl.String), pl.List(pl.Null)):
        return cells.cast(pl.List(pl.String)).list.join(" ")
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise HieriskError(
            f"{rows.file.table.name}: column {name!r} holds {cells.dtype}, which is not a number, "
            "a category or text; give each value a column, or leave it out with ",
            Option("drop"),
        )
    is_number = cells.dtype.is_numeric() or cells.dtype in (pl.Null, pl.Boolean)
    return cells if is_number else cells.cast(pl.String)
