"""From command-line options to a loss."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from hierisk import losses
from hierisk.cli import terminal
from hierisk.errors import HieriskError
from hierisk.io.costs import read_costs
from hierisk.spaces.hierarchy import Hierarchy

_LOSSES = {"hamming": losses.Hamming}
_NAMED_COSTS = ("uniform", "split")


@dataclass(frozen=True)
class LossOptions:
    name: str
    miss: float
    false_alarm: float
    costs: str | None
    normalize: bool

    def __post_init__(self) -> None:
        for option, weight in (("--miss", self.miss), ("--false-alarm", self.false_alarm)):
            if not 0 <= weight < math.inf:
                raise HieriskError(f"{option} must be a finite number, 0 or more, not {weight:g}")
        if self.miss == self.false_alarm == 0:
            raise HieriskError("--miss and --false-alarm are both 0, so no mistake costs anything")
        if self.costs not in (None, "-", *_NAMED_COSTS) and not Path(str(self.costs)).exists():
            raise HieriskError(f"--costs takes uniform, split or a file, not {self.costs!r}")

    @property
    def threshold(self) -> float:
        """The score above which a label is worth predicting, taken on its own."""
        return self.false_alarm / (self.miss + self.false_alarm)

    def build(self, hierarchy: Hierarchy) -> losses.Hamming:
        loss, costs = _LOSSES[self.name], self.costs or "uniform"
        return loss(
            miss=self.miss,
            false_alarm=self.false_alarm,
            costs=costs if costs in _NAMED_COSTS else read_costs(costs, hierarchy, terminal.note),
            normalize=self.normalize,
        )
