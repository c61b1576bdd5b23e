"""A caller's array, sparse matrix or data frame, read by column."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, dense, is_sparse
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Row, listing, suggestion
from hierisk.spaces.columns import as_matrix
from hierisk.spaces.labels import plain

_MILLISECONDS_A_DAY = 86_400_000


def as_rows(X: Any) -> Any:
    """X in a form whose rows can be counted and taken. Arrays and frames are left as they are."""
    if is_sparse(X := from_tensor(X)):
        return X.tocsr()
    if is_into_dataframe(X) or is_into_series(X):
        return X
    if isinstance(X, np.ma.MaskedArray):
        return np.ma.filled(X.astype(np.float64), np.nan)
    try:
        listed = isinstance(X, list | tuple)
        # A string dtype would pad every text to the longest, and turn numbers into text.
        rows = np.array(X, dtype=object) if listed and _has_text(X[:1]) else np.asarray(X)
    except ValueError as error:
        raise HieriskError(f"the rows of X must be equally long: {error}") from None
    if not rows.ndim:
        raise HieriskError(f"X must be an array or a data frame, not {type(X).__name__}")
    return rows


def take_rows(X: Any, rows: Array | slice) -> Any:
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def by_name(X: Any, names: Sequence[str] | None) -> Any:
    """These columns of a frame, in this order. Anything else is left as it is."""
    if names is None or not is_into_dataframe(X):
        return X
    present = _frame(X).columns
    if present == list(names) or not all(isinstance(name, str) for name in present):
        return X
    if missing := sorted(set(names) - set(present)):
        raise HieriskError(
            f"X lacks the column {listing(missing)}, seen in fit{suggestion(missing[0], present)}"
        )
    return _frame(X)[:, list(names)].to_native()


@dataclass(frozen=True)
class FeatureTable:
    values: Any
    """A narwhals frame, a two-dimensional array or a `csr_array`."""

    @classmethod
    def of(cls, X: Any, names: Sequence[str] | None = None) -> FeatureTable:
        X = by_name(as_rows(X), names)
        if is_into_series(X):
            X = nw.from_native(X, series_only=True).to_frame().to_native()
        if is_into_dataframe(X):
            return cls(_frame(X))
        if X.dtype.kind == "c":
            raise HieriskError("Complex data not supported: X must be real")
        if X.ndim == 1 and X.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in X):
            X = X[:, None]
        if X.ndim != 2:
            raise HieriskError(
                f"X has shape {X.shape}. Reshape your data to two dimensions, (rows, columns)"
            )
        return cls(as_matrix(X, "X")[0] if is_sparse(X) else X)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def names(self) -> tuple[str, ...] | None:
        if self._is_frame and all(isinstance(name, str) for name in self.values.columns):
            return tuple(self.values.columns)
        return None

    def name(self, column: int) -> Hashable:
        return self.values.columns[column] if self._is_frame else int(column)

    def locate(self, selection: Any, option: str) -> set[int]:
        """The positions of columns given by name or by position."""
        if selection is None:
            return set()
        several = isinstance(selection, Iterable) and not isinstance(selection, str)
        names, found = self.names or (), set()
        for column in map(plain, selection if several else [selection]):
            if column in names:
                found.add(names.index(column))
            elif type(column) is int and 0 <= column < self.width:
                found.add(column)
            else:
                raise HieriskError(
                    Option(option),
                    f" has {column!r}, which is neither the name nor the position of one "
                    f"of the {self.width:,} columns of X{suggestion(column, names)}",
                )
        return found

    def not_numeric(self) -> set[int]:
        if self._is_frame:
            kinds = enumerate(self.values.schema.values())
            suspects = [column for column, kind in kinds if not _is_number(kind)]
        else:
            suspects = [] if self.values.dtype.kind in "biuf" else list(range(self.width))
        return {column for column in suspects if not self._holds_numbers(column)}

    def numbers(self, columns: Array) -> Matrix:
        """These columns as floats, with NaN where a value is missing."""
        if not len(columns):
            return np.empty((self.values.shape[0], 0), np.float32)
        if not self._is_frame and self.values.dtype.kind in "biuf":
            values = self.values if len(columns) == self.width else self.values[:, columns]
            values = values if values.dtype == np.float32 else values.astype(float, copy=False)
            return sparse.csr_array(values) if is_sparse(values) else values
        return np.column_stack([self._floats(column) for column in columns.tolist()])

    def strings(self, column: int) -> Array:
        """A column as text, with "" where a value is missing."""
        return np.frompyfunc(_as_text, 1, 1)(self._cells(column))

    @property
    def _is_frame(self) -> bool:
        return isinstance(self.values, nw.DataFrame)

    def _cells(self, column: int) -> Array:
        if self._is_frame:
            return cells_of(self.values[:, column])
        values = self.values[:, [column]]
        return dense(values, values.dtype).ravel().astype(object)

    def _holds_numbers(self, column: int) -> bool:
        if self._is_frame and self.values[:, column].dtype in (nw.Categorical, nw.Enum):
            return False
        return all(isinstance(cell, Real) or is_missing(cell) for cell in self._cells(column))

    def _floats(self, column: int) -> Array:
        if self._is_frame and _is_number((series := self.values[:, column]).dtype):
            if series.dtype in (nw.Date, nw.Datetime):
                series = series.dt.timestamp("ms") / _MILLISECONDS_A_DAY
            return series.cast(nw.Float64).to_numpy().astype(np.float64, copy=False)
        floats = np.empty(self.values.shape[0])
        for row, cell in enumerate(self._cells(column)):
            try:
                floats[row] = np.nan if is_missing(cell) else float(cell)
            except (TypeError, ValueError):
                raise HieriskError(
                    f"X has {cell!r} in ",
                    Row(row),
                    f", column {self.name(column)!r}, which held numbers in fit",
                ) from None
        return floats


def _frame(X: Any) -> nw.DataFrame[Any]:
    try:
        return nw.from_native(X, eager_only=True)
    except (TypeError, ValueError) as error:
        raise HieriskError(f"X cannot be read as a data frame: {error}") from None


def with_id_column(y: Any) -> nw.DataFrame[Any] | None:
    """The frame, if `y` is one whose first column is text and whose others are numbers."""
    if not is_into_dataframe(y):
        return None
    kinds = (frame := nw.from_native(y, eager_only=True)).schema.dtypes()
    are_numbers = [kind.is_numeric() or kind == nw.Boolean for kind in kinds]
    return frame if len(kinds) > 1 and all(are_numbers[1:]) and not are_numbers[0] else None


def _has_text(value: Any) -> bool:
    return any(map(_has_text, value)) if isinstance(value, list | tuple) else isinstance(value, str)


def _is_number(kind: Any) -> bool:
    return kind.is_numeric() or kind in (nw.Boolean, nw.Date, nw.Datetime)


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if is_missing(cell):
        return ""
    # One missing value turns a column of whole numbers into floats, and 7.0 is still category 7.
    whole = isinstance(cell, Integral) or (isinstance(cell, float) and cell.is_integer())
    return str(int(cell) if whole else cell)


def cells_of(series: nw.Series[Any]) -> Array:
    """A column's values as Python objects, with None where one is missing."""
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return cells


def is_missing(cell: Any) -> bool:
    # pandas' NA refuses to be compared, and pandas may not be installed.
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)
