"""SHIM"""

from hierisk.cli.problem import SolverOptions

__all__ = ["SolverOptions"]
