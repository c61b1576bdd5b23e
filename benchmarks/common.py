"""What the benchmark scripts share: data, timing, and tables for the docs."""

import argparse
import os
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl

import hierisk as hr

REPOSITORY = Path(__file__).resolve().parent.parent
SCORE_SETS = ("eisen_FUN", "eisen_GO")


def data_folder():
    folder = Path(os.environ.get("HIERISK_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        sys.exit("This benchmark needs the public data sets: set HIERISK_DATA to their folder.")
    return folder


def load_scores(name):
    """A score set's dense float64 scores, in the order of its hierarchy, and that hierarchy."""
    folder = data_folder() / "scores"
    h = hr.read_hierarchy(next(folder.glob(f"{name}.hierarchy.*")))
    path = next(folder.glob(f"{name}.scores.*"))
    if ".csv" in path.suffixes:
        return pl.read_csv(path).select(h.nodes).to_numpy(order="c"), h
    ids, labels, values = pl.read_csv(path, separator="\t", has_header=False)
    scores = np.zeros((ids.n_unique(), len(h.nodes)))
    columns = labels.replace_strict(list(h.nodes), list(range(len(h.nodes))))
    scores[ids.rank("dense") - 1, columns] = values
    return scores, h


def best_times(calls, repeats):
    """The least seconds of each named call. They take turns, so that drift affects all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def table(rows):
    """Dictionaries that share their keys as a Markdown table."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def options(description):
    """The command line of every script, to which it may add."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="a small run, to check the script")
    mode.add_argument("--write", action="store_true", help="update the figures in docs/benchmarks")
    return parser


def publish(page, name, text):
    """Print `text`. With --write, also put it in docs/benchmarks/PAGE.md.

    It replaces whatever lies between `<!-- NAME -->` and `<!-- /NAME -->`.
    """
    print(text, end="\n\n", flush=True)
    if "--write" not in sys.argv:
        return
    path = REPOSITORY / "docs" / "benchmarks" / f"{page}.md"
    opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = path.read_text(encoding="utf-8").partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        sys.exit(f"{path} needs the markers {opening} and {closing}.")
    path.write_text(f"{before}{opening}\n\n{text}\n\n{closing}{after}", encoding="utf-8")


def hardware(*packages):
    """One line on the machine and the versions of Python, NumPy, numba and `packages`."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *packages))
    return (
        f"{next(models, platform.machine())}, {os.cpu_count()} cores, {platform.system()}; "
        f"Python {platform.python_version()}, {versions}"
    )
