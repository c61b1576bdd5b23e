"""The kinds of guarantee. Each promises a level for the mean of a measure over new rows."""

from __future__ import annotations

from dataclasses import KW_ONLY, MISSING, dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, quotient, weighted_sums
from hierisk.errors import HieriskError, Option
from hierisk.losses.costs import Costs, checked, per_node
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True, repr=False)
class Guarantee:
    """A promise about new rows that are drawn like the held-out ones.

    Without a confidence it is certified by conformal risk control (Angelopoulos et al. 2022), and
    with one by Learn then Test (Angelopoulos et al. 2021).

    Args:
        level: The least mean of the measure over new rows, between 0 and 1.
        confidence: The probability, over the draw of the held-out rows, that the fitted decoder
            meets the level. With None, it meets the level on average over that draw.
        costs: What each node counts for: "split", an array of shape (nodes,) or a mapping. A node
            of cost 0 does not count.
        depth: Predict and count only down to this level of the hierarchy. Roots are at 1.
        calibrate: Whether a third of the rows may go to calibrating the scores. With False, the
            scores are taken as they come and every row certifies.

    Examples:
        >>> import hierisk as hr
        >>> hr.guarantees.Recall(0.8, confidence=0.95, depth=3)
        Recall(0.8, confidence=0.95, depth=3)
    """

    level: float
    confidence: float | None = None
    _: KW_ONLY
    costs: Costs = "uniform"
    depth: int | None = None
    calibrate: bool = True

    measure: ClassVar[str]
    claim: ClassVar[str]
    """What holds of new rows, with a place for the level."""
    wants_more: ClassVar[bool]
    """Whether more labels are the safer side."""
    all_or_nothing: ClassVar[bool]
    """Whether a row's loss is 0 or 1."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "level", _share(self.level, "the level of a guarantee"))
        if self.confidence is not None:
            object.__setattr__(self, "confidence", _share(self.confidence, Option("confidence")))
            if self.confidence < 0.5:
                raise HieriskError(
                    Option("confidence", self.confidence),
                    " would let the guarantee fail more often than it holds; did you mean ",
                    Option("confidence", round(1 - self.confidence, 12)),
                    "?",
                )
        depth = self.depth
        if depth is not None and (
            isinstance(depth, bool) or not isinstance(depth, Integral) or depth < 1
        ):
            raise HieriskError(
                Option("depth"), f" must be a whole number of at least 1, not {depth!r}"
            )
        object.__setattr__(self, "costs", checked(self.costs, "costs"))

    def __hash__(self) -> int:
        return hash((self.level, self.confidence, self.depth))

    def __repr__(self) -> str:
        given = [
            f"{field.name}={'...' if isinstance(value, tuple | dict) else repr(value)}"
            for field in fields(self)
            if field.default is not MISSING
            and (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join([repr(self.level), *given])})"

    def weights(self, hierarchy: Hierarchy) -> Array:
        """What each node counts for in the measure, (nodes,)."""
        weights = per_node(self.costs, "costs", hierarchy) * self.reach(hierarchy)
        if not weights.any():
            raise HieriskError(Option("costs"), " are 0 for every node that the guarantee counts")
        # Whole numbers add up exactly, so that no wrong label is lost to rounding.
        return (weights > 0).astype(np.float64) if self.all_or_nothing else weights

    def reach(self, hierarchy: Hierarchy) -> Array:
        """Which nodes lie within `depth`, (nodes,)."""
        return hierarchy.graph.depths <= (self.depth or len(hierarchy))

    def losses(self, truth: Matrix, labels: Matrix, hierarchy: Hierarchy) -> Array:
        """1 minus the measure of each row, from bool matrices."""
        weights, truth = self.weights(hierarchy), compressed(truth)
        hits = weighted_sums(compressed(truth.multiply(labels)), weights)
        return self.loss(hits, weighted_sums(labels, weights), weighted_sums(truth, weights))

    def loss(self, hits: Array, predicted: Array, true: Array) -> Array:
        """Each row's loss, from the total weight of its right, predicted and true labels."""
        whole = true if self.wants_more else predicted
        if self.all_or_nothing:
            return (hits < whole).astype(np.float64)
        return np.clip(1 - quotient(hits, whole, 1), 0, 1)


class Recall(Guarantee):
    """A row gets this share of its true labels on average, with as few labels as possible.

    A row with no true label counts as fully found. The arguments are those of `Guarantee`.

    Examples:
        >>> import hierisk as hr
        >>> scores, y = [[0.9, 0.4, 0.1], [0.2, 0.1, 0.7]] * 10, [[1, 1, 0], [0, 0, 1]] * 10
        >>> decoder = hr.Decoder(guarantee=hr.guarantees.Recall(0.9)).fit(scores, y)
        >>> decoder.decode([[0.8, 0.6, 0.2]]).labels
        array([[ True,  True, False]])
    """

    measure = "recall"
    claim = "a new row gets at least {} of its true labels on average"
    wants_more, all_or_nothing = True, False


class AllFound(Guarantee):
    """This share of the rows get every true label, with as few labels as possible.

    For a softmax, that is a conformal prediction set. The arguments are those of `Guarantee`.

    Examples:
        >>> import hierisk as hr
        >>> hr.Decoder(guarantee=hr.guarantees.AllFound(0.9))
        Decoder(guarantee=AllFound(0.9))
    """

    measure = "all found"
    claim = "at least {} of new rows get every true label"
    wants_more, all_or_nothing = True, True


class AllCorrect(Guarantee):
    """This share of the rows get no wrong label, with answers as deep as possible.

    A row with no label counts as correct. The arguments are those of `Guarantee`.

    Examples:
        >>> import hierisk as hr
        >>> hr.Decoder(guarantee=hr.guarantees.AllCorrect(0.95))
        Decoder(guarantee=AllCorrect(0.95))
    """

    measure = "all correct"
    claim = "at least {} of new rows get no wrong label (an empty answer has none)"
    wants_more, all_or_nothing = False, True


@dataclass(frozen=True, repr=False, eq=False)
class Precision(Guarantee):
    """This share of a row's labels are true on average, with as many labels as possible.

    A row with no label counts as correct. The arguments are those of `Guarantee`. Precision can
    rise again as labels are added, so `confidence=None` must count each row at its worst so far,
    which usually gives fewer labels than the default does.

    Examples:
        >>> import hierisk as hr
        >>> hr.guarantees.Precision(0.8).confidence
        0.9
    """

    confidence: float | None = 0.9

    measure = "precision"
    claim = "at least {} of a new row's labels are true on average (an empty answer counts as true)"
    wants_more, all_or_nothing = False, False


def checked_guarantee(given: Any) -> Guarantee | None:
    if given is None or (isinstance(given, Guarantee) and type(given) is not Guarantee):
        return given
    raise HieriskError(
        Option("guarantee"),
        " must be an instance from hierisk.guarantees, such as guarantees.Recall(0.9), "
        f"not {given!r}",
    )


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def _share(value: Any, name: str | Option) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and 0 < value < 1:
        return float(value)
    hint = f"; for {value:g}% write {value / 100:g}" if is_number and 1 < value < 100 else ""
    raise HieriskError(name, f" must be a number above 0 and below 1, not {value!r}{hint}")
