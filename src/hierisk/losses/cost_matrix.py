"""Any cost between a true class and a predicted node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, dense, frozen, row_sums
from hierisk._core.tensors import from_tensor
from hierisk._core.types import MatrixLike
from hierisk.errors import HieriskError, Option, Row, listing
from hierisk.losses.base import Loss, Workload
from hierisk.objectives import LinearObjective, Menu, Offers, Scaled
from hierisk.posterior.bound import BoundPosterior, ChainRulePosterior, OutcomeTable, PartialSoftmax
from hierisk.posterior.validation import SUM_TOLERANCE
from hierisk.spaces.columns import as_matrix, column_names
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import lineages

ABSTAIN = "abstain"
_LAYOUT = "a cost matrix has a row for each true class and a column for each prediction"


class _BoundCosts(NamedTuple):
    """A cost matrix on one hierarchy. A class or a prediction is a node with its ancestors."""

    costs: Array
    nodes: Array
    """The node of each class."""
    classes: Offers
    predictions: Offers
    are_gains: bool
    suspect_classes: Array
    """Inner nodes that have a row and no column, if every column has a row."""

    def check(self, posterior: BoundPosterior) -> None:
        """Refuse to minimise what looks like gains, or like a transposed matrix."""
        if self.are_gains:
            raise HieriskError("every right answer has the highest cost; negate gains to get costs")
        if not len(self.suspect_classes):
            return
        if (classes := posterior.classes()) is None or np.isin(classes, self.suspect_classes).any():
            return
        names = listing(posterior.hierarchy.resolver.named(self.suspect_classes))
        raise HieriskError(
            f"the costs have a row but no column for {names}, which the scores never make the true "
            f"class; {_LAYOUT}, so transpose it, or leave those rows out"
        )


class CostMatrix(Loss):
    """A matrix `costs[true class, predicted node]`, where each row has one true class.

    The prediction is one node with its ancestors, on a tree or a DAG. It is decoded exactly from a
    `Softmax`, and from any other posterior that puts all its mass on single classes.

    Args:
        costs: Finite numbers of shape (classes, predictions). A data frame names its own rows and
            columns, and may have a column "abstain", unless that is a class.
        classes: The node of each row.
        predictions: The node of each column; no other is predicted. By default the classes if the
            matrix is square, and otherwise all of `h.nodes`.
        abstain: The cost of predicting nothing: one number, or (classes,). By default that is not
            allowed.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> loss = hr.losses.CostMatrix([[1, 0, 5], [1, 5, 0]], ["cat", "dog"])
        >>> hr.decode(hr.Softmax([[0.6, 0.4]], ["cat", "dog"]), h, loss).to_sets()
        [{'animal'}]
    """

    least = -np.inf
    counts_sparse = True
    is_defined_everywhere = False

    def __init__(
        self,
        costs: MatrixLike,
        classes: Iterable[Hashable] | None = None,
        *,
        predictions: Iterable[Hashable] | None = None,
        abstain: ArrayLike | None = None,
    ) -> None:
        matrix, origin = as_matrix(costs, "the costs")
        values = np.array(dense(matrix))
        _check_corner(costs)
        self.classes = _names(classes, origin.ids, "classes", "rows")
        self.predictions = _names(predictions, origin.columns, "predictions", "columns")
        names = (self.predictions or ())[: values.shape[1]]
        if self.predictions and ABSTAIN in names and ABSTAIN not in (self.classes or ()):
            if abstain is not None:
                raise HieriskError(
                    f"the costs have a column {ABSTAIN!r}; leave out ", Option(ABSTAIN)
                )
            at = self.predictions.index(ABSTAIN)
            abstain, values = values[:, at], np.delete(values, at, axis=1)
            self.predictions = self.predictions[:at] + self.predictions[at + 1 :]
        self.costs = frozen(values)
        self._check()
        self.abstain = None if abstain is None else _abstaining(abstain, self.classes or ())

    def __repr__(self) -> str:
        abstain = "" if self.abstain is None else ", abstain=..."
        return "CostMatrix({:,} classes by {:,} predictions{})".format(*self.costs.shape, abstain)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, CostMatrix)
            and (self.classes, self.predictions) == (other.classes, other.predictions)
            and self.abstain == other.abstain
            and np.array_equal(self.costs, other.costs)
        )

    def __hash__(self) -> int:
        return hash(self.costs.shape)

    @property
    def is_defined_for_empty(self) -> bool:
        return self.abstain is not None

    def restrict_to_domain(self, other: Loss) -> Loss:
        return _Among(self, other)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return True

    def implied_constraints(self, hierarchy: Hierarchy) -> tuple[()]:
        self._on(hierarchy)  # a decoder checks the names as it is made
        return ()

    def workload(self, posterior: BoundPosterior) -> Workload:
        return Workload(posterior.cells_per_row(as_table=isinstance(posterior, ChainRulePosterior)))

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        bound = self._on(hierarchy)
        true = bound.classes.find(truth)
        if (true < 0).any():
            row = int(true.argmin())
            what = f"the truth {_spelt(truth, row, hierarchy)} is not one class of the cost matrix"
            raise HieriskError("in ", Row(row), f", {what}, with its ancestors")
        return bound.costs[true, self._columns(prediction, hierarchy, Row)]

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        columns = self._columns(prediction, posterior.hierarchy, posterior.origin.row)
        return self.objective(posterior).risks[np.arange(len(columns)), columns]

    def objective(self, posterior: BoundPosterior) -> Menu:
        if isinstance(posterior, PartialSoftmax):
            raise HieriskError("a cost matrix needs a whole softmax, not a partial one")
        bound = self._on(posterior.hierarchy)
        bound.check(posterior)
        is_joint = isinstance(posterior, OutcomeTable | ChainRulePosterior)
        mass = (
            _of_table(posterior.as_table(), bound) if is_joint else _of_marginals(posterior, bound)
        )
        # A sparse product, unlike BLAS, rounds a row alike in any chunk.
        return Menu(bound.predictions, compressed(mass) @ bound.costs)

    def _columns(self, prediction: Matrix, hierarchy: Hierarchy, name_row: Any) -> Array:
        columns = self._on(hierarchy).predictions.find(prediction)
        if (columns < 0).any():
            row = int(columns.argmin())
            spelt = _spelt(prediction, row, hierarchy)
            advice = (
                ["see ", Option(ABSTAIN)]
                if spelt == "{}"
                else ["it has costs only for single paths"]
            )
            raise HieriskError(
                "in ", name_row(row), f", the cost matrix has no cost for {spelt}; ", *advice
            )
        return columns

    def _check(self) -> None:
        (rows, columns), classes, predictions = self.costs.shape, self.classes, self.predictions
        if not classes:
            raise HieriskError(f"CostMatrix needs classes, the node of each row: {_LAYOUT}")
        if len(classes) != rows:
            hint = "; transpose it" if len(classes) == columns else ""
            raise HieriskError(
                f"the costs have {rows:,} rows for {len(classes):,} classes, but {_LAYOUT}{hint}"
            )
        if not columns or (predictions is not None and len(predictions) != columns):
            named = len(predictions or ())
            raise HieriskError(f"the costs have {columns:,} columns for {named:,} predictions")
        for row, column in np.argwhere(~np.isfinite(self.costs))[:1]:
            name = repr(predictions[column]) if predictions else f"column {column}"
            raise HieriskError(
                f"the cost of {name} for the class {classes[row]!r} is {self.costs[row, column]}; "
                "costs must be finite"
            )

    def _on(self, hierarchy: Hierarchy) -> _BoundCosts:
        return hierarchy.graph.remember((self, "bound"), lambda: self._bind(hierarchy))

    def _bind(self, hierarchy: Hierarchy) -> _BoundCosts:
        classes = _located(self.classes or (), "class", hierarchy)
        predicted, costs = self._predicted(classes, hierarchy), self.costs
        right, graph = classes[:, None] == predicted, hierarchy.graph
        are_gains = False
        if costs.size > 1 and right.any(axis=1).all():
            is_dearest = costs[right] == costs.max(axis=1)
            are_gains = bool((is_dearest & (costs[right] > costs.min(axis=1))).all())
        unpredicted = classes[~right.any(axis=1)]
        if not right.any(axis=0).all() or graph.is_leaf[unpredicted].any():
            unpredicted = unpredicted[:0]
        if self.abstain is not None:
            predicted, costs = np.append(predicted, -1), np.column_stack([costs, self.abstain])
        rows, columns = (
            Offers(lineages(nodes, graph), graph.rank) for nodes in (classes, predicted)
        )
        return _BoundCosts(costs, classes, rows, columns, are_gains, unpredicted)

    def _predicted(self, classes: Array, hierarchy: Hierarchy) -> Array:
        if self.predictions is not None:
            return _located(self.predictions, "prediction", hierarchy)
        width, every = self.costs.shape[1], np.arange(len(hierarchy))
        if width == len(classes) and (width != len(every) or (classes == every).all()):
            return classes
        if width == len(every) != len(classes):
            return every
        doubt = "could follow either" if width == len(every) else "fit neither"
        raise HieriskError(
            f"the {width:,} columns of the costs {doubt} of the {len(classes):,} classes and the "
            f"{len(every):,} nodes; name them with ",
            Option("predictions"),
        )


@dataclass(frozen=True)
class _Among(Loss):
    """A linear loss whose predictions are those of a cost matrix."""

    matrix: CostMatrix
    linear: Loss

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        return self.linear.realised(truth, prediction, hierarchy)

    def objective(self, posterior: BoundPosterior) -> Menu:
        objective = self.linear.objective(posterior)
        assert isinstance(objective, LinearObjective | Scaled)
        offers, linear = self.matrix._on(posterior.hierarchy).predictions, objective.written_out()
        return Menu(offers, linear.offset[:, None] - linear.weights @ offers.labelings.T)


def _names(given: Any, own: Any, name: str, axis: str) -> tuple[Hashable, ...] | None:
    """The names given, or a frame's own. Names that only count from 0 give way to any others."""
    given, own = (
        None if names is None else tuple(column_names(names, Option(name)))
        for names in (given, own)
    )
    if given is None or own is None or own == tuple(range(len(own))):
        return own if given is None else given
    if set(map(str, given)) - {ABSTAIN} != set(map(str, own)) - {ABSTAIN}:
        raise HieriskError(
            f"the {axis} of the costs are named {listing(own)}, but the {name} are "
            f"{listing(given)}; {_LAYOUT}"
        )
    return own


def _check_corner(costs: Any) -> None:
    """The heading of a frame's row names is the only sign that a square one is transposed."""
    if hasattr(costs, "columns") and len(costs.columns):
        heading = costs.index.name if hasattr(costs, "index") else None
        if str(heading or costs.columns[0]).casefold() in ("predicted", "prediction", "pred"):
            raise HieriskError(
                f"the rows of the costs are predictions, but {_LAYOUT}; transpose it"
            )


def _abstaining(given: Any, classes: Sequence[Hashable]) -> tuple[float, ...]:
    try:
        if hasattr(given, "keys"):
            given = [given[name] for name in classes]
        costs = np.broadcast_to(np.asarray(from_tensor(given), dtype=np.float64), len(classes))
    except (KeyError, TypeError, ValueError):
        costs = np.array([np.nan])
    if isinstance(given, bool) or not np.isfinite(costs).all():
        raise HieriskError(Option(ABSTAIN), " must be a finite cost, or one for each class")
    return tuple(costs.tolist())


def _located(labels: Sequence[Hashable], noun: str, hierarchy: Hierarchy) -> Array:
    complaint = f"the cost matrix has the unknown {noun}"
    nodes = np.array([hierarchy.resolver.locate(label, complaint) for label in labels])
    if (counts := np.bincount(nodes)).max() > 1:
        twice = hierarchy.nodes[int(counts.argmax())]
        raise HieriskError(f"the cost matrix has the {noun} {twice!r} more than once")
    return nodes


def _spelt(labels: Matrix, row: int, hierarchy: Hierarchy) -> str:
    return f"{{{listing(hierarchy.resolver.named(labels[[row]].nonzero()[1]))}}}"


def _of_table(table: OutcomeTable, bound: _BoundCosts) -> Matrix:
    """The probability of each class, (rows, classes)."""
    kinds = bound.classes.find(table.labelings)
    known, unknown = np.flatnonzero(kinds >= 0), np.flatnonzero(kinds < 0)
    rows, columns = table.values[:, unknown].nonzero()
    if len(rows):
        spelt = _spelt(table.labelings, unknown[columns[0]], table.hierarchy)
        raise HieriskError(
            "in ",
            table.origin.row(int(rows[0])),
            f" the truth may be {spelt}, which is not one class of the cost matrix with its "
            f"ancestors; {_LAYOUT}",
        )
    shape = len(kinds), len(bound.nodes)
    return table.expect(sparse.csr_array((np.ones(len(known)), (known, kinds[known])), shape))


def _of_marginals(posterior: BoundPosterior, bound: _BoundCosts) -> Array:
    """A class has its node's probability, less that of the classes below it."""
    marginals, labelings = dense(posterior.marginals), bound.classes.labelings
    mass, order = marginals[:, bound.nodes], np.argsort(posterior.graph.rank[bound.nodes])
    below = sparse.csr_array(labelings[order][:, bound.nodes[order]].T, dtype=np.float64)
    if below.nnz > len(order) and len(mass):
        mass[:, order] = sparse.linalg.spsolve_triangular(below, mass[:, order].T, lower=False).T
    mass = np.maximum(mass, 0)
    totals, gaps = row_sums(mass), np.abs(mass @ labelings - marginals).max(axis=1)
    if (wrong := np.maximum(np.abs(totals - 1), gaps) > SUM_TOLERANCE).any():
        raise HieriskError(
            "a cost matrix needs one true class, but the scores of ",
            posterior.origin.row(int(wrong.argmax())),
            " are not the marginals of a distribution over its classes; use ",
            Option("posterior", "softmax", python="Softmax(probabilities, classes)"),
        )
    return mass / totals[:, None]
