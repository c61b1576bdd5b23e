"""The result of decoding sequences."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hierisk._core.arrays import Array, stack
from hierisk._core.display import abridged
from hierisk._core.threads import map_chunks
from hierisk.decoding.decision import Candidate, Decision
from hierisk.errors import HieriskError, Option
from hierisk.posterior.sequence.kinds import PerPosition
from hierisk.posterior.sequence.spans import rows_per_chunk, span_probabilities
from hierisk.spaces.sequence.tags import tagging_of

_WITNESSES = 256


class Entity(NamedTuple):
    """A span that covers `start:end` of a row, and the probability that it is exactly right."""

    start: int
    end: int
    type: str
    probability: float


class Retained:
    """The posterior of a decision. It is not copied, so a sample shows if its array was reused."""

    def __init__(self, posterior: PerPosition) -> None:
        self._posterior = posterior.chunk(0, len(posterior.rows))
        self._witness = self._sample()

    def _sample(self) -> bytes:
        values = self._posterior.rows.values
        return values[:: 1 + len(values) // _WITNESSES].tobytes()

    @property
    def scheme(self) -> str | None:
        return self._posterior.scheme

    @property
    def posterior(self) -> PerPosition:
        if self._sample() != self._witness:
            raise HieriskError(
                "the scores have been overwritten since they were decoded; call to_spans() before "
                "that, or decode a copy"
            )
        return self._posterior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SequenceDecision(Decision):
    """A `Decision` in which `labels[r]` is the symbol indices of row r, and `nodes` the symbols.

    Examples:
        >>> import hierisk as hr
        >>> hr.decode_sequences([[[0.8, 0.2], [0.3, 0.7]]], symbols=["a", "b"]).to_symbols()
        [['a', 'b']]
    """

    by_position: bool
    starts: Array
    ranked_labels: Array
    ranked_risks: Array
    retained: Retained | None = None
    documents: tuple[Hashable, ...] | None = None
    """With `documents`: the text that each row is."""
    _accepted: Array | None = None

    _RISKS = (*Decision._RISKS, "ranked_risks")

    @property
    def accepted(self) -> Array:
        """For each row, whether its labels stand.

        Under `SelectiveAccuracy`, those of the other rows are only a suggestion.
        """
        return np.ones(len(self), bool) if self._accepted is None else self._accepted

    @property
    def is_selective(self) -> bool:
        return self._accepted is not None

    def to_symbols(self) -> list[list[Hashable]]:
        """Each row's symbols, by name."""
        return [self._spell(labels) for labels in self.labels]

    def to_spans(self) -> list[list[Entity]]:
        """Each row's spans, from the left, with their probabilities.

        The probabilities are given that the truth is well formed in the rule's tag scheme, and
        marginals alone are taken as independent. Without a scheme, any tag may open a span.
        A fitted decoder calibrates them.

        Examples:
            >>> import hierisk as hr
            >>> rule = hr.sequences.bio(["O", "B-PER", "I-PER"])
            >>> hr.decode_sequences([[[0, 1, 0], [0.25, 0, 0.75]]], rule).to_spans()
            [[Entity(start=0, end=2, type='PER', probability=0.7...)]]
        """
        if self.retained is None:
            raise HieriskError(
                "spans need tags; name the columns with ",
                Option("symbols", python="sequences.scheme(tags, name)"),
            )
        posterior, starts = self.retained.posterior, self.starts
        tagging = tagging_of(posterior.rows.symbols, posterior.scheme)
        labels = posterior.rows.from_own_indices(self.ranked_labels[0])

        def work(first: int, stop: int) -> Array:
            chunk = posterior.chunk(first, stop)
            own = tagging.spans(labels[starts[first] : starts[stop]], chunk.rows.starts)
            return span_probabilities(chunk, tagging).of(own)

        size = rows_per_chunk(posterior.rows)
        probabilities, spans = (
            stack(map_chunks(work, len(self), size, None)),
            tagging.spans(labels, starts),
        )
        shift = starts[np.searchsorted(starts, spans.start, "right") - 1]
        columns = (
            spans.start - shift,
            spans.end - shift,
            np.array(tagging.types, object)[spans.type],
            probabilities,
        )
        found = list(map(Entity, *(column.tolist() for column in columns)))
        return [found[a:b] for a, b in pairwise(np.searchsorted(spans.start, starts).tolist())]

    def k_best(self, row: int) -> list[Candidate]:
        """A row's best valid outputs, best first: as many as `k` asked for, or all there are."""
        row = range(len(self))[row]
        strings = self.ranked_labels[:, self.starts[row] : self.starts[row + 1]]
        return [
            Candidate(labels, self._spell(labels), float(risk))
            for labels, risk in zip(strings, self.ranked_risks[:, row], strict=True)
            if risk < np.inf
        ]

    def to_sets(self) -> list[set[Hashable]]:
        """Each row as a set of (position, symbol) pairs."""
        return [set(enumerate(symbols)) for symbols in self.to_symbols()]

    def to_frame(self, *, long: bool = False) -> Any:
        """A Polars frame with each row's list of labels, or with `long` one row for each token."""
        import polars as pl

        labels = pl.Series("labels", self.to_symbols() or [[]], strict=False).head(len(self))
        ids = np.arange(len(self)) if self.documents is None else list(self.documents)
        frame = pl.DataFrame({"id": ids, "labels": labels}, strict=False)
        verdicts = [pl.Series("accepted", self.accepted)] * self.is_selective
        if not long:
            return frame.with_columns(risk=self.risk, optimal=self.optimal).hstack(verdicts)
        tokens = frame.select(
            "id", position=pl.int_ranges(pl.col("labels").list.len()), label="labels"
        ).hstack(verdicts)
        return tokens.explode("position", "label", empty_as_null=False)

    def _describe(self, row: int) -> str:
        verdict = "" if self.accepted[row] else "(not accepted) "
        return verdict + abridged(self._spell(self.labels[row]), " ", most=24)

    def _spell(self, labels: Array) -> list[Hashable]:
        names: Any = self.nodes
        if self.by_position:
            return [alphabet[index] for alphabet, index in zip(names, labels.tolist(), strict=True)]
        return [names[index] for index in labels.tolist()]
