"""The layer for one path a row, on a tree."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hierisk._core.arrays import Array
from hierisk._core.tensors import from_tensor
from hierisk.errors import HieriskError, Part, Row
from hierisk.inputs.partial import PartialTruth
from hierisk.posterior import kinds
from hierisk.posterior.softmax import Families, families_of
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import ancestor_sums, descendant_sums, lineages
from hierisk.torch.base import (
    IMPOSSIBLE,
    Fault,
    OnHierarchy,
    Sweep,
    TruthTensorLike,
    any_in_row,
    as_log_prob,
    as_loss,
    log_sum,
    log_sums,
    mended,
)

_MOST_TABULATED = 2**21


class Choices(NamedTuple):
    """The softmaxes along each row's path: one for each level, laid out in that level's slots."""

    columns: Tensor
    """The path's node at each level, and then the sibling in each slot."""
    filled: Tensor
    """Which slots hold a sibling. Any other slot repeats the last sibling."""
    on_path: Tensor
    chooses: Tensor
    """The levels on the path, and with `stop` the one that it declines."""


class LocalSoftmax(OnHierarchy):
    """A hierarchical softmax: one softmax among the roots, and one among each node's children.

    The layer has no parameters. Logits are (rows, nodes), in the order of `h.nodes`. `y` has the
    position in `h.nodes` of each row's last true node, (rows,); or it is 0 and 1 in the logits'
    shape, as `h.encode` gives it, where NaN and masked cells are unknown. Either may be in a
    `PartialTruth`.

    Args:
        h: A tree.
        stop: What a truth that ends at an inner node means. By default, that one of the leaves
            below it is true, and it is not known which. With `stop`, that none of its children is:
            this outcome joins their softmax, with the logit 0.

    Examples:
        >>> import torch, hierisk as hr
        >>> h = hr.Hierarchy.from_paths(["pet", "pet/cat", "pet/dog", "car"])
        >>> layer, logits = hr.torch.LocalSoftmax(h), torch.zeros(2, 4)
        >>> layer.log_prob(logits, h.encode(["pet/cat", "pet"])).exp()
        tensor([0.2500, 0.5000])
    """

    def __init__(self, h: Hierarchy, *, stop: bool = False) -> None:
        super().__init__(h)
        self.stop = bool(stop)
        families = families_of(h)
        self._family_count, self._downward = len(families.starts), Sweep(h.graph)
        self.hold(depths=h.graph.depths, family_of=families.of_node, members=families.members)
        self._plan_paths(h.graph, families)
        self._plan_slots(h.graph, families)
        # On a small tree, finding the siblings would take longer than their softmax.
        self._is_tabulated = len(h) * len(self._held["cpu"]["slot_level"]) <= _MOST_TABULATED
        if self._is_tabulated:
            every = self._choices(torch.arange(len(h), device="cpu"))
            self.hold(**{name: table.numpy() for name, table in every._asdict().items()})

    def _plan_paths(self, graph: Graph, families: Families) -> None:
        """A node's ancestor at any depth is the last node of that depth before it in preorder."""
        preorder, stride = _preorder(graph, families), np.int64(graph.size)
        keys = (graph.depths - 1) * stride + preorder
        self.hold(preorder=preorder, node_keys=np.sort(keys), by_key=np.argsort(keys))
        self.hold(level_keys=np.arange(graph.depths.max()) * stride)

    def _plan_slots(self, graph: Graph, families: Families) -> None:
        """A path meets one family a level, so each level needs slots for its largest alone."""
        first_child, child_count = np.zeros((2, graph.size + 1), np.int64)
        sizes = np.bincount(families.of_node)
        first_child[families.parents], child_count[families.parents] = families.starts, sizes
        widths = np.zeros(graph.depths.max(), np.int64)
        np.maximum.at(widths, graph.depths - 1, sizes[families.of_node])
        level = np.arange(len(widths)).repeat(widths)
        offset = np.arange(len(level)) - (np.cumsum(widths) - widths)[level]
        self.hold(first_child=first_child, child_count=child_count)
        self.hold(slot_level=level, slot_offset=offset)

    def extra_repr(self) -> str:
        return f"{self.h!r}, stop={self.stop}"

    def forward(self, logits: Tensor, y: TruthTensorLike) -> Tensor:
        """The loss to train with: the mean over rows of `-log_prob`. An invalid row is an error."""
        return as_loss(*self._likelihood(logits, y))

    def log_prob(self, logits: Tensor, y: TruthTensorLike) -> Tensor:
        """The log-probability of each row's path, (rows,). It reads only that path's siblings.

        The paths to the leaves sum to 1, or with `stop` those to all nodes. A row that is not one
        path from a root gets -inf, with a warning. A row with unknown labels gets the sum over
        all the paths that agree with it.
        """
        return as_log_prob(*self._likelihood(logits, y))

    def marginals(self, logits: Tensor) -> Tensor:
        """The probability that the path passes through each node, (rows, nodes)."""
        return self._log_marginals(self._logits(logits))[0].exp().T.contiguous()

    def posterior(self, logits: Tensor) -> kinds.LocalSoftmax:
        """Return the posterior for `hierisk.decode`, `evaluate` or `Decoder.fit`.

        It knows its hierarchy.
        """
        made = kinds.LocalSoftmax.from_logits(self._logits(logits), self.h.nodes, stop=self.stop)
        return kinds.on_hierarchy(made, self.h)

    def _likelihood(self, logits: Tensor, y: TruthTensorLike) -> tuple[Tensor, Tensor, Fault]:
        logits = self._logits(logits)
        y = self._stated(self._as_paths(y) if isinstance(y, PartialTruth) else y, logits)
        if y.ndim == 1:
            ends, valid = self._from_indices(y, logits)
            return self._along_paths(logits, ends), valid, partial(self._fault, y)
        on, unknown, valid = self._indicators(y, logits)
        ends, is_path = self._from_indicators(on)
        log_probs = self._along_paths(logits, ends)
        if unknown is not None:
            # NaN marks a row that no path agrees with.
            summed = partial(self._summed_out, logits, on, unknown)
            sums = mended(any_in_row(unknown), torch.full_like(log_probs, torch.nan), summed)
            log_probs, is_path = torch.where(sums.isnan(), log_probs, sums), is_path | ~sums.isnan()
        return log_probs, valid & is_path, partial(self._fault, y)

    def _as_paths(self, y: PartialTruth) -> PartialTruth:
        """Whole numbers are positions in `h.nodes` here, where `read_truth` would see labels."""
        if not isinstance(y.y, Tensor | np.ndarray | list | tuple) or np.ma.is_masked(y.y):
            return y
        given = from_tensor(y.y)
        if not all(isinstance(cell, int | np.integer) for cell in given[:1]):
            return y
        ends = np.asarray(given)
        for row in np.flatnonzero((ends < 0) | (ends >= self._size))[:1].tolist():
            raise HieriskError(Row(row), " of y is not valid: ", *self._fault(ends, row))
        return replace(y, y=lineages(ends, self.h.graph))

    def _log_marginals(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's, and the log of its softmax's denominator; both are (nodes, rows)."""
        by_node = logits.clamp(min=IMPOSSIBLE).T.contiguous()
        family = self.held(logits)["family_of"]
        stopping = self._stopping(by_node, self._family_count).T.expand(-1, len(logits))
        highest, rest = (
            part.index_select(0, family) for part in log_sums(by_node, family, stopping, 0)
        )
        return self._downward(by_node - highest - rest, torch.add), highest + rest

    def _summed_out(self, logits: Tensor, on: Tensor, unknown: Tensor) -> Tensor:
        """The log-probability of the paths that hold every true label and no false one."""
        held, (log_ends, log_totals) = self.held(logits), self._log_marginals(logits)
        is_leaf = held["child_count"][:-1, None] == 0
        if self.stop:
            first_child = held["members"][held["first_child"][:-1]]
            log_ends = log_ends - torch.where(is_leaf, 0, log_totals.index_select(0, first_child))
        found = self._downward(
            torch.where(unknown, 0, torch.where(on, 1, -self._size)).T, torch.add
        )
        agrees = ((found == on.sum(1)) & (is_leaf | self.stop)).T
        sums = log_sum(torch.where(agrees, log_ends.T, IMPOSSIBLE))
        return torch.where(any_in_row(agrees), sums, torch.nan)

    def _along_paths(self, logits: Tensor, ends: Tensor) -> Tensor:
        held = self.held(logits)
        columns, filled, on_path, chooses = self._looked_up(ends)
        chosen, siblings = logits.gather(1, columns).split([on_path.shape[1], filled.shape[1]], 1)
        stopping = self._stopping(logits, on_path.shape[1]).expand_as(chosen)
        highest, rest = log_sums(siblings, held["slot_level"], stopping, 1, filled.to(logits.dtype))
        if self.stop:
            chosen = torch.where(on_path, chosen, 0)
        return torch.where(chooses, chosen - highest - rest, 0).sum(1)

    def _looked_up(self, ends: Tensor) -> Choices:
        if not self._is_tabulated:
            return self._choices(ends)
        held = self.held(ends)
        return Choices(*(held[name].index_select(0, ends) for name in Choices._fields))

    def _choices(self, ends: Tensor) -> Choices:
        held, (path, on_path) = self.held(ends), self._path_to(ends)
        parents = torch.cat([torch.full_like(path[:, :1], self._size), path[:, :-1]], 1)
        counts, chooses = held["child_count"][parents], on_path
        if self.stop:
            chooses = torch.cat([on_path[:, :1], on_path[:, :-1]], 1) & (counts > 0)
        level = held["slot_level"].expand(len(ends), -1)
        last = (counts - 1).clamp(min=0).gather(1, level)
        places = held["first_child"][parents].gather(1, level) + held["slot_offset"].minimum(last)
        columns = torch.cat([path, held["members"].take(places)], 1)
        return Choices(columns, held["slot_offset"] <= last, on_path, chooses)

    def _stopping(self, like: Tensor, families: int) -> Tensor:
        """The logit of stopping above each family. The roots come first, and have no parent."""
        below_roots = like.new_full((1, families - 1), 0 if self.stop else IMPOSSIBLE)
        return torch.nn.functional.pad(below_roots, (1, 0), value=IMPOSSIBLE)

    def _path_to(self, ends: Tensor) -> tuple[Tensor, Tensor]:
        """The node at each level, (rows, levels), and whether the path gets that far."""
        held = self.held(ends)
        keys = held["level_keys"] + held["preorder"][ends, None]
        path = held["by_key"][torch.searchsorted(held["node_keys"], keys, right=True) - 1]
        return path, held["level_keys"] < held["depths"][ends, None] * self._size

    def _from_indices(self, y: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's last node, and whether the row is valid."""
        if y.is_floating_point() or y.dtype == torch.bool or len(y) != len(logits):
            raise HieriskError(
                f"y must have one position in h.nodes for each of the {len(logits)} rows, "
                f"but has {len(y)} of type {y.dtype}; unknown labels need a column for each node"
            )
        ends = y.long().clamp(0, self._size - 1)
        return ends, ends == y

    def _from_indicators(self, on: Tensor) -> tuple[Tensor, Tensor]:
        ends = (on * self.held(on)["depths"].int()).argmax(1)
        path, on_path = self._path_to(ends)
        is_path = (on.gather(1, path) >= on_path).all(1) & (on.sum(1) == on_path.sum(1))
        return ends, is_path

    def _fault(self, y: Tensor | Array, row: int) -> tuple[Part, ...]:
        if y.ndim == 1:
            return (f"{int(y[row])} is not the position of one of the {self._size:,} nodes",)
        return ("it must be 1 on one path from a root and 0 elsewhere; for more, use ChainRule",)


def _preorder(graph: Graph, families: Families) -> Array:
    """Each node's place when a node comes before its descendants, and they before its sibling."""
    sizes = descendant_sums(np.ones((1, graph.size)), graph)[0, families.members]
    before = np.cumsum(sizes) - sizes
    skipped = np.empty(graph.size)
    skipped[families.members] = before - before[families.starts][families.of_node[families.members]]
    return ancestor_sums(skipped[None] + 1, graph)[0].astype(np.int64) - 1
