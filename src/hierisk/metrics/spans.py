"""Measures of tagged sequences, by whole spans."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk._core.display import Displayed, Listing
from hierisk.decoding import SequenceDecision
from hierisk.errors import HieriskError, Option, check_choice, counted, listing, warn
from hierisk.inputs.tags import Tagged, TagPair, TagsLike, read_tag_pair
from hierisk.metrics._labels import Counts, checked_beta, checked_zero_division
from hierisk.spaces.columns import Names, column_names
from hierisk.spaces.sequence.tags import SchemeName, checked_scheme

SpanAverage = Literal["micro", "macro", "weighted"]

_SPANS_BEYOND_DOUBT = 10


class SpanScores(NamedTuple):
    """Precision, recall and F, with the numbers of true, predicted and right spans."""

    precision: float
    recall: float
    f_score: float
    true: int
    predicted: int
    right: int


@dataclass(frozen=True, eq=False, repr=False)
class SpanReport(Displayed):
    """The result of `span_report`. Print it as a table."""

    micro: SpanScores
    """The scores over all spans together."""
    macro: SpanScores
    """The unweighted mean of the scores of each type."""
    weighted: SpanScores
    """The mean of the scores of each type, weighted by its number of true spans."""
    by_type: dict[str, SpanScores]
    token_accuracy: float
    tokens: int
    sequences: int

    def __repr__(self) -> str:
        return str(self)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain dictionaries, as `hierisk evaluate` writes it in JSON."""
        by_type = {kind: scores._asdict() for kind, scores in self.by_type.items()}
        averages = {name: getattr(self, name)._asdict() for name in SpanAverage.__args__}  # type: ignore[attr-defined]
        return vars(self) | averages | {"by_type": by_type}

    def _listing(self) -> Listing:
        averages = {"micro": self.micro, "macro": self.macro, "weighted": self.weighted}
        named = [*self.by_type.items(), *((f"all, {name}", s) for name, s in averages.items())]
        rows = [
            (name, *(f"{x:.4f}" for x in scores[:3]), *(f"{n:,}" for n in scores[3:]))
            for name, scores in named
        ]
        columns = "type", "precision", "recall", "F", "true", "predicted", "right"
        size = f"{counted(self.tokens, 'token')} in {counted(self.sequences, 'sequence')}"
        caption = f"Token accuracy {self.token_accuracy:.4f}, over {size}"
        return Listing(
            columns, rows, caption, [name == "all, micro" for name, _ in named], columns[1:]
        )


def span_report(
    true_tags: TagsLike,
    predicted_tags: TagsLike | SequenceDecision,
    *,
    tags: Names | None = None,
    types: Iterable[str] | None = None,
    scheme: SchemeName | None = None,
    beta: float = 1,
    zero_division: float = 0,
) -> SpanReport:
    """Entity precision, recall and F, overall and by type, with the token accuracy.

    A predicted span is right if a true one has the same start, end and type.

    Args:
        true_tags: A list of tags for each sequence, or indices of shape (rows, positions).
            Padding, which is a negative index or a tag such as `[PAD]`, is left out.
        predicted_tags: Tags in the same forms, padded or not, or a `SequenceDecision`.
        tags: The name of each index, or a model's `id2label`. A decision brings its own.
        types: Count only spans of these types, as when the truth does not mark the others.
        scheme: Count only the spans that are well formed in this scheme, as seqeval's strict mode
            does. By default a tag that continues no span opens one, as in CoNLL's scorer.
        beta: How many times more recall weighs than precision.
        zero_division: The value of 0/0. NaN leaves such values out of a mean.

    Returns:
        `micro`, `macro` and `weighted` scores, and those `by_type`.

    Examples:
        >>> from hierisk import metrics
        >>> report = metrics.span_report([["B-PER", "O", "B-LOC"]], [["B-PER", "O", "O"]])
        >>> report.micro.precision, report.micro.recall, report.by_type["LOC"].true
        (1.0, 0.5, 1)
    """
    beta, undefined = checked_beta(beta), checked_zero_division(zero_division)
    pair = _pair(true_tags, predicted_tags, tags, scheme)
    true, predicted = pair.spans(strict=scheme is not None)
    kinds = predicted.type[predicted.among(true)], predicted.type, true.type
    hits, said, real = (np.bincount(kind, minlength=len(pair.types)) for kind in kinds)
    present = np.flatnonzero((said + real > 0) & _chosen(pair.types, types))
    counts = Counts(hits[present], said[present], real[present])
    names = [pair.types[at] for at in present]
    if types is None:
        _check_types(counts, names, predicted_tags, tags)

    def measures(of: Counts) -> Array:
        return np.array(
            [of.precision(undefined), of.recall(undefined), of.f_score(undefined, beta)]
        )

    def mean(weights: Array) -> Array:
        known = weights * ~np.isnan(by_type)
        return quotient((known * np.nan_to_num(by_type)).sum(axis=1), known.sum(axis=1), undefined)

    by_type, sizes = measures(counts), np.array([counts.true, counts.predicted, counts.hits])
    averages = measures(counts.pooled()), mean(np.ones(len(names))), mean(counts.true)
    micro, macro, weighted = (_scores(values, sizes.sum(axis=1)) for values in averages)
    each = dict(zip(names, map(_scores, by_type.T, sizes.T), strict=True))
    accuracy = float(quotient(pair.agreement().sum(), len(pair.true), undefined))
    return SpanReport(micro, macro, weighted, each, accuracy, len(pair.true), len(pair.starts) - 1)


def span_f_score(
    true_tags: TagsLike,
    predicted_tags: TagsLike | SequenceDecision,
    *,
    average: SpanAverage = "micro",
    tags: Names | None = None,
    types: Iterable[str] | None = None,
    scheme: SchemeName | None = None,
    beta: float = 1,
    zero_division: float = 0,
) -> float:
    """The entity F-beta. `span_report` has the same arguments, and gives precision and recall too.

    Returns:
        One number: over all spans for "micro", and otherwise a mean over types.

    Examples:
        >>> from hierisk import metrics
        >>> true = [["B-PER", "I-PER", "O"], ["B-LOC"]]
        >>> metrics.span_f_score(true, [["B-PER", "O", "O"], ["B-LOC"]])
        0.5
    """
    check_choice("average", average, SpanAverage)
    report = span_report(
        true_tags,
        predicted_tags,
        tags=tags,
        types=types,
        scheme=scheme,
        beta=beta,
        zero_division=zero_division,
    )
    return getattr(report, average).f_score


def _chosen(known: tuple[str, ...], wanted: Iterable[str] | None) -> Array:
    listed = list(known if wanted is None else [wanted] if isinstance(wanted, str) else wanted)
    if absent := [kind for kind in listed if kind not in known]:
        message = f" has {listing(absent)}, but the tags have only {listing(known, 10)}"
        unlisted = {kind.casefold() for kind in known if kind not in listed}
        spelt = (str(kind).casefold() for kind in absent)
        if any({kind, kind.removeprefix("b-").removeprefix("i-")} & unlisted for kind in spelt):
            raise HieriskError(Option("types"), message)
        warn(Option("types"), message)
    return np.array([kind in listed for kind in known], bool)


def _scores(values: Array, sizes: Array) -> SpanScores:
    return SpanScores(*values.tolist(), *sizes.tolist())


def _pair(true: Any, predicted: Any, tags: Names | None, scheme: str | None) -> TagPair:
    names = None if tags is None else tuple(column_names(tags, Option("tags")))
    scheme = None if scheme is None else checked_scheme(scheme)
    if isinstance(true, SequenceDecision):
        raise HieriskError("the true tags come first, and the decision second")
    if isinstance(predicted, SequenceDecision) and predicted.by_position:
        predicted = predicted.to_symbols()
    elif isinstance(predicted, SequenceDecision):
        symbols = tuple(predicted.nodes) if predicted.retained or names is None else names
        own = predicted.retained.scheme if predicted.retained else None
        predicted = Tagged(predicted.ranked_labels[0], predicted.starts, symbols, own)
        names = names or symbols
    return read_tag_pair(true, predicted, names, scheme)


def _check_types(counts: Counts, types: list[str], predicted_tags: Any, tags: Names | None) -> None:
    """Refuse sides that name their types differently, unless the tagger knows the true names."""
    sides = counts.true, counts.predicted
    true, predicted = ([t for t, n in zip(types, side, strict=True) if n] for side in sides)
    is_telling = min(len(true), len(predicted)) > 1 or min(map(sum, sides)) >= _SPANS_BEYOND_DOUBT
    if not is_telling or not set(true).isdisjoint(predicted):
        return
    own = predicted_tags.nodes if isinstance(predicted_tags, SequenceDecision) else tags
    known = map(str, () if own is None else column_names(own, Option("tags")))
    if not any({tag, tag[2:], tag[:-2]} & set(true) for tag in known):
        raise HieriskError(
            f"the true types, {listing(true)}, and the predicted, {listing(predicted)}, all "
            "differ; rename those of one side, or if they are meant to, list them in ",
            Option("types"),
        )
