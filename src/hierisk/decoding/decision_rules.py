"""The decision rules among which `fit` chooses, each with one setting to tune.

Every rule ends in a solver, so its labels are valid and meet the constraints.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Literal

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, dense, is_sparse, with_data
from hierisk.calibration import Calibration, Scores
from hierisk.calibration.base import tilted
from hierisk.calibration.cells import coherent
from hierisk.calibration.checks import marginals_of
from hierisk.calibration.marginal import Calibrated
from hierisk.decoding.problem import Problem
from hierisk.losses import Hamming
from hierisk.posterior.bound import BoundPosterior, Marginals, OutcomeTable
from hierisk.posterior.coherence import repair
from hierisk.spaces.columns import take_columns
from hierisk.spaces.propagate import close_upward, lineages

RuleKind = Literal["bayes", "tilted", "threshold", "given", "lifted", "pruned", "argmax", "viterbi"]

_ODDS = 2.0 ** (np.arange(-6, 7) / 2)
_SIZES = 2.0 ** (np.arange(-10, 13) / 2.5)
"""The thresholds tried are those that predict these multiples of the number of true labels."""
_LEVELS = np.arange(1, 10) / 10


@dataclass(frozen=True)
class DecisionRule:
    kind: RuleKind = "bayes"
    setting: float = 0.5
    """A threshold; for "tilted", the factor on each node's odds."""
    model: int | None = None
    """The index of the model whose scores it reads, or None for the mean of all models."""

    @property
    def is_bayes(self) -> bool:
        return self.kind == "bayes"

    @property
    def is_calibrated(self) -> bool:
        return self.kind in ("bayes", "tilted", "threshold")

    def described(self, calibration: Calibration) -> str:
        sources = calibration.sources
        read = sources if self.model is None else [sources[self.model]]
        scores = "the scores" if len(sources) == 1 else "the mean scores"
        if self.model is not None:
            scores = read[0].title
        level = f" {self.setting:.4g}"
        if any(source.is_rescaled for source in read) and not self.is_calibrated:
            level = ""
        return {
            "bayes": "least risk, calibrated",
            "tilted": f"calibrated, with the odds times {self.setting:.2g}",
            "threshold": f"threshold{level}, calibrated",
            "given": f"least risk on {scores} as given",
            "lifted": f"threshold{level} on {scores}",
            "pruned": f"threshold{level} on {scores}, pruned",
            "argmax": f"argmax of {scores}",
        }[self.kind]

    def view(self, calibrated: BoundPosterior, scores: Scores) -> BoundPosterior:
        """The scores that the rule decides by, whatever its setting."""
        if self.is_calibrated:
            return calibrated
        given = _mean(scores if self.model is None else (scores[self.model],))
        if self.kind == "given":
            return given
        values = _argmax(given) if self.kind == "argmax" else _coherent(given, self.kind)
        return Calibrated(values, given.hierarchy, given.origin)

    def steer(self, problem: Problem, view: BoundPosterior) -> Problem:
        """The problem whose solution is the rule's prediction."""
        if self.kind in ("bayes", "given"):
            return replace(problem, posterior=view)
        if self.kind == "tilted":
            assert isinstance(view, Calibrated)
            return replace(problem, posterior=_tilted(view, self.setting))
        return replace(
            problem,
            posterior=view,
            loss=problem.loss.restrict_to_domain(threshold_loss(self.setting)),
        )

    def settings(self, view: BoundPosterior, true_count: int) -> Array:
        """The settings that are worth trying, in order."""
        if self.kind == "tilted":
            return _ODDS
        if self.kind in ("bayes", "given", "argmax"):
            return np.array([self.setting])
        return thresholds(marginals_of(view), true_count)


def simple_rules(calibration: Calibration) -> Iterator[DecisionRule]:
    """The baselines: what a user could do with the uncalibrated scores alone."""
    sources = calibration.sources
    for model in (None,) if len(sources) == 1 else (None, *range(len(sources))):
        yield from (DecisionRule(kind, model=model) for kind in ("lifted", "pruned", "argmax"))
        if not any(
            source.is_rescaled for source in (sources if model is None else [sources[model]])
        ):
            yield DecisionRule("given", model=model)


def threshold_loss(level: float) -> Hamming:
    return Hamming(miss=1 - level, false_alarm=level)


def thresholds(scores: Matrix, true_count: int) -> Array:
    """The thresholds to try. Each lies between two scores, so none rests on a tie."""
    values = scores.data if is_sparse(scores) else scores.ravel()
    counts = (true_count * _SIZES).astype(int)
    most = counts[-1] + 2
    # The highest of a sample are no higher than those of all, and spare sorting the rest.
    sample = np.sort(values[:: 1 + len(values) // (16 * most)])
    least = sample[-most] if len(sample) >= most else 0
    values = values[values >= least if least else values > 0]
    values = np.sort(np.append(values, 0))[-most:].astype(np.float64)
    wanted = np.append(values[np.maximum(len(values) - 1 - counts, 0)], _LEVELS)
    distinct = np.unique(np.append(values, 1))
    below = np.unique((np.searchsorted(distinct, wanted, "right") - 1).clip(0, len(distinct) - 2))
    return (distinct[below] + distinct[below + 1]) / 2


def _mean(scores: Scores) -> BoundPosterior:
    if len(scores) == 1:
        return scores[0]
    parts = [marginals_of(posterior) for posterior in scores]
    mean = reduce(add, map(compressed if any(map(is_sparse, parts)) else dense, parts)) / len(parts)
    return Marginals(mean, scores[0].hierarchy, scores[0].origin)


def _coherent(posterior: BoundPosterior, kind: RuleKind) -> Matrix:
    scores = marginals_of(posterior)
    if not isinstance(posterior, Marginals):
        return scores
    if posterior.graph.any_parent:
        return repair(scores, posterior.graph, "max" if kind == "lifted" else "min")
    return coherent(scores, posterior.graph, lifts=kind == "lifted")


def _argmax(posterior: BoundPosterior) -> Matrix:
    """The likeliest outcome, or else the leaf with the highest score and its ancestors."""
    if isinstance(posterior, OutcomeTable):
        whole = np.flatnonzero(np.diff(posterior.labelings.indptr))
        return posterior.labelings[
            whole[take_columns(posterior.values, whole).argmax(axis=1)]
        ].astype(np.float64)
    leaves = np.flatnonzero(posterior.graph.is_leaf)
    scores = marginals_of(posterior)[:, leaves]
    best = np.where((scores > 0).sum(axis=1) > 0, leaves[scores.argmax(axis=1)], -1)
    return lineages(best, posterior.graph).astype(np.float64)


def _tilted(posterior: Calibrated, factor: float) -> Calibrated:
    values, floor = posterior.values, posterior.floor
    if floor is None:
        return replace(posterior, values=tilted(values, factor))
    values = with_data(values, tilted(values.data, factor))
    return replace(posterior, values=values, floor=tilted(floor, factor))


def frequencies(truth: Matrix, rows: int, posterior: BoundPosterior) -> Matrix:
    """The scores of a constant prediction: each node's frequency in `truth`, in `rows` rows."""
    shares = np.bincount(truth.indices, minlength=truth.shape[1]) / truth.shape[0]
    kept = close_upward((shares >= min(0.02, shares.max()))[None], posterior.graph)
    return compressed(shares * kept)[np.zeros(rows, dtype=int)]
