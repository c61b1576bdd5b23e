"""The time a row of every loss under each kind of constraint, on one thread."""

import multiprocessing
import re
import time
from contextlib import suppress
from itertools import product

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
)
from scipy import sparse

import hierisk as hr
from hierisk import constraints, losses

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
HEADLINES = {
    ("F1", "none"): 360,
    ("H-loss", "none"): 144,
    ("0/1", "none"): 36,
    ("Hamming", "EndAtLeaves"): 16,
    ("Matching", "none"): 12,
    ("F1", "EndAtLeaves"): 8,
}
ROWS = (1, 4, 16)
GAP, TIME_LIMIT, CELL_SECONDS, HEADLINE_SECONDS = 0.01, 1.0, 2.5, 60


def load(name):
    """A function from a number of rows to their posterior, and the hierarchy."""
    folder = data_folder() / "hierarchies"
    if name == "iNat21":
        h = hr.read_hierarchy(folder / "inat21.csv.gz")
        chances = synthetic_softmax(h, max(ROWS))
        return lambda rows: hr.Softmax(chances[:rows], h.leaves), h
    scores, h = load_scores("eisen_GO")
    scores = some_rows(scores, max(HEADLINES.values()))
    if name == "go-basic":
        terms, h = h.nodes, hr.read_hierarchy(folder / "go-basic-2021-12-15.obo.gz")
        terms = [term.replace("GO", "GO:") for term in terms]
        moved = np.zeros((max(ROWS), len(h)))
        for term, column in zip(terms, scores[: max(ROWS)].T, strict=True):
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
    name, cells, headlines = case
    posterior, h = load(name)
    warm_up(cells + headlines, name)
    ways = [{"time_limit": TIME_LIMIT}, {"time_limit": TIME_LIMIT, "gap": GAP}]
    return [
        [[run_cell(posterior, h, cell, ROWS, way, CELL_SECONDS) for way in ways] for cell in cells],
        [
            run_cell(posterior, h, cell, (1, HEADLINES[cell]), {}, HEADLINE_SECONDS)
            for cell in headlines
        ],
    ]


def shown(found):
    """Milliseconds a row at the most rows that were reached."""
    refusal = next((each for each in found if isinstance(each, str)), None)
    if refusal and "time limit" not in refusal:
        return "refused"
    if refusal or not found or found[-1][0] > 0.9 * TIME_LIMIT * found[-1][1]:
        return "slow"
    took, rows = found[-1]
    return milliseconds(took / rows)


def milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 1e-3 else 1 if seconds < 0.1 else 0}f}"


def headline(cell, found):
    took, rows = [each for each in found if not isinstance(each, str)][-1]
    return {
        "Loss": cell[0],
        "Constraint": cell[1],
        "Rows": rows,
        "ms a row": milliseconds(took / rows),
    }


def main():
    parser = options(__doc__)
    parser.add_argument(
        "--only", default="", help="a pattern for 'SET/LOSS/CONSTRAINT', or 'headline'"
    )
    arguments = parser.parse_args()
    if arguments.only and arguments.write:
        parser.error("--write needs every cell")
    wanted = re.compile("eisen_GO/Hamming/" if arguments.quick else arguments.only)
    publish("cliffs", "hardware", hardware("scipy"))
    for name in SETS:
        cells = [
            cell
            for cell in product(LOSSES, RULES)
            if wanted.search("/".join((name, *cell)))
            and (name == "iNat21" or "Tree" not in cell[0])
        ]
        headlines = list(HEADLINES) if name == SETS[0] and wanted.search("headline") else []
        if not cells + headlines:
            continue
        [(of_cells, of_headlines)] = in_fresh_processes(measure, [(name, cells, headlines)])
        if headlines:
            publish("cliffs", "headlines", table(list(map(headline, headlines, of_headlines))))
        lines = {loss: {"Loss": loss} | dict.fromkeys(RULES, "") for loss, _ in cells}
        for (loss, rule), found in zip(cells, of_cells, strict=True):
            lines[loss][rule] = " / ".join(map(shown, found))
        if cells:
            publish("cliffs", name, table(list(lines.values())))


if __name__ == "__main__":
    main()
