"""Values, labels and distances carried along the edges of a graph. Importing it loads numba."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array, Matrix, csr, csr_parts, dense, frozen, indicator, is_sparse
from hierisk._core.jit import inlined_step, kernel
from hierisk.spaces.graph import Graph, Links

_ESTIMATES = 32


class Ancestry(NamedTuple):
    """Node i has its main parent's lineage above it, and `others[start[i]:start[i + 1]]`."""

    order: Array
    main_parent: Array
    """Each node's main parent, or -1 for a root."""
    start: Array
    others: Array


def lift(values: Matrix, graph: Graph) -> Matrix:
    """Each node's maximum over itself and its descendants. Sparse values must not be negative."""
    if not is_sparse(values):
        return _lift_dense(np.array(values, dtype=np.float64, order="C"), graph.edges_upward)
    return csr(*_lift_sparse(*csr_parts(values), graph.links), graph.size)


def close_upward(labels: Matrix, graph: Graph) -> Matrix:
    """The labels with all their ancestors."""
    if is_sparse(labels):
        lifted = lift(labels, graph)
        return indicator(lifted.indptr, lifted.indices, graph.size)
    return _lift_dense(np.array(labels, dtype=bool, order="C"), graph.edges_upward)


def close_downward(labels: Matrix, graph: Graph) -> Matrix:
    """Sparse labels with all their descendants."""
    closed = newest = sparse.csr_array(labels, dtype=bool)
    to_children = graph.parent_matrix.T.astype(bool)
    while newest.nnz:
        newest = (newest @ to_children) > closed
        closed = closed + newest
    return sparse.csr_array(closed).sorted_indices()


def complete(labels: Matrix, graph: Graph) -> Matrix:
    """Sparse labels in which each invalid row has gained its ancestors."""
    # Under the rule "or" a valid row need not hold all its ancestors, and must stay as it is.
    if not (valid := is_valid(labels, graph)).all():
        labels = sparse.csr_array(labels + close_upward(labels, graph).multiply(~valid[:, None]))
        labels.eliminate_zeros()
    return labels


def cap(values: Array, graph: Graph) -> Array:
    """Each node's minimum over itself and its ancestors."""
    return _cap(np.array(values, dtype=np.float64, order="C"), graph.links, False)


def widest_paths(values: Array, graph: Graph) -> Array:
    """The least threshold at which pruning from the top loses each node."""
    return _cap(np.array(values, dtype=np.float64, order="C"), graph.links, graph.any_parent)


def reachable(labels: Array, graph: Graph) -> Array:
    """The largest valid subset of each row: what pruning from the top leaves."""
    return widest_paths(labels, graph) > 0


def over_parents(values: Array, graph: Graph, combine: np.ufunc, at_root: float) -> Array:
    """For each node, its parents' values combined; `at_root` where there are none."""
    if combine in (np.minimum, np.maximum) and values.dtype == np.float64 and not graph.is_forest:
        return _extreme_parent(frozen(values), graph.links, combine is np.maximum, float(at_root))
    combined = values.take(graph.first_parent, axis=1)
    combined[:, graph.is_root] = at_root
    several = np.flatnonzero(graph.parent_count > 1)
    if len(several):
        joins = graph.parent_matrix[several]
        combined[:, several] = combine.reduceat(values[:, joins.indices], joins.indptr[:-1], axis=1)
    return combined


def is_valid(labels: Matrix, graph: Graph) -> Array:
    if is_sparse(labels):
        pointers, columns, _ = csr_parts(labels)
        return _valid_sparse(pointers, columns, graph.links, graph.any_parent)
    return _valid_dense(frozen(dense(labels, bool)), graph.links, graph.any_parent)


def branch_ends(labels: Array, graph: Graph) -> Array:
    """The on nodes that have no on child."""
    return _branch_ends(frozen(labels, bool), graph.links)


def split_costs(graph: Graph) -> Array:
    """A cost of 1, split among the roots and then by each node among its children."""
    return _split_costs(graph.links, 1 / max(1, int(graph.is_root.sum())))


def ancestor_sums(values: Array, graph: Graph) -> Array:
    """Each node's sum over itself and its ancestors, each once however many paths lead to it."""
    return _fold(frozen(values, np.float64), ancestry_of(graph), False)


def ancestor_products(values: Array, graph: Graph) -> Array:
    return _fold(frozen(values, np.float64), ancestry_of(graph), True)


def descendant_sums(values: Array, graph: Graph, nodes: Array | None = None) -> Array:
    """Each node's sum over itself and its descendants, each once.

    `nodes` has the node of each column of `values`, or -1, if they are not all nodes in order.
    """
    nodes = np.arange(graph.size) if nodes is None else nodes
    sums, given = np.zeros((len(values), graph.size)), frozen(values, np.float64)
    _fold_upward(given, frozen(nodes, np.int64), ancestry_of(graph), sums)
    return sums


def lineages(nodes: Array, graph: Graph) -> Matrix:
    """One sparse row for each of `nodes`: the node and its ancestors. The node -1 has none."""
    pointers = np.concatenate([[0], np.cumsum(nodes >= 0)])
    return close_upward(indicator(pointers, nodes[nodes >= 0], graph.size), graph)


def ancestry_of(graph: Graph) -> Ancestry:
    return graph.remember("ancestry", lambda: _ancestry(graph))


def _ancestry(graph: Graph) -> Ancestry:
    main_parent, owners, others = graph.first_parent, *np.empty((2, 0), np.int32)
    if not graph.is_forest:
        main_parent = _parents_with_most_ancestors(graph)
        owners, others = _other_ancestors(graph.links, main_parent)
    start = np.append(0, np.cumsum(np.bincount(owners, minlength=graph.size)))
    others = others[np.argsort(owners, kind="stable")]
    return Ancestry(graph.links.order, main_parent, frozen(start), frozen(others))


def _parents_with_most_ancestors(graph: Graph) -> Array:
    """By an estimate: the more ancestors, the lower the least of their random numbers."""
    random = np.random.default_rng(0)
    least = sum(cap(random.random((1, graph.size)), graph)[0] for _ in range(_ESTIMATES))
    above, below = graph.edges.T
    by_merit = above[np.lexsort((-graph.rank[above], np.take(least, above), below))]
    chosen = np.append(by_merit, -1)[graph.links.parent_start[:-1]]
    return frozen(np.where(graph.is_root, -1, chosen), np.int32)


@kernel
def _lift_dense(values: Array, edges_upward: Array) -> Array:
    for row in values:
        for edge in range(len(edges_upward)):
            parent, child = edges_upward[edge, 0], edges_upward[edge, 1]
            row[parent] = max(row[parent], row[child])
    return values


@kernel
def _extreme_parent(values: Array, links: Links, greatest: bool, at_root: float) -> Array:
    combined = np.empty(values.shape)
    for row, own in enumerate(values):
        for node in range(len(own)):
            first, last = links.parent_start[node], links.parent_start[node + 1]
            best = own[links.parents[first]] if first < last else at_root
            for edge in range(first + 1, last):
                other = own[links.parents[edge]]
                best = max(best, other) if greatest else min(best, other)
            combined[row, node] = best
    return combined


@kernel
def _branch_ends(labels: Array, links: Links) -> Array:
    ends = labels.copy()
    for row in range(len(labels)):
        for node in range(labels.shape[1]):
            if labels[row, node]:
                for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                    ends[row, links.parents[edge]] = False
    return ends


@kernel
def _cap(values: Array, links: Links, any_parent: bool) -> Array:
    for row in values:
        for node in links.order:
            first, last = links.parent_start[node], links.parent_start[node + 1]
            limit = row[links.parents[first]] if first < last else np.inf
            for edge in range(first + 1, last):
                other = row[links.parents[edge]]
                limit = max(limit, other) if any_parent else min(limit, other)
            row[node] = min(row[node], limit)
    return values


@kernel
def _lift_sparse(
    pointers: Array, columns: Array, values: Array, links: Links
) -> tuple[Array, Array, Array]:
    size = len(links.order)
    lifted, reached = np.zeros(size), np.empty(size, np.int32)
    out_pointers = np.zeros(len(pointers), np.int64)
    out_columns = np.empty(2 * len(columns) + size, np.int32)
    out_values = np.empty(len(out_columns))
    for row in range(len(pointers) - 1):
        first, count = pointers[row], 0
        # From the largest value down, so that each ancestor is settled when first reached.
        for entry in first + np.argsort(-values[first : pointers[row + 1]]):
            if values[entry] <= 0 or lifted[columns[entry]] > 0:
                continue
            done, reached[count] = count, columns[entry]
            lifted[columns[entry]] = values[entry]
            count += 1
            while done < count:
                node = reached[done]
                done += 1
                for edge in range(links.parent_start[node], links.parent_start[node + 1]):
                    parent = links.parents[edge]
                    if lifted[parent] == 0:
                        lifted[parent], reached[count] = values[entry], parent
                        count += 1
        end = out_pointers[row]
        if end + count > len(out_columns):
            out_columns = np.concatenate((out_columns, out_columns))
            out_values = np.concatenate((out_values, out_values))
        reached[:count].sort()
        for node in reached[:count]:
            out_columns[end], out_values[end] = node, lifted[node]
            lifted[node] = 0
            end += 1
        out_pointers[row + 1] = end
    total = out_pointers[-1]
    return out_values[:total].copy(), out_columns[:total].copy(), out_pointers


@inlined_step
def _is_supported(node: int, on: Array, links: Links, any_parent: bool) -> bool:
    first, last = links.parent_start[node], links.parent_start[node + 1]
    count = 0
    for edge in range(first, last):
        count += on[links.parents[edge]]
    return count == last - first or (any_parent and count > 0)


@kernel
def _valid_dense(labels: Array, links: Links, any_parent: bool) -> Array:
    valid = np.ones(len(labels), np.bool_)
    for row, on in enumerate(labels):
        for node in range(len(on)):
            if on[node] and not _is_supported(node, on, links, any_parent):
                valid[row] = False
                break
    return valid


@kernel
def _valid_sparse(pointers: Array, columns: Array, links: Links, any_parent: bool) -> Array:
    valid = np.ones(len(pointers) - 1, np.bool_)
    on = np.zeros(len(links.order), np.bool_)
    for row in range(len(valid)):
        nodes = columns[pointers[row] : pointers[row + 1]]
        for node in nodes:
            on[node] = True
        for node in nodes:
            valid[row] &= _is_supported(node, on, links, any_parent)
        for node in nodes:
            on[node] = False
    return valid


@kernel
def _split_costs(links: Links, root_cost: float) -> Array:
    costs = np.zeros(len(links.order))
    for node in links.order:
        if links.parent_start[node] == links.parent_start[node + 1]:
            costs[node] = root_cost
        first, last = links.child_start[node], links.child_start[node + 1]
        for edge in range(first, last):
            costs[links.children[edge]] += costs[node] / (last - first)
    return costs


@kernel
def _other_ancestors(links: Links, main_parent: Array) -> tuple[Array, Array]:
    """Pairs of a node and an ancestor that its main parent does not account for.

    A walk through the tree of main parents keeps the ancestors of the node at hand marked, so the
    time is in proportion to the pairs found.
    """
    size = len(main_parent)
    marked, first_pair = np.zeros(size, np.bool_), np.zeros(size, np.int64)
    owners, others = [np.int64(0) for _ in range(0)], [np.int64(0) for _ in range(0)]
    waiting = [np.int64(node) for node in range(size) if main_parent[node] < 0]
    while waiting:
        node = waiting.pop()
        if marked[node]:  # on the way back
            marked[node] = False
            while first_pair[node] < len(others) and owners[first_pair[node]] == node:
                marked[others[first_pair[node]]] = False
                first_pair[node] += 1
            continue
        marked[node], first_pair[node] = True, len(others)
        done, below = len(others), node
        while below >= 0:
            for edge in range(links.parent_start[below], links.parent_start[below + 1]):
                if not marked[links.parents[edge]]:
                    marked[links.parents[edge]] = True
                    owners.append(node)
                    others.append(np.int64(links.parents[edge]))
            below = others[done] if done < len(others) else np.int64(-1)
            done += 1
        waiting.append(node)
        for edge in range(links.child_start[node], links.child_start[node + 1]):
            if main_parent[links.children[edge]] == node:
                waiting.append(np.int64(links.children[edge]))
    return np.array(owners, np.int32), np.array(others, np.int32)


@kernel
def _fold(values: Array, ancestry: Ancestry, multiply: bool) -> Array:
    order, main_parent, start, others = ancestry
    folded = np.empty(values.shape)
    for row in range(len(values)):
        own, out = values[row], folded[row]
        for node in order:
            total, parent = own[node], main_parent[node]
            if parent >= 0:
                total = total * out[parent] if multiply else total + out[parent]
            for entry in range(start[node], start[node + 1]):
                total = total * own[others[entry]] if multiply else total + own[others[entry]]
            out[node] = total
    return folded


@kernel
def _fold_upward(values: Array, nodes: Array, ancestry: Ancestry, sums: Array) -> None:
    order, main_parent, start, others = ancestry
    extra = np.zeros(len(order))
    for row in range(len(values)):
        given, below = values[row], sums[row]
        for column in range(len(nodes)):
            if nodes[column] >= 0:
                below[np.uint32(nodes[column])] = given[column]
        for place in range(len(order) - 1, -1, -1):
            node = np.uint32(order[np.uint32(place)])
            if main_parent[node] >= 0:
                below[np.uint32(main_parent[node])] += below[node]
            if len(others):
                for entry in range(start[node], start[node + 1]):
                    extra[others[entry]] += below[node]
                below[node], extra[node] = below[node] + extra[node], 0
