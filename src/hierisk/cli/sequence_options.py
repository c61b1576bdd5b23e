"""The options that describe sequences: their rules, their loss and their scores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import hierisk as hr
from hierisk.cli.options import given, panel, refuse
from hierisk.errors import HieriskError, blaming, renaming_rows

if TYPE_CHECKING:
    from hierisk.io.sequences import Sequences
    from hierisk.sequences import Rule

_Number = TypeVar("_Number", int, float)

SchemeChoice = Literal[
    "bio", "iob1", "iob2", "ioe1", "ioe2", "bioes", "iobes", "bilou", "bmes", "io"
]

_rule, _loss, _reading = map(panel, ("Rules on sequences", "Loss", "Reading scores"))

LinearRules = Annotated[
    list[str] | None,
    _rule("RULE|FILE", "Such as '2*x1 + x2 - a@3 <= 2', or a file of them. Repeatable."),
]
PositionWeights = Annotated[
    str | None, _loss("W,W,...|FILE", "What a mistake costs at each position.")
]
SymbolCosts = Annotated[
    str | None, _loss("FILE", "The cost of each pair of true and predicted symbol.")
]
SymbolNames = Annotated[
    str | None, _reading("A,B,...|FILE", "The symbols, in the order of the columns.")
]
TransitionScores = Annotated[
    str | None, _reading("FILE", "With --scale logit: a CRF's score for each pair of symbols.")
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

    def __post_init__(self) -> None:
        if not (self.checksum or "").isdecimal():
            refuse(given(self, "checksum_weights", "remainder"), "needs --checksum MODULUS")

    def build(self, sequences: "Sequences", linear: list[str] | None) -> Iterator["Rule"]:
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
        for text in linear or ():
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
        Literal["hamming", "zero-one", "span", "micro-f", "macro-f"],
        _loss(
            None, "Count wrong symbols, wrong sequences, or missed and false spans; or entity F."
        ),
    ] = "hamming"
    normalize: Annotated[
        bool, _loss(None, "Divide by the length, or the sum of the weights.", "--normalize")
    ] = False
    position_weights: PositionWeights = None
    symbol_costs: SymbolCosts = None
    miss: Annotated[float | None, _loss("A", "The cost of a missed span. Default: 1.", min=0)] = (
        None
    )
    false_alarm: Annotated[
        float | None, _loss("B", "The cost of a false span. Default: 1.", min=0)
    ] = None
    beta: Annotated[float | None, _loss("B", "micro-f, macro-f: above 1 favours recall.")] = None

    def __post_init__(self) -> None:
        if self.loss not in ("hamming", "zero-one", "span", "micro-f", "macro-f"):
            raise HieriskError(
                f"--loss {self.loss} does not apply to sequences; entity F1 is micro-f"
            )
        if not self.loss.endswith("-f"):
            refuse(given(self, "beta"), "needs --loss micro-f or macro-f")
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
        if self.loss != "hamming":
            kind = hr.losses.MicroF if self.loss == "micro-f" else hr.losses.MacroF
            return kind(**given(self, "beta"))
        weights, costs = self.position_weights, self.symbol_costs
        return hr.losses.SymbolHamming(
            position_weights=_numbers(weights, float, "--position-weights") if weights else None,
            symbol_costs=read_symbol_costs(costs, symbols) if costs else None,
            normalize=self.normalize,
        )


@dataclass(frozen=True)
class TokenScoreOptions:
    symbols: SymbolNames = None
    scale: Annotated[
        Literal["probability", "logit", "percent"] | None,
        _reading(None, "What the scores are. Default: probability, or as for --decoder."),
    ] = None
    transition_scores: TransitionScores = None

    @contextmanager
    def open(
        self, file: str, decoder: "hr.Decoder | None" = None
    ) -> Iterator[tuple["Sequences", Any]]:
        """The file's sequences, and their posterior. Errors within name a row by its line."""
        from hierisk.decoding.access import sequence_scores_of
        from hierisk.io.sequences import SequenceOptions, read_sequences

        known, scale = sequence_scores_of(decoder) if decoder else (None, "probability")
        how: Any = self if self.scale else replace(self, scale=scale)  # type: ignore[arg-type]
        if how.scale != "logit":
            refuse(given(self, "transition_scores"), "needs emission scores and --scale logit")
        symbols, expected = _items(self.symbols) if self.symbols else None, [*map(str, known or ())]
        with (
            read_sequences(file, SequenceOptions(symbols, how.scale, expected)) as sequences,
            renaming_rows(sequences.name),
        ):
            yield sequences, how._posterior(sequences)

    def _posterior(self, sequences: "Sequences") -> Any:
        from hierisk.io.sequences.rules import read_links
        from hierisk.posterior.sequence.kinds import check_not_probabilities

        if self.scale != "logit":
            return sequences.by_row()
        check_not_probabilities(sequences.values)
        if self.transition_scores is None:
            return hr.sequences.Chain(sequences.by_row())
        links, start, end = read_links(self.transition_scores, sequences.symbols, absent=0, free=0)
        return hr.sequences.Chain(sequences.by_row(), links, start=start, end=end)


def decoded(
    decoder: "hr.Decoder", sequences: "Sequences", posterior: Any, k: int = 1
) -> tuple["Sequences", Any]:
    """The decision, and the sequences with their columns in its order."""
    decision = decoder.decode(posterior, symbols=sequences.symbols, logits=False, k=k)
    if (symbols := tuple(map(str, decision.nodes))) != sequences.symbols:
        places = list(map(sequences.symbols.index, symbols))
        sequences = replace(sequences, values=sequences.values[:, places], symbols=symbols)
    return sequences, decision


def _items(text: str) -> list[str]:
    """A list separated by commas or spaces, or a file with one item a line."""
    from hierisk.io.sequences.rules import read_text

    if "," in text or " " in text:
        is_file = len(text) < 256 and Path(text).is_file()
    else:
        is_file = not text.replace(".", "", 1).isdecimal()
    if is_file:
        text = read_text(text).strip()
    parts = text.split("\n" if "\n" in text else "," if "," in text else None)
    return [part.strip() for part in parts if part.strip()]


def _numbers(text: str, kind: Callable[[str], _Number], flag: str) -> list[_Number]:
    listed = _items(text)
    try:
        return [kind(item) for item in listed]
    except ValueError as error:
        raise HieriskError(f"{flag} needs numbers such as 1,3,1 ({error})") from None
