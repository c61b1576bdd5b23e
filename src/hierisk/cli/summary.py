"""The closing report of a run, gathered batch by batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from hierisk.errors import counted

if TYPE_CHECKING:
    from hierisk.decoding import Decision, Ranked
    from hierisk.spaces.hierarchy import Hierarchy

_COUNTS = "rows", "predictions", "proven", "invalid_by_threshold", "total_risk"


class Tally(NamedTuple):
    """A summary without its hierarchy, small enough to send back with every batch."""

    counts: dict[str, float]
    methods: dict[str, None]


@dataclass
class Summary:
    hierarchy: Hierarchy
    threshold: float | None
    """None where no plain threshold answers the same question."""
    rows: int = 0
    predictions: int = 0
    proven: int = 0
    invalid_by_threshold: int = 0
    total_risk: float = 0.0
    methods: dict[str, None] = field(default_factory=dict)

    def add_scores(self, scores: Any) -> None:
        self.rows += scores.shape[0]
        if self.threshold is not None:
            valid = self.hierarchy.is_valid(scores > self.threshold)
            self.invalid_by_threshold += int((~valid).sum())

    def add_decision(self, decision: Decision) -> None:
        self.predictions += len(decision)
        self.proven += int(decision.optimal.sum())
        self.add_risk(decision)

    def add_risk(self, result: Decision | Ranked) -> None:
        self.total_risk += float(result.risk.sum())
        self.add_method(result.method)

    def add_method(self, method: str) -> None:
        self.methods |= dict.fromkeys(method.split("; "))

    def tally(self) -> Tally:
        return Tally({name: getattr(self, name) for name in _COUNTS}, self.methods)

    def add_tally(self, tally: Tally) -> None:
        for name, count in tally.counts.items():
            setattr(self, name, getattr(self, name) + count)
        self.methods |= tally.methods

    def __str__(self) -> str:
        lines = [self._headline()]
        if self.threshold is not None and self.hierarchy.depth > 1:
            lines.append(
                f"A plain threshold at {self.threshold:g} would have left "
                f"{counted(self.invalid_by_threshold, 'row')} invalid."
            )
        if self.rows and self.predictions <= self.rows:
            lines.append(f"Mean risk: {self.total_risk / self.rows:.6f}")
        if self.methods:
            lines.append(f"Method: {'; '.join(self.methods)}")
        return "\n".join(lines)

    def _headline(self) -> str:
        extent = f"{counted(self.rows, 'row')} over {counted(len(self.hierarchy), 'label')}"
        if not self.predictions:
            return f"Ranked {extent}."
        if self.predictions > self.rows:
            extent += f" into {self.predictions:,} predictions, one for each size"
        return f"Decoded {extent}; {self.proven:,} proven optimal."
