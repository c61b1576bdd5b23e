"""Optional dependencies, and how to get them."""

from importlib.util import find_spec

from hierisk.errors import HieriskError


class MissingExtra(HieriskError, ImportError):
    """An ImportError too, for callers that try an import to see what is there."""


def require_cluster(user: str) -> None:
    if not all(map(find_spec, ("dask", "distributed", "pandas", "pyarrow"))):
        raise MissingExtra(f"{user} needs Dask; {_advice('cluster')}")


def require_plot(user: str) -> None:
    if not find_spec("matplotlib"):
        raise MissingExtra(f"{user} needs Matplotlib; {_advice('plot')}")


def _advice(extra: str) -> str:
    return f'in a clone of hierisk, run: pip install ".[{extra}]"'
