"""A guarantee's own measure, kept as the rows stream past, to set beside what was promised."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed
from hierisk.guarantees import Certificate
from hierisk.guarantees.groups import Groups
from hierisk.metrics import Interval
from hierisk.metrics.tally import Plan
from hierisk.spaces.columns import NO_ORIGIN

# Standard errors by which a mean must fall short for chance to be an unlikely reason.
_BEYOND_CHANCE = 2.5


class Achieved(NamedTuple):
    group: Hashable
    rows: int
    mean: Interval
    falls_short: bool


class Promise:
    def __init__(self, certificate: Certificate, plan: Plan) -> None:
        self.certificate, self._plan = certificate, plan
        truth, counted = plan.truth, certificate.guarantee.weights(plan.hierarchy) > 0
        self._weights, self._is_stated = truth.complete_weights(counted)[0], truth.stated_rows > 0
        self._values, self._codes = np.full(len(truth), np.nan), np.full(len(truth), -1)

    def add(self, rows: Array, labels: Matrix, groups: Array | None) -> None:
        certificate, plan = self.certificate, self._plan
        pair = (
            compressed(of.multiply(self._is_stated))
            for of in (plan.truth.labels[rows], compressed(labels))
        )
        losses = certificate.guarantee.losses(next(pair), next(pair), plan.hierarchy)
        self._values[rows] = np.where(self._weights[rows] > 0, 1 - losses, np.nan)
        if groups is not None:
            read = Groups.read(groups, len(rows), NO_ORIGIN)
            self._codes[rows] = read.among(tuple(certificate.thresholds), NO_ORIGIN).codes

    def achieved(self) -> Iterator[Achieved]:
        """Over all rows, and then in each group that has some. Only fully known rows count."""
        counted = ~np.isnan(self._values)
        yield self._over(counted, None, self.certificate.rows)
        for code, point in enumerate(self.certificate.points):
            if (rows := counted & (self._codes == code)).any():
                yield self._over(rows, point.group, point.rows)

    def _over(self, rows: Array, group: Hashable, certified_on: int) -> Achieved:
        guarantee, resampling = self.certificate.guarantee, self._plan.resampling
        values, weights, level = self._values[rows], self._weights[rows], guarantee.level
        if not (count := len(values)):
            return Achieved(group, 0, Interval(np.nan), False)
        mean = np.average(values, weights=weights)
        replicates = [np.average(values[at], weights=weights[at]) for at in resampling.draws(count)]
        variance = level * (1 - level) if guarantee.all_or_nothing or count < 30 else values.var()
        # In expectation, the luck of the held-out rows adds to that of these.
        share = weights @ weights / weights.sum() ** 2
        share += 1 / certified_on if guarantee.confidence is None else 0
        short = level - mean > _BEYOND_CHANCE * np.sqrt(variance * share)
        return Achieved(group, count, resampling.interval(mean, np.array(replicates)), bool(short))
