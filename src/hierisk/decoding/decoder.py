"""A hierarchy, a loss, constraints and options, chosen once."""

from __future__ import annotations

from typing import Any

from hierisk._core.threads import thread_count
from hierisk.decoding import hierarchical, ranked, size_path
from hierisk.decoding.decision import Decision
from hierisk.decoding.job import Method, checked_seconds
from hierisk.errors import check_choice
from hierisk.losses.base import checked_loss
from hierisk.posterior.coherence import Repair
from hierisk.spaces.hierarchy import checked_hierarchy
from hierisk.spaces.region import as_constraints, region_of


class Decoder:
    """A hierarchy, a loss, constraints and options, chosen and checked once."""

    def __init__(
        self,
        h: Any = None,
        loss: Any = hierarchical.HAMMING,
        constraints: Any = (),
        *,
        method: Method = "auto",
        repair: Repair = "isotonic",
        time_limit: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        check_choice("method", method, Method)
        check_choice("repair", repair, Repair)
        checked_seconds(time_limit)
        thread_count(n_jobs)
        self.h, self.loss, self.constraints = h, checked_loss(loss), as_constraints(constraints)
        self.method, self.repair, self.time_limit, self.n_jobs = method, repair, time_limit, n_jobs
        if h is not None:
            region_of(checked_hierarchy(h), self.constraints + loss._implied_constraints(h))

    def replace(self, **changes: Any) -> Decoder:
        return Decoder(**vars(self) | changes)

    def decode(self, posterior: Any) -> Decision:
        return hierarchical.decode(posterior, **vars(self))

    def decode_by_size(self, posterior: Any, max_size: int | None = None) -> size_path.SizePath:
        return size_path.decode_by_size(posterior, max_size=max_size, **vars(self))

    def rank(self, posterior: Any) -> ranked.Ranked:
        loss: Any = self.loss
        return ranked.rank(posterior, self.h, loss, repair=self.repair, n_jobs=self.n_jobs)

    def risk(self, labels: Any, posterior: Any) -> Any:
        options: Any = {"repair": self.repair, "n_jobs": self.n_jobs}
        return hierarchical.risk(labels, posterior, self.h, self.loss, **options)
