"""The result of decoding."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any, Self

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, dense, stack
from hierisk._core.display import MOST_SHOWN, Displayed, Listing, abridged
from hierisk.spaces.columns import NO_ORIGIN, Origin, like_input


class Provenance(str):
    """How a result was reached, as one line of text and as the parts of that line."""

    solvers: tuple[str, ...]
    """The solvers that ran."""
    remarks: tuple[str, ...]
    """What was assumed, sampled or repaired."""

    def __new__(cls, solvers: Iterable[str] = (), remarks: Iterable[str] = ()) -> Self:
        solvers, remarks = tuple(dict.fromkeys(solvers)), tuple(sorted(set(remarks)))
        self = super().__new__(cls, "; ".join(solvers + remarks))
        self.solvers, self.remarks = solvers, remarks
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.solvers, self.remarks)

    def __or__(self, other: Provenance) -> Provenance:
        return Provenance(self.solvers + other.solvers, self.remarks + other.remarks)


@dataclass(frozen=True, eq=False, repr=False)
class Decision(Displayed):
    """The chosen labels of each row, what they are expected to cost, and what is proven."""

    labels: Matrix
    """Bools, (rows, nodes); a `csr_array` for sparse input."""
    risk: Array
    """The expected loss of each row."""
    optimal: Array
    """For each row, whether no valid prediction has less risk under the posterior given."""
    lower_bound: Array
    """A risk that no valid prediction of the row can beat; the risk itself where `optimal`."""
    method: Provenance
    """The solver, and any assumption or repair that was applied."""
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
