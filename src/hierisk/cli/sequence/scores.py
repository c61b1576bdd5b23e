"""From command-line options to a posterior over sequences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import hierisk as hr
from hierisk.cli import options, terminal
from hierisk.cli.groups import given, refuse
from hierisk.cli.sequence.values import file_in, items, panel

if TYPE_CHECKING:
    from hierisk.io.sequences import Request, Sequences

_option = panel("Reading scores")


@dataclass(frozen=True)
class ScoreOptions:
    symbols: Annotated[
        str | None, _option("A,B,...|FILE", "The symbols, in the order of the columns.")
    ] = None
    scale: options.Scale = "probability"
    transition_scores: Annotated[
        str | None, _option("FILE", "With --scale logit: a CRF's score for each pair of symbols.")
    ] = None

    def __post_init__(self) -> None:
        if self.scale != "logit":
            refuse(given(self, "transition_scores"), "needs emission scores and --scale logit")

    @property
    def files(self) -> list[str | None]:
        return [file_in(self.symbols), self.transition_scores]

    def request(self) -> "Request":
        from hierisk.io.sequences import Request

        return Request(items(self.symbols) if self.symbols else None, self.scale, terminal.note)

    def posterior(self, sequences: "Sequences") -> Any:
        from hierisk.io.sequences.pairs import read_links

        if self.scale != "logit":
            return sequences.by_row()
        if self.transition_scores is None:
            return hr.sequences.Chain(sequences.by_row())
        links, start, end = read_links(
            self.transition_scores, sequences.symbols, terminal.note, absent=0, free=0
        )
        return hr.sequences.Chain(sequences.by_row(), links, start=start, end=end)
