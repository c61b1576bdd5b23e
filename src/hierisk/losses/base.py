"""What every loss can do, and the class that a new loss starts from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    dense,
    frozen,
    is_sparse,
    row_range,
    stack,
)
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk._core.types import LabelsLike
from hierisk.errors import HieriskError, Option, listing
from hierisk.losses.costs import checked, per_node
from hierisk.objectives import LinearObjective, Objective, OverStrings
from hierisk.posterior.bound import BoundPosterior, Marginals, Trace
from hierisk.posterior.sequence.kinds import PerPosition
from hierisk.posterior.sequence.rows import SequenceBatch
from hierisk.spaces.columns import as_labels, holds_sets
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.feasible import FeasibleSet
from hierisk.spaces.hierarchy import Hierarchy, bind_columns, checked_hierarchy
from hierisk.spaces.propagate import lineages

_WEIGHT_FIELDS = ("miss", "false_alarm", "costs")


class Workload(NamedTuple):
    """What decoding a row costs under a loss. It sizes chunks and the samples of `fit`."""

    cells_per_row: int
    """The numbers held for a row that is written out."""
    scores_per_chunk: int | None = None
    """How many stored scores a chunk should have, if closures decode it with no row written out."""
    searches_graph: bool = False
    """Whether each label that may be true takes a search of the graph, which is far slower."""


class Loss(ABC):
    """What a mistake costs. Call it for the realised value, or pass it to `decode` and `risk`.

    To write one, start from `LinearLoss`.

    Examples:
        >>> import hierisk as hr
        >>> hr.losses.Hamming(miss=3)([[1, 1, 0]], [[1, 0, 1]])
        array([4.])
    """

    # A loss declares here what it needs, so that nothing asks for its type.
    least: ClassVar[float] = 0.0  # no row's loss is lower
    most: ClassVar[float] = (
        np.inf
    )  # none is higher; if finite, what a wholly wrong prediction costs
    counts_sparse: ClassVar[bool] = False  # `realised` takes two sparse matrices too
    spans_rows: ClassVar[bool] = False  # a measure of all rows together, and no mean over them
    is_defined_everywhere: ClassVar[bool] = True  # every prediction has a value
    lists_spans: ClassVar[bool] = False  # its objective on sequences holds every possible span
    fixes_size: ClassVar[bool] = False
    ranks: ClassVar[bool] = False  # predictions may be real-valued, for `rank`

    def __call__(self, y_true: LabelsLike, y_pred: LabelsLike, h: Hierarchy | None = None) -> Array:
        """The loss of each row, (rows,). Labels are (rows, nodes) indicators or lists of sets."""
        if h is None and not holds_sets(y_true):
            h = bind_columns(y_true, None, "the true labels")[1]
        hierarchy = checked_hierarchy(h)
        truth = as_labels(y_true, hierarchy, "the true labels")
        prediction = self.as_prediction(y_pred, hierarchy)
        if truth.shape != prediction.shape:
            raise HieriskError(
                f"there are {truth.shape[0]:,} rows of true labels "
                f"but {prediction.shape[0]:,} rows of predictions"
            )
        if self.counts_sparse and (self.spans_rows or is_sparse(truth) or is_sparse(prediction)):
            return self.realised(compressed(truth), compressed(prediction), hierarchy)

        def count(start: int, stop: int) -> Array:
            pair = (dense(row_range(part, start, stop), part.dtype) for part in (truth, prediction))
            return self.realised(next(pair), next(pair), hierarchy)

        return stack(map_chunks(count, truth.shape[0], DENSE_CELLS // len(hierarchy), None))

    @abstractmethod
    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        """The loss of each row, from checked bool matrices."""

    @abstractmethod
    def objective(self, posterior: BoundPosterior) -> Objective:
        """The risk of a chunk of rows on a hierarchy, as a function of their predictions."""

    def stays_sparse(self, posterior: Marginals) -> bool:
        """Whether `sparse_objective` serves these sparse marginals, on a tree or an AND-DAG."""
        return self.workload(posterior).scores_per_chunk is not None

    def sparse_objective(self, posterior: Marginals) -> Objective:
        """`objective` in a form that writes out no row, and serves only for the best prediction."""
        return self.objective(posterior)

    def sequence_objective(self, posterior: PerPosition, trace: Trace) -> OverStrings:
        """The risk of a chunk of sequences, as a function of their predictions."""
        raise not_on_sequences(self)

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        return self.objective(posterior).risk(dense(prediction, bool))

    def restrict_to_domain(self, other: Loss) -> Loss:
        """The linear loss `other`, restricted to the predictions for which this loss is defined."""
        return other

    @property
    def is_defined_for_empty(self) -> bool:
        """Whether the empty prediction has a value."""
        return True

    def as_prediction(self, given: Any, hierarchy: Hierarchy) -> Matrix:
        return as_labels(given, hierarchy, "the predicted labels")

    def implied_constraints(self, hierarchy: Hierarchy) -> tuple[Constraint, ...]:
        return ()

    def risk_holds_within(self) -> tuple[Constraint, ...] | None:
        """The constraints that valid labels must meet for `risk` to hold; None if any will do."""
        return None

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        """Whether the best prediction depends on more than the marginals."""
        return False

    def fitted_to(self, posterior: BoundPosterior, truth: Matrix) -> Loss:
        """This loss, after learning from the truth what its risk would otherwise assume."""
        return self

    @property
    def takes_raw_scores(self) -> bool:
        """Whether marginals are used as they come, with no repair."""
        return False

    def workload(self, posterior: BoundPosterior) -> Workload:
        """An estimate of the work that a row of this posterior takes."""
        return Workload(posterior.cells_per_row(as_table=False))

    def check_rows(self, rows: SequenceBatch) -> None:  # noqa: B027
        """Refuse sequences that the settings do not fit."""

    def check_objective(self, labels: Matrix, hierarchy: Hierarchy, feasible: FeasibleSet) -> None:  # noqa: B027
        """Refuse to go on if the objective is not the expected loss of these predictions."""


class LinearLoss(Loss):
    """A loss of your own whose risk is linear in the prediction. Write its two methods.

    It is then decoded exactly, under every constraint. Its values may be negative. Each call tries
    `linearize` against `value` on a few cases, and stops if they disagree.

    Examples:
        >>> import hierisk as hr
        >>> class Profit(hr.losses.LinearLoss):
        ...     def value(self, y_true, y_pred, h):
        ...         return (y_pred * (1 - 4 * y_true)).sum(axis=1)
        ...
        ...     def linearize(self, marginals, h):
        ...         return 4 * marginals - 1, 0
        >>> hr.decode([[0.5, 0.2]], loss=Profit()).risk
        array([-1.])
    """

    least = -np.inf

    @abstractmethod
    def value(self, y_true: Array, y_pred: Array, h: Hierarchy) -> ArrayLike:
        """The realised loss of each row.

        Args:
            y_true: The true labels as floats, 0 or 1, of shape (rows, nodes).
            y_pred: The predicted labels, in the same form.
            h: The hierarchy, whose `nodes` name the columns.

        Returns:
            Losses of shape (rows,).
        """

    @abstractmethod
    def linearize(self, marginals: Array, h: Hierarchy) -> tuple[ArrayLike, ArrayLike]:
        """The risk of any prediction as `offset - weights @ prediction`.

        Rows come in chunks and on several threads, so each row's result must rest on it alone.

        Args:
            marginals: Coherent probabilities of shape (rows, nodes); read-only.
            h: The hierarchy, whose `nodes` name the columns.

        Returns:
            The weights, (rows, nodes), and the offset, (rows,) or one number.
        """

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(settings)})"

    def realised(self, truth: Array, prediction: Array, hierarchy: Hierarchy) -> Array:
        given = self.value(dense(truth), dense(prediction), hierarchy)
        return self._checked(given, "value must return losses", (len(truth),))

    def objective(self, posterior: BoundPosterior) -> LinearObjective:
        return self._linear(dense(posterior.marginals), posterior.hierarchy)

    def check_objective(self, labels: Matrix, hierarchy: Hierarchy, feasible: FeasibleSet) -> None:
        """Under even odds between two truths, the risk is the mean of their two losses."""
        ends = np.linspace(0, len(hierarchy) - 1, 4).astype(int)
        paths = dense(lineages(ends, hierarchy.graph), bool)
        candidates = np.vstack([dense(labels[:2], bool), paths[feasible.contains(paths)]])
        if not len(candidates):
            return
        first, second, chosen = np.array(
            list(product(range(4), range(4), range(len(candidates))))
        ).T
        one, other, prediction = paths[first], paths[second], candidates[chosen]
        linear = self._linear((dense(one) + other) / 2, hierarchy)
        expected = sum(self.realised(truth, prediction, hierarchy) for truth in (one, other)) / 2
        slack = 1e-6 * (np.abs(linear.offset) + (np.abs(linear.weights) * prediction).sum(axis=1))
        risk = linear.risk(prediction)
        if (wrong := np.abs(risk - expected) > slack + 1e-12).any():
            case = int(wrong.argmax())
            named = [
                hierarchy.resolver.named(np.flatnonzero(s[case])) for s in (one, other, prediction)
            ]
            truths = " or ".join(dict.fromkeys(f"{{{listing(nodes)}}}" for nodes in named[:2]))
            raise HieriskError(
                f"{type(self).__name__}.linearize disagrees with its value: for the prediction "
                f"{{{listing(named[2])}}} and the truth {truths}, offset - weights @ prediction is "
                f"{risk[case]:.6g}, but the mean value is {np.asarray(expected)[case]:.6g}"
            )

    def _linear(self, marginals: Array, hierarchy: Hierarchy) -> LinearObjective:
        given = self.linearize(frozen(marginals), hierarchy)
        if not isinstance(given, tuple) or len(given) != 2:
            raise HieriskError(f"{type(self).__name__}.linearize must return (weights, offset)")
        offset = np.full(len(marginals), given[1]) if np.ndim(given[1]) == 0 else given[1]
        return LinearObjective(
            self._checked(given[0], "linearize must return weights", marginals.shape),
            self._checked(offset, "linearize must return an offset", (len(marginals),)),
        )

    def _checked(self, given: ArrayLike, demand: str, shape: tuple[int, ...]) -> Array:
        array = np.array(given, dtype=np.float64, order="C")
        if array.shape != shape:
            raise HieriskError(
                f"{type(self).__name__}.{demand} of shape {shape}, not {array.shape}"
            )
        if not np.isfinite(array).all():
            raise HieriskError(f"{type(self).__name__}.{demand} with no NaN or infinity")
        return array


class ErrorCosts(NamedTuple):
    """For each node, the cost of a miss (false negative) and of a false positive."""

    miss: Array
    false_alarm: Array


@dataclass(frozen=True, eq=False)
class BuiltInLoss(Loss):
    """Immutable and equal by its fields, so what it derives from a hierarchy can be remembered."""

    def __post_init__(self) -> None:
        for name in _WEIGHT_FIELDS:
            if hasattr(self, name):
                object.__setattr__(self, name, checked(getattr(self, name), name))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # What a pickle has cached may be from before a field was added.
        vars(self).update({name: value for name, value in state.items() if name[0] != "_"})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._settings == other._settings

    def __hash__(self) -> int:
        return self._hash

    def _per_node(self, name: str, hierarchy: Hierarchy) -> Array:
        return hierarchy.graph.remember(
            (self, name), lambda: per_node(getattr(self, name), name, hierarchy)
        )

    def _error_costs(self, hierarchy: Hierarchy) -> ErrorCosts:
        miss, false_alarm, costs = (self._per_node(name, hierarchy) for name in _WEIGHT_FIELDS)
        return ErrorCosts(frozen(costs * miss), frozen(costs * false_alarm))

    @cached_property
    def _settings(self) -> tuple[Any, ...]:
        return tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _hash(self) -> int:
        # Numbers alone: the hash of a string differs between processes, and this one is pickled.
        parts = [frozenset(s.values()) if isinstance(s, dict) else s for s in self._settings]
        return hash(tuple(part for part in parts if not isinstance(part, str)))


def checked_loss(loss: Any) -> Loss:
    if not isinstance(loss, Loss):
        raise HieriskError(
            Option("loss"),
            f" must be an instance from hierisk.losses, such as losses.Hamming(), not {loss!r}",
        )
    return loss


def not_on_sequences(loss: object) -> HieriskError:
    return HieriskError(
        f"{loss!r} is not a loss on sequences; use losses.Hamming(), losses.ZeroOne(), "
        "losses.Span(), losses.MicroF(), or losses.SymbolHamming for position weights and symbol "
        "costs"
    )
