"""The functions that make a decoder of sequences for a single call."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias, cast

from hierisk._core.arrays import Array
from hierisk.decoding.decoder import HAMMING, Decoder
from hierisk.decoding.explanation import SequenceExplanation
from hierisk.decoding.sequence_decision import SequenceDecision
from hierisk.losses import Loss
from hierisk.losses.base import not_on_sequences
from hierisk.posterior.sequence.kinds import SequencePosterior
from hierisk.posterior.sequence.rows import SequencesLike, SymbolsLike
from hierisk.posterior.sequence.selection import PositionsLike
from hierisk.spaces.sequence.rule import AnySequence, Rule, as_rule

Rules: TypeAlias = Rule | Iterable[Rule] | None


def decode_sequences(
    marginals: SequencesLike | SequencePosterior,
    constraint: Rules = None,
    symbols: SymbolsLike | None = None,
    *,
    mask: PositionsLike | None = None,
    word_ids: PositionsLike | None = None,
    documents: Iterable[Hashable] | None = None,
    logits: bool = False,
    loss: Loss | None = None,
    k: int = 1,
    time_limit: float | None = None,
    n_jobs: int | None = None,
) -> SequenceDecision:
    """The allowed string with the least expected loss, for each row.

    It is short for `Decoder(constraint, loss).decode(marginals)`, which can also be fitted.

    Args:
        marginals: (rows, positions, symbols); a list of (positions, symbols) arrays; P(1) alone as
            (rows, positions); or a `sequences.Joint` or `sequences.Chain`.
        constraint: A rule from `hierisk.sequences`, or several that must all hold.
        symbols: The name of each column, a model's `label2id` or `id2label`, or a list of names
            for each position.
        mask: (rows, positions). Positions where it is false are left out of the row.
        word_ids: (rows, positions): the word of each piece, with None or -1 for special tokens.
            Only the first piece of each word is kept.
        documents: For overlapping windows, the text that each row belongs to. `word_ids` then
            number the words of that text, and the result has one row for each text.
        logits: Whether the scores are logits, which a softmax at each position makes marginals.
        loss: `losses.Hamming` (the default), `SymbolHamming`, `ZeroOne`, `Span` or `MicroF`.
        k: How many of the best strings `k_best` gives for each row.
        time_limit: Seconds for each MILP, under `sequences.Linear`.
        n_jobs: Threads; all cores by default.

    Returns:
        Symbol indices of shape (rows, positions), or a list of them for ragged or masked rows,
        with each row's risk and whether it is proven least.

    Examples:
        >>> import hierisk as hr
        >>> ones, even = [[0.64, 0.66, 0.70]], hr.sequences.parity()
        >>> hr.decode_sequences(ones, even).labels
        array([[0, 1, 1]])
    """
    decoder = _decoder(constraint, loss, time_limit, n_jobs)
    decision = decoder.decode(
        marginals,
        k=k,
        symbols=symbols,
        logits=logits,
        mask=mask,
        word_ids=word_ids,
        documents=documents,
    )
    return cast(SequenceDecision, decision)


def sequence_risk(
    candidates: Sequence[Sequence[Hashable]] | Array,
    marginals: SequencesLike | SequencePosterior,
    symbols: SymbolsLike | None = None,
    *,
    constraint: Rules = None,
    mask: PositionsLike | None = None,
    word_ids: PositionsLike | None = None,
    logits: bool = False,
    loss: Loss | None = None,
) -> Array:
    """The expected loss of one candidate for each row, or of any number for a single row.

    A candidate is a sequence of symbol indices, or of symbols if they are not whole numbers.
    It may be padded as the scores are. `constraint` only names the symbols and the tag scheme:
    a candidate need not obey it. The other arguments are those of `decode_sequences`.

    Returns:
        Risks of shape (candidates,).

    Examples:
        >>> import hierisk as hr
        >>> hr.sequence_risk([[0, 1, 1], [1, 1, 1]], [[0.64, 0.66, 0.70]])
        array([1.28, 1.  ])
    """
    return _decoder(constraint, loss).risk(
        candidates, marginals, symbols=symbols, logits=logits, mask=mask, word_ids=word_ids
    )


def explain_sequence(
    marginals: SequencesLike | SequencePosterior,
    constraint: Rules = None,
    symbols: SymbolsLike | None = None,
    *,
    row: int = 0,
    mask: PositionsLike | None = None,
    word_ids: PositionsLike | None = None,
    logits: bool = False,
    loss: Loss | None = None,
    time_limit: float | None = None,
) -> SequenceExplanation:
    """The reason for each position's symbol in one row, and the regret of choosing any other.

    The other arguments are those of `decode_sequences`.

    Returns:
        A `PositionReason` for each position. Index it by position, or print it as a table.

    Examples:
        >>> import hierisk as hr
        >>> ones, even = [[0.64, 0.66, 0.70]], hr.sequences.parity()
        >>> hr.explain_sequence(ones, even)[0].reason
        'changed by the rule'
    """
    found = _decoder(constraint, loss, time_limit).explain(
        marginals, row=row, symbols=symbols, logits=logits, mask=mask, word_ids=word_ids
    )
    return cast(SequenceExplanation, found)


def _decoder(
    rules: Rules, loss: Loss | None, time_limit: float | None = None, n_jobs: int | None = None
) -> Decoder:
    if not isinstance(loss := HAMMING if loss is None else loss, Loss):
        raise not_on_sequences(loss)
    return Decoder(as_rule(rules) or AnySequence(), loss, time_limit=time_limit, n_jobs=n_jobs)
