"""Speed and scale in one run: the threshold, growth, the worst case, latency and whole files."""

import subprocess
import sys
from functools import partial

import numpy as np
import scale_files
from common import (
    best_times,
    data_folder,
    hardware,
    load_scores,
    options,
    peer_risks,
    publish,
    table,
)
from hamming import decoder, max_flow_solver, publish_threshold_table
from scipy import sparse

import hierisk as hr


def copies_of(h, copies):
    """Several copies of a hierarchy side by side."""
    edges = np.array([(h.index(parent), h.index(child)) for parent, child in h.edges])
    shifted = (edges + len(h) * np.arange(copies)[:, None, None]).reshape(-1, 2)
    return hr.Hierarchy.from_edges(shifted.tolist(), nodes=range(copies * len(h)))


def grown(scores, h, rows, nodes, form):
    """Real rows laid side by side until they cover about this many nodes."""
    copies = max(1, round(nodes / len(h)))
    picks = np.random.default_rng(0).integers(len(scores), size=(rows, copies))
    if form == "dense":
        return scores[picks].reshape(rows, -1), copies_of(h, copies)
    # Each row scores one copy only, so the scores present do not grow with the hierarchy.
    own = sparse.csr_array(scores)[picks[:, 0]]
    own.indices += np.repeat(np.arange(rows) % copies * len(h), np.diff(own.indptr)).astype(
        np.int32
    )
    own.resize((rows, copies * len(h)))
    return own, copies_of(h, copies)


def growth(quick):
    shrink = 100 if quick else 1
    for name in ("eisen_FUN", "eisen_GO"):
        scores, h = load_scores(name)
        base = 4_000_000 // len(h)
        for form, sizes in (
            ("dense", [(base, 1), (10 * base, 1)]),
            ("dense", [(40, 10_000), (40, 100_000), (40, 1_000_000)]),
            ("sparse", [(10_000, 10_000), (10_000, 100_000), (10_000, 1_000_000)]),
        ):
            cases = [grown(scores, h, max(1, r // shrink), n // shrink, form) for r, n in sizes]
            calls = {place: decoder(*case, miss=1) for place, case in enumerate(cases)}
            seconds = best_times(calls, 1 if quick else 7)
            for place, (matrix, _) in enumerate(cases):
                yield {
                    "Built from": name,
                    "Input": form,
                    "Rows": f"{matrix.shape[0]:,}",
                    "Nodes": f"{matrix.shape[1]:,}",
                    "ms": f"{seconds[place] * 1e3:.1f}",
                    "Times the line above": f"{seconds[place] / seconds[place - 1]:.1f}"
                    if place
                    else "",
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


def latency(quick):
    scores, h = load_scores("eisen_FUN")
    rows, go = scores[:, None], data_folder() / "hierarchies" / "go-basic-2021-12-15.obo.gz"

    def command(*arguments):
        return partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )

    calls = {
        "rows": lambda: [hr.decode(row, h) for row in rows],
        "python": command("-c", "pass"),
        "help": command("-m", "hierisk", "--help"),
        "go": command("-c", f"import hierisk; hierisk.read_hierarchy({str(go)!r})"),
    }
    seconds = best_times(calls, 1 if quick else 5)
    one_row = seconds["rows"] / len(rows)
    times = {
        "`hr.decode` of one row of the 461-node tree": f"{one_row * 1e6:.0f} µs",
        "An empty Python process": f"{seconds['python']:.2f} s",
        "`hierisk --help`": f"{seconds['help']:.2f} s",
        "A process that reads go-basic": f"{seconds['go']:.2f} s",
    }
    return [{"What": what, "Time": time} for what, time in times.items()]


if __name__ == "__main__":
    quick = options(__doc__).parse_args().quick
    publish("scale", "hardware", hardware("polars", "ortools"))
    publish_threshold_table(quick)
    for name, measure in (
        ("growth", growth),
        ("worst case", worst_case),
        ("latency", latency),
        ("files", scale_files.measure),
    ):
        publish("scale", name, table(list(measure(quick))))
