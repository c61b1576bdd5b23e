"""hierisk evaluate, on tagged sentences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import hierisk as hr
from hierisk.cli import terminal
from hierisk.cli.options import panel
from hierisk.errors import HieriskError, Option, blaming
from hierisk.io.source import open_source

if TYPE_CHECKING:
    from hierisk.io.sequences.conll import TagFile
    from hierisk.metrics import SpanReport

SchemeChoice = Literal[
    "bio", "iob1", "iob2", "ioe1", "ioe2", "bioes", "iobes", "bilou", "bmes", "io"
]

_tags = panel("Tags in CoNLL files, without --hierarchy")


@dataclass(frozen=True)
class TagOptions:
    scheme: Annotated[
        SchemeChoice | None,
        _tags("NAME", "Count only spans that are well formed in this scheme, such as iob2."),
    ] = None
    types: Annotated[str | None, _tags("A,B,...", "Count only spans of these types.")] = None
    tag_column: Annotated[
        int | None, _tags("N", "The column of predicted tags. Default: the last with tags.", min=1)
    ] = None
    truth_column: Annotated[
        int | None, _tags("N", "The column of true tags. Default: the last other with tags.", min=1)
    ] = None

    def report(self, name: str, truth_name: str | None, zero_division: int) -> "SpanReport":
        """Without a file of its own, the truth is a column beside the predictions."""
        from hierisk.io.sequences.conll import check_aligned

        predicted = _read(name)
        truth = predicted if truth_name in (None, name) else _read(truth_name or name)
        said = _column(predicted, self.tag_column, "tag_column")
        true = _column(
            truth, self.truth_column, "truth_column", said if truth is predicted else None
        )
        check_aligned(truth, predicted)
        sides = (truth, true, "True"), (predicted, said, "Predicted")
        tagged = [file.tagged(at, types_alone=self.scheme == "io") for file, at, _ in sides]
        for file, at, side in sides:
            if file.lines is not None:
                terminal.report(f"{side} tags: column {at + 1} of {file.name}")
        types = [kind.strip() for kind in self.types.split(",")] if self.types else None
        return hr.metrics.span_report(
            *tagged, types=types, scheme=self.scheme, zero_division=zero_division
        )


def _read(name: str) -> "TagFile":
    from hierisk.io.sequences.conll import read_columns

    with (
        open_source(name, whole=True) as source,
        blaming("without --hierarchy, the files must hold tags"),
    ):
        return read_columns(source)


def _column(file: "TagFile", number: int | None, option: str, taken: int | None = None) -> int:
    if number is not None:
        if number - 1 == taken:
            raise HieriskError(Option(option), " names the column of the predictions")
        return file.numbered(number, Option(option))
    if found := [at for at in file.tag_columns() if at != taken]:
        return found[-1]
    if taken is not None:
        raise HieriskError(f"{file.name} has one column of tags; give the true ones with --truth")
    raise HieriskError(
        "evaluate needs --hierarchy; for flat labels, give a list of them. Tags need none, but "
        f"{file.name} has no column of tags such as O and B-PER; name one with ",
        Option(option),
    )
