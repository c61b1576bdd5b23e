"""SHIM"""

from hierisk.cli.problem import ConstraintOptions

__all__ = ["ConstraintOptions"]
