"""The layer for many labels a row, on a tree or a DAG."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from hierisk.errors import Part, warn
from hierisk.posterior.kinds import Conditionals, on_hierarchy
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.propagate import ancestry_of
from hierisk.torch.base import (
    IMPOSSIBLE,
    Fault,
    OnHierarchy,
    Sweep,
    TensorLike,
    any_in_row,
    as_log_prob,
    as_loss,
    beside,
    is_traced,
    log_sums,
)

# Past it, log(1 + exp(-x)) is exp(-x) even in double precision.
_LARGE = 40.0


class ChainRule(OnHierarchy):
    """Each node has a sigmoid: its probability, given that its parents allow it.

    The layer has no parameters. Logits are (rows, nodes), in the order of `h.nodes`, and `y` is 0
    and 1 in that shape, ancestors included, as `h.encode` gives it.

    Examples:
        >>> import torch, hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> layer, logits = hr.torch.ChainRule(h), torch.zeros(1, 3)
        >>> layer.log_prob(logits, h.encode(["cat"])).exp(), layer.marginals(logits)
        (tensor([0.1250]), tensor([[0.5000, 0.2500, 0.2500]]))
    """

    is_root: Tensor
    first_parent: Tensor
    later_parents: Tensor
    their_children: Tensor
    joins: Tensor
    others: Tensor
    join_of_other: Tensor

    def __init__(self, h: Hierarchy) -> None:
        super().__init__(h)
        graph = h.graph
        above, below = graph.edges[graph.edges[:, 0] != graph.first_parent[graph.edges[:, 1]]].T
        self._any_parent, self._is_forest = graph.any_parent, graph.is_forest
        # Elsewhere a row allows so few nodes that it pays to pick them out.
        self._is_broad = bool(graph.is_root.mean() > 0.25)
        self.hold(is_root=graph.is_root, first_parent=np.maximum(graph.first_parent, 0))
        self.hold(later_parents=above, their_children=below)
        self._along_edges = Sweep(graph)
        if not (graph.is_forest or graph.any_parent):
            self._plan_ancestors(graph)

    def _plan_ancestors(self, graph: Graph) -> None:
        """A node counts each ancestor once: those above its main parent, and then the others."""
        _, main_parent, start, others = ancestry_of(graph)
        counts, below = np.diff(start), np.flatnonzero(main_parent >= 0)
        joins = np.flatnonzero(counts)
        join_of_other = np.arange(len(joins)).repeat(counts[joins])
        self.hold(joins=joins, others=others, join_of_other=join_of_other)
        self._along_main = Sweep(Graph(graph.size, np.column_stack([main_parent[below], below])))

    def forward(self, logits: Tensor, y: TensorLike) -> Tensor:
        """The loss to train with: the mean over rows of `-log_prob`. An invalid row is an error."""
        return as_loss(*self._likelihood(logits, y))

    def log_prob(self, logits: Tensor, y: TensorLike) -> Tensor:
        """The log-probability of each row's whole set of labels, (rows,).

        It is exactly normalised on trees and on both kinds of DAG. An invalid row gets -inf, with a
        warning.
        """
        return as_log_prob(*self._likelihood(logits, y))

    def marginals(self, logits: Tensor) -> Tensor:
        """The probability of each node, (rows, nodes). Any threshold gives valid labels.

        They are exact on a tree and an AND-DAG. On an OR-DAG, where that is intractable, they are
        lower bounds from each node's likeliest path, and a warning says so.
        """
        marginals = (-self._log_surprisals(self._logits(logits)).exp()).exp()
        if not (self._is_forest or self._any_parent):
            # Rounding must not lift a node above any of its parents.
            capped = self._along_edges(marginals.detach(), torch.minimum)
            marginals = capped + (marginals - marginals.detach())
        return marginals.T.contiguous()

    def marginal_loss(self, logits: Tensor, y: TensorLike) -> Tensor:
        """The binary cross-entropy of `marginals`, summed over nodes; the mean over rows."""
        logits = self._logits(logits)
        on, _, valid, fault = self._truth(y, logits)
        log_surprisals = self._log_surprisals(logits)
        surprisals = log_surprisals.clamp(min=-2 * _LARGE).exp()
        log_off = torch.where(
            log_surprisals < -_LARGE, log_surprisals, (-torch.expm1(-surprisals)).log()
        )
        return as_loss(torch.where(on.T, -surprisals, log_off).sum(0), valid, fault)

    def posterior(self, logits: Tensor) -> Conditionals:
        """Return the posterior for `hierisk.decode`, `evaluate` or `Decoder.fit`.

        It knows its hierarchy.
        """
        logits = self._logits(logits)
        return on_hierarchy(Conditionals.from_logits(logits, classes=self.h.nodes), self.h)

    def _likelihood(self, logits: Tensor, y: TensorLike) -> tuple[Tensor, Tensor, Fault]:
        logits = self._logits(logits)
        on, allowed, valid, fault = self._truth(y, logits)
        # A node that its parents rule out is surely off, whatever its logit.
        if self._is_broad or is_traced(logits):
            log_probs = torch.where(allowed, _log_sigmoids(logits, on), 0).sum(1)
        else:
            cells = allowed.flatten().nonzero()[:, 0]
            terms = _log_sigmoids(logits.flatten().index_select(0, cells), on.take(cells))
            log_probs = logits.new_zeros(len(logits)).index_add(0, cells // self._size, terms)
        return log_probs, valid, fault

    def _truth(self, y: TensorLike, logits: Tensor) -> tuple[Tensor, Tensor, Tensor, Fault]:
        """The nodes that are on, those that their parents allow, and the rows that are valid."""
        y = beside(y, logits, "y")
        on, is_binary = self._indicators(y, logits)
        by_node = on.T.contiguous()
        allowed = by_node.index_select(0, self.first_parent)
        if not self._is_forest:
            # One more parent that is on allows a node under OR; one that is off bars it under AND.
            later = by_node.index_select(0, self.later_parents)
            if self._any_parent:
                allowed = allowed.index_add(0, self.their_children, later)
            else:
                allowed = ~(~allowed).index_add(0, self.their_children, ~later)
        allowed = allowed.T.contiguous() | self.is_root
        orphans = on & ~allowed
        return on, allowed, is_binary & ~any_in_row(orphans), partial(self._fault, y, orphans)

    def _fault(self, y: Tensor, orphans: Tensor, row: int) -> tuple[Part, ...]:
        if (others := y[row][(y[row] != 0) & (y[row] != 1)]).numel():
            return (f"it holds {others[0]:g}, where only 0 and 1 are allowed",)
        node = self._name(int(orphans[row].nonzero()[0]))
        return (f"{node} is on without its parents; h.encode adds the ancestors",)

    def _log_surprisals(self, logits: Tensor) -> Tensor:
        """log(-log(marginal)), (nodes, rows), which keeps a marginal apart from 0 and from 1."""
        logits = logits.clamp(IMPOSSIBLE, -IMPOSSIBLE).T.contiguous()
        own = (-logsigmoid(logits.clamp(max=_LARGE))).log() - (logits - _LARGE).relu()
        if self._any_parent and not torch.compiler.is_compiling():
            warn(
                "marginals on an OR-DAG cannot be exact, and these are lower bounds; log_prob is "
                "exact, and posterior(logits).marginals() enumerates or samples"
            )
        if self._is_forest or self._any_parent:
            return self._along_edges(own, torch.logaddexp)
        others, at_joins = own.index_select(0, self.others), own.index_select(0, self.joins)
        highest, rest = log_sums(others, self.join_of_other, at_joins, 0)
        return self._along_main(own.index_copy(0, self.joins, highest + rest), torch.logaddexp)


def _log_sigmoids(logits: Tensor, on: Tensor) -> Tensor:
    return logsigmoid(logits * (on.to(torch.int8) * 2 - 1))
