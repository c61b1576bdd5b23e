"""AU(PRC), fit time and peak memory of the built-in model, default and fast, on ten sets."""

import resource
import time

import numpy as np
from clus import PUBLISHED, PUBLISHED_BY, area, read_split
from common import hardware, in_fresh_processes, options, publish, table

import hierisk as hr


def measure(case):
    name, fast = case
    X, y, h = read_split(name, "train", "valid")
    model = hr.HierarchicalClassifier(h, fast=fast, random_state=0, n_jobs=2)
    start, cpu = time.perf_counter(), time.process_time()
    model.fit(X, y)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    X_test, y_test, _ = read_split(name, "test")
    frequency = area(y_test, np.broadcast_to(y.mean(axis=0), y_test.shape), h)
    ours = area(y_test, model.predict_proba(X_test), h)
    print(f"{name}, fast={fast}: {ours:.4f} in {seconds:.0f} s", flush=True)
    return frequency, ours, seconds, cpu, gigabytes


def area_row(name, published, default, fast):
    theirs = {source: f"{value:.3f}" for source, value in zip(PUBLISHED_BY, published, strict=True)}
    ours = {"hierisk": f"{default[1]:.4f}", "hierisk, fast": f"{fast[1]:.4f}"}
    return {"Set": name, "Label frequency": f"{default[0]:.3f}", **theirs, **ours}


def cost_row(name, default, fast):
    titles = enumerate(("Fit, s", "CPU, s", "Peak, GB"), 2)
    return {"Set": name, **{title: f"{default[at]:.1f} / {fast[at]:.1f}" for at, title in titles}}


def main():
    names = ["Enron"] if options(__doc__).parse_args().quick else list(PUBLISHED)
    cases = [(name, fast) for name in names for fast in (False, True)]
    results = np.array(in_fresh_processes(measure, cases))
    published = [PUBLISHED[name] for name in names]
    names, published, default, fast = (
        [*names, "Mean"],
        *(np.vstack([x, np.mean(x, axis=0)]) for x in (published, results[::2], results[1::2])),
    )
    wins = (default[:-1, 1].round(3) >= published[:-1, PUBLISHED_BY.index("C-HMCNN")]).sum()
    on_clock, of_cpu = default[-1, 2:4] / fast[-1, 2:4]
    parts = [
        hardware("scikit-learn"),
        table(list(map(area_row, names, published, default, fast))),
        f"The default is at or above C-HMCNN, to its three decimals, on {wins} of {len(names) - 1} "
        f"sets. The fast fit is {on_clock:.1f} times quicker, takes {of_cpu:.1f} times less CPU, "
        f"and changes the mean by {fast[-1, 1] - default[-1, 1]:+.4f}. Costs are default / fast:",
        table(list(map(cost_row, names, default, fast))),
    ]
    publish("models", "areas", "\n\n".join(parts))


if __name__ == "__main__":
    main()
