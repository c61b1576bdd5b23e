"""hierisk sequence"""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import hierisk as hr
from hierisk.cli import options, terminal
from hierisk.cli.destination import output_path
from hierisk.cli.groups import given, refuse, with_groups
from hierisk.cli.inputs import check_standard_input
from hierisk.cli.sequence.loss import SequenceLossOptions
from hierisk.cli.sequence.rules import RuleOptions
from hierisk.cli.sequence.scores import ScoreOptions
from hierisk.cli.solver import SolverOptions
from hierisk.errors import HieriskError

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
    Option(
        "--format",
        metavar="FORMAT",
        help="One of those, whatever the ending. Default: conll. With --explain: json.",
        rich_help_panel="Output",
    ),
]
_KBest = Annotated[
    int, Option(min=1, metavar="K", help="The K best valid outputs.", rich_help_panel="Output")
]
_Explain = Annotated[
    str | None,
    Option(
        metavar="ID",
        help="Instead, show why this sequence got each symbol, and the regret of any other.",
        rich_help_panel="Output",
    ),
]


@with_groups
def sequence(
    file: _File,
    rules: RuleOptions,
    pricing: SequenceLossOptions,
    reading: ScoreOptions,
    output: _Output = None,
    output_format: _Format = None,
    k_best: _KBest = 1,
    explain: _Explain = None,
    time_limit: options.TimeLimit = None,
    n_jobs: options.Jobs = None,
) -> None:
    """Give each sequence the valid string of symbols with the least expected loss."""
    from hierisk.cli.sequence.explain import row_of, write_explanation
    from hierisk.cli.sequence.summary import summarise
    from hierisk.io.sequences import read_sequences
    from hierisk.io.sequences.results import write_sequences
    from hierisk.spaces.sequence.rule import as_rule

    solver = SolverOptions(time_limit=time_limit, n_jobs=n_jobs)
    if not rules.linear:
        refuse(given(solver, "time_limit"), "applies only to --linear")
    files = [file, *rules.files, *pricing.files, *reading.files]
    check_standard_input(files)
    path = output_path(output, files)
    format = _format(path, output_format, explaining=explain is not None)
    if explain is not None and k_best > 1:
        raise HieriskError("--k-best does not apply to --explain, which is about the best output")

    with read_sequences(file, reading.request()) as sequences:
        rule = as_rule(list(rules.build(sequences)))
        posterior, loss = reading.posterior(sequences), pricing.build(sequences.symbols)
        if explain is not None:
            row = row_of(sequences, explain)
            with terminal.naming_rows(lambda at: sequences.name(at.index, at.position)):
                found = hr.explain_sequence(
                    posterior, rule, sequences.symbols, row=row, loss=loss, time_limit=time_limit
                )
            return write_explanation(found, sequences, row, path, format)
        with terminal.naming_rows(lambda at: sequences.name(at.index, at.position)):
            decision = hr.decode_sequences(
                posterior, rule, sequences.symbols, loss=loss, k=k_best, **given(solver)
            )
        summary = summarise(sequences, rule, decision)
    write_sequences(sequences, decision, path, format, terminal.note)
    terminal.report(summary)


def _format(path: Path | None, asked: str | None, *, explaining: bool) -> str:
    from hierisk.io.sequences.results import format_by_ending

    if explaining:
        if asked not in (None, "json"):
            raise HieriskError(f"--explain writes a table, or --format json, but not {asked}")
        return asked or "auto"
    if asked == "json":
        raise HieriskError("--format json applies only to --explain; for decisions, use jsonl")
    format = asked or format_by_ending(path)
    if format in ("npy", "parquet") and path is None and sys.stdout.isatty():
        raise HieriskError(f"{format} is not text; name a file with -o, or use a pipe")
    return format
