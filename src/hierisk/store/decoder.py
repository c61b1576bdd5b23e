"""A `Decoder`, fitted or not, as the parts of a model file, and back.

What is loaded is checked, since compiled kernels do not check their indices.
"""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from hierisk.decoding import Constraints, Decoder, Method
from hierisk.decoding.access import fit_state, with_fit_state
from hierisk.decoding.decision_rules import RuleKind
from hierisk.decoding.fitted import Fitted
from hierisk.decoding.prepared import Settings
from hierisk.guarantees import Certificate, Guarantee
from hierisk.guarantees.certificate import UNCOUNTED
from hierisk.losses import Loss
from hierisk.posterior.coherence import Repair
from hierisk.posterior.sequence.kinds import PerPosition
from hierisk.posterior.sequence.rows import as_rows, as_symbols
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.sequence.rule import Rule
from hierisk.store.archive import check_indices, require


def take_apart(decoder: Decoder) -> dict[str, Any]:
    fitted, certificate = fit_state(decoder)
    return {name: getattr(decoder, name) for name in Settings._fields} | {
        # A fitted decoder's hierarchy is in its calibration, and is written only once.
        "h": decoder.h if fitted is None or isinstance(decoder.h, Rule) else None,
        "hierarchy_was_given": decoder.h is not None,
        "fitted": fitted,
        "certificate": certificate,
    }


def put_together(
    *,
    h: Hierarchy | Rule | None,
    hierarchy_was_given: bool,
    loss: Loss,
    constraints: Constraints,
    method: Method,
    repair: Repair,
    time_limit: float | None,
    gap: float,
    guarantee: Guarantee | None,
    fitted: Fitted | None,
    certificate: Certificate | None,
) -> Decoder:
    if fitted is not None and isinstance(h, Rule):
        _check_tagger(fitted)
    elif fitted is not None:
        _check(fitted)
        h = fitted.calibration.hierarchy if hierarchy_was_given else None
    decoder = Decoder(
        h,
        loss,
        constraints,
        guarantee=guarantee,
        method=method,
        repair=repair,
        time_limit=time_limit,
        gap=gap,
    )
    if certificate is not None:
        in_range = [-1 <= point.threshold <= 1 for point in certificate.points]
        is_its_own = fitted is not None and certificate.guarantee == decoder.guarantee
        require(is_its_own and bool(in_range) and all(in_range), "the guarantee's parts")
        assert fitted is not None
        require((certificate.unit != "row") == isinstance(h, Rule), "the guarantee's parts")
        if not isinstance(h, Rule):
            _check_labels(certificate, len(fitted.calibration.hierarchy))
    return with_fit_state(decoder, fitted, certificate)


def _check_labels(certificate: Certificate, size: int) -> None:
    each, what = certificate.by_label, "the promises of the labels"
    require((each is not None) == (certificate.guarantee.average == "each"), what)
    if certificate.is_selective:
        scored = certificate.scored
        require(scored is not None and (scored.shape, scored.dtype) == ((size,), bool), what)
    if each is not None:
        require(each.thresholds.shape == each.promise.shape == (len(each.nodes),) == (size,), what)
        require(each.table.shape[1:] == (4,) and bool((abs(each.thresholds) <= 1).all()), what)
        check_indices(each.promise - UNCOUNTED, len(each.table) - UNCOUNTED, what)
        check_indices(each.table[:, 0].astype(int) + 1, size + 1, what)


def _check(fitted: Fitted) -> None:
    calibration, rule = fitted.calibration, fitted.rule
    size, models = len(calibration.hierarchy), len(calibration.sources)
    require(calibration.map.fits(size, models), "the calibration's arrays")
    require(rule.kind in get_args(RuleKind) and rule.model in (None, *range(models)), "its rules")
    for part in (fitted.held_out, fitted.adaptation):
        require(part is None or part.fits(size), "the summary of the held-out rows")
    for source in calibration.sources:
        if source.nodes is not None:
            check_indices(source.nodes, size, "a model's columns")
        if source.order is not None:
            check_indices(source.order + 1, size + 1, "a model's columns")
        if source.profile is not None:
            require(source.profile.low.shape == source.profile.high.shape == (2,), "its ranges")


def _check_tagger(fitted: Fitted) -> None:
    calibration, what = fitted.calibration, "the calibration's arrays"
    width, rule = len(as_symbols(calibration.symbols)[0] or ()), fitted.rule
    require(rule.kind in ("bayes", "given", "viterbi", "lifted"), "its rules")
    if learnt := calibration.positions:
        row = as_rows(np.full((1, 1, width), 1 / width), None, None, "")
        require(
            learnt.logits(PerPosition(row)).shape == learnt.bias[:, None].shape == (width, 1), what
        )
    if spans := calibration.spans:
        require(spans.knots.ndim == 1 and spans.knots.shape == spans.logits.shape, what)
