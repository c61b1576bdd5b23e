"""A loss and a posterior over strings, as weights for a search and as the risk of its result."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from hierisk._core.arrays import Array
from hierisk.decoding.sequence.searches import Search
from hierisk.errors import HieriskError
from hierisk.losses import Hamming, SymbolHamming, ZeroOne
from hierisk.posterior.sequence.kinds import Chained, PerPosition, Tabulated
from hierisk.posterior.sequence.rows import Rows
from hierisk.solvers.sequence.found import Found, tokens_of
from hierisk.solvers.sequence.listed import keep_best

# Its exponential is 0 in float64. An impossible string is a poor answer, but not an invalid one.
_LOG_ZERO = -750.0


class Goal(ABC):
    exact = True
    solver: str | None = None
    remarks: tuple[str, ...] = ()
    chain: Chained | None = None

    @abstractmethod
    def solve(self, belief: Any, search: Search, k: int) -> tuple[Array, Array, Array]:
        """The k best labels, (k, tokens), their risks, infinite if absent, and a lower bound."""

    @abstractmethod
    def risk(self, belief: Any, labels: Array) -> Array: ...


class _Additive(Goal):
    """The risk falls as the sum of the chosen symbols' weights rises."""

    @abstractmethod
    def weigh(self, belief: Any) -> tuple[Array, Callable[[Array], Array]]:
        """The weights, and the function from their sums to risks."""

    def solve(self, belief: PerPosition, search: Search, k: int) -> tuple[Array, Array, Array]:
        weights, to_risk = self.weigh(belief)
        found = search.run(_on_own_alphabets(weights, belief.rows), belief.rows.starts, k)
        bound = found.value[0] if found.bound is None else found.bound
        return found.labels, _risks(found.value, to_risk), _risks(bound, to_risk)

    def risk(self, belief: Any, labels: Array) -> Array:
        weights, to_risk = self.weigh(belief)
        return to_risk(belief.rows.sum_by_row(weights[np.arange(len(labels)), labels]))


class _Hamming(_Additive):
    def __init__(self, loss: SymbolHamming) -> None:
        self._loss = loss

    def weigh(self, belief: PerPosition) -> tuple[Array, Callable[[Array], Array]]:
        weights, offset, factor = self._loss._linearise(belief.rows, belief.marginals)
        return weights, lambda value: factor * (offset - value)


class _IndependentMode(_Additive):
    exact, remarks = False, ("assumed independent positions",)

    def weigh(self, belief: PerPosition) -> tuple[Array, Callable[[Array], Array]]:
        with np.errstate(divide="ignore"):
            logs = np.maximum(np.log(belief.marginals, dtype=np.float64), _LOG_ZERO)
        return logs, lambda value: -np.expm1(value)


class _ChainMode(_Additive):
    def __init__(self, chain: Chained) -> None:
        self.chain = chain

    def weigh(self, belief: Chained) -> tuple[Array, Callable[[Array], Array]]:
        total = belief.log_partition
        return belief.rows.values, lambda value: -np.expm1(value - total)

    def risk(self, belief: Chained, labels: Array) -> Array:
        rows = belief.rows
        scores = rows.values[np.arange(len(labels)), labels] + np.where(
            rows.positions == 0,
            belief.start[labels],
            belief.transitions[np.roll(labels, 1), labels],
        )
        last = rows.starts[1:][rows.lengths > 0] - 1
        scores[last] += belief.end[labels[last]]
        return self.weigh(belief)[1](rows.sum_by_row(scores))


class _TableMode(Goal):
    solver = "scan of the outcomes"

    def solve(self, belief: Tabulated, search: Search, k: int) -> tuple[Array, Array, Array]:
        rows, (count, length) = belief.rows, belief.outcomes.shape
        # An outcome is allowed if the search finds it when it is given no other choice.
        only = np.where(belief.outcomes[..., None] == np.arange(len(rows.symbols)), 0.0, -np.inf)
        spelt = only.reshape(count * length, len(rows.symbols))
        allowed = search.run(spelt, length * np.arange(count + 1), 1).value[0] == 0
        # Allowed strings outside the table have no chance, but are needed if those in it run out.
        anything = _on_own_alphabets(np.zeros(rows.values.shape), rows)[:length]
        spare = search.run(anything, np.array([0, length]), k)
        strings = np.vstack([belief.outcomes[allowed], spare.labels[spare.value[:, 0] == 0]])
        chances = np.zeros((len(rows), len(strings)))
        chances[:, : allowed.sum()] = belief.chances[:, allowed]
        strings, first = np.unique(strings, axis=0, return_index=True)
        found, each = Found.nothing(k, rows.starts), np.arange(len(rows))
        keep_best(chances[:, first], strings, each, tokens_of(each, rows.starts, length), found)
        risks = _risks(found.value, lambda chance: 1 - chance)
        return found.labels, risks, risks[0]

    def risk(self, belief: Tabulated, labels: Array) -> Array:
        strings = labels.reshape(len(belief.rows), 1, belief.outcomes.shape[1])
        return 1 - (belief.chances * (strings == belief.outcomes).all(axis=2)).sum(axis=1)


def choose_goal(loss: Any, belief: PerPosition) -> Goal:
    if isinstance(loss, ZeroOne):
        if isinstance(belief, Chained):
            return _ChainMode(belief)
        return _TableMode() if isinstance(belief, Tabulated) else _IndependentMode()
    if loss is None or loss in (Hamming(), Hamming(normalize=True)):
        loss = SymbolHamming(normalize=loss is not None and loss.normalize)
    if not isinstance(loss, SymbolHamming):
        raise HieriskError(
            f"{loss!r} is not a loss on sequences; use losses.Hamming(), losses.ZeroOne(), or "
            "losses.SymbolHamming for position weights and symbol costs"
        )
    loss._check(belief.rows)
    return _Hamming(loss)


def _on_own_alphabets(weights: Array, rows: Rows) -> Array:
    if rows.alphabets is None:
        return weights
    return np.where(rows.own_index[rows.positions] < 0, -np.inf, weights)


def _risks(values: Array, to_risk: Callable[[Array], Array]) -> Array:
    found = values > -np.inf
    return np.where(found, np.maximum(to_risk(np.where(found, values, 0)), 0), np.inf)
