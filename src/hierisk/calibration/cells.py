"""The pass that calibrates marginals, one row at a time so that its arrays stay in the cache.

A row's cells are the nodes that are worth a number of their own: a core that all rows share, then
its other listed nodes and their ancestors. They are closed upward, so passes along the hierarchy
need no others, however wide it is.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hierisk._core.arrays import Array, Matrix, compressed, csr, csr_parts, frozen, is_sparse, stack
from hierisk._core.jit import inlined_step, kernel, lowest_bit, step
from hierisk.spaces.graph import Graph

KNOTS = 5
SHARED, BY_MODEL = 3, KNOTS + 17
"""How many weights there are for all models together, and for each."""
LIFTED, _OWN, _CAPPED, _ABOVE, _BELOW, _TOTAL, _BEST, _SIZE = range(8)
"""The logits that a cell sees: of its own score, above and below it, and in its row."""
NO_SCORE = np.float32(-16.117)
"""Just above the logit of a score of 0."""

# A kernel's cache would not notice a change to a constant of another file.
_SUREST, _FARTHEST = 1e-7, np.float32(25)
_NO_PARENT = np.float32(99)
_ONE, _SPARE_WORDS = np.uint64(1), 8
_SHARE, _INTERCEPT, _SLOPE, _BY_SCORE, _USUAL = range(5)

Pairs = tuple[Array, Array]
"""The places of parents and of their children."""


class Core(NamedTuple):
    """The nodes that every row has, and the way up from the others."""

    nodes: Array
    bits: Array
    pairs: Array
    """(2, edges): parents and children by place in `nodes`, each after those below the child."""
    turn: Array
    """Each node's comes before its parents'. Those of the core lie past the end, and never come."""
    by_turn: Array
    parent_start: Array
    parents: Array
    shares: Array
    """One over each node's number of parents."""
    is_leaf: Array

    @classmethod
    def of(cls, nodes: Array | None, graph: Graph) -> Core:
        """These nodes and their ancestors. None is all nodes."""
        if nodes is None:
            return graph.remember("whole core", lambda: cls._of(np.arange(graph.size), graph))
        return graph.remember(("core", nodes.tobytes()), lambda: cls._of(np.unique(nodes), graph))

    @classmethod
    def _of(cls, nodes: Array, whole: Graph) -> Core:
        graph = whole.mandatory
        is_core = np.isin(np.arange(64 * (graph.size // 64 + 1)), nodes)
        edges = graph.edges_upward[is_core[graph.edges_upward[:, 1]]]
        if not is_core[edges].all():
            return cls._of(np.union1d(nodes, edges), whole)
        turn, links = graph.size - 1 - graph.rank, graph.links
        # They are spread over some words, so that marking one need not wait for the last.
        turn[nodes] = len(is_core) + 64 * (np.arange(len(nodes)) % _SPARE_WORDS)
        climb = np.searchsorted(nodes, edges.T), turn, links.order[::-1], links.parent_start
        bits = np.packbits(is_core, bitorder="little").view("<u8")
        singles = 1 / np.maximum(graph.parent_count, 1), graph.is_leaf
        return cls._make(
            [frozen(nodes, np.uint32), frozen(bits, np.uint64)]
            + [frozen(part, np.uint32) for part in (*climb, links.parents)]
            + [frozen(part, np.float32) for part in singles]
        )


class Model(NamedTuple):
    """The arrays of a `Logistic` and of `Scales`, and each node's least probability."""

    weights: Array
    by_node: Array
    lowest: Array
    knots: Array
    usual: Array
    least: Array

    @classmethod
    def of(cls, *singles: Array, least: Array) -> Model:
        return cls._make([*(frozen(each, np.float32) for each in singles), frozen(least, float)])


class Mix(NamedTuple):
    """What a cell's value is made of. Each part is made coherent by a mix of two repairs."""

    learnt: float = 0.0
    """The weight of the model's probability."""
    given: float = 0.0
    """The weight of the mean score."""
    lift: float = 1.0
    """For the scores, the share of raising the parents. The rest is lowering the children."""
    repairs: bool = True


NO_MODEL = Model.of(*(np.empty((0,) * rank) for rank in (1, 2, 1, 2, 2)), least=np.empty(0))
_NO_LOGITS, _NO_COLUMNS = np.empty((0, 0, 0), np.float32), frozen(np.empty(0), np.int32)


def sweep(
    scores: list[Matrix],
    cutoffs: Array,
    core: Core,
    mix: Mix,
    model: Model = NO_MODEL,
    logits: Array = _NO_LOGITS,
) -> tuple[Array, Array, Array]:
    """The values, nodes and row pointers of the cells, from each model's scores above its cutoff.

    `logits` is filled with what the cells see, if it is given: (models, 8, cells).
    """
    rows, size = scores[0].shape
    if any(map(is_sparse, scores)):
        entries = csr_parts(stack([compressed(matrix) for matrix in scores]))
    else:
        starts = frozen(np.arange(rows * len(scores) + 1) * size, np.int64)
        entries = starts, _NO_COLUMNS, frozen(stack(scores), np.float64).ravel()
    room = min(rows * size, rows * len(core.nodes) + len(entries[1]) + size)
    cells, done = (np.empty(room), np.empty(room, np.int32), np.zeros(rows + 1, np.int64)), 0
    given = *entries, frozen(cutoffs, np.float64), core, model, mix, logits
    while (done := _sweep(*given, *cells, done)) < rows:
        room = min(rows * size, 2 * room + size)
        cells = np.resize(cells[0], room), np.resize(cells[1], room), cells[2]
    values, nodes, pointers = cells
    # SciPy would widen the nodes to match wider pointers.
    pointers = pointers.astype(np.int32) if room < 2**31 else pointers
    return values[: pointers[-1]], nodes[: pointers[-1]], pointers


def coherent(scores: Matrix, graph: Graph, *, lifts: bool) -> Matrix:
    """The greatest over each node and its descendants, or else the least over its ancestors."""
    core, mix = Core.of(np.empty(0, int), graph), Mix(given=1.0, lift=float(lifts))
    return csr(*sweep([compressed(scores)], np.zeros(1), core, mix), graph.size)


@kernel
def _sweep(
    pointers: Array,
    columns: Array,
    scores: Array,
    cutoffs: Array,
    core: Core,
    model: Model,
    mix: Mix,
    logits: Array,
    values: Array,
    out_nodes: Array,
    starts: Array,
    first_row: int,
) -> int:
    """The models' rows lie one model after another, and dense ones have no `columns`.

    Returns the first row for which there was no room.
    """
    rows, models, size = len(starts) - 1, len(cutoffs), len(core.turn)
    waiting = np.zeros(len(core.bits) + _SPARE_WORDS, np.uint64)
    held = np.zeros(len(core.bits), np.uint64)
    # The core's pairs come last, since they lie above those of a row's other cells.
    pairs, end = np.empty((4, len(core.parents)), np.uint32), len(core.parents)
    below_core = end - core.pairs.shape[1]
    numbers, doubles = np.empty((2, size), np.uint32), np.empty((5, size), np.float64)
    nodes, place = numbers[0], numbers[1]
    given, least, mixed = doubles[0], doubles[1], doubles[2]
    seen = np.empty((8 * models, size), np.float32)
    of_nodes, sums = np.empty((_USUAL + models, size), np.float32), np.empty((2, size), np.float32)
    for cell in range(len(core.nodes)):
        nodes[cell], place[core.nodes[cell]] = core.nodes[cell], cell
    for pair in range(core.pairs.shape[1]):
        pairs[0, below_core + pair] = core.pairs[0, pair]
        pairs[1, below_core + pair] = core.pairs[1, pair]
    for row in range(first_row, rows):
        for each in range(models * (len(core.nodes) < size)):
            entries = slice(pointers[each * rows + row], pointers[each * rows + row + 1])
            _mark_listed(columns[entries], scores[entries], cutoffs[each], core.turn, waiting)
        count, edges = _walk_up(waiting, held, core, nodes, place, pairs[2], pairs[3])
        if starts[row] + count > len(values):
            return row
        parents, children = pairs[0, below_core - edges : end], pairs[1, below_core - edges : end]
        for pair in range(edges):
            parents[pair], children[pair] = place[pairs[2, pair]], pairs[3, pair]
        upward, repaired = (parents, children), (parents[: end * mix.repairs], children)
        _look_up(nodes[:count], len(core.nodes) * (row > first_row), core, model, of_nodes, least)
        for cell in range(count):
            mixed[cell], sums[0, cell], sums[1, cell] = 0, 0, 0
        for each in range(models):
            entries = slice(pointers[each * rows + row], pointers[each * rows + row + 1])
            total, top = _spread(
                columns[entries], scores[entries], cutoffs[each], place, given[:count]
            )
            own = seen[8 * each : 8 * each + 8]
            if mix.learnt or len(logits):
                _look_around(given[:count], total, top, upward, of_nodes[_SHARE], own)
            if mix.learnt:
                _weigh(count, own, of_nodes[_USUAL + each], seen[LIFTED], model, each, sums)
            if mix.given:
                _add_coherent(given[:count], repaired, mix.lift, mix.given / models, doubles[2:])
        if mix.learnt:
            _probabilities(sums, np.float32(models), of_nodes, least, given[:count])
            # Mixing the two simple repairs evenly takes far less time than the isotonic one.
            _add_coherent(given[:count], repaired, 0.5, mix.learnt, doubles[2:])
        for cell in range(count if mix.given and len(model.least) else 0):
            mixed[cell] = min(max(mixed[cell], least[cell]), 1.0)
        at = starts[row]
        starts[row + 1] = at + count
        _in_node_order(held, core.bits, place, mixed, out_nodes[at:], values[at:])
        for kind in range(8 * len(logits)):
            for cell in range(at, at + count):
                logits[kind // 8, kind % 8, cell] = seen[kind, place[out_nodes[cell]]]
    return rows


@inlined_step
def _mark(bits: Array, place: int) -> None:
    bits[np.uint32(place >> 6)] |= _ONE << np.uint64(place & 63)


@step
def _mark_listed(columns: Array, scores: Array, cutoff: float, turn: Array, waiting: Array) -> None:
    for entry in range(len(scores)):
        if scores[entry] > cutoff:
            _mark(waiting, turn[np.uint32(columns[entry] if len(columns) else entry)])


@step
def _walk_up(
    waiting: Array,
    held: Array,
    core: Core,
    nodes: Array,
    place: Array,
    parents: Array,
    children: Array,
) -> tuple[int, int]:
    """Empty the turns in `waiting`, with their ancestors, into `nodes` and the bits of `held`.

    It lists each edge as a parent's node and a child's place, and counts the cells and the edges.
    """
    count, edges = np.uint64(len(core.nodes)), np.uint64(0)
    for word in range(len(held)):
        while waiting[word]:
            node = core.by_turn[np.uint64(64 * word + lowest_bit(waiting[word]))]
            waiting[word] &= waiting[word] - _ONE
            _mark(held, node)
            for edge in range(core.parent_start[node], core.parent_start[node + _ONE]):
                _mark(waiting, core.turn[core.parents[edge]])
                parents[edges], children[edges] = core.parents[edge], count
                edges += _ONE
            nodes[count], place[node] = node, count
            count += _ONE
    return int(np.int64(count)), int(np.int64(edges))


@step
def _look_up(
    nodes: Array, first: int, core: Core, model: Model, of_nodes: Array, least: Array
) -> None:
    """What the cells from `first` on have in any row."""
    for cell in range(np.uint64(first), np.uint64(len(nodes))):
        node = nodes[cell]
        of_nodes[_SHARE, cell] = core.shares[node]
        if len(model.least):
            as_leaf = model.weights[2] * core.is_leaf[node]
            of_nodes[_INTERCEPT, cell] = model.by_node[0, node] + as_leaf
            of_nodes[_SLOPE, cell] = model.by_node[1, node]
            of_nodes[_BY_SCORE, cell], least[cell] = model.by_node[2, node], model.least[node]
    for each in range(len(model.usual)):
        usual, found = model.usual[each], of_nodes[_USUAL + each]
        for cell in range(np.uint64(first), np.uint64(len(nodes))):
            found[cell] = usual[nodes[cell]]


@step
def _spread(
    columns: Array, scores: Array, cutoff: float, place: Array, given: Array
) -> tuple[float, float]:
    """Write a row's scores into its cells. Returns their sum and the highest."""
    total = top = 0.0
    for cell in range(len(given)):
        given[cell] = 0
    for entry in range(len(scores)):
        if scores[entry] > cutoff:
            given[place[np.uint32(columns[entry] if len(columns) else entry)]] = scores[entry]
            total, top = total + scores[entry], max(top, scores[entry])
    return total, top


@step
def _look_around(
    given: Array, size: float, top: float, pairs: Pairs, shares: Array, seen: Array
) -> None:
    """`_TOTAL` is of the scores from each cell down. Each of a node's parents takes a share."""
    own, lifted, capped = seen[_OWN], seen[LIFTED], seen[_CAPPED]
    above, below, total = seen[_ABOVE], seen[_BELOW], seen[_TOTAL]
    parents, children = pairs
    for cell in range(len(given)):
        own[cell], total[cell] = _odds(given[cell]), given[cell]
    # Apart from the doubles, twice as many cells fit in a vector.
    for cell in range(len(given)):
        own[cell] = capped[cell] = _log(own[cell])
        above[cell], below[cell] = _NO_PARENT, -_NO_PARENT
    for edge in range(len(parents)):
        parent, child = parents[edge], children[edge]
        below[parent] = max(below[parent], max(own[child], below[child]))
        total[parent] += total[child] * shares[child]
    of_size, of_top = _log(np.float32(size + 0.1)), _log(_odds(top))
    for cell in range(len(given)):
        lifted[cell] = max(own[cell], below[cell])
        total[cell] = _log(total[cell] + np.float32(_SUREST))
        seen[_SIZE, cell], seen[_BEST, cell] = of_size, of_top
    for edge in range(len(parents)):
        down = np.uint64(len(parents) - 1 - edge)
        parent, child = parents[down], children[down]
        above[child] = min(above[child], lifted[parent])
        capped[child] = min(capped[child], capped[parent])


@inlined_step
def features(
    seen: Array,
    cell: Any,
    typical: Any,
    least: Any,
    knots: Any,
    first: Any,
    first_centred: Any,
    greater: Any,
) -> tuple[Any, ...]:
    """One model's features, for one cell in a kernel or for a slice of them in Python.

    The first two go with weights that the models share. `first` is the first model's logit, and
    `first_centred` is that less its middle knot, or 0 for the first model itself.
    `greater` is `max` or `np.maximum`, which is slow in a kernel.
    """
    zero, one = np.float32(0), np.float32(1)
    z, size = greater(seen[LIFTED, cell], least), seen[_SIZE, cell]
    centred, absent = (
        (z - knots[KNOTS // 2]) * np.float32(0.25),
        one * (seen[LIFTED, cell] <= NO_SCORE),
    )
    # Where all scores are equal, `least` is the best too, however either was rounded.
    best = greater(seen[_BEST, cell], least)
    is_best = (z >= best) | (best < least + np.float32(1e-5))
    return (
        z,
        one * (seen[_ABOVE, cell] == _NO_PARENT),
        greater(seen[_OWN, cell], least) - z,
        greater(seen[_CAPPED, cell], least) - z,
        greater(seen[_BELOW, cell], least) - z,
        (greater(seen[_ABOVE, cell], least) - z) * (seen[_ABOVE, cell] < _NO_PARENT),
        greater(seen[_TOTAL, cell], min(least, zero)) + greater(-z, zero),
        typical,
        typical * centred,
        size,
        size * centred,
        best,
        z - best,
        one * is_best,
        absent,
        absent * typical,
        absent * size,
        z - first,
        centred * first_centred,
        greater(z - knots[0], zero),
        greater(z - knots[1], zero),
        greater(z - knots[2], zero),
        greater(z - knots[3], zero),
        greater(z - knots[4], zero),
    )


@step
def _weigh(
    count: int, seen: Array, usual: Array, firsts: Array, model: Model, each: int, sums: Array
) -> None:
    """Add one model's logit and weighted features to the two `sums`."""
    of_logit = model.weights[0] / np.float32(len(model.lowest))
    of_root = model.weights[1] / np.float32(len(model.lowest))
    w, k = model.weights[SHARED + each * BY_MODEL :], model.knots[each]
    least, knots = model.lowest[each], (k[0], k[1], k[2], k[3], k[4])
    least_first, middle, is_later = model.lowest[0], model.knots[0, KNOTS // 2], each > 0
    logits, totals = sums[0], sums[1]
    for cell in range(count):
        first = max(firsts[cell], least_first)
        x = features(seen, cell, usual[cell], least, knots, first, (first - middle) * is_later, max)
        total = of_logit * x[0] + of_root * x[1] + w[0] * x[2] + w[1] * x[3]
        # A loop over the tuple would not vectorise.
        total += _dot(w[2:], x[4:8]) + _dot(w[6:], x[8:12]) + _dot(w[10:], x[12:16])
        total += _dot(w[14:], x[16:20]) + _dot(w[18:], x[20:])
        logits[cell] += x[0]
        totals[cell] += total


@inlined_step
def _dot(w: Array, x: tuple[Any, ...]) -> Any:
    return (w[0] * x[0] + w[1] * x[1]) + (w[2] * x[2] + w[3] * x[3])


@step
def _probabilities(sums: Array, models: Any, of_nodes: Array, least: Array, found: Array) -> None:
    logits, totals = sums[0], sums[1]
    for cell in range(len(found)):
        logit = logits[cell] / models
        odds = _exp(logit)
        own = of_nodes[_SLOPE, cell] * logit + of_nodes[_INTERCEPT, cell]
        own += of_nodes[_BY_SCORE, cell] * odds / (np.float32(1) + odds)
        totals[cell] = min(max(totals[cell] + own, -_FARTHEST), _FARTHEST)
    for cell in range(len(found)):
        totals[cell] = _exp(totals[cell])
    for cell in range(len(found)):
        found[cell] = max(totals[cell] / (1.0 + totals[cell]), least[cell])


@step
def _add_coherent(values: Array, pairs: Pairs, lift: float, weight: float, sums: Array) -> None:
    """Add to `sums[0]`. The other two rows are for working in."""
    (parents, children), mixed, lifted, capped = pairs, sums[0], sums[1], sums[2]
    for cell in range(len(values)):
        lifted[cell] = capped[cell] = values[cell]
    for up in range(len(parents)):
        down = np.uint64(len(parents) - 1 - up)
        lifted[parents[up]] = max(lifted[parents[up]], lifted[children[up]])
        capped[children[down]] = min(capped[parents[down]], capped[children[down]])
    for cell in range(len(values)):
        mixed[cell] += weight * (lift * lifted[cell] + (1 - lift) * capped[cell])


@step
def _in_node_order(
    held: Array, core: Array, place: Array, mixed: Array, nodes: Array, values: Array
) -> None:
    """Write out the cells that have a bit in `core` or in `held`, which is emptied."""
    count = np.uint64(0)
    for word in range(len(held)):
        bits, held[word] = held[word] | core[word], 0
        while bits:
            node = np.uint64(64 * word + lowest_bit(bits))
            nodes[count], values[count] = node, mixed[place[node]]
            bits, count = bits & (bits - _ONE), count + _ONE


# numba calls the C library for each logarithm and exponential. These vectorise, and are right to
# about 2e-7 in single precision.
_LOG_2, _ROOT_OF_HALF = np.float32(np.log(2)), np.float32(0.5**0.5).view(np.int32)
_LOG_2_HIGH, _LOG_2_LOW = np.float32(355 / 512), np.float32(np.log(2) - 355 / 512)
_ATANH = tuple(np.float32(2 / power) for power in (1, 3, 5, 7, 9))
_TAYLOR = tuple(np.float32(1 / factorial) for factorial in (1, 2, 6, 24, 120, 720))


@inlined_step
def _odds(probability: float) -> Any:
    return np.float32(probability + _SUREST) / np.float32((1 + _SUREST) - probability)


@inlined_step
def _log(x: Any) -> Any:
    """Of x = m 2^power, where m is near 1 and log m = 2 atanh((m - 1) / (m + 1))."""
    bits, c = np.float32(x).view(np.int32), _ATANH
    power = np.int32(np.int32(bits - _ROOT_OF_HALF) >> 23)
    m = np.int32(bits - (power << 23)).view(np.float32)
    s = (m - np.float32(1)) / (m + np.float32(1))
    t = s * s
    return np.float32(power) * _LOG_2 + s * (c[0] + t * (c[1] + t * (c[2] + t * (c[3] + t * c[4]))))


@inlined_step
def _exp(x: Any) -> Any:
    """Of x = power log 2 + r, for x between -87 and 87."""
    power, c = np.floor(x * (np.float32(1) / _LOG_2) + np.float32(0.5)), _TAYLOR
    r = x - power * _LOG_2_HIGH - power * _LOG_2_LOW
    series = c[0] + r * (c[0] + r * (c[1] + r * (c[2] + r * (c[3] + r * (c[4] + r * c[5])))))
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)
