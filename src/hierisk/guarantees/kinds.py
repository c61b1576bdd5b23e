"""The kinds of guarantee. Each promises a level for the mean of a measure over new rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, cast

import numpy as np

from hierisk._core.arrays import Array, quotient
from hierisk.errors import HieriskError, Option, check_choice
from hierisk.losses.costs import Costs, checked, per_node
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.labels import plain

Average = Literal["row", "micro", "each"]


@dataclass(frozen=True, repr=False, eq=False)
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
        calibrate: Whether some rows may go to calibrating the scores. With False, the scores are
            taken as they come, and those rows certify too.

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

    # Not fields: only some kinds take these as arguments.
    average = "row"
    labels = cast(Any, None)

    measure: ClassVar[str]
    claims: ClassVar[dict[str, str]]
    """What holds of new rows under each `average`, with a place for the level."""
    counts: ClassVar[Literal["true", "answered", "all"]]
    """Which rows are counted: those with a true label, those that get a label, or all."""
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
        _check_depth(self.depth, "depth")
        object.__setattr__(self, "costs", checked(self.costs, "costs"))
        if (labels := self.labels) is not None:
            listed = [labels] if isinstance(labels, str) or not np.iterable(labels) else labels
            if not (nodes := tuple(dict.fromkeys(map(plain, listed)))):
                raise HieriskError(Option("labels"), " is empty; leave it out to count every label")
            if any(isinstance(node, bool) for node in nodes):
                raise HieriskError(Option("labels"), " must name nodes, and not be a mask")
            object.__setattr__(self, "labels", nodes)

    def __eq__(self, other: object) -> bool:
        names = (field.name for field in fields(self))
        return type(other) is type(self) and all(
            getattr(self, name) == getattr(other, name) for name in names
        )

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

    @property
    def needs_pilot(self) -> bool:
        """Whether its test must be planned on rows that do not certify, as that of a ratio must."""
        return self.counts == "answered" or self.average == "micro"

    def counted_in(self, unit: str) -> str:
        """What the size of an answer counts, in a row of labels or in a sequence."""
        if unit == "row":
            return "label"
        return {"span coverage": "token", "selective accuracy": "answer"}.get(self.measure, "span")

    def weights(self, hierarchy: Hierarchy) -> Array:
        """What each node counts for in the measure, (nodes,)."""
        weights = per_node(self.costs, "costs", hierarchy) * self.reach(hierarchy)
        if not weights.any():
            raise HieriskError(Option("costs"), " are 0 for every node that the guarantee counts")
        if not (weights := weights * self.chosen(hierarchy)).any():
            raise HieriskError(Option("labels"), " has no node with a cost within the depth")
        # Whole numbers add up exactly, so that no wrong label is lost to rounding.
        return (weights > 0).astype(np.float64) if self.all_or_nothing else weights

    def chosen(self, hierarchy: Hierarchy) -> Array:
        """Which nodes `labels` selects, (nodes,)."""
        chosen, complaint = np.full(len(hierarchy), self.labels is None), " names the unknown node"
        for label in self.labels or ():
            chosen[hierarchy.resolver.locate(label, Option("labels"), complaint)] = True
        return chosen

    def reach(self, hierarchy: Hierarchy) -> Array:
        """Which nodes lie within `depth`, (nodes,)."""
        return hierarchy.graph.depths <= (self.depth or len(hierarchy))

    def terms(self, hits: Array, predicted: Array, true: Array, answered: Array) -> Array:
        """What each row counts for, and its loss, as two columns.

        The arguments are the total weights of its right, predicted and true labels, and whether it
        has a label that not every row has.
        """
        whole = true if self.wants_more else predicted
        loss = hits < whole if self.all_or_nothing else (1 - quotient(hits, whole, 1)).clip(0, 1)
        weight = whole if self.average == "micro" else (whole > 0) | (self.counts == "all")
        return np.stack([weight * (answered | (self.counts != "answered")), loss], -1, dtype=float)


@dataclass(frozen=True, repr=False, eq=False)
class _Averaged(Guarantee):
    """A guarantee on a share of labels, which can be averaged in several ways."""

    _: KW_ONLY
    average: Average = "row"
    labels: Iterable[Hashable] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("average", self.average, Average)


class Recall(_Averaged):
    """This share of the true labels is found, with as few labels as possible.

    Rows with no true label are not counted. The other arguments are those of `Guarantee`.

    Args:
        average: "row" for the mean over rows, "micro" for the share of all true labels, or "each"
            for every label on its own. Rare labels are then pooled under an ancestor.
        labels: Count only these nodes. The others are predicted where they are likely.

    Examples:
        >>> import hierisk as hr
        >>> scores, y = [[0.9, 0.4, 0.1], [0.2, 0.1, 0.7]] * 10, [[1, 1, 0], [0, 0, 1]] * 10
        >>> decoder = hr.Decoder(guarantee=hr.guarantees.Recall(0.9)).fit(scores, y)
        >>> decoder.decode([[0.8, 0.6, 0.2]]).labels
        array([[ True,  True, False]])
    """

    measure = "recall"
    claims: ClassVar = {
        "row": "a new row that has true labels gets at least {} of them on average",
        "micro": "at least {} of all the true labels of new rows are found",
        "each": "a label is found in at least {} of the new rows in which it is true",
    }
    counts, wants_more, all_or_nothing = "true", True, False


class AllFound(Guarantee):
    """This share of the rows get every true label, with as few labels as possible.

    For a softmax, that is a conformal prediction set. Rows with no true label are not counted.
    The arguments are those of `Guarantee`.

    Examples:
        >>> import hierisk as hr
        >>> hr.Decoder(guarantee=hr.guarantees.AllFound(0.9))
        Decoder(guarantee=AllFound(0.9))
    """

    measure = "all found"
    claims: ClassVar = {"row": "at least {} of the new rows that have true labels get all of them"}
    counts, wants_more, all_or_nothing = "true", True, True


class AllCorrect(Guarantee):
    """This share of all rows get no wrong label, with answers as deep as possible.

    A row with no label counts as correct; `SelectiveAccuracy` counts only the rows that it
    accepts. The arguments are those of `Guarantee`.

    Examples:
        >>> import hierisk as hr
        >>> hr.Decoder(guarantee=hr.guarantees.AllCorrect(0.95))
        Decoder(guarantee=AllCorrect(0.95))
    """

    measure = "all correct"
    claims: ClassVar = {
        "row": "at least {} of all new rows get no wrong label (an empty answer has none)"
    }
    counts, wants_more, all_or_nothing = "all", False, True


@dataclass(frozen=True, repr=False, eq=False)
class Precision(_Averaged):
    """This share of the predicted labels is true, with as many labels as possible.

    Rows that get no label are not counted. The other arguments are those of `Guarantee`, but
    `confidence=None` is met through a high confidence, and so gives fewer labels than the default.

    Args:
        average: "row" for the mean over rows, "micro" for the share of all predicted labels, or
            "each" for every label on its own. Rare labels are then pooled under an ancestor.
        labels: Count only these nodes. The others are predicted where they are likely.

    Examples:
        >>> import hierisk as hr
        >>> hr.guarantees.Precision(0.8, average="micro").confidence
        0.9
    """

    confidence: float | None = 0.9

    measure = "precision"
    claims: ClassVar = {
        "row": "at least {} of the labels of a new row that is answered are true on average",
        "micro": "at least {} of all the labels of the new rows that are answered are true",
        "each": "a label is true in at least {} of the new rows that get it",
    }
    counts, wants_more, all_or_nothing = "answered", False, False


@dataclass(frozen=True, repr=False, eq=False)
class SelectiveAccuracy(Guarantee):
    """Of the rows that are accepted, this share have no wrong label. As many as possible are.

    `Decision.accepted` marks them. The others have no labels, but `suggestions` for a reviewer.
    The other arguments are those of `Guarantee`, which has no `costs` here.

    Args:
        min_depth: The level that an accepted answer reaches, unless it ends at one of the model's
            classes before. With None, it always goes down to one of those.

    Examples:
        >>> import hierisk as hr
        >>> scores, y = [[0.9, 0.1], [0.5, 0.5], [0.5, 0.5]] * 50, [[1, 0], [0, 1], [1, 0]] * 50
        >>> decoder = hr.Decoder(guarantee=hr.guarantees.SelectiveAccuracy(0.9)).fit(scores, y)
        >>> decoder.decode([[0.95, 0.05], [0.5, 0.5]]).accepted
        array([ True, False])
    """

    confidence: float | None = 0.9
    min_depth: int | None = field(default=None, kw_only=True)

    measure = "selective accuracy"
    claims: ClassVar = {"row": "at least {} of the new rows that are accepted have no wrong label"}
    counts, wants_more, all_or_nothing = "answered", False, True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_depth(self.min_depth, "min_depth")
        if self.costs != "uniform":
            raise HieriskError(Option("costs"), " do not apply where any wrong label is an error")
        if self.depth and (self.min_depth or 0) > self.depth:
            raise HieriskError(Option("min_depth"), " cannot be greater than ", Option("depth"))


class SpanCoverage(_Averaged):
    """This share of the true spans lie inside predicted ones, with as few tokens as possible.

    It is for redaction, under a tag scheme. A predicted span may be too long, and may have another
    of the counted types. The other arguments are those of `Guarantee`.

    Args:
        average: "row" proves the level for the mean over sequences, and also holds the share of all
            the held-out spans to it. "micro" proves it for that share, and masks more tokens.
        labels: Count and predict only spans of these types.

    Examples:
        >>> import hierisk as hr
        >>> hr.guarantees.SpanCoverage(0.95, labels=["PER"])
        SpanCoverage(0.95, labels=...)
    """

    measure = "span coverage"
    counts, wants_more, all_or_nothing = "true", True, False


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


def _check_depth(depth: Any, name: str) -> None:
    if depth is not None and (
        isinstance(depth, bool) or not isinstance(depth, Integral) or depth < 1
    ):
        raise HieriskError(Option(name), f" must be a whole number of at least 1, not {depth!r}")


def _share(value: Any, name: str | Option) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if is_number and 0 < value < 1:
        return float(value)
    hint = f"; for {value:g}% write {value / 100:g}" if is_number and 1 < value < 100 else ""
    raise HieriskError(name, f" must be a number above 0 and below 1, not {value!r}{hint}")
