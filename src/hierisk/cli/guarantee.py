"""The options that ask for a guarantee, and the file that gives the rows their groups."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import hierisk as hr
from hierisk.cli.options import given, panel, refuse
from hierisk.errors import HieriskError, suggestion

if TYPE_CHECKING:
    from hierisk.guarantees import Guarantee

_KINDS = {
    "recall": "Recall",
    "precision": "Precision",
    "all-correct": "AllCorrect",
    "all-found": "AllFound",
    "selective-accuracy": "SelectiveAccuracy",
    "span-coverage": "SpanCoverage",
}

_option = panel("Guarantee")

GroupFile = Annotated[
    str | None,
    _option("FILE", "A table of id and group, for a guarantee within each group.", "--groups"),
]


@dataclass(frozen=True)
class GuaranteeOptions:
    guarantee: Annotated[
        str | None,
        _option(
            "NAME=LEVEL",
            "What to promise of new rows, such as recall=0.9: selective-accuracy, recall, "
            "precision, all-correct, all-found or, for tags, span-coverage. With --costs, labels "
            "count by their cost.",
        ),
    ] = None
    confidence: Annotated[
        float | None,
        _option(
            "C",
            "The probability that it holds. Default: 0.9 for selective-accuracy and precision, "
            "else on average.",
        ),
    ] = None
    average: Annotated[
        Literal["row", "micro", "each"] | None,
        _option(None, "recall, precision: over rows (the default), over all labels, or for each."),
    ] = None
    labels: Annotated[
        list[str] | None, _option("NODE", "Count only this label or type of span. Repeatable.")
    ] = None
    min_depth: Annotated[
        int | None,
        _option("D", "selective-accuracy: the level to reach. Default: one of the classes.", min=1),
    ] = None
    depth: Annotated[
        int | None, _option("D", "Predict and count only down to this level.", min=1)
    ] = None
    as_given: Annotated[
        bool,
        _option(None, "Do not calibrate the scores, so that more rows certify.", "--as-given"),
    ] = False
    groups: GroupFile = None
    plot: Annotated[
        Path | None,
        _option("FILE", "Draw what each level costs, as .png, .svg or .pdf.", readable=False),
    ] = None

    def __post_init__(self) -> None:
        if self.guarantee is None:
            refuse(given(self), "applies only with --guarantee")

    def build(self, costs: Any = "uniform") -> "Guarantee | None":
        if self.guarantee is None:
            return None
        name, _, text = self.guarantee.partition("=")
        if (kind := _KINDS.get(name.strip().lower().replace("_", "-"))) is None:
            hint = suggestion(name, _KINDS) or f"; it takes {', '.join(_KINDS)}"
            raise HieriskError(f"--guarantee does not know {name!r}{hint}")
        try:
            level = float(f"{text[:-1]}e-2" if text.endswith("%") else text)
        except ValueError:
            raise HieriskError(f"--guarantee needs a level, such as {name}=0.9") from None
        settings = given(self, "confidence", "depth", "average", "labels", "min_depth")
        make = getattr(hr.guarantees, kind)
        taken = {field.name for field in fields(make)}
        refuse({k: v for k, v in settings.items() if k not in taken}, f"does not apply to {name}")
        if kind != "SelectiveAccuracy":  # where the costs are only those of the loss
            settings["costs"] = costs
        made: Guarantee = make(level, calibrate=not self.as_given, **settings)
        return made
