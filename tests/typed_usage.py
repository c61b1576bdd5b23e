"""What a type checker must accept and refuse. `make lint` has mypy read this; nothing runs it.

Each `type: ignore` marks a mistake, and mypy fails if it finds none on that line.
"""

from pathlib import Path
from typing import assert_type

import numpy as np
import polars as pl

import hierisk as hr
from hierisk import constraints, losses, metrics, sequences

h = hr.Hierarchy.from_edges([("animal", "cat"), ("animal", "dog")])
scores = [[0.9, 0.6, 0.2]]
truth = [{"animal", "cat"}]

decision = assert_type(hr.decode(scores, h), hr.Decision)
hr.decode(np.array(scores), h, losses.Hamming(miss=2, costs={"cat": 3.0}), constraints.SinglePath())
hr.decode(pl.DataFrame(scores), h, constraints=[constraints.Size(max=2), constraints.EndAtLeaves()])
hr.decode(hr.Softmax([[0.3, 0.7]], ["cat", "dog"]), h, losses.TreeDistance(), time_limit=5)
hr.decode(hr.Conditionals(scores), h, losses.HLoss(), n_jobs=2).to_sets()
assert_type(hr.Decoder(h, losses.FBeta(beta=2)).decode(scores), hr.Decision)
hr.risk(truth, scores, h).mean()
hr.risk(decision.labels, scores, h, losses.ZeroOne())
assert_type(hr.explain(scores, h, row=0)["cat"].on, bool)
hr.decode_sequences(np.ones((1, 2, 2)) / 2, sequences.bio(["O", "B-PER"])).to_symbols()
hr.decode_sequences([[0.9, 0.4]], sequences.parity() & sequences.count(1, max=1), k=2).k_best(0)

ids, table = hr.read_scores("scores.csv", hr.read_hierarchy(Path("go.obo")))
hr.decode(table, h)
metrics.f_score(truth, decision.labels, h, average="row")
metrics.mean_loss(truth, decision.to_sets(), h, loss=losses.Hamming())

X, y, tree = hr.read_dataset("train.csv")
model = hr.HierarchicalClassifier(tree, random_state=0).fit(X, y)
assert_type(model.decide(X, losses.Hamming()), hr.Decision)
hr.save_model(model, "model.hierisk")
hr.plot.DecisionDisplay.from_posterior(scores, h, row=0).figure_.savefig("row.png")

hr.decod(scores, h)  # type: ignore[attr-defined]
losses.Haming()  # type: ignore[attr-defined]
decision.to_set()  # type: ignore[attr-defined]
hr.decode(scores, h, timelimit=5)  # type: ignore[call-arg]
hr.decode(scores, h, "hamming")  # type: ignore[arg-type]
hr.decode(scores, h, losses.Hamming)  # type: ignore[arg-type]
hr.decode(scores, "go.obo")  # type: ignore[arg-type]
