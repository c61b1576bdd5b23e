"""The thresholds that held-out rows certified, and the statement of what they guarantee."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hierisk._core.arrays import Array
from hierisk._core.display import MOST_SHOWN, Displayed, Listing
from hierisk.errors import counted, listing
from hierisk.guarantees.kinds import Guarantee, SelectiveAccuracy, percent

if TYPE_CHECKING:
    import polars as pl

TRADEOFF_COLUMNS = ("level", "threshold", "observed", "labels", "answered")
NO_PROMISE, UNCOUNTED = -1, -2
"""In place of a promise's number. As indices, they pick two values appended to those of each."""

_OVER_ALL_ROWS = {
    "recall": "a new row gets at least {} of its true labels on average (a row that has none "
    "counts as fully found)",
    "all found": "at least {} of all new rows get every true label (as does a row that has none)",
    "precision": "at least {} of a new row's labels are true on average (an empty answer counts "
    "as true)",
}

_ON_SEQUENCES = {
    ("recall", "row"): "a new {unit} that has true spans gets at least {} of them on average",
    ("recall", "micro"): "at least {} of all the true spans of new {unit}s are found",
    ("precision", "row"): "at least {} of the spans of a new {unit} that gets any are right on "
    "average",
    ("precision", "micro"): "at least {} of all the spans predicted in new {unit}s are right",
    ("all found", "row"): "at least {} of the new {unit}s that have true spans get all of them",
    ("all correct", "row"): "at least {} of all new {unit}s get no wrong span",
    ("span coverage", "row"): "at least {} of the true spans of a new {unit} lie wholly inside a "
    "predicted span on average",
    ("span coverage", "micro"): "at least {} of all the true spans of new {unit}s lie wholly "
    "inside a predicted span",
    ("selective accuracy", "row"): "at least {} of the new {unit}s that are accepted are right at "
    "every position",
}


class Point(NamedTuple):
    """The operating point of one group, or of all rows."""

    group: Hashable
    rows: int
    threshold: float
    tradeoff: Array
    """A column for each of `TRADEOFF_COLUMNS`, and a row for each level that could be certified."""
    cap: float = 1
    """Under a micro average, the most labels that one row counts for."""


class ByLabel(NamedTuple):
    """The promises of `average="each"`."""

    nodes: Sequence[Hashable]
    thresholds: Array
    promise: Array
    """For each node, its row of `table`, or `NO_PROMISE` or `UNCOUNTED`."""
    table: Array
    """Of each promise: its node, or its pool's ancestor (-1 for none); whether it is a pool; the
    rows that it counted; and the mean of the measure on them."""

    def name(self, promise: int) -> str:
        node, is_pool = map(int, self.table[promise, :2])
        if not is_pool:
            return str(self.nodes[node])
        return "the other rare labels" if node < 0 else f"the rare labels under {self.nodes[node]}"

    @property
    def kinds(self) -> Array:
        """For each node: "own", "shared", "none", or "" if it is not counted."""
        return np.append(np.where(self.table[:, 1], "shared", "own"), ["", "none"])[self.promise]


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Displayed):
    """What a fitted decoder guarantees. It prints as a statement of what is counted.

    Examples:
        >>> import hierisk as hr
        >>> scores, y = [[0.9, 0.4, 0.1], [0.2, 0.1, 0.7]] * 10, [[1, 1, 0], [0, 0, 1]] * 10
        >>> decoder = hr.Decoder(guarantee=hr.guarantees.Recall(0.9)).fit(scores, y)
        >>> decoder.guarantee_.rows
        20
    """

    guarantee: Guarantee
    points: tuple[Point, ...]
    pins: tuple[str, ...]
    """Which of "require" and "forbid" the held-out rows came with."""
    proviso: str = ""
    """What is assumed or left out because some held-out truth was partial, in sentences."""
    counts_all_rows: bool = True
    """Whether it counted the rows with nothing to count as perfect, as some stored ones did."""
    common: tuple[Hashable, ...] = ()
    """The labels that every row has. A row that gets no others is not answered."""
    by_label: ByLabel | None = None
    scored: Array | None = None
    """For selective accuracy, a mask of the model's classes and their ancestors."""
    unit: str = "row"
    """What is drawn at random: a "row" of labels, a "sequence", or a "document" of windows."""
    target_rows: int = 0
    """The number of unlabelled rows whose estimated class mix it is for, if it is for theirs."""

    @property
    def rows(self) -> int:
        """The number of rows that certified it. None of them was used for calibration."""
        return sum(point.rows for point in self.points)

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """The groups within which it holds; empty without groups."""
        return tuple(point.group for point in self.points if point.group is not None)

    @property
    def thresholds(self) -> dict[Hashable, float]:
        """The threshold of each group, or under `average="each"` of each label; else empty."""
        if self.by_label is not None:
            return dict(zip(self.by_label.nodes, self.by_label.thresholds.tolist(), strict=True))
        return {p.group: p.threshold for p in self.points if p.group is not None}

    @property
    def threshold(self) -> float:
        """The threshold, or the safest of `thresholds`. A higher one gives fewer labels.

        It is at most 1, and below 0 where labels that have no score are predicted.
        """
        safest = min if self.guarantee.wants_more else max
        return safest(point.threshold for point in self.points)

    @property
    def answered(self) -> float:
        """The share of the certifying rows that are answered, or accepted."""
        shares = [self._chosen(point)[-1] for point in self.points]
        return float(np.average(shares, weights=[point.rows for point in self.points]))

    @property
    def is_selective(self) -> bool:
        """Whether it accepts some rows, and leaves the others for review."""
        return isinstance(self.guarantee, SelectiveAccuracy)

    @property
    def has_older_count(self) -> bool:
        """Whether it counted rows that its kind of guarantee leaves out."""
        return self.counts_all_rows and self.guarantee.counts != "all"

    @property
    def verb(self) -> str:
        """The word for a row that gets labels: "accepted" or "answered"."""
        return "accepted" if self.is_selective else "answered"

    def to_frame(self) -> pl.DataFrame:
        """What each level costs on the certifying rows, as a Polars frame.

        Its columns are `level`; its `threshold`; the measure there, `observed`; the mean number of
        `labels`; and the share of rows `answered` with more than the labels that every row has, or
        `accepted`. With groups, `group` comes first.

        Under `average="each"` it has a line for each `label` instead: whether its `promise` is
        "own", "shared" or "none"; the `pool` that it shares it with; its `threshold`; and the
        `rows` that the promise counted, with the measure that was `observed` on them.
        """
        import polars as pl

        if (each := self.by_label) is not None:
            at, kinds = each.promise.clip(NO_PROMISE), each.kinds
            pools = [
                each.name(n) if is_pool else None for n, is_pool in enumerate(each.table[:, 1])
            ]
            rows, observed = np.vstack([each.table[:, 2:], [np.nan] * 2])[at].T
            frame = pl.DataFrame(
                {
                    "label": pl.Series(list(each.nodes), strict=False),
                    "promise": kinds,
                    "pool": pl.Series([*pools, None], dtype=pl.String).gather(at),
                    "threshold": each.thresholds,
                    "rows": pl.Series(rows.round(), nan_to_null=True).cast(pl.Int64),
                    "observed": pl.Series(observed, nan_to_null=True),
                }
            )
            return frame.filter(kinds != "")
        columns = *TRADEOFF_COLUMNS[:-1], self.verb
        frame = pl.DataFrame(np.vstack([p.tradeoff for p in self.points]), columns, orient="row")
        if self.groups:
            groups = [point.group for point in self.points for _ in point.tradeoff]
            frame.insert_column(0, pl.Series("group", groups, strict=False))
        return frame

    def __str__(self) -> str:
        guarantee, probability = self.guarantee, self.guarantee.confidence
        lead = (
            "In expectation" if probability is None else f"With {percent(probability)} confidence"
        )
        unit = self.unit
        if unit != "row":
            claim = _ON_SEQUENCES[guarantee.measure, guarantee.average]
        elif self.has_older_count:
            claim = _OVER_ALL_ROWS[guarantee.measure]
        else:
            claim = guarantee.claims[guarantee.average]
        claim = claim.format(percent(guarantee.level), unit=unit) + "".join(self._scope)
        beyond = f" with more than {listing(self.common)}" if self.common else ""
        verb = f"were {self.verb}" if unit == "row" or self.is_selective else "got a span"
        is_moved = self.target_rows > 0
        mix = f", but in the class mix of the {counted(self.target_rows, 'target row')}"
        sentences = (
            f"{lead}, {claim}, if new {unit}s are drawn like the "
            f"{counted(self.rows, f'held-out {unit}')} that certified it{mix * is_moved}.",
            "That mix is estimated, so the guarantee is approximate." * is_moved,
            f"{self.answered:.0%} of all held-out {unit}s {verb}{beyond}"
            f"{', weighted to that mix' * is_moved}.",
            self._promises,
            self.proviso,
        )
        return " ".join(filter(None, sentences))

    def __repr__(self) -> str:
        return f"<Certificate: {self}>"

    @property
    def _scope(self) -> list[str]:
        guarantee, scope = self.guarantee, []
        if isinstance(guarantee, SelectiveAccuracy) and not guarantee.depth and self.unit == "row":
            end = f"level {guarantee.min_depth}" if guarantee.min_depth else "one of the classes"
            scope.append(f", with answers that reach {end}")
        if guarantee.depth is not None:
            scope.append(f", down to level {guarantee.depth}")
        if guarantee.labels is not None:
            scope.append(f", counting only {listing(guarantee.labels)}")
        if guarantee.costs != "uniform":
            counts = "counting only labels with a cost" if guarantee.all_or_nothing else None
            scope.append(f", {counts or 'weighted by node costs'}")
        if guarantee.average == "micro":
            cap = min(point.cap for point in self.points)
            scope.append(f", where no {self.unit} counts for more than {cap:,.4g} of them")
        if self.groups:
            scope.append(f", in each of {counted(len(self.points), 'group')}")
        return scope

    @property
    def _promises(self) -> str:
        if (each := self.by_label) is None:
            return ""
        own, shared, none = (
            np.flatnonzero(each.kinds == kind) for kind in ("own", "shared", "none")
        )
        said = [f"{len(own):,} with a promise of their own"]
        if len(shared):
            mix = " in the mix of the held-out rows" * self.guarantee.wants_more
            pools = counted(int(each.table[:, 1].sum()), "pool")
            said.append(f"{len(shared):,} that share one in {pools}{mix}")
        if len(none):
            never = "" if self.guarantee.wants_more else ", which are never predicted"
            said.append(
                f"{len(none):,} with none{never}: {listing([each.nodes[n] for n in none.tolist()])}"
            )
        return f"Labels: {'; '.join(said)}."

    def _chosen(self, point: Point) -> Array:
        """The line of the tradeoff for the guarantee's own level."""
        return np.asarray(point.tradeoff[point.tradeoff[:, 0] == self.guarantee.level][0])

    def _listing(self) -> Listing:
        """The operating point of each group or promise, with the statement as its caption."""
        measure, rows = self.guarantee.measure, []
        if (each := self.by_label) is not None:
            for promise, (*_, count, observed) in enumerate(each.table[:MOST_SHOWN]):
                threshold = each.thresholds[each.promise == promise][0]
                rows.append(
                    [each.name(promise), f"{count:,.0f}", f"{threshold:.4g}", f"{observed:.4f}"]
                )
            hidden = f" The first {MOST_SHOWN} promises are shown." * (len(each.table) > MOST_SHOWN)
            columns = ["label", "rows", "threshold", measure]
            return Listing(columns, rows, f"{self}{hidden}", numeric=columns[1:])
        for point in self.points:
            *_, observed, labels, answered = self._chosen(point)
            name = "all" if point.group is None else str(point.group)
            figures = f"{point.threshold:.4g}", f"{observed:.4f}", f"{labels:,.2f}"
            rows.append([name, f"{point.rows:,}", *figures, f"{answered:.1%}"])
        size = f"{self.guarantee.counted_in(self.unit)}s a {self.unit}"
        columns = ["group", "rows", "threshold", measure, size, self.verb]
        return Listing(columns, rows, str(self), numeric=columns[1:])
