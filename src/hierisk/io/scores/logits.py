"""Logits that become probabilities together, in one softmax or in one for each set of siblings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array

from hierisk._core.arrays import Array, Matrix, is_sparse
from hierisk.errors import HieriskError, Option, counted, listing, note
from hierisk.io.scores.blocks import ScoreOptions, Scores
from hierisk.pipeline import Batch
from hierisk.spaces.columns import Origin

if TYPE_CHECKING:
    from hierisk.spaces.hierarchy import Hierarchy


class NormalisedScores:
    def __init__(self, logits: Scores, h: Hierarchy | None, options: ScoreOptions) -> None:
        self.nodes, self.columns = logits.nodes, logits.columns
        self._logits, self._h, self._options = logits, h, options
        self._listed: Array | None = None
        """The columns that a long file has."""

    def batches(self) -> Iterator[Batch]:
        for batch in self._logits.batches():
            origin, values = Origin(ids=batch.ids), batch.values
            normalise = self._from_long if is_sparse(values) else self._normalised
            yield replace(batch, values=normalise(values, origin))

    def _normalised(self, logits: Array, origin: Origin) -> Array:
        from hierisk.posterior import softmax  # loads numba

        softmax.refuse_probabilities(logits[:, ~np.isneginf(logits).all(axis=0)])
        if self._options.are_classes or self._h is None:
            return softmax.softmax(logits, origin)
        return softmax.local_softmax(logits, self._h, origin, self._options.stop)

    def _from_long(self, logits: Matrix, origin: Origin) -> Matrix:
        """A softmax of each row's top k would pass for a whole one, so all must list the same."""
        if self._listed is None:
            self._listed = np.unique(logits.indices)
            self._note_unlisted(self._listed)
        listed, counts = self._listed, np.diff(logits.indptr)
        wrong = counts != len(listed)
        if not wrong.any():
            wrong = (logits.indices.reshape(-1, len(listed)) != listed).any(axis=1)
        if wrong.any():
            raise HieriskError(
                origin.row(int(wrong.argmax())),
                " has logits for other labels than the rest, and a softmax needs them all; "
                "for the top k alone, give their probabilities and ",
                Option("partial", python="decode them with Softmax(..., partial=True)"),
            )
        held = logits.data.reshape(-1, len(listed))
        if self._options.are_classes:
            shares = self._normalised(held, origin)
        else:
            whole = np.full(logits.shape, -np.inf)
            whole[:, listed] = held
            shares = self._normalised(whole, origin)[:, listed]
        return csr_array((shares.ravel(), logits.indices, logits.indptr), logits.shape)

    def _note_unlisted(self, listed: Array) -> None:
        if self._h is None:
            return
        needed = self._h.graph.is_leaf | (not self._options.are_classes)
        if names := self._h.resolver.named(np.setdiff1d(np.flatnonzero(needed), listed)):
            lacking = counted(len(names), "node")
            note(f"the softmax gives 0 to {lacking} with no logit: {listing(names)}")
