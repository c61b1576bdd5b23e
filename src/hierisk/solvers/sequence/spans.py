"""The tagging whose spans weigh most, under an automaton.

This is weighted interval scheduling, carried out on the automaton's states so that any further
rule holds too. A path may walk through a span tag by tag, and only pay for it; or cross a listed
span in one step, and also earn its gain. No gain is negative, so the best path earns all of its.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel, step
from hierisk.objectives import Spanned
from hierisk.solvers.base import ROUNDING, Language, Solution, SolverContext, blank_strings
from hierisk.solvers.sequence.search import ranked_by_rows
from hierisk.spaces.sequence.automaton import Dfa, Regular, with_last_symbol
from hierisk.spaces.sequence.explicit import OneOf
from hierisk.spaces.sequence.standard import scheme
from hierisk.spaces.sequence.tags import Tagging


class _TagGraph(NamedTuple):
    """A node is a state of the automaton with the tag that led to it. Node 0 is the start."""

    first_arc: Array
    target: Array
    joined: Array
    """Whether each arc stays within a span."""
    tag: Array
    type: Array
    onward: Array
    """(nodes, 2): where the inside tag and the end tag of the open span lead, or -1."""
    final: Array


class _SpanTable(NamedTuple):
    pointers: Array
    gains: Array
    charges: Array


class _Tables(NamedTuple):
    """By the number of tokens read and the node reached, the most value to come, and its way."""

    free: Array
    free_next: Array
    closed: Array
    """The most value to come if no span goes on."""
    closed_next: Array
    entered: Array
    """The most value to come just after a tag that opens a span or is outside, at one position."""
    crossed: Array
    """The length of the listed span that is then crossed, or 0."""
    landing: Array


def best_spans(objective: Spanned, context: SolverContext[Language]) -> Solution:
    tagging, listed = objective.tagging, objective.spans
    rule = context.space.rule or scheme(None, tagging.name)  # type: ignore[arg-type]
    assert isinstance(rule, Regular | OneOf)
    graph = _graph(rule.dfa(context.space.symbols), tagging)
    shape = int(np.diff(objective.starts).max(initial=0)) + 1, len(graph.final)
    limits.TABLE_CELLS.check(4 * shape[0] * shape[1], "the longest row under this automaton")
    (free, closed), ways = np.empty((2, *shape)), np.empty((4, *shape), np.int32)
    tables = _Tables(free, ways[0], closed, ways[1], np.empty(shape[1]), ways[2], ways[3])
    # A hair more, so that a span which only breaks even is left out.
    charges = objective.charges + ROUNDING * np.maximum(
        objective.charges, ROUNDING * objective.rewards
    )
    spans = _SpanTable(
        frozen(listed.pointers, np.int64),
        frozen(listed.expected_rewards(objective.rewards)),
        frozen(charges),
    )

    def solve(weights: Array, starts: Array, first: int) -> Solution:
        labels, values = blank_strings(1, starts)
        _best(
            frozen(weights, np.float64),
            frozen(starts),
            first,
            graph,
            spans,
            tables,
            labels[0],
            values[0],
        )
        exact = objective.value(labels[0], starts, first)
        return Solution.proven(labels[0], np.where(values[0] > -np.inf, exact, -np.inf))

    return ranked_by_rows(objective, context.k, solve)


@lru_cache(maxsize=8)
def _graph(dfa: Dfa, tagging: Tagging) -> _TagGraph:
    paired, tags = with_last_symbol(dfa)
    sources = paired.source
    joined = tagging.joins(tags[sources], paired.symbol)
    onward = tagging.followers(tags, sources[joined], paired.target[joined])
    whole = paired.first_arc, paired.target, joined, tags, tagging.type[tags], onward
    final = frozen(np.where(paired.accepting, 0.0, -np.inf))
    return _TagGraph._make([*(frozen(part, np.int64) for part in whole), final])


@kernel
def _best(
    weights: Array,
    starts: Array,
    first: int,
    graph: _TagGraph,
    spans: _SpanTable,
    tables: _Tables,
    labels: Array,
    values: Array,
) -> None:
    """`first` is the place of the first token among those of `spans`."""
    for row in range(len(values)):
        own = weights[starts[row] : starts[row + 1]]
        for node in range(len(graph.final)):
            tables.free[len(own), node] = tables.closed[len(own), node] = graph.final[node]
        for position in range(len(own) - 1, -1, -1):
            for node in range(1, len(graph.final)):
                _enter(node, position, first + starts[row], own, graph, spans, tables)
            for node in range(len(graph.final)):
                _leave(node, position, own, graph, tables)
        values[row] = tables.free[0, 0]
        if values[row] > -np.inf:
            _read_off(graph, tables, labels[starts[row] : starts[row + 1]])


@step
def _enter(
    node: int,
    position: int,
    row_start: int,
    weights: Array,
    graph: _TagGraph,
    spans: _SpanTable,
    tables: _Tables,
) -> None:
    kind, best, crossed, landing = graph.type[node], tables.free[position + 1, node], 0, node
    if kind >= 0:
        cell = (row_start + position) * len(spans.charges) + kind
        entry, walked, within = spans.pointers[cell], 0.0, node
        for length in range(1, spans.pointers[cell + 1] - entry + 1):
            token = position + length - 1
            for way in range(1 if length == 1 else 2):
                last = within if length == 1 else graph.onward[within, way]
                if last < 0:
                    continue
                value = walked + spans.gains[entry + length - 1] + tables.closed[token + 1, last]
                value += weights[token, graph.tag[last]] if length > 1 else 0.0
                if value > best:
                    best, crossed, landing = value, length, last
            if length > 1:
                within = graph.onward[within, 0]
                if within < 0:
                    break
                walked += weights[token, graph.tag[within]]
        best -= spans.charges[kind]
    tables.entered[node] = best
    tables.crossed[position + 1, node], tables.landing[position + 1, node] = crossed, landing


@step
def _leave(node: int, position: int, weights: Array, graph: _TagGraph, tables: _Tables) -> None:
    closed, closed_next, inner, inner_next = -np.inf, -1, -np.inf, -1
    for arc in range(graph.first_arc[node], graph.first_arc[node + 1]):
        target = graph.target[arc]
        weight = weights[position, graph.tag[target]]
        if not graph.joined[arc]:
            if weight + tables.entered[target] > closed:
                closed, closed_next = weight + tables.entered[target], target
        elif weight + tables.free[position + 1, target] > inner:
            inner, inner_next = weight + tables.free[position + 1, target], target
    tables.closed[position, node], tables.closed_next[position, node] = closed, closed_next
    tables.free[position, node] = max(closed, inner)
    tables.free_next[position, node] = inner_next if inner > closed else -1


@step
def _read_off(graph: _TagGraph, tables: _Tables, labels: Array) -> None:
    position, node, crossed = 0, 0, 0
    while position < len(labels):
        if not crossed and tables.free_next[position, node] >= 0:
            node = tables.free_next[position, node]
        else:
            node = tables.closed_next[position, node]
            crossed, landing = (
                tables.crossed[position + 1, node],
                tables.landing[position + 1, node],
            )
            for _ in range(crossed - 1):
                labels[position], position = graph.tag[node], position + 1
                node = graph.onward[node, 0]
            node = landing
        labels[position], position = graph.tag[node], position + 1
