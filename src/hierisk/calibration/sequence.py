"""Calibrating a tagger: its positions by matrix scaling, and then its spans.

The first is a multinomial regression on a position's log-probabilities, shrunk towards temperature
scaling (Kull et al. 2019). Under a tag scheme it also sees a little context. Neighbours err
together, so spans are then still overconfident, and their logits get a map of their own.

Arrays here are (symbols, tokens), in which sums over the symbols are quick.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from hierisk._core.arrays import Array, frozen, quotient, stack
from hierisk._core.threads import map_chunks
from hierisk.calibration.checks import check_fit
from hierisk.calibration.learning import LEAST_ROWS, folds, too_few_rows
from hierisk.calibration.logistic import Fit, regress
from hierisk.errors import HieriskError, Option, counted, listing
from hierisk.objectives import Additive
from hierisk.posterior.sequence.kinds import Chained, PerPosition, Tabulated, check_scores
from hierisk.posterior.sequence.rows import SequenceBatch, as_symbols
from hierisk.posterior.sequence.spans import SpanMap, SpanProbabilities, spans_above
from hierisk.spaces.sequence.rule import Alphabet, Symbols
from hierisk.spaces.sequence.tags import EDGE, Tagging, tagging_of

_MOST_CELLS, _CHUNK_CELLS, _ENOUGH_ROWS = 2**20, 2**17, 100
_MOST_MIXED = 64
"""With more symbols than this, each gets only a bias, and no weights for the others' scores."""
_FLOOR, _RIDGE_PER_SYMBOL, _NUDGE = 1e-17, 3.0, 1e-5
_KNOTS = np.array([-14.0, -6, -4, -2, 0, 2, 4, 14])
_BIN, _KNOT_RIDGE = 0.125, 4.0
_CONTEXT = 4
_CLEARLY_MORE, _AT_LEAST = 5, 20


class Context(NamedTuple):
    """A token's surroundings. The spans that a tagger misses lie near those that it suspects."""

    is_inside: Array
    """Which symbols lie in a span."""
    low: Array
    high: Array
    """The range of each feature among the held-out rows, within which it is held."""

    def features(self, probabilities: Array, rows: SequenceBatch) -> Array:
        """The log-probability of a span before, after and on average; and the row's log length."""
        own, filled = np.log(probabilities[self.is_inside].sum(axis=0)), rows.lengths > 0
        first, lengths = rows.starts[:-1][filled], rows.lengths[filled]
        found, last = np.empty((_CONTEXT, len(own))), first + lengths - 1
        found[0, 1:], found[1, :-1] = own[:-1], own[1:]
        found[0, first], found[1, last] = own[first], own[last]
        found[2:] = np.repeat([np.add.reduceat(own, first) / lengths, np.log(lengths)], lengths, 1)
        return np.minimum(np.maximum(found, self.low[:, None]), self.high[:, None])


@dataclass(frozen=True, eq=False)
class PositionMap:
    """New logits are `sharpness * x + features @ weights + bias`, for log-probabilities x."""

    floor: float
    """The least probability among the held-out rows, to which lower ones are raised."""
    keeps_zeros: bool
    """Whether those rows had no score of 0, so that one in a new row rules its symbol out."""
    sharpness: float
    weights: Array
    """A row for each of the `features`, or none."""
    bias: Array
    coupling: float | None
    """The factor on a chain's transition scores; None if the positions were independent."""
    context: Context | None = None

    def features(self, probabilities: Array, rows: SequenceBatch) -> Array:
        """The log-probabilities, and then any context."""
        symbols, tokens = probabilities.shape
        found = np.empty((symbols + _CONTEXT * bool(self.context), tokens))
        raised = np.maximum(probabilities, self.floor, out=found[:symbols])
        if self.context:
            found[symbols:] = self.context.features(raised, rows)
        np.log(raised, out=raised)
        return found

    def logits(self, posterior: PerPosition) -> Array:
        probabilities, rows = _probabilities(posterior), posterior.rows
        features = self.features(probabilities, rows)
        if len(self.weights):  # not by BLAS, whose rounding depends on the number of rows
            weights = self.weights + self.sharpness * np.eye(*self.weights.shape)
            logits = np.einsum("fs,ft->st", weights, features)
        else:
            logits = self.sharpness * features[: len(self.bias)]
        logits += self.bias[:, None]
        if self.keeps_zeros and not probabilities.all():
            logits[probabilities == 0] = -np.inf
        return _within_alphabets(logits, rows)

    def apply(self, given: PerPosition) -> PerPosition:
        """In chunks that the processor's cache holds."""
        size = max(1, _CHUNK_CELLS * len(given) // max(1, given.rows.values.size))

        def work(start: int, stop: int) -> Array:
            return _values(
                given, self.logits(given if size >= len(given) else given.chunk(start, stop))
            )

        return self.posterior(given, stack(map_chunks(work, len(given), size, 1)))

    def posterior(self, given: PerPosition, values: Array) -> PerPosition:
        found = given.with_values(values)
        return found.with_links_times(self.coupling or 1) if isinstance(found, Chained) else found


@dataclass(frozen=True, eq=False)
class SequenceCalibration:
    symbols: tuple[Any, ...]
    """The name of each column, or those of each position."""
    logits: bool
    """Whether the scores came as logits."""
    positions: PositionMap | None = None
    spans: SpanMap | None = None
    was_padded: bool = False
    """Whether some of the positions given were left out, by a mask or as later pieces of words."""

    @property
    def is_unchanged(self) -> bool:
        return self.positions is None

    @property
    def summary(self) -> str:
        if (learnt := self.positions) is None:
            return "no map: the scores are taken as they come"
        method = "matrix" if len(learnt.weights) else "temperature"
        bias = " with a bias for each symbol" * (bool(learnt.bias.any()) and method != "matrix")
        return f"{method} scaling of each position{bias}" + ", and a map for spans" * bool(
            self.spans
        )

    def in_order(self, given: PerPosition) -> PerPosition:
        """The scores with their columns as at fitting. Those of another kind are refused."""
        (symbols, alphabets), rows = as_symbols(self.symbols), given.rows
        assert symbols is not None
        _refuse_joint(given)
        if self.positions and (self.positions.coupling is not None) != _is_linked(given):
            kinds = "independent positions", "a chain with transition scores or a rule"
            then, now = kinds if _is_linked(given) else kinds[::-1]
            raise HieriskError(f"the decoder was fitted on {then}, and is given {now}; fit again")
        if (rows.symbols, rows.alphabets) == (symbols, alphabets):
            return given
        places = list(map(Alphabet(rows.symbols).find, symbols))
        if None in places or len(places) != len(rows.symbols) or rows.alphabets != alphabets:
            raise HieriskError(
                f"the decoder was fitted for the {len(symbols)} symbols {listing(symbols, 10)}, "
                f"but these scores are for the {len(rows.symbols)} symbols "
                f"{listing(rows.symbols, 10)}; fit a decoder for them"
            )
        return given.with_columns(np.array(places), symbols)

    def apply(self, given: PerPosition) -> PerPosition:
        if self.positions is None:
            return given
        found = self.positions.apply(given)
        return (
            found
            if self.spans is None or found.scheme is None
            else replace(found, span_map=self.spans)
        )


class LearntTagger(NamedTuple):
    calibration: SequenceCalibration
    given: PerPosition
    """The rows that were used, shuffled."""
    truth: Array
    held_out: PerPosition
    """Their out-of-fold probabilities."""
    notes: tuple[str, ...]


def uncalibrated(given: PerPosition, logits: bool) -> SequenceCalibration:
    rows = given.rows
    was_padded = rows.given_lengths is not None and bool(
        rows.given_lengths.sum() > len(rows.values)
    )
    return SequenceCalibration(rows.alphabets or rows.symbols, logits, was_padded=was_padded)


def checked_truth(given: PerPosition, truth: Array) -> tuple[Array, tuple[str, ...]]:
    """The truth as the tag scheme spells it, and notes. It is refused if it fits other scores."""
    _refuse_joint(given)
    rows, notes = given.rows, list[str]()
    if not len(truth):
        raise too_few_rows(0)
    some = np.random.default_rng(0).permutation(len(truth))[: _MOST_CELLS // len(rows.symbols)]
    marginals, each = given.marginals[some], np.arange(len(rows.symbols))
    _check_order(marginals.argmax(axis=1), truth[some], rows.symbols)
    notes += check_fit([("the scores", marginals)], truth[some, None] == each)
    if given.scheme is None:
        return truth, tuple(notes)
    tagging = tagging_of(rows.symbols, given.scheme)
    spans = tagging.spans(truth, rows.starts)
    if not len(spans.start):
        raise HieriskError("the truth has no span, so there is nothing to fit the decoder to")
    if absent := [kind for at, kind in enumerate(tagging.types) if at not in spans.type]:
        notes.append(f"the truth has no span of type {listing(absent)}, which is taken to be rare")
    spelt = tagging.spell(spans, rows.starts)
    spelt = np.where((spelt < 0) | (tagging.type[truth] < 0), truth, spelt)
    if mended := int((spelt != truth).sum()):
        notes.append(f"{counted(mended, 'true tag')} had to be spelt anew for {tagging.name}")
    return spelt, tuple(notes)


def learn_tagger(whole: PerPosition, labels: Array, logits: bool) -> LearntTagger:
    order = np.random.default_rng(0).permutation(np.flatnonzero(whole.rows.lengths))
    if len(order) < LEAST_ROWS:
        raise too_few_rows(len(order))
    cells = whole.rows.lengths[order].cumsum() * len(whole.rows.symbols)
    used = order[: max(_ENOUGH_ROWS, int(np.searchsorted(cells, _MOST_CELLS)))]
    given, truth = whole.take(used), labels[whole.rows.tokens_of(used)]
    notes = (f"{len(used):,} of the rows were enough",) * (len(used) < len(order))
    positions, held_out = _learn_positions(given, truth)
    calibration = replace(uncalibrated(whole, logits), positions=positions)
    if given.scheme is not None:
        span_map, spans = _learn_spans(
            held_out, truth, tagging_of(given.rows.symbols, given.scheme)
        )
        calibration, held_out = replace(calibration, spans=span_map), replace(held_out, spans=spans)
    return LearntTagger(calibration, given, truth, held_out, notes)


def _refuse_joint(given: PerPosition) -> None:
    if isinstance(given, Tabulated):
        raise HieriskError("a fitted decoder takes logits, marginals or a Chain, and not a Joint")


def _is_linked(given: PerPosition) -> bool:
    return isinstance(given, Chained) and given.is_linked


def _probabilities(posterior: PerPosition) -> Array:
    """Of each position on its own: a chain's links are left aside."""
    if not isinstance(posterior, Chained):
        return np.array(posterior.marginals.T, np.float64, order="C")
    check_scores(posterior.rows, "emission score")
    return _softmax(np.array(posterior.rows.values.T, np.float64, order="C").clip(-1e300))


def _softmax(logits: Array) -> Array:
    values = logits - logits.max(axis=0)
    np.exp(values, out=values)
    return np.divide(values, values.sum(axis=0), out=values)


def _values(like: PerPosition, logits: Array) -> Array:
    """What a posterior of this kind holds for these logits, (tokens, symbols)."""
    return np.ascontiguousarray((logits if isinstance(like, Chained) else _softmax(logits)).T)


def _within_alphabets(logits: Array, rows: SequenceBatch) -> Array:
    if rows.alphabets is None:
        return logits
    return np.where(rows.own_index[rows.positions].T < 0, -np.inf, logits)


def _check_order(top: Array, truth: Array, symbols: Symbols) -> None:
    """A map would learn any order of the symbols, and then decode under the wrong names."""
    from scipy.optimize import linear_sum_assignment

    seen, codes = np.unique([truth, top], return_inverse=True)
    confusion = scipy.sparse.coo_array(
        (np.ones(len(top)), tuple(codes.reshape(2, -1))), (len(seen),) * 2
    )
    counts = confusion.toarray()
    true, scored = linear_sum_assignment(counts + 0.5 * np.eye(len(seen)), maximize=True)
    # The commonest symbol is right by chance, and only symbols that both sides use can be swapped.
    moved = (true != scored) & (counts.sum(axis=1)[scored] > 0)
    matched, kept = counts[true, scored] * moved, counts.diagonal()[moved].sum()
    is_most = 2 * matched.sum() > counts[moved].sum()
    if is_most and matched.sum() > _CLEARLY_MORE * kept + _AT_LEAST:
        at = int(matched.argmax())
        raise HieriskError(
            f"where the truth is {symbols[seen[at]]!r}, the scores mostly say "
            f"{symbols[seen[scored[at]]]!r}, and the truth fits them far better with its symbols "
            "in another order; give the truth by name, and check the order of the ",
            Option("symbols"),
        )


def _learn_positions(given: PerPosition, truth: Array) -> tuple[PositionMap, PerPosition]:
    """The map, and the out-of-fold posterior. More than a temperature must earn its place."""
    probabilities, rows, width = _probabilities(given), given.rows, len(given.rows.symbols)
    is_whole = bool(probabilities.all())
    floor = max(probabilities[probabilities > 0].min() / (1 if is_whole else 2), _FLOOR)
    coupling = 1.0 if _is_linked(given) else None
    start = PositionMap(floor, is_whole, 1, np.zeros((0, width)), np.zeros(width), coupling)
    likelihood = _Likelihood.of(given, truth, start.features(probabilities, rows))
    plain = likelihood.maximiser(start, None)(each := np.arange(len(rows)))
    if width > _MOST_MIXED:
        fit = likelihood.maximiser(plain, probabilities[:0])
    else:
        mixed = replace(plain, context=_context(given, probabilities.clip(floor)))
        fit = likelihood.maximiser(mixed, mixed.features(probabilities, rows))
    full, parts = fit(each), [each[fold] for fold in folds(len(each))]
    logits = np.hstack([fit(np.delete(each, part)).logits(given.take(part)) for part in parts])
    rivals = (plain, plain.logits(given)), (full, logits)
    # The temperature is measured on the rows that chose it, which flatters it by about 1.
    costs = [likelihood.cost(logits, learnt.coupling)[0] for learnt, logits in rivals]
    learnt, logits = rivals[bool(costs[1] < costs[0] + 1)]
    return learnt, learnt.posterior(given, _values(given, logits))


def _context(given: PerPosition, probabilities: Array) -> Context | None:
    if given.scheme is None:
        return None
    is_inside, far = (
        tagging_of(given.rows.symbols, given.scheme).type[:EDGE] >= 0,
        np.full(1, np.inf),
    )
    features = Context(is_inside, -far, far).features(probabilities, given.rows)
    return Context(is_inside, features.min(axis=1), features.max(axis=1))


@dataclass(frozen=True)
class _Likelihood:
    """Of the true strings."""

    given: PerPosition
    logs: Array
    truth: Array
    counts: Array
    """What each row counts for: 0 if it is left out, or if its chain rules its truth out."""
    links: Array
    """What a chain's transitions add to the score of each row's truth."""

    @classmethod
    def of(cls, given: PerPosition, truth: Array, logs: Array) -> _Likelihood:
        rows, links = given.rows, np.zeros(len(given))
        if isinstance(given, Chained):
            links = -Additive(np.zeros(rows.values.shape), rows.starts, chain=given).risk(truth)
        if not (counts := np.isfinite(links)).any():
            raise HieriskError("the chain's transitions or its rule forbid every true sequence")
        return cls(given, logs, truth, counts, np.where(counts, links, 0))

    def cost(self, logits: Array, coupling: float | None) -> tuple[float, Array]:
        """Minus the log-likelihood, and its slope in the logits."""
        rows, counts = self.given.rows, self.counts[self.given.rows.owners]
        logits, true = _within_alphabets(logits, rows), (self.truth, np.arange(len(self.truth)))
        if coupling is None:
            logits = logits - logits.max(axis=0)
            slope = np.exp(logits)
            totals = slope.sum(axis=0)
            slope *= counts / totals
            total = counts @ np.log(totals)
        else:
            assert isinstance(self.given, Chained)
            chain = self.given.with_values(logits.T).with_links_times(coupling)
            slope, total = chain.marginals.T * counts, self.counts @ chain.log_partition
            total -= coupling * (self.counts @ self.links)
        slope[true] -= counts
        return float(total - counts @ logits[true]), slope

    def maximiser(
        self, start: PositionMap, features: Array | None
    ) -> Callable[[Array], PositionMap]:
        """A function from rows to the best map for them, each search starting from the last.

        It has a bias and weights for the `features`, (features, tokens); with None, neither.
        """
        from scipy.optimize import minimize

        logs, width = self.logs, len(self.logs)
        given = logs[:0] if features is None else features
        centre, spread = given.mean(axis=1), given.std(axis=1) + 0.1
        design = np.vstack([(given - centre[:, None]) / spread[:, None], np.ones(logs.shape[1])])
        ridge = np.append(np.full(len(centre), _RIDGE_PER_SYMBOL * width), 1)
        if features is None:
            design, ridge = design[:0], ridge[:0]
        # In these units every direction matters about as much, and the search takes few steps.
        p = scipy.special.softmax(start.sharpness * logs, axis=0)
        curvatures = [(design * doubt) @ design.T + np.diag(ridge) for doubt in p * (1 - p)]
        turns = np.linalg.inv(np.linalg.cholesky(curvatures))
        variance = (p * logs**2).sum() - ((p * logs).sum(axis=0) ** 2).sum()
        units = np.array([variance + 1, len(self.counts)]) ** -0.5
        origin, last = (
            np.array([start.sharpness, np.log(start.coupling or 1)]),
            np.zeros(2 + width * len(ridge)),
        )

        def unpacked(at: Array) -> tuple[float, float | None, Array]:
            sharpness, exponent = origin + units * at[:2]
            mix = np.einsum("kji,kj->ki", turns, at[2:].reshape(width, len(ridge)))
            return float(sharpness), start.coupling and float(np.exp(exponent)), mix

        def cost(at: Array, own: _Likelihood) -> tuple[float, Array]:
            sharpness, coupling, mix = unpacked(at)
            logits = sharpness * logs + mix @ design
            (value, slope), to_links = own.cost(logits, coupling), 0.0
            if coupling is not None:
                to_links = (own.cost(logits, coupling * (1 + _NUDGE))[0] - value) / _NUDGE
            # A weak pull towards the scores as they came keeps a flawless sample from certainty.
            pull = np.array([sharpness - 1, np.log(coupling or 1)])
            to_scales = units * (np.array([np.vdot(slope, logs), to_links]) + pull)
            to_mix = np.einsum("kji,ki->kj", turns, slope @ design.T + ridge * mix)
            return value + ((ridge * mix**2).sum() + pull @ pull) / 2, np.append(to_scales, to_mix)

        def fit(rows: Array) -> PositionMap:
            own = replace(
                self, counts=self.counts * (np.bincount(rows, None, len(self.counts)) > 0)
            )
            options = {"maxiter": 100, "gtol": 0.05}
            last[:] = minimize(cost, last, (own,), "L-BFGS-B", jac=True, options=options).x
            sharpness, coupling, mix = unpacked(last)
            weights = (mix[:, : len(centre)] / spread).T
            bias = mix[:, len(centre) :].sum(axis=1) - centre @ weights
            return replace(
                start, sharpness=sharpness, weights=frozen(weights), bias=bias, coupling=coupling
            )

        return fit


def _learn_spans(
    held_out: PerPosition, truth: Array, tagging: Tagging
) -> tuple[SpanMap, SpanProbabilities]:
    """The map, and the out-of-fold probabilities. The regression is on counts in narrow bins."""
    starts, centres = held_out.rows.starts, np.arange(_KNOTS[0], _KNOTS[-1] + _BIN, _BIN)
    spans = spans_above(held_out, tagging, scipy.special.expit(_KNOTS[0]))
    true, parts, tallies = tagging.spans(truth, starts), [], []
    for fold in folds(len(held_out)):
        first, stop = starts[fold.start], starts[fold.stop]
        parts.append(spans.between(first, stop))
        own = true.take((true.start >= first) & (true.start < stop))
        is_true = (
            parts[-1].listed().among(own._replace(start=own.start - first, end=own.end - first))
        )
        logits = scipy.special.logit(parts[-1].probabilities).clip(max=_KNOTS[-1])
        kept = logits >= _KNOTS[0]
        bins = ((logits[kept] - _KNOTS[0]) / _BIN).round().astype(int) + len(centres) * is_true[
            kept
        ]
        others = len(own.start) - is_true[kept].sum(), (stop - first) * spans.types
        tallies.append(np.append(np.bincount(bins, minlength=2 * len(centres)), others))

    def features(logits: Array) -> Array:
        # A bend changes the slope on its far side from the middle.
        bends = [np.maximum((logits - knot) * (1 if knot >= 0 else -1), 0) for knot in _KNOTS[1:-1]]
        return np.column_stack([logits, *bends, np.ones(len(logits))])

    def fit(tally: Array) -> SpanMap:
        design, is_true = features(np.tile(centres, 2)), np.repeat([False, True], len(centres))
        start = Fit(np.eye(1, design.shape[1])[0])
        weights = regress(design, is_true, tally[:-2], _KNOT_RIDGE, start).weights
        rising = np.maximum.accumulate(features(_KNOTS) @ weights - 0.01 * _KNOTS) + 0.01 * _KNOTS
        return SpanMap(_KNOTS, rising, float(quotient(tally[-2], tally[-1], 0)))

    total = np.sum(tallies, axis=0)
    mapped = [
        fit(total - own)(part).probabilities for own, part in zip(tallies, parts, strict=True)
    ]
    learnt = fit(total)
    return learnt, spans._replace(probabilities=stack(mapped), unlisted=learnt.unlisted)
