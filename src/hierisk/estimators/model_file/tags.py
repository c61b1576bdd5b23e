"""The dataclasses that a model file can hold.

Tags and field names are the file format. A class may move or be renamed, but a field may only be
added with a default; any other change needs a new format version, and a reader for the old one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from hierisk import constraints, losses
from hierisk._core.arrays import Array
from hierisk._targets import forms
from hierisk.estimators import features
from hierisk.estimators.builtin import blend, forest, model, network, ridge, views
from hierisk.spaces.hierarchy import Hierarchy


@dataclass(frozen=True)
class Fitted:
    """The state of a fitted `HierarchicalClassifier`."""

    parameters: dict[str, Any]
    hierarchy: Hierarchy
    hierarchy_was_given: bool
    form: forms.Form
    encoder: features.FeatureEncoder
    model: model.Model
    classes: Array
    feature_names: Array | None


TAGS: dict[str, type] = {
    "classifier": Fitted,
    "form": forms.Form,
    "form.container": forms.Container,
    "encoder": features.FeatureEncoder,
    "encoder.numbers": features.Numbers,
    "encoder.categories": features.Categories,
    "encoder.words": features.Words,
    "model": model.Model,
    "model.members": model.Members,
    "model.views": views.Views,
    "model.forest": forest.Forest,
    "model.kernel": ridge.Kernel,
    "model.kernel_ridge": ridge.KernelRidge,
    "model.linear_ridge": ridge.LinearRidge,
    "model.network": network.Network,
    "model.blend": blend.Blend,
    "loss.fbeta": losses.FBeta,
    "loss.hamming": losses.Hamming,
    "loss.hloss": losses.HLoss,
    "loss.matching": losses.Matching,
    "loss.ranking": losses.Ranking,
    "loss.top_k": losses.TopK,
    "loss.tree_distance": losses.TreeDistance,
    "loss.zero_one": losses.ZeroOne,
    "constraint.end_at_leaves": constraints.EndAtLeaves,
    "constraint.exclusive": constraints.Exclusive,
    "constraint.forbid": constraints.Forbid,
    "constraint.linear": constraints.Linear,
    "constraint.require": constraints.Require,
    "constraint.single_path": constraints.SinglePath,
    "constraint.size": constraints.Size,
}
