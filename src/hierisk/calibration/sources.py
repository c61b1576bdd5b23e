"""Reading each model's scores and the truth into the form that calibration works on."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    Matrix,
    compressed,
    csr,
    dense,
    is_sparse,
    row_range,
    row_sizes,
    row_sums,
)
from hierisk.calibration.scale import Profile, Squash
from hierisk.errors import HieriskError, counted, listing, warn
from hierisk.inputs.paths import sole_ends
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.bound import BoundPosterior, Marginals, OneClass
from hierisk.posterior.kinds import Posterior, PosteriorLike, Softmax, bind, layout_of
from hierisk.posterior.softmax import softmax
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import (
    Origin,
    align,
    as_matrix,
    first_other_id,
    first_place,
    lists_labels,
    take_columns,
)
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy

Posteriors: TypeAlias = PosteriorLike | Mapping[Any, PosteriorLike]
"""One model's posterior, or a dict with one for each of several models."""
Scores: TypeAlias = tuple[BoundPosterior, ...]
"""A bound posterior for each model, over the same rows."""

PARTIAL = "a partial Softmax"
MATRIX = "a matrix of scores"

_ROWS_COMPARED = 32
_MOST_DILUTION = 4
_EXACTLY = 1e-3
_TELLING = 0.5
"""A softmax whose top probability is on average less than this far from even to 1 is of scores
on another scale, such as cosines."""


@dataclass(frozen=True, eq=False)
class Source:
    """What one model's scores were like at fitting. Later scores are checked against it."""

    name: Hashable | None
    kind: str
    nodes: Array | None = None
    """The nodes that had a column, if not all did."""
    squash: Squash | None = None
    profile: Profile | None = None
    reordered: bool = False
    """Whether the columns had names, in another order than the nodes."""
    order: Array | None = None
    """The node of each of those columns, which later ones without names are taken to follow. A
    `Softmax` has one too, in which -1 is the class "none of these"."""
    is_softmax: bool = False
    """Whether the columns are the logits of exclusive classes, and so go through a softmax."""
    has_logits: bool = False
    """Whether a `Softmax` was made from logits."""

    @classmethod
    def of(cls, name: Hashable | None, given: Any, h: Hierarchy) -> Source:
        source = cls(name, _kind(given))
        if isinstance(given, Softmax):
            order, has_logits = layout_of(given, h)
            return replace(source, order=order, has_logits=has_logits)
        if isinstance(given, Posterior):
            return source
        matrix, origin = as_matrix(given, source.title, h)
        if (named := _named_nodes(origin, h)) is not None and (np.diff(named) < 0).any():
            source = replace(source, reordered=True, order=named)
        if matrix.shape[1] < len(h):
            return replace(source, nodes=_scored_nodes(matrix, named, h), squash=Squash.of(matrix))
        matrix, leaves = align(matrix, origin, h, source.title), np.flatnonzero(h.graph.is_leaf)
        squash = Squash.of(matrix)
        # Among logits, the zeros that pad the inner nodes would pass for middling scores.
        if squash and len(leaves) < len(h) and not _has_others(matrix, leaves):
            return replace(source, nodes=leaves, squash=Squash.of(matrix[:, leaves]))
        return replace(source, squash=squash)

    def classes(self, h: Hierarchy) -> list[Hashable]:
        """The class of each column of a `Softmax`."""
        order = self.order
        assert order is not None

        def named() -> list[Hashable]:
            return [None if node < 0 else h.nodes[node] for node in order.tolist()]

        return h.graph.remember(("class names", order.tobytes()), named)

    def profiled(self, read: BoundPosterior) -> Source:
        is_plain = self.kind == MATRIX and len(read) and not self.is_softmax
        return replace(self, profile=Profile.of(read.values)) if is_plain else self

    @property
    def is_rescaled(self) -> bool:
        """Whether the scores became probabilities by a map that means nothing on its own."""
        return self.squash is not None and not self.is_softmax

    @property
    def title(self) -> str:
        return "the scores" if self.name is None else f"the scores of {self.name!r}"

    def read(self, given: Any, h: Hierarchy) -> BoundPosterior:
        if _kind(given) != self.kind:
            raise HieriskError(
                f"{self.title} were given as {self.kind} when the decoder was fitted, but now as "
                f"{_kind(given)}; pass the same kind"
            )
        if isinstance(given, Posterior):
            return bind(given, h, "isotonic")
        matrix, origin = as_matrix(given, self.title, h)
        if lists_labels(given):
            self._check_listed(matrix, h, origin)
        elif self.reordered and _named_nodes(origin, h) is None:
            matrix = self._in_fitted_order(matrix, origin, h)
        nodes, part = self.nodes, h
        if nodes is not None:
            key = "part", nodes.tobytes()
            part = h.graph.remember(key, lambda: flat_hierarchy(0, h.resolver.named(nodes)))
        if nodes is None or matrix.shape[1] != len(h):
            matrix = align(matrix, origin, part, self.title)
        elif _has_others(matrix := align(matrix, origin, h, self.title), nodes):
            raise HieriskError(
                f"{self.title} were for {len(nodes):,} of the nodes when the decoder was fitted, "
                "but now others have scores too; pass the same columns, or fit it again"
            )
        else:
            matrix = matrix[:, nodes]
        values = self._probabilities(matrix, part, origin)
        if self.is_softmax:
            return OneClass(values, h, origin, np.arange(len(h)) if nodes is None else nodes)
        return Marginals(values if nodes is None else _spread(values, nodes, len(h)), h, origin)

    def _check_listed(self, matrix: Matrix, h: Hierarchy, origin: Origin) -> None:
        """A label that a row leaves out has the score 0, which among logits is not a low one."""
        width, sizes = len(h) if self.nodes is None else len(self.nodes), row_sizes(matrix)
        if self.squash and not self.squash.has_gaps and (is_short := sizes < width).any():
            raise HieriskError(
                origin.row(row := int(is_short.argmax())),
                f" lists {counted(sizes[row], 'label')}, but {self.title} that the decoder was "
                f"fitted on were for all {width:,}, and were not probabilities; give them all",
            )

    def _in_fitted_order(self, matrix: Matrix, origin: Origin, h: Hierarchy) -> Matrix:
        """Columns without names, moved from their places in the fitted frame to node order."""
        width = len(h) if self.nodes is None else len(self.nodes)
        if matrix.shape[1] != width or origin.columns not in (None, list(range(width))):
            return matrix
        moved = None if self.order is None else take_columns(matrix, np.argsort(self.order))
        if moved is None or (width == len(h) and 4 * _excess(matrix, h) < _excess(moved, h)):
            raise HieriskError(
                f"{self.title} have no column names, and may not follow the order of those that "
                "the decoder was fitted on, which is not the hierarchy's; pass a data frame"
            )
        return moved

    def _probabilities(self, matrix: Matrix, space: Hierarchy, origin: Origin) -> Matrix:
        values = matrix.data if is_sparse(matrix) else matrix
        low, high = (values.min(), values.max()) if values.size else (0, 0)
        if np.isnan(low) and (place := first_place(matrix, np.isnan(values))):
            column = f", column {space.nodes[place[1]]!r} is NaN"
            raise HieriskError("the score in ", origin.row(place[0]), column)
        if self.squash and (fault := self.squash.mismatch(values, matrix.shape[0], low, high)):
            raise HieriskError(f"{self.title} {fault}; pass them on the same scale, or fit again")
        if self.is_softmax and 0 < np.count_nonzero(values) < np.prod(matrix.shape) / 2 - 2:
            raise HieriskError(f"{self.title} are mostly 0, but were all the logits in fitting")
        if self.is_softmax and low >= 0 and _are_distributions(matrix):
            raise HieriskError(f"{self.title} sum to 1 in each row, but were logits in fitting")
        if self.is_softmax:
            return softmax(dense(matrix), origin)
        if self.squash is not None:
            matrix = self.squash(matrix)
        elif low < 0 or high > 1:
            matrix = check_probabilities(matrix, space.nodes, origin)
        elif matrix.dtype.kind != "f":
            matrix = matrix.astype(np.float64)
        if self.profile is not None and (found := self.profile.difference(matrix)):
            fault = f"{self.title} are unlike those that the decoder was fitted on"
            advice = f": {found[0]}; pass the same model's scores in the same form, or fit it again"
            if found[1]:
                raise HieriskError(fault, advice)
            warn(fault, ", so its labels and risks may be off", advice)
        return matrix


@dataclass(frozen=True, eq=False)
class Evidence:
    """Rows that have both scores and truth."""

    sources: tuple[Source, ...]
    scores: Scores
    truth: BoundTruth

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def hierarchy(self) -> Hierarchy:
        return self.scores[0].hierarchy

    @property
    def dilution(self) -> int:
        """How many rows there are for each fully known one. A sample is that many times larger."""
        return round(1 / max(float(np.mean(~self.truth.is_partial)), 1 / _MOST_DILUTION))

    def with_bands_spread(self) -> Evidence:
        """Rescale scores that lie in [0, 1] but that the truth shows not to be probabilities."""
        pairs = []
        for source, posterior in zip(self.sources, self.scores, strict=True):
            is_open = source.kind == MATRIX and source.squash is None
            if is_open and (squash := Squash.of_band(posterior.values, self.truth.labels)):
                posterior = Marginals(
                    squash(posterior.values), posterior.hierarchy, posterior.origin
                )
                source = replace(source, squash=squash).profiled(posterior)
            pairs.append((source, posterior))
        sources, scores = zip(*pairs, strict=True)
        return replace(self, sources=sources, scores=scores)

    def take(self, rows: Array) -> Evidence:
        scores = tuple(rows_of(posterior, rows) for posterior in self.scores)
        return replace(self, scores=scores, truth=self.truth[rows])


def rows_of(posterior: BoundPosterior, rows: Array) -> BoundPosterior:
    origin = replace(posterior.origin, ids=None)
    return replace(posterior.chunk(0, 0), values=posterior.values[rows], origin=origin)


def read_evidence(posterior: Posteriors, y: Any, h: Hierarchy | None) -> Evidence:
    models = _by_name(posterior)
    if h is None:
        h = bind(next(iter(models.values())), None, "isotonic").hierarchy
    sources = tuple(Source.of(name, given, h) for name, given in models.items())
    scores = read_scores(posterior, sources, h)
    truth = _read_truth(y, scores)
    if any(
        flags := [
            _are_logits(*pair, models[pair[0].name], truth)
            for pair in zip(sources, scores, strict=True)
        ]
    ):
        sources = tuple(replace(s, is_softmax=f) for s, f in zip(sources, flags, strict=True))
        scores = read_scores(posterior, sources, h)
    return Evidence(tuple(map(Source.profiled, sources, scores)), scores, truth)


def read_scores(posterior: Posteriors, sources: tuple[Source, ...], h: Hierarchy) -> Scores:
    if len(sources) == 1 and not is_by_model(posterior):
        return (sources[0].read(posterior, h),)
    models, names = _by_name(posterior), [source.name for source in sources]
    if len(models) == 1 and names == [None]:
        models = {names[0]: next(iter(models.values()))}
    if set(models) != set(names):
        raise HieriskError(f"the decoder was fitted on {_told(names)}, but has {_told([*models])}")
    scores = tuple(source.read(models[source.name], h) for source in sources)
    for source, bound in zip(sources[1:], scores[1:], strict=True):
        if len(bound) != len(scores[0]):
            raise HieriskError(
                f"{sources[0].title} have {counted(len(scores[0]), 'row')}, but {source.title} "
                f"have {len(bound):,}; give every model the same rows, in the same order"
            )
        _check_ids(scores[0].origin.ids, bound.origin.ids, sources[0].title, source.title)
    return scores


def _read_truth(y: Any, scores: Scores) -> BoundTruth:
    # It loads narwhals, which a decoder that only serves can do without.
    from hierisk.inputs.partial import read_truth, stated_labels

    first, each = scores[0], [posterior.classes() for posterior in scores]
    classes = [nodes for nodes in each if nodes is not None]
    shared = np.unique(np.concatenate(classes)) if len(classes) == len(each) else None
    truth, form = read_truth(y, first.hierarchy, classes=shared)
    if len(truth) != len(first):
        raise HieriskError(
            f"there are {counted(len(first), 'row')} of scores but {len(truth):,} of "
            "truth; give the same rows, in the same order"
        )
    ids = getattr(y := stated_labels(y), "index", None)
    if form.kind == "matrix" and len(getattr(y, "columns", ())) > len(form.container.names):
        ids = as_matrix(y, "y")[1].ids
    _check_ids(first.origin.ids, None if callable(ids) else ids, "the scores", "the true labels")
    return truth


def _are_logits(source: Source, read: BoundPosterior, given: Any, truth: BoundTruth) -> bool:
    """Whether a matrix has a column for each of some exclusive classes, and a telling softmax."""
    squash, h = source.squash, read.hierarchy
    if squash is None or squash.logarithmic or squash.has_gaps or read.is_sparse:
        return False
    ends = sole_ends(truth.labels, h.graph)
    nodes = np.arange(len(h)) if source.nodes is None else source.nodes
    if ends is None or len(nodes) < 2 or (truth.is_partial > truth.is_coarse).any():
        return False
    is_class = h.graph.is_leaf[nodes] | np.isin(nodes, ends[~truth.is_coarse])
    if not (is_class.all() and np.isin(ends[~truth.is_coarse], nodes).all()):
        return False
    try:
        probabilities = replace(source, is_softmax=True).read(given, h).values
    except HieriskError:  # infinite scores have no softmax
        return False
    return bool(probabilities.max(axis=1).mean() > _TELLING + 1 / len(nodes) * (1 - _TELLING))


def _are_distributions(matrix: Matrix) -> bool:
    return bool(matrix.shape[0] and (np.abs(row_sums(matrix) - 1) <= _EXACTLY).all())


def _excess(scores: Matrix, h: Hierarchy) -> float:
    """By how much children outscore their parents in the first rows."""
    some = row_range(scores, 0, min(_ROWS_COMPARED, scores.shape[0])).astype(np.float64)
    parents, children = h.graph.edges.T
    return float(compressed(some[:, children] - some[:, parents]).data.clip(0).sum())


def _check_ids(one: Any, other: Any, one_title: str, other_title: str) -> None:
    """Refuse ids that differ, since rows are paired by position."""
    if (row := first_other_id(one, other)) is None:
        return
    one, other = (list(map(str, ids)) for ids in (one, other))
    shared = len(set(one) & set(other))
    raise HieriskError(
        f"{one_title} and {other_title} have {'other ids' if shared else 'no ids in common'}: row "
        f"{row} is {one[row]!r} in one and {other[row]!r} in the other; give both the same rows, "
        "in the same order"
    )


def is_by_model(posterior: object) -> TypeGuard[Mapping[Any, Any]]:
    """Whether it is a dict of models. SciPy's DOK matrix is a dict too, but of scores."""
    return isinstance(posterior, Mapping) and not sparse.issparse(posterior)


def _by_name(posterior: Posteriors) -> dict[Any, Any]:
    if not is_by_model(posterior):
        return {None: posterior}
    if not posterior:
        raise HieriskError("the dict of models is empty")
    return dict(posterior)


def _told(names: list[Any]) -> str:
    return "one model's scores" if names == [None] else f"a dict of the models {listing(names)}"


def _kind(given: Any) -> str:
    if isinstance(given, Softmax) and given.partial:
        return PARTIAL
    return type(given).__name__ if isinstance(given, Posterior) else MATRIX


def _named_nodes(origin: Origin, h: Hierarchy) -> Array | None:
    """Each column's node, if all have the name of one."""
    if origin.columns is not None and ((nodes := h.resolver.columns(origin.columns)) >= 0).all():
        return nodes
    return None


def _scored_nodes(matrix: Matrix, named: Array | None, h: Hierarchy) -> Array | None:
    """The nodes that have a column: the named ones, or else the leaves if their number fits."""
    if named is not None:
        return np.unique(named)
    return np.flatnonzero(h.graph.is_leaf) if matrix.shape[1] == h.graph.is_leaf.sum() else None


def _has_others(matrix: Matrix, nodes: Array) -> bool:
    return bool((matrix[:, np.delete(np.arange(matrix.shape[1]), nodes)] != 0).sum())


def _spread(matrix: Matrix, nodes: Any, width: int) -> Matrix:
    if is_sparse(matrix):
        return csr(matrix.data, nodes[matrix.indices], matrix.indptr, width)
    wide = np.zeros((len(matrix), width))
    wide[:, nodes] = matrix
    return wide
