"""Whole processes: start-up, and `hierisk decode` on go-basic beside Polars' read of the file."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import data_folder, options, publish, run_measured, timings

import hierisk as hr

SCORES_A_TARGET = 200
PROFILES = 2_000
LEAVES_A_PROFILE = 60
TARGETS_A_WRITE = 10_000
REPEATS = 2
READ = """
import sys, time, polars
start = time.perf_counter()
polars.read_csv(sys.argv[1], separator="\\t", has_header=False)
print(time.perf_counter() - start)
"""


def ontology():
    return data_folder() / "hierarchies" / "go-basic-2021-12-15.obo.gz"


def term_profiles(hierarchy, rng):
    """Sets of related terms, each from the roots down: a few leaves with all their ancestors."""
    graph = hierarchy.graph
    leaves = [hierarchy.nodes[leaf] for leaf in np.flatnonzero(graph.is_leaf)]
    lineages = hierarchy.encode([[leaf] for leaf in leaves], sparse=True)
    frequency = np.asarray(lineages.sum(axis=0)).ravel() + graph.is_root + ~graph.is_leaf
    profiles = []
    for _ in range(PROFILES):
        terms = np.unique(
            lineages[rng.choice(len(leaves), LEAVES_A_PROFILE, replace=False)].indices
        )
        profiles.append(terms[np.argsort(-frequency[terms], kind="stable")][:SCORES_A_TARGET])
    return np.array(profiles)


def write_files(files):
    hierarchy = hr.read_hierarchy(ontology())
    profiles = term_profiles(hierarchy, np.random.default_rng(0))
    for (targets, order), path in files.items():
        write_scores(path, pl.Series(hierarchy.nodes), profiles, targets, order == "shuffled")


def write_scores(path, names, profiles, targets, shuffled):
    """Scores fall with the rarity of a term, under noise that makes them incoherent."""
    rng = np.random.default_rng(1)
    profile_of = rng.integers(PROFILES, size=targets)
    ids = pl.Series([f"T{target:011}" for target in range(targets)])
    cells = targets * SCORES_A_TARGET
    order = rng.permutation(cells) if shuffled else np.arange(cells)
    with path.open("wb") as file:
        for part in np.array_split(order, -(-targets // TARGETS_A_WRITE)):
            target, rank = np.divmod(part, SCORES_A_TARGET)
            logit = 4.5 - 1.6 * np.log1p(rank) + rng.normal(0, 0.8, len(part))
            pl.DataFrame(
                {
                    "id": ids.gather(target),
                    "label": names.gather(profiles[profile_of[target], rank]),
                    "score": np.maximum(1 / (1 + np.exp(-logit)), 0.001),
                }
            ).write_csv(file, separator="\t", include_header=False, float_precision=3)


def run(*arguments):
    """The seconds, the peak megabytes and the output of Python with these arguments."""
    seconds, _, peak, output = run_measured([sys.executable, *arguments])
    return seconds, peak / 1e6, output


def decode(path):
    output = path.with_suffix(".csv")
    return run("-m", "hierisk", "decode", path, "--hierarchy", ontology(), "-o", output)[:2]


def read(path):
    """The seconds of Polars as a whole process, and of its call alone."""
    runs = [run("-c", READ, path) for _ in range(REPEATS)]
    return min(seconds for seconds, _, _ in runs), min(float(output[0]) for _, _, output in runs)


def measure(quick):
    full = 2_000 if quick else 100_000
    with tempfile.TemporaryDirectory() as folder:
        files = {
            (targets, order): Path(folder, f"{order}-{targets}.tsv")
            for order in ("grouped", "shuffled")
            for targets in (full // 10, full)
        }
        write_files(files)
        # The better of two runs also leaves out the one that fills numba's cache.
        results = {
            case: (min(decode(path) for _ in range(REPEATS)), read(path))
            for case, path in files.items()
        }
    return [
        {
            "rows": f"{targets * SCORES_A_TARGET:,} {order}",
            "hierisk decode": f"{seconds:.2f} s",
            "Polars, process": f"{process:.2f} s ({seconds / process:.1f}x)",
            "Polars, call": f"{bare:.2f} s ({seconds / bare:.1f}x)",
            "peak memory": f"{peak:.0f} MB",
            "memory against a tenth of the rows": f"{peak / results[full // 10, order][0][1]:.2f}x",
        }
        for (targets, order), ((seconds, peak), (process, bare)) in results.items()
    ]


def start_up(quick):
    reads = f"import hierisk; hierisk.read_hierarchy({str(ontology())!r})"
    for what, arguments in {
        "An empty Python process": ("-c", "pass"),
        "`hierisk --help`": ("-m", "hierisk", "--help"),
        "A process that reads go-basic": ("-c", reads),
    }.items():
        seconds = min(run(*arguments)[0] for _ in range(1 if quick else 5))
        yield {"What": what, "Time": f"{seconds:.2f} s"}


if __name__ == "__main__":
    quick = options(__doc__).parse_args().quick
    publish("speed", "start-up", timings(start_up(quick)))
    publish("speed", "files", timings(measure(quick), "polars"))
