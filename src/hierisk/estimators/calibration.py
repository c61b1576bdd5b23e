"""`Calibrator`: probability calibration of each node's scores, as a scikit-learn transformer."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import rel_entr
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hierisk._core.arrays import Array, Matrix, dense, is_sparse, row_range
from hierisk._core.threads import ONE_PASS_CELLS, map_chunks
from hierisk._core.types import MatrixLike, TruthLike
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.estimators.curves import EMPTY_TALLY, Curve, LogitHistogram, Method, fit_curve
from hierisk.inputs.partial import read_truth
from hierisk.inputs.targets import read_weights
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.coherence import Repair, make_coherent
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import NO_ORIGIN, Origin, align, as_matrix, like_input
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy

_FALSE_OUTLIERS = 0.01
"""A bound on the probability that some node leaves the shared map by luck alone."""


class Calibrator(TransformerMixin, BaseEstimator):
    """Maps a model's scores, (rows, nodes), to calibrated and coherent marginals.

    Fit it on rows that the model was not trained on. An entry absent from sparse scores stays 0.

    Args:
        method: "sigmoid" is Platt scaling of the logit, "beta" is beta calibration, which bends
            each end on its own, and "isotonic" is isotonic regression.
        hierarchy: Without one, it is inferred from `y`.
        min_examples: A node with this many positives and as many negatives, by weight, gets its
            own map. The other nodes share one, but for those whose truth is far from what it says.
        repair: How coherence is restored; see `make_coherent`.

    Attributes:
        hierarchy_: The hierarchy given or inferred.
        own_map_: For each node, whether it has its own map.

    Examples:
        >>> import hierisk as hr
        >>> scores, y = [[0.9, 0.9]] * 100, [[1, 0], [1, 1], [0, 0], [1, 0]] * 25
        >>> calibrator = hr.Calibrator("isotonic", min_examples=20).fit(scores, y)
        >>> calibrator.transform([[0.9, 0.9]]).tolist()
        [[0.75, 0.25]]
    """

    hierarchy_: Hierarchy
    own_map_: Array
    curves_: tuple[Curve, ...]
    shared_curve_: Curve

    def __init__(
        self,
        method: Method = "sigmoid",
        hierarchy: Hierarchy | None = None,
        *,
        min_examples: float = 30,
        repair: Repair = "isotonic",
    ) -> None:
        self.method = method
        self.hierarchy = hierarchy
        self.min_examples = min_examples
        self.repair = repair

    def fit(self, X: MatrixLike, y: TruthLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the maps.

        Args:
            X: Scores in [0, 1], (rows, nodes). A frame's columns are matched by name.
            y: The truth, in any form that the classifiers take. Unknown labels are left out.
            sample_weight: A weight for each row, (rows,).

        Returns:
            The fitted calibrator.
        """
        matrix, origin = as_matrix(X, "the scores")
        truth = read_truth(y, self.hierarchy)[0]
        hierarchy = truth.hierarchy
        if self.hierarchy is None and hierarchy == flat_hierarchy(matrix.shape[1]):
            hierarchy = flat_hierarchy(matrix.shape[1], origin.columns)
        if matrix.shape[0] != len(truth):
            raise HieriskError(
                f"the scores have {matrix.shape[0]:,} rows, but y has {len(truth):,}"
            )
        weights = read_weights(sample_weight, len(truth))
        return self._learn(_checked(matrix, origin, hierarchy), truth, weights, hierarchy)

    def transform(self, X: MatrixLike) -> Any:
        """Return calibrated marginals, (rows, nodes): dense, sparse or a frame, like `X`."""
        check_is_fitted(self)
        matrix, origin = as_matrix(X, "the scores")
        coherent = self._apply(matrix, origin)
        return like_input(coherent, self.hierarchy_.nodes, origin) if origin.columns else coherent

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Return the names of the nodes, as text."""
        check_is_fitted(self)
        return np.array([str(node) for node in self.hierarchy_.nodes], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.target_tags.required = True
        return tags

    def _learn(
        self, scores: Matrix, truth: BoundTruth, weights: Array, hierarchy: Hierarchy
    ) -> Self:
        check_choice("method", self.method, Method)
        check_choice("repair", self.repair, Repair)
        if not isinstance(self.min_examples, Real) or not self.min_examples > 0:
            raise HieriskError(
                Option("min_examples"), f" must be a positive number, not {self.min_examples!r}"
            )
        if truth.is_blank.all():
            raise HieriskError("every label in y is unknown, so there is nothing to learn from")
        weights = weights / min(1, weights[weights > 0].mean())
        own: dict[int, Curve] = {}
        rare = every = EMPTY_TALLY
        for node, tally in enumerate(_tallies(scores, truth, weights, np.arange(len(hierarchy)))):
            every = every.plus(tally)
            if tally.rarer_class >= self.min_examples:
                own[node] = fit_curve(tally, self.method)
            else:
                rare = rare.plus(tally)
        shared = self._fit_shared(rare, every)
        # The furthest off go first, as they pull the map away from the others.
        for share in (0.5, 0.1, 0):
            surprise = _surprise(scores, truth, weights, shared)
            surprise[list(own)] = 0
            least = max(np.log(len(surprise) / _FALSE_OUTLIERS), share * min(surprise.max(), 1e9))
            if not len(strays := np.flatnonzero(surprise > least)):
                break
            tallies = _tallies(scores, truth, weights, strays)
            for node, tally in zip(strays.tolist(), tallies, strict=True):
                own[node] = fit_curve(tally, "sigmoid")
                rare, every = rare.minus(tally), every.minus(tally)
            shared = self._fit_shared(rare, every)
        self.hierarchy_, self.n_features_in_ = hierarchy, len(hierarchy)
        self.own_map_ = np.isin(np.arange(len(hierarchy)), list(own))
        self.curves_, self.shared_curve_ = tuple(own[node] for node in sorted(own)), shared
        return self

    def _apply(self, scores: Matrix, origin: Origin = NO_ORIGIN) -> Matrix:
        """`transform` on a matrix, out of the reach of `set_config(transform_output=...)`."""
        scores = _checked(scores, origin, self.hierarchy_)
        mapped = self._map_sparse(scores) if is_sparse(scores) else self._map_dense(scores)
        return make_coherent(mapped, self.hierarchy_, self.repair)

    def _fit_shared(self, rare: LogitHistogram, every: LogitHistogram) -> Curve:
        return fit_curve(rare if rare.rarer_class >= self.min_examples else every, self.method)

    def _own_curves(self) -> Iterator[tuple[int, Curve]]:
        return zip(np.flatnonzero(self.own_map_).tolist(), self.curves_, strict=True)

    def _map_dense(self, scores: Array) -> Array:
        def map_shared(start: int, stop: int) -> None:
            mapped[start:stop, rare] = self.shared_curve_(row_range(scores, start, stop)[:, rare])

        mapped, rare = np.empty(scores.shape), ~self.own_map_
        map_chunks(map_shared, len(scores), ONE_PASS_CELLS // len(rare), 1)
        for node, curve in self._own_curves():
            mapped[:, node] = curve(scores[:, node])
        return mapped

    def _map_sparse(self, scores: Matrix) -> Matrix:
        by_node = _stored_by_node(scores)
        mapped = self.shared_curve_(by_node.data)
        for node, curve in self._own_curves():
            entries = slice(*by_node.indptr[node : node + 2])
            mapped[entries] = curve(by_node.data[entries])
        by_node.data = mapped
        return by_node.tocsr()


def _checked(matrix: Matrix, origin: Origin, hierarchy: Hierarchy) -> Matrix:
    matrix = align(matrix, origin, hierarchy, "the scores")
    return check_probabilities(matrix, hierarchy.nodes, origin)


def _stored_by_node(scores: Matrix) -> Matrix:
    by_node = sparse.csc_array(scores, dtype=np.float64, copy=True)
    by_node.eliminate_zeros()
    return by_node


def _surprise(scores: Matrix, truth: BoundTruth, weights: Array, shared: Curve) -> Array:
    """Under the map, so large an error in a node's count has a probability below exp(-this)."""

    def count(start: int, stop: int) -> Array:
        part, true = (row_range(matrix, start, stop) for matrix in (scores, truth.labels))
        if is_sparse(part):
            mapped = _stored_by_node(part)
            stored, mapped.data = mapped > 0, shared(mapped.data)
        else:
            mapped, stored = shared(part), np.ones(part.shape)
        if truth.is_partial.any():
            rows, nodes = stored.nonzero()
            cells = truth.cell_weights(rows + start, nodes)
            stored = sparse.csr_array((cells, (rows, nodes)), part.shape)
            mapped = stored * mapped
        return np.array([weights[start:stop] @ each for each in (stored * true, mapped, stored)])

    step = len(weights) if is_sparse(scores) else ONE_PASS_CELLS // scores.shape[1]
    found, expected, total = np.sum(map_chunks(count, len(weights), step, 1), axis=0)
    rest = (np.maximum(total - each, 0) for each in (found, expected))
    chernoff = rel_entr(found, expected) + rel_entr(*rest)
    return np.where(np.abs(found - expected) > 1, chernoff, 0)


def _tallies(
    scores: Matrix, truth: BoundTruth, weights: Array, nodes: Array
) -> Iterator[LogitHistogram]:
    """A histogram for each node. Absent entries are not mapped, and so not learnt from either."""
    true, rows = sparse.csc_array(truth.labels), np.arange(len(truth))
    stored = _stored_by_node(scores) if is_sparse(scores) else None
    is_partial = truth.is_partial.any()
    for node in nodes.tolist():
        is_true = np.zeros(len(truth), dtype=bool)
        is_true[true.indices[slice(*true.indptr[node : node + 2])]] = True
        if stored is None:
            values, own = dense(scores[:, node]), weights
        else:
            entries = slice(*stored.indptr[node : node + 2])
            rows = stored.indices[entries]
            values, is_true, own = stored.data[entries], is_true[rows], weights[rows]
        if is_partial:
            own = own * truth.cell_weights(rows, np.full(len(rows), node))
        yield LogitHistogram.of(values, is_true, own)
