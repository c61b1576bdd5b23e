"""A threshold for each label. Labels with too few rows share one, under a common ancestor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, indicator, quotient
from hierisk.errors import HieriskError, Option, counted, warn
from hierisk.guarantees.bounds import Bound
from hierisk.guarantees.certificate import NO_PROMISE, UNCOUNTED, ByLabel, Point
from hierisk.guarantees.curves import GRID, Cells, Steps
from hierisk.guarantees.family import LIKELY, Family
from hierisk.guarantees.thresholds import FixedSequence, GroupTest, option_of
from hierisk.inputs.truth import BoundTruth
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import cap

_OTHER_STARTS = 1.5, 2.25
"""The pilot has few rows of each label, and so tells only roughly where to start."""


def check_family(family: Family, has_groups: bool) -> None:
    """Thresholds that differ give valid rows only if adding or dropping ancestors mends them."""
    each = Option("average", "each")
    if has_groups:
        raise HieriskError(each, " cannot go with ", Option("groups"), "; fit a decoder for each")
    if not family.is_nested or (family.hierarchy.graph.any_parent and family.forbids):
        raise HieriskError(
            each,
            " takes no constraints but required and forbidden labels, and those only under ",
            Option("rule", "and"),
        )


def certify_each(
    family: Family, cells: Cells, truth: BoundTruth, costs: Array, weights: Array, pilot: Array
) -> ByLabel:
    """Test each label, or pool of labels, on the rows that state it.

    `costs` are what each node counts for. `weights` are those of the certifying rows, and `pilot`
    those of the rows that plan a test of precision.
    """
    guarantee, graph = family.guarantee, family.hierarchy.graph
    bound = Bound.of(guarantee, int(np.count_nonzero(costs)))._replace(all_or_nothing=True)
    pilot = quotient(pilot * weights.sum(), pilot.sum(), 0)
    counting = pilot if guarantee.needs_pilot else weights
    promise, heads, is_pool = _pools(truth, costs > 0, counting, bound, guarantee.level)
    # Pools that the certifying rows chose share the confidence among as many as there could be.
    if guarantee.needs_pilot:
        bound = Bound.of(guarantee, max(1, len(heads)))._replace(all_or_nothing=True)
    # The safest and the boldest threshold that each promise passed.
    found, tests = np.full((len(heads), 2), np.nan), {}
    for number, own in enumerate(_by_promise(cells, promise, len(heads))):
        rows, places = np.unique(own.row, return_inverse=True)
        is_stated = ~truth.lacks(promise == number)[rows] if truth.is_partial.any() else True
        steps = Steps.of(guarantee, own._replace(row=places), len(rows), costs, costs > 0)
        its_bound = bound._replace(all_or_nothing=not is_pool[number])
        test = GroupTest.of(guarantee, its_bound, None, weights[rows] * is_stated, rows >= 0)
        if guarantee.needs_pilot:
            planning = pilot[rows] * is_stated
            sequence = FixedSequence.planned(test.bound, steps, test.weights, planning, GRID)
            # Without a confidence, `Bound` picks a chance of failing that covers one start.
            sequence = replace(sequence, other_starts=_OTHER_STARTS if bound.delta else ())
        else:
            # The rows chose the pool, so it is promised only in their mix, which costs one row.
            mix = test.bound._replace(is_fixed_mix=bool(is_pool[number]))
            sequence = FixedSequence(mix, steps.curve(test.weights))
        if passed := sequence.passed(guarantee.level):
            tests[number], found[number] = (
                sequence,
                sequence.curve.thresholds[[passed[0], passed[-1]]],
            )
    if guarantee.wants_more:
        thresholds, is_promised = _for_recall(promise, found[:, 1])
    else:
        thresholds, is_promised = _for_precision(promise, found[:, 0], found[:, 1], graph)
    if not is_promised.any():
        raise HieriskError(
            option_of(guarantee),
            f" holds for no label, even pooled: each needs at least "
            f"{bound.rows_needed(guarantee.level) or 10**9:,} certifying rows without a mistake. "
            "Lower the level, or name the labels that matter in ",
            Option("labels"),
        )
    table = np.column_stack([heads, is_pool, np.zeros((len(heads), 2))])
    for node in np.unique(promise, return_index=True)[1]:
        if (number := promise[node]) >= 0 and is_promised[number]:
            at = int(np.abs(tests[number].curve.thresholds - thresholds[node]).argmin())
            table[number, 2:] = tests[number].curve.sums.w[at], tests[number].observed(at)
    kept = np.append(_numbered(is_promised, 0), [UNCOUNTED, NO_PROMISE])
    return ByLabel(family.hierarchy.nodes, thresholds, kept[promise], table[is_promised])


def overall_point(
    family: Family, each: ByLabel, levels: Matrix, tail: Array, telling: Array, weights: Array
) -> Point:
    """What the thresholds of all labels give together."""
    guarantee, thresholds = family.guarantee, each.thresholds
    labels = family.above(levels, thresholds[None], lambda: tail)
    size, answered = (
        np.average(of, weights=weights) for of in (labels.sum(axis=1), labels @ telling)
    )
    if forced := int((tail > thresholds).sum()):
        warn(
            option_of(guarantee),
            f" predicts {counted(forced, 'label')} in every row, since too many true ones have no "
            "score; longer lists of scores, or a lower level, would need fewer",
        )
    promised = thresholds[each.promise >= 0]
    safest = float(promised.min() if guarantee.wants_more else promised.max())
    line = guarantee.level, safest, each.table[:, 3].min(), size, answered
    return Point(None, int(np.count_nonzero(weights)), safest, np.array([line]))


def _by_promise(cells: Cells, promise: Array, count: int) -> Iterator[Cells]:
    order = np.argsort(promise[cells.column], kind="stable")
    ends = np.searchsorted(promise[cells.column[order]], np.arange(count + 1))
    return (cells.take(order[ends[number] : ends[number + 1]]) for number in range(count))


def _pools(
    truth: BoundTruth, is_counted: Array, weights: Array, bound: Bound, level: float
) -> tuple[Array, Array, Array]:
    """Each node's promise; and of each promise, its label or common ancestor, and which it is.

    A label with too few rows climbs, with those that it meets, until together they have enough.
    """
    graph, true = truth.hierarchy.graph, truth.labels.tocoo()
    stated = ~truth.is_unstated(true.row, true.col)
    labels = sparse.csc_array((weights[true.row] * stated, (true.row, true.col)), true.shape)
    alone = bound.rows_needed(level) or np.inf
    together = bound._replace(all_or_nothing=False, is_fixed_mix=True).rows_needed(level) or np.inf

    # As in a test, weighted rows are worth their total over the largest, unless they are a pilot's.
    def worth(rows: Matrix) -> Array:
        largest = 1 if bound.by_confidence else rows.max(axis=0).toarray()
        return quotient(rows.sum(axis=0), largest, 0).round(6)

    heads = np.flatnonzero(is_counted & (worth(labels) >= alone)).tolist()
    promise, own = np.where(is_counted, NO_PROMISE, UNCOUNTED), len(heads)
    promise[heads] = np.arange(own)
    above, depths = _deepest_parents(graph), np.append(graph.depths, 0)
    under = above[:-1].copy()
    for depth in range(depths.max() - 1, -1, -1):
        members = np.flatnonzero((promise == NO_PROMISE) & (depths[under] == depth))
        anchors, which = np.unique(under[members], return_inverse=True)
        pooled = labels[:, members] @ indicator(np.arange(len(members) + 1), which, len(anchors))
        is_enough = worth((pooled > 0).multiply(weights[:, None]).tocsc()) >= together
        promise[members] = _numbered(is_enough, len(heads))[which]
        heads += anchors[is_enough].tolist()
        under[members] = above[under[members]]
    return promise, np.array(heads, int), np.arange(len(heads)) >= own


def _numbered(is_promised: Array, first: int) -> Array:
    return np.where(is_promised, first + is_promised.cumsum() - 1, NO_PROMISE)


def _deepest_parents(graph: Graph) -> Array:
    """For each node, and last for the top above all roots, whose number is -1."""
    parent, child = graph.edges.T
    is_next = graph.depths[parent] == graph.depths[child] - 1
    above = np.full(graph.size + 1, -1)
    above[child[is_next]] = parent[is_next]
    return above


def _for_recall(promise: Array, boldest: Array) -> tuple[Array, Array]:
    """Adding the ancestors keeps every promise. A label with none is treated as most others are."""
    is_promised = ~np.isnan(boldest)
    usual = max(0, np.median(boldest[is_promised])) if is_promised.any() else 0
    return np.append(np.where(is_promised, boldest, usual), [LIKELY, usual])[promise], is_promised


def _for_precision(
    promise: Array, safest: Array, boldest: Array, graph: Graph
) -> tuple[Array, Array]:
    """No threshold may be below an ancestor's. One that must rise past its tests becomes 1."""
    own, is_member = np.nan_to_num(boldest, nan=1), promise >= 0
    while True:
        raised = -cap(-np.append(own, [0, 1])[promise][None], graph)[0]
        needed = own.copy()
        np.maximum.at(needed, promise[is_member], raised[is_member])
        needed[~(needed <= safest)] = 1
        if (needed == own).all():
            return np.where(promise == UNCOUNTED, raised.clip(LIKELY), raised), own < 1
        own = needed
