"""What each level of a guarantee costs."""

from __future__ import annotations

from itertools import cycle
from typing import Any, Self

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hierisk.decoding import Decoder
from hierisk.errors import HieriskError, counted
from hierisk.guarantees import Certificate
from hierisk.guarantees.certificate import TRADEOFF_COLUMNS, ByLabel
from hierisk.guarantees.kinds import percent
from hierisk.plot.base import GREY, SERIES, Display, finish_chart

_MOST_NAMED = 10


class GuaranteeDisplay(Display):
    """The labels a row gets at each level that could be certified, with the chosen one marked.

    There is a line for each group. Without groups, a guarantee that allows empty answers also
    shows the share of rows that are answered, and selective accuracy shows only the share accepted.
    Under `average="each"`, a dot shows what each label or pool reached on its certifying rows.

    Examples:
        >>> import hierisk as hr
        >>> scores, y = [[0.9, 0.4], [0.2, 0.7]] * 10, [[1, 0], [0, 1]] * 10
        >>> decoder = hr.Decoder(guarantee=hr.guarantees.Recall(0.9)).fit(scores, y)
        >>> display = hr.plot.GuaranteeDisplay.from_decoder(decoder)
    """

    def __init__(self, certificate: Certificate) -> None:
        if not isinstance(certificate, Certificate):
            raise HieriskError(
                f"expected a fitted decoder's guarantee_, not {type(certificate).__name__}"
            )
        self.certificate = certificate

    @classmethod
    def from_decoder(cls, decoder: Decoder, *, ax: Axes | None = None) -> Self:
        """Draw what a decoder that was fitted with a guarantee found on its certifying rows."""
        return cls(decoder.guarantee_).plot(ax)

    def _draw(self, ax: Axes) -> None:
        certificate, guarantee = self.certificate, self.certificate.guarantee
        if certificate.by_label is not None:
            self._draw_labels(ax, certificate.by_label)
            return
        column, name = "labels", f"{guarantee.counted_in(certificate.unit)}s a {certificate.unit}"
        if certificate.is_selective:
            column, name = "answered", "rows accepted"
            ax.yaxis.set_major_formatter(PercentFormatter(1))
        self.lines_ = []
        for point, (color, marker) in zip(certificate.points, cycle(SERIES)):
            tradeoff = dict(zip(TRADEOFF_COLUMNS, point.tradeoff.T, strict=True))
            own = name if point.group is None else str(point.group)
            self.lines_ += ax.plot(tradeoff["level"], tradeoff[column], color=color, label=own)
            chosen = tradeoff["level"] == guarantee.level
            ax.plot(tradeoff["level"][chosen], tradeoff[column][chosen], marker, color=color)
        handles: list[Any] = self.lines_[:_MOST_NAMED]
        if not (guarantee.wants_more or certificate.groups or certificate.is_selective):
            handles += self._draw_answered(ax.twinx(), tradeoff)
        label = f"promised: {percent(guarantee.level)}"
        handles.append(ax.axvline(guarantee.level, color=GREY, linestyle="--", label=label))
        # Named apart from their lines, since Matplotlib reads a label's "_" and "$" as markup.
        names = [handle.get_label() for handle in handles]
        place: Any = "upper left" if guarantee.wants_more else "lower left"
        for text in ax.legend(handles, names, loc=place, fontsize="small").get_texts():
            text.set_parse_math(False)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlim=(min(0.5, guarantee.level - 0.05), 1), ylim=(0, None))
        probability = guarantee.confidence
        how = "in expectation" if probability is None else f"with {percent(probability)} confidence"
        rows = counted(certificate.rows, "row")
        finish_chart(ax, f"Level of {guarantee.measure}, {how} ({rows})", name.capitalize())

    def _draw_labels(self, ax: Axes, each: ByLabel) -> None:
        guarantee, self.lines_ = self.certificate.guarantee, []
        for is_pool, name in enumerate(("a label", "a pool of rare labels")):
            rows, observed = each.table[each.table[:, 1] == is_pool, 2:].T
            color, marker = SERIES[is_pool]
            self.lines_ += ax.plot(rows, observed, marker, color=color, label=name)
        label = f"promised: {percent(guarantee.level)}"
        ax.axhline(guarantee.level, color=GREY, linestyle="--", label=label)
        ax.set(xscale="log")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(fontsize="small")
        finish_chart(ax, "Certifying rows", guarantee.measure.capitalize())

    def _draw_answered(self, ax: Any, tradeoff: dict[str, Any]) -> list[Any]:
        ax.set(ylim=(0, 1.05), ylabel="Rows answered")
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.spines[["top", "left"]].set_visible(False)
        style = {"color": SERIES[1][0], "linestyle": ":", "label": "rows answered"}
        return list(ax.plot(tradeoff["level"], tradeoff["answered"], **style))
