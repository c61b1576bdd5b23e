"""How time and memory grow with rows, nodes, a file's columns, k and the number of models."""

import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from resource import RUSAGE_SELF, getrusage

import generated
import numpy as np
import polars as pl
from common import best_times, in_fresh_processes, load_scores, options, publish, timings
from hamming import decoder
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


def wide_file(folder, cells, columns):
    h = hr.Hierarchy.from_edges([], nodes=[f"n{column}" for column in range(columns)])
    scores = np.random.default_rng(0).random((cells // columns, columns))
    frame, path = pl.DataFrame(scores, list(h.nodes), orient="row"), Path(folder, f"{columns}.csv")
    frame.with_row_index("id").write_csv(path, float_precision=4)
    return partial(hr.read_scores, path, h)


def k_best(loss, k):
    rows = generated.softmax(120, 2)
    return partial(hr.decode, rows.posterior(), rows.h, loss, k=k, n_jobs=1)


def fit_models(rows, models):
    held = generated.marginals(500, rows)
    scores = {seed: generated.other_model(held.scores, seed) for seed in range(models)}
    return partial(hr.Decoder(held.h, n_jobs=1).fit, scores, held.truth)


def other_growths(folder, quick):
    cells, rows, first = (10**5, 100, slice(2)) if quick else (5 * 10**6, 1000, slice(None))
    for work, unit, sizes, call_for in (
        (
            f"Read a wide CSV of {cells:,} scores",
            "columns",
            (500, 5000, 50_000),
            partial(wide_file, folder, cells),
        ),
        (
            "The k best under Hamming",
            "predictions",
            (50, 150, 500),
            partial(k_best, hr.losses.Hamming()),
        ),
        ("The k best under F1", "predictions", (50, 150, 500), partial(k_best, hr.losses.FBeta())),
        (f"`fit` on {rows:,} rows", "models", (2, 6, 20), partial(fit_models, rows)),
    ):
        calls = {size: call_for(size) for size in sizes[first]}
        calls[sizes[0]]()  # Compiles, or loads the cache.
        seconds = best_times(calls, 1 if quick else 2)
        for size, took in seconds.items():
            yield {
                "Work": work,
                "Size": f"{size:,} {unit}",
                "ms": f"{took * 1e3:,.0f}",
                "Times the first": f"{took / seconds[sizes[0]]:.1f}",
            }


def flat_fit(case):
    """In a process of its own, so that the peak of memory is this fit's."""
    (rows, empty_rows), rng, labels, listed = case, np.random.default_rng(0), 200_000, 100
    columns = np.sort([rng.choice(labels, listed, replace=False) for _ in range(rows)]).ravel()
    chances = rng.random(len(columns)) ** 8
    scores = sparse.csr_array((chances, columns, listed * np.arange(rows + 1)), (rows, labels))
    truth = scores.astype(bool)
    truth.data = rng.random(len(chances)) < chances
    truth.data[: listed * empty_rows] = False
    truth.eliminate_zeros()
    start = time.process_time()
    hr.Decoder(n_jobs=1).fit(scores, truth)
    peak = getrusage(RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "Rows": f"{rows:,}",
        "Rows with no true label": empty_rows,
        "CPU, s": f"{time.process_time() - start:.1f}",
        "Peak, MB": f"{peak / 1e6:,.0f}",
    }


def main():
    quick = options(__doc__).parse_args().quick
    warnings.simplefilter("ignore", hr.HieriskWarning)
    # These come first, as a child's peak of memory starts at its parent's.
    cases = [(100, 1)] if quick else [(400, 0), (400, 1), (1600, 0), (1600, 1)]
    publish("speed", "fit memory", timings(in_fresh_processes(flat_fit, cases)))
    publish("speed", "growth", timings(growth(quick)))
    with tempfile.TemporaryDirectory() as folder:
        publish("speed", "other growths", timings(other_growths(folder, quick), "polars"))


if __name__ == "__main__":
    main()
