"""hierisk sequence"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument

import hierisk as hr
from hierisk._core.display import listing_of
from hierisk.cli import document, options, terminal
from hierisk.cli.explain import heading, unknown_id
from hierisk.cli.options import given, in_output, with_groups
from hierisk.cli.sequence_options import (
    LinearRules,
    RuleOptions,
    SequenceLossOptions,
    TokenScoreOptions,
    decoded,
)
from hierisk.cli.stored import DecoderFile, load_decoder
from hierisk.errors import HieriskError, counted

if TYPE_CHECKING:
    from hierisk.decoding import SequenceDecision, SequenceExplanation
    from hierisk.io.sequences import Sequences
    from hierisk.sequences import Rule

_File = Annotated[
    str,
    Argument(metavar="FILE", help="A token table, JSON Lines or .npy; - for standard input."),
]
_Output = Annotated[
    Path | None,
    options.output_option(
        "Write here. The ending picks the format: .conll, .tsv, .csv, .parquet, .jsonl, .npy."
    ),
]
_Format = Annotated[
    Literal["conll", "tsv", "csv", "parquet", "jsonl", "npy", "json"] | None,
    in_output(
        "FORMAT",
        "One of those, whatever the ending. Default: conll. With --explain: json.",
        "--format",
    ),
]
_KBest = Annotated[int, in_output("K", "The K best valid outputs.", min=1)]
_Spans = Annotated[
    bool, in_output(None, "Write a row for each span, with its probability.", "--spans")
]
_Explain = Annotated[
    str | None,
    in_output(
        "ID", "Instead, show why this sequence got each symbol, and the regret of any other."
    ),
]


@with_groups
def sequence(
    file: _File,
    rules: RuleOptions,
    loss_options: SequenceLossOptions,
    reading: TokenScoreOptions,
    linear: LinearRules = None,
    decoder_file: DecoderFile = None,
    output: _Output = None,
    output_format: _Format = None,
    k_best: _KBest = 1,
    spans: _Spans = False,
    explain: _Explain = None,
    time_limit: options.TimeLimit = None,
    n_jobs: options.Jobs = None,
) -> None:
    """Give each sequence the valid string of symbols with the least expected loss."""
    from hierisk.io.sequences.results import write_sequences, write_spans

    stored = None
    if decoder_file is not None:
        fixed = given(rules) | given(loss_options) | ({"linear": linear} if linear else {})
        stored = load_decoder(decoder_file, fixed, for_sequences=True)
    elif time_limit is not None and not linear:
        raise HieriskError("--time-limit applies only to --linear")
    format = _format(output, output_format, explaining=explain is not None)
    if explain is not None and k_best > 1:
        raise HieriskError("--k-best does not apply to --explain, which is about the best output")
    if spans and (explain is not None or k_best > 1 or format == "npy"):
        raise HieriskError("--spans does not go with --explain, --k-best or the format npy")

    with reading.open(file, stored) as (sequences, posterior):
        decoder = stored or hr.Decoder(
            list(rules.build(sequences, linear)), loss_options.build(sequences.symbols)
        )
        decoder = decoder.replace(time_limit=time_limit or decoder.time_limit, n_jobs=n_jobs)
        if explain is not None:
            row = _row_of(sequences, explain)
            found: Any = decoder.explain(
                posterior, row=row, symbols=sequences.symbols, logits=False
            )
            return _write_explanation(found, sequences, row, output, format)
        sequences, decision = decoded(decoder, sequences, posterior, k_best)
        summary = _summary(sequences, decoder.h, decision)
        (write_spans if spans else write_sequences)(sequences, decision, output, format)
    terminal.report(summary)


def _format(path: Path | None, asked: str | None, *, explaining: bool) -> str:
    from hierisk.io.decisions import format_by_ending
    from hierisk.io.sequences.results import FORMATS

    if explaining:
        if asked not in (None, "json"):
            raise HieriskError(f"--explain writes a table, or --format json, but not {asked}")
        return asked or "auto"
    if asked == "json":
        raise HieriskError("--format json applies only to --explain; for decisions, use jsonl")
    format = asked or format_by_ending(path, FORMATS, "txt")
    if format in ("npy", "parquet") and path is None and sys.stdout.isatty():
        raise HieriskError(f"{format} is not text; name a file with -o, or use a pipe")
    return format


def _summary(sequences: "Sequences", rule: "Rule", decision: "SequenceDecision") -> str:
    from hierisk.decoding import invalid_argmax
    from hierisk.spaces.sequence.rule import AnySequence

    tokens, symbols = sequences.values.shape
    lines = [
        f"Decoded {counted(len(decision), 'sequence')} of {counted(tokens, 'token')} in all, "
        f"over {counted(symbols, 'symbol')}; {decision.optimal.sum():,} proven optimal."
    ]
    if not isinstance(rule, AnySequence):
        invalid = invalid_argmax(sequences.values, sequences.starts, rule, decision)
        lines.append(f"The argmax would have left {counted(invalid, 'sequence')} invalid.")
    lines += [f"Mean risk: {decision.risk.mean():.6f}", f"Method: {decision.method}"]
    if decision.is_selective:
        lines.append(f"Accepted {decision.accepted.sum():,}; the others are only suggestions.")
    if decision.guarantee is not None:
        lines.append(f"Guarantee: {decision.guarantee}")
    return "\n".join(lines)


def _row_of(sequences: "Sequences", wanted: str) -> int:
    ids = sequences.ids.cast(str)
    if (row := ids.index_of(wanted)) is None:
        raise unknown_id("--explain", wanted, ids)
    return row


def _write_explanation(
    found: "SequenceExplanation", sequences: "Sequences", row: int, path: Path | None, format: str
) -> None:
    """Positions count from 1, as they do in the command's rules and messages."""
    places: dict[str, list[object]] = {"position": list(range(1, len(found) + 1))}
    if sequences.tokens is not None:
        places["token"] = sequences.tokens.slice(int(sequences.starts[row]), len(found)).to_list()
    records = [
        reason._asdict() | {name: column[at] for name, column in places.items()}
        for at, reason in enumerate(found)
    ]
    whole, table = heading(sequences.ids[row], found) | {"positions": records}, listing_of(found)
    rows = [
        [*map(str, place), *cells[1:]]
        for cells, *place in zip(table.rows, *places.values(), strict=True)
    ]
    shown = table._replace(columns=[*places, *table.columns[1:]], rows=rows)
    document.write(whole, path, format, shown)
