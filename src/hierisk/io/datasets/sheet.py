"""The columns of one file, the role of each, and the features as numbers or text."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl
from scipy.sparse import csr_array, vstack

from hierisk.errors import HieriskError, Option, Part, check_choice, listing
from hierisk.io.columns import checked_delimiter
from hierisk.io.numbers import Decimal, decimal_marks, in_doubt, parse_amounts
from hierisk.io.source import Notes
from hierisk.spaces.hierarchy import Hierarchy

_LABEL_NAMES = ("labels", "label", "class", "classes", "target", "category", "categories")
# pandas saves its index under no name.
_ID_NAMES = ("id", "")
_INDEX_NAMES = ("", "unnamed: 0", "__index_level_0__")

_MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none")
_ROWS_STUDIED = 200


@dataclass(frozen=True)
class Spelling:
    """How a file writes its cells, where the caller says so."""

    delimiter: str | None = None
    decimal: Decimal | None = None
    first_index: int | None = None

    def __post_init__(self) -> None:
        checked_delimiter(self.delimiter, Option("delimiter"))
        if self.decimal is not None:
            check_choice("decimal", self.decimal, Decimal)
        if self.first_index not in (None, 0, 1):
            raise HieriskError(Option("first_index"), f" must be 0 or 1, not {self.first_index!r}")


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: pl.DataFrame
    place: Callable[[int], Part]
    """The file and line of a row, for a message."""
    typed: bool = True
    """False where the format has no types, so that every column is still text."""
    sparse: csr_array | None = None
    """The features of a sparse file, which are then not among `columns`."""
    sparse_names: list[str] = field(default_factory=list)
    label_column: str | None = None
    hierarchy: Hierarchy | None = None
    share: float = 1
    """How much of the file has been read once these rows have."""
    labels: Sequence[str] = ()
    """Those that a file declares without a hierarchy, whether or not a row has them."""
    is_indexed: bool = False
    """Whether the features are named by index, and those that the file lacks are 0."""
    separator: str | None = None
    decimal: Decimal | None = None

    @cached_property
    def decimal_marks(self) -> set[Decimal]:
        texts = [cells for cells in self.columns.head(_ROWS_STUDIED) if cells.dtype == pl.String]
        return decimal_marks(pl.concat(texts))

    def over(self, indices: range) -> Sheet:
        """An indexed sheet with just these features."""
        assert self.sparse is not None
        cells = self.sparse.tocoo()
        columns = cells.col + int(self.sparse_names[0]) - indices.start
        kept = (columns >= 0) & (columns < len(indices))
        entries = cells.data[kept], (cells.row[kept], columns[kept])
        matrix = csr_array(entries, shape=(len(self), len(indices)))
        return replace(self, sparse=matrix, sparse_names=list(map(str, indices)))

    @property
    def indices(self) -> range:
        return range(int(self.sparse_names[0]), int(self.sparse_names[-1]) + 1)

    def __len__(self) -> int:
        return self.columns.height if self.sparse is None else int(self.sparse.shape[0])


Sheets = Callable[[], Iterator[Sheet]]
"""Each call goes through a file's rows from the start."""


def label_candidates(sheet: Sheet) -> list[str]:
    return [sheet.label_column] if sheet.label_column else _named(sheet, _LABEL_NAMES)


def find_label_column(sheet: Sheet, chosen: str | None) -> str:
    if chosen is not None:
        return chosen
    found = label_candidates(sheet)
    if len(found) != 1:
        raise HieriskError(
            f"{sheet.name}: name the column of labels with ",
            Option("label_column"),
            f"; the choice is among {listing(found or _all_names(sheet), 10)}",
        )
    return found[0]


def find_id_column(sheet: Sheet, chosen: str | None, features: Collection[str]) -> str | None:
    if chosen is not None:
        check_columns(sheet, [chosen], "for the ids")
        return chosen
    return next((name for name in _named(sheet, _ID_NAMES) if name not in features), None)


def index_columns(sheet: Sheet, others: Collection[str | None]) -> list[str]:
    """What a data frame's row numbers were saved as. A model must not learn from row order."""
    return [name for name in _named(sheet, _INDEX_NAMES) if name not in others]


def empty_lists(sheets: Sequence[Sheet], others: Collection[str | None]) -> list[str]:
    """The columns that have an empty list, or nothing, in every row of every file."""

    def is_empty(cells: pl.Series | None) -> bool:
        if cells is None or cells.dtype == pl.Null:
            return True
        return isinstance(cells.dtype, pl.List) and not cells.list.len().sum()

    lists = (c.name for sheet in sheets for c in sheet.columns if isinstance(c.dtype, pl.List))
    return [
        name
        for name in dict.fromkeys(lists)
        if name not in others
        and all(is_empty(sheet.columns.get_column(name, default=None)) for sheet in sheets)
    ]


def find_features(sheets: Sequence[Sheet], others: Collection[str | None]) -> list[str]:
    """All but the `others`, which must be the same columns in every file."""
    names = dict.fromkeys(
        name for each in sheets for name in _all_names(each) if name not in others
    )
    if not names:
        raise HieriskError(f"{sheets[0].name} has no column left for the features")
    for sheet in sheets:
        check_columns(
            sheet, names, "as another file has (", Option("drop"), " leaves a column out)"
        )
    return list(names)


def _named(sheet: Sheet, usual: Sequence[str]) -> list[str]:
    # In ARFF, a feature may be the count of the word "id".
    candidates = [c.name for c in sheet.columns if not c.dtype.is_float()]
    return [name for known in usual for name in candidates if name.casefold() == known]


@dataclass(frozen=True)
class FeatureReader:
    names: Sequence[str]
    note: Notes
    words: Collection[str] = ()
    """Columns that stay text even if they look like numbers."""
    numbers: Collection[str] = ()
    """Columns that must be numbers."""

    def read(self, sheets: Sequence[Sheet]) -> pl.DataFrame | csr_array:
        wanted = set(self.names)
        if not self.words and all(wanted <= set(sheet.sparse_names) for sheet in sheets):
            return vstack([self._sparse(sheet) for sheet in sheets], format="csr")
        return pl.DataFrame([self._column(sheets, name) for name in self.names])

    def _sparse(self, sheet: Sheet) -> csr_array:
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
        numbers = pl.Series(cells.name, parse_amounts(cells, "."))
        present = ~cells.str.strip_chars().str.to_lowercase().is_in(_MISSING)
        wrong = (numbers.is_nan() & present).arg_true()
        if wrong.is_empty():
            is_plain = self._decimal_mark(sheet, cells) == "."
            return numbers if is_plain else pl.Series(cells.name, parse_amounts(cells, ","))
        required = cells.name in self.numbers
        if required or len(wrong) < int(present.sum()) / 2 or _have_units(cells.gather(wrong)):
            found = sheet.place(wrong[0]), f": {cells[wrong[0]][:60]!r} is not a number"
            if required:
                raise HieriskError(*found, f", and column {cells.name!r} was fitted as numbers")
            self.note(*found, f", so all of column {cells.name!r} is read as text")
        return None

    def _decimal_mark(self, sheet: Sheet, cells: pl.Series) -> Decimal:
        """For numbers such as 1,250: by the rest of their column, or else of their file."""
        if sheet.decimal is not None:
            return sheet.decimal
        european = sheet.separator == ";"
        if not (
            european or "," in sheet.decimal_marks or cells.str.contains(",", literal=True).any()
        ):
            return "."
        commas = in_doubt(cells, ",")
        if not len(doubts := (commas if commas.any() else in_doubt(cells, ".")).arg_true()):
            return "."
        own = decimal_marks(cells)
        marks = own or sheet.decimal_marks
        if len(own) == 1:
            return own.pop()
        if not commas.any() and ("." in marks or not marks):
            return "."
        place, cell = sheet.place(doubts[0]), cells[doubts[0]]
        options = Option("decimal", "."), " or ", Option("decimal", ",")
        # A semicolon stands between cells because the comma stands within numbers.
        mark = next(iter(marks)) if len(marks) == 1 else "," if european and not marks else None
        if mark is None or (mark == "," and not european and not commas.any()):
            cause = f": {cell!r} in column {cells.name!r} may have decimals or thousands; give "
            raise HieriskError(place, cause, *options)
        number = parse_amounts(pl.Series([cell]), mark)[0]
        self.note(place, f": read {cell!r} as {number:g}; see ", Option("decimal"))
        return mark


def _have_units(cells: pl.Series) -> bool:
    amount = r"^(?:-?\p{Sc} ?[\d.,]+|-?[\d.,]+(?: ?\p{Sc}| [\pL°/]{1,4}))$"
    return cells.head(_ROWS_STUDIED).str.contains(amount).all()


def check_columns(sheet: Sheet, names: Collection[str], *purpose: Part) -> None:
    known = set(present := _all_names(sheet))
    if absent := [name for name in names if name not in known]:
        raise HieriskError(
            f"{sheet.name} has no column {listing(absent)} ",
            *purpose,
            f"; it has {listing(present, 10)}",
        )


def _all_names(sheet: Sheet) -> list[str]:
    return [*sheet.sparse_names, *sheet.columns.columns]


def column_of(sheet: Sheet, name: str) -> pl.Series:
    if sheet.sparse is None or name in sheet.columns:
        return sheet.columns[name]
    return pl.Series(name, sheet.sparse[:, [sheet.sparse_names.index(name)]].toarray().ravel())


def _plain(sheet: Sheet, name: str) -> pl.Series:
    """A column of numbers or of text. A list of strings is one text."""
    cells = column_of(sheet, name)
    if cells.dtype in (pl.List(pl.String), pl.List(pl.Null)):
        return cells.cast(pl.List(pl.String)).list.join(" ")
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise HieriskError(
            f"{sheet.name}: column {name!r} holds {cells.dtype}, which is not a number, a "
            "category or text; give each value a column, or leave it out with ",
            Option("drop"),
        )
    is_number = cells.dtype.is_numeric() or cells.dtype in (pl.Null, pl.Boolean)
    return cells if is_number else cells.cast(pl.String)
