"""What held-out rows can show to be wrong with themselves, before anything is learnt from them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from hierisk._core.arrays import Array, Matrix, row_dot, row_sums
from hierisk.calibration.sources import Evidence
from hierisk.errors import HieriskError, warn
from hierisk.inputs.paths import end_nodes
from hierisk.posterior.bound import BoundPosterior, Marginals, OneClass

FEW_ROWS = 50
"""With fewer rows than this, the map's weight is limited in proportion to their number."""

_MOST_CELLS, _ENOUGH_ROWS = 2**21, 1000
_WEAKEST_USEFUL = 0.15
"""The correlation with the truth that unrelated scores must be shown to stay below."""
_LEAST_CLAIM = 0.05
_LEAST_LACKING = 0.1
"""Fewer classes than this share may well never occur, and their biases should say so."""


def standard_error(values: Array) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values)))


def marginals_of(posterior: BoundPosterior) -> Matrix:
    """The marginals of all rows. Sparse ones omit the floor of the labels that a row leaves out."""
    is_ready = isinstance(posterior, Marginals)
    return posterior.values if is_ready else posterior.marginals_by_chunks(1)


def check_related(evidence: Evidence) -> tuple[str, ...]:
    """Refuse truth that beyond doubt belongs to other rows. Gives notes on the doubtful models."""
    rows = max(_ENOUGH_ROWS, _MOST_CELLS // len(evidence.hierarchy))
    some = evidence.take(np.random.default_rng(0).permutation(len(evidence))[:rows])
    titles = (source.title for source in some.sources)
    return check_fit(zip(titles, map(marginals_of, some.scores), strict=True), some.truth.labels)


def check_fit(models: Iterable[tuple[str, Matrix]], labels: Matrix) -> tuple[str, ...]:
    """`check_related` for each model's title and marginals, with the rows in random order."""
    if labels.shape[0] < FEW_ROWS:
        return ()
    before, truth = np.roll(np.arange(labels.shape[0]), 1), labels.astype(np.float64)
    turn, notes, refuted = truth - truth[before], [], []
    for title, scores in models:
        change = scores - scores[before]
        gains = row_dot(change, turn)
        # The bounds are wider than usual, since each row is in two pairs.
        gain, error = abs(gains.mean()), standard_error(gains)
        # Calibrated scores would gain their own spread, and none can gain more than a correlation
        # of 1 gives. Scores that hardly vary claim too little to be refuted.
        claimed, spread = row_dot(change, change).mean(), row_dot(turn, turn).mean()
        least = min(claimed / 2, _WEAKEST_USEFUL * np.sqrt(claimed * spread))
        is_nil = gain < 3 * error and gain + 4 * error < least
        refuted.append(is_nil and claimed > _LEAST_CLAIM * spread)
        if gain < 2.5 * error:
            notes.append(f"{title} fit their rows' truth no better than other rows'")
    if all(refuted):
        raise HieriskError(
            "the scores fit their rows' truth no better than other rows', so nothing can be learnt "
            "from them; check that both have their rows, and their columns, in the same order"
        )
    for note in notes:
        warn(note, "; either they are weak, or the rows are in another order")
    return tuple(notes)


def lacking_classes(evidence: Evidence) -> int:
    """How many classes the rows lack, if the scores show that to be no accident of sampling.

    In a random sample, about as many rows are of an unseen class as there are classes seen once
    (Good 1953). The first rows of a sorted file have far more whose top score is for one.
    """
    truth, posterior = evidence.truth, evidence.scores[0]
    graph, sizes = posterior.graph, np.diff(truth.labels.indptr)
    if isinstance(posterior, OneClass):
        columns = np.flatnonzero(np.isin(posterior.outcomes, posterior.classes()))
        classes = posterior.outcomes[columns]
    elif (
        isinstance(posterior, Marginals)
        and np.diff(end_nodes(truth.labels, graph).indptr).max() < 2
    ):
        classes = columns = np.flatnonzero(graph.is_leaf & (posterior.values.sum(axis=0) > 0))
    else:
        return 0
    counts = np.bincount(truth.labels.indices, minlength=graph.size)[classes]
    is_lacking = (counts == 0) & (truth.stated_rows[classes] == len(truth))
    if is_lacking.sum() <= _LEAST_LACKING * len(classes):
        return 0
    scores = posterior.values[:, columns]
    strays = is_lacking[scores.argmax(axis=1)] & (sizes > 0) & (row_sums(scores) > 0)
    return int(is_lacking.sum()) if strays.sum() > 2 * (counts == 1).sum() + 4 else 0
