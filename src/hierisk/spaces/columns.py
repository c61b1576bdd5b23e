"""Callers' arrays, sparse matrices and data frames, brought into the column order of the nodes."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, dense, highest_by_cell, is_sparse
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Part, Row, listing, suggestion
from hierisk.spaces.graph import Graph
from hierisk.spaces.labels import Resolver, plain, typed_names

Names: TypeAlias = Iterable[Hashable] | Mapping[Any, Any]
"""The name of each column in order, or a mapping such as `label2id` or `id2label`."""

_PLAIN = frozenset({str, int, type(None)})


class Labelled(Protocol):
    """Whatever has a column for each of its nodes, such as a hierarchy."""

    resolver: Resolver
    graph: Graph


@dataclass(frozen=True)
class Origin:
    """What a caller's data frame had besides its numbers."""

    backend: str = "polars"
    columns: Sequence[Hashable] | None = None
    ids: Any = None
    first_row: int = 0
    """Where the rows at hand begin among the caller's."""

    def row(self, index: int) -> Row:
        index += self.first_row
        return Row(index, None if self.ids is None else plain(self.ids[index]))

    def check_ids(self, ids: Any, owner: Part) -> None:
        """Refuse values that are paired with the rows by position, if their own ids differ."""
        if (row := first_other_id(self.ids, ids)) is not None:
            raise HieriskError(
                owner,
                f" has the id {plain(np.asarray(ids)[row])!r} for ",
                self.row(row),
                "; put its rows in the order of the scores",
            )


NO_ORIGIN = Origin()


def first_other_id(one: Any, other: Any) -> int | None:
    """The first row to which two lists of ids give different names. Mere positions name no row."""
    if one is None or other is None or one is other or len(one) != len(other):
        return None
    one, other = (list(map(str, ids)) for ids in (one, other))
    if one == other or list(map(str, range(len(one)))) in (one, other):
        return None
    return next(row for row, pair in enumerate(zip(one, other, strict=True)) if pair[0] != pair[1])


def as_matrix(data: Any, what: str, space: Labelled | None = None) -> tuple[Matrix, Origin]:
    """`data` as a two-dimensional numeric array or canonical CSR array, copied only if need be.

    Rows that list their labels get a column for each node of `space`, or else for each label.
    """
    origin, data = NO_ORIGIN, from_tensor(data)
    if type(data) is np.ndarray and data.dtype.kind == "f":
        matrix = data
    elif is_sparse(data):
        matrix = _canonical(data)
    elif hasattr(data, "columns"):
        matrix, origin = _from_frame(data, what)
    elif lists_labels(data):
        matrix, origin = _from_listed(data, what, space)
    else:
        matrix = _from_nested(data, what)
    if matrix.ndim != 2:
        hint = "; write [row] for a single row" if matrix.ndim == 1 else ""
        raise HieriskError(
            f"{what} must have two dimensions, (rows, columns), not shape {matrix.shape}{hint}"
        )
    if matrix.dtype.kind not in "biuf":
        raise HieriskError(f"{what} must be real numbers, not of type {matrix.dtype}")
    # SciPy's sparse matrices, which some solvers work in, take neither of these.
    if matrix.dtype == np.float16 or not matrix.dtype.isnative:
        matrix = matrix.astype(np.promote_types(matrix.dtype, np.float32))
    return matrix, origin


def column_names(given: Names, what: Part) -> list[Hashable]:
    """The name of each column, from a list or from a mapping in either direction.

    Positions may be text, as in JSON. A model's whole configuration stands for its `id2label`.
    """
    if type(given) in (list, tuple) and _PLAIN.issuperset(map(type, given)):
        return list(given)
    for key in ("id2label", "label2id"):
        inner = given.get(key) if isinstance(given, Mapping) else getattr(given, key, None)
        if isinstance(inner, Mapping):
            return column_names(inner, what)
    if isinstance(given, Mapping):
        return _by_position(list(map(plain, given)), list(map(plain, given.values())), what)
    if not np.iterable(names := from_tensor(given)):
        raise HieriskError(what, f" must name the columns, as a list or a mapping, not {given!r}")
    return [plain(name) for name in names]


def _by_position(keys: list[Any], values: list[Any], what: Part) -> list[Hashable]:
    by_keys, by_values = placed(values, keys), placed(keys, values)
    if by_keys is not None and by_values is not None:
        keys_are_text, values_are_text = (isinstance(side[0], str) for side in (keys, values))
        if values_are_text and not keys_are_text:
            return by_keys
        # JSON turns keys into text, so their being text does not show that they are the names.
        if list(map(str, by_keys)) != list(map(str, by_values)):
            raise HieriskError(
                what,
                " maps numbers to numbers, so either side may be the columns; "
                "list the names in column order",
            )
        return by_values
    if (names := by_values or by_keys) is not None:
        return names
    for side in (values, keys):
        if side and None not in map(_position, side):
            raise HieriskError(
                what,
                f" must number its {len(side):,} columns from 0 to {len(side) - 1:,}, each once, "
                f"but has {listing(sorted(side, key=int), 10)}",
            )
    return keys


def placed(names: list[Any], positions: list[Any]) -> list[Hashable] | None:
    """The names in order, if the positions are 0, 1 and so on, each once."""
    name_at = dict(zip(map(_position, positions), names, strict=True))
    are_names = all(isinstance(name, Hashable) and name is not None for name in names)
    if names and are_names and name_at.keys() == set(range(len(names))):
        return [name_at[column] for column in range(len(names))]
    return None


def _position(value: Any) -> int | None:
    is_whole = type(value) is int or (isinstance(value, str) and value.isdecimal())
    return int(value) if is_whole else None


def align(
    matrix: Matrix, origin: Origin, space: Labelled, what: str, *, fills: bool = False
) -> Matrix:
    """The columns in the order of the nodes, matched by name where they have names.

    With `fills`, an inner node that has no column gets the highest value among its descendants.
    """
    names, resolver = origin.columns, space.resolver
    if names is not None:
        key, needed = ("column order", typed_names(names), fills), space.graph.is_leaf | (not fills)
        order = space.graph.remember(key, lambda: _order(names, resolver, needed, what))
        if order is not None:
            return (
                _filled(matrix, order, space.graph)
                if order.min() < 0
                else take_columns(matrix, order)
            )
    if matrix.shape[1] != len(resolver.nodes):
        raise HieriskError(
            f"{what} have shape {matrix.shape}, so {matrix.shape[1]:,} columns, "
            f"but the hierarchy has {len(resolver.nodes):,} nodes"
        )
    return matrix


def take_columns(matrix: Matrix, order: Array) -> Matrix:
    return matrix[:, order].sorted_indices() if is_sparse(matrix) else matrix.take(order, 1)


def _filled(matrix: Matrix, order: Array, graph: Graph) -> Matrix:
    from hierisk.spaces.propagate import lift  # loads numba

    values, absent = dense(matrix).take(order, 1), order < 0
    values[:, absent] = 0
    values[:, absent] = lift(values, graph)[:, absent]
    return compressed(values) if is_sparse(matrix) else values


def like_input(values: Array, nodes: Sequence[Hashable], origin: Origin) -> Any:
    """A data frame with a column for each node: pandas if pandas came in, and otherwise Polars."""
    if origin.backend == "pandas":
        import pandas as pd

        return pd.DataFrame(values, index=origin.ids, columns=list(nodes))
    import polars as pl

    frame = pl.DataFrame(values, schema=[str(node) for node in nodes], orient="row")
    if origin.ids is None:
        return frame
    id_name = "id"
    while id_name in frame.columns:
        id_name = f"_{id_name}"
    return frame.insert_column(0, pl.Series(id_name, list(origin.ids)))


def as_labels(labels: Any, space: Labelled, what: str = "labels") -> Matrix:
    """An indicator matrix as bools, dense or CSR as it came. Sets are read as they stand."""
    if holds_sets(labels):
        return space.resolver.indicate(labels).toarray()
    return checked_labels(*as_matrix(labels, what), space, what)


def checked_labels(matrix: Matrix, origin: Origin, space: Labelled, what: str) -> Matrix:
    """A matrix of 0 and 1 as bools, with a column for each node."""
    matrix = align(matrix, origin, space, what, fills=True)
    if matrix.dtype != bool:
        values = matrix.data if is_sparse(matrix) else matrix
        if (place := first_place(matrix, (values != 0) & (values != 1))) is not None:
            raise HieriskError(
                f"{what} must be 0 or 1, but ",
                origin.row(place[0]),
                f", column {space.resolver.nodes[place[1]]!r} is {matrix[place]}",
            )
        matrix = matrix.astype(bool)
    if is_sparse(matrix) and not matrix.data.all():
        matrix = matrix.copy()
        matrix.eliminate_zeros()
    return matrix


def holds_sets(labels: Any) -> bool:
    return isinstance(labels, list | tuple) and any(
        isinstance(row, set | frozenset) for row in labels[:1]
    )


def first_place(matrix: Matrix, marked: Array) -> tuple[int, int] | None:
    """The row and column of the first mark; for a sparse matrix the marks are on its data."""
    if not marked.any():
        return None
    first = int(marked.argmax())
    if is_sparse(matrix):
        return int(np.searchsorted(matrix.indptr, first, "right")) - 1, int(matrix.indices[first])
    return divmod(first, matrix.shape[1])


def _canonical(data: Any) -> Matrix:
    if data.ndim != 2:
        return data
    matrix = data if isinstance(data, sparse.csr_array) else sparse.csr_array(data)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _from_nested(data: Any, what: str) -> Array:
    if isinstance(getattr(data, "resolver", None), Resolver):
        raise HieriskError(f"{what} come first and the hierarchy second, but a Hierarchy is first")
    if callable(getattr(data, "marginals", None)):
        raise HieriskError(
            f"{what} must be numbers here, such as this {type(data).__name__}'s marginals(); "
            "a posterior over sequences goes to decode_sequences"
        )
    if _is_list_by_output(data):
        return _from_outputs(data, what)
    try:
        if isinstance(data, np.ma.MaskedArray):
            return np.ma.filled(data.astype(np.float64), np.nan)
        array = np.asarray(data)
        return array.astype(np.float64) if array.dtype == object and array.ndim else array
    except (TypeError, ValueError, OverflowError) as error:
        raise HieriskError(f"{what} must be rows of numbers, all equally long: {error}") from None


def _is_list_by_output(data: Any) -> bool:
    """Whether it is a multi-label `predict_proba` of scikit-learn: (off, on) for each label.

    One array of three dimensions is not, as either of its first two may be the rows.
    """
    if not isinstance(data, list) or not data:
        return False
    return all(
        isinstance(part, np.ndarray)
        and part.dtype.kind == "f"
        and part.ndim == 2
        and part.shape in ((len(data[0]), 1), (len(data[0]), 2))
        and np.allclose(part.sum(axis=1), 1, atol=1e-4)
        for part in data
    )


def _from_outputs(parts: list[Array], what: str) -> Array:
    if constant := [output for output, part in enumerate(parts) if part.shape[1] == 1]:
        raise HieriskError(
            f"in {what}, output {listing(constant)} has one column, which does not say whether "
            "its label was always or never true; DecodedClassifier(FrozenEstimator(model), h) "
            "reads that from the model"
        )
    return np.column_stack([part[:, 1] for part in parts])


def lists_labels(data: Any) -> bool:
    """Whether it is the output of a Hugging Face pipeline: each row's labels and scores."""
    if not isinstance(data, list):
        return False
    first = next((row for row in data if not isinstance(row, list) or row), None)
    return isinstance(first[0] if isinstance(first, list) else first, Mapping)


def _from_listed(data: list[Any], what: str, space: Labelled | None) -> tuple[Matrix, Origin]:
    rows, labels, scores = [], [], []
    for row, entries in enumerate(data):
        try:
            for entry in entries:
                labels.append(plain(entry["label"]))
                hash(labels[-1])
                scores.append(float(entry["score"]))
                rows.append(row)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise HieriskError(
                f"in {what}, ",
                Row(row),
                " must be a list of dicts with a 'label' and a 'score', as a pipeline gives for "
                f"a list of texts with top_k=None, but is {reprlib.repr(entries)}",
            ) from None
    names = list(dict.fromkeys(labels))
    resolver = Resolver(names, {}) if space is None else space.resolver
    place = {name: resolver.locate(name, f"{what} have the unknown label") for name in names}
    columns = np.array([place[label] for label in labels])
    shape = len(data), len(resolver.nodes)
    matrix = highest_by_cell(np.array(rows), columns, np.array(scores), shape)
    return (matrix.toarray(), Origin(columns=names)) if space is None else (matrix, NO_ORIGIN)


def _from_frame(data: Any, what: str) -> tuple[Array, Origin]:
    import narwhals as nw

    try:
        frame = nw.from_native(data, eager_only=True)
    except (TypeError, ValueError) as error:
        raise HieriskError(f"{what} cannot be read as a data frame: {error}") from None
    ids = nw.maybe_get_index(frame)
    other = [
        name for name, kind in frame.schema.items() if not kind.is_numeric() and kind != nw.Boolean
    ]
    # Polars has no index, so ids come as the first column.
    if other and other[0] == frame.columns[0]:
        ids = frame.get_column(other[0]).to_numpy()
        frame = frame.drop([other.pop(0)])
    if other:
        raise HieriskError(f"{what} must be numbers, but column {listing(other)} is not numeric")
    origin = Origin(frame.implementation.name.lower(), frame.columns, ids)
    values = frame.to_numpy()
    if values.dtype == object:
        columns = frame.select(nw.all().cast(nw.Float64)).iter_columns()
        values = np.column_stack([column.to_numpy() for column in columns])
    return values, origin


def _order(names: Sequence[Hashable], resolver: Resolver, needed: Array, what: str) -> Array | None:
    """The column of each node or -1, or None if the columns are to be taken as they stand."""
    if _are_positions(names, resolver):
        return None
    order = _match(names, resolver, needed, what)
    return None if np.array_equal(order, np.arange(len(order))) else order


def _are_positions(names: Sequence[Hashable], resolver: Resolver) -> bool:
    """Whether these are the numbers that pandas gives to columns without names."""
    return list(names) == list(range(len(names))) and all(
        resolver.find(name) is None for name in names
    )


def _match(names: Sequence[Hashable], resolver: Resolver, needed: Array, what: str) -> Array:
    found = [resolver.find(name) for name in names]
    if unknown := [name for name, node in zip(names, found, strict=True) if node is None]:
        raise HieriskError(
            f"{what} have columns that the hierarchy lacks: "
            f"{listing(unknown)}{suggestion(unknown[0], resolver.nodes)}"
        )
    counts = Counter(found)
    if repeated := [name for name, node in zip(names, found, strict=True) if counts[node] > 1]:
        raise HieriskError(f"{what} have several columns for one node: {listing(repeated)}")
    order = np.full(len(needed), -1)
    order[np.array(found, int)] = np.arange(len(found))
    if missing := resolver.named(np.flatnonzero(needed & (order < 0))):
        raise HieriskError(f"{what} have no column for node {listing(missing)}")
    return order
