"""Fit time, file size and the time of one row, on short texts and on very many labels."""

import gzip
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from clus import area
from common import data_folder, hardware, options, publish, table

import hierisk as hr

GENES, HELD_OUT, FEATURES = 4000, 200, 256


def texts():
    """Wikipedia abstracts with their topics, cut at depth 3. The larger file trains."""

    def read(split):
        with gzip.open(data_folder() / "text" / f"hwv_{split}.json.gz", "rt") as lines:
            rows = list(map(json.loads, lines))
        return [" ".join(row["token"]) for row in rows], [row["label"][:3] for row in rows]

    (X, y), (X_new, y_new) = read("test"), read("val")
    h = hr.Hierarchy.from_paths("/".join(path) for path in y + y_new)
    y, y_new = (h.encode(["/".join(path) for path in paths]) for paths in (y, y_new))
    return X, y, X_new, y_new, h


def genes():
    """Real annotations of human genes. Their features are a noisy image of the labels."""
    h = hr.read_hierarchy(next((data_folder() / "hierarchies").glob("go-basic*")))
    path = data_folder() / "proteins" / "human.training.tsv.gz"
    gene, term = pl.read_csv(path, separator="\t", has_header=False)
    sets = pl.DataFrame([gene, term]).group_by(gene.name, maintain_order=True).agg(term.name)
    y = h.encode(sets[term.name][: GENES + HELD_OUT].to_list(), sparse=True)
    rng = np.random.default_rng(0)
    X = y @ rng.normal(size=(len(h), FEATURES)) + rng.normal(0, 15, (y.shape[0], FEATURES))
    return X[:GENES], y[:GENES], X[GENES:], y[GENES:].toarray(), h


def measure(name, data, fast):
    X, y, X_new, y_new, h = data
    start = time.process_time()
    model = hr.HierarchicalClassifier(h, fast=fast, random_state=0, n_jobs=1).fit(X, y)
    seconds = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        hr.save_model(model, path := Path(folder, "model"))
        size, model = path.stat().st_size, hr.load_model(path)
    times = []
    for row in range(21):
        start = time.process_time()
        model.predict(X_new[row : row + 1])
        times.append(time.process_time() - start)
    seen = np.flatnonzero(y.sum(axis=0))
    result = {
        "Data": f"{y.shape[0]:,} {name}, {len(seen):,} labels",
        "Setting": "fast" if fast else "default",
        "Fit, CPU s": f"{seconds:.0f}",
        "File, MB": f"{size / 1e6:.0f}",
        "One row, ms": f"{1000 * np.median(times):.1f}",
        "AU(PRC)": f"{area(y_new, model.predict_proba(X_new), h):.3f}",
    }
    print(result, flush=True)
    return result


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--default", action="store_true", help="also fit the default: 10 minutes")
    chosen = parser.parse_args()
    sets = {"texts": texts()} | ({} if chosen.quick else {"genes": genes()})
    settings = (False, True) if chosen.default else (True,)
    rows = [measure(name, data, fast) for name, data in sets.items() for fast in settings]
    publish("models", "size", f"{hardware('scikit-learn')}\n\n{table(rows)}")
