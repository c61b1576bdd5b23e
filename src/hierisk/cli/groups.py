"""SHIM"""

from hierisk.cli.options import given, refuse, with_groups

__all__ = ["given", "refuse", "with_groups"]
