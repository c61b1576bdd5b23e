"""The objects that a model file can hold, each with its fields spelt out.

Tags and field names are the file format, and none is ever renamed or reused. When a class or an
attribute is renamed, only its entry's `where` or `renamed` changes. A field may be added if the
class has a default for it; any other change needs a new format version, and a reader for the old.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Kind:
    """A class that is built from keywords, and keeps them as attributes of the same names."""

    where: str
    """As "module:name" within hierisk. It is imported only when a file holds one."""
    fields: str = ""
    """Their names in the file, separated by spaces."""
    _: KW_ONLY
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The attribute of each field whose name in the code is not that in the file."""
    adapter: str | None = None
    """A module with `take_apart(value) -> dict` and `put_together(**parts)`, for other classes."""
    optional: Mapping[str, Any] = field(default_factory=dict)
    """The fields that are not written while they have these values, which are their defaults."""
    is_model: bool = False
    """Whether it can be a whole file."""

    def attributes(self) -> dict[str, str]:
        return {name: self.renamed.get(name, name) for name in self.fields.split()}

    def load_class(self) -> Any:
        return resolve_name(f"hierisk.{self.where}")

    def take_apart(self, value: Any) -> dict[str, Any]:
        if self.adapter is None:
            parts = {name: getattr(value, own) for name, own in self.attributes().items()}
            return {n: part for n, part in parts.items() if not self._is_default(n, part)}
        parts = resolve_name(f"hierisk.{self.adapter}:take_apart")(value)
        return {name: parts[own] for name, own in self.attributes().items()}

    def _is_default(self, name: str, part: Any) -> bool:
        return name in self.optional and part == self.optional[name]

    def put_together(self, parts: Mapping[str, Any]) -> Any:
        attributes = self.attributes()
        keywords = {attributes[name]: part for name, part in parts.items()}
        if self.adapter is None:
            return self.load_class()(**keywords)
        return resolve_name(f"hierisk.{self.adapter}:put_together")(**keywords)


_GUARANTEE = "level confidence costs depth calibrate"

KINDS = {
    "classifier": Kind(
        "estimators.hierarchical:HierarchicalClassifier",
        "parameters hierarchy hierarchy_was_given form encoder model classes feature_names decoder",
        adapter="estimators.stored",
        is_model=True,
    ),
    "form": Kind(
        "inputs.forms:Form",
        "kind container ends ends_at_leaves spellings above shape padding collection gaps",
    ),
    "form.container": Kind("inputs.forms:Container", "library dtype names native_dtype categories"),
    "encoder": Kind(
        "estimators.features:FeatureEncoder", "names width numbers categories words first_index"
    ),
    "encoder.numbers": Kind("estimators.features:Numbers", "columns means flagged"),
    "encoder.categories": Kind("estimators.features:Categories", "column values"),
    "encoder.words": Kind("estimators.features:Words", "column terms idf"),
    "model": Kind("estimators.builtin.model:Model", "views forest labelings frequency members"),
    "model.members": Kind(
        "estimators.builtin.model:Members", "ridge networks blend targets column"
    ),
    "model.views": Kind("estimators.builtin.training:Views", "centre scale projection"),
    "model.forest": Kind(
        "estimators.builtin.forest:Forest", "roots feature threshold right leaves"
    ),
    "model.kernel": Kind("estimators.builtin.ridge:Kernel", "power rate"),
    "model.kernel_ridge": Kind(
        "estimators.builtin.ridge:KernelRidge", "kernel landmarks coefficients prior"
    ),
    "model.linear_ridge": Kind("estimators.builtin.ridge:LinearRidge", "coefficients prior"),
    "model.network": Kind("estimators.builtin.network:Network", "weights biases"),
    "model.blend": Kind("estimators.builtin.blend:Blend", "mix slope shift share temperature"),
    "decoder": Kind(
        "decoding:Decoder",
        "h hierarchy_was_given loss constraints method repair time_limit gap fitted "
        "guarantee certificate",
        adapter="store.decoder",
        is_model=True,
    ),
    "decoder.fitted": Kind(
        "decoding.fitted:Fitted",
        "calibration report rule loss risk_factor reading held_out adaptation",
    ),
    "shift.held_out": Kind(
        "shift:HeldOut",
        "is_softmax rows means squares expected offsets gain positives stated slopes tracked "
        "covariances",
    ),
    "shift.adaptation": Kind("shift:Adaptation", "is_softmax factors old new summary rows"),
    "shift.moments": Kind("shift.summary:Moments", "rows means squares"),
    "decoder.rule": Kind("decoding.decision_rules:DecisionRule", "kind setting model"),
    "decoder.sequence_rule": Kind(
        "decoding.sequence_fitting:SequenceRule", "kind setting model background"
    ),
    "decoder.report": Kind("decoding:FitReport", "rows chosen lines calibration notes"),
    "decoder.report_line": Kind(
        "decoding:FitLine", "name rule loss margin excess excess_margin risk"
    ),
    "calibration": Kind("calibration:Calibration", "hierarchy sources map"),
    "calibration.source": Kind(
        "calibration.sources:Source",
        "name kind nodes squash profile reordered order is_softmax has_logits",
    ),
    "calibration.profile": Kind("calibration.scale:Profile", "low high rows"),
    "calibration.squash": Kind(
        "calibration.scale:Squash", "centre scale logarithmic has_gaps outside negative"
    ),
    "calibration.marginals": Kind(
        "calibration.marginal:MarginalMap",
        "layout scales model least floor emptiness trust floor_trust",
    ),
    "calibration.layout": Kind("calibration.marginal:Layout", "common cutoffs"),
    "calibration.scales": Kind("calibration.features:Scales", "lowest knots usual"),
    "calibration.logistic": Kind("calibration.logistic:Logistic", "weights by_node"),
    "calibration.conditionals": Kind("calibration.conditional:ConditionalMap", "model least trust"),
    "calibration.softmax": Kind(
        "calibration.softmax:SoftmaxMap",
        "labelings classes possible lowest weights bias spread squashed trust none",
    ),
    "loss.cost_matrix": Kind("losses:CostMatrix", "costs classes predictions abstain"),
    "calibration.unchanged": Kind("calibration.base:Unchanged", "repair trust fills"),
    "calibration.sequence": Kind(
        "calibration.sequence:SequenceCalibration", "symbols logits positions spans was_padded"
    ),
    "calibration.positions": Kind(
        "calibration.sequence:PositionMap",
        "floor keeps_zeros sharpness weights bias coupling context",
    ),
    "calibration.context": Kind("calibration.sequence:Context", "is_inside low high"),
    "calibration.spans": Kind("posterior.sequence.spans:SpanMap", "knots logits unlisted"),
    "guarantee.span_coverage": Kind("guarantees:SpanCoverage", f"{_GUARANTEE} average labels"),
    "guarantee.all_correct": Kind("guarantees:AllCorrect", _GUARANTEE),
    "guarantee.all_found": Kind("guarantees:AllFound", _GUARANTEE),
    "guarantee.precision": Kind("guarantees:Precision", f"{_GUARANTEE} average labels"),
    "guarantee.recall": Kind("guarantees:Recall", f"{_GUARANTEE} average labels"),
    "guarantee.selective_accuracy": Kind("guarantees:SelectiveAccuracy", f"{_GUARANTEE} min_depth"),
    "certificate": Kind(
        "guarantees:Certificate",
        "guarantee points pins proviso counts_all_rows common by_label scored unit target_rows",
    ),
    "certificate.by_label": Kind(
        "guarantees.certificate:ByLabel", "nodes thresholds promise table"
    ),
    "certificate.point": Kind(
        "guarantees.certificate:Point",
        "group rows threshold prices cap",
        renamed={"prices": "tradeoff"},
    ),
    "loss.fbeta": Kind("losses:FBeta", "beta method costs empty"),
    "loss.hamming": Kind("losses:Hamming", "miss false_alarm costs normalize"),
    "loss.hloss": Kind("losses:HLoss", "miss false_alarm costs"),
    "loss.learnt_matching": Kind(
        "losses.matching:LearntMatching", "miss false_alarm costs detours"
    ),
    "loss.macro_f": Kind("losses:MacroF", "beta"),
    "loss.matching": Kind("losses:Matching", "miss false_alarm costs"),
    "loss.micro_f": Kind("losses:MicroF", "beta"),
    "loss.priced_f": Kind("losses.pooled:LinearizedF", "miss false_alarm costs normalize remark"),
    "loss.ranking": Kind("losses:Ranking", "costs"),
    "loss.span": Kind("losses:Span", "miss false_alarm"),
    "loss.symbol_hamming": Kind("losses:SymbolHamming", "position_weights symbol_costs normalize"),
    "loss.top_k": Kind("losses:TopK", "k costs", optional={"costs": "uniform"}),
    "loss.tree_distance": Kind("losses:TreeDistance", "sqrt miss false_alarm costs"),
    "loss.zero_one": Kind("losses:ZeroOne"),
    "constraint.end_at_leaves": Kind("constraints:EndAtLeaves"),
    "constraint.exclusive": Kind("constraints:Exclusive", "nodes"),
    "constraint.forbid": Kind("constraints:Forbid", "nodes"),
    "constraint.linear": Kind("constraints:Linear", "coefficients min max _names"),
    "constraint.require": Kind("constraints:Require", "nodes"),
    "constraint.single_path": Kind("constraints:SinglePath"),
    "constraint.size": Kind("constraints:Size", "min max"),
}


def tag_of(value: object) -> str | None:
    """The tag of exactly this class. Names are compared first, so that nothing else is imported."""
    for tag, kind in KINDS.items():
        if kind.where.endswith(f":{type(value).__name__}") and kind.load_class() is type(value):
            return tag
    return None
