"""The H-loss on an OR-DAG, whose risk is a sum over outcomes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hierisk._core.arrays import (
    Array,
    compressed,
    csr_parts,
    dense,
    frozen,
)
from hierisk._core.jit import kernel
from hierisk.losses.base import ErrorCosts
from hierisk.objectives import Interacting, Program
from hierisk.posterior.bound import OutcomeTable
from hierisk.spaces.graph import Links
from hierisk.spaces.inequalities import Inequalities
from hierisk.spaces.propagate import close_upward, lineages


@dataclass(frozen=True)
class OverOutcomes(Interacting):
    """On an OR-DAG, ancestors can also be right by being off: each of their patterns is a term."""

    table: OutcomeTable
    error_costs: ErrorCosts

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Array) -> OverOutcomes:
        return replace(self, table=replace(self.table, values=self.table.values[rows]))

    def cost(self, labels: Array) -> Array:
        weights, truths = csr_parts(compressed(self.table.values)), csr_parts(self.table.labelings)
        return _risks(frozen(labels), *weights, *truths[:2], *self._lineages, self.error_costs)

    @property
    def _lineages(self) -> tuple[Array, Array]:
        graph = self.table.graph
        return graph.remember(
            "lineage lists", lambda: csr_parts(lineages(np.arange(graph.size), graph))[:2]
        )

    def most_gain(self, surely_on: Array) -> Array:
        # Only a node with a possibly true descendant can avoid a charge, or hide one.
        possible = close_upward(dense(self.table.marginals) > 0, self.table.graph)
        return possible * (self.error_costs.miss + self.error_costs.false_alarm).sum()

    def program(self, row: int, maybe_on: Array) -> Program:
        table, graph = self.table.chunk(row, row + 1).in_use(), self.table.graph
        truths = sparse.csc_array(table.labelings)
        charges, *pieces = _patterns(
            np.flatnonzero(maybe_on | (np.diff(truths.indptr) > 0)),
            *self._lineages,
            *csr_parts(truths)[:2],
            frozen(dense(table.values)[0]),
            graph.links,
            self.error_costs,
        )
        terms = np.arange(len(charges), dtype=np.int32)
        return Program(np.zeros(graph.size), 0, charges, Inequalities(*pieces, terms))  # type: ignore[call-arg]


@kernel
def _risks(
    labels: Array,
    weight_start: Array,
    outcomes: Array,
    weights: Array,
    truth_start: Array,
    truths: Array,
    lineage_start: Array,
    lineage: Array,
    error_costs: ErrorCosts,
) -> Array:
    risks = np.zeros(len(labels))
    for row, on in enumerate(labels):
        chosen, is_wrong = np.flatnonzero(on).astype(np.int32), on.copy()
        for pair in range(weight_start[row], weight_start[row + 1]):
            true = truths[truth_start[outcomes[pair]] : truth_start[outcomes[pair] + 1]]
            for node in true:
                is_wrong[node] = not on[node]
            for place in range(len(true) + len(chosen)):
                node = true[place] if place < len(true) else chosen[place - len(true)]
                mistakes = 0
                for entry in range(lineage_start[node], lineage_start[node + 1]):
                    mistakes += is_wrong[lineage[entry]]
                if is_wrong[node] and mistakes == 1:
                    cost = error_costs.false_alarm if on[node] else error_costs.miss
                    risks[row] += weights[pair] * cost[node]
            for node in true:
                is_wrong[node] = on[node]
    return risks


@kernel
def _patterns(
    nodes: Array,
    lineage_start: Array,
    lineage: Array,
    truth_start: Array,
    truths: Array,
    masses: Array,
    links: Links,
    error_costs: ErrorCosts,
) -> tuple[Array, Array, Array, Array, Array]:
    """A charge and a row for each state that outcomes give to the lineage of a node."""
    is_true = np.zeros((len(links.order), len(masses)), np.bool_)
    for node in range(len(is_true)):
        for entry in range(truth_start[node], truth_start[node + 1]):
            is_true[node, truths[entry]] = True
    charges, least, values = [0.0][:0], [0.0][:0], [0.0][:0]
    start, variables = [0], [np.int32(0)][:0]
    for node in nodes:
        # Where no parent is true, a valid prediction that is right about them all is right here.
        is_open = is_true[node] | (links.parent_start[node] == links.parent_start[node + 1])
        for edge in range(links.parent_start[node], links.parent_start[node + 1]):
            is_open |= is_true[links.parents[edge]]
        own, outcomes = (
            lineage[lineage_start[node] : lineage_start[node + 1]],
            np.flatnonzero(is_open),
        )
        for outcome, mass in zip(*_alike(outcomes, own, is_true, masses)):  # noqa: B905
            cost = error_costs.miss if is_true[node, outcome] else error_costs.false_alarm
            charges.append(mass * cost[node])
            least.append(1.0)
            for other in own:
                must_be_on = is_true[other, outcome] != (other == node)
                variables.append(other)
                values.append(-1.0 if must_be_on else 1.0)
                least[-1] -= must_be_on
            start.append(len(values))
    return (
        np.array(charges),
        np.array(start),
        np.array(variables),
        np.array(values),
        np.array(least),
    )


@kernel
def _alike(outcomes: Array, nodes: Array, is_true: Array, masses: Array) -> tuple[Array, Array]:
    """One of each group of outcomes that agree on these nodes, and the group's mass."""
    group, count = np.zeros(len(outcomes), np.int64), min(1, len(outcomes))
    for node in nodes:
        renamed, count = np.full(2 * count, -1), 0
        for place, outcome in enumerate(outcomes):
            key = 2 * group[place] + is_true[node, outcome]
            if renamed[key] < 0:
                renamed[key], count = count, count + 1
            group[place] = renamed[key]
    members, totals = np.empty(count, np.int64), np.zeros(count)
    for place, outcome in enumerate(outcomes):
        members[group[place]] = outcome
        totals[group[place]] += masses[outcome]
    return members, totals
