"""From command-line options to training examples."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hierisk.cli import terminal
from hierisk.cli.groups import given, refuse
from hierisk.cli.inputs import HierarchyOptions
from hierisk.errors import HieriskError, listing

if TYPE_CHECKING:
    from hierisk.io.datasets import Examples

_PANEL = "Reading data"

FORMATS = "ARFF, CSV, TSV, xlsx, Parquet or JSON Lines, gzip too; - for standard input."

LabelColumn = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The column of true labels. Default: the one named label, class or the like.",
        rich_help_panel=_PANEL,
    ),
]
LabelSeparator = Annotated[
    str | None,
    Option(metavar="TEXT", help="What parts the labels in one cell.", rich_help_panel=_PANEL),
]
IdColumn = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The column that identifies a row. Default: the one named id.",
        rich_help_panel=_PANEL,
    ),
]
Text = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A column of free text. Repeatable.", rich_help_panel=_PANEL),
]
Categorical = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A column of categories. Repeatable.", rich_help_panel=_PANEL),
]
Drop = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A column to leave out. Repeatable.", rich_help_panel=_PANEL),
]
MaxDepth = Annotated[
    int | None,
    Option(
        min=1, metavar="N", help="Keep only the top N levels of labels.", rich_help_panel=_PANEL
    ),
]


@dataclass(frozen=True)
class DatasetOptions:
    label_column: LabelColumn = None
    label_separator: LabelSeparator = None
    id_column: IdColumn = None
    text: Text = None
    categorical: Categorical = None
    drop: Drop = None
    max_depth: MaxDepth = None

    def __post_init__(self) -> None:
        named = [self.label_column, self.id_column, *self._words, *dict.fromkeys(self.drop or ())]
        if twice := {name for name in named if name is not None and named.count(name) > 1}:
            raise HieriskError(f"column {listing(sorted(twice))} is given two roles; keep one")

    def read(self, files: list[str], structure: HierarchyOptions) -> "Examples":
        from hierisk.io.datasets import Columns, read_examples
        from hierisk.io.datasets.labels import LabelReader

        if structure.hierarchy_file is None:
            refuse(given(structure, "hierarchy_format"), "needs --hierarchy")
        labels = LabelReader(
            structure.read(), self.label_separator, structure.path_separator, terminal.note
        )
        columns = Columns(self.label_column, self.id_column, self.drop or (), self._words)
        examples = read_examples(files, labels, columns)
        return examples if self.max_depth is None else examples.cut(self.max_depth)

    @property
    def _words(self) -> list[str]:
        return [*dict.fromkeys(self.text or ()), *dict.fromkeys(self.categorical or ())]
