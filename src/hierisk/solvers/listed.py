"""Linear objectives on sparse rows, solved on the nodes that each row lists.

A dynamic program runs on each row's forest. Below every entry, a stand-in offers an upper bound on
what any number of unlisted nodes could weigh there, so the program is a relaxation. A best
prediction that takes no stand-in is therefore optimal. Where one is taken, the children that it
stood for join the forest and the row is solved again. Rows that grow too wide, or that break a rule
which the program does not heed, go to the other solvers a few at a time.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core import limits
from hierisk._core.arrays import (
    Array,
    Matrix,
    csr_parts,
    dense,
    frozen,
    indicator,
    sparse_labels,
    stack,
)
from hierisk._core.threads import DENSE_CELLS, check_stop
from hierisk.objectives import LinearObjective, Scale, Scaled, Shortlisted, Unlisted, Weighed
from hierisk.solvers.base import Solution, SolverContext
from hierisk.solvers.listed_kernels import (
    Entries,
    Shape,
    StandIns,
    best_subtrees,
    heaviest_listed,
)
from hierisk.spaces.feasible import FeasibleSet, Infeasible
from hierisk.spaces.graph import Graph
from hierisk.spaces.propagate import close_upward, is_valid, reachable
from hierisk.spaces.row_forest import RowForest

# On a smaller hierarchy, or for a row that spans more of it, dense rows are as quick.
LEAST_NODES, MOST_SHARE = 2000, 1 / 16
# A hierarchy for one row takes about as long to build as this many nodes take to solve.
LEAST_FOR_PARTS = 20_000
_MOST_ROUNDS, _FIRST_CHILDREN = 40, 8
# Stand-ins tell this many sizes apart, or as many as the least size if that is more.
_COUNTED = 16
_MOST_ENTRIES, _MOST_CELLS, _MOST_STAND_IN_CELLS = 2**18, 512, 2**23

Context = SolverContext[FeasibleSet]


class _Found(NamedTuple):
    """The solution of some rows."""

    rows: Array
    labels: Matrix
    value: Array
    bound: Array


def serves(context: Context) -> bool:
    """On a DAG the best path or leaf may lie anywhere, whatever is listed."""
    feasible, graph = context.space, context.space.graph
    if graph.size < LEAST_NODES or graph.any_parent or context.method != "auto":
        return False
    return graph.is_forest or not (feasible.single_path or feasible.end_at_leaves)


def best_listed(objective: Shortlisted | Scaled, context: Context) -> Solution:
    feasible, rows, found = context.space, np.arange(len(objective)), list[_Found]()
    graph, is_scaled = feasible.graph, isinstance(objective, Scaled)
    if feasible.min_size > feasible.max_size:
        raise Infeasible

    def settle(some: _Found) -> Array:
        found.append(some)
        return rows[:0] if len(some.rows) == len(rows) else np.setdiff1d(rows, some.rows, True)

    offset = np.zeros(len(rows))
    if isinstance(objective, Scaled):
        if context.pins is None and has_only_sizes(feasible):
            rows = settle(_by_sorting(objective, feasible))
        offset, objective = objective.offset, objective.shortlisted(graph)
    if len(rows) and feasible.min_size * graph.size <= _MOST_STAND_IN_CELLS:
        rows = settle(_by_subtrees(objective, rows, context))
    if len(rows) and graph.size >= LEAST_FOR_PARTS and (feasible.has_rows or not graph.is_forest):
        rows = settle(_each_alone(objective, offset, rows, context))
    for some in _in_steps(rows, DENSE_CELLS // graph.size):
        linear = objective.written_out(some)
        wide, root = context.on_rows(some).solve(linear), 0 if is_scaled else -linear.offset
        found.append(_Found(some, sparse_labels(wide.labels), wide.value + root, wide.bound + root))
    order, labels, value, bound = _joined(found, graph)
    if (np.diff(order) < 0).any():
        labels, value, bound = (part[np.argsort(order)] for part in (labels, value, bound))
    if context.pins is None and np.isneginf(value).any():
        raise Infeasible
    return Solution(labels, value, bound.copy())


def _in_steps(rows: Array, step: int) -> Iterator[Array]:
    for start in range(0, len(rows), step := max(1, step)):
        check_stop()
        yield rows[start : start + step]


def _joined(found: list[_Found], graph: Graph) -> _Found:
    none = _Found(
        np.empty(0, int), sparse.csr_array((0, graph.size), dtype=bool), *np.empty((2, 0))
    )
    return _Found(*map(stack, zip(*found or [none], strict=True)))


@lru_cache(maxsize=8)
def has_only_sizes(feasible: FeasibleSet) -> bool:
    return feasible.only_pins_and_size and not (feasible.required | feasible.forbidden).any()


@lru_cache(maxsize=2)
def _sorting_plan(scale: Scale, graph: Graph, least: int, most: int) -> tuple[Array, Array, int]:
    """The scale by lines, the nodes by their unlisted weight, and how many of those a row takes."""
    lines = np.column_stack([scale.slope, scale.threshold, scale.base])
    order = graph.links.order
    by_weight = order[np.argsort(-scale.unlisted.weights[order], kind="stable")]
    fillers = max(least, int(np.count_nonzero(scale.unlisted.weights > 0)))
    return lines[:1].copy() if (lines == lines[0]).all() else lines, by_weight, min(fillers, most)


def _by_sorting(objective: Scaled, feasible: FeasibleSet) -> _Found:
    """The rows whose heaviest nodes happen to be valid."""
    objective.check()
    graph, scores, sizes = feasible.graph, objective.scores, (feasible.min_size, feasible.max_size)
    lines, by_weight, fillers = _sorting_plan(objective.scale, graph, *sizes)
    out = np.empty(min(len(objective) * sizes[1], scores.nnz + len(objective) * fillers), np.int32)
    pointers, value, offset = heaviest_listed(
        *csr_parts(scores), lines, by_weight, graph.rank, *sizes, out
    )
    objective.offset = offset + objective.constant
    labels, rows = indicator(pointers, out[: pointers[-1]], graph.size), np.arange(len(value))
    labels.sort_indices()
    if len(graph.edges) and not (valid := is_valid(labels, graph)).all():
        rows, labels, value = rows[valid], labels[valid], value[valid]
    return _Found(rows, labels, value, value)


@lru_cache(maxsize=32)
def _shape(feasible: FeasibleSet, is_capped: bool, budgets: tuple[int, ...] = ()) -> Shape:
    """The rules that the program heeds."""
    least, path, leaves = feasible.min_size, feasible.single_path, feasible.end_at_leaves
    last = feasible.max_size if is_capped else max(least, 1)
    sums = _sums(max(last, 1), is_capped, budgets)
    stride = len(sums) // (max(last, 1) + 1)
    return Shape(sums, stride, least, last, is_capped, path, leaves, least > 0 or leaves)


def _sums(last: int, is_capped: bool, budgets: tuple[int, ...] = ()) -> Array:
    sides = 1 + np.array([last, *budgets])
    limits.TABLE_CELLS.check(len(sides) * int(sides.prod()) ** 2, "the knapsack table")
    counts = np.indices(sides).reshape(len(sides), -1)
    both = counts[:, :, None] + counts[:, None, :]
    fits = (both < sides[:, None, None])[0 if is_capped else 1 :].all(axis=0)
    return frozen(np.where(fits, np.ravel_multi_index(both, sides, "clip"), -1), np.int32)


@lru_cache(maxsize=4)
def _stand_ins(unlisted: Unlisted, feasible: FeasibleSet, is_capped: bool) -> StandIns:
    """The same program on the whole hierarchy, with the heaviest of each node's children first."""
    graph, shape = feasible.graph, _shape(feasible, is_capped)
    last = max(1, min(shape.last, max(shape.least, _COUNTED * shape.is_forced)))
    if unlisted.tolls is not None and shape.end_at_leaves and not is_capped:
        last = max(last, _COUNTED // 2)  # a toll is charged only for the nodes that are counted
    limits.TABLE_CELLS.check(2 * graph.size * last, "the knapsack table")
    weights = np.where(feasible.forbidden, -np.inf, unlisted.weights)
    tolls = np.zeros(graph.size) if unlisted.tolls is None else unlisted.tolls
    whole = RowForest.whole(graph, np.lexsort((tolls - weights, graph.depths)))
    above = whole.nodes[whole.parents[1:]]
    by_parent = 1 + np.argsort(above, kind="stable")
    start = np.append(0, np.cumsum(np.bincount(above, minlength=graph.size + 1)))
    family = StandIns(start, whole.nodes[by_parent], np.empty((0, last + 1, 2)), False)
    entries = _entries(whole, Weighed(whole.take(weights)))._replace(tolls=whole.take(tolls))
    is_capped = is_capped and last == shape.last
    shape = shape._replace(sums=_sums(last, is_capped), last=last, is_capped=is_capped)
    tables = np.full((graph.size + 1, last + 1, 2), -np.inf)
    best_subtrees(entries, family, shape._replace(is_forced=True), tables)
    return family._replace(tables=tables[by_parent], any_gains=bool(tables[..., 0].max() > 0))


def _entries(forest: RowForest, weighed: Weighed) -> Entries:
    count = len(forest.nodes)
    terms = (np.full(count, term, np.float64) for term in (0, *weighed[1:]))
    parts = forest.pointers, forest.nodes, forest.parents, weighed.weights
    return Entries(*parts, np.zeros(count, bool), np.ones(count, np.int64), *terms)


class _Task(NamedTuple):
    """Some rows, with what their earlier solutions have shown to matter."""

    rows: Array
    added: Matrix
    """The nodes that have joined each row."""
    rules: Array
    """(rows, budgets): the linear rules that each row counts."""
    budgets: tuple[int, ...]
    is_capped: bool
    turn: int = 0

    def some(self, which: Array | slice, **changes: Any) -> _Task:
        rows, added, rules = (part[which] for part in self[:3])
        return self._replace(rows=rows, added=added, rules=rules)._replace(**changes)


def _by_subtrees(objective: Shortlisted, rows: Array, context: Context) -> _Found:
    """Those of the rows that the dynamic program settles."""
    feasible, size, found = context.space, context.space.graph.size, list[_Found]()
    nothing = sparse.csr_array((len(rows), size), dtype=bool), np.empty((len(rows), 0), int)
    # A generous size limit costs time, and so is left out until a row exceeds it.
    is_tight = feasible.max_size < min(size, feasible.min_size + _COUNTED)
    tasks = [_Task(rows, *nothing, (), is_tight)]
    while tasks:
        check_stop()
        task = tasks.pop()
        cells = (1 + (feasible.max_size if task.is_capped else feasible.min_size)) * prod(
            budget + 1 for budget in task.budgets
        )
        if not len(task.rows) or task.turn == _MOST_ROUNDS or cells > _MOST_CELLS:
            continue
        widths = np.diff(objective.scores.indptr)[task.rows] + np.diff(task.added.indptr)
        widths += _pinned(feasible)
        if not (is_narrow := widths <= MOST_SHARE * size).all():
            tasks.append(task.some(is_narrow))
        elif len(widths) > 1 and widths.sum() > _MOST_ENTRIES:
            tasks += [task.some(slice(half, None, 2)) for half in (0, 1)]
        else:
            settled, further = _one_round(objective, task, context.on_rows(task.rows))
            found.append(settled)
            tasks += further
    return _joined(found, feasible.graph)


def _one_round(objective: Shortlisted, task: _Task, context: Context) -> tuple[_Found, list[_Task]]:
    feasible, turn = context.space, task.turn + 1
    shape = _shape(feasible, task.is_capped, task.budgets)
    stand_ins = _stand_ins(objective.unlisted, feasible, task.is_capped)
    forest, entries = _posed(objective, task.rows, task.added, context)
    for rules, budget in zip(task.rules.T, task.budgets, strict=True):
        spent = _by_node(feasible)[forest.nodes % feasible.graph.size, rules[forest.rows]]
        spent[forest.roots] = 0
        entries.weights[spent > budget] = -np.inf
        entries.cells[:] = entries.cells * (budget + 1) + np.minimum(spent, budget)
    value, on, unlisted = best_subtrees(entries, stand_ins, shape, stand_ins.tables[:0])
    value += entries.weights[forest.roots]
    labels, further = forest.matrix(on), []
    more = _children(forest, unlisted, stand_ins, _FIRST_CHILDREN << min(task.turn // 2, 8))
    if (is_open := np.diff(more.indptr) > 0).any():
        further.append(task._replace(added=task.added + more).some(is_open, turn=turn))
    is_closed = ~is_open & (value > -np.inf)
    if (is_large := is_closed & (np.diff(labels.indptr) > feasible.max_size)).any():
        further.append(task.some(is_large, is_capped=True, turn=turn))
    broken = np.where(is_closed & ~is_large, _first_broken(labels, feasible), -1)
    budgets = np.append(_budgets(feasible), -1)[broken]
    for budget in np.unique(budgets[budgets >= 0]).tolist():
        wider = task._replace(rules=np.column_stack([task.rules, broken]), turn=turn)
        further.append(wider.some(budgets == budget, budgets=(*task.budgets, budget)))
    done = is_closed & ~is_large & (broken < 0)
    if not feasible.graph.is_forest:
        done &= _without_rows(feasible).contains_sparse(labels)
    done |= np.isneginf(value)
    labels = labels if done.all() else labels[done]
    return _Found(task.rows[done], labels, value[done], value[done]), further


@lru_cache(maxsize=8)
def _pinned(feasible: FeasibleSet) -> int:
    return int(np.count_nonzero(feasible.required))


def _posed(
    objective: Shortlisted, rows: Array, added: Matrix, context: Context
) -> tuple[RowForest, Entries]:
    feasible, pins = context.space, context.pins
    # 1 is a node that has only joined; 2 is added for a required one and 4 for a forbidden one.
    marks = added.astype(np.int8)
    if _pinned(feasible):
        marks = marks + 2 * sparse_labels(feasible.required[None])[np.zeros(len(rows), int)]
    if pins is not None:
        marks = marks.maximum(2 * close_upward(pins.required, feasible.graph)) + 4 * pins.forbidden
    is_whole = np.array_equal(rows, np.arange(len(objective)))
    scores = objective.scores if is_whole else objective.scores[rows]
    forest = RowForest.of(scores, feasible.graph, marks)
    entries = _entries(forest, objective.weigh(forest))
    entries.required[forest.added[marks.data & 2 > 0]] = True
    entries.weights[forest.added[marks.data & 4 > 0]] = -np.inf
    entries.weights[forest.take(feasible.forbidden)] = -np.inf
    return forest, entries


def _children(forest: RowForest, unlisted: Array, stand_ins: StandIns, most: int) -> Matrix:
    """For each row, the next few children behind every stand-in that it took."""
    entries = np.flatnonzero(unlisted >= 0)
    first = unlisted[entries]
    counts = np.minimum(stand_ins.start[forest.nodes[entries] + 1] - first, most)
    ends = np.append(0, np.cumsum(counts))
    places = np.arange(ends[-1]) + np.repeat(first - ends[:-1], counts)
    pointers = ends[np.searchsorted(entries, forest.pointers)]
    return indicator(pointers, stand_ins.children[places], forest.graph.size).sorted_indices()


def _first_broken(labels: Matrix, feasible: FeasibleSet) -> Array:
    """For each row, a linear rule that it breaks, or -1."""
    broken, step = np.full(labels.shape[0], -1), max(1, DENSE_CELLS // (1 + len(feasible.low)))
    for start in range(0, len(broken) if feasible.has_rows else 0, step):
        sums = dense(labels[start : start + step] @ _by_node(feasible))
        breaks = (sums < feasible.low) | (sums > feasible.high)
        broken[start : start + step] = np.where(breaks.any(axis=1), breaks.argmax(axis=1), -1)
    return broken


@lru_cache(maxsize=8)
def _budgets(feasible: FeasibleSet) -> Array:
    """The limit of each rule that only caps a sum of whole numbers from 0 up; -1 for the others."""
    rules = feasible.rows.tocoo()
    is_odd = (rules.data < 0) | (rules.data != np.floor(rules.data))
    is_budget = (np.bincount(rules.row, is_odd, len(feasible.low)) == 0) & (feasible.low <= 0)
    return np.where(is_budget, np.floor(feasible.high.clip(-1, _MOST_CELLS)), -1).astype(int)


@lru_cache(maxsize=8)
def _by_node(feasible: FeasibleSet) -> Matrix:
    return feasible.rows.T.tocsr()


@lru_cache(maxsize=8)
def _without_rows(feasible: FeasibleSet) -> FeasibleSet:
    return replace(feasible, rows=feasible.rows[:0], low=feasible.low[:0], high=feasible.high[:0])


def _each_alone(objective: Shortlisted, offset: Array, rows: Array, context: Context) -> _Found:
    """The rows that the other solvers settle on a hierarchy of only their own nodes.

    Every node that may weigh more than 0, or that a rule can call for, is among those. Without a
    least size or mandatory leaves, a prediction can then do without the rest.
    """
    feasible, graph, found = context.space, context.space.graph, list[_Found]()
    common = (objective.unlisted.weights > 0) | feasible.required | feasible.may_be_needed
    widths = np.diff(objective.scores.indptr)[rows] + np.count_nonzero(common)
    rows, shared = rows[widths <= MOST_SHARE * graph.size], sparse_labels(common[None])
    for some in _in_steps(rows, _MOST_ENTRIES // widths.max(initial=1)):
        own = context.on_rows(some)
        scores = objective.scores[some]
        needed = indicator(scores.indptr, scores.indices, graph.size) + shared[0 * some]
        if own.pins is not None:
            needed = needed + own.pins.required + own.pins.forbidden
        needed = close_upward(needed, graph)
        forest, entries = _posed(objective, some, needed, own)
        parts = []
        for place, row in enumerate(some):
            span = np.arange(forest.pointers[place], forest.pointers[place + 1])
            if (entries.once[span] <= 0).all():
                check_stop()
                alone = replace(context, pins=None).on_rows(np.array([row]))
                parts.append(_solve_part(entries, span, offset[row], alone, row))
        whole = _joined(parts, graph)
        allowed = _without_rows(feasible).contains_sparse(whole.labels)
        found.append(_Found(*(part[allowed | np.isneginf(whole.value)] for part in whole)))
    return _joined(found, graph)


def _solve_part(entries: Entries, span: Array, offset: float, context: Context, row: int) -> _Found:
    feasible, graph = context.space, context.space.graph
    root, span = entries.weights[span[0]], span[np.argsort(entries.nodes[span])[:-1]]
    nodes, weights, required = entries.nodes[span], entries.weights[span], entries.required[span]
    labels, value, bound = nodes[:0], np.array([-np.inf]), np.array([-np.inf])
    parents = graph.parent_matrix[nodes].tocoo()
    part = Graph(len(nodes), np.column_stack([np.searchsorted(nodes, parents.col), parents.row]))
    forbidden = ~reachable(np.isfinite(weights)[None], part)[0]
    if not len(nodes):
        value[:] = bound[:] = (
            0 if feasible.meets_rows(np.zeros((1, len(feasible.low)))) else -np.inf
        )
    elif not (required & forbidden).any():
        rules = _by_node(feasible)[nodes].T.tocsr(), feasible.low, feasible.high
        shape = (
            0,
            min(feasible.max_size, len(nodes)),
            feasible.single_path,
            False,
        )
        within = FeasibleSet(part, frozen(required), frozen(forbidden), *shape, *rules)
        linear = LinearObjective(np.where(forbidden, 0, weights)[None], np.array([offset - root]))
        with suppress(Infeasible):
            best = context.within(within).solve(linear)
            labels, value, bound = nodes[best.labels[0]], best.value, best.bound
    labels = indicator(np.array([0, len(labels)]), labels, graph.size)
    return _Found(np.array([row]), labels, value + root, bound + root)
