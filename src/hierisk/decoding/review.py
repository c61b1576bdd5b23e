"""A decision as a person reads it: its most specific labels, their paths, and a doubt."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hierisk._core.arrays import (
    Array,
    Matrix,
    entry_rows,
    row_sizes,
    row_sums,
    sparse_labels,
    with_data,
)
from hierisk.inputs.paths import end_nodes
from hierisk.posterior.bound import BoundPosterior
from hierisk.spaces.columns import Origin
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.shortlist import values_at

if TYPE_CHECKING:
    import polars as pl

_BETWEEN_STEPS = " > "
_AFTER_PARENT = re.compile(r"\s*[/>|]\s*(.+)", re.DOTALL)


class Support(NamedTuple):
    probabilities: Matrix
    """A sparse matrix with an entry for each chosen label, even if its probability is 0."""
    doubt: Array
    none_of_these: Array


def label_probabilities(rows: Array, columns: Array, posterior: BoundPosterior, raw: bool) -> Array:
    """The probabilities of these cells. They are `raw` if the loss repairs none."""
    return _probabilities_at(rows, columns, *_scores(posterior, raw))


def _probabilities_at(rows: Array, columns: Array, scores: Matrix, floor: Array | None) -> Array:
    values = values_at(scores, rows, columns)
    return np.minimum(np.maximum(values if floor is None else values + floor[columns], 0.0), 1.0)


def _scores(posterior: BoundPosterior, raw: bool) -> tuple[Matrix, Array | None]:
    scores, floor = posterior.scores_above_floor()
    return (posterior.marginals, None) if floor is None and not raw else (scores, floor)


def support(labels: Matrix, posterior: BoundPosterior, raw: bool) -> Support:
    """The labels' probabilities and each row's doubt."""
    (scores, floor), marks = _scores(posterior, raw), sparse_labels(labels)
    expected = row_sums(scores) + (0 if floor is None else floor.sum())
    rows, sizes = entry_rows(marks), row_sizes(marks)
    values = _probabilities_at(rows, marks.indices, scores, floor)
    both = sizes + expected
    mistakes = both - 2 * np.bincount(rows, values, len(sizes))
    doubt = np.minimum(np.maximum(mistakes, 0.0) / np.maximum(both, 1.0), 1.0)
    return Support(with_data(marks, values), doubt, posterior.probability_of_empty())


class Chosen:
    """The labels of all rows as one list of entries, in the order of rows and then of columns."""

    def __init__(self, labels: Matrix, graph: Graph) -> None:
        marks = sparse_labels(labels).sorted_indices()
        self.rows = entry_rows(marks)
        self.columns = marks.indices.astype(np.int64)
        links = graph.parent_matrix[self.columns].tocoo()
        cells = self.rows * graph.size + self.columns
        wanted = self.rows[links.row] * graph.size + links.col
        found = np.minimum(np.searchsorted(cells, wanted), len(cells) - 1)
        is_on = cells[found] == wanted
        self._child, self._parent, self._graph = links.row[is_on], found[is_on], graph

    @property
    def most_specific(self) -> Array:
        """The entries that have no child in their row."""
        return np.flatnonzero(np.bincount(self._parent, minlength=len(self.rows)) == 0)

    def paths(self, entries: Array, hierarchy: Hierarchy) -> pl.Series:
        """The path from a root down to each of these entries, as text."""
        import polars as pl

        above = self._deepest_parents()
        owners, steps = [np.arange(len(entries))], [entries]
        while (goes_on := above[steps[-1]] >= 0).any():
            owners.append(owners[-1][goes_on])
            steps.append(above[steps[-1][goes_on]])
        texts = self._steps(above, hierarchy).gather(np.concatenate(steps[::-1]))
        table = pl.DataFrame({"owner": np.concatenate(owners[::-1]), "path": texts})
        joined = table.group_by("owner").agg(pl.col("path").str.join(_BETWEEN_STEPS))
        return joined.sort("owner")["path"]

    def _deepest_parents(self) -> Array:
        """For each entry, the entry of its deepest chosen parent, or -1."""
        order = np.argsort(-self._graph.depths[self.columns[self._parent]], kind="stable")
        children, first = np.unique(self._child[order], return_index=True)
        above = np.full(len(self.rows), -1)
        above[children] = self._parent[order[first]]
        return above

    def _steps(self, above: Array, hierarchy: Hierarchy) -> pl.Series:
        import polars as pl

        parents, size = np.where(above >= 0, self.columns[above], self.columns), len(hierarchy)
        edges, which = np.unique(parents * size + self.columns, return_inverse=True)
        nodes = hierarchy.nodes
        texts = [_step(nodes[e // size], nodes[e % size], hierarchy) for e in edges.tolist()]
        return pl.Series(texts, dtype=pl.String).gather(which)


def ends_of(labels: Matrix, graph: Graph) -> Matrix:
    """The most specific labels, as a sparse matrix."""
    return end_nodes(sparse_labels(labels), graph)


def display_name(node: Hashable, hierarchy: Hierarchy) -> str:
    return hierarchy.names.get(node) or str(node)


def _step(parent: Hashable, node: Hashable, hierarchy: Hierarchy) -> str:
    """A node that is named by its whole path gives only its last step."""
    name, above = display_name(node, hierarchy), display_name(parent, hierarchy)
    last = _AFTER_PARENT.fullmatch(name, len(above)) if name.startswith(above) else None
    return last[1] if last else name


def label_table(
    labels: Matrix, probabilities: Matrix | None, hierarchy: Hierarchy, most_specific: bool
) -> pl.DataFrame:
    """A `row` and a `column` for each label. With probabilities, also what a reviewer reads."""
    import polars as pl

    chosen = Chosen(labels, hierarchy.graph)
    entries = chosen.most_specific if most_specific else np.arange(len(chosen.rows))
    rows, columns = chosen.rows[entries], chosen.columns[entries]
    table = pl.DataFrame({"row": rows, "column": columns})
    if probabilities is None:
        return table
    if hierarchy.names:
        used, which = np.unique(columns, return_inverse=True)
        names = [display_name(node, hierarchy) for node in hierarchy.resolver.named(used)]
        table = table.with_columns(name=pl.Series(names, dtype=pl.String).gather(which))
    values = probabilities[rows, columns] if len(rows) else np.empty(0)
    return table.with_columns(probability=values, path=chosen.paths(entries, hierarchy))


PLURALS = {"label": "labels", "name": "names", "probability": "probabilities", "path": "paths"}
"""The columns that have a value for each label, and their names where a row lists them all."""


def by_row(table: pl.DataFrame, rows: int) -> pl.DataFrame:
    """A table of labels with one line for each row, whose cells are lists."""
    import polars as pl

    every = pl.DataFrame({"row": np.arange(rows, dtype=np.int64)})
    lists = every.join(table.group_by("row").agg(pl.all()), "row", "left", maintain_order="left")
    return lists.select(pl.exclude("row").fill_null([])).rename(PLURALS, strict=False)


def node_series(nodes: Sequence[Hashable], columns: Array) -> pl.Series:
    """The node of each column, in the nodes' own type even if there is no column."""
    import polars as pl

    used, which = np.unique(columns, return_inverse=True)
    return pl.Series([nodes[at] for at in used.tolist() or [0]], strict=False).gather(which)


def suggested(suggestions: Matrix, named: Callable[[Array], pl.Series]) -> dict[str, pl.Series]:
    """The suggestions of each row and their probabilities, as lists with the likeliest first."""
    import polars as pl

    cells = suggestions.tocoo()
    table = pl.DataFrame(
        {
            "row": cells.row.astype(np.int64),
            "suggestions": named(cells.col),
            "suggestion_probabilities": cells.data.astype(np.float64),
        }
    )
    return by_row(table[np.lexsort((cells.col, -cells.data))], cells.shape[0]).to_dict()


def by_label(frame: pl.DataFrame) -> pl.DataFrame:
    """The inverse of `by_row`. A row without labels keeps one line, of nulls."""
    names = {many: one for one, many in PLURALS.items() if many in frame.columns}
    return frame.explode(list(names), empty_as_null=True).rename(names)


def as_frame(
    table: pl.DataFrame, columns: dict[str, Any], h: Hierarchy, origin: Origin, long: bool
) -> Any:
    """A `label_table` and the `columns` of its rows, in the caller's kind of frame."""
    import polars as pl

    rows = len(columns["risk"])
    labels = node_series(h.nodes, table["column"].to_numpy())
    lists = by_row(table.with_columns(column=labels).rename({"column": "label"}), rows)
    frame = lists.with_row_index("id").cast({"id": pl.Int64}).with_columns(**columns)
    frame = by_label(frame) if long else frame
    ids = frame["id"].to_numpy()
    ids = ids if origin.ids is None else np.asarray(origin.ids)[ids]
    if origin.backend == "pandas":
        import pandas as pd

        return pd.DataFrame(frame.to_dict(as_series=False) | {"id": ids})
    return frame.with_columns(id=pl.Series(ids.tolist(), strict=False))
