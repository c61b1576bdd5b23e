"""The options that ask for a guarantee, and the file that gives the rows their groups."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
            "What to promise of new rows, such as recall=0.9: recall, precision, all-correct or "
            "all-found. With --costs, labels count by their cost.",
        ),
    ] = None
    confidence: Annotated[
        float | None,
        _option("C", "The probability that it holds. Default: 0.9 for precision, else on average."),
    ] = None
    depth: Annotated[
        int | None, _option("D", "Predict and count only down to this level.", min=1)
    ] = None
    as_given: Annotated[
        bool,
        _option(None, "Do not calibrate the scores, so that every row certifies.", "--as-given"),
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
        settings = given(self, "confidence", "depth") | {"calibrate": not self.as_given}
        made: Guarantee = getattr(hr.guarantees, kind)(level, costs=costs, **settings)
        return made
