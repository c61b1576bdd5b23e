"""y in any of its forms, read as valid rows of an indicator matrix."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, is_sparse
from hierisk._targets.cells import cells_of, is_missing
from hierisk._targets.forms import Container, Form, Kind
from hierisk._targets.levels import NoLabels, NotAPath, read_levels
from hierisk._targets.paths import sole_ends
from hierisk.errors import HieriskError
from hierisk.spaces.ancestry import lineages
from hierisk.spaces.columns import as_labels
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy, flat_hierarchy
from hierisk.spaces.labels import plain
from hierisk.spaces.propagate import close_upward, is_valid

Targets = tuple[Matrix, Hierarchy, Form]

_COLLECTIONS = (set, frozenset, list, tuple, np.ndarray)
_CODED = ("category", "Enum")


def read_targets(y: Any, hierarchy: Hierarchy | None, *, like: Kind | None = None) -> Targets:
    """Sparse labels closed upward, their hierarchy, and the form of y.

    Equally long lists can be read in several ways; `like` is the kind of form to prefer.
    """
    if y is None:
        raise HieriskError("fit requires y to be passed, but the target y is None")
    given = None if hierarchy is None else checked_hierarchy(hierarchy)
    labels, hierarchy, form = _read(y, given, like)
    labels = sparse.csr_array(labels, dtype=bool)
    labels.sort_indices()
    if (ends := sole_ends(labels, hierarchy.graph)) is not None:
        ends = np.unique(ends)
        form = replace(form, ends=ends, ends_at_leaves=bool(hierarchy.graph.is_leaf[ends].all()))
    return labels, hierarchy, form


def read_weights(sample_weight: Any, rows: int) -> Array:
    try:
        weights = np.asarray(1 if sample_weight is None else sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise HieriskError(f"sample_weight must be numbers: {error}") from None
    if weights.ndim and weights.shape != (rows,):
        raise HieriskError(f"sample_weight has shape {weights.shape}, but X has {rows:,} rows")
    weights = np.full(rows, weights)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise HieriskError(
            f"sample_weight is {weights[bad.argmax()]} in row {bad.argmax()}; "
            "weights must be finite and not negative"
        )
    if not weights.any():
        raise HieriskError("every sample weight is zero; at least one must be positive")
    return weights


def _read(y: Any, h: Hierarchy | None, like: Kind | None) -> Targets:
    if is_sparse(y):
        return _from_matrix(y, h, Container(type(y).__name__, y.dtype.name))
    listed = isinstance(y, list | tuple)
    values, container = _unpack(y, as_sets=listed and like == "sets")
    if not values.ndim or not values.size or values.ndim > 3:
        raise HieriskError(f"y must have a label or a row of labels for each row of X, not {y!r}")
    if values.dtype.kind == "c":
        raise HieriskError("Complex data not supported: y must hold labels")
    if values.ndim == 1:
        first = values[0]
        if isinstance(first, _COLLECTIONS) and not (h is not None and _is_node(first, h)):
            return _from_sets(
                values, h, replace(container, library="list") if listed else container
            )
        return _from_labels(values, h, container)
    numeric = values.dtype.kind in "biuf"
    if values.shape[1:] == (1,) and numeric and (h is None or len(h) > 1):
        from sklearn.exceptions import DataConversionWarning

        warnings.warn(
            "A column-vector y was passed when a 1d array was expected; it is read as labels",
            DataConversionWarning,
            stacklevel=2,
        )
        return _from_labels(values[:, 0], h, container)
    if values.ndim == 2 and numeric and like != "levels" and _is_indicator(values, h):
        return _from_matrix(y if container.names else values, h, container)
    try:
        return read_levels(values, h, container)
    except NotAPath:
        if listed and values.ndim == 2:
            return _read(y, h, "sets")
        raise


def _unpack(y: Any, as_sets: bool) -> tuple[Array, Container]:
    if is_into_series(y):
        series = nw.from_native(y, series_only=True)
        values = _values_of(series)
        library = series.implementation.name.lower()
        categories = tuple(y.dtype.categories) if str(y.dtype).startswith(_CODED) else ()
        return values, Container(library, values.dtype.str, (y.name,), str(y.dtype), categories)
    if is_into_dataframe(y):
        frame = nw.from_native(y, eager_only=True)
        values = np.column_stack([_values_of(column) for column in frame.iter_columns()])
        library = frame.implementation.name.lower()
        return values, Container(library, values.dtype.str, tuple(frame.columns))
    values = np.fromiter(y, object, len(y)) if as_sets else _as_array(y)
    return values, Container("numpy", values.dtype.str)


def _values_of(series: nw.Series[Any]) -> Array:
    if (series.dtype.is_numeric() or series.dtype == nw.Boolean) and not series.null_count():
        return series.to_numpy()
    return cells_of(series)


def _as_array(y: Any) -> Array:
    try:
        values = np.asarray(y)
    except ValueError:
        return np.fromiter(y, object, len(y))
    if not isinstance(y, list | tuple):
        return values
    if values.ndim == 2 and not values.size:
        return np.fromiter(y, object, len(y))
    # NumPy turns a list of numbers and strings into strings.
    objects = np.array(y, dtype=object) if values.dtype.kind == "U" else values
    return values if objects is values or (objects == values).all() else objects


def _is_node(row: Any, h: Hierarchy) -> bool:
    return isinstance(row, tuple) and h.resolver.find(row) is not None


def _is_indicator(values: Array, h: Hierarchy | None) -> bool:
    """Whole numbers beyond 0 and 1 are level columns, unless there is a column for each node."""
    if values.dtype.kind == "b" or (h is not None and values.shape[1] == len(h)):
        return True
    present = values[~np.isnan(values)] if values.dtype.kind == "f" else values
    return bool(present.max(initial=0) <= 1 or (present % 1).any())


def _from_matrix(y: Any, h: Hierarchy | None, container: Container) -> Targets:
    if h is None:
        h = flat_hierarchy(y.shape[-1], container.names or None)
    return completed(as_labels(y, h, "the labels in y"), h), h, Form("matrix", container)


def completed(labels: Matrix, h: Hierarchy) -> Matrix:
    """Sparse labels in which each invalid row has gained its ancestors."""
    labels = compressed(labels)
    # Under the rule "or" a valid row need not hold all its ancestors, and must stay as it is.
    if not (valid := is_valid(labels, h.graph)).all():
        labels = labels + close_upward(labels, h.graph).multiply(~valid[:, None])
        labels = sparse.csr_array(labels)
        labels.eliminate_zeros()
    return labels


def _from_sets(rows: Array, h: Hierarchy | None, container: Container) -> Targets:
    for number, row in enumerate(rows):
        if not isinstance(row, _COLLECTIONS) or any(isinstance(x, list | set) for x in row):
            raise HieriskError(
                f"row {number} of y is {row!r}, not a collection of labels; "
                'paths must be padded with "" to one length'
            )
        if any(map(is_missing, row)):
            raise HieriskError(f"row {number} of y has a missing label: {row!r}")
    seen = _sorted({plain(label) for row in rows for label in row})
    if h is None and not seen:
        raise NoLabels("y has no labels: every row is empty")
    if h is None:
        h = flat_hierarchy(len(seen), seen)
    labels = h.encode(map(list, rows), sparse=True)
    collection = type(rows[0]).__name__
    return labels, h, Form("sets", container, spellings=_spelled(seen, h), collection=collection)


def _from_labels(values: Array, h: Hierarchy | None, container: Container) -> Targets:
    cells = values.tolist()
    try:
        distinct = dict.fromkeys(cells)
    except TypeError:
        raise HieriskError("y mixes single labels with collections of labels") from None
    for label in distinct:
        if is_missing(label) or label in (np.inf, -np.inf):
            raise HieriskError(f"y has no label in row {_first(cells, label)}: it is {label}")
        if h is None and isinstance(label, float) and not label.is_integer():
            raise HieriskError(
                f"Unknown label type: continuous. Row {_first(cells, label)} of y is {label}"
            )
        if h is not None and h.resolver.find(label) is None:
            h.resolver.locate(label, f"row {_first(cells, label)} of y has the unknown label")
    seen = _sorted(map(plain, distinct))
    if h is None:
        h = flat_hierarchy(len(seen), seen)
    column = {label: h.index(label) for label in seen}
    nodes = np.fromiter(map(column.__getitem__, cells), np.int64, len(cells))
    return lineages(nodes, h.graph), h, Form("labels", container, spellings=_spelled(seen, h))


def _first(cells: list[Any], label: Any) -> int:
    return next(row for row, cell in enumerate(cells) if cell is label)


def _sorted(labels: Iterable[Any]) -> list[Hashable]:
    return sorted(labels, key=lambda label: (type(label).__name__, label))


def _spelled(seen: list[Hashable], h: Hierarchy) -> tuple[Hashable, ...]:
    """The nodes, with those that y knows only by another spelling in that spelling."""
    names, exact = list(h.nodes), set(seen)
    for label in seen:
        if names[node := h.index(label)] not in exact:
            names[node] = label
    return tuple(names)
