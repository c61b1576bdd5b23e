"""Named nodes in a tree, a forest or a directed acyclic graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, Matrix
from hierisk._core.display import MOST_SHOWN, Displayed, Listing, tree_lines
from hierisk.errors import HieriskError, check_choice, listing, suggestion
from hierisk.spaces.columns import Origin, align, as_labels, as_matrix
from hierisk.spaces.graph import CycleFound, Graph
from hierisk.spaces.labels import Resolver, plain
from hierisk.spaces.paths import parents_by_path

Rule = Literal["and", "or"]

_MOST_CYCLE_NODES_SHOWN = 20


class Hierarchy(Displayed):
    """An immutable tree, forest or DAG. Build one with `from_edges` or `from_paths`.

    Under the rule "and" a node can be on only if all its parents are; under "or" one is enough.
    Parentless nodes hang from an implicit root that is always on and has no column.
    """

    def __init__(
        self,
        nodes: Sequence[Hashable],
        edges: Array,
        rule: Rule = "and",
        aliases: Mapping[Any, Hashable] | None = None,
        names: Mapping[Any, str] | None = None,
        namespaces: Mapping[Any, str] | None = None,
    ) -> None:
        check_choice("rule", rule, Rule)
        if not len(nodes):
            raise HieriskError("a hierarchy needs at least one node, and none was given")
        limits.NODES.check(len(nodes), "the hierarchy")
        limits.EDGES.check(len(edges), "the hierarchy")
        self._nodes = tuple(nodes)
        self._rule = rule
        self._aliases = dict(aliases or {})
        self._names = dict(names or {})
        self._namespaces = dict(namespaces or {})
        self.resolver = Resolver(self._nodes, self._aliases)
        try:
            self.graph = Graph(len(nodes), _distinct(edges, len(nodes)), rule == "or")
        except CycleFound as found:
            raise _cycle_error([self._nodes[node] for node in found.cycle]) from None

    @classmethod
    def from_edges(
        cls,
        pairs: Iterable[Sequence[Hashable]],
        nodes: Iterable[Hashable] | None = None,
        rule: Rule = "and",
    ) -> Hierarchy:
        """Build from (parent, child) pairs.

        `nodes` sets the column order and may add isolated nodes. Without it, nodes come in the
        order in which they first appear.
        """
        listed = [] if nodes is None else [_checked_label(node, "nodes") for node in nodes]
        position = {node: column for column, node in enumerate(listed)}
        if len(position) < len(listed):
            repeated = [node for node, count in Counter(listed).items() if count > 1]
            raise HieriskError(f"nodes lists {listing(repeated)} more than once")
        ends: list[int] = []
        for number, pair in enumerate(pairs):
            try:
                parent, child = () if isinstance(pair, str | bytes) else pair
                ends.append(position.setdefault(parent, len(position)))
                ends.append(position.setdefault(child, len(position)))
            except (TypeError, ValueError):
                raise HieriskError(
                    f"edge {number} must be a (parent, child) pair of labels, not {pair!r}"
                ) from None
        added = [_checked_label(node, "an edge") for node in list(position)[len(listed) :]]
        if nodes is not None and added:
            raise HieriskError(
                f"the edges name {listing(added)}, which nodes lacks{suggestion(added[0], listed)}"
            )
        return cls(listed + added, np.array(ends, dtype=np.int64).reshape(-1, 2), rule)

    @classmethod
    def from_paths(cls, paths: Iterable[str | Sequence[Hashable]], sep: str = "/") -> Hierarchy:
        """Build a forest from paths such as "a/b/c" or ("a", "b", "c").

        A node's name is its whole path. Listed nodes keep their order; an ancestor that is not
        listed comes just before the first path that needs it.
        """
        parent_of = parents_by_path(paths, sep)
        pairs = [(parent, child) for child, parent in parent_of.items() if parent]
        return cls.from_edges(pairs, nodes=parent_of)

    @classmethod
    def from_networkx(cls, graph: Any, *, rule: Rule | None = None) -> Hierarchy:
        """Build from a directed graph whose edges run from parent to child."""
        from hierisk.spaces.networkx import from_networkx

        return from_networkx(graph, rule)

    @property
    def nodes(self) -> tuple[Hashable, ...]:
        """The labels, in column order."""
        return self._nodes

    @cached_property
    def edges(self) -> tuple[tuple[Hashable, Hashable], ...]:
        """The distinct (parent, child) pairs."""
        nodes = self._nodes
        return tuple((nodes[above], nodes[below]) for above, below in self.graph.edges.tolist())

    @property
    def rule(self) -> Rule:
        """Either "and", where an on node needs all its parents, or "or", where one is enough."""
        return self._rule

    @property
    def aliases(self) -> Mapping[Hashable, Hashable]:
        """Other spellings of nodes, each with the node that it stands for."""
        return MappingProxyType(self._aliases)

    @property
    def names(self) -> Mapping[Hashable, str]:
        """The display name of each node that has one."""
        return MappingProxyType(self._names)

    @property
    def namespaces(self) -> Mapping[Hashable, str]:
        """The namespace of each node that has one."""
        return MappingProxyType(self._namespaces)

    @property
    def is_tree(self) -> bool:
        """Whether no node has two parents. A forest is a tree under the implicit root."""
        return self.graph.is_forest

    @property
    def roots(self) -> tuple[Hashable, ...]:
        """The nodes without a parent."""
        return self.resolver.named(np.flatnonzero(self.graph.is_root))

    @property
    def leaves(self) -> tuple[Hashable, ...]:
        """The nodes without a child."""
        return self.resolver.named(np.flatnonzero(self.graph.is_leaf))

    @property
    def depth(self) -> int:
        """The number of nodes on the longest path."""
        return int(self.graph.depths.max())

    def parents(self, node: Hashable) -> tuple[Hashable, ...]:
        """The nodes just above a node."""
        return self.resolver.named(self.graph.parents_of(self.index(node)))

    def children(self, node: Hashable) -> tuple[Hashable, ...]:
        """The nodes just below a node."""
        return self.resolver.named(self.graph.children_of(self.index(node)))

    def index(self, node: Hashable) -> int:
        """The column of a node."""
        return self.resolver.locate(node, "the hierarchy has no node")

    def subhierarchy(self, nodes: Iterable[Hashable]) -> Hierarchy:
        """Only these nodes, in their present order, each still under the ancestors that remain."""
        from hierisk.spaces.subhierarchy import subhierarchy

        return subhierarchy(self, nodes)

    def cut(self, depth: int) -> Hierarchy:
        """The nodes down to `depth`. A root has depth 1, and a node that of its longest path."""
        from hierisk.spaces.subhierarchy import cut

        return cut(self, depth)

    def to_networkx(self) -> Any:
        """A `networkx.DiGraph` whose edges run from parent to child."""
        from hierisk.spaces.networkx import to_networkx

        return to_networkx(self)

    def encode(self, label_sets: Iterable[Any], *, sparse: bool = False) -> Matrix:
        """A bool matrix, (rows, nodes), of each row's labels and all their ancestors.

        A row is a collection of labels or a single label.
        """
        from hierisk.spaces.propagate import close_upward

        closed = close_upward(self.resolver.indicate(label_sets), self.graph)
        return closed if sparse else closed.toarray()

    def is_valid(self, labels: Any) -> Array:
        """For each row of an indicator matrix, whether its on nodes have the parents they need."""
        from hierisk.spaces.propagate import is_valid

        return is_valid(as_labels(labels, self), self.graph)

    def __len__(self) -> int:
        return len(self._nodes)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._nodes)

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Hashable) and node in self.resolver.position

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Hierarchy):
            return NotImplemented
        same_nodes = (self.nodes, self.rule) == (other.nodes, other.rule)
        return same_nodes and set(self.edges) == set(other.edges)

    def __hash__(self) -> int:
        return hash((self._nodes, self._rule))

    def __repr__(self) -> str:
        kind = "tree" if self.is_tree else f"{self._rule.upper()}-DAG"
        return f"<Hierarchy: {kind}, {len(self):,} nodes, {len(self.graph.edges):,} edges>"

    def __reduce__(self) -> tuple[Any, ...]:
        details = self._aliases, self._names, self._namespaces
        return type(self), (self._nodes, self.graph.edges, self._rule, *details)

    def __deepcopy__(self, memo: object) -> Hierarchy:
        return self

    def _listing(self) -> Listing:
        """The top of the hierarchy, level by level, as far as fits on a screen."""
        graph = self.graph
        top = self.resolver.named(
            np.sort(np.argsort(graph.depths, kind="stable")[: 2 * MOST_SHOWN])
        )
        rows = [
            (line, f"{graph.child_count[self.index(node)] or ''}")
            for node, line in tree_lines(self, top)
        ]
        hidden = f"; {len(self) - len(top):,} nodes not shown" if len(top) < len(self) else ""
        caption = f"{repr(self)[1:-1]}, depth {self.depth}{hidden}"
        return Listing(("node", "children"), rows, caption, numeric={"children"})


def bind_columns(data: Any, h: Hierarchy | None, what: str) -> tuple[Matrix, Hierarchy, Origin]:
    """`data` with its columns in node order. Without a hierarchy, its columns are a flat one."""
    matrix, origin = as_matrix(data, what)
    if h is None:
        h = flat_hierarchy(matrix.shape[1], origin.columns)
    return align(matrix, origin, checked_hierarchy(h), what), h, origin


def checked_hierarchy(h: Any) -> Hierarchy:
    if not isinstance(h, Hierarchy):
        raise HieriskError(
            f"the hierarchy must be a Hierarchy, not {type(h).__name__}; "
            "make one with Hierarchy.from_edges, Hierarchy.from_paths or read_hierarchy"
        )
    return h


def flat_hierarchy(width: int, names: Sequence[Hashable] | None = None) -> Hierarchy:
    """Unrelated labels, named by their columns or else numbered."""
    return _numbered(width) if names is None else Hierarchy.from_edges((), nodes=names)


@lru_cache(maxsize=8)
def _numbered(width: int) -> Hierarchy:
    return Hierarchy(range(width), np.empty((0, 2), dtype=np.int64))


def _distinct(edges: Array, size: int) -> Array:
    _, first = np.unique(edges[:, 0].astype(np.int64) * size + edges[:, 1], return_index=True)
    return edges if len(first) == len(edges) else edges[np.sort(first)]


def _checked_label(label: Any, place: str) -> Hashable:
    if type(label) is str:
        return label
    if label is None or not isinstance(label, Hashable) or label != label:
        raise HieriskError(f"{place} has {label!r}, which cannot be a label; a root needs no edge")
    return plain(label)


def _cycle_error(cycle: list[Hashable]) -> HieriskError:
    steps = [repr(node) for node in cycle[:_MOST_CYCLE_NODES_SHOWN]]
    if len(cycle) > _MOST_CYCLE_NODES_SHOWN:
        steps += [f"... ({len(cycle) - 1:,} nodes in all)", steps[0]]
    kind = "a self-loop, the smallest cycle" if len(cycle) == 2 else "a cycle"
    return HieriskError(f"the hierarchy has {kind}: {' -> '.join(steps)}")
