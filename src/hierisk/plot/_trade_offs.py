"""How a decision moves with its size, and with the price of a miss."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hierisk import metrics
from hierisk.decoding import decode, decode_by_size
from hierisk.decoding.hierarchical import HAMMING
from hierisk.errors import HieriskError
from hierisk.losses import Hamming, Loss
from hierisk.losses.costs import Costs
from hierisk.metrics._inputs import label_pair
from hierisk.plot._base import BLUE, ORANGE, Display, columns, finish_chart, numbers
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.region import as_constraints

_MOST_MARKED_SIZES = 40
_LEAST_LABEL_DISTANCE = 0.04


class RiskSizeDisplay(Display):
    """The least risk at each number of labels. For (rows, sizes), the mean over rows is drawn."""

    def __init__(self, sizes: Any, risk: Any) -> None:
        risk = numbers("risk", risk)
        mean = risk.mean(axis=0) if risk.ndim == 2 and len(risk) else risk
        self.sizes, self.risk = columns(sizes=sizes, risk=mean)
        self._rows = len(risk) if risk.ndim == 2 else 1
        if not np.isfinite(self.risk).any():
            raise HieriskError("no size has a finite risk in every row; plot one row at a time")

    @classmethod
    def from_posterior(
        cls,
        posterior: Any,
        h: Hierarchy | None = None,
        loss: Loss = HAMMING,
        constraints: Constraint | Iterable[Constraint] = (),
        *,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the result of `decode_by_size`, which takes the `options`, such as `max_size`."""
        path = decode_by_size(posterior, h, loss, constraints, **options)
        return cls(path.sizes, path.risk).plot(ax)

    def _draw(self, ax: Axes) -> None:
        risk = np.where(np.isfinite(self.risk), self.risk, np.nan)
        best = np.nanargmin(risk)
        marker = "o" if len(risk) <= _MOST_MARKED_SIZES else "."
        (self.line_,) = ax.plot(self.sizes, risk, color=BLUE, marker=marker, markersize=4)
        label = f"least risk: {risk[best]:.4g}, at size {self.sizes[best]:g}"
        ax.plot(self.sizes[best], risk[best], "D", color=ORANGE, markersize=8, label=label)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend()
        ylabel = "Risk" if self._rows == 1 else f"Mean risk of {self._rows:,} rows"
        finish_chart(ax, "Labels predicted", ylabel)


class MissWeightDisplay(Display):
    """Precision against recall, with one point for each cost of a miss."""

    def __init__(self, miss: Any, precision: Any, recall: Any) -> None:
        self.miss, self.precision, self.recall = columns(
            miss=miss, precision=precision, recall=recall
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        posterior: Any,
        h: Hierarchy | None = None,
        *,
        miss: Sequence[float] = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32),
        costs: Costs = "uniform",
        constraints: Constraint | Iterable[Constraint] = (),
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the micro-averages under `Hamming(miss, 1, costs)`. `decode` takes the `options`."""
        (weights,), rules = columns(miss=miss), as_constraints(constraints)
        precision, recall = [], []
        for weight in weights.tolist():
            decision = decode(posterior, h, Hamming(miss=weight, costs=costs), rules, **options)
            pair = label_pair(y_true, decision, h)
            precision.append(metrics.precision(*pair, zero_division=np.nan))
            recall.append(metrics.recall(*pair, zero_division=np.nan))
        return cls(weights, precision, recall).plot(ax)

    def _draw(self, ax: Axes) -> None:
        order = np.argsort(self.miss, kind="stable")
        points = np.column_stack([self.recall, self.precision])[order]
        label = "numbers: the cost of a miss, if a false alarm costs 1"
        (self.line_,) = ax.plot(*points.T, "o-", color=BLUE, markersize=5, label=label)
        for point, weights in _neighbours(points, self.miss[order]):
            text = " to ".join(f"{weight:g}" for weight in sorted({weights[0], weights[-1]}))
            ax.annotate(text, point, (4, 4), textcoords="offset points", fontsize="small")
        ax.set(xlim=(-0.02, 1.05), ylim=(-0.02, 1.08))
        ax.legend(fontsize="small")
        finish_chart(ax, "Recall", "Precision")


def _neighbours(points: Any, weights: Any) -> list[tuple[Any, list[float]]]:
    """Runs of points too close for a label each, as the first point and all their weights."""
    runs: list[tuple[Any, list[float]]] = []
    for point, weight in zip(points, weights, strict=True):
        if runs and np.hypot(*(point - runs[-1][0])) < _LEAST_LABEL_DISTANCE:
            runs[-1][1].append(weight)
        elif np.isfinite(point).all():
            runs.append((point, [weight]))
    return runs
