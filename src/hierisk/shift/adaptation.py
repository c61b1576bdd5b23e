"""The map from a calibrated posterior to that of a new mix, and the weights of held-out rows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import scipy

from hierisk._core.arrays import Array, Matrix, by_column, quotient, row_sums, scale_rows
from hierisk.calibration.base import tilted
from hierisk.calibration.marginal import Calibrated
from hierisk.errors import HieriskError, Option, counted, listing
from hierisk.inputs.truth import BoundTruth
from hierisk.posterior.bound import BoundPosterior, ChainRulePosterior, OutcomeTable
from hierisk.posterior.coherence import repair
from hierisk.shift.estimation import TINY, by_node, inherited, old_mix, old_shares
from hierisk.shift.summary import HeldOut, Moments, are_finite, classes_of, marginals_and_floor
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import cap, lineages, over_parents

_PRIORS = Option("priors")
_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Adaptation:
    """A change of each node's share from `old` to `new`. `summary` says how it was found."""

    is_softmax: bool
    factors: Array
    """By column, what a softmax's probabilities, or else the odds, are multiplied by."""
    old: Array
    new: Array
    summary: str
    rows: Moments | None = None
    """Those of the rows that it was estimated from, with which later rows are compared."""

    @classmethod
    def to_priors(
        cls, held_out: HeldOut, priors: Mapping[Hashable, float], h: Hierarchy
    ) -> Adaptation:
        """The adaptation under which the named nodes have these shares."""
        given = _read_priors(priors, held_out, h)
        if held_out.is_softmax:
            old = old_mix(held_out, h.graph)[0]
            mix = _class_priors(given, old, h)
            factors, new = quotient(mix, old, 1), by_node(mix, True, h.graph)
            others = "any other classes keep their proportions in what is left"
        else:
            factors, new = _label_priors(given, held_out, h.graph)
            others = "any other labels follow them as they did in the held-out rows"
        said = f"adapted to the given shares of {counted(len(priors), 'node')}; {others}"
        return cls(held_out.is_softmax, factors, old_shares(held_out, h.graph), new, said)

    @property
    def is_identity(self) -> bool:
        return bool((self.factors == 1).all())

    def fits(self, size: int) -> bool:
        """Whether the arrays are those of an adaptation for this many nodes."""
        is_sized = are_finite(size + 1, self.factors) and are_finite(size, self.old, self.new)
        if rows := self.rows:
            is_sized &= rows.rows > 0 and are_finite(size + 1, rows.means, rows.squares)
        return is_sized and self.factors.min() >= 0

    def apply(self, posterior: BoundPosterior) -> BoundPosterior:
        """The posterior under the new mix. Each row depends on that row alone."""
        classes = classes_of(posterior)
        check_kind(self.is_softmax, classes is not None)
        if self.is_identity:
            return posterior
        # Nothing is ruled out altogether, since it may be all that a row lists.
        factors = np.maximum(self.factors, TINY)
        if classes is not None:
            values = by_column(np.multiply, posterior.values, factors[classes])
            return replace(posterior, values=scale_rows(values, quotient(1, row_sums(values), 0)))
        if isinstance(posterior, OutcomeTable):
            raise HieriskError(
                "outcomes that are sets of several labels cannot be adapted to a new mix; fit the "
                "decoder on their marginals instead"
            )
        return _shifted(posterior, factors[:-1])


def check_kind(was_softmax: bool, is_softmax: bool) -> None:
    if was_softmax != is_softmax:
        which = "held-out" if was_softmax else "new"
        raise HieriskError(f"only the {which} rows have one class a row; pass scores of one kind")


def importance_weights(adaptation: Adaptation, truth: BoundTruth) -> Array:
    """Weights with a mean of 1, under which each node's share changes as it does in the new mix.

    They come from entropy balancing (Hainmueller 2012), which with one class a row gives the ratio
    of new to old shares. Multiply them by `complete_weights` where the truth is partial.
    """
    if adaptation.is_identity:
        return np.ones(len(truth))
    base = truth.complete_weights()[0]
    if not base.any():
        raise HieriskError("no held-out row is fully known, so none can stand for the new mix")
    used = np.unique(truth.labels.indices)
    labels, base = truth.labels[:, used].astype(np.float64), base / base.sum()
    target = (base @ labels * quotient(adaptation.new, adaptation.old, 1)[used]).clip(0, 1)
    # The ridge keeps the weights finite where no weights could give the shares.
    return _balanced(labels, base, target, 0.25 / len(truth))


def _balanced(labels: Matrix, base: Array, target: Array, ridge: float) -> Array:
    scales = (np.maximum(target, base @ labels) + ridge) ** -0.5

    def weights(slopes: Array) -> tuple[Array, float]:
        total = scipy.special.logsumexp(logs := labels @ slopes, b=base)
        return np.exp(np.minimum(logs - total, 50)), total

    def objective(scaled: Array) -> tuple[float, Array]:
        found, total = weights(slopes := scaled * scales)
        excess = (base * found) @ labels - target + ridge * slopes
        return total + slopes @ (ridge * slopes / 2 - target), excess * scales

    best = scipy.optimize.minimize(objective, np.zeros(len(target)), jac=True, method="L-BFGS-B")
    return weights(best.x * scales)[0]


def _shifted(posterior: BoundPosterior, ratios: Array) -> BoundPosterior:
    """Each node's odds are multiplied by its ratio, and parents then rise to their children."""
    graph, (before, floor) = posterior.graph, marginals_and_floor(posterior)
    values = repair(by_column(tilted, before, ratios), graph, "max")
    if isinstance(posterior, ChainRulePosterior):
        return replace(posterior, values=_conditionals(posterior, values, graph))
    if not isinstance(posterior, Calibrated) or posterior.floor is None:
        return replace(posterior, values=values)
    floor = repair(tilted(floor, ratios)[None], graph, "max")[0]
    return replace(posterior, values=by_column(np.maximum, values, floor), floor=floor)


def _conditionals(posterior: ChainRulePosterior, marginals: Array, graph: Graph) -> Array:
    """Those that give these marginals: exactly on a tree, and by the deciding parent on a DAG."""
    deciding = np.maximum if graph.any_parent else np.minimum
    before, after = (
        quotient(values, over_parents(values, graph, deciding, 1), 0)
        for values in (posterior.marginals, marginals)
    )
    return np.minimum(posterior.conditionals * quotient(after, before, 1), 1)


def _read_priors(priors: Mapping[Hashable, float], held_out: HeldOut, h: Hierarchy) -> Array:
    """Each node's given share, or NaN."""
    if not isinstance(priors, Mapping) or not priors:
        raise HieriskError(_PRIORS, ' must map nodes to their shares, as {"cat": 0.7} does')
    given = np.full(len(h), np.nan)
    for name, share in priors.items():
        node = h.resolver.locate(name, _PRIORS, " has the unknown node")
        if not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise HieriskError(_PRIORS, f" gives {name!r} the share {share!r}, not one from 0 to 1")
        if not np.isnan(given[node]):
            raise HieriskError(_PRIORS, f" names the node {h.nodes[node]!r} twice")
        given[node] = share
    is_lacking = (given > 0) & ((held_out.positives == 0) | (held_out.means[:-1] == 0))
    if lacking := h.resolver.named(np.flatnonzero(is_lacking)):
        raise HieriskError(
            _PRIORS,
            f" gives a share to {listing(lacking)}, which the held-out rows or their scores lack; "
            "give the share of an ancestor instead, or fit on rows that have it",
        )
    most = cap(np.nan_to_num(given, nan=1)[None], h.graph.mandatory)[0]
    for node in np.flatnonzero(given > most + _TOLERANCE)[:1]:
        above = lineages(node[None], h.graph.mandatory).indices
        ancestor = h.nodes[above[np.nanargmin(given[above])]]
        raise HieriskError(
            _PRIORS,
            f" gives {h.nodes[node]!r} the share {given[node]:g}, above the {most[node]:g} of its "
            f"ancestor {ancestor!r}",
        )
    return given


def _class_priors(given: Array, old: Array, h: Hierarchy) -> Array:
    """Each class shares in what its nearest named ancestor has left. The place -1 is the whole."""
    classes, named = np.flatnonzero(old[:-1]), np.flatnonzero(~np.isnan(given))
    below = lineages(classes, h.graph).tocsc()
    owner, shares = np.full(len(old), -1), np.append(np.nan_to_num(given), 1)
    left = shares.copy()
    for node in named[np.lexsort((h.graph.depths[named], -np.diff(below.indptr)[named]))]:
        own = classes[below.indices[below.indptr[node] : below.indptr[node + 1]]]
        if len(owners := np.unique(owner[own])) > 1:
            raise HieriskError(
                _PRIORS,
                f" names {h.nodes[node]!r} and {h.nodes[owners[-1]]!r}, which have some classes in "
                "common but not all; give the shares of their classes instead",
            )
        left[owners] -= given[node]
        owner[own] = node
    owner %= len(old)
    masses = np.bincount(owner, old, len(old))
    for node in np.flatnonzero(np.where(masses > 0, -left, abs(left)) > _TOLERANCE)[:1]:
        where = f" within {h.nodes[node]!r}" if node < len(h) else ""
        raise HieriskError(
            _PRIORS,
            f" has shares that sum to {shares[node] - left[node]:.6g}{where}, but with one class a "
            f"row they must sum to {'at most ' if masses[node] else ''}{shares[node]:g}",
        )
    new = old * quotient(left.clip(0), masses, 0)[owner]
    return np.asarray(new / new.sum())


def _label_priors(given: Array, held_out: HeldOut, graph: Graph) -> tuple[Array, Array]:
    """The factors and the new shares, by regressing the other labels on the named ones.

    Scores already follow correlated labels, so a node's odds move only by what its scores miss.
    """
    old, nodes = old_shares(held_out, graph), held_out.tracked
    (_, mixed, true), is_named = held_out.covariances, ~np.isnan(given)
    named, ridge = is_named[nodes], np.eye(len(nodes)) / held_out.rows
    slopes = np.linalg.solve((true + ridge)[named][:, named], (given - old)[nodes][named])
    missed = (true - mixed) * quotient(np.diag(true), np.diag(true - mixed), 0).clip(0)[:, None]
    moved, new = np.where(is_named, given, old), old.copy()
    moved[nodes] = old[nodes] + (missed + ridge)[:, named] @ slopes
    new[nodes] += true[:, named] @ slopes
    # A linear model overshoots, so no odds move much further than the named ones are said to.
    logit, own = scipy.special.logit, np.union1d(nodes, np.flatnonzero(is_named))
    before, after, stated = (logit(each.clip(TINY, 1 - TINY)) for each in (old, moved, given))
    reach = np.where(is_named, abs(stated - before), 0).clip(1)
    factors = inherited(np.exp((after - before).clip(-reach, reach))[own], own, graph)
    new = np.where(is_named, given, new.clip(0, 1))
    return factors, by_node(np.append(new, 0), False, graph)
