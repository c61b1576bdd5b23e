"""y in any of its forms, read as valid rows of an indicator matrix.

Level columns are as hiclass has them: each row is a path from the top, padded at its end. An empty
level within a path is passed over.
"""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, indicator, is_sparse
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Row
from hierisk.inputs.forms import Container, Form, Kind
from hierisk.inputs.paths import sole_ends
from hierisk.inputs.table import cells_of, is_missing, with_id_column
from hierisk.spaces.columns import as_matrix, checked_labels
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy, flat_hierarchy
from hierisk.spaces.labels import plain
from hierisk.spaces.propagate import close_upward, complete, lineages

Targets = tuple[Matrix, Hierarchy, Form]


class Stated(NamedTuple):
    labels: Matrix
    hierarchy: Hierarchy
    form: Form
    gaps: Matrix | None = None
    """The cells of an indicator matrix that are NaN, null or masked, if it has any."""


_COLLECTIONS = (set, frozenset, list, tuple, np.ndarray)
_CODED = ("category", "Enum")

Path = tuple[Hashable, ...]


def read_targets(
    y: Any, hierarchy: Hierarchy | None, *, like: Kind | None = None, paths: bool | None = None
) -> Targets:
    """Sparse labels closed upward, their hierarchy, and the form of y.

    Equally long lists can be read in several ways; `like` is the kind of form to prefer. `paths`
    settles whether a list, of any length, is one path or a set of labels.
    """
    stated = read_stated(y, hierarchy, like=like, paths=paths)
    if (gaps := stated.gaps) is not None:
        row, column = (int(places[0]) for places in gaps.nonzero())
        node = stated.hierarchy.nodes[column]
        raise HieriskError("labels must be 0 or 1, but ", Row(row), f", column {node!r} is nan")
    return stated[:3]


def read_stated(
    y: Any, hierarchy: Hierarchy | None, *, like: Kind | None = None, paths: bool | None = None
) -> Stated:
    """`read_targets` for truth, whose indicator matrix may have gaps."""
    if y is None:
        raise HieriskError("fit requires y to be passed, but the target y is None")
    given = None if hierarchy is None else checked_hierarchy(hierarchy)
    if paths:
        stated = Stated(*_from_paths(from_tensor(y), given))
    else:
        stated = Stated(*_read(from_tensor(y), given, like if paths is None else "sets"))
    labels, hierarchy, form, gaps = stated
    labels = sparse.csr_array(labels, dtype=bool)
    labels.sort_indices()
    if (ends := sole_ends(labels, hierarchy.graph)) is not None:
        ends = np.unique(ends)
        form = replace(form, ends=ends, ends_at_leaves=bool(hierarchy.graph.is_leaf[ends].all()))
    return Stated(labels, hierarchy, form, gaps)


def may_be_paths(rows: Iterable[Any]) -> bool:
    """Whether rows that were read as sets are in order, and no first label ever comes later."""
    first: set[Hashable] = set()
    later: set[Hashable] = set()
    for row in rows:
        if isinstance(row, set | frozenset):
            return False
        labels = list(row)
        first.update(labels[:1])
        later.update(labels[1:])
    return bool(later) and first.isdisjoint(later)


def read_weights(sample_weight: Any, rows: int) -> Array:
    sample_weight = from_tensor(sample_weight)
    try:
        weights = np.asarray(1 if sample_weight is None else sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise HieriskError(Option("sample_weight"), f" must be numbers: {error}") from None
    if weights.ndim and weights.shape != (rows,):
        raise HieriskError(
            Option("sample_weight"), f" has shape {weights.shape}, but X has {rows:,} rows"
        )
    weights = np.full(rows, weights)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise HieriskError(
            Option("sample_weight"),
            f" is {weights[bad.argmax()]} in ",
            Row(int(bad.argmax())),
            "; weights must be finite and not negative",
        )
    if not weights.any():
        raise HieriskError("every sample weight is zero; at least one must be positive")
    return weights


def _read(y: Any, h: Hierarchy | None, like: Kind | None) -> Targets | Stated:
    if is_sparse(y):
        return _from_matrix(y, h, Container(type(y).__name__, y.dtype.name))
    if h is not None and (frame := with_id_column(y)) is not None:
        library, names = frame.implementation.name.lower(), tuple(frame.columns[1:])
        if all(h.resolver.find(name) is not None for name in names):
            return _from_matrix(y, h, Container(library, "|b1", names))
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
    if values.ndim == 2 and like != "levels" and _are_marks_with_gaps(values):
        values = np.where(_missing(values), np.nan, values).astype(np.float64)
        return _from_matrix(values, h, replace(container, dtype=values.dtype.str))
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
        return _from_matrix(values, h, container)
    try:
        return _from_levels(values, h, container)
    except _NotAPath:
        if listed and values.ndim == 2:
            return _read(y, h, "sets")
        raise


def _from_paths(y: Any, h: Hierarchy | None) -> Targets:
    listed = isinstance(y, list | tuple)
    rows, container = _unpack(y, as_sets=listed)
    if rows.ndim in (2, 3) and rows.size:
        return _from_levels(rows, h, container)
    if rows.ndim != 1 or not rows.size:
        raise HieriskError(Option("paths", True), " needs a list of steps in each row of y")
    for number, row in enumerate(rows):
        is_path = isinstance(row, list | tuple | np.ndarray)
        if not is_path or any(isinstance(cell, _COLLECTIONS) for cell in row):
            raise HieriskError(
                Option("paths", True),
                " needs a list of steps in each row of y, but ",
                Row(number),
                f" is {row!r}",
            )
    padded = np.full((len(rows), max(1, *map(len, rows))), "", dtype=object)
    for cells, row in zip(padded, rows, strict=True):
        cells[: len(row)] = row
    labels, h, form = _from_levels(padded, h, container)
    container = replace(container, library="list") if listed else container
    collection = type(rows[0]).__name__
    return labels, h, replace(form, container=container, shape=(), collection=collection)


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
    if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
        return np.where(y.mask, np.nan if y.dtype.kind in "biuf" else None, y.data)  # type: ignore[arg-type]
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


def _missing(cells: Array) -> Array:
    return np.asarray(np.frompyfunc(is_missing, 1, 1)(cells), bool)


def _are_marks_with_gaps(values: Array) -> bool:
    """Whether cells of mixed types are all 0, 1 or missing, as a frame with nulls gives them."""
    if values.dtype != object or not all(isinstance(c, Real) or is_missing(c) for c in values.flat):
        return False
    missing = _missing(values)
    return bool(missing.any() and not missing.all() and set(values[~missing]) <= {0, 1})


def _from_matrix(y: Any, h: Hierarchy | None, container: Container) -> Stated:
    what = "the labels in y"
    matrix, origin = as_matrix(y, what)
    origin = replace(origin, columns=container.names or None)
    h = flat_hierarchy(matrix.shape[1], origin.columns) if h is None else h
    gaps, held = None, matrix.data if is_sparse(matrix) else matrix
    if held.dtype.kind == "f" and np.isnan(held).any():
        if not is_sparse(matrix) and not (held == 0).any():
            raise HieriskError(
                "y has empty cells, which are unknown, but no 0, so no label is known to be "
                "false; if an empty cell means that the label is false, fill it with 0"
            )
        marks, matrix = compressed(matrix).copy(), compressed(matrix).copy()
        marks.data, matrix.data = np.isnan(marks.data), np.nan_to_num(matrix.data, posinf=np.inf)
        gaps = checked_labels(marks, origin, h, what)
    labels = completed(checked_labels(matrix, origin, h, what), h)
    return Stated(labels, h, Form("matrix", container), gaps)


def completed(labels: Matrix, h: Hierarchy) -> Matrix:
    """Sparse labels in which each invalid row has gained its ancestors."""
    return complete(compressed(labels), h.graph)


def _from_sets(rows: Array, h: Hierarchy | None, container: Container) -> Targets:
    for number, row in enumerate(rows):
        if not isinstance(row, _COLLECTIONS) or any(isinstance(x, list | set) for x in row):
            raise HieriskError(
                Row(number),
                f" of y is {row!r}, not a collection of labels; "
                'paths must be padded with "" to one length',
            )
        if any(map(is_missing, row)):
            raise HieriskError(Row(number), f" of y has a missing label: {row!r}")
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
            raise HieriskError("y has no label in ", _first(cells, label), f": it is {label}")
        if h is None and isinstance(label, float) and not label.is_integer():
            raise HieriskError(
                f"Unknown label type: continuous. y is {label} in ", _first(cells, label)
            )
        if h is not None and h.resolver.find(label) is None:
            h.resolver.locate(label, _first(cells, label), " of y has the unknown label")
    seen = _sorted(map(plain, distinct))
    if h is None:
        h = flat_hierarchy(len(seen), seen)
    column = {label: h.index(label) for label in seen}
    nodes = np.fromiter(map(column.__getitem__, cells), np.int64, len(cells))
    return lineages(nodes, h.graph), h, Form("labels", container, spellings=_spelled(seen, h))


def _first(cells: list[Any], label: Any) -> Row:
    return next(Row(row) for row, cell in enumerate(cells) if cell is label)


def _sorted(labels: Iterable[Any]) -> list[Hashable]:
    return sorted(labels, key=lambda label: (type(label).__name__, label))


def _spelled(seen: list[Hashable], h: Hierarchy) -> tuple[Hashable, ...]:
    """The nodes, with those that y knows only by another spelling in that spelling."""
    names, exact = list(h.nodes), set(seen)
    for label in seen:
        if names[node := h.index(label)] not in exact:
            names[node] = label
    return tuple(names)


class _NotAPath(HieriskError):
    """A row that does not lead down the hierarchy given."""


class NoLabels(HieriskError):
    """y has only empty rows, from which no hierarchy can be inferred."""


def _from_levels(
    values: Array, given: Hierarchy | None, container: Container
) -> tuple[Matrix, Hierarchy, Form]:
    """`values` is (rows, levels) or (rows, paths, levels)."""
    per_row = values.shape[1] if values.ndim == 3 else 1
    cells = values.reshape(-1, values.shape[-1]).astype(object)
    if not all(issubclass(kind, Hashable) for kind in set(map(type, cells.flat))):
        row, column = next(
            at for at, cell in np.ndenumerate(cells) if not isinstance(cell, Hashable)
        )
        raise HieriskError(
            f"the column {container.names[column] if container.names else column!r} of y holds "
            "several labels in ",
            Row(row // per_row),
            "; pass that column alone, as a series or a list",
        )
    missing = _missing(cells)
    cells[missing] = ""
    numbering: dict[Path, int] = {}
    which = np.array([numbering.setdefault(tuple(row), len(numbering)) for row in cells.tolist()])
    rows = (np.unique(which, return_index=True)[1] // per_row).tolist()
    paths = [tuple(map(plain, path)) for path in numbering]
    h = _inferred(paths) if given is None else given
    walker = _Walker(h)
    ends = np.array([walker.follow(path, row) for path, row in zip(paths, rows, strict=True)])[
        which
    ]
    pointers = np.append(0, np.cumsum((ends >= 0).reshape(-1, per_row).sum(axis=1)))
    marked = indicator(pointers, ends[ends >= 0], len(h))
    marked.sum_duplicates()
    kind: Kind = "paths" if values.ndim == 3 else "levels"
    form = Form(
        kind,
        container,
        spellings=tuple(walker.steps),
        above=walker.above,
        shape=values.shape[1:],
        padding=None if missing.any() or values.dtype.kind in "iuf" else "",
        gaps=tuple((node, size) for node, size in walker.gaps.items() if size),
    )
    return close_upward(marked, h.graph), h, form


def _unpadded(padded: Path) -> Path:
    return tuple(step for step in padded if step != "")


def _text(step: Hashable) -> str:
    """Padding with NaN turns whole numbers into floats, and 7.0 is still the step 7."""
    return str(int(step) if isinstance(step, float) and step.is_integer() else step)


def _escaped(step: Hashable) -> str:
    return _text(step).replace("\\", "\\\\").replace("/", "\\/")


def _inferred(paths: list[Path]) -> Hierarchy:
    """A node's name is its whole path, so one name under two parents is two nodes."""
    escaped = {tuple(map(_escaped, _unpadded(path))) for path in paths}
    prefixes = sorted({path[:depth] for path in escaped for depth in range(1, len(path) + 1)})
    if not prefixes:
        raise NoLabels("y has no labels: every level of every row is empty")
    pairs = [("/".join(path[:-1]), "/".join(path)) for path in prefixes if len(path) > 1]
    return Hierarchy.from_edges(pairs, nodes=map("/".join, prefixes))


class _Walker:
    """Follows paths down a hierarchy whose nodes are named by their step or by their whole path."""

    def __init__(self, h: Hierarchy) -> None:
        self.h = h
        self.above = np.array(h.graph.first_parent, dtype=np.int64)
        self.steps = [self._step(parent, node) for node, parent in enumerate(self.above.tolist())]
        self.edges = set(map(tuple, h.graph.edges.tolist()))
        self.gaps: dict[int, int] = {}
        """The empty levels that y has just before a node."""
        self.prefixes: dict[int, dict[str, None]] = {}
        """For each parent, what its children's names have before their step."""
        for parent, node in h.graph.edges.tolist():
            if (step := self._step(parent, node)) is not h.nodes[node]:
                prefix = str(h.nodes[node]).removesuffix(str(step))
                self.prefixes.setdefault(parent, {})[prefix] = None

    def follow(self, path: Path, row: int) -> int:
        """The last node of a path, or -1 if it is empty."""
        parent, gap = -1, 0
        for step in path:
            if step == "":
                gap += 1
                continue
            found = self._across(parent, step, gap)
            if len(found) != 1:
                under = f" under {self.h.nodes[parent]!r}" if parent >= 0 else ""
                raise _NotAPath(
                    Row(row),
                    f" of y is read as the path {list(path if gap else _unpadded(path))}, "
                    f"but the hierarchy has {'more than one' if found else 'no'} {step!r}{under}",
                )
            ((node, above),) = found.items()
            self.gaps[node] = gap if above == parent else 0
            self.steps[node], self.above[node], parent, gap = step, above, node, 0
        return parent

    def _across(self, parent: int, step: Hashable, gap: int) -> dict[int, int]:
        """The nearest nodes that a step can mean after `gap` empty levels, each with its parent."""
        graph, level = self.h.graph, [parent]
        for _ in range(gap + 1):
            found = {n: above for above in level if (n := self._child(above, step)) is not None}
            if gap and level == [-1]:
                # The levels before a path's first step are filled in, where there are any.
                found = {node: int(graph.first_parent[node]) for node in found}
            if found or not gap:
                break
            below = (graph.children_of(n) if n >= 0 else graph.is_root.nonzero()[0] for n in level)
            level = sorted({child for children in below for child in children.tolist()})
        return found

    def _child(self, parent: int, step: Hashable) -> int | None:
        """The node that a step leads to. A path may begin at any node."""
        prefixes = ["", *self.prefixes.get(parent, ())]
        names = [prefix + text for text in (_escaped(step), _text(step)) for prefix in prefixes]
        for any_case, name in product((False, True), [*names, step]):
            node = self.h.resolver.find(name, any_case=any_case)
            if node is not None and (parent < 0 or (parent, node) in self.edges):
                return node
        return None

    def _step(self, parent: int, node: int) -> Hashable:
        """A node's name, less its parent's name and a separator if it begins with those."""
        name = self.h.nodes[node]
        if parent < 0 or not isinstance(name, str):
            return name
        rest = name.removeprefix(str(self.h.nodes[parent]))
        return rest[1:] if rest != name and len(rest) > 1 and not rest[0].isalnum() else name
