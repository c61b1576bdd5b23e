"""What the other packages of hierisk may ask of a `Decoder` beyond its public methods."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hierisk._core.arrays import Array, Matrix
from hierisk._core.types import TruthLike
from hierisk.calibration import Posteriors
from hierisk.calibration.checks import marginals_of
from hierisk.calibration.sources import MATRIX, PARTIAL
from hierisk.decoding.decision import Decision
from hierisk.decoding.decoder import Decoder
from hierisk.decoding.fitted import Fitted
from hierisk.decoding.prepared import prepare
from hierisk.guarantees import Certificate
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.sequence.rows import as_symbols
from hierisk.shift import Tally
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.sequence.rule import Rule, Symbols


@dataclass(frozen=True)
class Requirements:
    """What a caller that reads scores for a decoder, in batches, needs to know about it.

    A decoder that is not fitted takes any kind of posterior, and has the defaults below.
    """

    hierarchy: Hierarchy | None
    """The decoder's own, or the flat one that it was fitted on. None if any labels will do."""
    needs_all_rows: bool
    """Whether a row's labels depend on the other rows, as under `MacroF` before `fit`."""
    is_fitted: bool = False
    models: tuple[Hashable, ...] | None = None
    """The keys of the dict of models that it was fitted on, if it was fitted on one."""
    posterior: str | None = None
    """The class of posterior that it was fitted on, such as "Softmax"; None for a plain matrix.
    Of several models, it is that of the last one that gave no plain matrix."""
    partial: bool = False
    """Whether it was fitted on a partial softmax."""
    takes_any_scores: bool = False
    """Whether it was fitted on scores that are not probabilities, such as logits."""
    lacks_columns: bool = False
    """Whether it was fitted on scores for only some of the nodes, such as the leaves."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The options for reading score files that `for_files` recorded."""
    classes: Array | None = field(default=None, compare=False)
    """The nodes among which it takes one to be true, if it does. Truth above them is coarse."""


def requirements_of(decoder: Decoder) -> Requirements:
    """What kind of scores the decoder takes, and whether it can take them in batches."""
    prepared = decoder._on_hierarchy("this")
    fitted, needs_all_rows = prepared.fitted, prepared.loss.spans_rows
    if fitted is None:
        return Requirements(decoder.h, needs_all_rows)
    sources = fitted.calibration.sources
    kinds = ["Softmax" if s.kind == PARTIAL else s.kind for s in sources if s.kind != MATRIX]
    return Requirements(
        fitted.calibration.hierarchy,
        needs_all_rows,
        is_fitted=True,
        models=decoder.models,
        posterior=kinds[-1] if kinds else None,
        partial=any(source.kind == PARTIAL for source in sources),
        takes_any_scores=any(source.squash is not None for source in sources),
        lacks_columns=any(source.nodes is not None for source in sources),
        reading=dict(fitted.reading),
        classes=fitted.calibration.map.exclusive_classes,
    )


def is_for_sequences(decoder: Decoder) -> bool:
    return isinstance(decoder.h, Rule)


def sequence_scores_of(decoder: Decoder) -> tuple[Symbols | None, str]:
    """The symbols of a decoder of sequences, if it knows them, and the scale of its scores."""
    if (fitted := decoder._prepared.fitted) is None:
        return decoder.h.own_symbols, "probability"
    scale = "logit" if fitted.calibration.logits else "probability"
    return as_symbols(fitted.calibration.symbols)[0], fitted.reading.get("scale", scale)


def classes_behind(decision: Decision) -> Array | None:
    """The classes of the model that a decision was made from, if it scores only some nodes."""
    return decision._classes


def for_files(decoder: Decoder, reading: Mapping[str, Any] | None = None) -> Decoder:
    """The same decoder for scores read from files, whose columns are already in node order.

    `reading` holds options with which such files are read. A fitted decoder keeps them, also in its
    model file, and `requirements_of` gives them back.
    """
    fitted, certificate = fit_state(decoder)
    if fitted is None:
        return decoder
    calibration, kept = fitted.calibration, {**fitted.reading, **(reading or {})}
    calibration = calibration if is_for_sequences(decoder) else calibration.in_node_order()
    fitted = replace(fitted, calibration=calibration, reading=kept)
    return with_fit_state(decoder, fitted, certificate)


def calibrated_marginals(decoder: Decoder, posterior: Posteriors) -> Matrix:
    """Each node's probability under a fitted decoder, (rows, nodes), for any kind of posterior.

    The matrix is sparse where the decoder holds short lists, and then omits the unlisted labels.
    """
    prepared = decoder._on_hierarchy("this")
    return marginals_of(prepared.calibrate(prepared.bind(posterior)))


def tallier(decoder: Decoder, user: str) -> Callable[[Posteriors, int], Tally]:
    """A function of some scores, and of the place of their first row among all rows.

    The sum of its results stands for all those scores in the decoder's method that `user` names.
    """
    return decoder._new_rows(user).tally


def fit_on_own_scores(
    decoder: Decoder, posterior: Posteriors, y: TruthLike | BoundTruth
) -> Decoder:
    """A fitted copy for a classifier, which will only ever be given that classifier's scores.

    It keeps no profile of them, since they cannot be mistaken for those of another model.
    """
    prepared = decoder._prepared.fit(posterior, y, may_be_mixed_up=False)
    fitted, certificate = prepared.fitted, prepared.certificate
    assert fitted is not None
    fitted = replace(fitted, calibration=fitted.calibration.without_profiles())
    return with_fit_state(decoder, fitted, certificate)


def fit_state(decoder: Decoder) -> tuple[Fitted | None, Certificate | None]:
    """All that `fit` gave the decoder, as a model file holds it."""
    return decoder._prepared.fitted, decoder._prepared.certificate


def with_fit_state(
    decoder: Decoder, fitted: Fitted | None, certificate: Certificate | None = None
) -> Decoder:
    """A copy with this state in place of its own. It must have been fitted for these settings."""
    other = Decoder.__new__(Decoder)
    other._prepared = prepare(decoder._prepared.settings, fitted, certificate)
    return other
