"""Linear objectives on sparse rows, solved on the nodes that each row lists.

A dynamic program runs on each row's forest. Below every entry, a stand-in offers an upper bound on
what any number of unlisted nodes could weigh there, so the program is a relaxation. A best
prediction that takes no stand-in is therefore optimal. Where one is taken, the children that it
stood for join the forest and the row is solved again. Rows that grow too wide, or that break a rule
which the program does not heed, go to the other solvers a few at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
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


class _Sum(NamedTuple):
    """How the program counts a linear rule with whole coefficients: as a code below `values`."""

    values: int
    lowest: int
    low: float
    high: float
    is_budget: bool
    """Whether no node can help to meet the rule. A sum past the codes is then refused, and a
    stand-in may count as 0. Otherwise sums wrap around, and all the rule's nodes are listed.
    """


def serves(context: Context) -> bool:
    """On a DAG the best path or leaf may lie anywhere, whatever is listed."""
    feasible, graph = context.space, context.space.graph
    if graph.size < LEAST_NODES or graph.any_parent or context.method != "auto":
        return False
    return graph.is_forest or not (feasible.single_path or feasible.end_at_leaves)


def best_listed(objective: Shortlisted | Scaled, context: Context) -> Solution:
    feasible, rows, found = context.space, np.arange(len(objective)), list[_Found]()
    graph, is_scaled = feasible.graph, isinstance(objective, Scaled)
    if len(rows) and feasible.min_size > feasible.max_size:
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


def _kept(
    unlisted: Unlisted, feasible: FeasibleSet, key: Hashable, derive: Callable[[], Any]
) -> Any:
    """`derive()`, worked out once for these weights and this feasible set."""
    kept = unlisted.derived.setdefault(feasible, {})
    if key not in kept:
        kept[key] = derive()
    return kept[key]


def _sorting_plan(scale: Scale, graph: Graph) -> tuple[Array, Array]:
    """The scale by lines, and the nodes by their unlisted weight."""
    lines = np.column_stack([scale.slope, scale.threshold, scale.base])
    order = graph.links.order
    by_weight = order[np.argsort(-scale.unlisted.weights[order], kind="stable")]
    return lines[:1].copy() if (lines == lines[0]).all() else lines, by_weight


def _by_sorting(objective: Scaled, feasible: FeasibleSet) -> _Found:
    """The rows whose heaviest nodes happen to be valid."""
    objective.check()
    graph, scores, sizes = feasible.graph, objective.scores, (feasible.min_size, feasible.max_size)
    unlisted = objective.scale.unlisted
    lines, by_weight = _kept(
        unlisted, feasible, "order", lambda: _sorting_plan(objective.scale, graph)
    )
    fillers = max(feasible.min_size, unlisted.gainers)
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
def _shape(feasible: FeasibleSet, last: int, is_capped: bool, counted: tuple[_Sum, ...]) -> Shape:
    """The rules that the program heeds."""
    sides = np.array([max(last, 1) + 1, *(each.values for each in counted)])
    limits.TABLE_CELLS.check(len(sides) * int(sides.prod()) ** 2, "the knapsack table")
    codes = np.indices(sides.tolist()).reshape(len(sides), -1)
    both = codes[:, :, None] + codes[:, None, :]
    fits = (both[0] <= last) | (not is_capped)
    accepts = codes[0] >= max(feasible.min_size, feasible.end_at_leaves)
    for side, each in enumerate(counted, 1):
        total = (codes[side] - each.lowest) % each.values + each.lowest
        accepts &= (each.low <= total) & (total <= each.high)
        fits &= (both[side] < each.values) | (not each.is_budget)
        both[side] %= each.values
    sums = frozen(np.where(fits, np.ravel_multi_index(both, sides, "clip"), -1), np.int32)
    ends, stride = (feasible.single_path, feasible.end_at_leaves), int(sides[1:].prod())
    is_forced = not (accepts[0] and all(each.is_budget for each in counted))
    return Shape(sums, accepts, stride, last, is_capped, *ends, is_forced)


def _stand_ins(unlisted: Unlisted, feasible: FeasibleSet, is_capped: bool) -> StandIns:
    """The same program on the whole hierarchy, with the heaviest of each node's children first."""
    graph, last = feasible.graph, max(1, feasible.min_size)
    if is_capped and (feasible.min_size or feasible.end_at_leaves):
        last = max(1, min(feasible.max_size, max(last, _COUNTED)))
    if unlisted.tolls is not None and feasible.end_at_leaves and not is_capped:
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
    shape = _shape(feasible, last, is_capped and last == feasible.max_size, ())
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
    """(rows, sums): the linear rules that each row counts."""
    sums: tuple[_Sum, ...]
    is_capped: bool
    turn: int = 0

    def last(self, feasible: FeasibleSet) -> int:
        return feasible.max_size if self.is_capped else max(feasible.min_size, 1)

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
    # A rule that even the empty prediction breaks is counted from the start.
    if (rule := _first_broken(nothing[0][:1], feasible)[0]) >= 0:
        tasks = list(_counting(tasks[0], np.full(len(rows), rule), feasible)) or tasks
    while tasks:
        check_stop()
        task = tasks.pop()
        cells = (1 + task.last(feasible)) * prod(each.values for each in task.sums)
        if not len(task.rows) or task.turn == _MOST_ROUNDS or cells > _MOST_CELLS:
            continue
        widths = objective.widths[task.rows] + np.diff(task.added.indptr)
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
    shape = _shape(feasible, task.last(feasible), task.is_capped, task.sums)
    forest, entries = _posed(objective, task.rows, task.added, context)
    shared, is_capped = objective.unlisted, task.is_capped
    if feasible.min_size or feasible.end_at_leaves or shared.gainers or (entries.once > 0).any():
        stand_ins = _kept(
            shared, feasible, is_capped, lambda: _stand_ins(shared, feasible, is_capped)
        )
    else:  # no unlisted node can be of use
        childless = np.zeros(feasible.graph.size + 2, np.int64)
        stand_ins = StandIns(childless, childless[:0], np.empty((0, 1, 2)), False)
    for rules, each in zip(task.rules.T, task.sums, strict=True):
        spent = _by_node(feasible)[forest.nodes % feasible.graph.size, rules[forest.rows]]
        spent[forest.roots] = 0
        entries.weights[spent >= each.values] = -np.inf
        entries.cells[:] = entries.cells * each.values + spent % each.values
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
    further += _counting(task._replace(turn=turn), broken, feasible)
    done = is_closed & ~is_large & (broken < 0)
    if not feasible.graph.is_forest:
        done &= _without_rows(feasible).contains_sparse(labels)
    done |= np.isneginf(value)
    labels = labels if done.all() else labels[done]
    return _Found(task.rows[done], labels, value[done], value[done]), further


def _counting(task: _Task, broken: Array, feasible: FeasibleSet) -> Iterator[_Task]:
    """The rows again, each now counting the rule that it broke."""
    sums, kind = _sums(feasible)
    task = task._replace(rules=np.column_stack([task.rules, broken]))
    for which in np.setdiff1d(kind[broken], -1).tolist():
        some = task.some(kind[broken] == which, sums=(*task.sums, sums[which]))
        if sums[which].is_budget:
            yield some
        elif sums[which].values <= _MOST_CELLS:
            yield some._replace(added=some.added + (feasible.rows[some.rules[:, -1]] != 0))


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
    marks.sort_indices()  # the order of the entries breaks ties
    forest = RowForest.of(objective.listed(rows), feasible.graph, marks)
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
def _sums(feasible: FeasibleSet) -> tuple[list[_Sum], Array]:
    """The distinct ways to count the linear rules, and each rule's; -1 if it has fractions."""
    rules, kinds = feasible.rows.tocoo(), dict[_Sum, int]()
    parts = rules.data.clip(max=0), rules.data.clip(min=0), rules.data != np.floor(rules.data)
    totals = (np.bincount(rules.row, part, len(feasible.low)).tolist() for part in parts)
    kind = np.full(len(feasible.low) + 1, -1)
    for rule, (lowest, highest, fractions) in enumerate(zip(*totals, strict=True)):
        low, high = float(feasible.low[rule]), float(feasible.high[rule])
        is_budget = lowest == 0 and low <= 0 <= high
        values = int((min(high, highest) if is_budget else highest) - lowest) + 1
        if not fractions:
            kind[rule] = kinds.setdefault(
                _Sum(values, int(lowest), low, high, is_budget), len(kinds)
            )
    return list(kinds), kind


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
    widths = objective.widths[rows] + np.count_nonzero(common)
    rows, shared = rows[widths <= MOST_SHARE * graph.size], sparse_labels(common[None])
    for some in _in_steps(rows, _MOST_ENTRIES // widths.max(initial=1)):
        own = context.on_rows(some)
        scores = objective.listed(some)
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
    parents = graph.parent_matrix[nodes].tocoo()
    part = Graph(len(nodes), np.column_stack([np.searchsorted(nodes, parents.col), parents.row]))
    forbidden, best = (
        ~reachable(np.isfinite(weights)[None], part)[0],
        Solution.impossible(1, part.size),
    )
    if not len(nodes) and feasible.meets_rows(np.zeros((1, len(feasible.low)))):
        best = Solution.proven(best.labels, np.zeros(1))
    elif len(nodes) and not (required & forbidden).any():
        within = replace(
            feasible,
            graph=part,
            required=frozen(required),
            forbidden=frozen(forbidden),
            min_size=0,
            max_size=min(feasible.max_size, part.size),
            end_at_leaves=False,
            rows=_by_node(feasible)[nodes].T.tocsr(),
        )
        linear = LinearObjective(np.where(forbidden, 0, weights)[None], np.array([offset - root]))
        with suppress(Infeasible):
            best = context.within(within).solve(linear)
    chosen = nodes[best.labels[0]]
    labels = indicator(np.array([0, len(chosen)]), chosen, graph.size)
    return _Found(np.array([row]), labels, best.value + root, best.bound + root)
