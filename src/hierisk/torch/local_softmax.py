"""The layer for one path a row, on a tree."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor

from hierisk._core.arrays import Array
from hierisk.errors import HieriskError, Part
from hierisk.posterior import kinds
from hierisk.posterior.softmax import Families, families_of
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import ancestor_sums, descendant_sums
from hierisk.torch.base import (
    IMPOSSIBLE,
    Fault,
    OnHierarchy,
    Sweep,
    TensorLike,
    as_log_prob,
    as_loss,
    beside,
    log_sums,
)


class LocalSoftmax(OnHierarchy):
    """A hierarchical softmax: one softmax among the roots, and one among each node's children.

    The layer has no parameters. Logits are (rows, nodes), in the order of `h.nodes`. `y` has the
    position in `h.nodes` of each row's last true node, (rows,); or it is 0 and 1 in the logits'
    shape, as `h.encode` gives it.

    Args:
        h: A tree.
        stop: What a truth that ends at an inner node means. By default, that one of the leaves
            below it is true, and it is not known which. With `stop`, that none of its children is:
            this outcome joins their softmax, with the logit 0.

    Example:
        >>> import torch, hierisk as hr
        >>> h = hr.Hierarchy.from_paths(["pet", "pet/cat", "pet/dog", "car"])
        >>> layer, logits = hr.torch.LocalSoftmax(h), torch.zeros(2, 4)
        >>> layer.log_prob(logits, h.encode(["pet/cat", "pet"])).exp()
        tensor([0.2500, 0.5000])
    """

    depths: Tensor
    family_of: Tensor
    members: Tensor
    preorder: Tensor
    level_keys: Tensor
    node_keys: Tensor
    by_key: Tensor
    first_child: Tensor
    child_count: Tensor
    slot_level: Tensor
    slot_offset: Tensor

    def __init__(self, h: Hierarchy, *, stop: bool = False) -> None:
        super().__init__(h)
        self.stop = bool(stop)
        families = families_of(h)
        self._family_count, self._downward = len(families.starts), Sweep(h.graph)
        self.hold(depths=h.graph.depths, family_of=families.of_node, members=families.members)
        self._plan_paths(h.graph, families)
        self._plan_slots(h.graph, families)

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

    def forward(self, logits: Tensor, y: TensorLike) -> Tensor:
        """The loss to train with: the mean over rows of `-log_prob`. An invalid row is an error."""
        return as_loss(*self._likelihood(logits, y))

    def log_prob(self, logits: Tensor, y: TensorLike) -> Tensor:
        """The log-probability of each row's path, (rows,). It reads only that path's siblings.

        The paths to the leaves sum to 1, or with `stop` those to all nodes. A row that is not one
        path from a root gets -inf, with a warning.
        """
        return as_log_prob(*self._likelihood(logits, y))

    def marginals(self, logits: Tensor) -> Tensor:
        """The probability that the path passes through each node, (rows, nodes)."""
        by_node = self._logits(logits).clamp(min=IMPOSSIBLE).T.contiguous()
        stopping = self._stopping(by_node, self._family_count).T
        highest, rest = log_sums(by_node, self.family_of, stopping.expand(-1, len(logits)), 0)
        local = by_node - highest[self.family_of] - rest.index_select(0, self.family_of)
        return self._downward(local, torch.add).exp().T.contiguous()

    def posterior(self, logits: Tensor) -> kinds.LocalSoftmax:
        """What `hierisk.decode`, `evaluate` and `Decoder.fit` take. It knows its hierarchy."""
        made = kinds.LocalSoftmax.from_logits(self._logits(logits), self.h.nodes, stop=self.stop)
        return kinds.on_hierarchy(made, self.h)

    def _likelihood(self, logits: Tensor, y: TensorLike) -> tuple[Tensor, Tensor, Fault]:
        logits = self._logits(logits)
        y = beside(y, logits, "y")
        read = self._from_indices if y.ndim == 1 else self._from_indicators
        path, on_path, valid = read(y, logits)
        parents = torch.cat([torch.full_like(path[:, :1], self._size), path[:, :-1]], 1)
        counts = self.child_count[parents]
        chooses = on_path
        if self.stop:
            chooses = torch.cat([on_path[:, :1], on_path[:, :-1]], 1) & (counts > 0)
        stopping = self._stopping(logits, path.shape[1]).expand_as(path)
        highest, rest = log_sums(
            self._siblings(logits, parents, counts), self.slot_level, stopping, 1
        )
        chosen = torch.where(on_path, logits.gather(1, path), 0)
        log_probs = torch.where(chooses, chosen - highest - rest, 0).sum(1)
        return log_probs, valid, partial(self._fault, y)

    def _siblings(self, logits: Tensor, parents: Tensor, counts: Tensor) -> Tensor:
        """The logits of each parent's children, (rows, slots)."""
        level = self.slot_level.expand(len(logits), -1)
        filled = self.slot_offset < counts.gather(1, level)
        places = (self.first_child[parents].gather(1, level) + self.slot_offset) * filled
        return torch.where(filled, logits.gather(1, self.members.take(places)), -torch.inf)

    def _stopping(self, like: Tensor, families: int) -> Tensor:
        """The logit of stopping above each family. The roots come first, and have no parent."""
        below_roots = like.new_full((1, families - 1), 0 if self.stop else IMPOSSIBLE)
        return torch.nn.functional.pad(below_roots, (1, 0), value=IMPOSSIBLE)

    def _path_to(self, ends: Tensor) -> tuple[Tensor, Tensor]:
        """The node at each level, (rows, levels), and whether the path gets that far."""
        keys = self.level_keys + self.preorder[ends, None]
        path = self.by_key[torch.searchsorted(self.node_keys, keys, right=True) - 1]
        return path, self.level_keys < self.depths[ends, None] * self._size

    def _from_indices(self, y: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if y.is_floating_point() or y.dtype == torch.bool or len(y) != len(logits):
            raise HieriskError(
                f"y must have one position in h.nodes for each of the {len(logits)} rows, "
                f"but has {len(y)} of type {y.dtype}"
            )
        ends = y.long().clamp(0, self._size - 1)
        return *self._path_to(ends), ends == y

    def _from_indicators(self, y: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        on, is_binary = self._indicators(y, logits)
        path, on_path = self._path_to((on * self.depths.int()).argmax(1))
        is_path = (on.gather(1, path) >= on_path).all(1) & (on.sum(1) == on_path.sum(1))
        return path, on_path, is_binary & is_path

    def _fault(self, y: Tensor, row: int) -> tuple[Part, ...]:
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
