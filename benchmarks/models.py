"""AU(PRC), fit time and peak memory of the built-in model, with its defaults, on ten sets."""

import resource
import time

import numpy as np
from clus import PUBLISHED, PUBLISHED_BY, read_split, scored_columns
from common import hardware, in_fresh_processes, options, publish, table
from sklearn.metrics import average_precision_score

import hierisk as hr


def measure(name):
    X, y, h = read_split(name, "train", "valid")
    start = time.perf_counter()
    model = hr.HierarchicalClassifier(h, random_state=0, n_jobs=2).fit(X, y)
    seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    X_test, y_test, _ = read_split(name, "test")
    scored = scored_columns(h)
    areas = [
        average_precision_score(y_test[:, scored], scores[:, scored], average="micro")
        for scores in (np.broadcast_to(y.mean(axis=0), y_test.shape), model.predict_proba(X_test))
    ]
    print(f"{name}: {areas[1]:.4f} in {seconds:.0f} s", flush=True)
    return *areas, seconds, gigabytes


def row(name, frequency, ours, published, **costs):
    theirs = {source: f"{area:.3f}" for source, area in zip(PUBLISHED_BY, published, strict=True)}
    return {
        "Set": name,
        "Label frequency": f"{frequency:.3f}",
        **theirs,
        "hierisk": f"{ours:.4f}",
        **costs,
    }


def main():
    names = ["Enron"] if options(__doc__).parse_args().quick else list(PUBLISHED)
    results = np.array(in_fresh_processes(measure, names))
    published = np.array([PUBLISHED[name] for name in names])
    rows = [
        row(
            name, frequency, ours, theirs, **{"Fit, s": f"{seconds:.0f}", "Peak, GB": f"{size:.1f}"}
        )
        for name, theirs, (frequency, ours, seconds, size) in zip(
            names, published, results, strict=True
        )
    ]
    rows.append(row("Mean", *results[:, :2].mean(axis=0), published.mean(axis=0), time="", size=""))
    wins = (results[:, 1].round(3) >= published[:, PUBLISHED_BY.index("C-HMCNN")]).sum()
    verdict = f"At or above C-HMCNN, to its three decimals, on {wins} of {len(names)} sets."
    publish("models", "areas", f"{hardware('scikit-learn')}\n\n{table(rows)}\n\n{verdict}")


if __name__ == "__main__":
    main()
