"""The old and the new class mix."""

from __future__ import annotations

from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hierisk._core.display import printable
from hierisk.calibration import Posteriors
from hierisk.decoding import Decoder
from hierisk.errors import HieriskError
from hierisk.plot.base import BLUE, GREY, Display, finish_chart
from hierisk.shift import Drift


class DriftDisplay(Display):
    """The old and the new share of the nodes that moved most, with 95% intervals of the new.

    Examples:
        >>> import numpy as np
        >>> import hierisk as hr
        >>> rng = np.random.default_rng(0)
        >>> p = rng.random((500, 2))
        >>> decoder = hr.Decoder().fit(p, rng.random((500, 2)) < p)
        >>> display = hr.plot.DriftDisplay.from_decoder(decoder, p[p[:, 0] > 0.3])
    """

    def __init__(self, drift: Drift) -> None:
        if not isinstance(drift, Drift):
            raise HieriskError(f"expected the result of Decoder.drift, not {type(drift).__name__}")
        self.drift = drift

    @classmethod
    def from_decoder(
        cls, decoder: Decoder, new_scores: Posteriors, *, ax: Axes | None = None
    ) -> Self:
        """Test these unlabelled rows for drift, and draw the result."""
        return cls(decoder.drift(new_scores)).plot(ax)

    def _draw(self, ax: Axes) -> None:
        drift, places = self.drift, np.arange(len(self.drift.moved))
        old, new, low, high = np.reshape([move[1:] for move in drift.moved], (-1, 4)).T
        ax.barh(places - 0.2, old, 0.4, color=GREY, label=f"{drift.compared_with} rows")
        reach = np.clip([new - low, high - new], 0, None)
        ax.barh(places + 0.2, new, 0.4, xerr=reach, color=BLUE, label="new rows")
        ax.set_yticks(places, [printable(str(m.node)) for m in drift.moved], parse_math=False)
        ax.invert_yaxis()
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(fontsize="small")
        ax.set_title(f"{'Drift' if drift.detected else 'No drift'} (p = {drift.p_value:.2g})")
        finish_chart(ax, "Share of the rows", "")
