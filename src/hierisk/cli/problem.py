"""From command-line options to a decoder: its loss, its constraints and how it searches."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import hierisk as hr
from hierisk.cli import options
from hierisk.cli.options import given, panel, refuse
from hierisk.cli.terminal import flag
from hierisk.errors import HieriskError

if TYPE_CHECKING:
    from hierisk.losses import Loss
    from hierisk.posterior.coherence import Repair
    from hierisk.spaces.constraints import Constraint

_WEIGHTS = ("miss", "false_alarm", "costs")
# Each loss's class and the options that it takes. Defaults are left to the class.
_LOSSES = {
    "hamming": ("Hamming", (*_WEIGHTS, "normalize")),
    "hloss": ("HLoss", _WEIGHTS),
    "matching": ("Matching", _WEIGHTS),
    "ranking": ("Ranking", ("costs",)),
    "zero-one": ("ZeroOne", ()),
    "top-k": ("TopK", ("k", "costs")),
    "tree-distance": ("TreeDistance", (*_WEIGHTS, "sqrt")),
    "fbeta": ("FBeta", ("beta", "f_method", "costs", "empty")),
    "f1": ("FBeta", ("f_method", "costs", "empty")),
    "macro-f": ("MacroF", ("beta",)),
    "micro-f": ("MicroF", ("beta",)),
    "cost-matrix": ("CostMatrix", ("costs", "abstain")),
}
_SPELLINGS = {"h-loss": "hloss"}
_NAMED_COSTS = ("uniform", "split")
_OF_COST_FILE = ("unknown_costs", "default_cost")

_loss, _rule = panel("Loss"), panel("Constraints")

LossName = Annotated[
    Literal[
        "hamming",
        "hloss",
        "h-loss",
        "matching",
        "ranking",
        "zero-one",
        "top-k",
        "tree-distance",
        "fbeta",
        "f1",
        "macro-f",
        "micro-f",
        "cost-matrix",
    ],
    _loss(
        "NAME",
        "The loss whose expected value is minimised: hamming, hloss, matching, ranking, "
        "zero-one, top-k, tree-distance, fbeta, f1, macro-f, micro-f or cost-matrix.",
    ),
]


@dataclass(frozen=True)
class LossOptions:
    loss: LossName = "hamming"
    miss: Annotated[float | None, _loss("A", "Weight of a false negative. Default: 1.")] = None
    false_alarm: Annotated[float | None, _loss("B", "Weight of a false positive. Default: 1.")] = (
        None
    )
    costs: Annotated[
        str | None,
        _loss(
            "uniform|split|FILE",
            "Each node's cost: 1, a share of its parents' cost, or from a table of label and "
            "cost. Default: split for hloss, matching and ranking, otherwise uniform. "
            "cost-matrix: a row for each true class and a column for each prediction.",
        ),
    ] = None
    unknown_costs: Annotated[
        Literal["error", "drop"], _loss(None, "What to do with a cost for a label that is no node.")
    ] = "error"
    default_cost: Annotated[
        float | None, _loss("COST", "For the nodes that a --costs file lacks.")
    ] = None
    normalize: Annotated[bool, _loss(None, "hamming: divide by the total cost.", "--normalize")] = (
        False
    )
    k: Annotated[int | None, _loss("K", "top-k: how many labels to predict.", "--k", min=1)] = None
    sqrt: Annotated[bool, _loss(None, "tree-distance: take its square root.", "--sqrt")] = False
    beta: Annotated[
        float | None, _loss("B", "fbeta, macro-f, micro-f: above 1 favours recall. Default: 1.")
    ] = None
    f_method: Annotated[
        Literal["auto", "exact", "approximate"] | None,
        _loss(None, "fbeta and f1: how the expected F is taken."),
    ] = None
    empty: Annotated[
        int | None,
        _loss("0|1", "fbeta and f1: F when both sets are empty. Default: 1.", min=0, max=1),
    ] = None
    abstain: Annotated[
        float | None, _loss("COST", "cost-matrix: allow predicting nothing, at this cost.")
    ] = None

    def __post_init__(self) -> None:
        if self.costs in (None, *_NAMED_COSTS):
            refuse(given(self, *_OF_COST_FILE), "applies only to a --costs file")
        for name in given(self):
            if name not in ("loss", *_OF_COST_FILE, *self._entry[1]):
                takers = ", ".join(loss for loss, (_, takes) in _LOSSES.items() if name in takes)
                raise HieriskError(
                    f"{flag(name)} does not apply to --loss {self.loss}, only to {takers}"
                )
        if self.miss == self.false_alarm == 0:
            raise HieriskError("--miss and --false-alarm are both 0, so no mistake costs anything")
        if self.costs not in (None, "-", *_NAMED_COSTS) and not Path(str(self.costs)).exists():
            raise HieriskError(f"--costs takes uniform, split or a file, not {self.costs!r}")
        if self.loss == "cost-matrix":
            refuse(given(self, *_OF_COST_FILE), "does not apply to --loss cost-matrix")
            if self.costs in (None, *_NAMED_COSTS):
                raise HieriskError("--loss cost-matrix needs --costs, the file with the matrix")
        if self.loss == "top-k" and self.k is None:
            raise HieriskError("--loss top-k needs --k, the number of labels to predict")

    @property
    def threshold(self) -> float | None:
        """The score above which a label is worth predicting on its own, if the loss has one."""
        miss, false_alarm = (1 if w is None else w for w in (self.miss, self.false_alarm))
        return false_alarm / (miss + false_alarm) if self.loss == "hamming" else None

    def build(self, hierarchy: "hr.Hierarchy") -> "Loss":
        from hierisk.io.cost_matrix import read_cost_matrix
        from hierisk.io.costs import read_costs

        settings = given(self)
        for name in ("loss", *_OF_COST_FILE):
            settings.pop(name, None)
        if self.f_method is not None:
            settings["method"] = settings.pop("f_method")
        if self.costs and self.loss == "cost-matrix":
            settings["costs"] = read_cost_matrix(self.costs, hierarchy)
        elif self.costs and self.costs not in _NAMED_COSTS:
            settings["costs"] = read_costs(
                self.costs,
                hierarchy,
                unknown=self.unknown_costs,
                default=self.default_cost,
            )
        loss: Loss = getattr(hr.losses, self._entry[0])(**settings)
        return loss

    @property
    def _entry(self) -> tuple[str, tuple[str, ...]]:
        return _LOSSES[_SPELLINGS.get(self.loss, self.loss)]


@dataclass(frozen=True)
class ConstraintOptions:
    min_size: Annotated[int | None, _rule("N", "At least N labels.", min=0)] = None
    max_size: Annotated[int | None, _rule("N", "At most N labels.", min=0)] = None
    single_path: Annotated[bool, _rule(None, "At most one path from a root.", "--single-path")] = (
        False
    )
    end_at_leaves: Annotated[
        bool, _rule(None, "Every branch, and at least one, reaches a leaf.", "--end-at-leaves")
    ] = False
    require: Annotated[
        list[str] | None, _rule("LABELS", "Always predict these: 'a|b'. Repeatable.")
    ] = None
    forbid: Annotated[list[str] | None, _rule("LABELS", "Never predict these. Repeatable.")] = None
    exclusive: Annotated[list[str] | None, _rule("LABELS", "At most one of these. Repeatable.")] = (
        None
    )
    linear: Annotated[
        list[str] | None,
        _rule(
            "RULE|FILE", "A rule such as '2*a + b - c <= 2', or a file with one a line. Repeatable."
        ),
    ] = None

    def build(self, hierarchy: "hr.Hierarchy") -> Iterator["Constraint"]:
        from hierisk.io.linear import is_file_name, parse_linear, read_linear

        rules = hr.constraints
        if (self.min_size, self.max_size) != (None, None):
            yield rules.Size(self.min_size, self.max_size)
        if self.single_path:
            yield rules.SinglePath()
        if self.end_at_leaves:
            yield rules.EndAtLeaves()
        for text in self.require or ():
            yield rules.Require(_nodes(text, "--require", hierarchy))
        for text in self.forbid or ():
            yield rules.Forbid(_nodes(text, "--forbid", hierarchy))
        for text in self.exclusive or ():
            yield rules.Exclusive(_nodes(text, "--exclusive", hierarchy, least=2))
        for text in self.linear or ():
            if is_file_name(text):
                yield from read_linear(text, hierarchy)
            else:
                yield parse_linear(text, hierarchy, "--linear")


def _nodes(text: str, option: str, hierarchy: "hr.Hierarchy", least: int = 1) -> list[Hashable]:
    """One label as it stands, or several joined as in CSV output."""
    import polars as pl

    from hierisk.io.decisions import split_labels

    labels = [text] if text in hierarchy else pl.select(split_labels(pl.lit(text))).item()
    columns = {
        hierarchy.resolver.locate(label, f"{option} names the unknown label") for label in labels
    }
    if len(columns) < least:
        raise HieriskError(f"{option} needs {least} or more labels, as in 'a|b', not {text!r}")
    return [hierarchy.nodes[column] for column in sorted(columns)]


@dataclass(frozen=True)
class SolverOptions:
    method: Annotated[
        Literal["auto", "cssa"],
        panel("Solver")(None, "auto: the cheapest exact solver. cssa: the greedy heuristic."),
    ] = "auto"
    time_limit: options.TimeLimit = None
    gap: Annotated[
        float | None,
        panel("Solver")(
            "SHARE", "Stop an integer program within this share of its bound, such as 0.01."
        ),
    ] = None
    n_jobs: options.Jobs = None

    def __post_init__(self) -> None:
        if self.method == "cssa":
            refuse(given(self, "time_limit", "gap"), "does not apply to --method cssa")


def build_decoder(
    hierarchy: "hr.Hierarchy",
    loss_options: LossOptions,
    rules: ConstraintOptions,
    solver: SolverOptions,
    repair: "Repair | None" = None,
) -> "hr.Decoder":
    settings: dict[str, Any] = given(solver) | ({"repair": repair} if repair else {})
    return hr.Decoder(
        hierarchy, loss_options.build(hierarchy), tuple(rules.build(hierarchy)), **settings
    )
