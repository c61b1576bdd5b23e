"""SHIM"""

from hierisk.cli.problem import LossOptions

__all__ = ["LossOptions"]
