"""Wrote the folder 1f56420 with that release. No later version may write its files again.

From the repository's root: PYTHONPATH=RELEASE/src:. python tests/release/stored/make_decoders.py
"""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import joblib
from hierisk.decoding.rules import Rule

import hierisk as hr
from hierisk.estimators.builtin import forest, network
from tests.release.stored import cases, decoder_cases

FOLDER = Path(__file__).with_name("1f56420")

# Members of the usual size would take megabytes.
initial, grow = network.Network._initial, forest.Forest.fit
network.Network._initial = lambda widths, *rest: initial([widths[0], 4], *rest)
forest.Forest.fit = lambda data, trees, *rest: grow(data, 3, *rest)

expected = {"decoders": {}, "classifiers": {}}
for name, case in decoder_cases.decoders().items():
    decoder = decoder_cases.fit(case)
    if case.rule:
        decoder.fitted = replace(decoder.fitted, rule=Rule(*case.rule))
    if name in ("models", "rule-tilted"):
        decoder.fitted = replace(decoder.fitted, risk_factor=1.25)
    if name == "short-lists":
        decoder.fitted.reading.update(missing="zero")  # as `hierisk calibrate --missing zero` does
    # Decoding comes first, so that the pickles hold whatever it caches.
    expected["decoders"][name] = decoder_cases.answers(decoder, case)
    hr.save_model(decoder, FOLDER / f"{name}.hierisk")
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(decoder))
for name, case in decoder_cases.classifiers().items():
    model = case.estimator.fit(case.X, case.y)
    found = cases.results(model, case.X)
    expected["classifiers"][name] = found | decoder_cases.fit_results(model.decoder_)
    (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(model))
    joblib.dump(model, FOLDER / f"{name}.joblib", compress=3)
    if isinstance(model, hr.HierarchicalClassifier):
        hr.save_model(model, FOLDER / f"{name}.hierisk")
(FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")
