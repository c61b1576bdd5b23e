"""Decided labels together with their probabilities, as a CAFA submission lists them."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

import hierisk as hr
from hierisk.cli.decoder import Decoder
from hierisk.posterior.kinds import bind


class SubmissionDecoder(Decoder):
    def _decide(self, ids: pl.Series, posterior: Any) -> pl.DataFrame:
        hierarchy = self.input.hierarchy
        decision = hr.decode(posterior, hierarchy, self.loss, self.constraints, **self.settings)
        self.summary.add_decision(decision)
        belief = bind(posterior, hierarchy, self.settings.get("repair", "isotonic"))
        rows, columns = decision.labels.nonzero()
        scores = belief.marginals[rows, columns] if len(rows) else np.empty(0)
        for remark in sorted(belief.trace.remarks):
            self.summary.add_method(remark)
        names = pl.Series([str(node) for node in hierarchy.nodes], dtype=pl.String)
        entries = pl.DataFrame(
            {"row": rows.astype(np.int64), "label": names.gather(columns), "score": scores}
        )
        return (
            pl.DataFrame({"row": np.arange(len(ids), dtype=np.int64), "id": ids})
            .join(entries, on="row", how="left", maintain_order="left_right")
            .drop("row")
        )
