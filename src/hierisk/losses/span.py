"""The span loss: each missed entity and each false one is charged whole."""

from __future__ import annotations

from collections.abc import Mapping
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
from hierisk.spaces.sequence.tags import tagging_of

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
        true, predicted = pair.spans()
        total = np.zeros(len(pair.starts) - 1)
        for name, spans, other in (("miss", true, predicted), ("false_alarm", predicted, true)):
            charges = self._by_type(name, pair.types)[spans.type] * ~spans.among(other)
            total += spans.sum_by_row(charges, pair.starts)
        return total

    def realised(self, truth: Matrix, prediction: Matrix, hierarchy: Hierarchy) -> NoReturn:
        raise HieriskError(_SEQUENCES_ONLY)

    def objective(self, posterior: BoundPosterior) -> NoReturn:
        raise HieriskError(_SEQUENCES_ONLY)

    def sequence_objective(self, posterior: PerPosition, trace: Trace) -> Spanned:
        if posterior.scheme is None:
            raise HieriskError(
                "the span loss needs to know the tag scheme; name it with ",
                Option("scheme", python="constraint=sequences.scheme(tags, name)"),
            )
        if not isinstance(posterior, Chained | Tabulated):
            trace.assume("assumed independent positions")
        trace.remarks.add("given well-formed tags")
        rows, tagging = posterior.rows, tagging_of(posterior.rows.symbols, posterior.scheme)
        miss, false_alarm = (self._by_type(name, tagging.types) for name in ("miss", "false_alarm"))
        spans, weights = span_probabilities(posterior, tagging), np.zeros(rows.values.shape)
        return Spanned(
            weights,
            rows.starts,
            tagging,
            spans,
            miss + false_alarm,
            false_alarm,
            rows.sum_by_row(spans.expected(miss, len(weights))),
        )

    def _by_type(self, name: str, types: tuple[str, ...]) -> Array:
        cost = getattr(self, name)
        if not isinstance(cost, dict):
            return np.full(len(types), float(cost))
        if lacking := [kind for kind in types if kind not in cost]:
            raise HieriskError(Option(name), f" has no value for the type {listing(lacking)}")
        return np.array([cost[kind] for kind in types], float)
