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
from hierisk.guarantees import Certificate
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
    guarantee: Certificate | None = field(default=None, kw_only=True)
    """What is promised of these labels, if a guarantee chose them."""
    groups: Array | None = field(default=None, kw_only=True)
    """Each row's group, if the guarantee was held within groups."""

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
        guarantee=parts[0].guarantee,
        groups=None if parts[0].groups is None else stack([part.groups for part in parts]),
    )
