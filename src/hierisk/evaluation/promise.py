"""A guarantee's own measure, kept as the rows stream past, to set beside what was promised."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix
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
        self._values = np.full(plan.truth.shape[0], np.nan)
        self._codes = np.full(plan.truth.shape[0], -1)

    def add(self, rows: Array, labels: Matrix, groups: Array | None) -> None:
        certificate, plan = self.certificate, self._plan
        losses = certificate.guarantee.losses(plan.truth[rows], labels, plan.hierarchy)
        self._values[rows] = 1 - losses
        if groups is not None:
            read = Groups.read(groups, len(rows), NO_ORIGIN)
            self._codes[rows] = read.among(tuple(certificate.thresholds), NO_ORIGIN).codes

    def achieved(self) -> Iterator[Achieved]:
        """Over all rows, and then in each group that has some."""
        yield self._over(~np.isnan(self._values), None, self.certificate.rows)
        for code, point in enumerate(self.certificate.points):
            if (rows := self._codes == code).any():
                yield self._over(rows, point.group, point.rows)

    def _over(self, rows: Array, group: Hashable, certified_on: int) -> Achieved:
        guarantee, values, resampling = (
            self.certificate.guarantee,
            self._values[rows],
            self._plan.resampling,
        )
        level, mean, count = guarantee.level, values.mean(), len(values)
        replicates = np.array([values[drawn].mean() for drawn in resampling.draws(count)])
        variance = level * (1 - level) if guarantee.all_or_nothing or count < 30 else values.var()
        # In expectation, the luck of the held-out rows adds to that of these.
        share = 1 / count + (1 / certified_on if guarantee.confidence is None else 0)
        short = level - mean > _BEYOND_CHANCE * np.sqrt(variance * share)
        return Achieved(group, count, resampling.interval(mean, replicates), bool(short))
