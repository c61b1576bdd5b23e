"""The marginals of a linear chain."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core import limits
from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel, step
from hierisk._core.ordered_sums import ordered_sum
from hierisk.spaces.sequence.automaton import Dfa, with_last_symbol

# Below this, a sum of exponentials may have lost terms to underflow.
_SAFE_SUM = 1e-250


class Lattice(NamedTuple):
    """A chain over nodes, each of which stands for a symbol."""

    symbol: Array
    transitions: Array
    start: Array
    end: Array

    def under(self, dfa: Dfa) -> Lattice:
        """The same scores for the strings that an automaton accepts, and -inf for the others."""
        paired, last = with_last_symbol(dfa)
        limits.TABLE_CELLS.check(8 * len(last) ** 2, "the chain under its rule")
        allowed, symbol = np.full((len(last), len(last)), -np.inf), last[1:]
        allowed[paired.source, paired.target] = 0
        return Lattice(
            symbol,
            allowed[1:, 1:] + self.transitions[np.ix_(symbol, symbol)],
            allowed[0, 1:] + self.start[symbol],
            np.where(paired.accepting[1:], self.end[symbol], -np.inf),
        )

    def forward_backward(self, emissions: Array, starts: Array) -> tuple[Array, Array]:
        """Each token's marginals over the nodes, and the log of each row's total weight."""
        peak = _highest(self.transitions)
        links = np.stack([self.transitions, self.transitions.T]) - peak
        given = self._given(emissions, starts, links)
        marginals, totals = _both_ways(*given, frozen(self.start), frozen(self.end))
        return marginals, totals + peak * np.maximum(np.diff(starts) - 1, 0)

    def onward_probabilities(self, emissions: Array, starts: Array, followers: Array) -> Array:
        """(tokens, nodes, F): at a token's node n, the probability of `followers[n, f]` next.

        It is 0 for a follower of -1, and at the end of a row.
        """
        given = self._given(emissions, starts, self.transitions - _highest(self.transitions))
        return _backward(*given, frozen(self.end), frozen(followers, np.int64))

    def _given(
        self, emissions: Array, starts: Array, links: Array
    ) -> tuple[Array, Array, Array, Array]:
        if not np.array_equal(self.symbol, np.arange(emissions.shape[1])):
            limits.TABLE_CELLS.check(len(emissions) * len(self.symbol), "the chain under its rule")
            emissions = emissions[:, self.symbol]
        return frozen(emissions, np.float64), frozen(starts), frozen(links), frozen(np.exp(links))


def pooled(values: Array, groups: Array, count: int) -> Array:
    """The columns summed by their group, from 0 to `count`. Those of group -1 are dropped."""
    return np.asarray(values @ sparse.csr_array(groups[:, None] == np.arange(count), dtype=float))


def _highest(transitions: Array) -> float:
    peak = transitions.max(initial=-np.inf)
    return peak if np.isfinite(peak) else 0.0


@kernel
def _backward(
    emissions: Array, starts: Array, links: Array, factors: Array, end: Array, followers: Array
) -> Array:
    width = emissions.shape[1]
    probabilities = np.zeros((len(emissions), width, followers.shape[1]))
    message, joint, scratch = np.empty(width), np.empty(width), np.empty(width)
    for row in range(len(starts) - 1):
        last = starts[row + 1] - 1
        for token in range(last - 1, starts[row] - 1, -1):
            for symbol in range(width):
                after = message[symbol] if token + 1 < last else end[symbol]
                joint[symbol] = after + emissions[token + 1, symbol]
            peak = _pass_on(joint, links, factors, scratch, message)
            for symbol in range(width):
                for way in range(followers.shape[1]):
                    other = followers[symbol, way]
                    if other >= 0 and message[symbol] > -np.inf:
                        log = joint[other] - peak + links[symbol, other] - message[symbol]
                        probabilities[token, symbol, way] = np.exp(log)
    return probabilities


@kernel
def _both_ways(
    emissions: Array, starts: Array, links: Array, factors: Array, start: Array, end: Array
) -> tuple[Array, Array]:
    width = emissions.shape[1]
    marginals, totals = np.empty(emissions.shape), np.zeros(len(starts) - 1)
    message, joint, scratch = np.empty(width), np.empty(width), np.empty(width)
    for row in range(len(totals)):
        first, last = starts[row], starts[row + 1] - 1
        for token in range(first, last + 1):
            if token > first:
                totals[row] += _pass_on(
                    marginals[token - 1], links[1], factors[1], scratch, message
                )
            for symbol in range(width):
                before = message[symbol] if token > first else start[symbol]
                marginals[token, symbol] = before + emissions[token, symbol]
        for token in range(last, first - 1, -1):
            if token < last:
                _pass_on(joint, links[0], factors[0], scratch, message)
            for symbol in range(width):
                after = message[symbol] if token < last else end[symbol]
                joint[symbol] = after + emissions[token, symbol]
                marginals[token, symbol] += after
            total = _normalise(marginals[token])
            totals[row] += total if token == last else 0
    return marginals, totals


@step
def _peak(logs: Array) -> float:
    peak = -np.inf
    for value in logs:
        peak = max(peak, value)
    return peak if peak > -np.inf else 0.0


@step
def _pass_on(logs: Array, links: Array, factors: Array, scratch: Array, message: Array) -> float:
    """`message[j]` becomes log sum_i exp(logs[i] + links[j, i]), less the peak that is returned."""
    peak = _peak(logs)
    for symbol in range(len(logs)):
        scratch[symbol] = np.exp(logs[symbol] - peak)
    for symbol in range(len(logs)):
        message[symbol] = ordered_sum(scratch, factors[symbol])
    for symbol in range(len(logs)):
        if message[symbol] > _SAFE_SUM:
            message[symbol] = np.log(message[symbol])
            continue
        for other in range(len(logs)):
            scratch[other] = logs[other] - peak + links[symbol, other]
        message[symbol] = _normalise(scratch)
    return peak


@step
def _normalise(logs: Array) -> float:
    """Turn log weights into probabilities in place, and give the log of their total."""
    peak, total = _peak(logs), 0.0
    for symbol in range(len(logs)):
        logs[symbol] = np.exp(logs[symbol] - peak)
        total += logs[symbol]
    for symbol in range(len(logs)):
        logs[symbol] /= total
    return peak + np.log(total)
