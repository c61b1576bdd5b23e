"""The marginals of a linear chain."""

from __future__ import annotations

import numpy as np

from hierisk._core.arrays import Array, frozen
from hierisk._core.jit import kernel, step, summing_step

# Below this, a sum of exponentials may have lost terms to underflow.
_SAFE_SUM = 1e-250


def forward_backward(
    emissions: Array, starts: Array, transitions: Array, start: Array, end: Array
) -> tuple[Array, Array]:
    """Each token's marginals, and the log of each row's total weight."""
    peak = transitions.max(initial=-np.inf)
    peak = peak if np.isfinite(peak) else 0.0
    links = np.stack([transitions, transitions.T]) - peak
    given = frozen(emissions, np.float64), frozen(starts), frozen(links), frozen(np.exp(links))
    marginals, totals = _both_ways(*given, start, end)
    return marginals, totals + peak * np.maximum(np.diff(starts) - 1, 0)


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


@summing_step
def _dot(one: Array, other: Array) -> float:
    total = 0.0
    for index in range(len(one)):
        total += one[index] * other[index]
    return total


@step
def _pass_on(logs: Array, links: Array, factors: Array, scratch: Array, message: Array) -> float:
    """`message[j]` becomes log sum_i exp(logs[i] + links[j, i]), less the peak that is returned."""
    peak = _peak(logs)
    for symbol in range(len(logs)):
        scratch[symbol] = np.exp(logs[symbol] - peak)
    for symbol in range(len(logs)):
        message[symbol] = _dot(scratch, factors[symbol])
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
