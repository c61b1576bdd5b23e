"""The span loss: each missed entity and each false one is charged whole."""

from __future__ import annotations

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from hierisk._core.arrays import Array, Matrix
from hierisk.errors import HieriskError, Option, listing
from hierisk.inputs.tags import TagsLike, read_tag_pair
from hierisk.losses.base import BuiltInLoss
from hierisk.objectives import Spanned
from hierisk.posterior.bound import BoundPosterior, Trace
from hierisk.posterior.sequence.kinds import Chained, PerPosition, Tabulated
from hierisk.posterior.sequence.spans import span_probabilities
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.sequence.tags import Spans, Tagging, tagging_of

_SEQUENCES_ONLY = "Span is a loss for decode_sequences; on a hierarchy use losses.Hamming"


@dataclass(frozen=True, eq=False)
class Span(BuiltInLoss):
    """Each missed span costs `miss`, and each false positive span `false_alarm`.

    A span is right only with the exact start, end and type. Each cost is one number, or a mapping
    from every type. Decoding needs a tag scheme among the rules, and takes the truth to be well
    formed in it.

    Examples:
        >>> import hierisk as hr
        >>> hr.losses.Span(miss=3)([["B-PER", "I-PER"]], [["B-PER", "O"]])
        array([4.])
        >>> rule, marginals = hr.sequences.bio(["O", "B-PER"]), [[[0.7, 0.3]]]
        >>> hr.decode_sequences(marginals, rule, loss=hr.losses.Span(miss=3)).to_symbols()
        [['B-PER']]
    """

    miss: float | Mapping[str, float] = 1
    false_alarm: float | Mapping[str, float] = 1

    lists_spans = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("miss", "false_alarm"):
            if isinstance(getattr(self, name), tuple):
                raise HieriskError(Option(name), " must be one number, or a mapping from types")

    def __call__(self, y_true: TagsLike, y_pred: TagsLike, h: Any = None) -> Array:  # type: ignore[override]
        """The loss of each row, (rows,), from a list of tags for each."""
        if h is not None:
            raise HieriskError(_SEQUENCES_ONLY)
        pair = read_tag_pair(y_true, y_pred)
        return self.of_counts(span_counts(*pair.spans(), pair.starts, pair.types), pair.types)

    def of_counts(self, counts: tuple[Array, Array, Array], types: tuple[str, ...]) -> Array:
        """The loss of each row, from its `span_counts`."""
        (hits, predicted, true), (miss, false_alarm) = counts, self._costs(types)
        return np.asarray((true - hits) @ miss + (predicted - hits) @ false_alarm)

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> NoReturn:
        raise HieriskError(_SEQUENCES_ONLY)

    def objective(self, posterior: BoundPosterior) -> NoReturn:
        raise HieriskError(_SEQUENCES_ONLY)

    def sequence_objective(self, posterior: PerPosition, trace: Trace) -> Spanned:
        return span_objective(posterior, trace, *self._costs(tagging_for(posterior).types))

    def _costs(self, types: tuple[str, ...]) -> tuple[Array, Array]:
        return self._by_type("miss", types), self._by_type("false_alarm", types)

    def _by_type(self, name: str, types: tuple[str, ...]) -> Array:
        cost = getattr(self, name)
        if not isinstance(cost, dict):
            return np.full(len(types), float(cost))
        if lacking := [kind for kind in types if kind not in cost]:
            raise HieriskError(Option(name), f" has no value for the type {listing(lacking)}")
        return np.array([cost[kind] for kind in types], float)


def span_counts(
    true: Spans, predicted: Spans, starts: Array, types: Sized
) -> tuple[Array, Array, Array]:
    """The right, the predicted and the true spans of each row and type, each (rows, types)."""
    hits, size = predicted.take(predicted.among(true)), len(types)
    return hits.counts(starts, size), predicted.counts(starts, size), true.counts(starts, size)


def tagging_for(posterior: PerPosition, user: str = "the span loss") -> Tagging:
    if posterior.scheme is None:
        raise HieriskError(
            f"{user} needs to know the tag scheme; name it with ",
            Option("scheme", python="the rule sequences.scheme(tags, name)"),
        )
    return tagging_of(posterior.rows.symbols, posterior.scheme)


def span_objective(
    posterior: PerPosition, trace: Trace, miss: Array, false_alarm: Array
) -> Spanned:
    """The risk of any tagging, given what a missed and a false span of each type cost."""
    if not isinstance(posterior, Chained | Tabulated):
        trace.assume("assumed independent positions")
    trace.remarks.add("given well-formed tags")
    rows, tagging = posterior.rows, tagging_for(posterior)
    spans, weights = span_probabilities(posterior, tagging), np.zeros(rows.values.shape)
    offset = rows.sum_by_row(spans.expected(miss, len(weights)))
    return Spanned(weights, rows.starts, tagging, spans, miss + false_alarm, false_alarm, offset)
