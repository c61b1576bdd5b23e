"""One less the hierarchical F measure."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Literal

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, quotient, row_dot, row_sums
from hierisk._core.threads import DENSE_CELLS
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.losses import expected_f
from hierisk.losses.base import BuiltInLoss
from hierisk.objectives import Objective, Ratio
from hierisk.posterior import chain_rule
from hierisk.posterior.belief import JOINT_POSTERIORS, Belief, ChainRule, Marginals, Table
from hierisk.spaces.hierarchy import Hierarchy

Method = Literal["auto", "exact", "approximate"]

_MOST_NODES_EXACT_BY_DEFAULT = 20_000


@dataclass(frozen=True, eq=False)
class FBeta(BuiltInLoss):
    """1 - F, where F = (1 + beta²) |truth and prediction| / (beta² |truth| + |prediction|).

    An empty prediction of an empty truth has F = 1. `method="exact"` takes the expectation over the
    joint, and "approximate" takes a ratio of expectations, which needs only marginals. "auto" is
    exact for `Softmax`, `Outcomes`, and `Conditionals` on a small DAG or a tree of up to 20,000
    nodes.

    Example:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.losses.FBeta()([{"animal", "cat"}], [{"animal", "dog"}], h)
        array([0.5])
    """

    beta: float = 1
    _: KW_ONLY
    method: Method = "auto"

    counts_sparse = True

    def __post_init__(self) -> None:
        if not isinstance(self.beta, Real) or not 0 < self.beta < math.inf:
            raise HieriskError(Option("beta"), f" must be a positive number, not {self.beta!r}")
        check_choice("method", self.method, Method)

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        sizes = self.beta**2 * row_sums(truth) + row_sums(prediction)
        return 1 - quotient((1 + self.beta**2) * row_dot(truth, prediction), sizes, 1)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return self.method != "approximate"

    def scores_per_chunk(self, belief: Marginals) -> int | None:
        return DENSE_CELLS if self.method != "exact" and belief.repair != "min" else None

    def cells_per_row(self, belief: Belief) -> int:
        if not self._uses_joint(belief):
            return belief.cells_per_row(as_table=False)
        return max(belief.cells_per_row(not belief.graph.is_forest), 16 * belief.graph.size)

    def objective(self, belief: Belief) -> Objective:
        if not self._uses_joint(belief):
            return self._ratio_of_expectations(belief)
        if isinstance(belief, Marginals):
            if not belief.graph.is_forest:
                raise HieriskError(
                    "marginals on a DAG do not determine the expected F; use ",
                    Option("f_method", "approximate", python="FBeta(method='approximate')"),
                    ", or ",
                    JOINT_POSTERIORS,
                )
            belief = belief.as_chain_rule()
        if isinstance(belief, ChainRule) and belief.graph.is_forest:
            return expected_f.of_chain_rule(belief, self.beta)
        return expected_f.of_table(belief.as_table(), self.beta)

    def _uses_joint(self, belief: Belief) -> bool:
        if self.method != "auto":
            return self.method == "exact"
        if not isinstance(belief, ChainRule):
            return isinstance(belief, Table)
        if belief.graph.is_forest:
            return belief.graph.size <= _MOST_NODES_EXACT_BY_DEFAULT
        return chain_rule.all_labelings(belief.graph) is not None

    def _ratio_of_expectations(self, belief: Belief) -> Ratio:
        """The truth's size is replaced by its mean, given that the truth is not empty."""
        belief.trace.assume("approximated the expected F by a ratio of expectations")
        graph, marginals = belief.graph, belief.marginals
        roots = compressed(marginals[:, graph.is_root])
        with np.errstate(divide="ignore"):
            empty = np.exp(row_sums((-roots).log1p()))
        size = np.maximum(quotient(row_sums(marginals), 1 - empty, 1), 1)
        return Ratio(marginals, 1 + self.beta**2, self.beta**2 * size, empty)
