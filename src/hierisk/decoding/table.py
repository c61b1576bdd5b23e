"""The solver table: which solver serves which objective on which region."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from hierisk.objectives import ByEndNode, BySize, Interacting, Linear, Listed, Ratio
from hierisk.spaces.region import Region


@dataclass(frozen=True, eq=False)
class Solver:
    name: str
    exact: bool
    """Whether it finds the optimum of its objective, given the time."""
    cost: str
    """For one row of N nodes and E edges, with a size limit L and K outcomes."""
    objective: type = Linear
    serves: Callable[[Region], bool] = lambda _: True


TREE_CLOSURE = Solver(
    "closure by dynamic program", True, "O(N)", serves=lambda r: r.only_pins and r.graph.is_forest
)
DAG_CLOSURE = Solver(
    "closure by minimum cut",
    True,
    "O(N + E) and a flow on the contested nodes",
    serves=lambda r: r.only_pins and not r.graph.any_parent,
)
BEST_PATH = Solver(
    "best path",
    True,
    "O(N + E) and a DAG's further ancestors",
    serves=lambda r: r.single_path and (not r.graph.any_parent or r.is_plain_path),
)
MANDATORY_LEAVES = Solver(
    "mandatory leaves",
    True,
    "O(N)",
    serves=lambda r: r.graph.is_forest and not r.has_rows and not r.has_size,
)
KNAPSACK = Solver(
    "tree knapsack", True, "O(N L)", serves=lambda r: r.graph.is_forest and not r.has_rows
)
MILP = Solver("relaxation, then MILP by HiGHS", True, "exponential at worst")
CSSA = Solver("CSSA", False, "O(N log N) on a tree", serves=lambda _: False)
MILP_WITH_TERMS = Solver("bounds, then MILP by HiGHS", True, "exponential at worst", Interacting)
OUTCOME_SCAN = Solver("scan of the outcomes", True, "O(K)", Listed)
END_SCAN = Solver("scan of the paths", True, "O(N height) at unit costs, else O(N K)", ByEndNode)
EACH_SIZE = Solver("best of each size", True, "O(N) for each size that can win", BySize)
DINKELBACH = Solver("Dinkelbach iteration", True, "a few linear solves", Ratio)

SOLVERS = (
    TREE_CLOSURE,
    DAG_CLOSURE,
    BEST_PATH,
    MANDATORY_LEAVES,
    KNAPSACK,
    MILP,
    CSSA,
    MILP_WITH_TERMS,
    OUTCOME_SCAN,
    END_SCAN,
    EACH_SIZE,
    DINKELBACH,
)
"""The first that serves is taken. CSSA runs only when it is asked for."""


@lru_cache(maxsize=64)
def choose(objective: type, region: Region) -> Solver:
    return next(s for s in SOLVERS if issubclass(objective, s.objective) and s.serves(region))
