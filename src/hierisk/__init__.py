"""The valid prediction with the least expected loss, from any model's scores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hierisk.errors import HieriskError

if TYPE_CHECKING:
    from hierisk import constraints, losses, metrics, sequences
    from hierisk.decoding import Decision, decode, decode_by_size, rank, risk
    from hierisk.decoding.sequence import decode_sequences, sequence_risk
    from hierisk.estimators.calibration import Calibrator
    from hierisk.estimators.chain_rule import ChainRuleClassifier
    from hierisk.estimators.decoded import DecodedClassifier
    from hierisk.estimators.hierarchical import HierarchicalClassifier
    from hierisk.estimators.model_file import load_model, save_model
    from hierisk.explaining import explain, explain_sequence
    from hierisk.io.datasets import read_dataset
    from hierisk.io.hierarchy import read_hierarchy
    from hierisk.posterior.coherence import make_coherent
    from hierisk.posterior.kinds import Conditionals, Outcomes, Softmax
    from hierisk.spaces.hierarchy import Hierarchy

__version__ = "0.1.0"

__all__ = [
    "Calibrator",
    "ChainRuleClassifier",
    "Conditionals",
    "Decision",
    "DecodedClassifier",
    "HierarchicalClassifier",
    "Hierarchy",
    "HieriskError",
    "Outcomes",
    "Softmax",
    "constraints",
    "decode",
    "decode_by_size",
    "decode_sequences",
    "explain",
    "explain_sequence",
    "load_model",
    "losses",
    "make_coherent",
    "metrics",
    "rank",
    "read_dataset",
    "read_hierarchy",
    "risk",
    "save_model",
    "sequence_risk",
    "sequences",
]

# Names load on first use, since importing numba takes most of a second.
_HOMES = {
    "Calibrator": "estimators.calibration",
    "ChainRuleClassifier": "estimators.chain_rule",
    "Conditionals": "posterior.kinds",
    "Decision": "decoding",
    "DecodedClassifier": "estimators.decoded",
    "HierarchicalClassifier": "estimators.hierarchical",
    "Hierarchy": "spaces.hierarchy",
    "Outcomes": "posterior.kinds",
    "Softmax": "posterior.kinds",
    "decode": "decoding",
    "decode_by_size": "decoding",
    "decode_sequences": "decoding.sequence",
    "explain": "explaining",
    "explain_sequence": "explaining",
    "load_model": "estimators.model_file",
    "make_coherent": "posterior.coherence",
    "rank": "decoding",
    "read_dataset": "io.datasets",
    "read_hierarchy": "io.hierarchy",
    "risk": "decoding",
    "save_model": "estimators.model_file",
    "sequence_risk": "decoding.sequence",
}


def __getattr__(name: str) -> Any:
    # `dask` and `plot` need extras, so a star import must not ask for them.
    if name not in __all__ and name not in ("dask", "plot"):
        raise AttributeError(f"module 'hierisk' has no attribute {name!r}")
    module = import_module(f"hierisk.{_HOMES.get(name, name)}")
    globals()[name] = value = getattr(module, name) if name in _HOMES else module
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
