"""Fitting a `SoftmaxMap` by maximum likelihood.

The likelihood of a partial row is the summed probability of the outcomes that agree with it. Where
the outcomes are many, a softmax's denominator is estimated from each row's likeliest ones and a
stratified sample of the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    dense,
    distinct_sparse_rows,
    indicator,
    row_range,
    stack,
)
from hierisk._core.threads import DENSE_CELLS
from hierisk.calibration.base import SUREST, Learner
from hierisk.calibration.logistic import plain_regression
from hierisk.calibration.softmax import FEATURES, SoftmaxMap, places_among, sureness_features
from hierisk.calibration.sources import Evidence, Scores
from hierisk.inputs.paths import sole_ends
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.bound import (
    Marginals,
    OutcomeTable,
    PartialSoftmax,
)
from hierisk.spaces.propagate import lineages

_MOST_CELLS = 2**19
_LEAST_ROWS = 1000
_STRATA = 300
"""About half as many are distinct, and the first 50 or so have one outcome each."""
_MOST_WRITTEN_OUT = 2000
"""Sparse scores over more outcomes than this are calibrated as marginals."""
_MOST_UNKNOWN = 0.01
"""The largest share of rows whose truth may be none of the outcomes."""
_RIDGE = np.array([0.05, 4, 4, 4, 4, 4, 4, 1])
_SURELY, _LEAST_SPREAD = 20.0, 1e-3
_LEAST_DOUBLES = 3
_EM_STEPS, _HABIT_PRIOR, _LEAST_SHARE, _FAINT = 30, 2.0, 0.05, 1 / 3


def learner(evidence: Evidence, *, has_bias: bool = True) -> Learner | None:
    """A learner of a `SoftmaxMap`, or None unless the truth of nearly every row is one outcome."""
    if (blank := _blank(evidence)) is None:
        return None
    truth = evidence.truth
    allowed, has_label = _allowed(truth, blank.labelings), np.diff(truth.labels.indptr) > 0
    is_none = ~has_label & (np.diff(blank.labelings.indptr) > 0).all()
    is_possible = np.diff(allowed.indptr) > 0
    if np.mean(~(is_possible | is_none)) > _MOST_UNKNOWN * np.mean(~is_none):
        return None
    has_none = (is_none & ~truth.is_partial).any()
    blank = _with_possible(blank, evidence.scores, allowed[~truth.is_partial].indices)
    kept = blank.possible
    allowed = allowed[:, kept]
    most = max(_LEAST_ROWS, _MOST_CELLS // max(1, int(kept.sum()))) * evidence.dilution
    used = np.flatnonzero((np.diff(allowed.indptr) > 0) & ~(is_none & has_none))
    if not len(used := used[:: -(-len(truth) // most)]):
        return None
    scores = evidence.scores if len(used) == len(truth) else evidence.take(used).scores
    allowed = allowed[used]
    lowest = np.ones(len(scores))
    for _, some in _chunks(scores, len(kept)):
        for model, given in enumerate(map(blank.outcome_probabilities, some)):
            lowest[model] = given.min(initial=lowest[model], where=given > 0)
    blank = replace(blank, lowest=np.maximum(lowest, 1e-30))
    cells = _Cells.of(blank, scores, allowed)

    def widened(found: SoftmaxMap) -> SoftmaxMap:
        bias = np.zeros(len(kept))
        bias[kept] = found.bias
        return replace(found, bias=bias)

    start = _maximise(replace(blank, bias=blank.bias[kept]), cells, np.inf)
    if (coarse := np.where(truth.is_coarse, truth.pattern, -1)[used]).max() >= 0:
        given = reduce(add, map(blank.outcome_probabilities, scores))[:, kept]
        habits = _weighted_by_habit(allowed, coarse, given)
        cells = cells._replace(allowed=dense(habits[cells.rows, cells.outcomes]))
        start = _maximise(start, cells, np.inf)
    ridge = _bias_ridge(start, cells) if has_bias else np.inf
    # A row whose roots are not all stated shows that it has a label, but never that it has none.
    is_told = ~truth.lacks(truth.hierarchy.graph.is_root) | truth.is_coarse

    def learn(chosen: Array) -> SoftmaxMap:
        found = widened(_maximise(start, cells.of_rows(chosen[used]), ridge))
        if not has_none:
            return found
        rows = np.flatnonzero(chosen & is_told)
        return _with_none(found, evidence.take(rows).scores, is_none[rows])

    return learn


class _Cells(NamedTuple):
    """The pairs of a row and a possible outcome that the likelihood is taken over, row by row."""

    sizes: Array
    """The number in each row."""
    outcomes: Array
    features: Array
    """(features, cells)."""
    stands_for: Array
    """The number of its row's outcomes that each stands for."""
    allowed: Array
    """0 unless the outcome agrees with the row's truth."""

    @classmethod
    def of(cls, blank: SoftmaxMap, scores: Scores, allowed: Matrix) -> _Cells:
        kept, rng, parts = np.flatnonzero(blank.possible), np.random.default_rng(0), []
        for start, some in _chunks(scores, len(blank.possible)):
            agrees = dense(row_range(allowed, start, start + len(some[0])), bool)
            given = reduce(add, map(blank.outcome_probabilities, some))
            weights = _sampled(given.take(kept, axis=1), rng)
            weights[agrees] = 1
            rows, outcomes = np.divmod(cells := np.flatnonzero(weights > 0), len(kept))
            places = rows * given.shape[1] + kept[outcomes]
            features = np.array([feature.take(places) for feature in blank.features(some)])
            sizes = np.bincount(rows)
            parts.append((sizes, outcomes, features, weights.take(cells), agrees.take(cells)))
        return cls(*map(np.hstack, zip(*parts, strict=True)))

    @property
    def rows(self) -> Array:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def of_rows(self, chosen: Array) -> _Cells:
        is_kept = chosen.repeat(self.sizes)
        return _Cells(self.sizes[chosen], *(part.compress(is_kept, -1) for part in self[1:]))

    def by_row(self, how: np.ufunc, values: Array) -> Array:
        """Each row's values combined, and repeated for each of its cells."""
        combined = how.reduceat(values, self.sizes.cumsum() - self.sizes, axis=-1)
        return combined.repeat(self.sizes, axis=-1)

    def masses(self, weights: Array, bias: Array) -> Array:
        """The softmax of all the outcomes that each cell stands for."""
        logits = weights @ self.features + bias.take(self.outcomes)
        masses = np.exp(logits - self.by_row(np.maximum, logits)) * self.stands_for
        return masses / self.by_row(np.add, masses)


def _chunks(scores: Scores, outcomes: int) -> Iterator[tuple[int, Scores]]:
    step = max(1, DENSE_CELLS // outcomes)
    for start in range(0, len(scores[0]), step):
        yield start, tuple(posterior.chunk(start, start + step) for posterior in scores)


def _sampled(given: Array, rng: np.random.Generator) -> Array:
    """The weights of one outcome from each stratum by rank. Strata widen as the scores fall."""
    rows, outcomes = given.shape
    if outcomes <= _MOST_CELLS // _LEAST_ROWS:
        return np.ones(given.shape)
    ends = np.unique(np.geomspace(1, outcomes, _STRATA).round().astype(int))
    widths = np.diff(ends, prepend=0)
    ranks = outcomes - ends + rng.integers(widths, size=(rows, len(ends)))
    # An outcome's number replaces the last bits of its score, since argsort is far slower.
    last_bits, weights = np.uint32(2 ** outcomes.bit_length() - 1), np.zeros(given.shape)
    keys = given.astype(np.float32).view(np.uint32) & ~last_bits | np.arange(outcomes, dtype="u4")
    drawn = np.take_along_axis(np.sort(keys, axis=1), ranks, 1) & last_bits
    np.put_along_axis(weights, drawn, widths, 1)
    return weights


def _allowed(truth: BoundTruth, labelings: Matrix) -> Matrix:
    """For each row, the outcomes that agree with all that is known of it, as sparse bools."""
    places = np.where(truth.is_partial, -1, places_among(truth.labels, labelings))
    allowed = indicator(
        np.append(0, np.cumsum(places >= 0)), places[places >= 0], labelings.shape[0]
    )
    if not len(rows := np.flatnonzero(truth.is_partial)):
        return allowed
    some, by_node = truth[rows], labelings.T.astype(np.int32)
    hits = dense(some.labels @ by_node, np.int32)
    fits = hits + dense(some.unknown @ by_node, np.int32) == np.diff(labelings.indptr)
    at, outcomes = np.nonzero(fits & (hits == np.diff(some.labels.indptr)[:, None]))
    return allowed + sparse.csr_array((at >= 0, (rows[at], outcomes)), allowed.shape)


def _weighted_by_habit(allowed: Matrix, coarse: Array, given: Array) -> Matrix:
    """`allowed`, weighted by how often each class is given the row's coarse label.

    Where "T cell" and "lymphocyte" are both in use, the second is likelier to mean a B cell than
    its classes' probabilities alone say. EM finds those habits from the scores that were `given`.
    `coarse` numbers the coarse labels, and is -1 in the other rows.
    """
    (rows, classes), kinds = allowed.nonzero(), np.unique(coarse, return_inverse=True)[1]
    shape, is_coarse = (kinds.max() + 1, allowed.shape[1]), coarse[rows] >= 0
    cells = kinds[rows] * shape[1] + classes
    pairs, pair = np.unique(cells, return_inverse=True)
    kind, of_class = np.divmod(pairs, shape[1])
    if np.bincount(np.unique(cells[is_coarse]) % shape[1]).max() < 2:  # no label is within another
        return allowed
    likelihood, habit = given[rows, classes] + _LEAST_SHARE / shape[1], np.ones(len(pairs))
    for _ in range(_EM_STEPS):
        shares = likelihood * habit[pair]
        counts = np.bincount(pair, shares / np.bincount(rows, shares)[rows])
        sizes = np.bincount(of_class, counts)[of_class]
        usual = (np.bincount(kind, counts) / np.bincount(kind, sizes))[kind]
        habit = (counts + _HABIT_PRIOR * usual) / (sizes + _HABIT_PRIOR)
    # The model's own mistakes look like faint habits, and must not be explained away.
    strongest = np.zeros(shape[0])
    np.maximum.at(strongest, kind, habit)
    habit[(habit < _FAINT * strongest[kind]) & np.isin(pairs, cells[is_coarse])] = SUREST
    return sparse.csr_array((habit[pair], (rows, classes)), allowed.shape)


def _with_none(found: SoftmaxMap, scores: Scores, is_none: Array) -> SoftmaxMap:
    if not len(is_none):
        return replace(found, none=np.append(np.zeros(len(scores) + 2), -_SURELY))
    figures = sureness_features(
        [found.outcome_probabilities(posterior) for posterior in scores], found.values(scores)
    )
    centre, spread = figures.mean(axis=0), figures.std(axis=0) + _LEAST_SPREAD
    *weights, intercept = plain_regression((figures - centre) / spread, is_none)
    weights = weights / spread
    return replace(found, none=np.append(weights, intercept - weights @ centre))


def _blank(evidence: Evidence) -> SoftmaxMap | None:
    """A map that changes nothing, over the outcomes of these scores; None if there are none."""
    graph, models = evidence.hierarchy.graph, len(evidence.scores)
    tables = [posterior for posterior in evidence.scores if isinstance(posterior, OutcomeTable)]
    if tables:
        listed = sparse.csr_array(stack([table.labelings for table in tables]), dtype=bool)
        labelings = distinct_sparse_rows(listed.sorted_indices())[0]
        # What a partial softmax leaves over is not its probability that no label is true.
        is_partial = any(isinstance(table, PartialSoftmax) for table in tables)
        if is_partial or np.diff(evidence.truth.labels.indptr).all():
            labelings = labelings[np.diff(labelings.indptr) > 0]
        classes = sole_ends(labelings, graph)
    elif (ends := _exclusive_ends(evidence.truth)) is not None:
        classes = np.union1d(ends, np.flatnonzero(graph.is_leaf))
        labelings = lineages(classes, graph)
    else:
        return None
    outcomes = labelings.shape[0]
    too_wide = outcomes > _MOST_WRITTEN_OUT and (evidence.scores[0].is_sparse or not tables)
    if too_wide or not outcomes or (classes is None and len(tables) < models):
        return None
    weights = np.tile(np.eye(1, FEATURES)[0] / models, models)
    nothing, lowest = np.zeros(outcomes), np.zeros(models)
    squashed = np.array([source.is_rescaled for source in evidence.sources])
    return SoftmaxMap(labelings, classes, nothing > 0, lowest, weights, nothing, 0.01, squashed)


def _exclusive_ends(truth: BoundTruth) -> Array | None:
    """The classes of the fully known rows, if the truth shows that no row has two."""
    has_label = np.diff(truth.labels.indptr) > 0
    # Labels that are merely rare would be expected to meet in this many rows.
    doubles = has_label.sum() * has_label.mean() / 2
    if (truth.is_partial > truth.is_coarse).any() or (
        doubles < _LEAST_DOUBLES and not has_label.all()
    ):
        return None
    ends = sole_ends(truth.labels[has_label], truth.hierarchy.graph)
    is_binary = ends is not None and len(np.unique(ends)) < 2 and not has_label.all()
    return None if ends is None or is_binary else ends[~truth.is_coarse[has_label]]


def _with_possible(blank: SoftmaxMap, scores: Scores, true: Array) -> SoftmaxMap:
    possible = np.isin(np.arange(len(blank.bias)), true)
    for posterior in scores:
        for _, (some,) in _chunks((posterior,), len(possible)):
            if not possible.all():
                possible |= blank.outcome_probabilities(some).any(axis=0)
        if blank.classes is not None and isinstance(posterior, PartialSoftmax | Marginals):
            possible |= posterior.graph.is_leaf[blank.classes]
    return replace(blank, possible=possible)


def _bias_ridge(found: SoftmaxMap, cells: _Cells) -> float:
    """One over the variance of the classes' biases, from how far their counts are off."""
    sharp = cells.masses(found.weights, found.bias) / cells.stands_for
    probabilities = (1 - found.spread) * sharp + found.spread / len(found.bias)
    within = probabilities * cells.allowed
    errors = within / cells.by_row(np.add, within) - probabilities
    is_exact = cells.by_row(np.add, 1 * (cells.allowed > 0)) == 1
    variances = np.where(is_exact, probabilities * (1 - probabilities), errors**2)
    surplus, noise = (
        np.bincount(cells.outcomes, cells.stands_for * each, len(found.bias))
        for each in (errors, variances)
    )
    noise += 1
    excess = (surplus**2 / noise).sum() - len(noise)
    return float(noise.sum() / excess) if excess > np.sqrt(2 * len(noise)) else np.inf


def _maximise(start: SoftmaxMap, cells: _Cells, ridge: float) -> SoftmaxMap:
    from scipy.optimize import minimize

    count, rows, outcomes = len(cells.features), len(cells.sizes), len(start.bias)
    if not rows:
        return start
    own = np.flatnonzero(cells.allowed)
    owner, habits = cells.rows[own], cells.allowed[own]
    choices = np.bincount(owner, habits, rows)
    models = count // FEATURES
    prior = np.tile(np.eye(1, FEATURES)[0] / models, models)
    penalty = np.append(np.tile(_RIDGE, models), np.full(outcomes, 0 if ridge == np.inf else ridge))
    centre = np.append(prior, np.zeros(outcomes))
    origin = np.concatenate([start.weights, start.bias, [scipy.special.logit(start.spread)]])
    # In these units every direction matters about as much, and the search takes few steps.
    turn = _whitening(cells, start, penalty[:count])
    unit = np.append(np.full(outcomes, (rows / outcomes / 2 + ridge) ** -0.5), 0.3)

    def parameters(moved: Array) -> Array:
        return origin + np.append(turn @ moved[:count], unit * moved[count:])

    def cost(moved: Array) -> tuple[float, Array]:
        at = parameters(moved)
        spread, pull = scipy.special.expit(at[-1]), at[:-1] - centre
        masses = cells.masses(at[:count], at[count:-1])
        sharp = (1 - spread) * masses[own] * habits
        likelihood = np.bincount(owner, sharp, rows) + spread * choices / outcomes
        by_outcome = sharp / likelihood[owner]
        share = np.bincount(owner, by_outcome, rows)
        masses *= share.repeat(cells.sizes)
        masses[own] -= by_outcome
        slope = np.append(cells.features @ masses, np.bincount(cells.outcomes, masses, outcomes))
        slope += penalty * pull
        # As if half a row more had come from the floor, which keeps it above 0.
        value = -np.log(likelihood).sum() - np.log(spread) / 2 + penalty @ pull**2 / 2
        to_spread = (spread - (1 - share)).sum() - (1 - spread) / 2
        return value, np.append(slope[:count] @ turn, unit * np.append(slope[count:], to_spread))

    options = {"maxiter": 100, "gtol": 0.03, "ftol": 1e-8}
    search = partial(minimize, cost, 0 * origin, method="L-BFGS-B", jac=True, options=options)
    # The floor gets at most half the mass. SciPy is slow to read bounds, so they wait until needed.
    if (at := parameters(search().x))[-1] > 0:
        bounds = [(None, None)] * (len(origin) - 1) + [(None, -origin[-1] / unit[-1])]
        at = parameters(search(bounds=bounds).x)
    return replace(start, weights=at[:count], bias=at[count:-1], spread=scipy.special.expit(at[-1]))


def _whitening(cells: _Cells, start: SoftmaxMap, penalty: Array) -> Array:
    """The inverse square root of the likelihood's curvature in the weights, at the start."""
    rows = len(cells.sizes)
    some = cells.of_rows(np.arange(rows) % (1 + len(cells.outcomes) // 2**15) == 0)
    masses = some.masses(start.weights, start.bias)
    centred = (some.features - some.by_row(np.add, some.features * masses)) * np.sqrt(masses)
    curvature = centred @ centred.T * (rows / len(some.sizes)) + np.diag(penalty)
    return np.linalg.inv(np.linalg.cholesky(curvature)).T
