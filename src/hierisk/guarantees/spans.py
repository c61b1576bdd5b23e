"""The nested families of taggings from which a guarantee on spans chooses.

Whole sequences are the exchangeable rows, since the spans of one sequence err together.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import cast

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk.errors import HieriskError, Option, listing, suggestion
from hierisk.guarantees.curves import Cells, Curve, Steps
from hierisk.guarantees.family import NEVER
from hierisk.guarantees.kinds import Guarantee, SpanCoverage
from hierisk.losses.span import tagging_for
from hierisk.objectives import Spanned
from hierisk.posterior.sequence.kinds import PerPosition
from hierisk.posterior.sequence.spans import SpanProbabilities, span_probabilities
from hierisk.solvers import table
from hierisk.solvers.base import Language, SolverContext
from hierisk.spaces.hierarchy import flat_hierarchy
from hierisk.spaces.sequence.standard import scheme
from hierisk.spaces.sequence.tags import EDGE, SchemeName, Spans, Tagging, neighbours

_POWER = 3
"""Of overlapping spans, those with the greatest sum of this power of their probability stand."""


@dataclass(frozen=True, eq=False)
class SpanFamily:
    """Disjoint candidate spans, each predicted if its probability is above the threshold.

    Spans of the types that do not count are added where they are likely and there is room.
    """

    guarantee: Guarantee
    tagging: Tagging

    @cached_property
    def context(self) -> SolverContext[Language]:
        tags, name = self.tagging.tags, cast(SchemeName, self.tagging.name)
        return SolverContext(Language(scheme(tags, name), tags), np.inf, table.solve)

    @cached_property
    def weights(self) -> Array:
        """What a span of each type counts for."""
        types = self.tagging.types
        for kind in self.guarantee.labels or ():
            if kind not in types:
                raise HieriskError(
                    Option("labels"),
                    f" names the unknown type {kind!r}{suggestion(kind, types)}; the types are "
                    f"{listing(types)}",
                )
        return self.guarantee.weights(flat_hierarchy(len(types), types))

    def items(self, posterior: PerPosition) -> tuple[Spans, Array]:
        """What comes on as the threshold falls, and the level of each."""
        listed = span_probabilities(posterior, self.tagging)
        sharpened = listed._replace(probabilities=listed.probabilities**_POWER)
        candidates = self._heaviest(posterior, sharpened, self.weights > 0, 0)
        return candidates, listed.of(candidates)

    def cells(self, items: Spans, levels: Array, true: Spans, starts: Array) -> Cells:
        """What can change each row's loss, with types for columns."""
        if not self.guarantee.wants_more:
            return Cells(items.rows(starts), items.type, levels, items.among(true))
        level = self._levels_of(true, items, levels)
        return Cells(true.rows(starts), true.type, level, np.ones(len(level), bool))

    def steps(self, cells: Cells, rows: int) -> Steps:
        return Steps.of(self.guarantee, cells, rows, self.weights, self.weights > 0)

    def predict(self, posterior: PerPosition, thresholds: Array) -> Array:
        """The tags at each row's threshold. The posterior should hold its `spans`."""
        (items, levels), starts = self.items(posterior), posterior.rows.starts
        spans = items.take(levels > thresholds[items.rows(starts)])
        if not self.weights.all():
            listed = span_probabilities(posterior, self.tagging)
            others = self._heaviest(posterior, listed, self.weights == 0, 0.5)
            taken = np.append(0, np.cumsum(spans.owners(starts[-1]) >= 0))
            others = others.take(taken[others.start] == taken[others.end])
            spans = Spans(*map(np.append, spans, others))
        return self.tagging.spell(spans, starts)

    def measure(self, true: Spans, predicted: Spans, starts: Array) -> tuple[Array, Array]:
        """What each row of some predictions counts for, and its loss."""
        true, predicted = (each.take(self.weights[each.type] > 0) for each in (true, predicted))
        found = true.take(self._is_found(true, predicted, starts[-1]))
        hits, said, wanted = (
            s.sum_by_row(self.weights[s.type], starts) for s in (found, predicted, true)
        )
        weight, loss = self.guarantee.terms(hits, said, wanted, said > 0).T
        return weight, loss

    def _is_found(self, true: Spans, predicted: Spans, tokens: int) -> Array:
        return true.among(predicted)

    def _levels_of(self, true: Spans, items: Spans, levels: Array) -> Array:
        level = np.full(len(true.start), NEVER)
        level[true.among(items)] = levels[items.among(true)]
        return level

    def _heaviest(
        self, posterior: PerPosition, spans: SpanProbabilities, types: Array, charge: float
    ) -> Spans:
        """The disjoint spans of these types with the greatest sum of probability less charge."""
        rows, charges = posterior.rows, np.where(types, charge, 1.0)
        free, offset = np.zeros(rows.values.shape), np.zeros(len(rows))
        objective = Spanned(free, rows.starts, self.tagging, spans, 1.0 * types, charges, offset)
        return self.tagging.spans(self.context.solve(objective).labels, rows.starts)


class CoverageFamily(SpanFamily):
    """Tokens are masked by their probability of lying in a counted span. Each run is one span."""

    def items(self, posterior: PerPosition) -> tuple[Spans, Array]:
        levels, tokens = self._by_type(posterior).sum(axis=1), np.arange(len(posterior.rows.values))
        return Spans(tokens, tokens + 1, 0 * tokens), levels.clip(0, 1)

    def predict(self, posterior: PerPosition, thresholds: Array) -> Array:
        rows, by_type = posterior.rows, self._by_type(posterior)
        is_masked = by_type.sum(axis=1).clip(0, 1) > thresholds[rows.owners]
        before, after = neighbours(1 * is_masked, rows.starts)
        first, last = (np.flatnonzero(is_masked & (beside != 1)) for beside in (before, after))
        totals = np.add.reduceat(by_type * is_masked[:, None], first) if len(first) else by_type[:0]
        kind = np.where(self.can_be_long & (self.weights > 0), totals, -1).argmax(axis=1)
        return self.tagging.spell(Spans(first, last + 1, kind), rows.starts)

    def steps(self, cells: Cells, rows: int) -> Steps:
        own = super().steps(cells, rows)
        if self.guarantee.average == "micro":
            return own
        pooled = replace(self, guarantee=replace(self.guarantee, average="micro"))  # type: ignore[call-arg]
        return _WorseOfBoth(**vars(own), pooled=pooled.steps(cells, rows))

    @cached_property
    def can_be_long(self) -> Array:
        """For each type, whether the tags can spell a span of any length."""
        return _can_spell(self.tagging, (1, 2, 3))

    def _by_type(self, posterior: PerPosition) -> Array:
        is_of = self.tagging.type[:EDGE, None] == np.arange(len(self.weights))
        return np.einsum("ts,sk->tk", posterior.marginals, 1.0 * is_of * (self.weights > 0))

    def _levels_of(self, true: Spans, items: Spans, levels: Array) -> Array:
        level, owner = np.ones(len(true.start)), true.owners(len(levels))
        np.minimum.at(level, owner[owner >= 0], levels[owner >= 0])
        return level

    def _is_found(self, true: Spans, predicted: Spans, tokens: int) -> Array:
        owner = predicted.owners(tokens)
        return np.asarray((owner[true.start] >= 0) & (owner[true.start] == owner[true.end - 1]))


@dataclass(frozen=True)
class _WorseOfBoth(Steps):
    """The mean loss over rows, or the share of all spans that are missed where that is greater.

    Lists of names then cannot hide behind the many rows with one. A greater loss keeps the proof.
    """

    pooled: Steps

    def curve(self, weights: Array, thresholds: Array | None = None, cap: float = 1) -> Curve:
        thresholds, own = super().curve(weights, thresholds, cap)
        every = self.pooled.curve(weights, thresholds, 0).sums
        return Curve(
            thresholds, own._replace(wl=own.wl.clip(own.w * quotient(every.wl, every.w, 0)))
        )


def span_family(guarantee: Guarantee, posterior: PerPosition) -> SpanFamily:
    user = f"a guarantee of {guarantee.measure} on sequences"
    return _family(guarantee, tagging_for(posterior, user))


@lru_cache(maxsize=16)
def _family(guarantee: Guarantee, tagging: Tagging) -> SpanFamily:
    if not _can_spell(tagging, (0,)).any():
        raise HieriskError(f"a guarantee of {guarantee.measure} needs spans, and the tag O")
    if not isinstance(guarantee, SpanCoverage):
        return SpanFamily(guarantee, tagging)
    family = CoverageFamily(guarantee, tagging)
    if not family.weights[family.can_be_long].any():
        raise HieriskError("span coverage needs a counted type whose tags can spell any length")
    return family


def _can_spell(tagging: Tagging, lengths: tuple[int, ...]) -> Array:
    """For each type, whether there are tags for its spans of these lengths; at 0, for no span."""

    def can(kind: int, length: int) -> bool:
        span = Spans(*np.array([[0], [length], [kind]]))
        return bool(tagging.spell(span, np.array([0, length + 1])).min() >= 0)

    return np.array([all(can(k, n) for n in lengths) for k in range(len(tagging.types))], bool)
