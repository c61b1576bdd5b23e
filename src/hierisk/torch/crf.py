"""The layer for tagging: a linear-chain CRF over the strings that an automaton accepts."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hierisk._core import limits
from hierisk._core.arrays import Array
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Option, Part, Row
from hierisk.inputs.partial import PartialTruth
from hierisk.posterior.sequence.kinds import Chain
from hierisk.spaces.columns import Names, column_names
from hierisk.spaces.sequence.automaton import Dfa, Regular
from hierisk.spaces.sequence.standard import transitions
from hierisk.torch.base import (
    IMPOSSIBLE,
    Fault,
    Indexed,
    TensorLike,
    TruthTensorLike,
    as_log_prob,
    as_loss,
    beside,
    first_false,
    log_sum,
    log_sums,
    widened,
)

_IGNORED = -100  # PyTorch's mark for a position that is no part of its row


class States(NamedTuple):
    """A state is the last symbol and the automaton's state after it. The last is the start."""

    symbol: Array
    """The last symbol of each state but the start."""
    following: Array
    """(states, symbols); -1 where the rule bars the symbol."""
    accepting: Array


def _states_of(dfa: Dfa, width: int) -> States:
    count, symbol = len(dfa.accepting), dfa.symbol.astype(np.int64)
    # A symbol that is never allowed gets a state too, which is never reached.
    pairs = np.append(symbol * count + dfa.target, np.setdiff1d(np.arange(width), symbol) * count)
    pairs, reached = np.unique(pairs, return_inverse=True)
    limits.TABLE_CELLS.check(len(pairs) * width, "the CRF under this rule")
    following = np.full((count, width), -1)
    following[np.arange(count).repeat(np.diff(dfa.first_arc)), symbol] = reached[: len(symbol)]
    own = np.append(pairs % count, 0)
    return States(pairs // count, following[own], dfa.accepting[own])


class _Unmade(nn.Parameter):
    """Zeros on the meta device. Loaders leave a parameter that a checkpoint lacks empty, and
    initialise only those of the layers that they know.
    """

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        func = torch.zeros_like if func is torch.empty_like else func
        return nn.Parameter.__torch_function__(func, (), args, kwargs or {})


class CRF(Indexed):
    """A linear-chain conditional random field in which strings that break a rule are impossible.

    Logits are (rows, positions, symbols), `y` is the index of each true symbol, (rows, positions),
    and `mask` has that shape too. A position where `mask` is false or `y` is -100 is left out of
    its row, wherever it stands. One where `y` is NaN or masked, or that `PartialTruth` marks as
    `unknown`, stays in its row, and all its symbols are summed over. The parameters `transitions`,
    `start_transitions` and `end_transitions` begin at 0.

    Args:
        rule: An automaton rule from `hierisk.sequences`, such as `bio(tags)` or a `regex`.
            Without one, every string is allowed.
        symbols: The name of each column, as a list or a mapping, if the rule has none of its own.

    Examples:
        >>> import torch, hierisk as hr
        >>> layer = hr.torch.CRF(hr.sequences.bio(["O", "B-PER", "I-PER"]))
        >>> layer.log_prob(torch.zeros(1, 2, 3), [[1, 2]]).exp().detach()  # one of five strings
        tensor([0.2000])
    """

    def __init__(self, rule: Regular | None = None, symbols: Names | None = None) -> None:
        super().__init__()
        if rule is not None and not isinstance(rule, Regular):
            raise HieriskError(
                f"CRF needs an automaton rule, such as sequences.bio(tags), not {rule!r}"
            )
        if symbols is None and (rule is None or (symbols := rule.own_symbols) is None):
            raise HieriskError("CRF needs ", Option("symbols"), ", the name of each column")
        self.symbols = tuple(column_names(symbols, Option("symbols")))
        width = self._width = len(self.symbols)
        self.rule = rule
        dfa = (rule or transitions(np.ones((width, width), bool))).dfa(self.symbols)
        symbol, following, accepting = _states_of(dfa, width)
        self.hold(symbol=symbol, following=np.maximum(following, 0))
        self.hold(barred=following < 0, accepting=accepting)
        # As in every tag scheme, where a state is just the last symbol.
        self._is_first_order = len(symbol) == width
        parameter = _Unmade if torch.empty(0).is_meta else nn.Parameter
        self.transitions = parameter(torch.zeros(width, width))
        self.start_transitions = parameter(torch.zeros(width))
        self.end_transitions = parameter(torch.zeros(width))

    def reset_parameters(self) -> None:
        """Set the parameters to 0, as a new layer has them."""
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def extra_repr(self) -> str:
        return f"{self.rule!r}, {self._width} symbols"

    def forward(self, logits: Tensor, y: TruthTensorLike, mask: TensorLike | None = None) -> Tensor:
        """The loss to train with: the mean over rows of `-log_prob`. An invalid row is an error."""
        return as_loss(*self._likelihood(logits, y, mask))

    def log_prob(
        self, logits: Tensor, y: TruthTensorLike, mask: TensorLike | None = None
    ) -> Tensor:
        """The log-probability of each row's string among the valid ones of its length, (rows,).

        A string that the rule bars gets -inf, with a warning.
        """
        return as_log_prob(*self._likelihood(logits, y, mask))

    def marginals(self, logits: Tensor, mask: TensorLike | None = None) -> Tensor:
        """The probability of each symbol, (rows, positions, symbols); 0 where `mask` is false."""
        logits = self._logits(logits)
        held, kept = self.held(logits), self._mask(mask, logits)
        emissions, links = self._emissions(logits, kept), self._links(logits)
        onward = self._onward(emissions, kept, links)
        if (row := first_false(onward[0][:, -1] > IMPOSSIBLE / 2)) is not None:
            length = int(kept[row].sum())
            raise HieriskError(Row(row), f" has {length} positions, and no valid string that long")
        nowhere = torch.full_like(onward[0], IMPOSSIBLE)
        so_far, by_state = nn.functional.pad(nowhere[:, :-1], (0, 1)), []
        for emission, keep, later in zip(emissions.unbind(1), kept.T, onward[1:], strict=True):
            moves = (so_far[:, :, None] + links + emission[:, None]).flatten(1)
            highest, rest = log_sums(moves, held["following"].flatten(), nowhere, 1)
            so_far = torch.where(keep[:, None], highest + rest, so_far)
            by_state.append((so_far + later)[:, :-1].softmax(1))
        marginals = torch.zeros_like(logits).index_add(2, held["symbol"], torch.stack(by_state, 1))
        return marginals * kept[:, :, None]

    def posterior(self, logits: Tensor, mask: TensorLike | None = None) -> Chain:
        """Return the posterior for `hierisk.decode_sequences`, with its rule and its mask."""
        logits = self._logits(logits)
        kept = None if mask is None else from_tensor(self._mask(mask, logits))
        scores = self.transitions, self.start_transitions, self.end_transitions
        between, start, end = (from_tensor(each).copy() for each in scores)
        return Chain(
            from_tensor(logits),
            between,
            start=start,
            end=end,
            rule=self.rule,
            symbols=self.symbols,
            mask=kept,
        )

    def _likelihood(
        self, logits: Tensor, y: TruthTensorLike, mask: TensorLike | None
    ) -> tuple[Tensor, Tensor, Fault]:
        logits = self._logits(logits)
        held, y = self.held(logits), self._tags(y, logits)
        if y.is_floating_point():
            return self._summed_out(logits, y, self._mask(mask, logits) & (y != _IGNORED))
        kept = self._mask(mask, logits) & (y.long() != _IGNORED)
        tags = y.long().clamp(0, self._width - 1)
        before, last = self._states_along(tags, kept)
        wrong = kept & ((tags != y) | held["barred"][before, tags])
        emissions, links = self._emissions(logits, kept), self._links(logits)
        steps = emissions.gather(2, tags[:, :, None])[:, :, 0] + links[before, tags]
        score = torch.where(kept, steps, 0).sum(1) + self._endings(logits)[last]
        total = self._onward(emissions, kept, links)[0][:, -1]
        return (
            score - total,
            ~wrong.any(1) & held["accepting"][last],
            partial(self._fault, y, wrong),
        )

    def _tags(self, y: TruthTensorLike, logits: Tensor) -> Tensor:
        if not isinstance(y, PartialTruth):
            return self._by_position(y, logits, "y")
        if y.coarse is not None:
            raise HieriskError(Option("coarse"), " needs a hierarchy; tags can only be unknown")
        tags = self._by_position(y.y, logits, "y")
        if y.unknown is None:
            return tags
        unknown = self._by_position(y.unknown, logits, "unknown").bool()
        return torch.where(unknown, torch.nan, tags)

    def _summed_out(self, logits: Tensor, y: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Fault]:
        """The likelihood of all the strings that agree with `y` where it is not NaN."""
        agrees = (y[:, :, None] == torch.arange(self._width, device=y.device)) | y.isnan()[
            :, :, None
        ]
        emissions, links = self._emissions(logits, kept), self._links(logits)
        score, total = (
            self._onward(each, kept, links)[0][:, -1]
            for each in (emissions.masked_fill(~agrees, IMPOSSIBLE), emissions)
        )
        fault = partial(self._fault, y, kept & ~agrees.any(2))
        return score - total, score > IMPOSSIBLE / 2, fault

    def _states_along(self, tags: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        """The state before each position, and the one at the end."""
        held = self.held(tags)
        states = [tags.new_full((len(tags),), len(held["symbol"]))]
        for tag, keep in zip(tags.T, kept.T, strict=True):
            states.append(torch.where(keep, held["following"][states[-1], tag], states[-1]))
        return torch.stack(states[:-1], 1), states[-1]

    def _onward(self, emissions: Tensor, kept: Tensor, links: Tensor) -> list[Tensor]:
        """The log-weight of all ways on from each state, before each position and at the end."""
        weights = [self._endings(emissions).expand(len(emissions), -1)]
        for emission, keep in zip(emissions.unbind(1)[::-1], kept.unbind(1)[::-1], strict=True):
            if self._is_first_order:
                ahead = (weights[-1][:, :-1] + emission)[:, None]
            else:
                ahead = weights[-1][:, self.held(links)["following"]] + emission[:, None]
            weights.append(torch.where(keep[:, None], log_sum(links + ahead), weights[-1]))
        return weights[::-1]

    def _links(self, like: Tensor) -> Tensor:
        """The score of each symbol after each state."""
        held = self.held(like)
        scores = torch.cat([self.transitions[held["symbol"]], self.start_transitions[None]])
        return scores.to(like.dtype).clamp(min=IMPOSSIBLE).masked_fill(held["barred"], IMPOSSIBLE)

    def _endings(self, like: Tensor) -> Tensor:
        held = self.held(like)
        scores = nn.functional.pad(self.end_transitions[held["symbol"]], (0, 1))
        return (
            scores.to(like.dtype).clamp(min=IMPOSSIBLE).masked_fill(~held["accepting"], IMPOSSIBLE)
        )

    def _emissions(self, logits: Tensor, kept: Tensor) -> Tensor:
        """The logits minus each position's highest, which keeps the sums small."""
        finite = torch.where(kept[:, :, None], logits, 0).clamp(min=IMPOSSIBLE)
        return finite - finite.detach().amax(2, keepdim=True)

    def _logits(self, logits: Tensor) -> Tensor:
        logits = widened(logits)
        if logits.ndim != 3 or logits.shape[2] != self._width or not logits.shape[1]:
            raise HieriskError(
                f"the logits must have shape (rows, positions, {self._width}), with at least one "
                f"position, not {tuple(logits.shape)}"
            )
        return logits

    def _by_position(self, given: Any, logits: Tensor, name: str) -> Tensor:
        tensor = beside(given, logits, name)
        if tensor.shape != logits.shape[:2]:
            raise HieriskError(
                f"{name} must have shape {tuple(logits.shape[:2])}, the logits' rows and "
                f"positions, not {tuple(tensor.shape)}"
            )
        return tensor

    def _mask(self, mask: TensorLike | None, logits: Tensor) -> Tensor:
        if mask is None:
            return logits.new_ones(logits.shape[:2], dtype=torch.bool)
        given = self._by_position(mask, logits, "the mask")
        if (row := first_false((given == given.bool()).all(1))) is not None:
            raise HieriskError("the mask must be true or false, 1 or 0, but is not in ", Row(row))
        return given.bool()

    def _fault(self, y: Tensor, wrong: Tensor, row: int) -> tuple[Part, ...]:
        if not wrong[row].any():
            barred = "allow these tags" if y.is_floating_point() else "let it end where it does"
            return (f"{self.rule!r} does not {barred}",)
        position = int(wrong[row].nonzero()[0])
        if (tag := y[row, position].item()) not in range(self._width):
            return (f"position {position} has {tag}, but there are {self._width} symbols",)
        return (f"{self.rule!r} bars {self.symbols[int(tag)]!r} at position {position}",)
