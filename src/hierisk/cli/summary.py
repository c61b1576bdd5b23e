"""The closing report of a run, gathered batch by batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hierisk.io.source import counted

if TYPE_CHECKING:
    from hierisk.decoding import Decision
    from hierisk.spaces.hierarchy import Hierarchy


@dataclass
class Summary:
    hierarchy: Hierarchy
    threshold: float
    rows: int = 0
    proven: int = 0
    invalid_by_threshold: int = 0
    total_risk: float = 0.0
    methods: list[str] = field(default_factory=list)

    def add(self, scores: Any, decision: Decision) -> None:
        self.rows += len(decision.risk)
        self.proven += int(decision.optimal.sum())
        self.invalid_by_threshold += int((~self.hierarchy.is_valid(scores > self.threshold)).sum())
        self.total_risk += float(decision.risk.sum())
        if decision.method not in self.methods:
            self.methods.append(decision.method)

    def __str__(self) -> str:
        lines = [
            f"Decoded {counted(self.rows, 'row')} over "
            f"{counted(len(self.hierarchy.nodes), 'label')}; {self.proven:,} proven optimal."
        ]
        if self.hierarchy.depth > 1:
            lines.append(
                f"A plain threshold at {self.threshold:g} would have left "
                f"{counted(self.invalid_by_threshold, 'row')} invalid."
            )
        if self.rows:
            lines.append(f"Mean risk: {self.total_risk / self.rows:.6f}")
            lines.append(f"Method: {'; '.join(self.methods)}")
        return "\n".join(lines)
