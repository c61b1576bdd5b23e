"""The results of decoding."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from operator import or_
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, dense, stack
from hierisk._core.display import MOST_SHOWN, Displayed, Listing, abridged
from hierisk.solvers.table import NAMES
from hierisk.spaces.columns import NO_ORIGIN, Origin, like_input

_ORDER = {name: place for place, name in enumerate(NAMES)}


class Provenance(str):
    """How a result was reached, as one line of text and as the parts of that line."""

    solvers: tuple[str, ...]
    """The solvers that ran."""
    remarks: tuple[str, ...]
    """What was assumed, sampled or repaired."""

    def __new__(cls, solvers: Iterable[str] = (), remarks: Iterable[str] = ()) -> Self:
        # In a fixed order, so that the text does not depend on how rows were batched.
        solvers = tuple(sorted(set(solvers), key=lambda name: _ORDER.get(name, -1)))
        remarks = tuple(sorted(set(remarks)))
        self = super().__new__(cls, "; ".join(solvers + remarks))
        self.solvers, self.remarks = solvers, remarks
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.solvers, self.remarks)

    def __or__(self, other: Provenance) -> Provenance:
        return Provenance(self.solvers + other.solvers, self.remarks + other.remarks)


@dataclass(frozen=True, eq=False, repr=False)
class Decision(Displayed):
    """The chosen labels of each row, what they are expected to cost, and what is proven.

    Example:
        >>> import hierisk as hr
        >>> d = hr.decode([[0.9, 0.25]])
        >>> d.to_sets(), d.risk, d.optimal
        ([{0}], array([0.35]), array([ True]))
    """

    labels: Matrix
    """Bools, (rows, nodes); a `csr_array` for sparse input."""
    risk: Array
    """The expected loss of each row."""
    optimal: Array
    """For each row, whether no valid prediction has less risk under the posterior given."""
    lower_bound: Array
    """A risk that no valid prediction of the row can beat; the risk itself where `optimal`."""
    method: Provenance
    """Text that names the solvers that ran, and any assumption or repair that was applied."""
    nodes: Sequence[Hashable]
    """The name of each column."""
    _origin: Origin = field(default=NO_ORIGIN)

    def __len__(self) -> int:
        return len(self.risk)

    def __repr__(self) -> str:
        mean = f"mean risk {self.risk.mean():.6g}, " if len(self) else ""
        proven = f"{self.optimal.sum():,} proven optimal"
        return f"<Decision: {len(self):,} rows, {mean}{proven}; {self.method}>"

    def to_sets(self) -> list[set[Hashable]]:
        """The labels of each row, by name."""
        chosen = sparse.csr_array(self.labels)
        names = [self.nodes[column] for column in chosen.indices.tolist()]
        return [set(names[start:stop]) for start, stop in pairwise(chosen.indptr.tolist())]

    def to_frame(self, *, long: bool = False) -> Any:
        """The labels as a data frame: pandas if pandas came in, and otherwise Polars.

        There is one bool column for each node, or with `long` one (id, label) row for each label.
        """
        if long:
            return self._long_frame()
        return like_input(dense(self.labels, bool), self.nodes, self._origin)

    def _listing(self) -> Listing:
        ids = range(len(self)) if self._origin.ids is None else self._origin.ids
        rows = [
            (
                str(ids[row]),
                self._describe(row),
                f"{self.risk[row]:.4g}",
                "yes" if self.optimal[row] else "no",
            )
            for row in range(min(len(self), MOST_SHOWN))
        ]
        hidden = f"; the first {len(rows)} are shown" if len(rows) < len(self) else ""
        caption = f"{repr(self)[1:-1]}{hidden}"
        return Listing(("row", "labels", "risk", "optimal"), rows, caption, numeric={"risk"})

    def _describe(self, row: int) -> str:
        columns = self.labels[row : row + 1].nonzero()[1]
        return abridged([self.nodes[column] for column in columns], ", ") or "(none)"

    def _long_frame(self) -> Any:
        rows, columns = self.labels.nonzero()
        ids = rows if self._origin.ids is None else np.asarray(self._origin.ids)[rows]
        table = {"id": ids.tolist(), "label": [self.nodes[column] for column in columns.tolist()]}
        if self._origin.backend == "pandas":
            import pandas as pd

            return pd.DataFrame(table)
        import polars as pl

        return pl.DataFrame(table, strict=False)


class Candidate(NamedTuple):
    """One of the k best outputs of a row: symbol indices, their names, and the risk."""

    labels: Array
    symbols: list[Hashable]
    risk: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SequenceDecision(Decision):
    """A `Decision` in which `labels[r]` is the symbol indices of row r, and `nodes` the symbols.

    Example:
        >>> import hierisk as hr
        >>> hr.decode_sequences([[[0.8, 0.2], [0.3, 0.7]]], symbols=["a", "b"]).to_symbols()
        [['a', 'b']]
    """

    by_position: bool
    starts: Array
    ranked_labels: Array
    ranked_risks: Array

    def to_symbols(self) -> list[list[Hashable]]:
        """Each row's symbols, by name."""
        return [self._spell(labels) for labels in self.labels]

    def k_best(self, row: int) -> list[Candidate]:
        """A row's best valid outputs, best first: as many as `k` asked for, or all there are."""
        row = range(len(self))[row]
        strings = self.ranked_labels[:, self.starts[row] : self.starts[row + 1]]
        return [
            Candidate(labels, self._spell(labels), float(risk))
            for labels, risk in zip(strings, self.ranked_risks[:, row], strict=True)
            if risk < np.inf
        ]

    def to_sets(self) -> list[set[Hashable]]:
        """Each row as a set of (position, symbol) pairs."""
        return [set(enumerate(symbols)) for symbols in self.to_symbols()]

    def to_frame(self, *, long: bool = False) -> Any:
        """A Polars frame with each row's list of labels, or with `long` one row for each token."""
        import polars as pl

        labels = pl.Series("labels", self.to_symbols() or [[]], strict=False).head(len(self))
        frame = pl.DataFrame({"id": np.arange(len(self)), "labels": labels})
        if not long:
            return frame.with_columns(risk=self.risk, optimal=self.optimal)
        tokens = frame.select(
            "id", position=pl.int_ranges(pl.col("labels").list.len()), label="labels"
        )
        return tokens.explode("position", "label", empty_as_null=False)

    def _describe(self, row: int) -> str:
        return abridged(self._spell(self.labels[row]), " ", most=24)

    def _spell(self, labels: Array) -> list[Hashable]:
        names: Any = self.nodes
        if self.by_position:
            return [alphabet[index] for alphabet, index in zip(names, labels.tolist(), strict=True)]
        return [names[index] for index in labels.tolist()]


@dataclass(frozen=True, eq=False, repr=False)
class Ranked:
    """The best real-valued ranking of each row's nodes, from `rank`."""

    scores: Matrix
    """The coherent marginals, (rows, nodes): no other scores have less risk."""
    risk: Array
    """The expected ranking loss of each row."""
    method: Provenance
    nodes: Sequence[Hashable]
    _downward: Array

    @cached_property
    def order(self) -> Array:
        """Each row's columns from the best down. Of tied nodes, ancestors come first."""
        scores = dense(self.scores)[:, self._downward]
        return self._downward[np.argsort(-scores, axis=1, kind="stable")]

    def __repr__(self) -> str:
        return f"<Ranked: {len(self.risk):,} rows; {self.method}>"


@dataclass(frozen=True, eq=False, repr=False)
class SizePath:
    """The least risk of each row at each size, from `decode_by_size`."""

    sizes: Array
    """0, 1, and so on to the largest size."""
    risk: Array
    """(rows, sizes); infinite where no valid prediction has that size."""
    optimal: Array
    """(rows, sizes): whether no prediction of that size has less risk."""
    method: Provenance
    _decide: Callable[[int], Decision]

    def at(self, size: int) -> Decision:
        """The predictions of exactly this size."""
        return self._decide(size)

    def __repr__(self) -> str:
        return f"<SizePath: {len(self.risk):,} rows, sizes 0 to {self.sizes[-1]}; {self.method}>"


def concatenate(parts: Sequence[Decision], origin: Origin = NO_ORIGIN) -> Decision:
    """The decisions of consecutive batches, as one. Their labels are all dense or all sparse."""
    return Decision(
        stack([part.labels for part in parts]),
        stack([part.risk for part in parts]),
        stack([part.optimal for part in parts]),
        stack([part.lower_bound for part in parts]),
        reduce(or_, (part.method for part in parts)),
        parts[0].nodes,
        origin,
    )
