"""The layer for many labels a row, on a tree or a DAG."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from hierisk.errors import HieriskError, Option, Part
from hierisk.posterior.kinds import Conditionals, on_hierarchy
from hierisk.spaces.graph import Graph
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.spaces.namespaces import Namespaces, aspects_of
from hierisk.spaces.propagate import ancestry_of
from hierisk.torch.base import (
    IMPOSSIBLE,
    Fault,
    OnHierarchy,
    Sweep,
    TruthTensorLike,
    any_in_row,
    as_log_prob,
    as_loss,
    is_traced,
    log_sums,
    mended,
)

# Past it, log(1 + exp(-x)) is exp(-x) even in double precision.
_LARGE = 40.0


class _Truth(NamedTuple):
    on: Tensor
    unknown: Tensor | None
    counted: Tensor
    """The known nodes that parents known to be true allow."""
    valid: Tensor
    fault: Fault


class ChainRule(OnHierarchy):
    """Each node has a sigmoid: its probability, given that its parents allow it.

    The layer has no parameters. Logits are (rows, nodes), in the order of `h.nodes`, and `y` is 0
    and 1 in that shape, ancestors included, as `h.encode` gives it. NaN and masked cells are
    unknown, as is a namespace in which a row has no label. `y` may also be a `PartialTruth`.

    Examples:
        >>> import torch, hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> layer, logits = hr.torch.ChainRule(h), torch.zeros(1, 3)
        >>> layer.log_prob(logits, h.encode(["cat"])).exp(), layer.marginals(logits)
        (tensor([0.1250]), tensor([[0.5000, 0.2500, 0.2500]]))
    """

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
        if (aspects := aspects_of(h)) is not None:
            self._plan_aspects(aspects)

    def _plan_aspects(self, aspects: Namespaces) -> None:
        self.hold(aspects=aspects.codes == np.arange(len(aspects.names))[:, None])
        if aspects.crossing.any():
            self.hold(edges=self.h.graph.edges.T)

    def _plan_ancestors(self, graph: Graph) -> None:
        """A node counts each ancestor once: those above its main parent, and then the others."""
        _, main_parent, start, others = ancestry_of(graph)
        counts, below = np.diff(start), np.flatnonzero(main_parent >= 0)
        joins = np.flatnonzero(counts)
        join_of_other = np.arange(len(joins)).repeat(counts[joins])
        self.hold(joins=joins, others=others, join_of_other=join_of_other)
        self._along_main = Sweep(Graph(graph.size, np.column_stack([main_parent[below], below])))

    def forward(self, logits: Tensor, y: TruthTensorLike) -> Tensor:
        """The loss to train with: the mean over rows of `-log_prob`. An invalid row is an error."""
        return as_loss(*self._likelihood(logits, y))

    def log_prob(self, logits: Tensor, y: TruthTensorLike) -> Tensor:
        """The log-probability of each row's whole set of labels, (rows,).

        It is exactly normalised on trees and on both kinds of DAG. An invalid row gets -inf, with a
        warning. A row with unknown labels gets the probability of what is known; on a DAG, without
        the labels that only an unknown parent could allow.
        """
        return as_log_prob(*self._likelihood(logits, y))

    def marginals(self, logits: Tensor, *, lower_bound: bool = False) -> Tensor:
        """The probability of each node, (rows, nodes). Any threshold gives valid labels.

        They are exact on a tree and an AND-DAG. On an OR-DAG that is intractable, and is refused
        unless `lower_bound` asks for the probability of each node's likeliest path.
        """
        marginals = (-self._log_surprisals(self._logits(logits), lower_bound).exp()).exp()
        if not (self._is_forest or self._any_parent):
            # Rounding must not lift a node above any of its parents.
            capped = self._along_edges(marginals.detach(), torch.minimum)
            marginals = capped + (marginals - marginals.detach())
        return marginals.T.contiguous()

    def marginal_loss(
        self, logits: Tensor, y: TruthTensorLike, *, lower_bound: bool = False
    ) -> Tensor:
        """The binary cross-entropy of `marginals`, summed over nodes; the mean over rows.

        The target of an unknown label is its probability given the known labels above it.
        """
        logits = self._logits(logits)
        on, unknown, _, valid, fault = self._truth(y, logits)
        log_surprisals = self._log_surprisals(logits, lower_bound)
        surprisals = log_surprisals.clamp(min=-2 * _LARGE).exp()
        log_off = torch.where(
            log_surprisals < -_LARGE, log_surprisals, (-torch.expm1(-surprisals)).log()
        )
        terms = torch.where(on.T, -surprisals, log_off)
        if unknown is None:
            return as_loss(terms.sum(0), valid, fault)

        # Leaving them out would bias rates down, since only a false parent settles its children.
        def with_targets() -> Tensor:
            hidden = self._with_descendants(unknown)
            given = torch.where(hidden, logits.detach(), torch.where(on, -IMPOSSIBLE, IMPOSSIBLE))
            target = (-self._log_surprisals(given, lower_bound).exp()).exp()
            rest = 1 - target
            divergence = (
                target * surprisals - rest * log_off + target.xlogy(target) + rest.xlogy(rest)
            )
            return torch.where(unknown.T, -divergence, terms).sum(0)

        return as_loss(mended(any_in_row(unknown), terms.sum(0), with_targets), valid, fault)

    def posterior(self, logits: Tensor) -> Conditionals:
        """Return the posterior for `hierisk.decode`, `evaluate` or `Decoder.fit`.

        It knows its hierarchy.
        """
        logits = self._logits(logits)
        return on_hierarchy(Conditionals.from_logits(logits, classes=self.h.nodes), self.h)

    def _likelihood(self, logits: Tensor, y: TruthTensorLike) -> tuple[Tensor, Tensor, Fault]:
        logits = self._logits(logits)
        on, unknown, counted, valid, fault = self._truth(y, logits)
        # A node that its parents rule out is surely off, whatever its logit.
        if self._is_broad or is_traced(logits):
            log_probs = torch.where(counted, _log_sigmoids(logits, on), 0).sum(1)
        else:
            cells = counted.flatten().nonzero()[:, 0]
            terms = _log_sigmoids(logits.flatten().index_select(0, cells), on.take(cells))
            log_probs = logits.new_zeros(len(logits)).index_add(0, cells // self._size, terms)
        if unknown is not None and self._is_forest:
            held = self.held(logits)
            under_unknown = unknown.index_select(1, held["first_parent"]) & ~held["is_root"]
            exact = partial(self._summed_out, logits, on, unknown)
            log_probs = mended(any_in_row(under_unknown & ~unknown), log_probs, exact)
        return log_probs, valid, fault

    def _summed_out(self, logits: Tensor, on: Tensor, unknown: Tensor) -> Tensor:
        """On a forest, the log-probability of the known labels, wherever the unknown ones lie."""
        by_node = logits.clamp(IMPOSSIBLE, -IMPOSSIBLE).T
        is_implied = self._along_edges.upward(torch.add, on.T.to(logits.dtype)) > 0
        log_on = torch.where((on | unknown).T, logsigmoid(by_node), IMPOSSIBLE)
        log_off = torch.where(is_implied, IMPOSSIBLE, logsigmoid(-by_node))
        given_parent = self._along_edges.upward(
            lambda below, if_on, if_off: torch.logaddexp(if_on + below, if_off), log_on, log_off
        )
        return torch.where(self.held(logits)["is_root"][:, None], given_parent, 0).sum(0)

    def _truth(self, given: TruthTensorLike, logits: Tensor) -> _Truth:
        y = self._stated(given, logits)
        on, unknown, valid = self._indicators(y, logits)
        if (lacking := self._unannotated(on)) is not None:
            on, unknown = on & ~lacking, lacking if unknown is None else unknown | lacking
        allowed = self._allowed(on)
        has_orphans = any_in_row(on & ~allowed)
        if unknown is not None:
            has_orphans = mended(
                has_orphans, has_orphans, lambda: any_in_row(self._orphans(on, unknown))
            )
        counted = allowed if unknown is None else allowed & ~unknown
        fault = partial(self._fault, y, on, unknown)
        return _Truth(on, unknown, counted, valid & ~has_orphans, fault)

    def _unannotated(self, on: Tensor) -> Tensor | None:
        """The namespaces that hold none of a row's most specific labels, (rows, nodes)."""
        if "aspects" not in (held := self.held(on)):
            return None
        if "edges" in held:
            above, below = held["edges"]
            by_node = on.T.contiguous()
            on = on & ~torch.zeros_like(by_node).index_add(0, above, by_node[below]).T
        lacks = [~any_in_row(on & members)[:, None] for members in held["aspects"]]
        if not is_traced(on) and not torch.cat(lacks).any():
            return None
        lacking = torch.zeros_like(on)
        for rows, members in zip(lacks, held["aspects"], strict=True):
            lacking = lacking | (rows & members)
        return lacking

    def _allowed(self, on: Tensor) -> Tensor:
        held, by_node = self.held(on), on.T.contiguous()
        allowed = by_node.index_select(0, held["first_parent"])
        if not self._is_forest:
            # One more parent that is on allows a node under OR; one that is off bars it under AND.
            later = by_node.index_select(0, held["later_parents"])
            if self._any_parent:
                allowed = allowed.index_add(0, held["their_children"], later)
            else:
                allowed = ~(~allowed).index_add(0, held["their_children"], ~later)
        return allowed.T.contiguous() | held["is_root"]

    def _with_descendants(self, marks: Tensor) -> Tensor:
        return self._along_edges((~marks).T.float(), torch.minimum).T == 0

    def _orphans(self, on: Tensor, unknown: Tensor | None) -> Tensor:
        """The true nodes that false ancestors rule out, whatever the unknown ones are."""
        off = ~on if unknown is None else ~(on | unknown)
        if self._any_parent:
            return on & (self._along_edges(off.T.float(), torch.maximum).T > 0)
        return on & self._with_descendants(off)

    def _fault(self, y: Tensor, on: Tensor, unknown: Tensor | None, row: int) -> tuple[Part, ...]:
        if (others := y[row][(y[row] != 0) & (y[row] != 1) & ~y[row].isnan()]).numel():
            return (f"it holds {others[0]:g}, where only 0, 1 and NaN, for unknown, are allowed",)
        node = self._name(int(self._orphans(on, unknown)[row].nonzero()[0]))
        return (f"{node} is on without its parents; h.encode adds the ancestors",)

    def _log_surprisals(self, logits: Tensor, lower_bound: bool) -> Tensor:
        """log(-log(marginal)), (nodes, rows), which keeps a marginal apart from 0 and from 1."""
        logits = logits.clamp(IMPOSSIBLE, -IMPOSSIBLE).T.contiguous()
        own = (-logsigmoid(logits.clamp(max=_LARGE))).log() - (logits - _LARGE).relu()
        if self._any_parent and not lower_bound:
            raise HieriskError(
                "marginals on an OR-DAG cannot be exact. Train with layer(logits, y), and take "
                "posterior(logits).marginals(); or accept each node's likeliest path with ",
                Option("lower_bound", True),
            )
        if self._is_forest or self._any_parent:
            return self._along_edges(own, torch.logaddexp)
        held = self.held(logits)
        others, at_joins = own.index_select(0, held["others"]), own.index_select(0, held["joins"])
        highest, rest = log_sums(others, held["join_of_other"], at_joins, 0)
        return self._along_main(own.index_copy(0, held["joins"], highest + rest), torch.logaddexp)


def _log_sigmoids(logits: Tensor, on: Tensor) -> Tensor:
    return logsigmoid(logits * (on.to(torch.int8) * 2 - 1))
