"""Whether scores, and the risks made from them, came true."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import astuple
from itertools import cycle
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from hierisk import metrics
from hierisk.decoding import decode
from hierisk.decoding.hierarchical import HAMMING
from hierisk.errors import HieriskError
from hierisk.losses import Loss
from hierisk.metrics._inputs import label_pair
from hierisk.metrics._reliability import BINS, Reliability
from hierisk.plot._base import BLUE, GREY, INK, ORANGE, Display, columns, finish_chart
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy

_LEVEL_STYLES = ((BLUE, "o"), (ORANGE, "s"), ("#1a8a6a", "^"), ("#a8478f", "D"), (INK, "v"))
_FEW_CELLS = 10
_MOST_GROUPS, _LEAST_GROUP_SIZE = 10, 10
_MOST_VECTOR_POINTS = 2_000


class ReliabilityDisplay(Display):
    """How often scores came true, from the result of `metrics.reliability`.

    More than five levels are pooled into five runs. Bins of under ten cells are hollow.
    """

    def __init__(self, reliability: Reliability) -> None:
        if not isinstance(reliability, Reliability):
            raise HieriskError(
                f"expected the result of metrics.reliability, not {type(reliability).__name__}"
            )
        self.reliability = reliability

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        scores: Any,
        h: Hierarchy | None = None,
        *,
        bins: int = BINS,
        ax: Axes | None = None,
    ) -> Self:
        """Draw `metrics.reliability` by level."""
        return cls(metrics.reliability(y_true, scores, h, bins=bins, per="level")).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
        self.lines_ = []
        for (name, curve), (color, marker) in zip(self._curves(), cycle(_LEVEL_STYLES)):
            points = np.stack([curve.mean_score, curve.frequency])
            firm, few = curve.count >= _FEW_CELLS, (curve.count > 0) & (curve.count < _FEW_CELLS)
            style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 5}
            label = f"{name}: error {curve.error:.2g}"
            self.lines_ += ax.plot(*points[:, firm], linewidth=1.3, label=label, **style)
            ax.plot(*points[:, few], linestyle="", fillstyle="none", **style)
        ax.plot([], [], "o", color=GREY, fillstyle="none", label=f"under {_FEW_CELLS} cells")
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        ax.legend(fontsize="small")
        finish_chart(ax, "Mean score", "Share that came true")

    def _curves(self) -> Iterator[tuple[str, Reliability]]:
        sums = np.array(astuple(self.reliability))
        if sums.ndim == 2:
            yield "all levels", self.reliability
            return
        levels = sums.shape[1]
        # Reversed, so that the longer runs are the deep ones, which have few high scores.
        for run in np.array_split(np.arange(levels)[::-1], min(levels, len(_LEVEL_STYLES)))[::-1]:
            first, last = run.min() + 1, run.max() + 1
            name = f"level {first}" if first == last else f"levels {first} to {last}"
            yield name, Reliability(*sums[:, run].sum(axis=1))


class ExpectedLossDisplay(Display):
    """Each row's realised loss against its risk, and the means of rows of like risk."""

    def __init__(self, expected: Any, realised: Any) -> None:
        self.expected, self.realised = columns(expected=expected, realised=realised)
        if not (finite := np.isfinite(self.expected) & np.isfinite(self.realised)).all():
            raise HieriskError(f"the loss of row {finite.argmin()} is not a finite number")

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        posterior: Any,
        h: Hierarchy | None = None,
        loss: Loss = HAMMING,
        constraints: Constraint | Iterable[Constraint] = (),
        *,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the risk and the loss of the result of `decode`, which takes the `options`."""
        decision = decode(posterior, h, loss, constraints, **options)
        truth, _, hierarchy = label_pair(y_true, decision, h)
        return cls(decision.risk, loss(truth, decision.labels, hierarchy)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        expected, realised, rows = self.expected, self.realised, len(self.expected)
        self.scatter_ = ax.scatter(
            expected,
            realised,
            s=12,
            color=BLUE,
            alpha=float(np.clip(10 / rows**0.5, 0.05, 0.8)),
            linewidths=0,
            rasterized=rows > _MOST_VECTOR_POINTS,
            label="one row",
        )
        on_diagonal = (expected.mean(), expected.mean())
        ax.axline(on_diagonal, slope=1, color=GREY, linestyle="--", label="as expected")
        count = np.clip(rows // _LEAST_GROUP_SIZE, 1, _MOST_GROUPS)
        groups = np.array_split(np.argsort(expected, kind="stable"), count)
        means = ([values[group].mean() for group in groups] for values in (expected, realised))
        label = "mean of rows of like risk"
        (self.line_,) = ax.plot(*means, "D-", color=ORANGE, markersize=5, label=label)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize="small")
        finish_chart(
            ax,
            f"Expected loss (mean {expected.mean():.3g})",
            f"Realised loss (mean {realised.mean():.3g})",
        )
