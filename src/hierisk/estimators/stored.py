"""A fitted `HierarchicalClassifier` as the parts of a model file, and back.

What is loaded is checked, since compiled kernels do not check their indices.
"""

from __future__ import annotations

import re
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk.decoding import Decoder
from hierisk.errors import HieriskError
from hierisk.estimators.builtin.forest import Forest
from hierisk.estimators.builtin.model import Model
from hierisk.estimators.builtin.training import Views
from hierisk.estimators.features import FeatureEncoder
from hierisk.estimators.hierarchical import HierarchicalClassifier
from hierisk.inputs.forms import Form
from hierisk.spaces.feasible import as_constraints
from hierisk.spaces.hierarchy import Hierarchy
from hierisk.store.archive import check_indices, require

_CONTAINERS = r"numpy|list|pandas|polars|pyarrow|(bsr|coo|csc|csr|dia|dok|lil)_(array|matrix)"


def take_apart(classifier: HierarchicalClassifier) -> dict[str, Any]:
    if not hasattr(classifier, "model_"):
        raise HieriskError("the model is not fitted; call fit before save_model")
    parameters = classifier.get_params(deep=False)
    given = parameters.pop("hierarchy") is not None
    parameters["constraints"] = as_constraints(classifier.constraints)
    # The next machine has its own cores, and a generator's state says nothing about this fit.
    del parameters["n_jobs"]
    if not isinstance(classifier.random_state, Integral):
        del parameters["random_state"]
    if not isinstance(classifier.cv, Integral):
        del parameters["cv"]
    return {
        "parameters": parameters,
        "hierarchy": classifier.hierarchy_,
        "hierarchy_was_given": given,
        "form": classifier.form_,
        "encoder": classifier.encoder_,
        "model": classifier.model_,
        "classes": classifier.classes_,
        "feature_names": getattr(classifier, "feature_names_in_", None),
        "decoder": classifier.decoder_,
    }


def put_together(
    parameters: dict[str, Any],
    hierarchy: Hierarchy,
    hierarchy_was_given: bool,
    form: Form,
    encoder: FeatureEncoder,
    model: Model,
    classes: Array,
    feature_names: Array | None,
    decoder: Decoder | None = None,
) -> HierarchicalClassifier:
    require(type(hierarchy) is Hierarchy, "the parts")
    _check_model(model, hierarchy)
    _check_encoder(encoder, len(model.views.scale))
    _check_form(form, hierarchy)
    classifier = HierarchicalClassifier(hierarchy if hierarchy_was_given else None, **parameters)
    classifier.hierarchy_, classifier.form_ = hierarchy, form
    classifier.encoder_, classifier.model_ = encoder, model
    classifier.classes_, classifier.n_features_in_ = classes, encoder.width
    if decoder is not None:
        require(type(decoder) is Decoder and hasattr(decoder, "report_"), "the decoder's parts")
        require(decoder.h == hierarchy, "the decoder's labels")
        decoder = decoder.replace(h=hierarchy)
    classifier.decoder_ = decoder
    if feature_names is not None:
        classifier.feature_names_in_ = feature_names
    return classifier


def _check_encoder(encoder: FeatureEncoder, encoded_width: int) -> None:
    numbers, what = encoder.numbers, "the features"
    others = [part.column for part in encoder.categories] + [part.column for part in encoder.words]
    require(encoder.width == len(numbers.columns) + len(others), what)
    require(sorted([*numbers.columns.tolist(), *others]) == list(range(encoder.width)), what)
    require(encoder.names is None or len(encoder.names) == encoder.width, what)
    require(encoder.first_index in (None, 0, 1), what)
    require(numbers.means.shape == numbers.columns.shape, what)
    require(all(part.idf.shape == (len(part.terms),) for part in encoder.words), what)
    check_indices(numbers.flagged, len(numbers.columns), what)
    widths = [len(numbers.columns), len(numbers.flagged)]
    widths += [len(part.values) for part in encoder.categories]
    widths += [len(part.terms) for part in encoder.words]
    require(sum(widths) == encoded_width, what)


def _check_form(form: Form, hierarchy: Hierarchy) -> None:
    what = "the labels"
    require(re.fullmatch(_CONTAINERS, form.container.library) is not None, what)
    require(len(form.spellings) in (0, len(hierarchy)), what)
    require(all(0 < size < max(form.shape[-1:], default=2**10) for _, size in form.gaps), what)
    if form.ends is not None:
        check_indices(form.ends, len(hierarchy), what)
    if form.above is not None:
        check_indices(form.above + 1, len(hierarchy) + 1, what)
        depths, below = hierarchy.graph.depths, form.above >= 0
        require(bool(np.all(depths[form.above[below]] < depths[below])), what)


def _check_model(model: Model, hierarchy: Hierarchy) -> None:
    """Indices are checked one by one; NumPy and SciPy check the shapes of the rest in a trial."""
    labelings = model.labelings
    require(type(model) is Model and type(model.forest) is Forest, "the members")
    require(isinstance(labelings, sparse.csr_array), "the labelings")
    require(labelings.shape[1] == len(hierarchy), "the labelings")
    require(model.frequency.shape == (len(hierarchy),), "the label frequencies")
    require(type(model.views) is Views and model.views.scale.ndim == 1, "the feature scales")
    row = sparse.csr_array((1, len(model.views.scale)))
    width = model.views.compact(model.views.full(row)).shape[1]
    _check_forest(model.forest, width, labelings.shape[0])
    trial = model.marginals(row, hierarchy.graph, 1)
    require(bool(np.isfinite(trial).all()), "the weights")


def _check_forest(forest: Forest, width: int, labelings: int) -> None:
    size, what = len(forest.feature), "the trees"
    require(isinstance(forest.leaves, sparse.csr_array), what)
    require(forest.leaves.shape[1] == labelings and len(forest.roots) > 0, what)
    require(forest.threshold.shape == forest.right.shape == forest.feature.shape == (size,), what)
    require(forest.threshold.dtype in (np.float32, np.float64), what)
    inner = forest.feature >= 0
    check_indices(forest.roots, size, what)
    check_indices(forest.feature[inner], width, what)
    check_indices(forest.right[inner], size, what)
    check_indices(forest.right[~inner], forest.leaves.shape[0], what)
    # Every step goes forward, so a descent ends, and a left child lies within the arrays.
    require(bool(np.all(forest.right[inner] > np.flatnonzero(inner))), what)
