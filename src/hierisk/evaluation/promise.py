"""A guarantee's own measure, kept as the rows stream past, to set beside what was promised."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np
import scipy
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, compressed, quotient
from hierisk.guarantees import Certificate
from hierisk.guarantees.groups import Groups
from hierisk.metrics import Interval
from hierisk.metrics.tally import Plan
from hierisk.spaces.columns import NO_ORIGIN

# How often a promise that holds may be said to fall short.
_FALSE_ALARMS = 0.006


class Achieved(NamedTuple):
    name: Hashable
    """That of the group, or of the label or pool; None for all rows."""
    rows: int
    """Those that the guarantee counts."""
    mean: Interval
    falls_short: bool
    answered: float
    """The share of all the rows that were answered."""


class Promise:
    def __init__(self, certificate: Certificate, plan: Plan) -> None:
        self.certificate, self._plan = certificate, plan
        truth, h, each = plan.truth, plan.hierarchy, certificate.by_label
        costs = certificate.guarantee.weights(h)
        if each is not None and not truth.is_coarse.any():
            self._weights = np.ones(len(truth))  # each label counts the rows that state it
        else:
            self._weights = truth.complete_weights(costs > 0)[0]
        costs = costs * (truth.stated_rows > 0)
        self._telling = (costs > 0) & ~np.isin(
            np.arange(len(h)), h.resolver.columns(certificate.common)
        )
        self._promise = np.zeros(len(h), int) if each is None else each.promise
        nodes = np.flatnonzero(costs * (self._promise >= 0))
        shape = len(h), 1 if each is None else len(each.table)
        self._members = sparse.csr_array((costs[nodes], (nodes, self._promise[nodes])), shape)
        self._codes, self._answered = np.full(len(truth), -1), np.full(len(truth), np.nan)
        self._found: list[tuple[Array, Array, Array]] = []
        """The row, the promise and the terms of each case that counts."""

    def add(self, rows: Array, labels: Matrix, groups: Array | None) -> None:
        certificate, guarantee = self.certificate, self.certificate.guarantee
        true, labels = self._plan.truth.labels[rows], compressed(labels)
        totals = [of @ self._members for of in (true.multiply(labels), labels, true)]
        self._answered[rows] = answered = labels @ self._telling > 0
        if certificate.by_label is None:
            places, promises = np.arange(len(rows)), np.zeros(len(rows), int)
        else:
            places, promises = totals[2 if guarantee.wants_more else 1].nonzero()
        if len(places):
            hits, predicted, whole = (compressed(of)[places, promises] for of in totals)
            terms = guarantee.terms(hits, predicted, whole, answered[places])
            self._found.append((rows[places], promises, terms))
        if groups is not None:
            read = Groups.read(groups, len(rows), NO_ORIGIN)
            self._codes[rows] = read.among(certificate.groups, NO_ORIGIN).codes

    def achieved(self) -> Iterator[Achieved]:
        """Over all rows and then in each group that has some, or for each label and pool.

        Only the rows that state what is counted take part.
        """
        certificate, each, truth = self.certificate, self.certificate.by_label, self._plan.truth
        nothing = np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2))
        rows, promises, terms = map(np.concatenate, zip(nothing, *self._found, strict=True))
        terms[:, 0] *= self._weights[rows]
        everyone = np.ones(len(truth), bool)
        if each is None:
            yield self._over(terms, everyone, None, certificate.rows)
            for code, point in enumerate(certificate.points):
                if (own := self._codes == code).any():
                    yield self._over(terms[own[rows]], own, point.group, point.rows)
            return
        order = np.argsort(promises, kind="stable")
        ends = np.searchsorted(promises[order], np.arange(1, len(each.table)))
        for promise, cases in enumerate(np.split(order, ends)):
            if truth.is_partial.any():
                cases = cases[~truth.lacks(self._promise == promise)[rows[cases]]]
            yield self._over(terms[cases], everyone, each.name(promise), each.table[promise, 2])

    def _over(self, terms: Array, among: Array, name: Hashable, certified_on: float) -> Achieved:
        certificate, resampling = self.certificate, self._plan.resampling
        guarantee, level, each = (
            certificate.guarantee,
            certificate.guarantee.level,
            certificate.by_label,
        )
        seen = self._weights * (among & ~np.isnan(self._answered))
        answered = float(quotient(seen @ np.nan_to_num(self._answered), seen.sum(), np.nan))
        weights, values = terms[terms[:, 0] > 0, 0], 1 - terms[terms[:, 0] > 0, 1]
        if not (count := len(values)):
            return Achieved(name, 0, Interval(np.nan), False, answered)
        mean = np.average(values, weights=weights)
        # In expectation, the luck of the held-out rows adds to that of these.
        share = weights @ weights / weights.sum() ** 2
        share += 1 / max(1, certified_on) if guarantee.confidence is None else 0
        if each is not None:  # few rows and many promises need the exact tail
            chance = scipy.special.betainc((1 - mean) / share, mean / share + 1, 1 - level)
            short = chance < _FALSE_ALARMS / len(each.table)
            return Achieved(name, count, Interval(float(mean)), bool(short), answered)
        variance = level * (1 - level) if guarantee.all_or_nothing or count < 30 else values.var()
        short = mean - level < scipy.special.ndtri(_FALSE_ALARMS) * np.sqrt(variance * share)
        replicates = [np.average(values[at], weights=weights[at]) for at in resampling.draws(count)]
        interval = resampling.interval(mean, np.array(replicates))
        return Achieved(name, count, interval, bool(short), answered)
