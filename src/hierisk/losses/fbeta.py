"""One minus the hierarchical F measure."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Literal

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, frozen, quotient, weighted_sums
from hierisk._core.threads import DENSE_CELLS
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.losses import approximate_f, expected_f
from hierisk.losses.base import BuiltInLoss, Workload
from hierisk.losses.costs import Costs
from hierisk.objectives import Objective
from hierisk.posterior import chain_rule
from hierisk.posterior.bound import (
    JOINT_POSTERIORS,
    BoundPosterior,
    ChainRulePosterior,
    Marginals,
    OneClass,
    OutcomeTable,
)
from hierisk.spaces.hierarchy import Hierarchy

Method = Literal["auto", "exact", "approximate"]

_MOST_NODES_EXACT_BY_DEFAULT = 20_000
# A chunk of rows leaves room for this many of the exact F's shares at each node.
_SHARES = 16


@dataclass(frozen=True, eq=False)
class FBeta(BuiltInLoss):
    """1 - F, where F = (1 + beta²) |truth and prediction| / (beta² |truth| + |prediction|).

    With `costs`, the size of a set is the sum of its nodes' costs: the weighted F of CAFA. F is
    `empty`, 1 or 0, where the truth and the prediction both have the size 0.

    `method="exact"` takes the expectation over the joint, and "approximate" takes a ratio of
    expectations, which needs only marginals. "auto" is exact for `Softmax`, `Outcomes`, and
    `Conditionals` on a small DAG or a tree of up to 20,000 nodes.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.losses.FBeta()([{"animal", "cat"}], [{"animal", "dog"}], h)
        array([0.5])
        >>> hr.losses.FBeta(costs=[1, 3, 3])([{"animal", "cat"}], [{"animal", "dog"}], h)
        array([0.75])
    """

    beta: float = 1
    _: KW_ONLY
    method: Method = "auto"
    costs: Costs = "uniform"
    empty: float = 1

    counts_sparse = True
    most = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_beta(self.beta)
        check_choice("method", self.method, Method)
        if not isinstance(self.empty, Real) or self.empty not in (0, 1):
            raise HieriskError(Option("empty"), f" must be 0 or 1, not {self.empty!r}")

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> Array:
        sizes = self._sizes(hierarchy)
        hits, true, predicted = (
            weighted_sums(part, sizes) for part in (truth * prediction, truth, prediction)
        )
        found = quotient((1 + self.beta**2) * hits, self.beta**2 * true + predicted, self.empty)
        return 1 - np.minimum(found, 1)

    def risk(self, prediction: Matrix, posterior: BoundPosterior) -> Array:
        if posterior.is_sparse and not self._uses_joint(posterior):
            return self.objective(posterior).risk(compressed(prediction))
        return super().risk(prediction, posterior)

    def needs_joint(self, hierarchy: Hierarchy) -> bool:
        return self.method != "approximate"

    def workload(self, posterior: BoundPosterior) -> Workload:
        graph = posterior.graph
        if self._uses_joint(posterior):
            shares = _SHARES
            if isinstance(posterior, OneClass) and graph.is_forest and self.costs == "uniform":
                shares = min(shares, int(graph.depths.max(initial=1)))  # one for each true size
            return Workload(max(posterior.cells_per_row(not graph.is_forest), shares * graph.size))
        stays_sparse = isinstance(posterior, Marginals) and posterior.repair != "min"
        scores = 8 * DENSE_CELLS if stays_sparse else None
        return Workload(posterior.cells_per_row(as_table=False), scores)

    def objective(self, posterior: BoundPosterior) -> Objective:
        measure = expected_f.Measure(self.beta, self._sizes(posterior.hierarchy), self.empty)
        if not self._uses_joint(posterior):
            return approximate_f.ratio_of_expectations(posterior, measure)
        if isinstance(posterior, Marginals):
            if not posterior.graph.is_forest:
                raise HieriskError(
                    "marginals on a DAG do not determine the expected F; use ",
                    Option("f_method", "approximate", python="FBeta(method='approximate')"),
                    ", or ",
                    JOINT_POSTERIORS,
                )
            posterior = posterior.as_chain_rule()
        if isinstance(posterior, ChainRulePosterior) and posterior.graph.is_forest:
            return expected_f.of_chain_rule(posterior, measure)
        return expected_f.of_table(posterior.as_table(), measure)

    def _uses_joint(self, posterior: BoundPosterior) -> bool:
        if self.method != "auto":
            return self.method == "exact"
        if not isinstance(posterior, ChainRulePosterior):
            return isinstance(posterior, OutcomeTable)
        if posterior.graph.is_forest:
            return posterior.graph.size <= _MOST_NODES_EXACT_BY_DEFAULT
        return chain_rule.all_labelings(posterior.graph) is not None

    def _sizes(self, hierarchy: Hierarchy) -> Array:
        """F does not depend on the unit of the costs, so the least above 0 is made 1."""

        def rescale() -> Array:
            costs = self._per_node("costs", hierarchy)
            if len(costs) and not costs.any():
                raise HieriskError(Option("costs"), " is 0 for every node, so F measures nothing")
            return frozen(costs / costs[costs > 0].min(initial=np.inf))

        return hierarchy.graph.remember((self, "sizes"), rescale)


def check_beta(beta: object) -> None:
    if not isinstance(beta, Real) or not 0 < float(beta) < math.inf:
        raise HieriskError(Option("beta"), f" must be a positive number, not {beta!r}")
