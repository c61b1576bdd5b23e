"""SHIM"""

from hierisk.cli.stream import Summary

__all__ = ["Summary"]
