"""Every measure at once, gathered over batches of rows that need not be in memory together.

Each measure is a function of sums over rows, which the bootstrap redraws.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hierisk import losses
from hierisk._core.arrays import Array, Matrix, compressed, quotient
from hierisk.errors import HieriskError, Option
from hierisk.inputs.targets import completed
from hierisk.inputs.truth import BoundTruth
from hierisk.losses import Loss
from hierisk.losses.pooled import NodeCounts, PooledF
from hierisk.metrics._bootstrap import Difference, Interval, Resampling
from hierisk.metrics._cells import (
    BINS,
    SCORED,
    Reliability,
    ScoredCells,
    ScoreHistogram,
    bins_by_level,
    bins_by_row,
)
from hierisk.metrics._curves import Sums, decimal_grid
from hierisk.metrics._labels import Counts, checked_zero_division, pooled_counts, realised
from hierisk.metrics.inputs import Weights, check_count, node_weights
from hierisk.spaces.hierarchy import Hierarchy

__all__ = ["SCORED", "Counts", "Findings", "Outcome", "Plan", "Tally", "summarise"]

MOST_GROUPS = 2**11
_MOST_DISTINCT_SCORES = 2**20
_MOST_NODES_FOR_DENSE_LOSSES = 5000
_RANKS = (1, 3, 5)


@dataclass(frozen=True)
class ScoreResult:
    fmax_threshold: float
    smin_threshold: float
    auprc_is_binned: bool
    reliability: Reliability
    reliability_by_level: Reliability
    scored_by_level: Reliability
    """The bins of the reliability diagram, without the scores near 0."""
    incoherent_rows: int
    """Rows with a node that outscores a parent; 0 on an OR-DAG, where that is allowed."""


@dataclass(frozen=True)
class Outcome:
    """How one prediction did. Arrays over rows follow `Findings.rows`."""

    measures: dict[str, Interval]
    row_counts: Counts
    node_counts: Counts
    row_losses: dict[str, Array]
    """NaN for a coarse row."""
    row_risks: Array | None
    """Each row's risk, if the labels were decoded from scores and it is comparable to the loss."""
    scores: ScoreResult | None


@dataclass(frozen=True)
class Findings:
    plan: Plan
    rows: Array
    """The rows of the truth that were measured, in increasing order."""
    prediction: Outcome
    empty: Outcome
    other: Outcome | None
    differences: dict[str, Difference]
    """Each measure of the prediction minus that of the other one."""


def _standard_losses(h: Hierarchy, *, slow: bool) -> tuple[dict[str, Loss], list[str]]:
    """The losses that need no setting, and the names of those left out unless `slow`."""
    every: dict[str, Loss] = {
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
    """What to measure, and against which truth."""

    truth: BoundTruth
    losses: dict[str, Loss]
    weights: Array
    thresholds: Array
    ranks: tuple[int, ...]
    zero_division: float
    resampling: Resampling
    losses_left_out: list[str]
    weighted: bool

    @classmethod
    def of(
        cls,
        truth: BoundTruth,
        loss: Loss,
        *,
        at: int | Iterable[int] | None,
        weights: Weights | None,
        step: float,
        zero_division: float,
        all_losses: bool,
        resamples: int,
        confidence: float,
        seed: int,
    ) -> Plan:
        """Build a plan from the options of `evaluate`, which are checked here."""
        h = truth.hierarchy
        usual = [k for k in _RANKS if k <= len(h)]
        ranks = tuple(usual if at is None else at if isinstance(at, Iterable) else [at])
        if any(check_count("at", k) > len(h) for k in ranks):
            raise HieriskError(
                Option("at"), f" cannot be above the number of nodes, which is {len(h):,}"
            )
        others, left_out = _standard_losses(h, slow=all_losses)
        return cls(
            truth,
            {"loss": loss} | others,
            node_weights(weights, h),
            decimal_grid(step),
            ranks,
            checked_zero_division(zero_division),
            Resampling(resamples, confidence, seed),
            left_out,
            weights is not None,
        )

    @property
    def hierarchy(self) -> Hierarchy:
        return self.truth.hierarchy

    @cached_property
    def groups(self) -> Array:
        """The bootstrap draws random groups of rows, so that curves need not be kept for each."""
        random = np.random.default_rng(self.resampling.seed)
        return random.permutation(len(self.truth)) % MOST_GROUPS

    def grouping(self, rows: Array) -> Matrix:
        """(groups, rows), which sums rows into their groups, each by its weight."""
        shape = (min(MOST_GROUPS, len(self.groups)), len(rows))
        places = (self.groups[rows], np.arange(len(rows)))
        return sparse.csr_array((self.truth.row_weights[rows], places), shape)


@dataclass
class Tally:
    plan: Plan
    seen: Array = field(init=False)
    by_row: dict[str, Array] = field(init=False)
    by_group: dict[str, Array] = field(default_factory=dict)
    by_node: Counts = field(init=False)
    level_bins: Array = field(init=False)
    scored_bins: Array = field(init=False)
    loss_counts: Array = field(init=False)
    """The counts for macro or micro F, which cannot be worked out batch by batch."""
    incoherent_rows: int = 0
    histogram: ScoreHistogram = field(default_factory=lambda: ScoreHistogram(_MOST_DISTINCT_SCORES))

    def __post_init__(self) -> None:
        rows, nodes = self.plan.truth.labels.shape
        self.seen = np.zeros(rows, bool)
        self.by_row = defaultdict(lambda: np.full(rows, np.nan))
        self.by_node = Counts(*np.zeros((3, nodes), np.int64))
        self.level_bins = np.zeros((3, self.plan.hierarchy.depth, BINS))
        self.scored_bins, self.loss_counts = self.level_bins.copy(), np.zeros((3, nodes))

    @property
    def has_scores(self) -> bool:
        return bool(self.by_group)

    @property
    def has_risks(self) -> bool:
        """Whether every row that has a loss has a risk, so that their means can be compared."""
        counted = self.seen & (self.plan.truth.row_weights > 0)
        return "risk" in self.by_row and not np.isnan(self.by_row["risk"][counted]).any()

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
            done, weights = 0, self.plan.truth.row_weights[rows]
            for part in ScoredCells.chunks(truth, scores, len(self.plan.thresholds), weights):
                self._add_scores(rows[done : done + len(part)], part)
                done += len(part)

    def _add_labels(self, rows: Array, truth: BoundTruth, labels: Matrix) -> None:
        h = self.plan.hierarchy
        closed = completed(labels, h)
        self.by_node += Counts.by_node(self.plan.truth, rows, closed)
        values = vars(Counts.by_row(truth, closed)) | {"invalid": ~h.is_valid(labels)}
        values |= {name: realised(loss, truth, labels) for name, loss in self.plan.losses.items()}
        if isinstance(self.plan.losses.get("loss"), PooledF):
            self.loss_counts += pooled_counts(truth, labels, self.plan.truth.row_weights[rows])
        for name, value in values.items():
            self.by_row[name][rows] = value

    def _add_scores(self, rows: Array, part: ScoredCells) -> None:
        plan = self.plan
        self.histogram.add(part)
        if not plan.hierarchy.graph.any_parent:
            self.incoherent_rows += part.outscoring_rows()
        self.level_bins += bins_by_level(part, BINS)
        self.scored_bins += bins_by_level(part, BINS, SCORED)
        self.by_row["squared_errors"][rows] = part.squared_errors()
        self.by_row["cells"][rows] = part.cells
        for k in plan.ranks:
            self.by_row[f"precision_at_{k}"][rows] = part.precision_at(k)
        tables = {
            "curves": part.curve_terms(plan.thresholds, plan.weights),
            "bins": bins_by_row(part, BINS).swapaxes(0, 1),
            "scored": bins_by_row(part, BINS, SCORED).swapaxes(0, 1),
        }
        grouping = plan.grouping(rows)
        for name, table in tables.items():
            sums = grouping @ table.reshape(len(rows), -1)
            self.by_group[name] = self.by_group.get(name, 0) + sums.reshape(-1, *table.shape[1:])


Replicates = dict[str, Array]
"""For each measure its value, followed by that in each resample if it has an interval."""


def summarise(tally: Tally, other: Tally | None = None) -> Findings:
    """`other` must have the same plan, and have seen the same rows."""
    plan, rows = tally.plan, np.flatnonzero(tally.seen)
    defined = {name: loss for name, loss in plan.losses.items() if loss.is_defined_for_empty}
    empty = Tally(replace(plan, losses=defined))
    empty.add(rows, sparse.csr_array((len(rows), len(plan.hierarchy)), dtype=bool))
    draws = _draws(plan, rows)
    ours = _measures(tally, rows, draws)
    theirs = {} if other is None else _measures(other, rows, draws)
    gaps = {name: ours[name] - theirs[name] for name in ours if name in theirs}
    return Findings(
        plan,
        rows,
        _outcome(tally, ours),
        _outcome(empty, _measures(empty, rows, draws)),
        None if other is None else _outcome(other, theirs),
        {name: plan.resampling.difference(gap[0], gap[1:]) for name, gap in gaps.items()},
    )


def _draws(plan: Plan, rows: Array) -> Array:
    """How often each group counts: once in the first row, and as drawn in the others."""
    used, groups = np.unique(plan.groups[rows]), plan.groups.max() + 1
    samples = (used, *(used[drawn] for drawn in plan.resampling.draws(len(used))))
    return np.array([np.bincount(sample, minlength=groups) for sample in samples], np.float64)


def _measures(tally: Tally, rows: Array, draws: Array) -> Replicates:
    plan, grouping = tally.plan, tally.plan.grouping(rows)
    by_row = {name: values[rows] for name, values in tally.by_row.items()}

    def total(values: Array) -> Array:
        return np.asarray(draws @ (grouping @ values.astype(np.float64)))

    def mean(values: Array) -> Array:
        return quotient(total(np.nan_to_num(values)), total(~np.isnan(values)), np.nan)

    counts = _row_counts(tally)
    pooled = Counts(*map(total, vars(counts).values()))
    found = _ratios(pooled, plan.zero_division, "micro")
    found |= {k: mean(v) for k, v in _ratios(counts, plan.zero_division, "row").items()}
    occurring = (tally.by_node.true > 0) | (tally.by_node.predicted > 0)
    for name, values in _ratios(tally.by_node, plan.zero_division, "node").items():
        found[name] = quotient(
            [np.nansum(values[occurring])], np.sum(~np.isnan(values[occurring])), np.nan
        )
    found |= {"exact_match": mean(counts.exact()), "invalid_share": mean(by_row["invalid"])}
    found |= {name: mean(by_row[name]) for name in plan.losses}
    if tally.has_risks:
        found["risk"] = mean(by_row["risk"])
    if isinstance(loss := plan.losses.get("loss"), PooledF):
        found["loss"] = np.array([loss.of_counts(NodeCounts(*tally.loss_counts))])
    if tally.has_scores:
        names = [f"precision_at_{k}" for k in plan.ranks]
        found |= {name: mean(by_row[name]) for name in names}
        squares, cells = (total(by_row[name]) for name in ("squared_errors", "cells"))
        found |= {"brier_score": quotient(squares, cells, np.nan)} | _score_measures(tally, draws)
    return found


def _ratios(counts: Counts, undefined: float, average: str) -> Replicates:
    return {
        f"precision_{average}": counts.precision(undefined),
        f"recall_{average}": counts.recall(undefined),
        f"f1_{average}": counts.f_score(undefined),
    }


def _score_measures(tally: Tally, draws: Array) -> Replicates:
    names = ("curves", "bins", "scored")
    curves, bins, scored = (np.tensordot(draws, tally.by_group[name], 1) for name in names)
    found = Sums(*curves.swapaxes(0, 1)).measures()
    return {
        "calibration_error": Reliability(*bins.swapaxes(0, 1)).error,
        "auprc": np.array([tally.histogram.area()]),
        "fmax": found["f"].max(axis=-1),
        "smin": found["s"].min(axis=-1),
        "calibration_error_scored": Reliability(*scored.swapaxes(0, 1)).error,
    }


def _outcome(tally: Tally, measures: Replicates) -> Outcome:
    plan, by_row = tally.plan, tally.by_row
    counts = plan.truth.row_weights[tally.seen] > 0
    return Outcome(
        {name: plan.resampling.interval(found[0], found[1:]) for name, found in measures.items()},
        _row_counts(tally),
        tally.by_node,
        {name: np.where(counts, by_row[name][tally.seen], np.nan) for name in plan.losses},
        by_row["risk"][tally.seen] if tally.has_risks else None,
        _score_result(tally) if tally.has_scores else None,
    )


def _row_counts(tally: Tally) -> Counts:
    names = ("hits", "predicted", "true")
    return Counts(*(tally.by_row[name][tally.seen].astype(np.int64) for name in names))


def _score_result(tally: Tally) -> ScoreResult:
    curves = Sums(*tally.by_group["curves"].sum(axis=0)).measures()
    return ScoreResult(
        float(tally.plan.thresholds[curves["f"].argmax()]),
        float(tally.plan.thresholds[curves["s"].argmin()]),
        tally.histogram.is_binned,
        Reliability(*tally.level_bins.sum(axis=1)),
        Reliability(*tally.level_bins),
        Reliability(*tally.scored_bins),
        tally.incoherent_rows,
    )
