"""The options that give each row its own required and forbidden labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from hierisk.cli import terminal
from hierisk.cli.options import panel

if TYPE_CHECKING:
    from hierisk.io.scores import ScoreBatch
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
        str | None, _rule("FILE", "Alike, the labels that each id's row must not have.")
    ] = None

    @property
    def files(self) -> list[str | None]:
        return [self.require_file, self.forbid_file]

    def attach(
        self, batches: Iterable["ScoreBatch"], h: "Hierarchy", unknown: Literal["error", "drop"]
    ) -> Iterable["ScoreBatch"]:
        """The batches, each with the pins of its ids."""
        from hierisk.io.pins import PinFile, with_pins

        paths = zip(("require", "forbid"), self.files, strict=True)
        files = {
            name: PinFile(path, h, unknown, terminal.note)
            for name, path in paths
            if path is not None
        }
        return with_pins(batches, files) if files else batches
