"""Macro and micro F, which are measures of a whole data set and not means over its rows.

Near given counts, F changes as a Hamming loss does whose costs follow from those counts. Rows are
decoded with that loss, and it also shares 1 - F out among them.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from hierisk._core.arrays import Array, Matrix, quotient, row_range, weighted_sums
from hierisk.errors import HieriskError, counted
from hierisk.inputs.tags import looks_like_tags, read_tag_pair
from hierisk.losses.base import BuiltInLoss, Loss, Workload
from hierisk.losses.costs import is_valid_vector
from hierisk.losses.fbeta import check_beta
from hierisk.losses.hamming import Hamming
from hierisk.losses.span import span_counts, span_objective
from hierisk.objectives import Scale, Scaled, Spanned
from hierisk.posterior.bound import BoundPosterior, PartialSoftmax, Trace
from hierisk.posterior.sequence.kinds import PerPosition
from hierisk.spaces.hierarchy import Hierarchy


class NodeCounts(NamedTuple):
    """Sums over rows, each of shape (nodes,). With scores for the truth, they are expectations."""

    hits: Array
    predicted: Array
    true: Array

    @classmethod
    def of(cls, truth: Matrix, prediction: Matrix) -> NodeCounts:
        return cls.summed(truth * prediction, prediction, truth)

    @classmethod
    def summed(cls, *parts: Matrix) -> NodeCounts:
        return cls(*(np.asarray(part.sum(axis=0, dtype=np.float64)) for part in parts))


@dataclass(frozen=True, eq=False)
class LinearizedF(Hamming):
    """The Hamming loss that stands in for `MacroF` or `MicroF`, so that rows are decoded alone."""

    remark: str = ""

    lists_spans = True

    def __post_init__(self) -> None:
        """One is made in every round, so arrays are not copied into tuples."""
        if not all(map(is_valid_vector, (self.miss, self.false_alarm, self.costs))):
            super().__post_init__()

    @cached_property
    def _settings(self) -> tuple[Any, ...]:
        weights = (np.array(part, float) for part in (self.miss, self.false_alarm, self.costs))
        return *(part.tobytes() for part in weights), self.normalize, self.remark

    def objective(self, posterior: BoundPosterior) -> Scaled:
        if isinstance(posterior, PartialSoftmax):
            raise HieriskError("macro and micro F need a whole softmax, not a partial one")
        posterior.trace.assume(self.remark)
        return super().objective(posterior)

    def sequence_objective(self, posterior: PerPosition, trace: Trace) -> Spanned:
        trace.assume(self.remark)
        return span_objective(posterior, trace, *self.by_type)

    @property
    def by_type(self) -> Array:
        """On tags, the nodes are the types of span: what a missed one costs, and a false one."""
        return np.array([self.miss, self.false_alarm]) * np.array(self.costs)


@dataclass(frozen=True, eq=False)
class SteeredF(Loss):
    """Macro F on the rows of one call, where coordinate ascent has weighed each cell.

    A row's best labels risk what they do under `linear`. Any others risk more by what F would lose,
    times the number of rows, if that row alone took them.
    """

    linear: LinearizedF
    scores: Matrix
    """The scores to which `scale` gives those weights. They need not be probabilities."""
    scale: Scale
    shift: Array
    """Each row's risk with no label on."""
    first_row: int

    takes_raw_scores = True

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        return self.linear.realised(truth, prediction, hierarchy)

    def workload(self, posterior: BoundPosterior) -> Workload:
        return self.linear.workload(posterior)

    def objective(self, posterior: BoundPosterior) -> Scaled:
        posterior.trace.assume(self.linear.remark)
        start = posterior.origin.first_row - self.first_row
        stop = start + len(posterior)
        return Scaled(row_range(self.scores, start, stop), self.scale, shift=self.shift[start:stop])


@dataclass(frozen=True, eq=False)
class PooledF(BuiltInLoss):
    beta: float = 1

    counts_sparse = spans_rows = lists_spans = True
    _name: ClassVar[str]

    def __post_init__(self) -> None:
        check_beta(self.beta)

    def __call__(self, y_true: Any, y_pred: Any, h: Hierarchy | None = None) -> Array:
        """Each row's share of 1 - F. Lists of tags such as B-PER, with no `h`, count as spans."""
        if h is not None or not (looks_like_tags(y_true) or looks_like_tags(y_pred)):
            return super().__call__(y_true, y_pred, h)
        pair = read_tag_pair(y_true, y_pred)
        hits, predicted, true = span_counts(*pair.spans(), pair.starts, pair.types)
        counts = NodeCounts.summed(hits, predicted, true)
        miss, false_alarm = self.linearized_near(counts, len(hits)).by_type
        return self._shared_out(counts, (true - hits) @ miss + (predicted - hits) @ false_alarm)

    @property
    def takes_raw_scores(self) -> bool:
        return True

    def of_counts(self, counts: NodeCounts) -> float:
        """1 - F at these counts."""
        return float(1 - self._by_node(counts)[0].mean())

    def linearized_near(
        self, near: NodeCounts, rows: int, reached: NodeCounts | None = None
    ) -> LinearizedF:
        """The loss that matches F near the counts `near`, with a mean of 1 - F at `reached`."""
        f, sizes = self._by_node(near)
        false_alarm = np.clip(f, self._least_cost(rows), 1)
        miss, costs = 1 + self.beta**2 - false_alarm, 1 / np.maximum(sizes, 1)
        if reached is not None:
            hits, predicted, true = reached
            total = costs @ (miss * (true - hits) + false_alarm * (predicted - hits))
            costs *= rows * self.of_counts(reached) / total if total > 1e-12 else 1
        remark = (
            f"set the costs for {self._name} from the expected counts of {counted(rows, 'row')}"
        )
        return LinearizedF(miss, false_alarm, costs, remark=remark)

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        counts, rows = NodeCounts.of(truth, prediction), truth.shape[0]
        shares = self.linearized_near(counts, rows).realised(truth, prediction, hierarchy)
        return self._shared_out(counts, shares)

    def _shared_out(self, counts: NodeCounts, shares: Array) -> Array:
        return self.of_counts(counts) * quotient(shares * len(shares), shares.sum(), 1)

    def influence(self, hits: Matrix, prediction: Matrix, truth: Matrix) -> Array:
        """1 - F plus the rows' number times each one's effect on it: the delta method.

        The arguments are counts, (rows, nodes). The mean is again 1 - F, and its standard error is
        that of F over draws of the rows.
        """
        counts = NodeCounts.summed(hits, prediction, truth)
        f, sizes = self._by_node(counts)
        slope = quotient(truth.shape[0], sizes, 0) / self._terms(len(f))
        hits = weighted_sums(hits, (1 + self.beta**2) * slope)
        true, predicted = (weighted_sums(part, f * slope) for part in (truth, prediction))
        return self.of_counts(counts) + self.beta**2 * true + predicted - hits

    def objective(self, posterior: BoundPosterior) -> NoReturn:
        raise HieriskError(f"{self._name} is a measure of a whole data set, and has no risk by row")

    def _by_node(self, counts: NodeCounts) -> tuple[Array, Array]:
        """The F that each node has a part in, and its denominator."""
        hits, predicted, true = map(self._pool, counts)
        sizes = self.beta**2 * true + predicted
        return np.minimum(quotient((1 + self.beta**2) * hits, sizes, 0), 1), sizes

    @abstractmethod
    def _pool(self, counts: Array) -> Array: ...

    def _terms(self, nodes: int) -> int:
        """How many F values the mean is of."""
        return 1

    def _least_cost(self, rows: int) -> float:
        return 0


@dataclass(frozen=True, eq=False)
class MacroF(PooledF):
    """One minus the macro-averaged F: the mean over nodes of each node's F on all the rows.

    A node with no true positive has F = 0. Rows are not independent: the value of a row is its
    share, and their mean is 1 - F. `decode` treats the rows of one call as the data set, and proves
    nothing. A fitted `Decoder` keeps the per-node costs that it found on its held-out rows, and
    then decodes each row alone.

    Examples:
        >>> import hierisk as hr
        >>> float(hr.losses.MacroF()([[1, 1], [1, 0]], [[1, 0], [1, 0]]).mean())
        0.5
    """

    _name = "macro F"

    def _pool(self, counts: Array) -> Array:
        return counts

    def _terms(self, nodes: int) -> int:
        return nodes

    def _least_cost(self, rows: int) -> float:
        # A hopeless node would otherwise be predicted in every row, to gain an F below this.
        return 1 / max(rows, 1)


@dataclass(frozen=True, eq=False)
class MicroF(PooledF):
    """One minus the micro-averaged F, which pools all rows and nodes. It is used as `MacroF` is.

    Under a tag scheme it counts spans, and is one minus the entity F.

    Examples:
        >>> import hierisk as hr
        >>> float(hr.losses.MicroF()([[1, 1], [1, 0]], [[1, 0], [1, 0]]).mean().round(3))
        0.2
    """

    _name = "micro F"

    def _pool(self, counts: Array) -> Array:
        return np.full(len(counts), counts.sum())
