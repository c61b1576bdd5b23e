"""Exact Hamming decoding against a plain threshold, OR-Tools' max-flow and HiGHS."""

import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from common import (
    SCORE_SETS,
    best_times,
    edge_columns,
    hardware,
    highs_solver,
    load_scores,
    options,
    peer_risks,
    publish,
    some_rows,
    table,
)
from scipy import sparse

import hierisk as hr

MISSES = (1, 4)
K_BEST_ROWS = 200
# OR-Tools takes whole capacities. The scores have four decimals, so nothing is rounded away.
CAPACITY_SCALE = 10_000
FIRST_CALL = """
import time
start = time.perf_counter()
import hierisk as hr
h = hr.Hierarchy.from_edges([(0, 1), (0, 2), (1, 3), (2, 3)])
hr.decode([[0.9, 0.4, 0.4, 0.9]], h)
print(time.perf_counter() - start)
"""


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


def some_pins(scores, h):
    """Two required and two forbidden labels a row, drawn at random so that they do not clash."""
    rng, nodes = np.random.default_rng(0), np.array(h.nodes)
    require = [set(row) for row in rng.choice(nodes, (len(scores), 2)).tolist()]
    needed = h.encode(require)
    return require, [set(rng.choice(nodes[~row], 2).tolist()) for row in needed]


def against_no_pins(name, scores, copies, h, repeats):
    """The pins of the distinct rows are repeated with them."""
    sets = dict(zip(("require", "forbid"), (p * copies for p in some_pins(scores, h)), strict=True))
    marks = {key: h.resolver.indicate(given) for key, given in sets.items()}
    forms = {"sets": sets, "sparse": marks, "bools": {k: m.toarray() for k, m in marks.items()}}
    tiled = np.tile(scores, (copies, 1))
    for kind, rows in {"dense": tiled, "sparse": sparse.csr_array(tiled)}.items():
        plain = decoder(rows, h, miss=1)
        calls = {"none": plain} | {form: partial(plain, **pins) for form, pins in forms.items()}
        calls["k"] = partial(decoder(rows[:K_BEST_ROWS], h, miss=1), k=5)
        seconds = best_times(calls, repeats)
        yield {
            "Set": name,
            "Scores": kind,
            "No pins, µs per row": f"{seconds['none'] / len(tiled) * 1e6:.2f}",
            **{
                f"Ratio with pins as {form}": f"{seconds[form] / seconds['none']:.1f}"
                for form in forms
            },
            "`k=5`, ms per row": f"{seconds['k'] / K_BEST_ROWS * 1e3:.2f}",
        }


def publish_pins_table(quick):
    rows = [
        row
        for name, scores, tiled, h in tiled_sets(quick)
        for row in against_no_pins(name, scores, len(tiled) // len(scores), h, 1 if quick else 5)
    ]
    publish("hamming", "pins", table(rows))


def first_calls():
    """Import and decode one row in a new process, twice over one cache that starts empty."""
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", FIRST_CALL], {"NUMBA_CACHE_DIR": cache}
        for state in ("cold", "warm"):
            seconds = float(subprocess.check_output(command, env=os.environ | environment))
            yield {"numba cache": state, "Import and first call, s": f"{seconds:.2f}"}


def tiled_sets(quick):
    for name in SCORE_SETS:
        scores, h = load_scores(name)
        copies = 1 if quick else math.ceil(30_000_000 / scores.size)
        yield name, scores, np.tile(scores, (copies, 1)), h


def publish_threshold_table(quick):
    rows = [
        {"Set": name} | against_threshold(tiled.astype(dtype), h, miss, 1 if quick else 15)
        for name, _, tiled, h in tiled_sets(quick)
        for dtype, miss in product((np.float64, np.float32), MISSES)
    ]
    publish("hamming", "threshold", table(rows))


def main():
    quick = options(__doc__).parse_args().quick
    sample_rows, repeats = (4, 1) if quick else (24, 5)
    publish("hamming", "hardware", hardware("scipy", "ortools"))
    publish_threshold_table(quick)
    publish_pins_table(quick)
    peers = [
        {"Set": name} | against_peers(tiled, some_rows(scores, sample_rows), h, miss, repeats)
        for name, scores, tiled, h in tiled_sets(quick)
        for miss in MISSES
    ]
    publish("hamming", "solvers", table(peers))
    publish("hamming", "first call", table(list(first_calls())))


if __name__ == "__main__":
    main()
