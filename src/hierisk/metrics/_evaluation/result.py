"""What an evaluation found, as plain data for tables, JSON and reports."""

from __future__ import annotations

from dataclasses import dataclass

from hierisk._core.arrays import Array
from hierisk.metrics._bootstrap import Difference, Interval, Resampling
from hierisk.metrics._histogram import ScoreHistogram
from hierisk.metrics._labels import Counts
from hierisk.metrics._reliability import Reliability
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True)
class ScoreResult:
    histogram: ScoreHistogram
    thresholds: Array
    f_curve: Array
    s_curve: Array
    reliability: Reliability
    reliability_by_level: Reliability
    incoherent_rows: int
    """Rows with a node that outscores a parent; 0 on an OR-DAG, where that is allowed."""


@dataclass(frozen=True)
class Outcome:
    """How one prediction did. Arrays over rows follow `Evaluation.rows`."""

    measures: dict[str, Interval]
    row_counts: Counts
    node_counts: Counts
    row_losses: dict[str, Array]
    row_risks: Array | None
    """Known where the labels were decoded from scores."""
    scores: ScoreResult | None


@dataclass(frozen=True)
class Evaluation:
    hierarchy: Hierarchy
    rows: Array
    """The rows of the truth that were measured, in increasing order."""
    resampling: Resampling
    prediction: Outcome
    empty: Outcome
    other: Outcome | None
    differences: dict[str, Difference]
    """The prediction less the other one."""
