"""hierisk sequence"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from typer import Argument

import hierisk as hr
from hierisk._core.display import listing_of
from hierisk.cli import document, options, terminal
from hierisk.cli.evaluate_tags import SchemeChoice
from hierisk.cli.explain import heading, unknown_id, write_listing
from hierisk.cli.options import given, output_path, panel, refuse, with_groups
from hierisk.errors import HieriskError, blaming, counted, renaming_rows

if TYPE_CHECKING:
    from hierisk.decoding import SequenceDecision, SequenceExplanation
    from hierisk.io.sequences import SequenceOptions, Sequences
    from hierisk.sequences import Rule

_Number = TypeVar("_Number", int, float)


_rule, _loss, _reading, _output = map(panel, ("Rules", "Loss", "Reading scores", "Output"))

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
    _output(
        "FORMAT",
        "One of those, whatever the ending. Default: conll. With --explain: json.",
        "--format",
    ),
]
_KBest = Annotated[int, _output("K", "The K best valid outputs.", min=1)]
_Spans = Annotated[
    bool, _output(None, "Write a row for each span, with its probability.", "--spans")
]
_Explain = Annotated[
    str | None,
    _output("ID", "Instead, show why this sequence got each symbol, and the regret of any other."),
]


@dataclass(frozen=True)
class RuleOptions:
    scheme: Annotated[
        SchemeChoice | None,
        _rule("NAME", "A tag scheme: bio (or iob2), iob1, ioe1, ioe2, bioes, bilou, bmes or io."),
    ] = None
    parity: Annotated[Literal["even", "odd"] | None, _rule(None, "The number of ones.")] = None
    checksum: Annotated[str | None, _rule("NAME|MODULUS", "luhn, isbn10, isbn13 or a modulus.")] = (
        None
    )
    checksum_weights: Annotated[
        str | None, _rule("W,W,...|FILE", "For a modulus. They repeat from the left. Default: 1.")
    ] = None
    remainder: Annotated[int | None, _rule("N", "For a modulus. Default: 0.")] = None
    count: Annotated[
        list[str] | None, _rule("RULE", "Such as 'a <= 2' or '1 <= a + b <= 3'. Repeatable.")
    ] = None
    transitions: Annotated[str | None, _rule("FILE", "Which symbol may follow which.")] = None
    regex: Annotated[
        list[str] | None, _rule("PATTERN", "The whole output must match. Repeatable.")
    ] = None
    automaton: Annotated[list[str] | None, _rule("FILE", "A finite automaton. Repeatable.")] = None
    grammar: Annotated[str | None, _rule("FILE", "A context-free grammar.")] = None
    one_of: Annotated[str | None, _rule("FILE", "The allowed outputs, one a line.")] = None
    linear: Annotated[
        list[str] | None,
        _rule("RULE|FILE", "Such as '2*x1 + x2 - a@3 <= 2', or a file of them. Repeatable."),
    ] = None

    def __post_init__(self) -> None:
        if not (self.checksum or "").isdecimal():
            refuse(given(self, "checksum_weights", "remainder"), "needs --checksum MODULUS")

    def build(self, sequences: "Sequences") -> Iterator["Rule"]:
        from hierisk.io.sequences import rules

        symbols = sequences.symbols
        if self.scheme:
            with blaming("--scheme reads the tags from the file or from --symbols"):
                yield hr.sequences.scheme(symbols, self.scheme)
        if self.parity:
            yield hr.sequences.parity(even=self.parity == "even")
        if self.checksum is not None:
            yield self._checksum(self.checksum)
        yield from map(rules.parse_count, self.count or ())
        if self.transitions is not None:
            yield rules.read_transitions(self.transitions, symbols)
        yield from map(hr.sequences.regex, self.regex or ())
        yield from (rules.read_automaton(path) for path in self.automaton or ())
        if self.grammar is not None:
            yield rules.read_grammar(self.grammar)
        if self.one_of is not None:
            yield rules.read_one_of(self.one_of, symbols)
        for text in self.linear or ():
            yield from rules.read_linear(text, sequences)

    def _checksum(self, name: str) -> "Rule":
        if name == "luhn":
            return hr.sequences.luhn()
        if name in ("isbn10", "isbn13"):
            return hr.sequences.isbn(int(name.removeprefix("isbn")))
        if not name.isdecimal():
            raise HieriskError(f"--checksum is luhn, isbn10, isbn13 or a modulus, not {name!r}")
        weights = _numbers(self.checksum_weights or "1", int, "--checksum-weights")
        return hr.sequences.checksum(int(name), weights, self.remainder or 0)


@dataclass(frozen=True)
class SequenceLossOptions:
    loss: Annotated[
        Literal["hamming", "zero-one", "span"],
        _loss(None, "Count wrong symbols, wrong sequences, or missed and false spans."),
    ] = "hamming"
    normalize: Annotated[
        bool, _loss(None, "Divide by the length, or the sum of the weights.", "--normalize")
    ] = False
    position_weights: Annotated[
        str | None, _loss("W,W,...|FILE", "What a mistake costs at each position.")
    ] = None
    symbol_costs: Annotated[
        str | None, _loss("FILE", "The cost of each pair of true and predicted symbol.")
    ] = None
    miss: Annotated[float | None, _loss("A", "The cost of a missed span. Default: 1.", min=0)] = (
        None
    )
    false_alarm: Annotated[
        float | None, _loss("B", "The cost of a false span. Default: 1.", min=0)
    ] = None

    def __post_init__(self) -> None:
        if self.loss != "hamming":
            unused = given(self, "normalize", "position_weights", "symbol_costs")
            refuse(unused, f"does not apply to --loss {self.loss}")
        if self.loss != "span":
            refuse(given(self, "miss", "false_alarm"), "needs --loss span")

    def build(self, symbols: Sequence[str]) -> Any:
        from hierisk.io.sequences.rules import read_symbol_costs

        if self.loss == "zero-one":
            return hr.losses.ZeroOne()
        if self.loss == "span":
            return hr.losses.Span(**given(self, "miss", "false_alarm"))
        weights, costs = self.position_weights, self.symbol_costs
        return hr.losses.SymbolHamming(
            position_weights=_numbers(weights, float, "--position-weights") if weights else None,
            symbol_costs=read_symbol_costs(costs, symbols) if costs else None,
            normalize=self.normalize,
        )


@dataclass(frozen=True)
class TokenScoreOptions:
    symbols: Annotated[
        str | None, _reading("A,B,...|FILE", "The symbols, in the order of the columns.")
    ] = None
    scale: options.Scale = "probability"
    transition_scores: Annotated[
        str | None, _reading("FILE", "With --scale logit: a CRF's score for each pair of symbols.")
    ] = None

    def __post_init__(self) -> None:
        if self.scale != "logit":
            refuse(given(self, "transition_scores"), "needs emission scores and --scale logit")

    def build(self) -> "SequenceOptions":
        from hierisk.io.sequences import SequenceOptions

        return SequenceOptions(_items(self.symbols) if self.symbols else None, self.scale)

    def posterior(self, sequences: "Sequences") -> Any:
        from hierisk.io.sequences.rules import read_links
        from hierisk.posterior.sequence.kinds import check_not_probabilities

        if self.scale != "logit":
            return sequences.by_row()
        check_not_probabilities(sequences.values)
        if self.transition_scores is None:
            return hr.sequences.Chain(sequences.by_row())
        links, start, end = read_links(self.transition_scores, sequences.symbols, absent=0, free=0)
        return hr.sequences.Chain(sequences.by_row(), links, start=start, end=end)


@with_groups
def sequence(
    file: _File,
    rules: RuleOptions,
    loss_options: SequenceLossOptions,
    reading: TokenScoreOptions,
    output: _Output = None,
    output_format: _Format = None,
    k_best: _KBest = 1,
    spans: _Spans = False,
    explain: _Explain = None,
    time_limit: options.TimeLimit = None,
    n_jobs: options.Jobs = None,
) -> None:
    """Give each sequence the valid string of symbols with the least expected loss."""
    from hierisk.io.sequences import read_sequences
    from hierisk.io.sequences.results import write_sequences, write_spans
    from hierisk.spaces.sequence.rule import as_rule

    if time_limit is not None and not rules.linear:
        raise HieriskError("--time-limit applies only to --linear")
    path = output_path(output)
    format = _format(path, output_format, explaining=explain is not None)
    if explain is not None and k_best > 1:
        raise HieriskError("--k-best does not apply to --explain, which is about the best output")
    if spans and (explain is not None or k_best > 1 or format == "npy"):
        raise HieriskError("--spans does not go with --explain, --k-best or the format npy")

    with (
        read_sequences(file, reading.build()) as sequences,
        renaming_rows(sequences.name),
    ):
        rule = as_rule(list(rules.build(sequences)))
        problem = reading.posterior(sequences), rule, sequences.symbols
        loss = loss_options.build(sequences.symbols)
        if explain is not None:
            row = _row_of(sequences, explain)
            found = hr.explain_sequence(*problem, row=row, loss=loss, time_limit=time_limit)
            return _write_explanation(found, sequences, row, path, format)
        decision = hr.decode_sequences(
            *problem, loss=loss, k=k_best, time_limit=time_limit, n_jobs=n_jobs
        )
        summary = _summary(sequences, rule, decision)
        if spans:
            write_spans(sequences, decision, path, format)
        else:
            write_sequences(sequences, decision, path, format)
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


def _summary(sequences: "Sequences", rule: "Rule | None", decision: "SequenceDecision") -> str:
    from hierisk.decoding import invalid_argmax

    tokens, symbols = sequences.values.shape
    lines = [
        f"Decoded {counted(len(decision), 'sequence')} of {counted(tokens, 'token')} in all, "
        f"over {counted(symbols, 'symbol')}; {decision.optimal.sum():,} proven optimal."
    ]
    if rule is not None:
        invalid = invalid_argmax(sequences.values, sequences.starts, rule, decision)
        lines.append(f"The argmax would have left {counted(invalid, 'sequence')} invalid.")
    lines += [f"Mean risk: {decision.risk.mean():.6f}", f"Method: {decision.method}"]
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
    if document.wants_json(path, format):
        records = [
            reason._asdict() | {name: column[at] for name, column in places.items()}
            for at, reason in enumerate(found)
        ]
        document.write_json(heading(sequences.ids[row], found) | {"positions": records}, path)
    else:
        table = listing_of(found)
        rows = [
            [*map(str, place), *cells[1:]]
            for cells, *place in zip(table.rows, *places.values(), strict=True)
        ]
        write_listing(table._replace(columns=[*places, *table.columns[1:]], rows=rows), path)


def _file_in(text: str | None) -> str | None:
    """The text, if it names a file and is not a list itself."""
    if text is None or "," in text or " " in text:
        return text if text and len(text) < 256 and Path(text).is_file() else None
    return None if text.replace(".", "", 1).isdecimal() else text


def _items(text: str) -> list[str]:
    """A list separated by commas or spaces, or a file with one item a line."""
    from hierisk.io.sequences.rules import read_text

    if _file_in(text):
        text = read_text(text).strip()
    parts = text.split("\n" if "\n" in text else "," if "," in text else None)
    return [part.strip() for part in parts if part.strip()]


def _numbers(text: str, kind: Callable[[str], _Number], flag: str) -> list[_Number]:
    listed = _items(text)
    try:
        return [kind(item) for item in listed]
    except ValueError as error:
        raise HieriskError(f"{flag} needs numbers such as 1,3,1 ({error})") from None
