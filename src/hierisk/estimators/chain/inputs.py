"""What the local models see of X: X itself, or its encoded and scaled features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils import get_tags

from hierisk._core.arrays import Array, Matrix, is_sparse
from hierisk.estimators.features import FeatureEncoder, Selection


@dataclass(frozen=True, eq=False)
class ScaledEncoder:
    """Fitted once on all rows, and shared by the local models."""

    encoder: FeatureEncoder
    scaler: Any

    @classmethod
    def fit(
        cls, X: Any, weights: Array, *, text: Selection, categorical: Selection
    ) -> ScaledEncoder:
        encoder = FeatureEncoder.fit(X, text=text, categorical=categorical)
        features = encoder.transform(X)
        if is_sparse(features):
            return cls(encoder, MaxAbsScaler().fit(features))
        return cls(encoder, StandardScaler().fit(features, sample_weight=weights))

    def transform(self, X: Any) -> Matrix:
        features = self.encoder.transform(X)
        if is_sparse(features) and isinstance(self.scaler, StandardScaler):
            features = features.toarray()
        return self.scaler.transform(features)


def takes_as_it_is(estimator: Any, X: Any) -> bool:
    """Whether X is numbers that the estimator accepts, or the estimator prepares X itself."""
    parts = [estimator, *estimator.get_params().values()]
    if any(isinstance(part, Pipeline) for part in parts):
        return True
    if hasattr(X, "columns"):
        frame = nw.from_native(X, eager_only=True)
        if not all(kind.is_numeric() or kind == nw.Boolean for kind in frame.schema.values()):
            return False
        X = frame.select(nw.all().cast(nw.Float64)).to_numpy()
    try:
        values = X.data if is_sparse(X) else np.asarray(X)
        has_nan = np.isnan(values if values.dtype.kind in "biuf" else values.astype(float)).any()
    except (TypeError, ValueError):
        return False
    return not has_nan or get_tags(estimator).input_tags.allow_nan
