"""What `Decoder.fit` found."""

from __future__ import annotations

import textwrap
from dataclasses import asdict, dataclass
from typing import Any

from hierisk._core.display import Displayed, Listing, jsonable, printable


@dataclass(frozen=True)
class FitLine:
    """One decision rule in a `FitReport`, with its loss on rows that it was not tuned on."""

    name: str
    """One of "calibrated", "tilted", "calibrated threshold", "raw scores", "threshold", "argmax",
    "constant" and, for sequences, "viterbi"."""
    rule: str
    """The rule and its setting, in words."""
    loss: float
    """The mean realised loss."""
    margin: float
    """Half the width of the 95% confidence interval of the loss."""
    excess: float
    """How far the loss is above the decoder's."""
    excess_margin: float
    """Half the width of that difference's 95% interval, over paired rows."""
    risk: float | None = None
    """The mean loss that the rule expected, if it expects one."""


@dataclass(frozen=True, repr=False)
class FitReport(Displayed):
    """The cross-validated loss of a fitted decoder, beside that of simple rules.

    Print it for a table, or index it by the name of a line.

    Examples:
        >>> import numpy as np
        >>> import hierisk as hr
        >>> rng = np.random.default_rng(0)
        >>> p = rng.random((400, 3))
        >>> report = hr.Decoder().fit(p**4, rng.random((400, 3)) < p).report_
        >>> report.chosen, report["calibrated"].loss < report["raw scores"].loss
        ('calibrated', True)
    """

    rows: int
    """The number of rows that the lines were measured on."""
    chosen: str
    """The name of the line whose rule the decoder uses."""
    lines: tuple[FitLine, ...]
    """One line for each kind of rule. There are none under a guarantee, or if the loss or the
    constraints were replaced after the fit.
    """
    calibration: str
    """The calibration method, in words."""
    notes: tuple[str, ...]
    """What was learnt about the rows, and what to be wary of."""

    def __getitem__(self, name: str) -> FitLine:
        return {line.name: line for line in self.lines}[name]

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        listing = self._listing()
        table = listing._replace(caption="").as_text() + "\n\n" if self.lines else ""
        return f"{table}{textwrap.fill(printable(listing.caption), 100)}"

    def to_dict(self) -> dict[str, Any]:
        """The report as a dictionary that `json.dumps` takes."""
        lines = [asdict(line) for line in self.lines]
        return jsonable(asdict(self) | {"lines": lines, "notes": list(self.notes)})

    def to_frame(self) -> Any:
        """The lines as a Polars frame."""
        import polars as pl

        return pl.DataFrame([asdict(line) for line in self.lines])

    def _listing(self) -> Listing:
        chosen = [line.name == self.chosen for line in self.lines]
        rows = [
            (
                line.rule,
                f"{line.loss:#.4g} ± {_short(line.margin)}",
                "chosen" if own else f"{_short(line.excess, '+')} ± {_short(line.excess_margin)}",
                "" if line.risk is None else f"{line.risk:#.4g}",
            )
            for line, own in zip(self.lines, chosen, strict=True)
        ]
        said = [f"calibrated by {self.calibration}", *self.notes]
        if self.lines:
            said.insert(0, f"cross-validated on {self.rows:,} rows, with 95% intervals")
        caption = " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in said)
        columns = ("prediction", "realised loss", "against the decoder", "expected loss")
        return Listing(columns, rows, caption, chosen, columns[1:])


def _short(number: float, sign: str = "") -> str:
    return f"{number:{sign}.0f}" if abs(number) >= 10 else f"{number:{sign}.2g}"
