"""From command-line options to a loss on sequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.groups import given, refuse
from hierisk.cli.sequence.values import file_in, numbers, panel

_option = panel("Loss")


@dataclass(frozen=True)
class SequenceLossOptions:
    loss: Annotated[
        Literal["hamming", "zero-one"], _option(None, "Count wrong symbols, or wrong sequences.")
    ] = "hamming"
    normalize: Annotated[
        bool, _option(None, "Divide by the length, or the sum of the weights.", "--normalize")
    ] = False
    position_weights: Annotated[
        str | None, _option("W,W,...|FILE", "What a mistake costs at each position.")
    ] = None
    symbol_costs: Annotated[
        str | None, _option("FILE", "The cost of each pair of true and predicted symbol.")
    ] = None

    def __post_init__(self) -> None:
        if self.loss == "zero-one":
            unused = given(self, "normalize", "position_weights", "symbol_costs")
            refuse(unused, "does not apply to --loss zero-one")

    @property
    def files(self) -> list[str | None]:
        return [file_in(self.position_weights), self.symbol_costs]

    def build(self, symbols: Sequence[str]) -> Any:
        from hierisk.io.sequences.pairs import read_symbol_costs

        if self.loss == "zero-one":
            return hr.losses.ZeroOne()
        weights, costs = self.position_weights, self.symbol_costs
        return hr.losses.SymbolHamming(
            position_weights=numbers(weights, float, "--position-weights") if weights else None,
            symbol_costs=read_symbol_costs(costs, symbols, terminal.note) if costs else None,
            normalize=self.normalize,
        )
