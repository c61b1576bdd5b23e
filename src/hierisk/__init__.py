"""The valid prediction with the least expected loss, from any model's scores."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec

import lazy_loader

__version__ = "0.1.0"

# The public names are those of __init__.pyi. Each loads on first use, as numba takes a second.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
# These need extras, so a star import must not ask for them.
__all__ = [name for name in __all__ if name not in ("dask", "plot", "torch")]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _MovedModules:
    """Lets older pickles open. Python asks it last, so only about modules that do not exist."""

    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        ours = name.startswith("hierisk.")
        return import_module("hierisk.store.moved").find_spec(name) if ours else None


sys.meta_path.append(_MovedModules)
