"""The options that give each row its own required and forbidden labels, or its group."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from hierisk.cli.options import given, panel

if TYPE_CHECKING:
    from hierisk.pipeline import RowOptions
    from hierisk.spaces.hierarchy import Hierarchy

_rule = panel("Constraints")

UnknownPins = Annotated[
    Literal["error", "drop"],
    _rule(None, "What to do with a label in one of those files that the hierarchy lacks."),
]


@dataclass(frozen=True)
class PinOptions:
    require_file: Annotated[
        str | None, _rule("FILE", "A table of id and label: each id's row must have its labels.")
    ] = None
    forbid_file: Annotated[
        str | None, _rule("FILE", "A table of id and label: each id's row must lack its labels.")
    ] = None

    def read(
        self, h: "Hierarchy", unknown: Literal["error", "drop"], group_file: str | None = None
    ) -> list["RowOptions"]:
        if not (given(self) or group_file):
            return []
        from hierisk.io.truth import read_groups, read_label_sets  # slow to load
        from hierisk.pipeline import RowOptions

        files = {
            name: read_label_sets(path, h, unknown=unknown) for name, path in given(self).items()
        }
        found = [
            RowOptions(name.removesuffix("_file"), f.ids, f.labels) for name, f in files.items()
        ]
        return found if group_file is None else [*found, read_groups(group_file)]
