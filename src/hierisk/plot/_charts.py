"""Whether scores and risks came true, and how a decision moves with its size or costs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from itertools import cycle
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from hierisk import metrics
from hierisk._core.arrays import Array
from hierisk._core.types import MatrixLike, TruthLike
from hierisk.decoding import HAMMING, Decoder
from hierisk.errors import HieriskError, Row
from hierisk.losses import Hamming, Loss
from hierisk.losses.costs import Costs
from hierisk.metrics import Reliability
from hierisk.metrics.inputs import classes_of, label_pair, measurable
from hierisk.metrics.tally import SCORED
from hierisk.plot.base import BLUE, GREY, ORANGE, SERIES, Display, finish_chart
from hierisk.posterior.kinds import Posterior
from hierisk.spaces.constraints import Constraint
from hierisk.spaces.hierarchy import Hierarchy

_FEW_CELLS = 10
_MOST_GROUPS, _LEAST_GROUP_SIZE = 10, 10
_MOST_VECTOR_POINTS = 2_000
_MOST_MARKED_SIZES = 40
_LEAST_LABEL_DISTANCE = 0.04


class ReliabilityDisplay(Display):
    """A reliability diagram (calibration curve), from the result of `metrics.reliability`.

    More than five levels are pooled into five runs. Bins of under ten cells are hollow. Given
    `scored`, the same bins at `min_score=0.01`, the legend has that error too.

    Examples:
        >>> import hierisk as hr
        >>> display = hr.plot.ReliabilityDisplay.from_predictions([[1, 0]], [[0.9, 0.2]])
    """

    def __init__(self, reliability: Reliability, *, scored: Reliability | None = None) -> None:
        for given in (reliability, reliability if scored is None else scored):
            if not isinstance(given, Reliability):
                raise HieriskError(
                    f"expected the result of metrics.reliability, not {type(given).__name__}"
                )
            if given.count.shape != reliability.count.shape:
                raise HieriskError("scored must have the same bins and levels as reliability")
        self.reliability, self.scored = reliability, scored

    @classmethod
    def from_predictions(
        cls,
        y_true: TruthLike,
        scores: MatrixLike,
        h: Hierarchy | None = None,
        *,
        bins: int = 10,
        ax: Axes | None = None,
    ) -> Self:
        """Draw `metrics.reliability` by level."""
        every, scored = (
            metrics.reliability(y_true, scores, h, bins=bins, per="level", min_score=least)
            for least in (0, SCORED)
        )
        return cls(every, scored=scored).plot(ax)

    def _draw(self, ax: Axes) -> None:
        ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="calibrated")
        self.lines_ = []
        scored = {} if self.scored is None else dict(_curves(self.scored))
        for (name, curve), (color, marker) in zip(_curves(self.reliability), cycle(SERIES)):
            points = np.stack([curve.mean_score, curve.frequency])
            firm, few = curve.count >= _FEW_CELLS, (curve.count > 0) & (curve.count < _FEW_CELLS)
            style: dict[str, Any] = {"color": color, "marker": marker, "markersize": 5}
            label = f"{name}: error {curve.error:.2g}"
            if name in scored and scored[name].count.any():
                label += f"; {scored[name].error:.2g} from {SCORED} up"
            self.lines_ += ax.plot(*points[:, firm], linewidth=1.3, label=label, **style)
            ax.plot(*points[:, few], linestyle="", fillstyle="none", **style)
        ax.plot([], [], "o", color=GREY, fillstyle="none", label=f"under {_FEW_CELLS} cells")
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        ax.legend(fontsize="small")
        finish_chart(ax, "Mean score", "Share that came true")


def _curves(reliability: Reliability) -> Iterator[tuple[str, Reliability]]:
    sums = np.array(astuple(reliability))
    if sums.ndim == 2:
        yield "all levels", reliability
        return
    levels = sums.shape[1]
    # Reversed, so that the longer runs are the deep ones, which have few high scores.
    for run in np.array_split(np.arange(levels)[::-1], min(levels, len(SERIES)))[::-1]:
        first, last = run.min() + 1, run.max() + 1
        name = f"level {first}" if first == last else f"levels {first} to {last}"
        yield name, Reliability(*sums[:, run].sum(axis=1))


class ExpectedLossDisplay(Display):
    """Each row's realised loss against its risk, with the means over rows of similar risk.

    `expected` and `realised` are (rows,).

    Examples:
        >>> import hierisk as hr
        >>> display = hr.plot.ExpectedLossDisplay.from_predictions([[1, 0]], [[0.9, 0.2]])
    """

    def __init__(self, expected: ArrayLike, realised: ArrayLike) -> None:
        self.expected, self.realised = _columns(expected=expected, realised=realised)
        if not (finite := np.isfinite(self.expected) & np.isfinite(self.realised)).all():
            raise HieriskError("the loss of ", Row(int(finite.argmin())), " is not a finite number")

    @classmethod
    def from_predictions(
        cls,
        y_true: TruthLike,
        posterior: MatrixLike | Posterior,
        h: Hierarchy | None = None,
        loss: Loss = HAMMING,
        constraints: Constraint | Iterable[Constraint] = (),
        *,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the risk and the loss of the result of `decode`, which takes the `options`."""
        decision = Decoder(h, loss, constraints, **options).decode(posterior)
        truth, _, hierarchy = label_pair(y_true, decision, h, classes_of(posterior, h))
        # A risk is of all labels, so it stands only beside a loss that is too.
        if (rows := np.flatnonzero(~truth.is_partial)).size == 0:
            raise HieriskError("no row has a fully known truth, so none has a loss beside its risk")
        realised = loss(truth.labels[rows], decision.labels[rows], hierarchy)
        return cls(decision.risk[rows], realised).plot(ax)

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


class RiskSizeDisplay(Display):
    """The least risk at each number of labels. For (rows, sizes), the mean over rows is drawn.

    Examples:
        >>> import hierisk as hr
        >>> display = hr.plot.RiskSizeDisplay.from_posterior([[0.9, 0.2]])
    """

    def __init__(self, sizes: ArrayLike, risk: ArrayLike) -> None:
        risk = _numbers("risk", risk)
        mean = risk.mean(axis=0) if risk.ndim == 2 and len(risk) else risk
        self.sizes, self.risk = _columns(sizes=sizes, risk=mean)
        self._rows = len(risk) if risk.ndim == 2 else 1
        if not np.isfinite(self.risk).any():
            raise HieriskError("no size has a finite risk in every row; plot one row at a time")

    @classmethod
    def from_posterior(
        cls,
        posterior: MatrixLike | Posterior,
        h: Hierarchy | None = None,
        loss: Loss = HAMMING,
        constraints: Constraint | Iterable[Constraint] = (),
        *,
        max_size: int | None = None,
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the result of `decode_by_size`, which takes `max_size` and the `options`."""
        path = Decoder(h, loss, constraints, **options).decode_by_size(posterior, max_size=max_size)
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
    """Precision against recall, with one point for each cost of a miss. All three are (costs,).

    Examples:
        >>> import hierisk as hr
        >>> display = hr.plot.MissWeightDisplay.from_predictions([[1, 0]], [[0.9, 0.2]])
    """

    def __init__(self, miss: ArrayLike, precision: ArrayLike, recall: ArrayLike) -> None:
        self.miss, self.precision, self.recall = _columns(
            miss=miss, precision=precision, recall=recall
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: TruthLike,
        posterior: MatrixLike | Posterior,
        h: Hierarchy | None = None,
        *,
        miss: Sequence[float] = (0.125, 0.25, 0.5, 1, 2, 4, 8, 16, 32),
        costs: Costs = "uniform",
        constraints: Constraint | Iterable[Constraint] = (),
        ax: Axes | None = None,
        **options: Any,
    ) -> Self:
        """Draw the micro-averages under `Hamming(miss, 1, costs)`. `decode` takes the `options`."""
        (weights,), decoder = _columns(miss=miss), Decoder(h, HAMMING, constraints, **options)
        precision, recall, classes = [], [], classes_of(posterior, h)
        for weight in weights.tolist():
            decision = decoder.replace(loss=Hamming(miss=weight, costs=costs)).decode(posterior)
            truth, *predicted = label_pair(y_true, decision, h, classes)
            pair: Any = (measurable(truth), *predicted)
            precision.append(metrics.precision(*pair, zero_division=np.nan))
            recall.append(metrics.recall(*pair, zero_division=np.nan))
        return cls(weights, precision, recall).plot(ax)

    def _draw(self, ax: Axes) -> None:
        order = np.argsort(self.miss, kind="stable")
        points = np.column_stack([self.recall, self.precision])[order]
        label = "numbers: the cost of a miss, if a false positive costs 1"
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


def _numbers(name: str, values: Any) -> Array:
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise HieriskError(f"{name} must be an array of numbers") from None


def _columns(**named: Any) -> list[Array]:
    """One-dimensional arrays of one length."""
    arrays = [_numbers(name, values) for name, values in named.items()]
    if any(array.ndim != 1 or not array.size or array.shape != arrays[0].shape for array in arrays):
        shapes = ", ".join(f"{name} {a.shape}" for name, a in zip(named, arrays, strict=True))
        raise HieriskError(f"expected one-dimensional arrays of one length above 0, got {shapes}")
    return arrays
