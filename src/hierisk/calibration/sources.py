"""Reading each model's scores and the truth into the form that calibration works on."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, is_sparse
from hierisk.calibration.scale import Profile, Squash
from hierisk.errors import HieriskError, counted, listing, warn
from hierisk.posterior.bound import BoundPosterior, Marginals, OutcomeTable
from hierisk.posterior.kinds import Posterior, PosteriorLike, Softmax, bind
from hierisk.posterior.validation import check_probabilities
from hierisk.spaces.columns import Origin, align, as_labels, as_matrix, first_other_id, first_place
from hierisk.spaces.hierarchy import Hierarchy, flat_hierarchy
from hierisk.spaces.namespaces import (
    Namespaces,
    aspects_of,
    warn_of_implied_truth,
    within_namespaces,
)

Posteriors: TypeAlias = PosteriorLike | Mapping[Any, PosteriorLike]
"""One model's posterior, or a dict with one for each of several models."""
Scores: TypeAlias = tuple[BoundPosterior, ...]
"""A bound posterior for each model, over the same rows."""

PARTIAL = "a partial Softmax"
MATRIX = "a matrix of scores"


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

    @classmethod
    def of(cls, name: Hashable | None, given: Any, h: Hierarchy) -> Source:
        source = cls(name, _kind(given))
        if isinstance(given, Posterior):
            return source
        matrix, origin = as_matrix(given, source.title, h)
        if (named := _named_nodes(origin, h)) is not None:
            source = replace(source, reordered=bool((np.diff(named) < 0).any()))
        if matrix.shape[1] < len(h):
            return replace(source, nodes=_scored_nodes(matrix, named, h), squash=Squash.of(matrix))
        matrix, leaves = align(matrix, origin, h, source.title), np.flatnonzero(h.graph.is_leaf)
        squash = Squash.of(matrix)
        # Among logits, the zeros that pad the inner nodes would pass for middling scores.
        if squash and len(leaves) < len(h) and not _has_others(matrix, leaves):
            return replace(source, nodes=leaves, squash=Squash.of(matrix[:, leaves]))
        return replace(source, squash=squash)

    def profiled(self, read: BoundPosterior) -> Source:
        is_plain = self.kind == MATRIX and len(read)
        return replace(self, profile=Profile.of(read.values)) if is_plain else self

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
        if self.reordered and origin.columns is None and not is_sparse(matrix):
            self._tell_of_order(matrix.shape[1], len(h))
        if self.nodes is None:
            matrix = self._probabilities(align(matrix, origin, h, self.title), h, origin)
            return Marginals(matrix, h, origin)
        nodes = self.nodes
        part = h.graph.remember(
            ("part", nodes.tobytes()), lambda: flat_hierarchy(0, h.resolver.named(nodes))
        )
        if matrix.shape[1] != len(h):
            matrix = align(matrix, origin, part, self.title)
        elif _has_others(matrix := align(matrix, origin, h, self.title), nodes):
            raise HieriskError(
                f"{self.title} were for {len(nodes):,} of the nodes when the decoder was fitted, "
                "but now others have scores too; pass the same columns, or fit it again"
            )
        else:
            matrix = matrix[:, nodes]
        return Marginals(
            _spread(self._probabilities(matrix, part, origin), nodes, len(h)), h, origin
        )

    def _tell_of_order(self, width: int, size: int) -> None:
        fault = (
            f"{self.title} have no column names, but had them when the decoder was fitted, in "
            "another order than the hierarchy's"
        )
        if width == size and self.nodes is None:
            warn(fault, "; they are read in the order of h.nodes")
        elif self.nodes is not None and width == len(self.nodes):
            raise HieriskError(fault, "; pass a data frame")

    def _probabilities(self, matrix: Matrix, space: Hierarchy, origin: Origin) -> Matrix:
        values = matrix.data if is_sparse(matrix) else matrix
        low, high = (values.min(), values.max()) if values.size else (0, 0)
        if np.isnan(low) and (place := first_place(matrix, np.isnan(values))):
            column = f", column {space.nodes[place[1]]!r} is NaN"
            raise HieriskError("the score in ", origin.row(place[0]), column)
        if self.squash is not None and self.squash.is_missed_by(values, low, high):
            warn(
                f"{self.title} all lie in [0, 1], but {self.squash.outside:.0%} of those that "
                "the decoder was fitted on lay outside; pass them on the same scale"
            )
            return self.squash(matrix)
        if self.squash is not None:
            matrix = self.squash(matrix)
        elif low < 0 or high > 1:
            matrix = check_probabilities(matrix, space.nodes, origin)
        elif matrix.dtype.kind != "f":
            matrix = matrix.astype(np.float64)
        if self.profile is not None and (difference := self.profile.difference(matrix)):
            warn(
                f"{self.title} are unlike those that the decoder was fitted on, so its labels and "
                f"risks may be far off: {difference}; pass the same model's scores in the same "
                "form, or fit it again"
            )
        return matrix


@dataclass(frozen=True, eq=False)
class Evidence:
    """Rows that have both scores and truth."""

    sources: tuple[Source, ...]
    scores: Scores
    truth: Matrix
    """Sparse bools, (rows, nodes), valid in every row."""
    is_complete: bool = False
    """Whether a namespace in which a row has no truth counts as false, and not as unknown."""

    def __len__(self) -> int:
        return int(self.truth.shape[0])

    @property
    def hierarchy(self) -> Hierarchy:
        return self.scores[0].hierarchy

    @cached_property
    def studied(self) -> tuple[Namespaces, Array] | None:
        """The namespaces, and which each row has truth in; None if nothing is unknown."""
        aspects = None if self.is_complete else aspects_of(self.hierarchy)
        # In a table of outcomes, a label in one namespace says something about the others too.
        if aspects is None or all(isinstance(posterior, OutcomeTable) for posterior in self.scores):
            return None
        return None if (annotated := aspects.annotated(self.truth)).all() else (aspects, annotated)

    def where_known(self, values: Matrix) -> Matrix:
        """`values` of the first rows, with 0 in the namespaces in which a row has no truth."""
        if self.studied is None:
            return values
        aspects, annotated = self.studied
        return aspects.only(annotated[: values.shape[0]], values)

    def with_bands_spread(self) -> Evidence:
        """Rescale scores that lie in [0, 1] but that the truth shows not to be probabilities."""
        pairs = []
        for source, posterior in zip(self.sources, self.scores, strict=True):
            is_open = source.kind == MATRIX and source.squash is None
            if is_open and (squash := Squash.of_band(posterior.values, self.truth)):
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
    truth = _read_truth(y, scores[0])
    return Evidence(tuple(map(Source.profiled, sources, scores)), scores, truth)


def read_scores(posterior: Posteriors, sources: tuple[Source, ...], h: Hierarchy) -> Scores:
    models, names = _by_name(posterior), [source.name for source in sources]
    if len(models) == len(names) == 1 and None in (*models, *names):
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


def _read_truth(y: Any, posterior: BoundPosterior) -> Matrix:
    # It loads narwhals, which a decoder that only serves can do without.
    from hierisk.inputs.targets import completed, read_targets

    h, names = within_namespaces(posterior.hierarchy), list(getattr(y, "columns", ()))
    if len(names) == len(h) + 1 and (h.resolver.columns(names[1:]) >= 0).all():
        truth, ids = completed(as_labels(y, h), h), as_matrix(y, "y")[1].ids
    else:
        truth, index = read_targets(y, h)[0], getattr(y, "index", None)
        ids = None if callable(index) else index
    if truth.shape[0] != len(posterior):
        raise HieriskError(
            f"there are {counted(len(posterior), 'row')} of scores but {truth.shape[0]:,} of "
            "truth; give the same rows, in the same order"
        )
    _check_ids(posterior.origin.ids, ids, "the scores", "the true labels")
    if h is not posterior.hierarchy:
        warn_of_implied_truth(truth, posterior.hierarchy)
        truth = completed(truth, posterior.hierarchy)
    return sparse.csr_array(truth, dtype=bool)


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
        return sparse.csr_array(
            (matrix.data, nodes[matrix.indices], matrix.indptr), (matrix.shape[0], width)
        )
    wide = np.zeros((len(matrix), width))
    wide[:, nodes] = matrix
    return wide
