"""From tallies to measures. Each is a function of sums over rows, which the bootstrap redraws."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk.metrics import _protein
from hierisk.metrics._evaluation.result import Evaluation, Outcome, ScoreResult
from hierisk.metrics._evaluation.tally import Plan, Tally
from hierisk.metrics._labels import Counts
from hierisk.metrics._reliability import Reliability

Replicates = dict[str, Array]
"""For each measure its value, followed by that in each resample if it has an interval."""


def summarise(tally: Tally, other: Tally | None = None) -> Evaluation:
    """`other` must have the same plan, and have seen the same rows."""
    plan, rows = tally.plan, np.flatnonzero(tally.seen)
    empty = Tally(plan)
    empty.add_empty(rows)
    draws = _draws(plan, rows)
    ours = _measures(tally, rows, draws)
    theirs = {} if other is None else _measures(other, rows, draws)
    gaps = {name: ours[name] - theirs[name] for name in ours if name in theirs}
    return Evaluation(
        plan.hierarchy,
        rows,
        plan.resampling,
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
        found[name] = quotient([values[occurring].sum()], occurring.sum(), np.nan)
    found |= {"exact_match": mean(counts.exact()), "invalid_share": mean(by_row["invalid"])}
    found |= {name: mean(by_row[name]) for name in (*plan.losses, "risk") if name in by_row}
    if tally.has_scores:
        names = [*(f"precision_at_{k}" for k in plan.ranks), "brier_score"]
        found |= {name: mean(by_row[name]) for name in names} | _score_measures(tally, draws)
    return found


def _ratios(counts: Counts, undefined: float, average: str) -> Replicates:
    return {
        f"precision_{average}": counts.precision(undefined),
        f"recall_{average}": counts.recall(undefined),
        f"f1_{average}": counts.f_score(undefined),
    }


def _score_measures(tally: Tally, draws: Array) -> Replicates:
    curves, bins = (np.tensordot(draws, tally.by_group[name], 1) for name in ("curves", "bins"))
    return {
        "calibration_error": Reliability(*bins.swapaxes(0, 1)).error,
        "auprc": np.array([tally.histogram.area()]),
        "fmax": _protein.f_curve(curves).max(axis=-1),
        "smin": _protein.s_curve(curves).min(axis=-1),
    }


def _outcome(tally: Tally, measures: Replicates) -> Outcome:
    plan, by_row = tally.plan, tally.by_row
    return Outcome(
        {name: plan.resampling.interval(found[0], found[1:]) for name, found in measures.items()},
        _row_counts(tally),
        tally.by_node,
        {name: by_row[name][tally.seen] for name in plan.losses},
        by_row["risk"][tally.seen] if "risk" in by_row else None,
        _score_result(tally) if tally.has_scores else None,
    )


def _row_counts(tally: Tally) -> Counts:
    names = ("hits", "predicted", "true")
    return Counts(*(tally.by_row[name][tally.seen].astype(np.int64) for name in names))


def _score_result(tally: Tally) -> ScoreResult:
    curves = tally.by_group["curves"].sum(axis=0)
    return ScoreResult(
        tally.histogram,
        tally.plan.thresholds,
        _protein.f_curve(curves),
        _protein.s_curve(curves),
        Reliability(*tally.level_bins.sum(axis=1)),
        Reliability(*tally.level_bins),
        tally.incoherent_rows,
    )
