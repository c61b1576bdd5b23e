"""The new mix, under a prior whose strength the rows themselves choose.

A softmax has one mix, which EM estimates (Saerens, Latinne and Decaestecker 2002), here under a
Dirichlet tree prior. EM for each label apart is badly biased where labels are correlated, so other
posteriors match means through the labels' covariances: black box shift estimation (Lipton, Wang
and Smola 2018), with a Gaussian prior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from hierisk._core.arrays import Array, Matrix, quotient, row_sums, scale_rows
from hierisk.calibration.base import tilted
from hierisk.shift.summary import HeldOut, Tally
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import descendant_sums, lift, lineages

TINY = 1e-9
_STEPS = 60
_CONCENTRATIONS = np.geomspace(0.1, 1e4, 41)
"""The strengths of a Dirichlet prior that are tried, in rows for each class."""
_SIZES = np.geomspace(1e-3, 100, 21)
"""The sizes of a shift that are tried, as the variance of the rows' importance weights."""
_NONLINEAR = 0.4
"""The error allowed for the linear model, as a share of the change that the scores do not show."""


class Estimate(NamedTuple):
    factors: Array
    """By column, what a softmax's probabilities, or else the odds, are multiplied by."""
    shares: Array
    unshrunk: Array
    """The shares without the last pull of the prior, on which an interval must not rely."""
    worth: Array
    """For each node, how many labelled rows would tell its share as closely."""


def by_node(columns: Array, is_softmax: bool, graph: Graph) -> Array:
    """Coherent shares of the nodes, from values by column."""
    if is_softmax:
        return np.minimum(descendant_sums(columns[None, :-1], graph)[0], 1)
    return np.asarray(lift(columns[None, :-1], graph.mandatory)[0])


def sampled_marginals(sample: Matrix, is_softmax: bool, graph: Graph) -> Matrix:
    if not is_softmax:
        return sample[:, :-1]
    used = np.unique(sample.indices)
    return sample[:, used] @ lineages(np.where(used < graph.size, used, -1), graph)


def inherited(factors: Array, nodes: Array, graph: Graph) -> Array:
    """By column, the factor of the nearest of `nodes` up the first parents, or else 1."""
    source, every = np.append(graph.first_parent, -1), np.ones(graph.size + 1)
    source[nodes], every[nodes] = nodes, factors
    for _ in range(int(graph.depths.max()).bit_length()):
        source = source[source]
    return every[source]


def old_shares(held_out: HeldOut, graph: Graph) -> Array:
    return by_node((held_out.expected + held_out.offsets).clip(0, 1), held_out.is_softmax, graph)


def estimate(held_out: HeldOut, tally: Tally) -> Estimate:
    return (_class_mix if held_out.is_softmax else _label_mix)(held_out, tally)


def old_mix(held_out: HeldOut, graph: Graph) -> tuple[Array, float]:
    """The mix that a softmax's probabilities take for granted, and how many rows it is worth.

    With few rows to a class their mean is noisy, so it is shrunk towards an even mix.
    """
    expected = held_out.expected
    signal = _class_signal(held_out)
    counts, even = expected * held_out.rows / signal, (expected > 0) / np.count_nonzero(expected)
    prior = _DirichletTree.fitted(counts, even, graph)
    return prior.mean(counts), held_out.rows + signal * min(prior.clades.sum(), prior.classes.sum())


class _DirichletTree(NamedTuple):
    """A prior on the shares of the sets of siblings, and one on the shares within each set."""

    clade: Array
    clades: Array
    classes: Array
    """The pseudo-counts of the two."""

    @classmethod
    def fitted(cls, counts: Array, centre: Array, graph: Graph) -> _DirichletTree:
        """The two concentrations with the highest marginal likelihood."""
        clade = np.unique(np.append(graph.first_parent, -2), return_inverse=True)[1]
        totals, shares = np.bincount(clade, counts), np.bincount(clade, centre)
        tried = _CONCENTRATIONS * np.count_nonzero(centre)
        top = [_rising(a * shares, totals) - _rising(a[None], totals.sum()[None]) for a in tried]
        within = [_rising(a * centre, counts) - _rising(a * shares, totals) for a in tried]
        return cls(clade, tried[np.argmax(top)] * shares, tried[np.argmax(within)] * centre)

    def mean(self, counts: Array) -> Array:
        totals, own = np.bincount(self.clade, counts) + self.clades, counts + self.classes
        return own * quotient(totals / totals.sum(), np.bincount(self.clade, own), 0)[self.clade]


def _rising(starts: Array, counts: Array) -> float:
    """The sum of the logs of rising factorials, of which a Dirichlet-multinomial is made."""
    starts, counts = starts[starts > 0], counts[starts > 0]
    return float((scipy.special.gammaln(starts + counts) - scipy.special.gammaln(starts)).sum())


def _signals(means: Array, squares: Array) -> Array:
    """The share of each label's variance that its probability explains."""
    variances = means * (1 - means)
    return np.where(variances > TINY, quotient(squares - means**2, variances, 1), 1).clip(1e-4, 1)


def _class_signal(held_out: HeldOut) -> float:
    """The share of a labelled row's information about the mix that an unlabelled one holds."""
    classes, moments = np.flatnonzero(held_out.expected[:-1]), held_out.moments
    means = moments.means[classes]
    return float(quotient(moments.variances[classes].sum(), means @ (1 - means), 1).clip(0.01, 1))


def _em(tally: Tally, old: Array, prior: _DirichletTree) -> tuple[Array, Array]:
    """The mix, and the expected rows of each class. A row's unlisted mass follows the old mix."""
    sample, counts = tally.sample, old * len(tally.keys)
    rest, inverse = np.maximum(1 - row_sums(sample), TINY), quotient(1, old, 0)
    for _ in range(_STEPS):
        factors = (mix := prior.mean(counts)) * inverse
        weights = 1 / (sample @ factors + rest)
        counts = factors * (weights @ sample) + mix * (weights @ rest)
    return prior.mean(counts), counts


def _class_mix(held_out: HeldOut, tally: Tally) -> Estimate:
    graph, rows, expected = tally.hierarchy.graph, len(tally.keys), held_out.expected
    old, old_rows = old_mix(held_out, graph)
    faint = _DirichletTree(np.zeros(len(old), int), np.ones(1), old * np.count_nonzero(old) / 10)
    # The error of the held-out rows looks like a shift, so each new row counts for less.
    weight = 1 / (1 + rows / old_rows)
    counts = _em(tally, old, faint)[1] * weight * _class_signal(held_out)
    clade, clades, classes = _DirichletTree.fitted(counts, old, graph)
    new, counts = _em(tally, old, _DirichletTree(clade, clades / weight, classes / weight))
    factors, means = quotient(new, old, 1), by_node(counts / rows, True, graph)
    adapted = tally.sample.multiply(factors).tocsr()
    adapted = scale_rows(adapted, 1 / (row_sums(adapted) + (1 - row_sums(tally.sample)).clip(TINY)))
    squares = sampled_marginals(adapted, True, graph).power(2).sum(axis=0) / rows
    signal = (_signals(means, squares) + _signals(held_out.means, held_out.squares)[:-1]) / 2
    gain = max(held_out.gain, 1)  # a gain below 1 would give a share to absent classes
    signal /= gain**2
    columns = (expected + held_out.offsets + gain * (counts / rows - expected)).clip(0)
    shares = by_node(columns / columns.sum(), True, graph)
    unshrunk = shares + (means - by_node(new, True, graph)) * (1 / signal - 1)  # a Newton step
    # The mean importance weight of a new row, for each held-out row, with the node and without.
    present = shares / (held_out.positives + 0.5)
    absent = np.maximum(new @ factors, 1) / (held_out.stated + 0.5)
    variances = 1 / (rows * signal) + (1 - signal) * (present + absent) / (2 * signal**2)
    return Estimate(factors, shares, unshrunk, 1 / variances)


def _label_mix(held_out: HeldOut, tally: Tally) -> Estimate:
    graph, nodes, means = tally.hierarchy.graph, held_out.tracked, tally.moments.means[:-1]
    gaps, doubts = _gaps(held_out, tally)
    kept = gaps * quotient(gaps**2, gaps**2 + doubts, 0)
    wanted = (means + kept).clip(means / 10, 1 - (1 - means) / 10)
    sample, rows = tally.sample, len(tally.keys)
    columns, values = (
        np.append(sample.indices, np.arange(graph.size)),
        np.append(sample.data, tally.unlisted[:-1]),
    )
    unlisted = rows - np.bincount(sample.indices, minlength=graph.size)
    weights = np.append(np.ones(sample.nnz), unlisted) / rows
    start, factors = np.bincount(columns, weights * values), np.ones(graph.size + 1)
    for _ in range(_STEPS // 4):
        adapted = tilted(values, factors[columns])
        moved = np.bincount(columns, weights * adapted) - start
        slopes = np.bincount(columns, weights * adapted * (1 - adapted))
        steps = ((wanted - means - moved) / (slopes + TINY))[nodes].clip(-1, 1)
        factors = inherited(factors[nodes] * np.exp(steps), nodes, graph)
    shares = by_node((np.append(means + moved, 0) + held_out.offsets).clip(0, 1), False, graph)
    # A weak score hides a shift, which the prior must not be trusted to rule out.
    signal = _signals(held_out.means, held_out.squares)[:-1]
    hidden = (1 - signal) ** 2 / signal * (1 / tally.rows + 1 / held_out.rows)
    unseen = (shares - old_shares(held_out, graph)) * (1 - signal)
    spread = shares * (1 - shares) + 1 / held_out.rows
    worth = 1 / (1 / tally.rows + hidden + (doubts + (_NONLINEAR * unseen) ** 2) / spread)
    return Estimate(factors, shares, shares + gaps - kept, worth * (held_out.stated > 0) + TINY)


def _gaps(held_out: HeldOut, tally: Tally) -> tuple[Array, Array]:
    """How far each node's new share lies above its mean probability, and the variance of that.

    The importance weight of a row is taken to be linear in its true labels, with Gaussian slopes.
    """
    old, new, nodes = held_out.moments, tally.moments, held_out.tracked
    (own, mixed, true), change = held_out.covariances, (new.means - old.means)[nodes]
    priors = 1 / (np.diag(true) + 5 / old.rows)
    scale = 1 / max(priors @ np.diag(true), 1)
    moves, priors = (mixed * priors * scale) @ mixed.T, priors * scale
    extra = (new.variances[nodes] - np.diag(own)).clip(0) / new.rows + 0.1 / old.rows**2

    def covariance(size: float) -> Array:
        noise = own * (1 / new.rows + (1 + size) / old.rows)
        return np.asarray(size * moves + noise + np.diag(extra + size * np.diag(own) / old.rows))

    def deviance(size: float) -> float:
        table = covariance(size)
        return float(np.linalg.slogdet(table)[1] + change @ np.linalg.solve(table, change))

    size, residual = min(_SIZES, key=deviance), true - mixed
    joint = size * (residual * priors) @ mixed.T
    slopes = np.linalg.solve(covariance(size), joint.T).T
    errors = (old.means - old.squares)[:-1].clip(0)
    errors[nodes] = np.diag(own + true - 2 * mixed).clip(0)
    gaps, doubts = np.zeros(len(errors)), size * scale * errors**2 / (errors + 5 / old.rows)
    gaps[nodes] = slopes @ change
    doubts[nodes] = (size * residual**2 @ priors - (slopes * joint).sum(axis=1)).clip(0)
    return gaps, doubts + errors * (1 + size) / (held_out.stated + 1)
