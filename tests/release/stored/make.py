"""Wrote this folder's files with release d6d2041. No later version may write them again.

From the repository's root: PYTHONPATH=RELEASE/src:. python tests/release/stored/make.py
"""

import json
import pickle
from pathlib import Path
from unittest.mock import patch

import joblib
import sklearn

import hierisk as hr
from hierisk.estimators.builtin import forest, network, trainer, views
from tests.release.stored import cases

HERE = Path(__file__).parent

# Members of the usual size would take megabytes.
initial, grow = network.Network._initial, forest.Forest.fit
network.Network._initial = lambda widths, *rest: initial([widths[0], 4], *rest)
forest.Forest.fit = lambda data, trees, *rest: grow(data, 3, *rest)
trainer._NETWORKS = 2


def fit(name, case):
    if not name.endswith("text"):
        return case.estimator.fit(case.X, case.y)
    # As for a large corpus, which gets a projection and the linear ridge.
    with (
        patch.object(trainer, "_MOST_ROWS_EXACT", 9),
        patch.object(views, "_MOST_DENSE_COLUMNS", 9),
    ):
        return case.estimator.fit(case.X, case.y)


expected = {"scikit-learn": sklearn.__version__, "model files": {}, "pickles": {}}
for name, case in cases.model_files().items():
    hr.save_model(model := fit(name, case), HERE / f"{name}.hierisk")
    expected["model files"][name] = cases.results(model, case.X)
for name, case in cases.pickles().items():
    # Predicting comes first, so that the pickles hold whatever it caches.
    expected["pickles"][name] = cases.results(model := fit(name, case), case.X)
    (HERE / f"{name}.pickle").write_bytes(pickle.dumps(model))
    joblib.dump(model, HERE / f"{name}.joblib", compress=3)
(HERE / "expected.json").write_text(json.dumps(expected) + "\n")
