"""Named nodes in a tree, a forest or a directed acyclic graph."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hierisk._core import limits
from hierisk._core.arrays import Array, Matrix
from hierisk._core.display import MOST_SHOWN, Displayed, Listing, tree_lines
from hierisk._core.types import LabelsLike
from hierisk.errors import HieriskError, Option, check_choice, listing, suggestion
from hierisk.spaces.columns import Origin, align, as_labels, as_matrix, placed
from hierisk.spaces.graph import CycleFound, Graph
from hierisk.spaces.labels import Resolver, plain, typed_names

if TYPE_CHECKING:
    from networkx import DiGraph
    from numpy.typing import NDArray
    from scipy.sparse import csr_array

Rule = Literal["and", "or"]

_MOST_CYCLE_NODES_SHOWN = 20


class Hierarchy(Displayed):
    """An immutable tree, forest or DAG. Build one with `from_edges`, `from_paths` or `from_dict`.

    Under the rule "and" a node can be on only if all its parents are; under "or" one is enough.
    Parentless nodes hang from an implicit root that is always on and has no column.

    Examples:
        >>> import hierisk as hr
        >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
        >>> h.nodes, h.leaves
        (('animal', 'cat', 'dog'), ('cat', 'dog'))
    """

    def __init__(
        self,
        nodes: Sequence[Hashable],
        edges: Array,
        rule: Rule = "and",
        aliases: Mapping[Any, Hashable] | None = None,
        names: Mapping[Any, str] | None = None,
        namespaces: Mapping[Any, str] | None = None,
        elsewhere: Iterable[Hashable] = (),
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
        # If this is one namespace of an ontology: the terms and aliases of the others.
        self.elsewhere = tuple(elsewhere)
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

        `nodes` sets the column order, as a list or a `label2id` mapping, and may add isolated
        nodes. Without it, nodes come in the order in which they first appear.

        Examples:
            >>> import hierisk as hr
            >>> hr.Hierarchy.from_edges([("a", "c"), ("b", "c")], nodes=["a", "b", "c"], rule="or")
            <Hierarchy: OR-DAG, 3 nodes, 2 edges>
        """
        if isinstance(nodes, dict):
            nodes = placed(list(nodes), list(map(plain, nodes.values()))) or nodes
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
        listed comes just before the first path that needs it. Spaces around `sep` are no part
        of a step: names take the spacing that most paths have, and other spellings are aliases.

        Examples:
            >>> import hierisk as hr
            >>> hr.Hierarchy.from_paths(["home/kitchen", "sports"]).nodes
            ('home', 'home/kitchen', 'sports')
        """
        if not sep or isinstance(paths, str):
            raise HieriskError("from_paths needs a list of paths and a separator that is not empty")
        spelt = [_path_name(path, sep, number) for number, path in enumerate(paths)]
        names, sep = _evenly_spaced(spelt, sep)
        parent_of = _parents_by_path(names, sep)
        pairs = [(parent, child) for child, parent in parent_of.items() if parent]
        bare = cls.from_edges(pairs, nodes=list(parent_of))
        aliases = {old: new for old, new in zip(spelt, names, strict=True) if old != new}
        return cls(bare.nodes, bare.graph.edges, aliases=aliases) if aliases else bare

    @classmethod
    def from_dict(cls, children: Mapping[Any, Any], *, rule: Rule = "and") -> Hierarchy:
        """Build from a mapping of each parent to its children.

        The children are a collection of labels, a further mapping, a list of both, or None. A
        label is one node wherever it is met, and nodes come in the order of first appearance.

        Examples:
            >>> import hierisk as hr
            >>> hr.Hierarchy.from_dict({"animal": {"pet": ["cat", "dog"]}, "plant": []}).nodes
            ('animal', 'pet', 'cat', 'dog', 'plant')
        """
        if not isinstance(children, Mapping):
            raise HieriskError(
                "from_dict needs a mapping of each parent to its children, "
                f"not a {type(children).__name__}"
            )
        met = list(_nested_labels(children))
        pairs = [(above[0], label) for above, label in met if above]
        return cls.from_edges(pairs, nodes=dict.fromkeys(label for _, label in met), rule=rule)

    @classmethod
    def from_networkx(cls, graph: DiGraph, *, rule: Rule | None = None) -> Hierarchy:
        """Build from a directed graph whose edges run from parent to child.

        The attributes that `to_networkx` writes are read, unless `rule` is given here.
        """
        if not (hasattr(graph, "is_directed") and graph.is_directed()):
            raise HieriskError(
                "from_networkx needs a directed networkx graph, with edges from parent to child, "
                f"not a {type(graph).__name__}"
            )
        bare = cls.from_edges(graph.edges(), nodes=graph.nodes)
        aliases = graph.graph.get("aliases", {})
        names, namespaces = (
            {node: str(value) for node, value in graph.nodes(data=key) if value is not None}
            for key in ("name", "namespace")
        )
        return cls(
            bare.nodes,
            bare.graph.edges,
            rule or graph.graph.get("rule", "and"),
            {alias: node for alias, node in aliases.items() if node in bare and alias not in bare},
            names,
            namespaces,
        )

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
        """The column of a node, which may be named by an alias, or in another case."""
        return self.resolver.locate(node, "the hierarchy has no node")

    def subhierarchy(self, nodes: Iterable[Hashable]) -> Hierarchy:
        """Only these nodes, in their present order, each still under the ancestors that remain."""
        if isinstance(nodes, str) or not isinstance(nodes, Iterable):
            raise HieriskError(f"subhierarchy needs a collection of nodes, not {nodes!r}")
        kept = np.zeros(len(self), dtype=bool)
        kept[[self.index(node) for node in nodes]] = True
        return _part(self, kept, self.graph.bridged_edges(kept))

    def cut(self, depth: int) -> Hierarchy:
        """The nodes down to `depth`. A root has depth 1, and a node that of its longest path."""
        if isinstance(depth, bool) or not isinstance(depth, Integral) or depth < 1:
            raise HieriskError(
                Option("depth"), f" must be a whole number of at least 1, not {depth!r}"
            )
        return induced(self, self.graph.depths <= depth)

    def to_networkx(self) -> DiGraph:
        """A `networkx.DiGraph` whose edges run from parent to child.

        Nodes carry the attributes `name` and `namespace`; the graph carries `rule` and `aliases`.
        """
        try:
            import networkx as nx
        except ImportError:
            raise HieriskError("to_networkx needs networkx: pip install networkx") from None
        graph = nx.DiGraph(rule=self._rule, aliases=dict(self._aliases))
        graph.add_nodes_from(self._nodes)
        graph.add_edges_from(self.edges)
        nx.set_node_attributes(graph, self._names, "name")
        nx.set_node_attributes(graph, self._namespaces, "namespace")
        return graph

    def encode(
        self, label_sets: Iterable[Hashable | Iterable[Hashable]], *, sparse: bool = False
    ) -> NDArray[np.bool_] | csr_array:
        """Each row's labels and all their ancestors. A row is a collection of labels, or one label.

        Returns:
            Bools of shape (rows, nodes): an array, or a `csr_array` if `sparse`.

        Examples:
            >>> import hierisk as hr
            >>> h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
            >>> h.encode(["dog", {"cat", "dog"}]).tolist()
            [[True, False, True], [True, True, True]]
        """
        from hierisk.spaces.propagate import close_upward  # loads numba

        closed = close_upward(self.resolver.indicate(label_sets), self.graph)
        return closed if sparse else closed.toarray()

    def is_valid(self, labels: LabelsLike) -> NDArray[np.bool_]:
        """Whether the on nodes of each row have the parents they need.

        Args:
            labels: 0 and 1 of shape (rows, nodes), or a list of sets of labels.

        Returns:
            Bools of shape (rows,).

        Examples:
            >>> import hierisk as hr
            >>> hr.Hierarchy.from_edges([("animal", "cat")]).is_valid([[1, 1], [0, 1]]).tolist()
            [True, False]
        """
        from hierisk.spaces.propagate import is_valid  # loads numba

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
        details = self._aliases, self._names, self._namespaces, self.elsewhere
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
    matrix, origin = as_matrix(data, what, None if h is None else checked_hierarchy(h))
    if h is None:
        h = flat_hierarchy(matrix.shape[1], origin.columns)
    return align(matrix, origin, h, what, fills=True), h, origin


def checked_hierarchy(h: Any) -> Hierarchy:
    if not isinstance(h, Hierarchy):
        are_scores = any(hasattr(h, name) for name in ("shape", "marginals")) or type(h) is list
        raise HieriskError(
            f"the hierarchy must be a Hierarchy, not {type(h).__name__}; "
            "make one with Hierarchy.from_edges, Hierarchy.from_paths or read_hierarchy",
            ". Mind the order: scores come first, as in decode(scores, h)" if are_scores else "",
        )
    return h


def flat_hierarchy(width: int, names: Sequence[Hashable] | None = None) -> Hierarchy:
    """Unrelated labels, named by their columns or else numbered."""
    return _numbered(width) if names is None else _named(*typed_names(names))


def induced(whole: Hierarchy, kept: Array, elsewhere: Iterable[Hashable] = ()) -> Hierarchy:
    """The nodes that the mask keeps, and the edges that have both ends among them."""
    edges = whole.graph.edges
    return _part(whole, kept, edges[kept[edges].all(axis=1)], elsewhere)


def _part(
    whole: Hierarchy, kept: Array, edges: Array, elsewhere: Iterable[Hashable] = ()
) -> Hierarchy:
    """It keeps the order, rule, names, namespaces and aliases of the whole."""
    nodes = whole.resolver.named(np.flatnonzero(kept))
    present = set(nodes)
    return Hierarchy(
        nodes,
        (np.cumsum(kept) - 1)[edges],
        whole.rule,
        {alias: node for alias, node in whole.aliases.items() if node in present},
        {node: name for node, name in whole.names.items() if node in present},
        {node: space for node, space in whole.namespaces.items() if node in present},
        elsewhere,
    )


def _nested_labels(top: Mapping[Any, Any]) -> Iterator[tuple[tuple[Hashable, ...], Hashable]]:
    """Each label after its parent, which is () at the top."""
    stack: list[tuple[tuple[Hashable, ...], Iterator[Any]]] = [((), iter(top.items()))]
    opened = set()  # a mapping may be shared, or hold itself
    while stack:
        above, entries = stack[-1]
        if (entry := next(entries, None)) is None:
            stack.pop()
            continue
        label, held = _checked_label(entry[0], "the mapping"), entry[1]
        yield above, label
        if held is not None and (label, id(held)) not in opened:
            opened.add((label, id(held)))
            stack.append(((label,), _entries(label, held)))


def _entries(parent: Hashable, held: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(held, str | bytes) or not isinstance(held, Iterable):
        raise HieriskError(
            f"{parent!r} maps to {held!r}, where a list of its children is needed; for a mapping "
            "of each child to its parent, pass the (parent, child) pairs to from_edges"
        )
    # The order of a set differs between runs, and that of the columns must not.
    items = sorted(held, key=str) if isinstance(held, set | frozenset) else held
    for item in [held] if isinstance(held, Mapping) else items:
        yield from item.items() if isinstance(item, Mapping) else [(item, None)]


def _evenly_spaced(paths: list[str], sep: str) -> tuple[list[str], str]:
    """The paths with their commonest spacing around every separator, and that separator."""
    text = "\0".join(paths)
    if not sep.strip() or (f" {sep}" not in text and f"{sep} " not in text):
        return paths, sep
    gap = re.compile(rf"(?<! ) *{re.escape(sep)} *|{re.escape(sep)} *")
    usual = Counter(gap.findall(text)).most_common(1)[0][0]
    return [usual.join(gap.split(path)) for path in paths], usual


def _parents_by_path(names: Sequence[str], sep: str) -> dict[str, str]:
    """Every path and ancestor in column order, each with its parent, or "" for a root."""
    listed = set(names)
    parent_of: dict[str, str] = {}
    for name in names:
        branch = [(name, name.rpartition(sep)[0])]
        while (above := branch[-1][1]) and above not in listed and above not in parent_of:
            branch.append((above, above.rpartition(sep)[0]))
        parent_of.update(reversed(branch))
    return parent_of


def _path_name(path: Any, sep: str, number: int) -> str:
    if isinstance(path, str) or not isinstance(path, Iterable):
        steps = str(path).split(sep)
    else:
        steps = [str(step) for step in path]
        if any(sep in step for step in steps):
            raise HieriskError(f"path {number}, {path!r}, holds {sep!r}; choose another sep")
    if path is None or not steps or not all(map(str.strip, steps)):
        raise HieriskError(f"path {number}, {path!r}, has an empty step")
    return sep.join(steps)


@lru_cache(maxsize=8)
def _numbered(width: int) -> Hierarchy:
    return Hierarchy(range(width), np.empty((0, 2), dtype=np.int64))


@lru_cache(maxsize=4)
def _named(names: tuple[Hashable, ...], types: tuple[type, ...]) -> Hierarchy:
    """`types` only tells apart names that are equal, such as 1 and 1.0."""
    return Hierarchy.from_edges((), nodes=names)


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
