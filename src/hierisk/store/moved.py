"""Where the classes that a release's pickles name are now.

A pickle names a class by its module. When a module that a release had is gone, `hierisk` asks here,
and an empty module that looks its names up in `MOVED` stands in for it. A module that is still
there must keep its own names.
"""

from __future__ import annotations

from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

MOVED: dict[str, dict[str, str]] = {
    "hierisk._targets.forms": {
        "Container": "hierisk.inputs.forms:Container",
        "Form": "hierisk.inputs.forms:Form",
    },
    "hierisk.decoding.rules": {"Rule": "hierisk.decoding.decision_rules:DecisionRule"},
    "hierisk.estimators.builtin.views": {"Views": "hierisk.estimators.builtin.training:Views"},
    "hierisk.estimators.chain.answers": {"Answer": "hierisk.estimators.local:LocalModel"},
    "hierisk.estimators.chain.inputs": {
        "ScaledEncoder": "hierisk.estimators.features:ScaledEncoder"
    },
    "hierisk.estimators.chain.questions": {
        "PerNode": "hierisk.estimators.local:PerNode",
        "PerParent": "hierisk.estimators.local:PerParent",
    },
    "hierisk.estimators.chain_rule": {
        "Chain": "hierisk.estimators.chain_classifier:FittedChain",
        "ChainRuleClassifier": "hierisk:ChainRuleClassifier",
    },
    "hierisk.estimators.wrapped": {"Wrapped": "hierisk.estimators.decoded:Wrapped"},
    "hierisk.losses.pooled_f": {
        "MacroF": "hierisk.losses:MacroF",
        "MicroF": "hierisk.losses:MicroF",
        "PricedF": "hierisk.losses.pooled:LinearizedF",
    },
    "hierisk.losses.sequence": {"SymbolHamming": "hierisk.losses:SymbolHamming"},
    "hierisk.losses.top_k": {"TopK": "hierisk.losses:TopK"},
}
"""For each module that is gone, its classes with their present "module:name"."""


class _StandIn:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def look_up(name: str) -> type:
            if name not in MOVED.get(module.__name__, ()):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return resolve_name(MOVED[module.__name__][name])

        vars(module)["__getattr__"] = look_up


def find_spec(name: str) -> ModuleSpec | None:
    """A stand-in for a module that is gone, or for a package that held one."""
    if not any(f"{old}.".startswith(f"{name}.") for old in MOVED):
        return None
    return ModuleSpec(name, _StandIn(), is_package=True)  # type: ignore[arg-type]
