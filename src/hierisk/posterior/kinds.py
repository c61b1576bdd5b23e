"""The posteriors that say more than marginals do."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    dense,
    is_sparse,
    row_range,
    row_sums,
    scale_rows,
    stack,
)
from hierisk._core.tensors import from_tensor
from hierisk._core.threads import DENSE_CELLS, map_chunks
from hierisk._core.types import LabelsLike, MatrixLike
from hierisk.errors import HieriskError, Option
from hierisk.posterior import softmax
from hierisk.posterior.bound import (
    SAMPLES,
    BoundPosterior,
    ChainRulePosterior,
    Marginals,
    OneClass,
    OutcomeTable,
    PartialSoftmax,
    with_column,
)
from hierisk.posterior.coherence import Repair
from hierisk.posterior.validation import check_probabilities, check_sums
from hierisk.spaces.columns import (
    Names,
    Origin,
    align,
    as_labels,
    as_matrix,
    column_names,
    first_place,
    holds_sets,
)
from hierisk.spaces.hierarchy import Hierarchy, bind_columns, checked_hierarchy, flat_hierarchy
from hierisk.spaces.propagate import is_valid

# What float32 may lose of a whole softmax. It is not missing mass.
_NEGLIGIBLE = 1e-6
_CLASSES = Option("classes")
_OF_CLASSES = "the class probabilities"


class Posterior:
    """A distribution of each row's true labels that says more than its marginals do."""

    _row_field: str
    """The attribute whose numbers differ from row to row."""
    _hierarchy: Hierarchy | None = None
    """The hierarchy of the layer that made the posterior, for calls that name none."""

    def marginals(self, h: Hierarchy | None = None) -> Matrix:
        """The probability of each node, (rows, nodes)."""
        return bind(self, h, "isotonic").marginals_by_chunks(None)

    @abstractmethod
    def _bind(self, h: Hierarchy | None) -> BoundPosterior: ...

    def _holding_logits(self) -> Self:
        """Logits are kept as they are, since they may be a lazy table or need the hierarchy."""
        self._logits = numbers_of(self)
        setattr(self, self._row_field, None)
        self._row_field = "_logits"
        return self

    @property
    def _has_logits(self) -> bool:
        return self._row_field == "_logits"

    def _checked(self, matrix: Matrix, columns: Sequence[Hashable], origin: Origin) -> Matrix:
        if self._has_logits:
            return softmax.checked_logits(matrix, columns, origin, not isinstance(self, _OverNodes))
        advice = f"give logits to {type(self).__name__}.from_logits"
        return check_probabilities(matrix, columns, origin, advice)


class _OverNodes(Posterior):
    """A posterior that has a column for each node."""

    classes: list[Hashable] | None = None

    def _in_node_order(self, h: Hierarchy | None, what: str) -> tuple[Matrix, Hierarchy, Origin]:
        matrix, origin = as_matrix(numbers_of(self), what)
        origin = replace(origin, columns=_named(self, self.classes, matrix, origin))
        h = flat_hierarchy(matrix.shape[1], origin.columns) if h is None else checked_hierarchy(h)
        return self._checked(align(matrix, origin, h, what), h.nodes, origin), h, origin


class Conditionals(_OverNodes):
    """`t[row, node]` is the probability that the node is on, given that its parents allow it.

    Siblings are independent; for a softmax among them, use `LocalSoftmax`. `t` is (rows, nodes), in
    the order of `h.nodes` unless `classes` names its columns. Where a risk on a large DAG needs the
    joint, `samples` labelings are drawn for each row.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.Conditionals([[0.5, 0.8, 0.2]]).marginals(h)
        array([[0.5, 0.4, 0.1]])
    """

    _row_field = "t"

    def __init__(
        self, t: MatrixLike, *, classes: Names | None = None, samples: int = SAMPLES, seed: int = 0
    ) -> None:
        for name, value, least in (("samples", samples, 1), ("seed", seed, 0)):
            if not isinstance(value, Integral) or value < least:
                raise HieriskError(
                    Option(name), f" must be a whole number from {least} up, not {value!r}"
                )
        self.t, self.classes = from_tensor(t), _class_names(classes)
        self.samples, self.seed = samples, seed

    @classmethod
    def from_logits(
        cls,
        logits: MatrixLike,
        *,
        classes: Names | None = None,
        samples: int = SAMPLES,
        seed: int = 0,
    ) -> Self:
        """Build from one logit for each node, (rows, nodes), whose sigmoid is its conditional."""
        return cls(logits, classes=classes, samples=samples, seed=seed)._holding_logits()

    def _bind(self, h: Hierarchy | None) -> BoundPosterior:
        matrix, h, origin = self._in_node_order(h, "the conditionals")
        if self._has_logits:
            from scipy.special import expit  # slow to load

            matrix = expit(dense(matrix))
        return ChainRulePosterior(matrix, h, origin, self.samples, self.seed)


class LocalSoftmax(_OverNodes):
    """One path from a root of a tree is true, with a softmax among each node's children.

    Args:
        probabilities: (rows, nodes): each node's probability, given its parent. The roots sum
            to 1, and so do the children of each node.
        classes: The node of each column, as for `Softmax`; by default `h.nodes`.
        stop: The path may end at an inner node, with whatever its children leave of 1.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_paths(["pet", "pet/cat", "pet/dog", "car"])
        >>> hr.LocalSoftmax([[0.8, 0.75, 0.25, 0.2]]).marginals(h)
        array([[0.8, 0.6, 0.2, 0.2]])
    """

    _row_field = "probabilities"

    def __init__(
        self, probabilities: MatrixLike, classes: Names | None = None, *, stop: bool = False
    ) -> None:
        self.probabilities, self.classes = from_tensor(probabilities), _class_names(classes)
        self.stop = bool(stop)

    @classmethod
    def from_logits(
        cls, logits: MatrixLike, classes: Names | None = None, *, stop: bool = False
    ) -> Self:
        """Build from logits, (rows, nodes). With `stop`, ending at an inner node has logit 0."""
        return cls(logits, classes, stop=stop)._holding_logits()

    def _local(self, h: Hierarchy | None) -> tuple[Matrix, Hierarchy, Origin]:
        if h is None:
            raise HieriskError("LocalSoftmax needs the hierarchy, to know which nodes are siblings")
        matrix, h, origin = self._in_node_order(h, "the local softmax's outputs")
        if self._has_logits:
            matrix = softmax.local_softmax(matrix, h, origin, self.stop)
        return matrix, h, origin

    def _bind(self, h: Hierarchy | None) -> BoundPosterior:
        local, tree, origin = self._local(h)
        ends = np.flatnonzero(tree.graph.is_leaf | self.stop)

        def at_ends(start: int, stop: int) -> Matrix:
            some, place = dense(row_range(local, start, stop)), replace(origin, first_row=start)
            masses = softmax.end_probabilities(some, tree, place, self.stop).take(ends, axis=1)
            return compressed(masses) if is_sparse(local) else masses

        values = stack(map_chunks(at_ends, local.shape[0], DENSE_CELLS // len(tree), 1))
        return OneClass(values, tree, origin, ends)


class Softmax(Posterior):
    """One class is true in each row, and with it all its ancestors.

    Args:
        probabilities: (rows, classes), dense or sparse; or what `torch.topk` returns of them.
        classes: The node of each column, inner nodes included: a list, or a mapping such as a
            model's `label2id` or `id2label`. A data frame names its own. In a list, None stands
            for "none of these".
        partial: Rows may sum to less than 1, as the top k do. The missing mass may belong to any
            node or to none: `risk` is then the most that it can be, `lower_bound` holds wherever
            that mass lies, and so does the proof of a row that is `optimal`.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.Softmax([[0.75, 0.25]], ["cat", "dog"]).marginals(h)
        array([[1.  , 0.75, 0.25]])
    """

    _row_field = "probabilities"
    partial = False

    def __init__(
        self, probabilities: MatrixLike, classes: Names | None = None, *, partial: bool = False
    ) -> None:
        self.classes, self.partial = _class_names(classes), bool(partial)
        if isinstance(probabilities, tuple) and hasattr(probabilities, "indices"):
            probabilities = _scattered(probabilities, self.classes)
        self.probabilities = from_tensor(probabilities)

    @classmethod
    def from_logits(cls, logits: MatrixLike, classes: Names | None = None) -> Self:
        """Build from the logits of all classes, (rows, classes). Log-probabilities work too."""
        return cls(logits, classes)._holding_logits()

    def _by_class(self, h: Hierarchy | None) -> tuple[Matrix, Sequence[Hashable], Origin]:
        matrix, origin = as_matrix(numbers_of(self), _OF_CLASSES)
        classes = _named(self, self.classes, matrix, origin)
        if classes is None and h is not None:
            raise HieriskError("Softmax needs classes, the node that each column stands for")
        classes = range(matrix.shape[1]) if classes is None else classes
        matrix = self._checked(matrix, classes, origin)
        return softmax.softmax(matrix, origin) if self._has_logits else matrix, classes, origin

    def _bind(self, h: Hierarchy | None) -> BoundPosterior:
        matrix, classes, origin = self._by_class(h)
        if h is None:
            named = None if isinstance(classes, range) else [c for c in classes if c is not None]
            h = flat_hierarchy(len(classes), named)
        nodes = _nodes_of(classes, checked_hierarchy(h))
        if self._has_logits:
            return OneClass(matrix, h, origin, nodes)
        totals = row_sums(matrix)
        if not self.partial:
            check_sums(totals, origin.row, "; for the top k alone, use ", softmax.PARTIAL)
            return OneClass(scale_rows(matrix, 1 / totals), h, origin, nodes)
        missing = np.where(totals < 1 - _NEGLIGIBLE, 1 - totals, 0)
        known = scale_rows(matrix, 1 / check_sums(totals + missing, origin.row))
        return PartialSoftmax(with_column(known, missing), h, origin, np.append(nodes, -1))


def layout_of(posterior: Softmax, h: Hierarchy) -> tuple[Array | None, bool]:
    """The node of each column, if they have names; and whether they hold logits."""
    classes = _named(posterior, posterior.classes, *as_matrix(numbers_of(posterior), _OF_CLASSES))
    return None if classes is None else _nodes_of(classes, h), posterior._has_logits


def _class_names(classes: Names | None) -> list[Hashable] | None:
    if isinstance(classes, (set, frozenset)) and len(classes) > 1 and str in map(type, classes):
        raise HieriskError(_CLASSES, " is a set, which has no order; give a list")
    return None if classes is None else column_names(classes, _CLASSES)


def _named(
    posterior: Posterior, classes: Sequence[Hashable] | None, matrix: Matrix, origin: Origin
) -> Sequence[Hashable] | None:
    """The names of the columns. A frame with the same names in another order keeps its own."""
    if classes is None or (origin.columns and set(origin.columns) == set(classes)):
        return origin.columns
    if len(classes) != matrix.shape[1]:
        kind = type(posterior).__name__
        raise HieriskError(f"{kind} has {len(classes):,} classes but {matrix.shape[1]:,} columns")
    return classes


def _nodes_of(classes: Sequence[Hashable], h: Hierarchy) -> Array:
    def locate() -> Array:
        unknown = "Softmax has the unknown class"
        nodes = [-1 if label is None else h.resolver.locate(label, unknown) for label in classes]
        if len(set(nodes)) < len(nodes):
            repeated = (*h.nodes, None)[Counter(nodes).most_common(1)[0][0]]
            raise HieriskError(f"Softmax has several columns for the class {repeated!r}")
        return np.array(nodes, dtype=np.int64)

    return h.graph.remember(("classes", tuple(classes)), locate)


def _scattered(top_k: Any, classes: list[Hashable] | None) -> Matrix:
    """The values and indices of `torch.topk` as a sparse matrix."""
    values, columns = (as_matrix(part, "the top k")[0] for part in top_k)
    if classes is None or columns.max(initial=0) >= len(classes):
        raise HieriskError("the top k need ", _CLASSES, " to name all the model's columns")
    cells = np.arange(len(values)).repeat(values.shape[1]), columns.ravel()
    return sparse.csr_array((values.ravel(), cells), (len(values), len(classes)))


class Outcomes(Posterior):
    """A joint given as K valid labelings, (K, nodes), and each row's weights for them, (rows, K).

    Weights are divided by their sum, so counts will do. Without weights, the labelings are equally
    likely samples for one row.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> hr.Outcomes([{"animal", "cat"}, set()], [[3, 1]]).marginals(h)
        array([[0.75, 0.75, 0.  ]])
    """

    _row_field = "weights"

    def __init__(self, labelings: LabelsLike, weights: MatrixLike | None = None) -> None:
        self.labelings, self.weights = from_tensor(labelings), from_tensor(weights)

    @classmethod
    def from_logits(cls, labelings: LabelsLike, logits: MatrixLike) -> Self:
        """Build from the logarithms of the weights, (rows, K), such as a beam search's scores."""
        return cls(labelings, logits)._holding_logits()

    def _bind(self, h: Hierarchy | None) -> BoundPosterior:
        if h is None and not holds_sets(self.labelings):
            h = bind_columns(self.labelings, None, "the labelings")[1]
        h = checked_hierarchy(h)
        labelings = sparse.csr_array(as_labels(self.labelings, h, "the labelings"))
        if not (valid := is_valid(labelings, h.graph)).all():
            raise HieriskError(
                f"labeling {valid.argmin()} has a node without its parent; "
                "Hierarchy.encode closes labels upward"
            )
        given = np.ones((1, len(valid))) if numbers_of(self) is None else numbers_of(self)
        weights, origin = as_matrix(given, "the weights")
        if weights.shape[1] != len(valid):
            raise HieriskError(
                f"there are {len(valid):,} labelings, but weights for {weights.shape[1]:,}"
            )
        if self._has_logits:
            weights = softmax.softmax(self._checked(weights, range(len(valid)), origin), origin)
        held = weights.data if is_sparse(weights) else weights
        if (place := first_place(weights, ~(np.isfinite(held) & (held >= 0)))) is not None:
            raise HieriskError(
                "the weight in ",
                origin.row(place[0]),
                f", column {place[1]} is {weights[place]}; weights must be finite and not negative",
                "; give logits to Outcomes.from_logits" if weights[place] < 0 else "",
            )
        if not (totals := row_sums(weights)).all():
            raise HieriskError("the weights of ", origin.row(int(totals.argmin())), " are all 0")
        return OutcomeTable(scale_rows(weights, 1 / totals), h, origin, labelings)


Kind = TypeVar("Kind", bound=Posterior)
PosteriorLike: TypeAlias = Posterior | MatrixLike
"""A `Posterior`, or marginals of shape (rows, nodes)."""


def numbers_of(posterior: Any) -> Any:
    """What differs from row to row, as it was given. For marginals that is the posterior itself."""
    return (
        getattr(posterior, posterior._row_field) if isinstance(posterior, Posterior) else posterior
    )


def with_numbers(posterior: Any, numbers: Any) -> Any:
    """A posterior of the same kind and settings, for other rows."""
    if not isinstance(posterior, Posterior):
        return numbers
    other = copy(posterior)
    setattr(other, posterior._row_field, numbers)
    return other


def select_rows(posterior: PosteriorLike, rows: Array) -> Any:
    """These rows of any kind of posterior, by position. A data frame keeps its names."""
    numbers = numbers_of(posterior)
    if numbers is None:  # outcomes without weights, which are one row
        return posterior
    if not hasattr(numbers, "columns"):
        return with_numbers(posterior, as_matrix(numbers, "the posterior")[0][rows])
    import narwhals as nw

    return with_numbers(
        posterior, nw.from_native(numbers, eager_only=True)[rows.tolist()].to_native()
    )


def on_hierarchy(posterior: Kind, h: Hierarchy) -> Kind:
    """The posterior, which from now on knows its hierarchy."""
    posterior._hierarchy = h
    return posterior


def bind(posterior: PosteriorLike, h: Hierarchy | None, repair: Repair) -> BoundPosterior:
    if isinstance(posterior, Posterior):
        return posterior._bind(posterior._hierarchy if h is None else h)
    return Marginals(*bind_columns(posterior, h, "the scores"), repair)
