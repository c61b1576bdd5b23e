"""The valid prediction with the least expected loss, from any model's scores."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hierisk.errors import HieriskError

if TYPE_CHECKING:
    from hierisk import losses
    from hierisk.decoding import Decision, decode, risk
    from hierisk.io.hierarchy import read_hierarchy
    from hierisk.spaces.hierarchy import Hierarchy

__version__ = "0.1.0"

__all__ = [
    "Decision",
    "Hierarchy",
    "HieriskError",
    "decode",
    "losses",
    "read_hierarchy",
    "risk",
]

# Names load on first use, since importing numba takes most of a second.
_HOMES = {
    "Decision": "decoding",
    "Hierarchy": "spaces.hierarchy",
    "decode": "decoding",
    "read_hierarchy": "io.hierarchy",
    "risk": "decoding",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'hierisk' has no attribute {name!r}")
    module = import_module(f"hierisk.{_HOMES.get(name, name)}")
    globals()[name] = value = getattr(module, name) if name in _HOMES else module
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
