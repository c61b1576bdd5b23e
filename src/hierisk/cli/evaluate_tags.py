"""hierisk evaluate, on tagged sentences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import hierisk as hr
from hierisk._core.display import jsonable
from hierisk.cli import terminal
from hierisk.cli.options import given, panel, refuse
from hierisk.cli.sequence_options import (
    SchemeChoice,
    SymbolNames,
    TokenScoreOptions,
    TransitionScores,
    decoded,
)
from hierisk.errors import HieriskError, Option, blaming
from hierisk.io.source import open_source

if TYPE_CHECKING:
    from hierisk._core.arrays import Array
    from hierisk.io.sequences import Sequences
    from hierisk.io.sequences.conll import TagFile
    from hierisk.metrics import SpanReport

_tags = panel("Tags in CoNLL files, without --hierarchy")

TruthColumn = Annotated[
    int | None, _tags("N", "The column of true tags. Default: the last other with tags.", min=1)
]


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
    truth_column: TruthColumn = None
    symbols: SymbolNames = None
    transition_scores: TransitionScores = None

    def report(self, name: str, truth_name: str | None, zero_division: int) -> "SpanReport":
        """Without a file of its own, the truth is a column beside the predictions."""
        from hierisk.io.sequences.conll import check_aligned

        refuse(
            given(self, "symbols", "transition_scores"), "applies only to scores, with --decoder"
        )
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
        return self._span_report(*tagged, zero_division=zero_division)

    def of_decoder(
        self, decoder: "hr.Decoder", name: str, truth_name: str, scale: Any, zero_division: int
    ) -> tuple[str, dict[str, Any]]:
        """How the decoder does on a file of scores, as text and for JSON."""
        import numpy as np

        from hierisk.decoding.sequence_certified import achieved

        refuse(given(self, "tag_column"), "does not apply to scores")
        with TokenScoreOptions(self.symbols, scale, self.transition_scores).open(
            name, decoder
        ) as read:
            sequences, decision = decoded(decoder, *read)
            truth = read_truth(truth_name, self.truth_column, sequences)
        true = np.split(truth, sequences.starts[1:-1])
        figures = {
            "token_accuracy": float(np.mean(truth == decision.ranked_labels[0])),
            "sequence_accuracy": float(np.mean(list(map(np.array_equal, true, decision.labels)))),
            "risk": float(decision.risk.mean()),
        }
        if decision.is_selective:
            figures["accepted"] = float(decision.accepted.mean())
        lines = [f"{key.replace('_', ' ').capitalize()}: {x:.4f}" for key, x in figures.items()]
        result: dict[str, Any] = dict(figures)
        if decoder.h.scheme is None:
            refuse(given(self, "scheme", "types"), "needs a decoder with a tag scheme")
        else:
            report = self._span_report(true, decision, zero_division=zero_division)
            lines[0], result = str(report), report.to_dict() | result
        if (promise := decision.guarantee) is not None:
            reached, kind = achieved(decision, truth), promise.guarantee
            lines += [f"Guarantee: {promise}", f"Here the {kind.measure} is {reached:.4f}."]
            stated = {"statement": str(promise), "measure": kind.measure, "level": kind.level}
            result["guarantee"] = jsonable(stated | {"achieved": reached})
        return "\n".join(lines), result

    def _span_report(self, *tagged: Any, zero_division: int) -> "SpanReport":
        types = [kind.strip() for kind in self.types.split(",")] if self.types else None
        return hr.metrics.span_report(
            *tagged, types=types, scheme=self.scheme, zero_division=zero_division
        )


def read_truth(name: str, number: int | None, sequences: "Sequences") -> "Array":
    """Each scored token's true symbol: from this column, or the last that mostly holds them."""
    from hierisk.io.sequences.conll import read_columns, true_symbols

    with open_source(name, whole=True) as source:
        file = read_columns(source)
    if number is None:
        known = [2 * cells.is_in(sequences.symbols).sum() > len(cells) for cells in file.cells]
        number = len(known) - (known[::-1].index(True) if any(known) else 0)
    column = file.numbered(number, Option("truth_column"))
    if file.lines is not None:
        terminal.report(f"True tags: column {number} of {file.name}")
    return true_symbols(file, column, sequences)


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
