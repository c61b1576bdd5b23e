"""ChainRuleClassifier beside hiclass, with the same logistic regression: hF and seconds."""

from functools import partial

import hiclass
import numpy as np
from common import best_times, data_folder, hardware, options, publish, table
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import hierisk as hr

SETS = {"ImCLEF07A": ("Train", "Test"), "Diatoms": ("train", "test")}
TO_A_LEAF = hr.constraints.EndAtLeaves()


def read(name, step):
    """Standardised training and test features, their labels, and the hierarchy."""
    paths = [data_folder() / "clus" / f"{name}_{split}.arff.gz" for split in SETS[name]]
    (X, y, h), (X_test, y_test, _) = map(hr.read_dataset, paths)
    scaler = StandardScaler().fit(X)
    return scaler.transform(X)[::step], y[::step], scaler.transform(X_test), y_test, h


def as_levels(y, h):
    """The form that hiclass takes: each row's nodes from the top down, padded with ""."""
    paths = [sorted(np.array(h.nodes)[row], key=len) for row in y]
    return np.array([path + [""] * (h.depth - len(path)) for path in paths])


def scores(truth, predicted):
    """hF over all rows' counts, which is hiclass's default, and as the mean of each row's F."""
    hits, sizes = (truth & predicted).sum(axis=1), truth.sum(axis=1) + predicted.sum(axis=1)
    return {
        "hF, pooled": f"{2 * hits.sum() / sizes.sum():.4f}",
        "hF, mean of rows": f"{np.mean(2 * hits / sizes):.4f}",
    }


def compare(name, quick):
    X, y, X_test, y_test, h = read(name, step=10 if quick else 1)
    local, levels = LogisticRegression(max_iter=1000), as_levels(y, h)
    ours = partial(hr.ChainRuleClassifier, local, constraints=TO_A_LEAF, min_examples=1, n_jobs=1)
    models = {
        "hiclass, per node": hiclass.LocalClassifierPerNode(local),
        "hierisk, per node": ours(local="node"),
        "hiclass, per parent": hiclass.LocalClassifierPerParentNode(local),
        "hierisk, per parent": ours(local="parent"),
    }
    fits = {key: partial(model.fit, X, levels) for key, model in models.items()}
    predictions = {key: partial(model.predict, X_test) for key, model in models.items()}
    fit_times, predict_times = best_times(fits, 1 if quick else 3), best_times(predictions, 5)
    rows = []
    for key, predict in predictions.items():
        predicted = h.encode([node for node in path if node] for path in predict())
        times = {"Fit, s": f"{fit_times[key]:.2f}", "Predict, s": f"{predict_times[key]:.4f}"}
        rows.append({"Model": key, **scores(y_test, predicted), **times})
    frequencies, not_empty = y.mean(axis=0, keepdims=True), hr.constraints.Size(min=1)
    by_frequency = hr.decode(frequencies, h, hr.losses.FBeta(), not_empty).labels
    for key, constant in {"label frequencies": by_frequency, "empty": by_frequency & False}.items():
        rows.append({"Model": key, **scores(y_test, constant), "Fit, s": "", "Predict, s": ""})
    return table(rows)


if __name__ == "__main__":
    quick = options(__doc__).parse_args().quick
    with threadpool_limits(1):
        for name in SETS:
            publish("models", name, compare(name, quick))
    publish("models", "hiclass hardware", hardware("scikit-learn", "hiclass"))
