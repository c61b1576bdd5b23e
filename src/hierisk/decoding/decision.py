"""The results of decoding."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial, reduce
from itertools import pairwise
from operator import or_
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, dense, is_sparse, stack
from hierisk._core.display import MOST_SHOWN, Displayed, Listing, abridged, readable
from hierisk._core.records import replace
from hierisk.decoding.review import Support, as_frame, ends_of, label_table, node_series, suggested
from hierisk.errors import HieriskError, Option
from hierisk.guarantees import Certificate
from hierisk.solvers.table import NAMES
from hierisk.spaces.columns import NO_ORIGIN, Origin, like_input
from hierisk.spaces.hierarchy import Hierarchy

if TYPE_CHECKING:
    from hierisk.decoding.sequence_decision import Entity

_ORDER = {name: place for place, name in enumerate(NAMES)}


class Provenance(str):
    """How a result was reached, as one line of text and as the parts of that line."""

    solvers: tuple[str, ...]
    """The solvers that ran."""
    remarks: tuple[str, ...]
    """What was assumed, sampled or repaired."""

    def __new__(cls, solvers: Iterable[str] = (), remarks: Iterable[str] = ()) -> Self:
        return cls._of(frozenset(solvers), frozenset(remarks))

    @classmethod
    @lru_cache(maxsize=256)
    def _of(cls, solvers: frozenset[str], remarks: frozenset[str]) -> Self:
        # In a fixed order, so that the text does not depend on how rows were batched.
        ran, said = sorted(solvers, key=lambda name: _ORDER.get(name, -1)), sorted(remarks)
        self = str.__new__(cls, "; ".join(ran + said))
        self.solvers, self.remarks = tuple(ran), tuple(said)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.solvers, self.remarks)

    def __or__(self, other: Provenance) -> Provenance:
        return Provenance(self.solvers + other.solvers, self.remarks + other.remarks)


@dataclass(frozen=True, eq=False, repr=False)
class Decision(Displayed):
    """The chosen labels of each row, what they are expected to cost, and what is proven.

    Examples:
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
    hierarchy: Hierarchy | None = field(default=None, kw_only=True)
    runners_up: tuple[Decision, ...] = field(default=(), kw_only=True)
    """With `k`: the second best of each row, the third and so on; the risk is inf where a row has
    no more. Each is `optimal` if no prediction but those before it has less risk. If `fit`
    chose another rule than the least risk, they come in that rule's order."""
    probabilities: Matrix | None = field(default=None, kw_only=True)
    """With `review`: a `csr_array`, (rows, nodes), that holds the probability of each label."""
    doubt: Array | None = field(default=None, kw_only=True)
    """With `review`: each row's doubt from 0 to 1, which is about 1 minus its expected F1."""
    none_of_these: Array | None = field(default=None, kw_only=True)
    """With `review`: each row's probability that no label is true. For a softmax it is 0, unless
    it was fitted on rows of which some had no label."""
    guarantee: Certificate | None = field(default=None, kw_only=True)
    """What is promised of these labels, if a guarantee chose them."""
    groups: Array | None = field(default=None, kw_only=True)
    """Each row's group, if the guarantee was held within groups."""
    suggestions: Matrix | None = field(default=None, kw_only=True)
    """Under `SelectiveAccuracy`: a `csr_array`, (rows, nodes), with the probabilities of the three
    likeliest classes, or the `k` likeliest, of each row that is not accepted."""
    is_suggestion: bool = field(default=False, kw_only=True)
    """Whether these are the runners-up of a guaranteed decision. Nothing is promised of them."""
    _classes: Array | None = field(default=None, kw_only=True)
    """The classes of the model, if it scores only some nodes. A true label above them is coarse."""

    _RISKS: ClassVar[tuple[str, ...]] = ("risk", "lower_bound")

    def __len__(self) -> int:
        return len(self.risk)

    def __repr__(self) -> str:
        mean = f"mean risk {self.risk.mean():.6g}, " if len(self) else ""
        proven = f"{self.optimal.sum():,} proven optimal"
        proven += f", {self.accepted.sum():,} accepted" if self.is_selective else ""
        return f"<Decision: {len(self):,} rows, {mean}{proven}; {self.method}>"

    @property
    def accepted(self) -> Array:
        """For each row, whether its labels stand. Only `SelectiveAccuracy` leaves some open."""
        if self.suggestions is None:
            return np.full(len(self), not self.is_suggestion)
        return np.asarray(self.labels.sum(axis=1) > 0)

    @property
    def is_selective(self) -> bool:
        """Whether it was made under `SelectiveAccuracy`."""
        return self.suggestions is not None

    def to_symbols(self) -> list[list[Hashable]]:
        """Only for sequences; see `SequenceDecision`."""
        raise HieriskError("to_symbols needs a decision on sequences; use to_sets")

    def to_spans(self) -> list[list[Entity]]:
        """Only for sequences; see `SequenceDecision`."""
        raise HieriskError("to_spans needs a decision on sequences")

    def to_sets(self) -> list[set[Hashable]]:
        """The labels of each row, by name."""
        chosen = sparse.csr_array(self.labels)
        names = [self.nodes[column] for column in chosen.indices.tolist()]
        return [set(names[start:stop]) for start, stop in pairwise(chosen.indptr.tolist())]

    def most_specific(self) -> list[set[Hashable]]:
        """The labels of each row that have no child among them.

        Examples:
            >>> import hierisk as hr
            >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
            >>> hr.decode([[0.9, 0.8, 0.1], [0.9, 0.4, 0.4]], h).most_specific()
            [{'cat'}, {'animal'}]
        """
        ends = ends_of(self.labels, self._on_hierarchy("most_specific").graph)
        return replace(self, labels=ends).to_sets()

    def k_best(self, row: int) -> list[Candidate]:
        """A row's best valid predictions, best first: as many as `k` asked for, or all there are.

        Each has its `labels` as bools of shape (nodes,), their names as `symbols`, and its `risk`.
        Under a guarantee the first is the decision, and the others are outside the promise.

        Examples:
            >>> import hierisk as hr
            >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
            >>> [each.symbols for each in hr.decode([[0.9, 0.6, 0.3]], h, k=2).k_best(0)]
            [['animal', 'cat'], ['animal']]
        """
        row, candidates = range(len(self))[row], []
        for each in (self, *self.runners_up):
            if each.risk[row] < np.inf:
                labels = dense(each.labels[row : row + 1], bool)[0]
                names = [self.nodes[column] for column in np.flatnonzero(labels).tolist()]
                candidates.append(Candidate(labels, names, float(each.risk[row])))
        return candidates

    def to_review(self, *, most_specific: bool = True, long: bool = False) -> Any:
        """A data frame for a person to check, from a decision made with `review=True`.

        Args:
            most_specific: Whether to leave out the ancestors of other labels.
            long: Whether each label gets a line of its own, in place of lists.

        Returns:
            The columns id, labels, names (if the hierarchy has any), probabilities, paths, doubt,
            risk, optimal and none_of_these: pandas if pandas came in, and otherwise Polars. Under
            `SelectiveAccuracy`, accepted, suggestions and suggestion_probabilities follow.

        Examples:
            >>> import hierisk as hr
            >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
            >>> hr.decode([[1, 0.75, 0.25]], h, review=True).to_review(long=True).row(0)
            (0, 'cat', 0.75, 'animal > cat', 0.125, 0.5, True, 0.0)
        """
        hierarchy = self._on_hierarchy("to_review")
        if self.doubt is None or self.none_of_these is None:
            raise HieriskError("to_review needs a decision made with ", Option("review", True))
        table = label_table(self.labels, self.probabilities, hierarchy, most_specific)
        columns: dict[str, Any] = {"doubt": self.doubt, "risk": self.risk, "optimal": self.optimal}
        columns["none_of_these"] = self.none_of_these
        if self.suggestions is not None:
            columns["accepted"] = self.accepted
            columns |= suggested(self.suggestions, partial(node_series, self.nodes))
        return as_frame(table, columns, hierarchy, self._origin, long)

    def _on_hierarchy(self, user: str) -> Hierarchy:
        if self.hierarchy is None:
            raise HieriskError(f"{user} needs a decision on a hierarchy")
        return self.hierarchy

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
                readable(self.risk[row]),
                "yes" if self.optimal[row] else "no",
            )
            for row in range(min(len(self), MOST_SHOWN))
        ]
        hidden = f"; the first {len(rows)} are shown" if len(rows) < len(self) else ""
        caption = f"{repr(self)[1:-1]}{hidden}"
        return Listing(("row", "labels", "risk", "optimal"), rows, caption, numeric={"risk"})

    def _describe(self, row: int) -> str:
        columns = self.labels[row : row + 1].nonzero()[1]
        blank = "(none)" if self.suggestions is None else "(not accepted)"
        return abridged([self.nodes[column] for column in columns], ", ") or blank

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
    """One of a row's k best predictions: its `labels`, their names as `symbols`, and its `risk`."""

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
    """The sizes: 0, 1, and so on up to the largest."""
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
    first, deepest = parts[0], max(parts, key=lambda part: len(part.runners_up))
    runners_up = (
        concatenate([_runner_up(part, rank, like) for part in parts], origin)
        for rank, like in enumerate(deepest.runners_up)
    )
    classes = [part._classes for part in parts if part._classes is not None]
    reviewed = {
        name: stack([getattr(part, name) for part in parts])
        for name in (*Support._fields, "suggestions")
        if getattr(first, name) is not None
    }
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
        hierarchy=first.hierarchy,
        _classes=reduce(np.union1d, classes) if classes else None,
        runners_up=tuple(runners_up),
        is_suggestion=first.is_suggestion,
        **reviewed,
    )


def _runner_up(part: Decision, rank: int, like: Decision) -> Decision:
    """A part's runner-up of this rank, or a placeholder with infinite risk if it has none."""
    if rank < len(part.runners_up):
        return part.runners_up[rank]
    shape, none = (len(part), like.labels.shape[1]), np.full(len(part), np.inf)
    labels = (sparse.csr_array if is_sparse(like.labels) else np.zeros)(shape, dtype=bool)
    empty = replace(like, labels=labels, risk=none, optimal=none < 0, lower_bound=none)
    if like.doubt is None:
        return empty
    nothing, doubt = sparse.csr_array(shape), np.ones(len(part))
    return replace(empty, probabilities=nothing, doubt=doubt, none_of_these=part.none_of_these)
