"""What the layers share: their loss, their checks, and sums in log space."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hierisk._core.arrays import Array, is_sparse
from hierisk._core.types import PartialLike, SparseLike
from hierisk.errors import HieriskError, Part, Row, warn
from hierisk.inputs.partial import PartialTruth, read_truth
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy, checked_hierarchy

TensorLike: TypeAlias = Tensor | ArrayLike | SparseLike
TruthTensorLike: TypeAlias = TensorLike | PartialLike
Held: TypeAlias = dict[str, Tensor]
Fault: TypeAlias = Callable[[int], tuple[Part, ...]]
"""Says what is wrong with the truth of a row."""

IMPOSSIBLE = -1e30
"""Stands for log(0), whose gradients would be NaN."""


class Indexed(nn.Module):
    """A module whose structure is index tensors.

    They are no buffers, since loaders leave those empty, and weight averaging averages them.
    """

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[str, Held] = {"cpu": {}}

    def hold(self, **arrays: Array) -> None:
        for name, array in arrays.items():
            kind = bool if array.dtype == bool else np.int64
            self._held["cpu"][name] = torch.from_numpy(array.astype(kind))

    def held(self, like: Tensor) -> Held:
        """The index tensors on the device of `like`. DataParallel's replicas share the copies."""
        if (device := str(like.device)) in self._held:
            return self._held[device]
        if torch.compiler.is_compiling():
            return {name: each.to(like.device) for name, each in self._held["cpu"].items()}
        # Training could not use a copy that was made during inference.
        with torch.inference_mode(False):
            moved = {name: each.to(like.device) for name, each in self._held["cpu"].items()}
        return self._held.setdefault(device, moved)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(device)` makes the copies at once, as compiled code cannot keep its own."""
        self.held(fn(torch.empty(0, device="cpu")))
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_held": {"cpu": self._held["cpu"]}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A saved layer may hold them as buffers, and `map_location` may have moved them.
        held = state["_held"]["cpu"] if "_held" in state else state["_buffers"]
        own = {"cpu": {name: each.cpu() for name, each in held.items()}}
        super().__setstate__(state | {"_held": own, "_buffers": {}})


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

    def _stated(self, y: TruthTensorLike, logits: Tensor) -> Tensor:
        """y as a tensor, in which what a `PartialTruth` leaves unknown is NaN."""
        if isinstance(y, PartialTruth):
            y = torch.compiler.disable(_with_nan)(y, self.h)
        return beside(y, logits, "y")

    def _indicators(self, y: Tensor, logits: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        """The true labels; the unknown ones, if there may be any; and the rows with no others."""
        if y.shape != logits.shape:
            raise HieriskError(
                f"y must be 0 and 1 in the logits' shape, {tuple(logits.shape)}, not "
                f"{tuple(y.shape)}; h.encode makes that from labels"
            )
        on = y.bool()
        if y.dtype == torch.bool:
            return on, None, on.new_ones(len(on))
        is_binary = ~any_in_row(y != on)
        if not y.is_floating_point() or (not is_traced(y) and is_binary.all()):
            return on, None, is_binary
        on, unknown = y == 1, y.isnan()
        return on, unknown, ~any_in_row((y != on) & ~unknown)

    def _name(self, column: int) -> str:
        return repr(self.h.nodes[column])


def _with_nan(y: PartialTruth, h: Hierarchy) -> Array:
    truth = read_truth(y, h)[0]
    # A label that only a descendant implies is unstated: it would count only where it is true.
    unstated = truth.patterns[truth.pattern].toarray()
    return np.where(unstated, np.float32("nan"), truth.labels.toarray())


def any_in_row(marks: Tensor) -> Tensor:
    """`marks.any(1)`, which on a CPU is several times slower."""
    return marks.to(torch.uint8).amax(1) > 0


def widened(logits: Tensor) -> Tensor:
    """Half precision holds logits well enough, but not their sums."""
    if not isinstance(logits, Tensor):
        raise HieriskError(f"the logits must be a tensor, not {type(logits).__name__}")
    return logits if logits.dtype == torch.float64 else logits.float()


def beside(given: Any, logits: Tensor, name: str) -> Tensor:
    """A dense tensor on the logits' device. Masked cells become NaN."""
    if isinstance(given, Tensor):
        return (given if given.layout == torch.strided else given.to_dense()).to(logits.device)
    try:
        if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
            given = np.ma.filled(given.astype(np.float32), np.nan)
        return torch.tensor(given.toarray() if is_sparse(given) else given, device=logits.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise HieriskError(f"{name} must be a tensor or an array of numbers: {error}") from None


def is_traced(tensor: Tensor) -> bool:
    """Whether only shapes are known, so that nothing may depend on the numbers."""
    return bool(torch.compiler.is_compiling() or tensor.is_meta)


def mended(rows: Tensor, rough: Tensor, exact: Callable[[], Tensor]) -> Tensor:
    """`rough`, with `exact()` in the marked rows. Traced code cannot skip it if there are none."""
    return torch.where(rows, exact(), rough) if is_traced(rows) or rows.any() else rough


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
        held = self.held(values)
        senders = held["senders"].split(self._sent)
        receivers = held["receivers"].split(self._received)
        arriving: list[list[Tensor]] = [[] for _ in self._sizes]
        results = []
        for level, own in enumerate(values.index_select(0, held["order"]).split(self._sizes)):
            if level and self._is_forest:
                own = step(own, arriving[level][0])
            elif level:
                own = step(own, _least(torch.cat(arriving[level]), receivers[level], own))
            results.append(own)
            if targets := self._targets[level]:
                parts = own.index_select(0, senders[level]).split(list(targets.values()))
                for target, part in zip(targets, parts, strict=True):
                    arriving[target].append(part)
        return torch.cat(results).index_select(0, held["place"])

    def upward(self, step: Callable[..., Tensor], *values: Tensor) -> Tensor:
        """On a forest, each node gets `step(the sum of its children's results, *its values)`."""
        held = self.held(values[0])
        levels = [each.index_select(0, held["order"]).split(self._sizes) for each in values]
        results: list[Tensor] = []
        for level, parents in list(enumerate(held["senders"].split(self._sent)))[::-1]:
            own = [each[level] for each in levels]
            below = torch.zeros_like(own[0])
            below = below.index_add(0, parents, results[-1]) if results else below
            results.append(step(below, *own))
        return torch.cat(results[::-1]).index_select(0, held["place"])


def _least(values: Tensor, group: Tensor, like: Tensor) -> Tensor:
    spread = group[:, None].expand_as(values)
    return torch.full_like(like, torch.inf).scatter_reduce(0, spread, values, "amin")
