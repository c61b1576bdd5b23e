"""From command-line options to a loss."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

import hierisk as hr
from hierisk.cli import options, terminal
from hierisk.cli.groups import flag, given, refuse
from hierisk.errors import HieriskError

if TYPE_CHECKING:
    from hierisk.losses import Loss

_PRICES = ("miss", "false_alarm", "costs")
# Each loss's class and the options that it takes. Defaults are left to the class.
_LOSSES = {
    "hamming": ("Hamming", (*_PRICES, "normalize")),
    "hloss": ("HLoss", _PRICES),
    "matching": ("Matching", _PRICES),
    "ranking": ("Ranking", ("costs",)),
    "zero-one": ("ZeroOne", ()),
    "top-k": ("TopK", ("k",)),
    "tree-distance": ("TreeDistance", (*_PRICES, "sqrt")),
    "fbeta": ("FBeta", ("beta", "f_method")),
    "f1": ("FBeta", ("f_method",)),
}
_SPELLINGS = {"h-loss": "hloss"}
_NAMED_COSTS = ("uniform", "split")
_OF_COST_FILE = ("unknown_costs", "default_cost")

UnknownCosts = Annotated[
    Literal["error", "drop"],
    Option(help="What to do with a cost for a label that is no node.", rich_help_panel="Loss"),
]
DefaultCost = Annotated[
    float | None,
    Option(metavar="COST", help="For the nodes that a --costs file lacks.", rich_help_panel="Loss"),
]


@dataclass(frozen=True)
class LossOptions:
    loss: options.LossName = "hamming"
    miss: options.Miss = None
    false_alarm: options.FalseAlarm = None
    costs: options.Costs = None
    unknown_costs: UnknownCosts = "error"
    default_cost: DefaultCost = None
    normalize: options.Normalize = False
    k: options.K = None
    sqrt: options.Sqrt = False
    beta: options.Beta = None
    f_method: options.FMethod = None

    def __post_init__(self) -> None:
        if self.costs in (None, *_NAMED_COSTS):
            refuse(given(self, *_OF_COST_FILE), "applies only to a --costs file")
        for name in given(self):
            if name not in ("loss", *_OF_COST_FILE, *self._entry[1]):
                takers = ", ".join(loss for loss, (_, takes) in _LOSSES.items() if name in takes)
                raise HieriskError(
                    f"{flag(name)} does not apply to --loss {self.loss}, only to {takers}"
                )
        for name, weight in given(self, "miss", "false_alarm", "default_cost").items():
            if not 0 <= weight < math.inf:
                raise HieriskError(
                    f"{flag(name)} must be a finite number, 0 or more, not {weight:g}"
                )
        if self.miss == self.false_alarm == 0:
            raise HieriskError("--miss and --false-alarm are both 0, so no mistake costs anything")
        if self.costs not in (None, "-", *_NAMED_COSTS) and not Path(str(self.costs)).exists():
            raise HieriskError(f"--costs takes uniform, split or a file, not {self.costs!r}")
        if self.beta is not None and not 0 < self.beta < math.inf:
            raise HieriskError(f"--beta must be a finite number above 0, not {self.beta:g}")
        if self.loss == "top-k" and self.k is None:
            raise HieriskError("--loss top-k needs --k, the number of labels to predict")

    @property
    def threshold(self) -> float | None:
        """The score above which a label is worth predicting on its own, if the loss has one."""
        miss, false_alarm = (1 if w is None else w for w in (self.miss, self.false_alarm))
        return false_alarm / (miss + false_alarm) if self.loss == "hamming" else None

    @property
    def repairs_scores(self) -> bool:
        """Whether the loss makes marginals coherent by itself."""
        return self.sqrt or self.loss not in ("hamming", "tree-distance")

    def build(self, hierarchy: "hr.Hierarchy") -> "Loss":
        from hierisk.io.costs import read_costs

        settings = given(self)
        for name in ("loss", *_OF_COST_FILE):
            settings.pop(name, None)
        if self.f_method is not None:
            settings["method"] = settings.pop("f_method")
        if self.costs and self.costs not in _NAMED_COSTS:
            settings["costs"] = read_costs(
                self.costs,
                hierarchy,
                terminal.note,
                unknown=self.unknown_costs,
                default=self.default_cost,
            )
        loss: Loss = getattr(hr.losses, self._entry[0])(**settings)
        return loss

    @property
    def _entry(self) -> tuple[str, tuple[str, ...]]:
        return _LOSSES[_SPELLINGS.get(self.loss, self.loss)]
