"""Writes format-1.hierisk and its expected output, from invented data.

Once released, these files must never be written again: they prove that old files still open.
"""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

import hierisk as hr
from hierisk.estimators.builtin.network import Network

HERE = Path(__file__).parent

rng = np.random.default_rng(0)
kind = rng.integers(3, size=36)
X = pl.DataFrame(
    {
        "size": np.where(np.arange(36) % 9, kind + rng.normal(0, 0.3, 36), np.nan),
        "colour": np.array(["red", "green", "blue"])[kind],
        "remark": np.array(["purrs all day", "barks at night", "grows tall"])[kind],
    }
)
y = [[{"cat"}, {"dog"}, {7, "cat"}][each] for each in kind]
h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog"), ("pet", "dog"), ("plant", 7)])
model = hr.HierarchicalClassifier(
    h,
    loss=hr.losses.Hamming(miss=2, costs="split"),
    constraints=[hr.constraints.Size(max=4), hr.constraints.Linear({"cat": 1, "dog": 1}, max=1)],
    text_features="remark",
    random_state=0,
)
# Networks of the usual width would take megabytes.
initial = Network._initial
with patch.object(Network, "_initial", lambda widths, *rest: initial([widths[0], 8, 8], *rest)):
    model.fit(X, y)
hr.save_model(model, HERE / "format-1.hierisk")

rows = X.head(8).fill_nan(None)
expected = {
    "X": rows.to_dict(as_series=False),
    "probabilities": model.predict_proba(rows).tolist(),
    "labels": [sorted(labels, key=str) for labels in model.predict(rows)],
}
(HERE / "format-1.json").write_text(json.dumps(expected) + "\n")
