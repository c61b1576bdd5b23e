"""Exact Hamming decoding against a plain threshold, OR-Tools' max-flow and HiGHS."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from common import (
    SCORE_SETS,
    best_times,
    data_folder,
    edge_columns,
    highs_solver,
    load_scores,
    options,
    peer_risks,
    publish,
    some_rows,
    timings,
)

import hierisk as hr

MISSES = (1, 4)
MAX_SIZE = 10
# OR-Tools takes whole capacities. The scores have four decimals, so nothing is rounded away.
CAPACITY_SCALE = 10_000


def max_flow_solver(h):
    """A function from weights to their best closure's total. The graph is built only once."""
    from ortools.graph.python import max_flow  # Scripts that borrow the cases do without it.

    parents, children = edge_columns(h)
    nodes = np.arange(len(h.nodes))
    source, sink = len(nodes), len(nodes) + 1
    graph = max_flow.SimpleMaxFlow()
    graph.add_arcs_with_capacity(children, parents, np.full_like(parents, 2**40))
    tails = np.concatenate([np.full_like(nodes, source), nodes])
    heads = np.concatenate([nodes, np.full_like(nodes, sink)])
    terminal_arcs = graph.add_arcs_with_capacity(tails, heads, np.zeros_like(tails))

    def solve(weights):
        whole = np.rint(weights * CAPACITY_SCALE).astype(np.int64)
        graph.set_arcs_capacity(terminal_arcs, np.concatenate([whole, -whole]).clip(0))
        graph.solve(source, sink)
        return weights[[node for node in graph.get_source_side_min_cut() if node < source]].sum()

    return solve


def decoder(scores, h, miss, n_jobs=1):
    call = partial(hr.decode, scores, h, loss=hr.losses.Hamming(miss=miss), n_jobs=n_jobs)
    call()  # Compiles, or loads the cache.
    return call


def threshold_on_two_threads(scores, threshold):
    """How far the memory lets a second core help."""
    labels = np.empty(scores.shape, dtype=bool)
    halves = np.array_split(scores, 2), [threshold] * 2, np.array_split(labels, 2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(np.greater, *halves))


def against_threshold(scores, h, miss, repeats):
    calls = {
        "threshold": lambda: scores > 1 / (1 + miss),
        "split threshold": partial(threshold_on_two_threads, scores, 1 / (1 + miss)),
        1: decoder(scores, h, miss),
        2: decoder(scores, h, miss, n_jobs=2),
    }
    seconds = best_times(calls, repeats)
    return {
        "Rows": f"{len(scores):,}",
        "Type": scores.dtype,
        "miss": miss,
        "`scores > t`, ms": f"{seconds['threshold'] * 1e3:.1f}",
        "1 thread, ms": f"{seconds[1] * 1e3:.1f}",
        "Times the threshold": f"{seconds[1] / seconds['threshold']:.1f}",
        "2 threads, ms": f"{seconds[2] * 1e3:.1f}",
        "Speed-up": f"{seconds[1] / seconds[2]:.2f}",
        "Speed-up of the threshold": f"{seconds['threshold'] / seconds['split threshold']:.2f}",
    }


def against_peers(scores, sample, h, miss, repeats):
    """hierisk decodes all of `scores`, and each peer the rows of `sample`."""
    solvers = {"OR-Tools": max_flow_solver(h), "HiGHS": highs_solver(h)}
    peers = {name: partial(peer_risks, solve, sample, miss) for name, solve in solvers.items()}
    our_risks = decoder(sample, h, miss)().risk
    for name, call in peers.items():
        np.testing.assert_allclose(call(), our_risks, rtol=1e-7, err_msg=f"{name} disagrees")
    seconds = best_times({"hierisk": decoder(scores, h, miss), **peers}, repeats)
    ours = seconds["hierisk"] / len(scores)
    row = {"miss": miss, "hierisk, µs per row": f"{ours * 1e6:.2f}"}
    for name in peers:
        theirs = seconds[name] / len(sample)
        row[f"{name}, µs per row"] = f"{theirs * 1e6:,.0f}"
        row[f"{name} / hierisk"] = f"{theirs / ours:,.0f}"
    return row


def size_limit(scores, h, miss, repeats):
    ours = partial(decoder(scores, h, miss), constraints=hr.constraints.Size(max=MAX_SIZE))
    theirs = partial(peer_risks, highs_solver(h, MAX_SIZE), scores, miss)
    np.testing.assert_allclose(theirs(), ours().risk, rtol=1e-7, err_msg="HiGHS disagrees")
    seconds = best_times({"hierisk": ours, "HiGHS": theirs}, repeats)
    binds = decoder(scores, h, miss)().labels.sum(axis=1) > MAX_SIZE
    return {
        "miss": miss,
        "Rows": len(scores),
        "Limit binds": f"{binds.mean():.0%}",
        **{f"{name}, µs per row": f"{s / len(scores) * 1e6:,.1f}" for name, s in seconds.items()},
        "HiGHS / hierisk": f"{seconds['HiGHS'] / seconds['hierisk']:,.0f}",
    }


def worst_case(quick):
    """Independent uniform scores. At miss 1 half the weights are positive, and at miss 3 most."""
    for name, file in (
        ("go-basic", "go-basic-2021-12-15.obo.gz"),
        ("WordNet", "wordnet_is_a.txt.gz"),
    ):
        h = hr.read_hierarchy(data_folder() / "hierarchies" / file)
        scores = np.random.default_rng(0).random((1 if quick else 5, len(h))).round(4)
        solve = max_flow_solver(h)
        for miss in (1, 3):
            ours, theirs = decoder(scores, h, miss), partial(peer_risks, solve, scores, miss)
            np.testing.assert_allclose(theirs(), ours().risk, rtol=1e-9)
            seconds = best_times({"ours": ours, "theirs": theirs}, 1 if quick else 3)
            yield {
                "Hierarchy": name,
                "miss": miss,
                "hierisk, ms per row": f"{seconds['ours'] / len(scores) * 1e3:.1f}",
                "OR-Tools, ms per row": f"{seconds['theirs'] / len(scores) * 1e3:.1f}",
                "OR-Tools / hierisk": f"{seconds['theirs'] / seconds['ours']:.1f}",
            }


def tiled_sets(quick):
    for name in SCORE_SETS:
        scores, h = load_scores(name)
        copies = 1 if quick else math.ceil(30_000_000 / scores.size)
        yield name, scores, np.tile(scores, (copies, 1)), h


def main():
    quick = options(__doc__).parse_args().quick
    sample_rows, size_rows, repeats = (4, 2, 1) if quick else (24, 100, 5)
    rows = [
        {"Set": name} | against_threshold(tiled.astype(dtype), h, miss, 1 if quick else 15)
        for name, _, tiled, h in tiled_sets(quick)
        for dtype, miss in product((np.float64, np.float32), MISSES)
    ]
    publish("speed", "threshold", timings(rows))
    scores, h = load_scores("eisen_FUN")
    sample = some_rows(scores, size_rows)
    rows = [size_limit(sample, h, miss, min(repeats, 2)) for miss in (*MISSES, 16)]
    publish("solvers", "size", timings(rows, "scipy"))
    rows = [
        {"Set": name} | against_peers(tiled, some_rows(scores, sample_rows), h, miss, repeats)
        for name, scores, tiled, h in tiled_sets(quick)
        for miss in MISSES
    ]
    publish("solvers", "closures", timings(rows, "scipy", "ortools"))
    publish("solvers", "worst case", timings(worst_case(quick), "ortools"))


if __name__ == "__main__":
    main()
