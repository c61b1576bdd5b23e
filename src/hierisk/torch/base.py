"""What the layers share: their loss, their checks, and sums in log space."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hierisk._core.arrays import Array, is_sparse
from hierisk._core.types import SparseLike
from hierisk.errors import HieriskError, Part, Row, warn
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy

TensorLike: TypeAlias = Tensor | ArrayLike | SparseLike
Fault: TypeAlias = Callable[[int], tuple[Part, ...]]
"""Says what is wrong with the truth of a row."""

IMPOSSIBLE = -1e30
"""Stands for log(0), whose gradients would be NaN."""


class Indexed(nn.Module):
    """A module whose structure is index tensors."""

    def hold(self, **arrays: Array) -> None:
        """Register index tensors, which follow `.to(device)` but stay out of `state_dict`."""
        for name, array in arrays.items():
            kind = bool if array.dtype == bool else np.int64
            self.register_buffer(name, torch.from_numpy(array.astype(kind)), persistent=False)


class OnHierarchy(Indexed):
    def __init__(self, h: Hierarchy) -> None:
        super().__init__()
        self.h = checked_hierarchy(h)
        self._size = len(h)

    def extra_repr(self) -> str:
        return repr(self.h)

    def _logits(self, logits: Tensor) -> Tensor:
        logits = widened(logits)
        if logits.ndim != 2 or logits.shape[1] != self._size:
            raise HieriskError(
                f"the logits must have shape (rows, {self._size}), with a column for each of "
                f"h.nodes, inner ones included, not {tuple(logits.shape)}"
            )
        return logits

    def _indicators(self, y: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The truth as bools, and the rows that hold nothing but 0 and 1."""
        if y.shape != logits.shape:
            raise HieriskError(
                f"y must be 0 and 1 in the logits' shape, {tuple(logits.shape)}, not "
                f"{tuple(y.shape)}; h.encode makes that from labels"
            )
        on = y.bool()
        if y.dtype == torch.bool:
            return on, on.new_ones(len(on))
        return on, ~any_in_row(y != on)

    def _name(self, column: int) -> str:
        return repr(self.h.nodes[column])


def any_in_row(marks: Tensor) -> Tensor:
    """`marks.any(1)`, which on a CPU is several times slower."""
    return marks.to(torch.uint8).amax(1) > 0


def widened(logits: Tensor) -> Tensor:
    """Half precision holds logits well enough, but not their sums."""
    if not isinstance(logits, Tensor):
        raise HieriskError(f"the logits must be a tensor, not {type(logits).__name__}")
    return logits if logits.dtype == torch.float64 else logits.float()


def beside(given: Any, logits: Tensor, name: str) -> Tensor:
    """A dense tensor on the logits' device."""
    if isinstance(given, Tensor):
        return (given if given.layout == torch.strided else given.to_dense()).to(logits.device)
    try:
        return torch.tensor(given.toarray() if is_sparse(given) else given, device=logits.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise HieriskError(f"{name} must be a tensor or an array of numbers: {error}") from None


def is_traced(tensor: Tensor) -> bool:
    """Whether only shapes are known, so that nothing may depend on the numbers."""
    return bool(torch.compiler.is_compiling() or tensor.is_meta)


def first_false(valid: Tensor) -> int | None:
    if is_traced(valid) or valid.all():
        return None
    return int(valid.to(torch.uint8).argmin())


def as_log_prob(values: Tensor, valid: Tensor, fault: Fault) -> Tensor:
    if (row := first_false(valid)) is not None:
        warn(Row(row), " of y has probability 0: ", *fault(row))
    return torch.where(valid, values, -torch.inf)


def as_loss(values: Tensor, valid: Tensor, fault: Fault) -> Tensor:
    if (row := first_false(valid)) is not None:
        raise HieriskError(Row(row), " of y is not valid: ", *fault(row))
    return -torch.where(valid, values, -torch.inf).mean()


def log_sums(
    values: Tensor, group: Tensor, first: Tensor, dim: int, counted: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The log-sum-exp of each group of a matrix's rows or columns, with its entry of `first`.

    It comes as the highest term and the rest, since a large term would round the rest away.
    A value that is not `counted` must repeat one that is.
    """
    spread = group.unsqueeze(1 - dim).expand_as(values)
    highest = first.detach().scatter_reduce(dim, spread, values.detach(), "amax")
    weights = (values - highest.gather(dim, spread)).exp()
    weights = weights if counted is None else weights * counted
    return highest, _exp(first - highest).scatter_add(dim, spread, weights).log()


def log_sum(values: Tensor) -> Tensor:
    """`logsumexp` over the last dimension, and as quick when many of the values are impossible."""
    highest = values.detach().amax(-1, keepdim=True)
    return highest[..., 0] + _exp(values - highest).sum(-1).log()


def _exp(below_highest: Tensor) -> Tensor:
    # Even in double precision exp(-50) adds nothing to 1, and an underflow is slow.
    return nn.functional.hardtanh(below_highest, -50.0, 1.0).exp()


class Sweep(Indexed):
    """Carries values down the edges, a level at a time, touching each node and edge once."""

    order: Tensor
    place: Tensor
    senders: Tensor
    receivers: Tensor

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        level = graph.depths.astype(np.int64) - 1
        order, sizes = np.argsort(level, kind="stable"), np.bincount(level)
        place = np.argsort(order)
        in_level = place - (np.cumsum(sizes) - sizes)[level]
        (above, below), (source, target) = in_level[graph.edges.T], level[graph.edges.T]
        senders = above[np.lexsort((below, target, source))]
        receivers = below[np.lexsort((below, source, target))]
        self.hold(order=order, place=place, senders=senders, receivers=receivers)
        self._is_forest, self._sizes = graph.is_forest, sizes.tolist()
        self._sent, self._received = (
            np.bincount(end, minlength=len(sizes)).tolist() for end in (source, target)
        )
        self._targets: list[dict[int, int]] = [{} for _ in sizes]
        """For each level, how many of its edges lead to each later one."""
        routes, counts = np.unique(source * len(sizes) + target, return_counts=True)
        for route, count in zip(routes.tolist(), counts.tolist(), strict=True):
            self._targets[route // len(sizes)][route % len(sizes)] = count

    def forward(self, values: Tensor, step: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Each node gets `step(its value, the least result of its parents)`. Nodes come first."""
        senders, receivers = self.senders.split(self._sent), self.receivers.split(self._received)
        arriving: list[list[Tensor]] = [[] for _ in self._sizes]
        results = []
        for level, own in enumerate(values.index_select(0, self.order).split(self._sizes)):
            if level and self._is_forest:
                own = step(own, arriving[level][0])
            elif level:
                own = step(own, _least(torch.cat(arriving[level]), receivers[level], own))
            results.append(own)
            if targets := self._targets[level]:
                parts = own.index_select(0, senders[level]).split(list(targets.values()))
                for target, part in zip(targets, parts, strict=True):
                    arriving[target].append(part)
        return torch.cat(results).index_select(0, self.place)


def _least(values: Tensor, group: Tensor, like: Tensor) -> Tensor:
    spread = group[:, None].expand_as(values)
    return torch.full_like(like, torch.inf).scatter_reduce(0, spread, values, "amin")
