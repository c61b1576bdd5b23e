"""The accumulator: a few numbers for each row, counts for each node, and tables of scores."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from hierisk import losses
from hierisk._core.arrays import Array, Matrix, compressed
from hierisk._targets.read import completed
from hierisk.metrics import _protein
from hierisk.metrics._bootstrap import Resampling
from hierisk.metrics._cells import Cells
from hierisk.metrics._histogram import ScoreHistogram
from hierisk.metrics._labels import Counts
from hierisk.metrics._reliability import BINS, bins_by_level, bins_by_row
from hierisk.spaces.hierarchy import Hierarchy

MOST_GROUPS = 2**11
_MOST_DISTINCT_SCORES = 2**20
_MOST_NODES_FOR_DENSE_LOSSES = 5000


def standard_losses(h: Hierarchy, *, slow: bool) -> tuple[dict[str, losses.Loss], list[str]]:
    """The losses that need no setting, and the names of those left out unless `slow`."""
    every: dict[str, losses.Loss] = {
        "hamming": losses.Hamming(),
        "hloss": losses.HLoss(),
        "matching": losses.Matching(),
        "ranking": losses.Ranking(),
        "zero_one": losses.ZeroOne(),
        "f1_loss": losses.FBeta(),
    }
    if h.is_tree:
        every["tree_distance"] = losses.TreeDistance()
    affordable = slow or len(h) <= _MOST_NODES_FOR_DENSE_LOSSES
    left_out = [] if affordable else ["hloss", "matching", "ranking"]
    return {name: loss for name, loss in every.items() if name not in left_out}, left_out


@dataclass(frozen=True)
class Plan:
    """What to measure, against a sparse truth that is closed upward."""

    truth: Matrix
    hierarchy: Hierarchy
    losses: dict[str, losses.Loss]
    weights: Array
    thresholds: Array
    ranks: tuple[int, ...]
    zero_division: float
    resampling: Resampling

    @cached_property
    def groups(self) -> Array:
        """The bootstrap draws random groups of rows, so that curves need not be kept for each."""
        random = np.random.default_rng(self.resampling.seed)
        return random.permutation(self.truth.shape[0]) % MOST_GROUPS

    def grouping(self, rows: Array) -> Matrix:
        """(groups, rows), which sums rows into their groups."""
        shape = (min(MOST_GROUPS, len(self.groups)), len(rows))
        places = (self.groups[rows], np.arange(len(rows)))
        return sparse.csr_array((np.ones(len(rows)), places), shape)


@dataclass
class Tally:
    plan: Plan
    seen: Array = field(init=False)
    by_row: dict[str, Array] = field(init=False)
    by_group: dict[str, Array] = field(default_factory=dict)
    by_node: Counts = field(init=False)
    level_bins: Array = field(init=False)
    incoherent_rows: int = 0
    histogram: ScoreHistogram = field(default_factory=lambda: ScoreHistogram(_MOST_DISTINCT_SCORES))

    def __post_init__(self) -> None:
        rows, nodes = self.plan.truth.shape
        self.seen = np.zeros(rows, bool)
        self.by_row = defaultdict(lambda: np.full(rows, np.nan))
        self.by_node = Counts(*np.zeros((3, nodes), np.int64))
        self.level_bins = np.zeros((3, self.plan.hierarchy.depth, BINS))

    @property
    def has_scores(self) -> bool:
        return bool(self.by_group)

    def add(
        self, rows: Array, labels: Matrix, scores: Matrix | None = None, risk: Array | None = None
    ) -> None:
        """Count the predictions for these rows of the truth, each of which may come only once."""
        truth = self.plan.truth[rows]
        self.seen[rows] = True
        self._add_labels(rows, truth, compressed(labels))
        if risk is not None:
            self.by_row["risk"][rows] = risk
        if scores is not None:
            done = 0
            for part in Cells.chunks(truth, scores, self.plan.hierarchy, len(self.plan.thresholds)):
                self._add_scores(rows[done : done + len(part)], part)
                done += len(part)

    def add_empty(self, rows: Array) -> None:
        """Count these rows as having no label, and scores of 0 if the others have scores."""
        nothing = sparse.csr_array((len(rows), len(self.plan.hierarchy)), dtype=bool)
        self.add(rows, nothing, nothing if self.has_scores else None)

    def _add_labels(self, rows: Array, truth: Matrix, labels: Matrix) -> None:
        h = self.plan.hierarchy
        closed = completed(labels, h)
        self.by_node += Counts.of(truth, closed, "node")
        values = vars(Counts.of(truth, closed, "row")) | {"invalid": ~h.is_valid(labels)}
        values |= {name: loss(truth, labels, h) for name, loss in self.plan.losses.items()}
        for name, value in values.items():
            self.by_row[name][rows] = value

    def _add_scores(self, rows: Array, part: Cells) -> None:
        plan = self.plan
        self.histogram.add(part)
        if not plan.hierarchy.graph.any_parent:
            self.incoherent_rows += part.outscoring_rows()
        self.level_bins += bins_by_level(part, BINS)
        self.by_row["brier_score"][rows] = part.brier()
        for k in plan.ranks:
            self.by_row[f"precision_at_{k}"][rows] = part.precision_at(k)
        tables = {
            "curves": _protein.row_curves(part, plan.thresholds, plan.weights),
            "bins": bins_by_row(part, BINS).swapaxes(0, 1),
        }
        grouping = plan.grouping(rows)
        for name, table in tables.items():
            sums = grouping @ table.reshape(len(rows), -1)
            self.by_group[name] = self.by_group.get(name, 0) + sums.reshape(-1, *table.shape[1:])
