"""The posteriors that say more than marginals do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from copy import copy
from numbers import Integral
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, is_sparse, row_sums, scale_rows, stack
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk._core.types import LabelsLike, MatrixLike
from hierisk.errors import HieriskError, Option
from hierisk.posterior.belief import SAMPLES, Belief, ChainRule, Marginals, Table
from hierisk.posterior.coherence import Repair
from hierisk.posterior.validation import check_probabilities, check_sums
from hierisk.spaces.columns import as_labels, as_matrix, first_place, holds_sets
from hierisk.spaces.hierarchy import Hierarchy, bind_columns, checked_hierarchy, flat_hierarchy
from hierisk.spaces.labels import plain
from hierisk.spaces.propagate import is_valid, lineages


class Posterior(ABC):
    """What is believed about the truth of each row, where that is more than marginals."""

    _row_field: ClassVar[str]
    """The attribute whose numbers differ from row to row."""

    def marginals(self, h: Hierarchy | None = None) -> Matrix:
        """The probability of each node, (rows, nodes)."""
        belief = self._bind(h)
        parts = map_chunks(
            lambda start, stop: belief.chunk(start, stop).marginals,
            len(belief),
            DENSE_CELLS // belief.cells_per_row(as_table=False),
            None,
        )
        return stack([compressed(part) for part in parts] if belief.is_sparse else parts)

    @abstractmethod
    def _bind(self, h: Hierarchy | None) -> Belief: ...


class Conditionals(Posterior):
    """`t[row, node]` is the probability that the node is on, given that its parents allow it.

    `t` is (rows, nodes). Where a risk on a large DAG needs the joint, `samples` labelings
    are drawn for each row.

    Example:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.Conditionals([[0.5, 0.8, 0.2]]).marginals(h)
        array([[0.5, 0.4, 0.1]])
    """

    _row_field = "t"

    def __init__(self, t: MatrixLike, *, samples: int = SAMPLES, seed: int = 0) -> None:
        for name, value, least in (("samples", samples, 1), ("seed", seed, 0)):
            if not isinstance(value, Integral) or value < least:
                raise HieriskError(
                    Option(name), f" must be a whole number from {least} up, not {value!r}"
                )
        self.t, self.samples, self.seed = t, samples, seed

    def _bind(self, h: Hierarchy | None) -> Belief:
        matrix, h, origin = bind_columns(self.t, h, "the conditionals")
        check_probabilities(matrix, h.nodes, origin)
        return ChainRule(matrix, h, origin, self.samples, self.seed)


class Softmax(Posterior):
    """One class is true in each row, and with it all its ancestors.

    `probabilities` is (rows, classes), and `classes` names the node of each column, inner nodes
    included. A data frame names its own.

    Example:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.Softmax([[0.75, 0.25]], ["cat", "dog"]).marginals(h)
        array([[1.  , 0.75, 0.25]])
    """

    _row_field = "probabilities"

    def __init__(
        self, probabilities: MatrixLike, classes: Iterable[Hashable] | None = None
    ) -> None:
        self.probabilities = probabilities
        self.classes = None if classes is None else [plain(label) for label in classes]

    def _bind(self, h: Hierarchy | None) -> Belief:
        matrix, origin = as_matrix(self.probabilities, "the class probabilities")
        classes = origin.columns if self.classes is None else self.classes
        if origin.columns and classes and set(origin.columns) == set(classes):
            classes = origin.columns
        if classes is None and h is not None:
            raise HieriskError("Softmax needs classes, the node that each column stands for")
        h = flat_hierarchy(matrix.shape[1], classes) if h is None else checked_hierarchy(h)
        classes = h.nodes if classes is None else classes
        if len(classes) != matrix.shape[1]:
            raise HieriskError(
                f"Softmax has {len(classes):,} classes but {matrix.shape[1]:,} columns"
            )
        check_probabilities(matrix, classes, origin)
        totals = check_sums(row_sums(matrix), origin.row)

        def locate() -> Matrix:
            nodes = [h.resolver.locate(label, "Softmax has the unknown class") for label in classes]
            if len(set(nodes)) < len(nodes):
                repeated = h.nodes[int(np.bincount(nodes).argmax())]
                raise HieriskError(f"Softmax has several columns for the class {repeated!r}")
            return lineages(np.array(nodes), h.graph)

        labelings = h.graph.remember(("classes", tuple(classes)), locate)
        return Table(scale_rows(matrix, 1 / totals), h, origin, labelings)


class Outcomes(Posterior):
    """A joint given as K valid labelings, (K, nodes), and each row's weights for them, (rows, K).

    Weights are divided by their sum, so counts will do. Without weights, the labelings are equally
    likely samples for one row.

    Example:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.Outcomes([{"animal", "cat"}, set()], [[3, 1]]).marginals(h)
        array([[0.75, 0.75, 0.  ]])
    """

    _row_field = "weights"

    def __init__(self, labelings: LabelsLike, weights: MatrixLike | None = None) -> None:
        self.labelings, self.weights = labelings, weights

    def _bind(self, h: Hierarchy | None) -> Belief:
        if h is None and not holds_sets(self.labelings):
            h = bind_columns(self.labelings, None, "the labelings")[1]
        h = checked_hierarchy(h)
        labelings = sparse.csr_array(as_labels(self.labelings, h, "the labelings"))
        if not (valid := is_valid(labelings, h.graph)).all():
            raise HieriskError(
                f"labeling {valid.argmin()} has a node without its parent; "
                "Hierarchy.encode closes labels upward"
            )
        given = np.ones((1, len(valid))) if self.weights is None else self.weights
        weights, origin = as_matrix(given, "the weights")
        if weights.shape[1] != len(valid):
            raise HieriskError(
                f"there are {len(valid):,} labelings, but weights for {weights.shape[1]:,}"
            )
        held = weights.data if is_sparse(weights) else weights
        if (place := first_place(weights, ~(np.isfinite(held) & (held >= 0)))) is not None:
            raise HieriskError(
                "the weight in ",
                origin.row(place[0]),
                f", column {place[1]} is {weights[place]}; weights must be finite and not negative",
            )
        if not (totals := row_sums(weights)).all():
            raise HieriskError("the weights of ", origin.row(int(totals.argmin())), " are all 0")
        return Table(scale_rows(weights, 1 / totals), h, origin, labelings)


PosteriorLike: TypeAlias = Posterior | MatrixLike
"""A `Posterior`, or marginals of shape (rows, nodes)."""


def numbers_of(posterior: Any) -> Any:
    """What differs from row to row, as it was given. For marginals that is the posterior itself."""
    return (
        getattr(posterior, posterior._row_field) if isinstance(posterior, Posterior) else posterior
    )


def with_numbers(posterior: Any, numbers: Any) -> Any:
    """A posterior of the same kind and settings, for other rows."""
    if not isinstance(posterior, Posterior):
        return numbers
    other = copy(posterior)
    setattr(other, posterior._row_field, numbers)
    return other


def select_rows(posterior: PosteriorLike, rows: Array) -> Any:
    """These rows of any kind of posterior, by position. A data frame keeps its names."""
    numbers = numbers_of(posterior)
    if numbers is None:  # outcomes without weights, which are one row
        return posterior
    if not hasattr(numbers, "columns"):
        return with_numbers(posterior, as_matrix(numbers, "the posterior")[0][rows])
    import narwhals as nw

    return with_numbers(
        posterior, nw.from_native(numbers, eager_only=True)[rows.tolist()].to_native()
    )


def bind(posterior: PosteriorLike, h: Hierarchy | None, repair: Repair) -> Belief:
    if isinstance(posterior, Posterior):
        return posterior._bind(h)
    return Marginals(*bind_columns(posterior, h, "the scores"), repair)
