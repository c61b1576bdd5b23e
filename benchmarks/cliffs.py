"""Time per row for every loss and constraint, and our branch and bound against HiGHS."""

import multiprocessing
import re
import time
from contextlib import suppress
from itertools import product
from unittest import mock

import numpy as np
from common import (
    data_folder,
    hardware,
    in_fresh_processes,
    load_scores,
    options,
    publish,
    some_rows,
    table,
    timings,
)
from scipy import optimize, sparse

import hierisk as hr
from hierisk import constraints, losses
from hierisk.solvers import branching, milp

SETS = ("eisen_GO", "eisen_GO, OR", "go-basic", "iNat21")
LOSSES = {
    "Hamming": losses.Hamming(),
    "H-loss": losses.HLoss(),
    "Matching": losses.Matching(),
    "Ranking": losses.Ranking(),
    "0/1": losses.ZeroOne(),
    "Top k": losses.TopK(8),
    "F1": losses.FBeta(),
    "Tree distance": losses.TreeDistance(),
}
RULES = {
    "none": [],
    "Size": [constraints.Size(max=10)],
    "SinglePath": [constraints.SinglePath()],
    "EndAtLeaves": [constraints.EndAtLeaves()],
}
AGAINST_HIGHS = (("Hamming", "EndAtLeaves"), ("0/1", "none"), ("H-loss", "none"))
ROWS, HIGHS_ROWS = (1, 4, 16), 100
GAP, TIME_LIMIT, CELL_SECONDS = 0.01, 1.0, 2.5


def load(name):
    """A function from a number of rows to their posterior, and the hierarchy."""
    folder = data_folder() / "hierarchies"
    if name == "iNat21":
        h = hr.read_hierarchy(folder / "inat21.csv.gz")
        chances = synthetic_softmax(h, max(ROWS))
        return lambda rows: hr.Softmax(chances[:rows], h.leaves), h
    scores, h = load_scores("eisen_GO")
    scores = some_rows(scores, max(ROWS))
    if name == "go-basic":
        terms, h = h.nodes, hr.read_hierarchy(folder / "go-basic-2021-12-15.obo.gz")
        terms = [term.replace("GO", "GO:") for term in terms]
        moved = np.zeros((max(ROWS), len(h)))
        for term, column in zip(terms, scores.T, strict=True):
            if term in h:
                moved[:, h.index(term)] = np.maximum(moved[:, h.index(term)], column)
        scores = sparse.csr_array(moved)
    elif name.endswith("OR"):
        h = hr.Hierarchy.from_edges(h.edges, nodes=h.nodes, rule="or")
    return lambda rows: scores[:rows], h


def synthetic_softmax(h, rows):
    """A leaf's logit adds up noise along its path, so that relatives are confused."""
    rng, logits = np.random.default_rng(0), {}
    parent = {child: above for above, child in h.edges}

    def logit(node):
        if node not in logits:
            logits[node] = rng.normal(0, 2, rows) + (logit(parent[node]) if node in parent else 0)
        return logits[node]

    weights = np.exp(np.column_stack([logit(leaf) for leaf in h.leaves]))
    return weights / weights.sum(axis=1, keepdims=True)


def decode_more_and_more(posterior, h, cell, sizes, settings, seconds, pipe):
    """Send the seconds and the number of rows of each call, or the reason for a refusal."""
    deadline = time.perf_counter() + seconds

    def timed(rows):
        given, start = posterior(rows), time.process_time()
        hr.decode(given, h, LOSSES[cell[0]], RULES[cell[1]], n_jobs=1, **settings)
        return time.process_time() - start

    try:
        for rows in sizes:
            pipe.send((took := timed(rows), rows))
            if time.perf_counter() + took < deadline and took < 2:
                pipe.send((took := min(took, timed(rows)), rows))
            if (rows > 1 and time.perf_counter() + 4 * took > deadline) or took > TIME_LIMIT * rows:
                break
    except hr.HieriskError as error:
        pipe.send(str(error))


def run_cell(posterior, h, cell, sizes, settings, seconds):
    """In a process of its own, so that it can be stopped: the seconds and rows of each call."""
    fork = multiprocessing.get_context("fork")
    results, pipe = fork.Pipe(duplex=False)
    arguments = posterior, h, cell, sizes, settings, seconds, pipe
    child, found = fork.Process(target=decode_more_and_more, args=arguments), []
    child.start()
    pipe.close()
    deadline = time.perf_counter() + seconds
    with suppress(EOFError):
        while results.poll(max(0, deadline - time.perf_counter())):
            found.append(results.recv())
    child.kill()
    child.join()
    return found


def warm_up(cells, name):
    """Compile or load every kernel on a small graph of the same kind."""
    rng = np.random.default_rng(0)
    edges = [(node // 3, node) for node in range(1, 300)]
    edges += [] if name == "iNat21" else [(node // 3 - 1, node) for node in range(9, 300, 4)]
    h = hr.Hierarchy.from_edges(edges, nodes=range(300), rule="or" if "OR" in name else "and")
    scores = rng.random((2, 300)) * (np.arange(300) < 14)
    if name == "iNat21":
        scores = hr.Softmax(rng.dirichlet(np.ones(len(h.leaves)), 2), h.leaves)
    scores = sparse.csr_array(scores) if name == "go-basic" else scores
    for loss, rule in cells:
        with suppress(hr.HieriskError):
            hr.decode(scores, h, LOSSES[loss], RULES[rule], n_jobs=1, time_limit=0.1)


def measure(case):
    name, cells = case
    posterior, h = load(name)
    warm_up(cells, name)
    ways = [{"time_limit": TIME_LIMIT}, {"time_limit": TIME_LIMIT, "gap": GAP}]
    return [
        [run_cell(posterior, h, cell, ROWS, way, CELL_SECONDS) for way in ways] for cell in cells
    ]


def shown(found):
    """Milliseconds per row at the most rows that were reached."""
    refusal = next((each for each in found if isinstance(each, str)), None)
    if refusal and "time limit" not in refusal:
        return "refused"
    if refusal or not found or found[-1][0] > 0.9 * TIME_LIMIT * found[-1][1]:
        return "slow"
    took, rows = found[-1]
    return milliseconds(took / rows)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 1e-3 else 1 if seconds < 0.1 else 0}f}"


def searches(scores, h, cell):
    """Decode, and give the reduced program, the least cost and the CPU seconds of each search.

    No public call exposes these programs, so two of the library's internals are wrapped.
    """
    found, programs, minimise, reduce = [], [], milp.minimise, branching.Reduced

    def recorded(*arguments):
        programs.append(reduce(*arguments))
        return programs[-1]

    def timed(*arguments):
        start = time.process_time()
        minimum = minimise(*arguments)
        seconds = time.process_time() - start
        assert minimum.proven
        if len(programs[-1].free):
            found.append((programs[-1], minimum.bound, seconds))
        return minimum

    with (
        mock.patch.object(milp, "minimise", timed),
        mock.patch.object(branching, "Reduced", recorded),
    ):
        decision = hr.decode(scores, h, LOSSES[cell[0]], RULES[cell[1]], n_jobs=1)
    assert "HiGHS" not in decision.method, "our search handed a row over to HiGHS"
    return found


def solve_with_highs(program, tuned):
    """The least cost, and the CPU seconds of the solver's calls alone.

    When `tuned`, it skips its own presolve, and stops at the linear relaxation if that is integral.
    """
    rows, costs = program.rows, program.costs
    matrix = sparse.csr_array(
        (rows.value, rows.variable, rows.start), (len(rows.least), len(costs))
    )
    is_binary = np.arange(len(costs)) < len(program.free)
    # HiGHS stops at an absolute gap of 1e-6, which would be coarse beside H-loss's small costs.
    scaled = 1e4 * costs / np.abs(costs).max()
    model = {
        "bounds": (0, 1),
        "constraints": optimize.LinearConstraint(matrix.tocsc(), lb=rows.least),
        "options": {"mip_rel_gap": 0, "presolve": not tuned},
    }
    start = time.process_time()
    point = optimize.milp(scaled, **model).x if tuned else None
    if point is None or np.abs(point - point.round())[is_binary].max() > 1e-9:
        point = optimize.milp(scaled, integrality=is_binary, **model).x
    seconds = time.process_time() - start
    return program.base + program.regret(point), seconds


def against_highs(rows, repeats):
    """The solvers take turns on the same programs, and each program's best time counts."""
    scores, h = load_scores("eisen_GO")
    scores = some_rows(scores, rows)
    for cell in AGAINST_HIGHS:
        searches(scores, h, cell)  # Compiles, or loads the cache.
        turns = []
        for _ in range(repeats):
            programs, optima, seconds = zip(*searches(scores, h, cell), strict=True)
            turns.append([seconds])
            for tuned in (False, True):
                costs, seconds = np.transpose([solve_with_highs(each, tuned) for each in programs])
                np.testing.assert_allclose(costs, optima, rtol=1e-7)
                turns[-1].append(seconds)
        ours, default, tuned = np.min(turns, axis=0).mean(axis=1)
        yield {
            "Loss": cell[0],
            "Constraint": cell[1],
            "Programs": len(programs),
            "Variables, median": f"{np.median([len(each.costs) for each in programs]):,.0f}",
            "hierisk, ms": milliseconds(ours),
            "HiGHS, ms": f"{milliseconds(default)} ({default / ours:.1f}x)",
            "HiGHS tuned, ms": f"{milliseconds(tuned)} ({tuned / ours:.1f}x)",
        }


def publish_times(wanted):
    publish("speed", "cliffs hardware", hardware("scipy"))
    for name in SETS:
        cells = [
            cell
            for cell in product(LOSSES, RULES)
            if wanted.search("/".join((name, *cell)))
            and (name == "iNat21" or "Tree" not in cell[0])
        ]
        if not cells:
            continue
        [of_cells] = in_fresh_processes(measure, [(name, cells)])
        lines = {loss: {"Loss": loss} | dict.fromkeys(RULES, "") for loss, _ in cells}
        for (loss, rule), found in zip(cells, of_cells, strict=True):
            lines[loss][rule] = " / ".join(map(shown, found))
        publish("speed", name, table(list(lines.values())))


def main():
    parser = options(__doc__)
    parser.add_argument("--only", default="", help="a pattern for 'SET/LOSS/CONSTRAINT' or 'highs'")
    arguments = parser.parse_args()
    only, quick = arguments.only, arguments.quick
    if arguments.write and only not in ("", "highs"):
        parser.error("--write needs every cell, or --only highs")
    if only != "highs":
        publish_times(re.compile("eisen_GO/Hamming/" if quick else only))
    if only in ("", "highs"):
        rows = list(against_highs(8, 1) if quick else against_highs(HIGHS_ROWS, 3))
        publish("solvers", "highs", timings(rows, "scipy"))


if __name__ == "__main__":
    main()
