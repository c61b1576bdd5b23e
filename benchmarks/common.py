"""What the benchmark scripts share: data, timing, and tables for the docs."""

import argparse
import multiprocessing
import os
import platform
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
from scipy import optimize, sparse

import hierisk as hr

# Otherwise small calls would be timed as Python wherever the cache lacks their kernels.
os.environ.setdefault("HIERISK_COMPILE", "always")

REPOSITORY = Path(__file__).resolve().parent.parent
SCORE_SETS = ("eisen_FUN", "eisen_GO")
# A child's peak memory starts at its parent's, so a small process starts each command.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)
"""


def data_folder():
    folder = Path(os.environ.get("HIERISK_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        sys.exit("This benchmark needs the public data sets: set HIERISK_DATA to their folder.")
    return folder


def read_scores(name):
    """A set's row ids, its dense float64 scores in its hierarchy's order, and that hierarchy."""
    folder = data_folder() / "scores"
    h = hr.read_hierarchy(next(folder.glob(f"{name}.hierarchy.*")))
    path = next(folder.glob(f"{name}.scores.*"))
    if ".csv" in path.suffixes:
        wide = pl.read_csv(path)
        return wide["id"], wide.select(h.nodes).to_numpy(order="c"), h
    ids, labels, values = pl.read_csv(path, separator="\t", has_header=False)
    scores = np.zeros((ids.n_unique(), len(h.nodes)))
    columns = labels.replace_strict(list(h.nodes), list(range(len(h.nodes))))
    scores[ids.rank("dense") - 1, columns] = values
    return ids.unique().sort(), scores, h


def load_scores(name):
    return read_scores(name)[1:]


def some_rows(array, count):
    """At most `count` rows drawn at random; the same ones from any array of that length."""
    return array[np.random.default_rng(0).choice(len(array), min(count, len(array)), replace=False)]


def edge_columns(h):
    return np.array([(h.index(parent), h.index(child)) for parent, child in h.edges]).T


def highs_solver(h, max_size=None):
    """A function from weights to their best closure's total, by a plain model built only once.

    Without a size limit the linear program has an integral optimum.
    """
    parents, children = edge_columns(h)
    node = sparse.eye_array(len(h.nodes), format="csr")
    rules = [optimize.LinearConstraint(node[children] - node[parents], ub=0)]
    model = {"constraints": rules, "bounds": (0, 1)}
    if max_size is not None:
        rules.append(optimize.LinearConstraint(np.ones(len(h.nodes)), ub=max_size))
        model |= {"integrality": 1, "options": {"mip_rel_gap": 0}}
    return lambda weights: -optimize.milp(-weights, **model).fun


def peer_risks(solve, scores, miss):
    """The least Hamming risk of each row, from another solver of closures."""
    return [miss * row.sum() - solve(miss * row - (1 - row)) for row in scores]


def best_times(calls, repeats):
    """The least seconds of each named call. They take turns, so that drift affects all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(repeats):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def in_fresh_processes(measure, cases, workers=1):
    """`measure(case)` for each case in turn, in a process of its own with its own peak memory."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, spawn, max_tasks_per_child=1) as pool:
        return list(pool.map(measure, cases))


def run_measured(command, folder=None):
    """Seconds on the clock and of CPU, the largest process's peak bytes, and the words printed."""
    line = [sys.executable, "-c", LAUNCHER, *command]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    *output, seconds, cpu, peak = done.stdout.split()
    return float(seconds), float(cpu), int(peak) * (1 if sys.platform == "darwin" else 1024), output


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


def timings(rows, *packages):
    """A table, with the hardware that it was measured on."""
    return f"{table(list(rows))}\n\n{hardware(*packages)}."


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
