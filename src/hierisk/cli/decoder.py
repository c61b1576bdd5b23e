"""Batches of scores to frames of results, in each of the forms that a command offers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import hierisk as hr
from hierisk.cli.cluster import Mapper
from hierisk.cli.inputs import Input
from hierisk.cli.summary import Summary, Tally
from hierisk.cli.wording import in_flags
from hierisk.io.decisions import decision_frame, ranking_frame
from hierisk.io.scores import ScoreBatch
from hierisk.losses import Loss, Ranking
from hierisk.posterior.coherence import Repair
from hierisk.spaces.constraints import Constraint

# Rankings and paths hold a cell for each node or size, even where the scores are sparse.
_DENSE_CELLS = 2**21

_Form = Callable[["Decoder", pl.Series, Any], pl.DataFrame]


@dataclass
class _NoScores:
    nodes: tuple[Hashable, ...]

    def batches(self) -> Iterator[ScoreBatch]:
        return iter(())


@dataclass(frozen=True)
class Decoder:
    input: Input
    loss: Loss
    constraints: tuple[Constraint, ...]
    settings: dict[str, Any]
    """Keyword arguments for the library."""
    repair_first: Repair | None
    """A repair that was asked for, with a loss that would take the scores as they come."""
    summary: Summary

    def results(self, mapper: Mapper, *, ranked: bool, by_size: bool) -> Iterator[pl.DataFrame]:
        cls = type(self)
        form = cls._rank if ranked else cls._decide_each_size if by_size else cls._decide
        batches = self._small_batches() if ranked or by_size else self.input.scores.batches()
        # The open file stays here; the rest may go to another process.
        portable = replace(
            self, input=replace(self.input, scores=_NoScores(self.input.scores.nodes))
        )
        for frame, tally in mapper(partial(portable._work_on, form), batches):
            self.summary.add_tally(tally)
            yield frame

    def _work_on(self, form: _Form, batch: ScoreBatch) -> tuple[pl.DataFrame, Tally]:
        """A batch's results and its own tally. It changes nothing, so it may run twice."""
        summary = Summary(self.summary.hierarchy, self.summary.threshold)
        values = batch.values
        with in_flags(batch.ids):
            if self.repair_first:
                values = hr.make_coherent(values, self.input.hierarchy, self.repair_first)
            frame = form(replace(self, summary=summary), batch.ids, self.input.as_posterior(values))
        if self.repair_first and (values != batch.values).sum():
            summary.add_method(f"incoherent scores repaired ({self.repair_first})")
        summary.add_scores(batch.values)
        return frame, summary.tally()

    def _small_batches(self) -> Iterator[ScoreBatch]:
        step = max(1, _DENSE_CELLS // len(self.input.hierarchy))
        for batch in self.input.scores.batches():
            for start in range(0, len(batch.ids), step):
                rows = slice(start, start + step)
                yield ScoreBatch(batch.ids[rows], batch.values[rows])

    def _decide(self, ids: pl.Series, posterior: Any) -> pl.DataFrame:
        decision = hr.decode(
            posterior, self.input.hierarchy, self.loss, self.constraints, **self.settings
        )
        self.summary.add_decision(decision)
        return decision_frame(ids, decision)

    def _rank(self, ids: pl.Series, posterior: Any) -> pl.DataFrame:
        assert isinstance(self.loss, Ranking)
        ranked = hr.rank(posterior, self.input.hierarchy, self.loss, **self.settings)
        self.summary.add_risk(ranked)
        return ranking_frame(ids, ranked)

    def _decide_each_size(self, ids: pl.Series, posterior: Any) -> pl.DataFrame:
        path = hr.decode_by_size(
            posterior, self.input.hierarchy, self.loss, self.constraints, **self.settings
        )
        frames = []
        for size in path.sizes[np.isfinite(path.risk).all(axis=0)].tolist():
            self.summary.add_decision(decision := path.at(size))
            frame = decision_frame(ids, decision).insert_column(
                1, pl.lit(size, pl.Int64).alias("size")
            )
            frames.append(frame.with_row_index())
        return pl.concat(frames).sort("index", "size").drop("index")
