"""A fitted `HierarchicalClassifier` in a file that runs no code when it is loaded."""

from __future__ import annotations

import os
from numbers import Integral
from pathlib import Path

from hierisk.errors import HieriskError
from hierisk.estimators.hierarchical import HierarchicalClassifier
from hierisk.estimators.model_file.archive import Damaged, read_archive, write_archive
from hierisk.estimators.model_file.checks import check_fitted
from hierisk.estimators.model_file.codec import Decoder, Encoder
from hierisk.estimators.model_file.tags import Fitted
from hierisk.spaces.region import as_constraints

__all__ = ["load_model", "save_model"]

# What a value of the wrong type or shape raises, wherever it is first used.
_MISFITS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save_model(model: HierarchicalClassifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, whole or not at all. Every later release can open the file."""
    if type(model) is not HierarchicalClassifier:
        raise HieriskError(
            f"save_model takes a HierarchicalClassifier, not {type(model).__name__}; "
            "save other estimators with pickle or skops"
        )
    if not hasattr(model, "model_"):
        raise HieriskError("the model is not fitted; call fit before save_model")
    encoder = Encoder()
    write_archive(Path(path), encoder.encode(_state_of(model)), encoder.arrays)


def load_model(path: str | os.PathLike[str]) -> HierarchicalClassifier:
    """Read a file of `save_model` or `hierisk fit`."""
    try:
        return _load(Path(path))
    except Damaged as error:
        raise HieriskError(f"{path}: the model file is truncated or damaged ({error})") from None


def _load(path: Path) -> HierarchicalClassifier:
    document, arrays = read_archive(path)
    try:
        fitted = Decoder(arrays).decode(document)
        check_fitted(fitted)
        return _restored(fitted)
    except _MISFITS as error:
        raise Damaged(str(error)) from None


def _state_of(model: HierarchicalClassifier) -> Fitted:
    parameters = model.get_params(deep=False)
    given = parameters.pop("hierarchy") is not None
    parameters["constraints"] = as_constraints(model.constraints)
    # The next machine has its own cores, and a generator's state says nothing about this fit.
    del parameters["n_jobs"]
    if not isinstance(model.random_state, Integral):
        del parameters["random_state"]
    names = getattr(model, "feature_names_in_", None)
    return Fitted(
        parameters,
        model.hierarchy_,
        given,
        model.form_,
        model.encoder_,
        model.model_,
        model.classes_,
        names,
    )


def _restored(fitted: Fitted) -> HierarchicalClassifier:
    given = fitted.hierarchy if fitted.hierarchy_was_given else None
    model = HierarchicalClassifier(given, **fitted.parameters)
    model.hierarchy_, model.form_ = fitted.hierarchy, fitted.form
    model.encoder_, model.model_ = fitted.encoder, fitted.model
    model.classes_, model.n_features_in_ = fitted.classes, fitted.encoder.width
    if fitted.feature_names is not None:
        model.feature_names_in_ = fitted.feature_names
    return model
