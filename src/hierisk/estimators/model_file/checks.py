"""What must hold of a loaded model, since compiled kernels do not check their indices."""

from __future__ import annotations

import re

import numpy as np
from scipy import sparse

from hierisk._core.arrays import Array
from hierisk._targets.forms import Form
from hierisk.estimators.builtin.forest import Forest
from hierisk.estimators.builtin.model import Model
from hierisk.estimators.builtin.views import Views
from hierisk.estimators.features import FeatureEncoder
from hierisk.estimators.model_file.archive import Damaged
from hierisk.estimators.model_file.tags import Fitted
from hierisk.spaces.hierarchy import Hierarchy

_CONTAINERS = r"numpy|list|pandas|polars|pyarrow|(bsr|coo|csc|csr|dia|dok|lil)_(array|matrix)"


def require(holds: bool, what: str) -> None:
    if not holds:
        raise Damaged(f"{what} do not fit the rest of the model")


def check_indices(indices: Array, size: int, what: str) -> None:
    require(indices.ndim == 1 and indices.dtype.kind == "i", what)
    require(bool(np.all((indices >= 0) & (indices < size))), what)


def check_fitted(fitted: Fitted) -> None:
    require(type(fitted) is Fitted and type(fitted.hierarchy) is Hierarchy, "the parts")
    _check_model(fitted.model, fitted.hierarchy)
    _check_encoder(fitted.encoder, len(fitted.model.views.scale))
    _check_form(fitted.form, fitted.hierarchy)


def _check_encoder(encoder: FeatureEncoder, encoded_width: int) -> None:
    numbers, what = encoder.numbers, "the features"
    others = [part.column for part in encoder.categories] + [part.column for part in encoder.words]
    require(encoder.width == len(numbers.columns) + len(others), what)
    require(sorted([*numbers.columns.tolist(), *others]) == list(range(encoder.width)), what)
    require(encoder.names is None or len(encoder.names) == encoder.width, what)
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
