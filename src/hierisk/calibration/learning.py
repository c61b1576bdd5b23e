"""Choosing a calibration map, and how far to trust it, by cross-validation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, row_dot, row_range, stack
from hierisk._core.threads import DENSE_CELLS, ONE_PASS_CELLS, map_chunks, thread_count
from hierisk.calibration import conditional, marginal, softmax, softmax_fit
from hierisk.calibration.base import Learner, Map, Unchanged
from hierisk.calibration.checks import FEW_ROWS, lacking_classes, marginals_of, standard_error
from hierisk.calibration.sources import Evidence, Posteriors, Scores, Source, read_scores
from hierisk.errors import HieriskError, counted, warn
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.bound import BoundPosterior, OutcomeTable
from hierisk.spaces.hierarchy import Hierarchy

FOLDS = 5
LEAST_ROWS = 2 * FOLDS

_MOST_CELLS = 2**22
_ENOUGH_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fitted map from the scores of one model or several to a calibrated posterior."""

    hierarchy: Hierarchy
    sources: tuple[Source, ...]
    map: Map

    @property
    def is_unchanged(self) -> bool:
        return isinstance(self.map, Unchanged)

    @property
    def summary(self) -> str:
        return self.map.summary

    def read(self, posterior: Posteriors) -> Scores:
        return read_scores(posterior, self.sources, self.hierarchy)

    def apply(self, scores: Scores, n_jobs: int | None = None) -> BoundPosterior:
        return self.map.posterior(stack(_values(self.map, scores, n_jobs)), scores[0])

    def bind(self, posterior: Posteriors, n_jobs: int | None = None) -> BoundPosterior:
        return self.apply(self.read(posterior), n_jobs)

    def in_node_order(self) -> Calibration:
        """The same map, for matrices whose columns are known to follow the hierarchy's nodes."""
        return replace(
            self, sources=tuple(replace(s, reordered=False, order=None) for s in self.sources)
        )

    def without_profiles(self) -> Calibration:
        """The same map, which no longer compares new scores with those that it was fitted on."""
        return replace(self, sources=tuple(replace(s, profile=None) for s in self.sources))


class Learnt(NamedTuple):
    calibration: Calibration
    evidence: Evidence
    """The rows that were used, shuffled."""
    held_out: BoundPosterior
    """The out-of-fold probabilities of those rows."""
    notes: tuple[str, ...]
    lacks_classes: bool
    """Whether the rows lack so many classes that they cannot stand for new ones."""


class _MapTrial(NamedTuple):
    learner: Learner
    trust: float
    held_out: BoundPosterior


def learn(given: Evidence, n_jobs: int | None = None) -> Learnt:
    told = tuple(filter(None, (given.truth.summary, given.truth.assumption)))
    if given.truth.is_blank.any():
        given = given.take(np.flatnonzero(~given.truth.is_blank))
    _check(given)
    most = max(_ENOUGH_ROWS, _MOST_CELLS // marginal.listed_per_row(given.scores)) * given.dilution
    evidence = given.take(np.random.default_rng(0).permutation(len(given))[:most])
    evidence = evidence.with_bands_spread()
    lacking = lacking_classes(evidence)
    first, *others = (_try(learner, evidence, n_jobs) for learner in _learners(evidence, lacking))
    # A joint says more than marginals, and is given up only for a clear gain.
    best = next(
        (other for other in others if _is_clearly_better(other, first, evidence.truth)), first
    )
    learnt = replace(best.learner(np.ones(len(evidence), bool)), trust=best.trust)
    if isinstance(learnt, marginal.MarginalMap):
        learnt = marginal.with_emptiness(learnt, best.held_out, evidence.truth)
    held_out = learnt.posterior(best.held_out.values, evidence.scores[0])
    notes = (*told, *_notes(learnt, evidence, len(given), lacking))
    calibration = Calibration(given.hierarchy, evidence.sources, learnt)
    return Learnt(calibration, evidence, held_out, notes, bool(lacking))


def folds(rows: int) -> list[slice]:
    return [slice(*ends) for ends in pairwise(np.arange(FOLDS + 1) * rows // FOLDS)]


def too_few_rows(rows: int) -> HieriskError:
    return HieriskError(
        f"too few rows to fit a decoder: it takes at least {LEAST_ROWS} that have both scores "
        f"and truth, not {rows}; a decoder that is not fitted needs none"
    )


def _check(evidence: Evidence) -> None:
    if len(evidence) < LEAST_ROWS:
        raise too_few_rows(len(evidence))
    if not evidence.truth.labels.nnz:
        raise HieriskError(
            f"the truth has no positives: none of its {len(evidence):,} rows has a label, so there "
            "is nothing to fit the decoder to"
        )


def _learners(evidence: Evidence, lacking: int) -> list[Learner]:
    """The learners that suit these scores, with the preferred one first."""
    one_class = softmax_fit.learner(evidence, has_bias=not lacking)
    are_tables = all(isinstance(posterior, OutcomeTable) for posterior in evidence.scores)
    if one_class and (are_tables or lacking):
        return [one_class]
    joint = one_class or conditional.learner(evidence)
    return [*([joint] if joint else []), marginal.learner(evidence)]


def _values(learnt: Map, scores: Scores, n_jobs: int | None) -> list[Matrix]:
    def work(start: int, stop: int) -> Matrix:
        return learnt.values(tuple(posterior.chunk(start, stop) for posterior in scores))

    width, cells = learnt.cells_per_row(scores), DENSE_CELLS
    if isinstance(learnt, marginal.MarginalMap) and len(scores[0]) * width > cells:
        # It takes a row at a time, so chunks are only for the threads, and joining them costs.
        share = (len(scores[0]) // thread_count(n_jobs) + 1) * width
        cells = max(cells, min(share, 8 * ONE_PASS_CELLS))
    return map_chunks(work, len(scores[0]), cells // width, n_jobs)


def _try(learner: Learner, evidence: Evidence, n_jobs: int | None) -> _MapTrial:
    parts, maps = folds(len(evidence)), []
    for part in parts:
        others = np.ones(len(evidence), bool)
        others[part] = False
        maps.append(learner(others))

    def held_out(trust: float) -> BoundPosterior:
        values = [
            chunk
            for learnt, part in zip(maps, parts, strict=True)
            for chunk in _values(
                replace(learnt, trust=trust),
                tuple(posterior.chunk(part.start, part.stop) for posterior in evidence.scores),
                n_jobs,
            )
        ]
        return replace(maps[0], trust=trust).posterior(stack(values), evidence.scores[0])

    posterior, trust = held_out(1), 1.0
    if not any(source.is_rescaled for source in evidence.sources):
        trust = _trust(*_compared(posterior, held_out(0), evidence.truth))
    return _MapTrial(learner, trust, posterior if trust == 1 else held_out(trust))


def _compared(one: BoundPosterior, other: BoundPosterior, truth: BoundTruth) -> Array:
    """For each row, of the change from the other's marginals to the one's: its product with the
    other's errors, and its square. The squared error falls by twice the first less the second."""

    def work(start: int, stop: int) -> Array:
        first, second = (marginals_of(each.chunk(start, stop)) for each in (one, other))
        weighted = change = first - second
        if truth.is_partial.any():
            cells = compressed(change).tocoo()
            shares = cells.data * truth.cell_weights(start + cells.row, cells.col)
            weighted = sparse.csr_array((shares, cells.coords), change.shape)
        gains = row_dot(weighted, row_range(truth.labels, start, stop)) - row_dot(weighted, second)
        return np.array([gains, row_dot(weighted, change)])

    width = max(each.values.size for each in (one, other)) // len(one) + 1
    return np.hstack(map_chunks(work, len(one), 4 * DENSE_CELLS // width, 1))


def _trust(gains: Array, sizes: Array) -> float:
    """The weight of the learnt map with the least squared error, shrunk by its uncertainty."""
    if gains.sum() <= 0:
        return 0.0
    best = gains.sum() / sizes.sum()
    doubt = standard_error(gains - best * sizes) / gains.mean()
    trust = best * max(0.0, 1 - doubt**2)
    return float(min(1.0 if trust > 0.8 else trust, len(gains) / FEW_ROWS))


def _is_clearly_better(one: _MapTrial, other: _MapTrial, truth: BoundTruth) -> bool:
    gains, sizes = _compared(one.held_out, other.held_out, truth)
    return bool((2 * gains - sizes).mean() > 2 * standard_error(2 * gains - sizes))


def _notes(learnt: Map, evidence: Evidence, offered: int, lacking: int) -> tuple[str, ...]:
    rows, notes = len(evidence), []
    squashed = [source.title for source in evidence.sources if source.is_rescaled]
    if rows < FEW_ROWS:
        effect = "are rough" if squashed else "stay close to the scores as given"
        notes.append(f"with as few as {counted(rows, 'row')}, the probabilities {effect}")
        warn(notes[0], f"; fit on {FEW_ROWS} or more, and better several hundred")
    elif learnt.trust < 1:
        notes.append(
            f"the map gains little on the scores as given, which keep {1 - learnt.trust:.0%} of "
            "the weight"
        )
    if lacking:
        notes.append(
            f"the rows lack {lacking:,} of the classes that the scores point to, as those of a "
            "sorted file do, so nothing is learnt about single classes, and the least risk stands"
        )
    if isinstance(learnt, softmax.SoftmaxMap) and learnt.none is not None:
        empty = counted(int((np.diff(evidence.truth.labels.indptr) == 0).sum()), "row")
        notes.append(f'"none of these" is one more class, learnt from {empty} with no label')
    if rows < offered:
        notes.append(f"{rows:,} of the {offered:,} rows were drawn at random and used")
    notes += [f"{title} are not probabilities" for title in squashed]
    notes += [
        f"{s.title} are taken as logits of a softmax" for s in evidence.sources if s.is_softmax
    ]
    notes += [
        f"{source.title} have columns for {len(source.nodes):,} of the nodes"
        for source in evidence.sources
        if source.nodes is not None
    ]
    if isinstance(learnt, marginal.MarginalMap):
        notes += _marginal_notes(learnt, evidence)
    return tuple(notes)


def _marginal_notes(learnt: marginal.MarginalMap, evidence: Evidence) -> list[str]:
    notes = []
    if any(source.kind.endswith("Softmax") for source in evidence.sources):
        notes.append("the softmax became marginals, as its classes are many or miss the truth")
    if always := int(np.count_nonzero(learnt.least)):
        notes.append(f"true in every row: {counted(always, 'node')}")
    if not learnt.emptiness:
        notes.append("no truth is empty")
    if learnt.floor is not None and (mass := learnt.floor.sum()):
        notes.append(f"rare labels that have no score share a mass of up to {mass:.3g} in a row")
    return notes
