"""What is kept of the held-out rows, and of new ones, in memory that does not grow with them.

Arrays "by column" have a place for each node and a last one for "none of these". Under a softmax
they hold the probability that the truth ends at the node; otherwise, the node's marginal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, by_column, dense, is_sparse, quotient, stack
from hierisk._core.threads import ONE_PASS_CELLS
from hierisk.calibration.checks import FEW_ROWS
from hierisk.calibration.marginal import Calibrated
from hierisk.inputs.paths import end_nodes, sole_ends
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.bound import BoundPosterior, ChainRulePosterior, OneClass, OutcomeTable
from hierisk.spaces.hierarchy import Hierarchy

SAMPLE_CELLS = 2**21
_FAINT = 5e-4
"""The sample lists no probability below this. Their total is kept."""
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MOST_GAIN, _MOST_TRACKED = 4, 128
_LEAST_TRACKED_ROWS = 5
"""The covariances of a label that one row has, or lacks, would give that row away."""


class Moments(NamedTuple):
    """Of each node's marginal and, in the last place, of the root of a row's entropy."""

    rows: int
    means: Array
    squares: Array

    @property
    def variances(self) -> Array:
        return np.maximum(self.squares - self.means**2, 0)


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over some rows, and a bounded sample of them. Add tallies with `+`, in any order."""

    hierarchy: Hierarchy
    is_softmax: bool
    rows: int
    sums: Array
    """Those behind `Moments`; then by column the total, the listed total and the listed cells."""
    sample: Matrix
    keys: Array
    """A hash of each sampled row's position, in rising order. The sample has the least ones."""
    limit: float = np.inf
    """The least key that was dropped."""

    @classmethod
    def of(cls, posterior: BoundPosterior, first_row: int = 0) -> Tally:
        """`first_row` is where these rows begin among all. It decides only which are sampled."""
        return reduce(add, (_tally(part, first_row + at) for at, part in _chunks(posterior)))

    def __add__(self, other: Tally) -> Tally:
        rows, sums = self.rows + other.rows, self.sums + other.sums
        sample, keys = stack([self.sample, other.sample]), np.append(self.keys, other.keys)
        kept = _bounded(sample, keys, min(self.limit, other.limit))
        return Tally(self.hierarchy, self.is_softmax, rows, sums, *kept)

    @property
    def moments(self) -> Moments:
        return Moments(self.rows, self.sums[0] / self.rows, self.sums[1] / self.rows)

    @property
    def unlisted(self) -> Array:
        """By column, the mean of the cells that a sample leaves out."""
        return quotient(self.sums[2] - self.sums[3], self.rows - self.sums[4], 0).clip(0, 1)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A summary of the held-out rows, with a few numbers for each node and none for any row."""

    is_softmax: bool
    rows: int
    means: Array
    squares: Array
    """With `rows` and `means`, the rows' `Moments`."""
    expected: Array
    """By column, the mean probability."""
    offsets: Array
    """By column, how far the true share lay above `expected`, as far as that is beyond chance."""
    gain: float
    """How far a true share moves for each unit that its estimate does; above 1 if overconfident."""
    positives: Array
    """For each node, the rows in which it was true."""
    stated: Array
    """For each node, the rows that state whether it is true."""
    slopes: Array
    """For each node, what its being true adds to the root of a row's entropy."""
    tracked: Array
    """The nodes whose truth varies most, up to a fixed number; none under a softmax."""
    covariances: Array
    """Among those: of probabilities, of probabilities with true labels, and of true labels."""

    @classmethod
    def of(cls, posterior: BoundPosterior, truth: BoundTruth) -> HeldOut:
        """The probabilities must be out of fold, or from a map that did not see these rows."""
        stated, is_softmax = truth.node_weights(), classes_of(posterior) is not None
        shares = quotient(truth.true_weights(), stated, 0)
        positives = np.bincount(truth.labels.indices, minlength=len(shares))
        is_common = np.minimum(positives, truth.stated_rows - positives) >= _LEAST_TRACKED_ROWS
        tracked = np.argsort(-shares * (1 - shares), kind="stable")
        tracked = tracked[is_common[tracked] & (not is_softmax)][:_MOST_TRACKED]
        sums, hits = np.zeros((3, len(shares) + 1)), np.zeros(len(shares))
        entropies, columns = [], []
        for at, part in _chunks(posterior):
            values, floor = marginals_and_floor(part)
            rows, nodes = truth.labels[at : at + len(part)].nonzero()
            found = np.maximum(values[rows, nodes], floor[nodes]) if len(rows) else 0
            hits += np.bincount(nodes, found * truth.cell_weights(at + rows, nodes), len(hits))
            entropies.append(_root_entropy(part))
            sums += _sums(part, entropies[-1])
            columns.append(np.maximum(dense(values[:, tracked]), floor[tracked]))
        means, squares, expected = sums / len(posterior)
        moments = Moments(len(posterior), means, squares)
        shares = np.where(stated > 0, shares, means[:-1])
        trust, gain = _miscalibration(moments, shares, quotient(hits, stated, 0), stated)
        observed = _class_shares(truth, expected) if is_softmax else np.append(shares, 0)
        return cls(
            is_softmax,
            *moments,
            expected,
            trust * (observed - expected),
            gain,
            positives,
            truth.stated_rows,
            _slopes(truth, stack(entropies)),
            tracked,
            _covariances(stack(columns), truth, tracked),
        )

    @property
    def moments(self) -> Moments:
        return Moments(self.rows, self.means, self.squares)

    def fits(self, size: int) -> bool:
        """Whether the arrays are those of a summary for this many nodes."""
        wide = self.means, self.squares, self.expected, self.offsets
        narrow = self.positives, self.stated, self.slopes
        is_sized = are_finite(size + 1, *wide) and are_finite(size, *narrow)
        nodes, table = self.tracked, self.covariances
        is_sized &= (
            nodes.dtype.kind == "i" and nodes.shape == np.intersect1d(nodes, range(size)).shape
        )
        is_sized &= table.shape == (3, nodes.size, nodes.size) and bool(np.isfinite(table).all())
        return is_sized and self.rows > 0 and 0 < self.gain <= _MOST_GAIN


def are_finite(size: int, *arrays: Array) -> bool:
    return all(np.shape(array) == (size,) and np.isfinite(array).all() for array in arrays)


def classes_of(posterior: BoundPosterior) -> Array | None:
    """The node at which each outcome of a softmax ends, or -1; None if it is no softmax."""
    if isinstance(posterior, OneClass):
        return posterior.outcomes
    if not isinstance(posterior, OutcomeTable):
        return None
    has_label = np.diff(posterior.labelings.indptr) > 0
    ends = sole_ends(posterior.labelings[has_label], posterior.graph)
    return None if ends is None else np.append(-1, ends)[np.cumsum(has_label) * has_label]


def marginals_and_floor(posterior: BoundPosterior) -> tuple[Matrix, Array]:
    """The marginals, and what each node has where a sparse row leaves it out."""
    if isinstance(posterior, Calibrated) and posterior.floor is not None:
        return posterior.values, posterior.floor
    return posterior.marginals, np.zeros(posterior.graph.size)


def _chunks(posterior: BoundPosterior) -> Iterator[tuple[int, BoundPosterior]]:
    cells = posterior.cells_per_row(as_table=False)
    if posterior.is_sparse and not isinstance(posterior, ChainRulePosterior):
        cells = max(1 + posterior.values.nnz // max(1, len(posterior)), cells // 64)
    step = max(1, ONE_PASS_CELLS // cells)
    return ((at, posterior.chunk(at, at + step)) for at in range(0, len(posterior) or 1, step))


def _total(of: Callable[[Array], Array], values: Matrix, floor: Array, axis: int) -> Array:
    """The sum of a function of every cell, those that are left out included."""
    if not is_sparse(values):
        return np.asarray(of(values).sum(axis=axis, dtype=np.float64))
    base = of(floor)
    excess = by_column(lambda cell, usual: of(cell) - usual, values, base)
    shared = base.sum() if axis else base * values.shape[0]
    return np.asarray(excess.sum(axis=axis) + shared)


def _root_entropy(posterior: BoundPosterior) -> Array:
    """The square root makes a skewed statistic nearly normal."""
    entr = scipy.special.entr
    if isinstance(posterior, OutcomeTable):
        nats = _total(entr, posterior.values, np.zeros(posterior.values.shape[1]), 1)
    else:
        nats = _total(lambda p: entr(p) + entr(1 - p), *marginals_and_floor(posterior), 1)
    return np.sqrt(np.maximum(nats, 0))


def _sums(posterior: BoundPosterior, entropies: Array) -> Array:
    """The sums behind `Moments`, and the total by column."""
    (values, floor), classes = marginals_and_floor(posterior), classes_of(posterior)
    sums = np.append(_total(np.asarray, values, floor, 0), entropies.sum())
    squares = np.append(_total(np.square, values, floor, 0), entropies @ entropies)
    totals = np.append(sums[:-1], 0)
    if classes is not None:
        totals = np.bincount(classes % len(sums), posterior.values.sum(axis=0), len(sums))
    return np.array([sums, squares, totals])


def _tally(posterior: BoundPosterior, first_row: int) -> Tally:
    classes, width = classes_of(posterior), posterior.graph.size + 1
    if classes is None:
        values, columns = marginals_and_floor(posterior)[0], np.arange(width - 1)
    else:
        values, columns = posterior.values, classes % width
    cells = sparse.coo_array(
        values.multiply(values > _FAINT) if is_sparse(values) else values * (values > _FAINT)
    )
    shape = len(posterior), width
    listed = sparse.csr_array((cells.data, (cells.row, columns[cells.col])), shape, np.float64)
    counts = np.bincount(listed.indices, minlength=width)
    every = np.vstack([_sums(posterior, _root_entropy(posterior)), listed.sum(axis=0), counts])
    keys = (np.arange(len(posterior), dtype=np.uint64) + np.uint64(first_row)) * _GOLDEN / 2**64
    kept = _bounded(listed, keys, np.inf)
    return Tally(posterior.hierarchy, classes is not None, len(posterior), every, *kept)


def _bounded(sample: Matrix, keys: Array, limit: float) -> tuple[Matrix, Array, float]:
    order = np.argsort(keys, kind="stable")
    cells = np.cumsum(np.diff(sample.indptr)[order] + 1)
    count = int(((cells <= max(SAMPLE_CELLS, cells[:1].sum())) & (keys[order] < limit)).sum())
    return sample[order[:count]], keys[order[:count]], keys[order[count:]].min(initial=limit)


def _class_shares(truth: BoundTruth, otherwise: Array) -> Array:
    if not (weights := truth.row_weights).any():
        return otherwise
    shares = weights @ end_nodes(truth.labels, truth.hierarchy.graph) / weights.sum()
    return np.append(shares, max(0, 1 - shares.sum()))


def _miscalibration(
    moments: Moments, shares: Array, hits: Array, stated: Array
) -> tuple[float, float]:
    """How much of the gap between shares and mean probabilities is real, and `HeldOut.gain`."""
    known = np.flatnonzero(stated > 0)
    shares, hits, means = shares[known], hits[known], moments.means[known]
    noise = ((shares - 2 * hits + moments.squares[known]) / stated[known]).sum()
    trust = 1 - quotient(2 * noise, ((shares - means) ** 2).sum(), 1)
    scale = quotient(shares * (1 - shares), means * (1 - means), 0)
    claimed, real = moments.variances[known] @ scale, (hits - shares * means).sum()
    gain = quotient(claimed, max(real, claimed / _MOST_GAIN), 1)
    return float(np.clip(trust, 0, 1)), float(gain.clip(1 / _MOST_GAIN))


def _covariances(marginals: Array, truth: BoundTruth, nodes: Array) -> Array:
    """Over the fully known rows. If those are few, a probability stands for an unknown label."""
    weights = truth.complete_weights()[0]
    weights = weights if np.count_nonzero(weights) >= FEW_ROWS else np.ones(len(truth))
    is_unstated = dense(truth.patterns[:, nodes], bool)[truth.pattern]
    labels = np.maximum(dense(truth.labels[:, nodes]), marginals * is_unstated)
    shares = weights / weights.sum()
    p, y = ((each - shares @ each) * np.sqrt(shares)[:, None] for each in (marginals, labels))
    return np.array([p.T @ p, p.T @ y, y.T @ y])


def _slopes(truth: BoundTruth, entropies: Array) -> Array:
    """A ridge regression on the true labels, with a free intercept."""
    ones = sparse.csr_array(np.full((len(truth), 1), 10.0))
    design = sparse.hstack([truth.labels, ones], format="csr")
    centred = entropies - entropies.mean()
    return np.asarray(scipy.sparse.linalg.lsqr(design, centred, damp=1, iter_lim=100)[0][:-1])
